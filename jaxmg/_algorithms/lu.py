"""The right-looking LU factorisation, a tile of columns at a time, pivoting over whole columns."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxmg._algorithms.elimination import Progress, eliminate, first_put_off
from jaxmg._algorithms.panels import own_columns, send_panel, sent_panel
from jaxmg._core.collectives import Axes, psum
from jaxmg._core.integers import round_up
from jaxmg._core.strips import indices, with_window
from jaxmg._kernels.factorize import lu_panel, substitute, swap_rows
from jaxmg._kernels.forms import constants
from jaxmg._matrix.layout import Layout
from jaxmg._matrix.redistribute import to_cyclic


def getrf(columns: jax.Array, layout: Layout, axes: Axes) -> tuple[jax.Array, jax.Array, jax.Array]:
    """P A = L U, the row swaps that make P, and the position of the first zero pivot, or 0."""
    size, tile = layout.size, layout.tile

    def update(a: jax.Array, panels: jax.Array, start: Any, first: Any, stop: Any) -> jax.Array:
        """U12 = L11^-1 A12 and A22 <- A22 - L21 U12, in the columns first:stop."""
        later, panel = own_columns(a, first, stop, layout, axes), sent_panel(panels, start)
        how = {"lower": True, "adjoint": False, "unit_diagonal": True}
        return substitute(later[start:, :], panel[start:, :], width=tile, **how)

    def advance(state: Progress) -> Progress:
        start, end = state.start, state.start + tile
        # P [A11; A21] = [L11; L21] U11
        panel = own_columns(state.a, start, end, layout, axes)[start:, :]
        a, swaps, info = lu_panel(panel, width=tile)
        swaps, info = psum((swaps, info), axes)  # only the owner's are not zero
        panels = send_panel(a, state.panels, start, layout, axes)
        a = update(a, panels, start - tile, state.put_off, size)

        swaps = jnp.maximum(swaps - 1, indices(tile))
        for first, stop in ((0, start), (end, size)):
            a = swap_rows(own_columns(a, first, stop, layout, axes)[start:, :], swaps)
        pivots = with_window(state.pivots, (start,), start + swaps)

        # A device has m / parts entries of each row in the last m columns.
        put_off = first_put_off(
            int(constants().lu_panel_cost * layout.parts * tile / 2), end, layout, axes
        )
        a = update(a, panels, start, end, put_off)
        return Progress(end, a, panels, pivots, put_off, jnp.where(info > 0, start + info, 0))

    a, pivots = to_cyclic(columns, layout, axes), indices(round_up(size, tile))
    done = eliminate(advance, a, pivots, layout)
    return done.a, done.pivots[:size], done.info
