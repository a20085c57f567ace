"""The right-looking LU factorisation, a tile of columns at a time, pivoting over whole columns.

It is that of ScaLAPACK (Choi et al., Scientific Programming 5, 1996), with a look-ahead. But a
panel is gathered, since a search for each pivot across devices would take N messages in all.
"""

import jax.numpy as jnp
from jax import Array

from jaxmg._algorithms.elimination import Progress, eliminate, first_put_off, send_and_catch_up
from jaxmg._blas.swaps import finish_swaps, swap_beside_tile, swap_in_columns
from jaxmg._blas.trsm import solve_tile
from jaxmg._core.integers import round_up
from jaxmg._core.slicing import Offset, indices, window, with_window
from jaxmg._core.status import first_failure, flag
from jaxmg._kernels.dense import Triangle
from jaxmg._kernels.factorize import lu_panel
from jaxmg._kernels.forms import constants
from jaxmg._kernels.window import Window
from jaxmg._matrix import DistMatrix
from jaxmg._matrix.panels import on_whole_columns, own_tile, sends_ahead, sent_tile, with_own_tile

_L = Triangle(lower=True, unit_diagonal=True)


def getrf(a: DistMatrix) -> tuple[DistMatrix, Array, Array]:
    """P A = L U, the row swaps that make P, and the position of the first zero pivot, or 0."""
    size, tile = a.columns.size, a.columns.tile
    # If swaps take no messages, the next tile need not wait for those in other columns.
    puts_off_swaps = a.grid.rows == 1 and sends_ahead(a.grid.columns)

    def update(a: DistMatrix, panels: Array, start: Array, part: slice) -> DistMatrix:
        """U12 = L11^-1 A12 and A22 <- A22 - L21 U12, in a ``part`` of the columns."""
        panel = sent_tile(panels, start, tile)
        return a.of(solve_tile(a[:, part], panel, start, _L, a.rows))

    def swap_late(a: DistMatrix, pivots: Array, start: Offset, put_off: Offset) -> DistMatrix:
        if not puts_off_swaps:
            return a
        swaps = window(pivots, (start,), (tile,)) - start
        return swap_in_columns(a, start, swaps, slice(start), slice(put_off, size))

    def advance(state: Progress, top: int) -> Progress:
        start, end = state.start, state.start + tile

        def catch_up(a: DistMatrix, panels: Array) -> DistMatrix:
            a = swap_late(a, state.pivots, jnp.maximum(start - tile, 0), state.put_off)
            return update(a, panels, start - tile, slice(state.put_off, size))

        a, swaps, info = _factor_panel(state.a, start)
        state = state._replace(a=a)
        a, panels, (swaps, info) = send_and_catch_up(state, (swaps, info), catch_up, top)

        # [A10 A12; A20 A22] <- P [A10 A12; A20 A22]
        swaps = jnp.maximum(swaps - 1, indices(tile))
        if puts_off_swaps:
            a = swap_in_columns(a, start, swaps, slice(end, end + tile))
        else:
            a = swap_beside_tile(a, start, swaps)
        pivots = with_window(state.pivots, (start,), start + swaps)

        # A device has m / devices entries for each row in the last m columns.
        count = int(constants().lu_panel_cost * a.grid.size * tile / 2)
        put_off = first_put_off(count, end, a.columns)
        a = update(a, panels, start, slice(end, put_off))
        info = first_failure(state.info, flag(info > 0, start + info))
        return Progress(end, a, panels, pivots, put_off, info)

    # As in LAPACK, a singular matrix has whole factors too.
    done = eliminate("LU", advance, a, indices(round_up(size, tile)), stops=False)
    a = swap_late(done.a, done.pivots, len(done.pivots) - tile, size)
    return finish_swaps(a, done.pivots[:size]), done.pivots[:size], done.info


def _factor_panel(a: DistMatrix, start: Array) -> tuple[DistMatrix, Array, Array]:
    """P [A11; A21] = [L11; L21] U11. Only the owner of A11 gives non-zero swaps or status."""
    size, tile = a.columns.size, a.columns.tile
    if a.grid.rows == 1:
        local, swaps, info = lu_panel(a[start:, start : start + tile], width=tile)
        return a.of(local), swaps, info
    is_mine = a.columns.owns(start)

    def factor(whole: Array) -> tuple[Array, ...]:
        return lu_panel(Window(whole)[start:size, : is_mine * (size - start)], width=tile)

    panel, swaps, info = on_whole_columns(factor, own_tile(a, start), start, is_mine, a.rows)
    reports = a.rows.owns(start)
    return with_own_tile(a, start, panel), reports * swaps, reports * info
