"""Right-looking Cholesky and LU factorisations, a tile of columns at a time.

The owner of a tile factors it, pivoting over whole columns, and sends it to all. Each device
then updates its own columns. The owner of the next tile looks ahead: it puts off its last columns
until it has sent that tile, so that the others need not wait for it.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxmg._backends.xla.kernels.cholesky import cholesky_panel, cholesky_update
from jaxmg._backends.xla.kernels.lu import lu_panel, lu_update
from jaxmg._backends.xla.panels import send_panel
from jaxmg._collectives import Axes, position, psum
from jaxmg._layout import Layout, round_up
from jaxmg._redistribute import cyclic_indices, to_cyclic
from jaxmg._strips import blank, indices, with_window
from jaxmg._varying import while_loop

# Factoring a panel takes as long as updating this many times its own entries.
_PANEL_COST = 1.5


class _Progress(NamedTuple):
    start: jax.Array  # the first column of the next tile
    a: jax.Array
    panels: jax.Array  # the last two, as `send_panel` keeps them
    pivots: list[jax.Array]  # one array for LU, none for Cholesky
    put_off: jax.Array  # the column from which this device has yet to apply the last panel
    info: jax.Array  # the same on all devices, so they leave the loop together


def potrf(columns: jax.Array, layout: Layout, axes: Axes) -> tuple[jax.Array, jax.Array]:
    """A = L L^H, and the order of the first minor that is not positive definite, or 0."""

    def to_put_off(height: jax.Array) -> jax.Array:
        """A device has m^2 / (2 parts) entries in the last m columns of a triangle."""
        entries = layout.tile * height.astype(jnp.float32)
        return jnp.sqrt(_PANEL_COST * layout.parts * entries).astype(jnp.int32)

    a = to_cyclic(columns, layout, axes, triangle=True)
    done = _eliminate(a, [], layout, axes, cholesky_panel, cholesky_update, to_put_off)
    return done.a, done.info


def getrf(columns: jax.Array, layout: Layout, axes: Axes) -> tuple[jax.Array, jax.Array, jax.Array]:
    """P A = L U, the row swaps that make P, and the position of the first zero pivot, or 0."""

    def to_put_off(height: jax.Array) -> jax.Array:
        """A device has m height / parts entries in the last m columns."""
        return jnp.int32(_PANEL_COST * layout.parts * layout.tile / 2)

    a, pivots = to_cyclic(columns, layout, axes), [indices(round_up(layout.size, layout.tile))]
    done = _eliminate(a, pivots, layout, axes, lu_panel, lu_update, to_put_off)
    return done.a, done.pivots[0][: layout.size], done.info


def _eliminate(
    a: jax.Array,
    pivots: list[jax.Array],
    layout: Layout,
    axes: Axes,
    factor: Callable,
    update: Callable,
    to_put_off: Callable[[jax.Array], jax.Array],
) -> _Progress:
    """Factors tile after tile, until the last or one that fails.

    ``to_put_off(height)`` counts the last columns whose update takes a device half as long as a
    panel of that height. Then the panel's owner is as far behind afterwards as it was ahead.
    """
    own, me = cyclic_indices(layout, axes), position(axes)
    zero, size, tile = jnp.int32(0), jnp.int32(layout.size), layout.tile

    def advance(state: _Progress) -> _Progress:
        start, end = state.start, state.start + tile
        is_owner = layout.owner(start) == me
        a, *found = factor(state.a, layout.to_local(start), start, is_owner, tile=tile)
        info, *swaps = psum(found, axes)
        pivots = [with_window(p, (start,), s) for p, s in zip(state.pivots, swaps, strict=True)]
        panels = send_panel(a, state.panels, start, layout, axes)

        a = update(a, panels, own, jnp.maximum(start - tile, 0), state.put_off, size, *pivots)
        spare = jnp.minimum(to_put_off(size - end), size - end - tile)
        put_off = size - jnp.where((layout.owner(end) == me) & (spare > 0), spare, 0)
        a = update(a, panels, own, start, zero, put_off, *pivots)
        return _Progress(end, a, panels, pivots, put_off, jnp.where(info > 0, start + info, 0))

    first = _Progress(zero, a, blank((2 * tile, layout.size), a), pivots, size, zero)
    return while_loop(lambda state: (state.start < size) & (state.info == 0), advance, first)
