"""Applies a panel of reflectors, Q = I - V T V^H, to both sides of a Hermitian matrix.

Each device has the same rows of V, and of the other panels here, as it has of the matrix.
"""

import jax.numpy as jnp
from jax import Array

from jaxmg._core.collectives import psum
from jaxmg._core.numerics import adjoint, matmul
from jaxmg._core.slicing import pad_to, with_window
from jaxmg._kernels.householder import delay_reflection
from jaxmg._kernels.products import add_product, multiply_staircase
from jaxmg._kernels.window import Staircase, Window
from jaxmg._matrix import Dimension, DistMatrix


def hemm(a: DistMatrix, v: Array, start: Array) -> Array:
    """A V = L V + (D + L^H) V for A[start:, start:], whose strict lower triangle is L."""
    rest, own = a[start:, start:], a.own_columns
    has_whole_columns = a.grid.rows == 1 and a.grid.columns > 1  # which spares two gathers
    own_v = a.columns.part_of(v) if has_whole_columns else a.rows.fetch(v, own)
    strictly_lower = Staircase(rest, a.rows.before(own + 1))
    x, y = Window(own_v)[rest.left : rest.right, :], Window(v)[rest.top : rest.bottom, :]
    down, across = multiply_staircase(strictly_lower, x, y)
    across = psum(across + a.own_diagonal().real * own_v, a.grid.own_column)
    if has_whole_columns:
        return psum(a.columns.add_part(down, across), a.grid.own_row)
    return psum(down + a.columns.take(across, a.own_rows), a.grid.own_row)


def gemm_with_hermitian(a: DistMatrix, v: Array, start: Array) -> Array:
    """As `hemm`, if each device has whole columns of both triangles. Those give its rows of A V."""
    rest = a[start:, start:]
    own_rows = Window(jnp.zeros((len(v), len(a.local)), v.dtype))[rest.left : rest.right, :]
    found = add_product(own_rows, rest, Window(v)[rest.top : rest.bottom, :], adjoint_left=True)
    return pad_to(a.columns.whole(found), v.shape)


def extend_update(
    left: Array,
    right: Array,
    pending: Array,
    reflectors: tuple[Array, Array],
    y: Array,
    start: Array,
    rows: Dimension,
) -> tuple[Array, Array]:
    """As the kernel `delay_reflection`, for the rows from ``start`` and ``pending`` old columns."""
    (v, t), rest = reflectors, rows.span(start)
    if rows.parts == 1:
        new_left, new_right = (Window(x)[rest, : pending + 2 * len(t)] for x in (left, right))
        return delay_reflection(new_left, new_right, Window(v)[rest, :], Window(y)[rest, :], t)

    def project(basis: Window, x: Array) -> Array:
        return psum(own_projection(basis[rest, :], Window(x)[rest, :]), rows.among)

    # Z = (Y - left right^H V) T
    overlap = Window(project(Window(right)[:, :pending], v))[:pending, :]
    z = matmul(t, add_product(Window(y)[rest, :], Window(left)[rest, :pending], overlap, sign=-1))
    # W = Z - V (T^H V^H Z) / 2
    w = z - matmul(matmul(project(Window(v), z), adjoint(t)), v) / 2
    left = with_window(left, (pending, 0), jnp.concatenate([v, w]))
    return left, with_window(right, (pending, 0), jnp.concatenate([w, v]))


def own_projection(basis: Window, x: Window) -> Array:
    """basis^H X, with zeros for the last columns of its array if the ``basis`` leaves those out."""
    zeros = Window(jnp.zeros((len(x.array), len(basis.array)), x.array.dtype))
    return add_product(zeros[: basis.right, :], basis, x, adjoint_left=True)
