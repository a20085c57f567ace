"""Stage 2: from the band matrix to a real tridiagonal one, T = Q2^H B Q2.

This is only O(N^2 b) work, so every device does all of it. Each keeps its share of Q2.
"""

import jax.numpy as jnp
from jax import Array

from jaxmg._core.collectives import Axes, position, psum
from jaxmg._core.integers import Index, ceil_div, divide, round_up
from jaxmg._core.progress import report, stage
from jaxmg._core.slicing import indices, pad_to
from jaxmg._kernels.bulge import chase_bulges
from jaxmg._kernels.moves import zeros_after
from jaxmg._matrix import Layout

_STAGE = "band to tridiagonal"


@stage(_STAGE)
def reduce_to_tridiagonal(
    band: Array, layout: Layout, axes: Axes, keep_sweeps: bool
) -> tuple[Array, Array, Array]:
    """The diagonal and subdiagonal of T, and this device's blocks of Q2 if they are wanted."""
    size, parts, b = layout.size, layout.parts, band.shape[1] - 1
    groups = ceil_div(size, b)
    group = indices(groups)
    kept = (divide(group, parts)[1] == position(axes)) & keep_sweeps
    # Part 0 has the longest groups, and so the most blocks.
    capacity = _first_block(round_up(groups, parts), groups, parts) if keep_sweeps else 1
    report(_STAGE, 0, 1, after=band)
    with_room, sweeps = pad_to(band, (len(band), 2 * b + 1)), zeros_after((capacity, b, b), band)
    first_blocks = jnp.where(kept, _first_block(group, groups, parts), -1)
    band, sweeps = chase_bulges(with_room, sweeps, first_blocks, size=size)
    report(_STAGE, 1, 1, after=band)
    return band[:size, 0].real, band[: size - 1, 1].real, sweeps


def fetch_groups(sweeps: Array, first: Array, count: int, layout: Layout, axes: Axes) -> Array:
    """Gives every device the blocks of ``count`` groups. Arbitrary blocks pad each group."""
    groups, wanted = ceil_div(layout.size, sweeps.shape[-1]), first + indices(count)[:, None]
    slots = _first_block(wanted, groups, layout.parts) + indices(groups)
    slots = jnp.where(divide(wanted, layout.parts)[1] == position(axes), slots, len(sweeps))
    return psum(sweeps.take(slots, axis=0, mode="fill", fill_value=0), axes)


def _first_block(group: Index, groups: int, parts: int) -> Index:
    """Groups are dealt out cyclically and packed; group g has ``groups - g`` blocks."""
    earlier, part = divide(group, parts)
    return earlier * (groups - part) - parts * (earlier * (earlier - 1) >> 1)
