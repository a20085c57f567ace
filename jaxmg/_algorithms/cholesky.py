"""The right-looking Cholesky factorisation, a tile of columns at a time.

It is that of ScaLAPACK (Choi et al., Scientific Programming 5, 1996), with a look-ahead.
"""

import jax.numpy as jnp
from jax import Array

from jaxmg._algorithms.elimination import Progress, eliminate, first_put_off, send_and_catch_up
from jaxmg._blas.herk import herk
from jaxmg._blas.trsm import solve_below_diagonal
from jaxmg._kernels.factorize import cholesky_panel
from jaxmg._kernels.forms import constants
from jaxmg._matrix import DistMatrix
from jaxmg._matrix.panels import sent_tile


def potrf(a: DistMatrix) -> tuple[DistMatrix, Array]:
    """A = L L^H, and the order of the first minor that is not positive definite, or 0."""
    columns, size, tile = a.columns, a.columns.size, a.columns.tile

    def update(a: DistMatrix, panels: Array, start: Array, part: slice) -> DistMatrix:
        """A22 <- A22 - L21 L21^H for the panel at ``start``, in a ``part`` of the columns."""
        l21 = sent_tile(panels, start, tile)
        return herk(a, a[start + tile :, part], l21, l21, width=tile, sign=-1)

    def advance(state: Progress, top: int) -> Progress:
        start, end = state.start, state.start + tile

        def catch_up(a: DistMatrix, panels: Array) -> DistMatrix:
            return update(a, panels, start - tile, slice(state.put_off, size))

        a, info = _factor_panel(state.a, start)
        a, panels, info = send_and_catch_up(state._replace(a=a), info, catch_up, top)

        # A grid column has m^2 / (2 parts) entries in the last m columns of a triangle.
        entries = constants().cholesky_panel_cost * tile * (size - end).astype(jnp.float32)
        put_off = first_put_off(jnp.sqrt(columns.parts * entries).astype(jnp.int32), end, columns)
        a = update(a, panels, start, slice(end, put_off))
        return Progress(end, a, panels, (), put_off, jnp.where(info > 0, start + info, 0))

    done = eliminate("Cholesky", advance, a, (), stops=True)
    return done.a, done.info


def _factor_panel(a: DistMatrix, start: Array) -> tuple[DistMatrix, Array]:
    """[A11; A21] = [L11; L21] L11^H. Only the owner of A11 gives a status other than 0."""
    tile, end = a.columns.tile, start + a.columns.tile
    if a.grid.rows == 1:
        local, info = cholesky_panel(a[start:, start:end], width=tile)
        return a.of(local), info
    local, info = cholesky_panel(a[start:end, start:end], width=tile)
    return solve_below_diagonal(a.of(local), start), info
