"""Stage 3: the tridiagonal eigenproblem, by divide and conquer.

T is torn into leaves, which the devices solve side by side. Each level then merges pairs of
blocks: Z <- diag(Z_1, Z_2) U. Every device holds some rows of every leaf, and builds U from O(N)
numbers, so the merges are balanced and move no vectors.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxmg._algorithms.eigh.merge import merge_pairs
from jaxmg._algorithms.eigh.origin import Origin, rolled
from jaxmg._core.collectives import Axes, gather, position
from jaxmg._core.integers import ceil_div, round_up
from jaxmg._core.loops import over_strips, strip_width
from jaxmg._core.progress import report, stage
from jaxmg._core.slicing import indices
from jaxmg._kernels.forms import constants
from jaxmg._kernels.merge import Merge, merge_columns
from jaxmg._kernels.moves import send_parcels, zeros_after
from jaxmg._kernels.platforms import Platform
from jaxmg._kernels.tridiagonal import merge_strip, solve_leaves, tear
from jaxmg._matrix import Layout

_STAGE = "divide and conquer"
_LARGE_LEAF = 1024


class SplitVectors(NamedTuple):
    """This device's rows of all the wanted eigenvectors.

    With a ``last_merge``, z holds the eigenvectors of the two halves of T, and `fetch` merges just
    the vectors that it sends. Then z takes half a shard, and not a whole one.
    """

    z: Array  # [vector, leaf, row]
    ascending: Array  # the vectors in the order of their eigenvalues
    last_merge: tuple[Merge, Array] | None = None  # with the spectra that it gives

    def block(self, layout: Layout) -> int:
        """How many whole vectors each device gets."""
        return ceil_div(len(self.ascending), layout.parts)

    def fetch(self, start: Array, count: int, layout: Layout, axes: Axes) -> Array:
        """``count`` whole vectors from ``start`` in this device's block; arbitrary ones past it."""
        wanted = indices(layout.parts)[:, None] * self.block(layout) + start + indices(count)
        slots = self.ascending.take(wanted, mode="clip")
        if self.last_merge is None:
            parcels = self.z.take(slots, axis=0, mode="clip")
        else:
            blocks = self.z.reshape(2, len(self.z) // 2, -1)
            merged = _merge_vectors(blocks, *self.last_merge, slots.ravel(), layout.parts)
            parcels = merged.reshape(*slots.shape, -1, self.z.shape[-1])
        vectors = send_parcels(parcels, axes).transpose(1, 2, 0, 3)
        return vectors.reshape(count, -1)[:, : layout.size]


@stage(_STAGE)
def solve_tridiagonal(
    diagonal: Array,
    subdiagonal: Array,
    layout: Layout,
    axes: Axes,
    wanted: range,
    origin: Origin | None = None,
) -> tuple[Array, SplitVectors | None]:
    """All the eigenvalues, ascending, and the eigenvectors of the ``wanted`` ones, if any.

    If the iteration fails, every value is NaN.
    """
    leaves, padded = leaves_and_order(layout, constants(), bool(wanted))
    diagonals, subdiagonals, scale = tear(diagonal, subdiagonal, shape=(leaves, padded // leaves))
    merges_now = bool(wanted) and constants().skips_deflated
    steps = 2 if merges_now else 1
    report(_STAGE, 0, steps, after=diagonals)
    spectra, z = _solve_leaves(diagonals, subdiagonals, layout.parts, axes)

    for level in range(1, leaves.bit_length()):  # about log2(2 * devices) levels
        couplings = subdiagonals[2 ** (level - 1) - 1 :: 2**level, -1]
        spectra, merge = merge_pairs(spectra, couplings, layout.parts, axes)
        if wanted and len(couplings) > 1:
            z = _merge_vectors(z, merge, spectra, indices(len(spectra)), layout.parts)

    values, order = lax.sort((spectra[:, 0, 0], indices(padded)), num_keys=1)  # NaN comes last
    ascending = jnp.where(jnp.isnan(values[-1]), jnp.nan, values[: layout.size] / scale)
    report(_STAGE, 1, steps, after=values)
    if not wanted:
        return ascending, None
    if origin is not None:
        order = rolled(order[: layout.size], origin(ascending))
    if not merges_now:
        z, order = z.reshape(padded, leaves // 2, -1), order[wanted.start : wanted.stop]
        return ascending, SplitVectors(z, order, last_merge=(merge, spectra))
    if len(wanted) == layout.size:  # in their own order, deflated vectors leave blocks of U empty
        slots, order = indices(padded), order[: layout.size]
    else:
        slots, order = order[wanted.start : wanted.stop], indices(len(wanted))
    z = _merge_vectors(z, merge, spectra, slots, layout.parts)
    report(_STAGE, 2, steps, after=z)
    return ascending, SplitVectors(z.reshape(len(slots), leaves, -1), order)


def leaves_and_order(layout: Layout, platform: Platform, vectors: bool = True) -> tuple[int, int]:
    """How many leaves there are, and the order of T once the devices can share each equally."""
    leaves = 2
    while leaves < 2 * layout.parts and leaves * layout.parts < layout.size:
        leaves *= 2
    # Without vectors, a level of merges costs O(N^2) and saves 3/4 of the leaves' flops. A second
    # extra level would gain little, and would have to be compiled too.
    if not vectors and layout.size > leaves * _LARGE_LEAF:
        leaves *= 2
    while layout.size > leaves * platform.largest_leaf:
        leaves *= 2
    return leaves, round_up(layout.size, leaves * layout.parts)


def _solve_leaves(
    diagonals: Array, subdiagonals: Array, parts: int, axes: Axes
) -> tuple[Array, Array]:
    """The leaves' spectra, and ``z[leaf, vector, row]`` for this device's rows of each leaf."""
    leaves, order = diagonals.shape
    each = ceil_div(leaves, parts)
    mine = jnp.minimum(position(axes) * each + indices(each), leaves - 1)
    values, z = solve_leaves(*(x.take(mine, 0, mode="clip") for x in (diagonals, subdiagonals)))

    summary = gather(jnp.stack([values, z[:, :, 0], z[:, :, -1]], -1), axes)
    spectra = summary.reshape(-1, order, 3)[:leaves].swapaxes(0, 1)
    parcels = jnp.moveaxis(z.reshape(each, order, parts, -1), 2, 0)
    return spectra, send_parcels(parcels, axes).reshape(parts * each, order, -1)[:leaves]


def _merge_vectors(z: Array, merge: Merge, spectra: Array, slots: Array, parts: int) -> Array:
    """diag(Z_1, Z_2) U[:, slots] for each pair of blocks, a strip of the columns at a time."""
    blocks, half, rows = z.shape
    # A strip of all the pairs' U takes up to an eighth of a shard. Narrower ones skip more blocks.
    widest = strip_width((2 if constants().skips_deflated else blocks) * half, 8 * parts)
    strips = ceil_div(len(slots), widest)
    width = ceil_div(len(slots), strips)  # the last strip repeats little of the one before

    def step(start: Array, _: Array, merged: Array) -> Array:
        u = merge_columns(merge, spectra, slots, start, count=width)
        return merge_strip(merged, z, u, start)

    return over_strips(len(slots), width, step, zeros_after((blocks // 2, len(slots), 2 * rows), z))
