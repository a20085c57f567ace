"""Right-looking Cholesky and LU factorisations, a tile of columns at a time.

The owner of a tile factors it, pivoting over whole columns, and sends it to all. Each device
then updates its own columns. The owner of the next tile looks ahead: it puts off its last columns
until it has sent that tile, so that the others need not wait for it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxmg._algorithms.panels import own_columns, send_panel, sent_panel
from jaxmg._core.collectives import Axes, position, psum
from jaxmg._core.integers import round_up
from jaxmg._core.strips import indices, with_window
from jaxmg._core.varying import while_loop
from jaxmg._kernels.factorize import cholesky_panel, lu_panel, substitute, swap_rows
from jaxmg._kernels.forms import constants
from jaxmg._kernels.moves import blank
from jaxmg._kernels.products import update_staircase
from jaxmg._kernels.window import Staircase
from jaxmg._matrix.layout import Layout
from jaxmg._matrix.redistribute import cyclic_indices, to_cyclic


class _Progress(NamedTuple):
    start: jax.Array  # the first column of the next tile
    a: jax.Array
    panels: jax.Array  # the last two, as `send_panel` keeps them
    pivots: Any
    put_off: jax.Array  # the column from which this device has yet to apply the last panel
    info: jax.Array  # the same on all devices, so they leave the loop together


def potrf(columns: jax.Array, layout: Layout, axes: Axes) -> tuple[jax.Array, jax.Array]:
    """A = L L^H, and the order of the first minor that is not positive definite, or 0."""
    own, size, tile = cyclic_indices(layout, axes), layout.size, layout.tile

    def update(a: jax.Array, panels: jax.Array, start: Any, first: Any, stop: Any) -> jax.Array:
        """A22 <- A22 - L21 L21^H for the panel at ``start``, in the columns first:stop."""
        panel, end = sent_panel(panels, start), start + tile
        a22 = Staircase(own_columns(a, first, stop, layout, axes)[end:, :], own)
        return update_staircase(a22, panel[end:, :], panel, own, width=tile, sign=-1)

    def advance(state: _Progress) -> _Progress:
        start, end = state.start, state.start + tile
        # [A11; A21] = [L11; L21] L11^H
        panel = own_columns(state.a, start, end, layout, axes)[start:, :]
        a, info = cholesky_panel(panel, width=tile)
        info, panels = psum(info, axes), send_panel(a, state.panels, start, layout, axes)
        a = update(a, panels, start - tile, state.put_off, size)

        # A device has m^2 / (2 parts) entries in the last m columns of a triangle.
        entries = constants().cholesky_panel_cost * tile * (size - end).astype(jnp.float32)
        put_off = _put_off(jnp.sqrt(layout.parts * entries).astype(jnp.int32), end, layout, axes)
        a = update(a, panels, start, end, put_off)
        return _Progress(end, a, panels, (), put_off, jnp.where(info > 0, start + info, 0))

    done = _eliminate(advance, to_cyclic(columns, layout, axes, triangle=True), (), layout)
    return done.a, done.info


def getrf(columns: jax.Array, layout: Layout, axes: Axes) -> tuple[jax.Array, jax.Array, jax.Array]:
    """P A = L U, the row swaps that make P, and the position of the first zero pivot, or 0."""
    size, tile = layout.size, layout.tile

    def update(a: jax.Array, panels: jax.Array, start: Any, first: Any, stop: Any) -> jax.Array:
        """U12 = L11^-1 A12 and A22 <- A22 - L21 U12, in the columns first:stop."""
        later, panel = own_columns(a, first, stop, layout, axes), sent_panel(panels, start)
        how = {"lower": True, "adjoint": False, "unit_diagonal": True}
        return substitute(later[start:, :], panel[start:, :], width=tile, **how)

    def advance(state: _Progress) -> _Progress:
        start, end = state.start, state.start + tile
        # P [A11; A21] = [L11; L21] U11
        panel = own_columns(state.a, start, end, layout, axes)[start:, :]
        a, *found = lu_panel(panel, width=tile)
        (swaps, info), panels = psum(found, axes), send_panel(a, state.panels, start, layout, axes)
        a = update(a, panels, start - tile, state.put_off, size)

        swaps = jnp.maximum(swaps - 1, indices(tile))
        for first, stop in ((0, start), (end, size)):
            a = swap_rows(own_columns(a, first, stop, layout, axes)[start:, :], swaps)
        pivots = with_window(state.pivots, (start,), start + swaps)

        # A device has m / parts entries of each row in the last m columns.
        put_off = _put_off(
            int(constants().lu_panel_cost * layout.parts * tile / 2), end, layout, axes
        )
        a = update(a, panels, start, end, put_off)
        return _Progress(end, a, panels, pivots, put_off, jnp.where(info > 0, start + info, 0))

    a, pivots = to_cyclic(columns, layout, axes), indices(round_up(size, tile))
    done = _eliminate(advance, a, pivots, layout)
    return done.a, done.pivots[:size], done.info


def _put_off(count: Any, end: jax.Array, layout: Layout, axes: Axes) -> jax.Array:
    """The column from which the owner of the tile at ``end`` puts off its update.

    The last ``count`` columns take a device half as long as a panel. Then the panel's owner is as
    far behind afterwards as it was ahead.
    """
    spare = jnp.minimum(count, layout.size - end - layout.tile)
    return layout.size - jnp.where((layout.owner(end) == position(axes)) & (spare > 0), spare, 0)


def _eliminate(
    advance: Callable[[_Progress], _Progress], a: jax.Array, pivots: Any, layout: Layout
) -> _Progress:
    """Factors tile after tile, until the last or one that fails."""
    zero, size = jnp.int32(0), jnp.int32(layout.size)
    first = _Progress(zero, a, blank((2 * layout.tile, layout.size), a), pivots, size, zero)
    return while_loop(lambda state: (state.start < size) & (state.info == 0), advance, first)
