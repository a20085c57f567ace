"""The reduction to Hessenberg form, by panels (Dongarra, Hammarling and Sorensen, J. Comput. Appl.
Math. 27, 1989).

A panel is replicated. Each of its columns takes one product of the rest of the matrix with a
vector, and one sum over the devices. The other four fifths of the flops are in matrix products.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmg._core.collectives import psum
from jaxmg._core.integers import ceil_div, round_up
from jaxmg._core.loops import count_up, in_steps
from jaxmg._core.numerics import adjoint, matmul
from jaxmg._core.slicing import indices, with_window
from jaxmg._kernels.householder import reflector_from
from jaxmg._kernels.products import add_product
from jaxmg._kernels.window import Window
from jaxmg._matrix import DistMatrix
from jaxmg._matrix.panels import fetch_columns, store_columns


class Reduction(NamedTuple):
    """Q^H A Q = H"""

    packed: DistMatrix  # H, and below it the reflectors of Q as LAPACK keeps them
    tau: Array
    vectors: DistMatrix  # Q^H X


class _Panel(NamedTuple):
    """Its reflectors so far come to Q = I - V T V^H. All are stored a column to a row."""

    columns: Array
    v: Array
    t: Array
    images: Array  # A V, in the rows below the panel's first


def to_hessenberg(a: DistMatrix, x: DistMatrix, width: int) -> Reduction:
    """For an interleaved A with entries of O(1), and any X of whole, contiguous columns."""
    count = a.rows.size - 1
    width = max(min(width, count), 1)

    def step(k: Array, state: Reduction) -> Reduction:
        a, start = state.packed, k * width
        columns, v, t, images = _factor_panel(a, start, width)
        below, later = slice(start + 1, None), a[:, start + 1 :]
        own_v = Window(a.columns.part_of(v))[later.left : later.right, :]
        # A <- A - (A V) T V^H
        above = add_product(Window(jnp.zeros_like(v))[: start + 1, :], later[: start + 1, :], own_v)
        y = Window(matmul(t, images + psum(above, a.grid.axes)))
        a = a.of(add_product(later, y, own_v, sign=-1, adjoint_right=True))
        end = jnp.minimum(start + width, count)  # the last column has no reflector
        a = a.of(_reflect(a[below, end:], v, t))
        is_reduced = (start + indices(width) < end)[:, None] & (indices(count + 1) > start)
        columns = jnp.where(is_reduced, columns, fetch_columns(a, start, width))
        x = state.vectors.of(_reflect(Window(state.vectors.local)[below, :], v, t))
        tau = with_window(state.tau, (start,), jnp.diag(t))
        return Reduction(store_columns(a, start, columns), tau, x)

    first = Reduction(a, jnp.zeros(round_up(max(count, 1), width), a.dtype), x)
    found = in_steps("to Hessenberg form", ceil_div(count, width), step, first)
    return found._replace(tau=found.tau[:count])


def _reflect(x: Window, v: Array, t: Array) -> Array:
    """X <- X - V (V T)^H X"""
    rows = slice(x.top, x.bottom)
    zeros = Window(jnp.zeros((len(x.array), len(v)), v.dtype))[:, x.left : x.right]
    weights = add_product(zeros, Window(adjoint(matmul(t, v)))[:, rows], x)
    return add_product(x, Window(v)[rows, :], zeros.of(weights), sign=-1)


def _factor_panel(a: DistMatrix, start: Array, width: int) -> _Panel:
    """The columns are right only below the row ``start``. A does not change."""
    size, row = a.rows.size, indices(a.rows.size)

    def step(k: Array, panel: _Panel) -> _Panel:
        j, (columns, v, t, images) = start + k, panel
        # Column j of Q^H A Q.
        column = columns[k] - matmul(matmul(v[:, j].conj(), t), images)
        column -= matmul(matmul(t, matmul(v, column.conj())).conj(), v)
        new_v, tau, beta = reflector_from(column, j + 1)
        column = jnp.where(row > j + 1, new_v, jnp.where(row == j + 1, beta, column))
        new_t = tau * jnp.where(indices(width) == k, 1, -matmul(matmul(v, new_v.conj()).conj(), t))

        rest, zeros = a[start + 1 :, j + 1 :], jnp.zeros((1, size), a.dtype)
        own_v = Window(a.columns.part_of(new_v[None]))[rest.left : rest.right, :]
        image = psum(add_product(Window(zeros)[start + 1 :, :], rest, own_v), a.grid.axes)
        new = column[None], new_v[None], new_t[None], image
        return _Panel(*(with_window(old, (k, 0), x) for old, x in zip(panel, new, strict=True)))

    columns, t = fetch_columns(a, start, width), jnp.zeros((width, width), a.dtype)
    first = _Panel(columns, jnp.zeros_like(columns), t, jnp.zeros_like(columns))
    return count_up(width, step, first)
