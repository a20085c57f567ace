"""Products of a matrix or a triangle with a few replicated vectors, stored one to a row."""

from jax import Array

from jaxmg._core.collectives import psum
from jaxmg._core.numerics import matmul
from jaxmg._core.slicing import resized
from jaxmg._core.workarounds.narrow_product import matmul_transposed
from jaxmg._kernels.products import multiply_staircase
from jaxmg._kernels.window import Staircase, Window
from jaxmg._matrix import DistMatrix


def own_images(a: DistMatrix, vectors: Array) -> Array:
    """This device's entries of A x, for each vector x."""
    own = resized(a.columns.part_of(vectors), (len(vectors), a.local.shape[1 - a.row_axis]))
    terms = matmul_transposed(own, a.values) if a.distribution.row_major else matmul(own, a.values)
    return psum(terms, a.grid.own_row)


def gemv(a: DistMatrix, vectors: Array) -> Array:
    """All of A x, on every device."""
    return a.rows.whole(own_images(a, vectors))


def lower_times(a: DistMatrix, vectors: Array, adjoint: bool = False) -> Array:
    """L x, or L^H x, for the lower triangle or trapezoid L of A."""
    part, columns = a[:, :], a.columns.own(a.columns.capacity)
    x, y = (vectors.take(own, 1, mode="fill", fill_value=0) for own in (columns, a.own_rows))
    lower = Staircase(part, a.rows.before(a.own_columns))
    windows = Window(x)[part.left : part.right, :], Window(y)[part.top : part.bottom, :]
    down, across = multiply_staircase(lower, *windows)
    if adjoint:
        return a.columns.whole(psum(across, a.grid.own_column))
    return a.rows.whole(psum(down, a.grid.own_row))
