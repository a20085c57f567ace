"""Sylvester's equation for Schur forms (Bartels and Stewart, Comm. ACM 15, 1972), and the square
root of one (Bjorck and Hammarling, Linear Algebra Appl. 52, 1983).

Both go up the rows and along the columns, a block at a time. Every device solves for each block,
and then updates its own columns. All matrices are interleaved.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmg._algorithms.general.interleaved import (
    diagonals,
    fetch_block,
    read_rows,
    with_block,
    with_rows,
)
from jaxmg._algorithms.general.schur import block_edges
from jaxmg._core.loops import count_up, in_steps
from jaxmg._core.numerics import matmul, real_type
from jaxmg._core.slicing import Offset, indices
from jaxmg._core.varying import fori_loop
from jaxmg._kernels.products import add_product
from jaxmg._kernels.schur.pairs import Triangularised, as_type
from jaxmg._kernels.schur.sylvester import quotient, solve_small_sylvester
from jaxmg._kernels.window import Window
from jaxmg._matrix import DistMatrix, Distribution
from jaxmg._matrix.panels import fetch_columns, store_columns

Mask = Callable[[Array, Array], Array]  # from the indices of rows and of columns


class _Blocks(NamedTuple):
    """Those on the diagonal of a Schur form, on every device."""

    edges: Array
    stack: Triangularised

    @classmethod
    def of(cls, t: DistMatrix, width: int) -> "_Blocks":
        edges = block_edges(diagonals(t).ends_pair, min(width, t.rows.size))
        room = min(width + 1, t.rows.size)

        def block(k: Array) -> Triangularised:
            return Triangularised.of(fetch_block(t, edges[k], edges[k + 1] - edges[k], room).T)

        return cls(edges, lax.map(block, indices(len(edges) - 1)))

    @property
    def number(self) -> int:
        return len(self.stack.t)

    @property
    def room(self) -> int:
        return self.stack.t.shape[1]

    def at(self, k: Array) -> tuple[Array, Array, Triangularised]:
        return self.edges[k], self.edges[k + 1], jax.tree.map(lambda x: x[k], self.stack)


def solve_sylvester(
    a: DistMatrix,
    b: DistMatrix,
    c: DistMatrix,
    width: int,
    is_wanted: Mask = lambda row, column: jnp.bool_(True),
) -> DistMatrix:
    """X with A X + X B = C wherever an entry ``is_wanted``, and with zeros elsewhere."""
    of_a, of_b = _Blocks.of(a, width), _Blocks.of(b, width)
    noise = jnp.zeros((), real_type(c.local))

    def step(k: Array, x: DistMatrix) -> DistMatrix:
        top, end, block = of_a.at(of_a.number - 1 - k)

        def wanted(row: Array, column: Array) -> Array:
            return is_wanted(top + row, column)

        x, rows = _solve_rows(block, x, top, end, b, of_b, 0, noise, wanted)
        above = Window(fetch_columns(a, top, of_a.room))[:top, : end - top]
        return x.of(add_product(x[:top, :], above, rows[: end - top, :], sign=-1))

    return in_steps("Sylvester", of_a.number, step, c)


def square_root(t: DistMatrix, width: int, noise: Array) -> DistMatrix:
    """The triangular U with U^2 = T, in the place of a complex T that has errors of ``noise``."""
    blocks = _Blocks.of(t, width)
    roots = lax.map(lambda block: _small_root(block, noise), blocks.stack.t)
    blocks = blocks._replace(stack=blocks.stack._replace(t=roots))

    def step(k: Array, u: DistMatrix) -> DistMatrix:
        """U11 U12 + U12 U22 = T12, and the rows of U22 are finished."""
        k = blocks.number - 1 - k
        top, end, block = blocks.at(k)
        u, _ = _solve_rows(block, u, top, end, u, blocks, k + 1, noise, lambda i, j: j >= 0)
        return with_block(u, top, end - top, block.t.T)

    return in_steps("square root", blocks.number, step, t)


def _small_root(t: Array, noise: Array) -> Array:
    """One diagonal after another. The root of a negative number is above the real axis."""
    values, index = jnp.diag(t), indices(len(t))
    roots = jnp.sqrt(values)
    roots = jnp.where(values.imag == 0, lax.complex(roots.real, jnp.abs(roots.imag)), roots)

    def step(k: Array, u: Array) -> Array:
        found = quotient(t - matmul(u, u), roots[:, None] + roots, noise)
        return jnp.where(index - index[:, None] == k + 1, found, u)

    return count_up(len(t) - 1, step, jnp.diag(roots))


def _solve_rows(
    a: Triangularised,
    x: DistMatrix,
    top: Array,
    end: Array,
    b: DistMatrix,
    of_b: _Blocks,
    first_block: Offset,
    noise: Array,
    is_wanted: Mask,
) -> tuple[DistMatrix, Window]:
    """Solves A Y + Y B = X[top:end] for a small A. Gives X with Y in those rows, and Y."""
    height = len(a.t)
    row, column = indices(height)[:, None], indices(of_b.room)
    of_rows = Distribution.of((height, x.columns.size), (1, 1), x.grid)

    def step(k: Array, rows: DistMatrix) -> DistMatrix:
        left, right, block = of_b.at(k)
        is_inside = (row < end - top) & (column < right - left)
        old = fetch_columns(rows, left, of_b.room).T
        c = a.q.adjoint_on_left(block.q.on_right(jnp.where(is_inside, old, 0)))
        wanted = (is_inside & is_wanted(row, left + column)).astype(jnp.int32)
        y = solve_small_sylvester(c.T, a.t.T, block.t.T, wanted.T, noise).T
        y = as_type(a.q.H.adjoint_on_left(block.q.H.on_right(y)), x.dtype)
        rows = store_columns(rows, left, jnp.where(column < right - left, y, old).T)
        found = Window(y.T)[:, : right - left]
        return rows.of(add_product(rows[:, right:], found, b[left:right, right:], sign=-1))

    rows = DistMatrix(read_rows(x.local, top, end - top, height), of_rows)
    rows = fori_loop(jnp.int32(first_block), jnp.int32(of_b.number), step, rows)
    x = x.of(with_rows(x.local, top, end - top, rows.local))
    return x, Window(rows.local)[:, x.columns.span()]
