"""Products of a distributed triangle with a few replicated vectors."""

import jax

from jaxmg._core.collectives import psum
from jaxmg._kernels.products import multiply_staircase
from jaxmg._kernels.window import Staircase, Window
from jaxmg._matrix.matrix import DistMatrix


def lower_times(a: DistMatrix, vectors: jax.Array, adjoint: bool = False) -> jax.Array:
    """L x, or L^H x, for the lower triangle or trapezoid L of A."""
    part, columns = a[:, :], a.columns.own(a.columns.capacity)
    x, y = (vectors.take(own, 1, mode="fill", fill_value=0) for own in (columns, a.own_rows))
    lower = Staircase(part, a.rows.before(a.own_columns))
    windows = Window(x)[part.left : part.right, :], Window(y)[part.top : part.bottom, :]
    down, across = multiply_staircase(lower, *windows)
    if adjoint:
        return a.columns.whole(psum(across, a.grid.own_column))
    return a.rows.whole(psum(down, a.grid.own_row))
