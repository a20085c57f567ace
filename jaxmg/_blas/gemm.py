"""The product of two distributed matrices, a panel at a time.

One of the three matrices stays where it is, as in SUMMA (van de Geijn and Watts, Concurrency 9,
1997) and its variants (Gunnels et al., IPPS 1998).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxmg._core.collectives import psum
from jaxmg._core.strips import indices, over_blocks
from jaxmg._kernels.products import add_product
from jaxmg._kernels.window import Window
from jaxmg._matrix.distribution import Dimension
from jaxmg._matrix.matrix import DistMatrix
from jaxmg._matrix.panels import fetch_columns, fetch_rows, store_columns


class Operand(NamedTuple):
    """A matrix, its transpose, its conjugate or its adjoint."""

    matrix: DistMatrix
    transposed: bool = False
    conjugated: bool = False

    @property
    def H(self) -> "Operand":
        return Operand(self.matrix, not self.transposed, not self.conjugated)

    @property
    def rows(self) -> Dimension:
        return self.matrix.columns if self.transposed else self.matrix.rows

    @property
    def columns(self) -> Dimension:
        return self.matrix.rows if self.transposed else self.matrix.columns

    def panel(self, first: jax.Array, count: int, rows: Dimension, height: int) -> Window:
        """``count`` columns, in the ``height`` rows that ``rows`` gives this device."""
        if self.transposed:
            panel = self.columns.fetch(self.matrix.local, first + indices(count)).T
        else:
            panel = fetch_columns(self.matrix, first, count)
        if rows != self.rows:
            panel = self.rows.fetch(panel, rows.own(height))
        return Window(panel.conj() if self.conjugated else panel)[rows.span(), :]

    def received(self, rows: Dimension) -> int:
        """The entries that a device receives for each column of a `panel`."""
        fetched = self.rows.block if self.columns.parts > 1 else 0
        return fetched + (rows.block if rows != self.rows and self.rows.parts > 1 else 0)


def gemm(c: DistMatrix, a: Operand, b: Operand, width: int) -> DistMatrix:
    """A B in the place of the zeros ``c``, by panels of at most ``width``. All share one grid."""
    terms, count = a.columns.size, c.columns.size
    if_c_stays = terms * (a.received(c.rows) + b.H.received(c.columns))
    if_a_stays = count * (b.received(a.columns) + c.rows.block)
    if a.rows == c.rows and not (a.transposed or a.conjugated) and if_a_stays < if_c_stays:
        return _at_a(c, a.matrix, b, min(width, count))
    return _at_c(c, a, b, min(width, terms))


def _at_c(c: DistMatrix, a: Operand, b: Operand, width: int) -> DistMatrix:
    """C = sum over k of A[:, k] B[k, :]"""
    count, height = c.local.shape
    is_aligned = b.columns == c.columns and not (b.transposed or b.conjugated)

    def step(first: jax.Array, c: DistMatrix) -> DistMatrix:
        terms = jnp.minimum(width, a.columns.size - first)
        left = a.panel(first, width, c.rows, height)[:, :terms]
        if is_aligned:
            right = fetch_rows(b.matrix.local, first, width, b.rows)
            right = right[: right.top + terms, c.columns.span()]
        else:
            right = b.H.panel(first, width, c.columns, count)[:, :terms]
        return c.of(add_product(c[:, :], left, right, adjoint_right=not is_aligned))

    return over_blocks(a.columns.size, width, step, c)


def _at_a(c: DistMatrix, a: DistMatrix, b: Operand, width: int) -> DistMatrix:
    """C[:, j] = A B[:, j], whose terms are added up along the rows of the grid."""

    def step(first: jax.Array, c: DistMatrix) -> DistMatrix:
        sums = Window(jnp.zeros((width, c.local.shape[1]), c.local.dtype))[c.rows.span(), :]
        local = add_product(sums, a[:, :], b.panel(first, width, a.columns, len(a.local)))
        return store_columns(c, first, psum(local, c.grid.own_row))

    return over_blocks(c.columns.size, width, step, c)
