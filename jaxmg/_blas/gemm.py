"""The product of two distributed matrices, a panel at a time.

One of the three matrices stays where it is: C in SUMMA (van de Geijn and Watts, Concurrency 9,
1997), and A or B in its variants for unequal sides.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmg._core.collectives import psum
from jaxmg._core.integers import ceil_div
from jaxmg._core.loops import in_steps
from jaxmg._core.numerics import adjoint
from jaxmg._core.scaling import rescaled
from jaxmg._core.slicing import Offset, indices, resized
from jaxmg._core.workarounds.schedule import together
from jaxmg._kernels.moves import zeros_after
from jaxmg._kernels.products import add_product
from jaxmg._kernels.window import Window
from jaxmg._matrix import Dimension, DistMatrix, Distribution
from jaxmg._matrix.panels import over_fetched, sends_ahead, store_columns, store_rows

_ROOM_FOR_ANY_PANEL = 2**20  # entries; a larger one is held to half of the largest shard
_PANELS_PER_SHARD, _NARROWEST_PANEL, _WIDEST_PANEL = 6, 32, 1024


class _Panels(NamedTuple):
    of_a: Array
    of_b: Array | None  # None if each device has the rows of B that it needs


def panel_width(sides: Sequence[int], devices: int) -> int:
    """For a product with these three sides: a sixth of a shard, within bounds."""
    steps = sorted(sides)[1] // (devices * _PANELS_PER_SHARD * _NARROWEST_PANEL)
    return min(max(steps, 1) * _NARROWEST_PANEL, _WIDEST_PANEL)


def gemm(
    a: DistMatrix,
    b: DistMatrix,
    target: Distribution,
    width: int | None = None,
    power: Array | None = None,
) -> DistMatrix:
    """2^power A B in the ``target`` distribution, by panels of at most ``width``.

    Each of the three is on the same grid or on its transpose. The padding of A and B is not read.
    """
    if target.row_major:
        return gemm(b.T, a.T, target.T, width, power).T
    first_entries = a.local[0, 0] + b.local[0, 0]
    c = DistMatrix(zeros_after(target.local_shape, first_entries), target)
    terms, (count, height) = a.columns.size, c.local.shape
    room = max(_ROOM_FOR_ANY_PANEL, *(x.local.size // 2 for x in (c, a, b)))
    room //= 2 if sends_ahead(c.grid.size) else 1  # which holds two panels
    widest = width or panel_width((*c.shape, terms), c.grid.size)

    def fitted(total: int, *lengths: Dimension) -> int:
        return max(1, min(widest, total, room // max(each.block for each in lengths)))

    # The matrix stays that leaves the fewest entries to send.
    if_c_stays = terms * (_received(a, c.rows) + _received(b.H, c.columns))
    if_a_stays = c.columns.size * (_received(b, a.columns) + _received(a, c.rows))
    if_b_stays = c.rows.size * (_received(a.H, b.rows) + _received(b.H, c.columns))
    if if_c_stays <= min(if_a_stays, if_b_stays):
        if terms == 1 and power is None:
            return _outer(c, a, b)
        return _by_terms(c, a, b, fitted(terms, a.rows, c.rows, b.columns, c.columns), power)

    def add_columns(first: Array, columns: Array, c: DistMatrix) -> DistMatrix:
        # C[:, j] = A B[:, j]
        return store_columns(c, first, _realigned(columns, a.rows, c.rows, height))

    def add_rows(first: Array, rows: Array, c: DistMatrix) -> DistMatrix:
        # C[i, :] = (B^H A[i, :]^H)^H
        return store_rows(c, first, adjoint(_realigned(rows, b.columns, c.columns, count)))

    if if_a_stays <= if_b_stays:
        width = fitted(c.columns.size, a.rows, a.columns, b.rows, c.rows)
        return _by_columns(c, a, b, width, power, add_columns)
    width = fitted(c.rows.size, b.rows, b.columns, a.columns, c.columns)
    return _by_columns(c, b.H, a.H, width, power, add_rows)


def own_terms(a: DistMatrix, panel: Array, count: Offset) -> Array:
    """This device's terms of A times ``count`` columns of a panel, split as A's columns are."""
    # The kernel offers A and A^H. For conj(A) or A^T, we conjugate the panel and the result.
    is_transposed = a.distribution.row_major
    conjugates = a.is_conjugated != is_transposed
    zeros = jnp.zeros((len(panel), a.local.shape[a.row_axis]), a.dtype)
    right = Window(panel.conj() if conjugates else panel)[a.columns.span(), :count]
    sums = Window(zeros)[a.rows.span(), :count]
    own = add_product(sums, a.column_major[:, :], right, adjoint_left=is_transposed)
    return own.conj() if conjugates else own


def _panel(a: DistMatrix, first: Array, count: int, rows: Dimension, height: int) -> Array:
    """``count`` columns of A, in the ``height`` rows that ``rows`` gives this device."""
    own = a.columns.take(a.local, first + indices(count), 1 - a.row_axis)
    own = own.T if a.distribution.row_major else own
    # A collective comes last, so that a product can run beside it.
    panel = psum(own.conj() if a.is_conjugated else own, a.columns.among)
    return _realigned(panel, a.rows, rows, height)


def _received(a: DistMatrix, rows: Dimension) -> int:
    """The entries that a device receives for each column of a `_panel`, or of a product."""
    fetched = a.rows.block if a.columns.parts > 1 else 0
    return fetched + (rows.block if a.rows.parts > 1 and not rows.splits_like(a.rows) else 0)


def _realigned(panel: Array, source: Dimension, target: Dimension, height: int) -> Array:
    if source.splits_like(target):
        return resized(panel, (len(panel), height))
    if source.among != target.among:
        return source.fetch(panel, target.own(height))
    # The devices of one team want different rows, so each gets them all.
    whole = source.fetch(panel, indices(source.size))
    return whole.take(target.own(height), 1, mode="fill", fill_value=0)


def _scaled(panel: Array, power: Array | None) -> Array:
    return panel if power is None else rescaled(panel, power)


def _outer(c: DistMatrix, a: DistMatrix, b: DistMatrix) -> DistMatrix:
    """Without a kernel, so that XLA can add up those of a gradient in one array."""
    (count, height), first = c.local.shape, jnp.int32(0)
    column, row = _panel(a, first, 1, c.rows, height), _panel(b.T, first, 1, c.columns, count)
    return c.of(row.T * column).without_padding()


def _by_terms(
    c: DistMatrix, a: DistMatrix, b: DistMatrix, width: int, power: Array | None
) -> DistMatrix:
    """C = sum over k of A[:, k] B[k, :]"""
    count, height = c.local.shape
    is_plain = not (b.distribution.row_major or b.is_conjugated)
    is_aligned = is_plain and b.columns.splits_like(c.columns)

    def fetch(k: Array) -> _Panels:
        first = k * width
        of_a = _panel(a, first, width, c.rows, height)
        if not is_aligned:
            return _Panels(of_a, _panel(b.H, first, width, c.columns, count))
        if b.rows.parts > 1:
            return _Panels(of_a, b.rows.fetch(b.local, first + indices(width)))
        return _Panels(of_a, None)

    def step(k: Array, panels: _Panels, c: DistMatrix) -> DistMatrix:
        first = k * width
        terms = jnp.minimum(width, a.columns.size - first)
        left = Window(_scaled(panels.of_a, power))[c.rows.span(), :terms]
        if panels.of_b is None:
            right = Window(b.local)[first : first + terms, c.columns.span()]
        elif is_aligned:
            right = Window(panels.of_b)[:terms, c.columns.span()]
        else:
            right = Window(panels.of_b)[c.columns.span(), :terms]
        return c.of(add_product(c[:, :], left, right, adjoint_right=not is_aligned))

    return over_fetched("product", ceil_div(a.columns.size, width), fetch, step, c, c.grid.size)


def _by_columns(
    c: DistMatrix,
    a: DistMatrix,
    b: DistMatrix,
    width: int,
    power: Array | None,
    store: Callable[[Array, Array, DistMatrix], DistMatrix],
) -> DistMatrix:
    """Folds ``store(first, columns, c)`` over panels of 2^power A B, split as the rows of A are."""
    count, among = ceil_div(b.columns.size, width), a.columns.among

    def terms_of(k: Array) -> Array:
        panel = _panel(b, k * width, width, a.columns, a.local.shape[1 - a.row_axis])
        return own_terms(a, _scaled(panel, power), b.columns.size - k * width)

    def step(k: Array, c: DistMatrix) -> DistMatrix:
        return store(k * width, psum(terms_of(k), among), c)

    def step_ahead(k: Array, carried: tuple[Array, DistMatrix]) -> tuple[Array, DistMatrix]:
        """A panel is added up beside the next one's product. After the last, that is empty."""
        terms, c = carried
        columns, following = together(psum(terms, among), terms_of(k + 1))
        return following, store(k * width, columns, c)

    if count < 2 or not sends_ahead(a.columns.parts):
        return in_steps("product", count, step, c)
    return in_steps("product", count, step_ahead, (terms_of(jnp.int32(0)), c))[1]
