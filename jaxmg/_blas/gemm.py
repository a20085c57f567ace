"""The product of two distributed matrices, a panel at a time.

One of the three matrices stays where it is: C in SUMMA (van de Geijn and Watts, Concurrency 9,
1997), and A or B in its variants for unequal sides.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxmg._core.collectives import psum
from jaxmg._core.integers import ceil_div
from jaxmg._core.loops import in_steps
from jaxmg._core.numerics import adjoint
from jaxmg._core.scaling import rescaled
from jaxmg._core.slicing import indices
from jaxmg._core.workarounds.schedule import together
from jaxmg._kernels.products import add_product
from jaxmg._kernels.window import Window
from jaxmg._matrix.distribution import Dimension
from jaxmg._matrix.matrix import DistMatrix
from jaxmg._matrix.panels import over_fetched, sends_ahead, store_columns, store_rows

_ROOM_FOR_ANY_PANEL = 2**20  # entries; a larger one is held to half of the largest shard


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

    def panel(self, first: jax.Array, count: int, rows: Dimension, height: int) -> jax.Array:
        """``count`` columns, in the ``height`` rows that ``rows`` gives this device."""
        own = self.columns.take(self.matrix.local, first + indices(count), int(self.transposed))
        own = own.T if self.transposed else own
        # A collective comes last, so that a product can run beside it.
        panel = psum(own.conj() if self.conjugated else own, self.columns.among)
        return _realigned(panel, self.rows, rows, height)

    def own_terms(self, panel: jax.Array, count: jax.Array | int) -> jax.Array:
        """This device's terms of the product with ``count`` columns of a panel.

        The rows of that are split as the columns of this are.
        """
        local, flips = self.matrix.local, self.conjugated != self.transposed
        zeros = jnp.zeros((len(panel), local.shape[not self.transposed]), local.dtype)
        right = Window(panel.conj() if flips else panel)[self.columns.span(), :count]
        sums = Window(zeros)[self.rows.span(), :count]
        own = add_product(sums, self.matrix[:, :], right, adjoint_left=self.transposed)
        return own.conj() if flips else own

    def received(self, rows: Dimension) -> int:
        """The entries that a device receives for each column of a `panel`, or of a product."""
        fetched = self.rows.block if self.columns.parts > 1 else 0
        return fetched + (rows.block if rows != self.rows and self.rows.parts > 1 else 0)


def gemm(c: DistMatrix, a: Operand, b: Operand, width: int, power: jax.Array) -> DistMatrix:
    """2^power A B in the place of the zeros ``c``, by panels of at most ``width``.

    All three share one grid. The one stays that leaves the fewest entries to send.
    """
    terms, (count, height) = a.columns.size, c.local.shape
    if_c_stays = terms * (a.received(c.rows) + b.H.received(c.columns))
    if_a_stays = c.columns.size * (b.received(a.columns) + a.received(c.rows))
    if_b_stays = c.rows.size * (a.H.received(b.rows) + b.H.received(c.columns))
    room = max(_ROOM_FOR_ANY_PANEL, *(x.local.size // 2 for x in (c, a.matrix, b.matrix)))
    room //= 2 if sends_ahead(c.grid.size) else 1  # which holds two panels

    def fitted(total: int, *lengths: Dimension) -> int:
        return max(1, min(width, total, room // max(each.block for each in lengths)))

    if if_c_stays <= min(if_a_stays, if_b_stays):
        width = fitted(terms, a.rows, c.rows, b.columns, c.columns)
        return _by_terms(c, a, b, width, power)

    if if_a_stays <= if_b_stays:
        width = fitted(c.columns.size, a.rows, a.columns, b.rows, c.rows)

        def add_columns(first: jax.Array, columns: jax.Array, c: DistMatrix) -> DistMatrix:
            # C[:, j] = A B[:, j]
            return store_columns(c, first, _realigned(columns, a.rows, c.rows, height))

        return _by_columns(c, a, b, width, power, add_columns)

    width = fitted(c.rows.size, b.rows, b.columns, a.columns, c.columns)

    def add_rows(first: jax.Array, rows: jax.Array, c: DistMatrix) -> DistMatrix:
        # C[i, :] = (B^H A[i, :]^H)^H
        return store_rows(c, first, adjoint(_realigned(rows, b.columns, c.columns, count)))

    return _by_columns(c, b.H, a.H, width, power, add_rows)


def _by_terms(c: DistMatrix, a: Operand, b: Operand, width: int, power: jax.Array) -> DistMatrix:
    """C = sum over k of A[:, k] B[k, :]"""
    count, height = c.local.shape
    is_aligned = b.columns == c.columns and not (b.transposed or b.conjugated)

    def fetch(k: jax.Array) -> tuple[jax.Array, jax.Array | None]:
        first = k * width
        of_a = a.panel(first, width, c.rows, height)
        if not is_aligned:
            return of_a, b.H.panel(first, width, c.columns, count)
        if b.rows.parts > 1:
            return of_a, b.rows.fetch(b.matrix.local, first + indices(width))
        return of_a, None  # each device has the rows of B that it needs

    def step(k: jax.Array, panels: tuple[jax.Array, Any], c: DistMatrix) -> DistMatrix:
        first = k * width
        (of_a, of_b), terms = panels, jnp.minimum(width, a.columns.size - first)
        left = Window(rescaled(of_a, power))[c.rows.span(), :terms]
        if of_b is None:
            right = Window(b.matrix.local)[first : first + terms, c.columns.span()]
        elif is_aligned:
            right = Window(of_b)[:terms, c.columns.span()]
        else:
            right = Window(of_b)[c.columns.span(), :terms]
        return c.of(add_product(c[:, :], left, right, adjoint_right=not is_aligned))

    return over_fetched("product", ceil_div(a.columns.size, width), fetch, step, c, c.grid.size)


def _by_columns(
    c: DistMatrix,
    a: Operand,
    b: Operand,
    width: int,
    power: jax.Array,
    store: Callable[[jax.Array, jax.Array, DistMatrix], DistMatrix],
) -> DistMatrix:
    """Folds ``store(first, columns, c)`` over panels of 2^power A B, split as the rows of A are."""
    count, among = ceil_div(b.columns.size, width), a.columns.among

    def terms_of(k: jax.Array) -> jax.Array:
        panel = b.panel(k * width, width, a.columns, a.matrix.local.shape[a.transposed])
        return a.own_terms(rescaled(panel, power), b.columns.size - k * width)

    def step(k: jax.Array, c: DistMatrix) -> DistMatrix:
        return store(k * width, psum(terms_of(k), among), c)

    def step_ahead(k: jax.Array, carried: tuple[jax.Array, DistMatrix]) -> tuple:
        """A panel is added up beside the next one's product. After the last, that is empty."""
        columns, following = together(psum(carried[0], among), terms_of(k + 1))
        return following, store(k * width, columns, carried[1])

    if count < 2 or not sends_ahead(a.columns.parts):
        return in_steps("product", count, step, c)
    return in_steps("product", count, step_ahead, (terms_of(jnp.int32(0)), c))[1]


def _realigned(panel: jax.Array, source: Dimension, target: Dimension, height: int) -> jax.Array:
    return panel if source == target else source.fetch(panel, target.own(height))
