"""Balancing (Parlett and Reinsch, Numer. Math. 13, 1969), in the two steps of LAPACK's gebal."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxmg._core.collectives import pmax, psum
from jaxmg._core.loops import over_strips, rarely, strip_width, usually_once
from jaxmg._core.numerics import largest_part
from jaxmg._core.progress import stage
from jaxmg._core.scaling import exponents_of, ldexp
from jaxmg._core.slicing import indices, window, with_window
from jaxmg._core.types import Pair
from jaxmg._core.varying import while_loop
from jaxmg._kernels.moves import copied
from jaxmg._matrix import DistMatrix, strips
from jaxmg._matrix.redistribute import permute_columns

OF_ZERO = -(2**20)  # below every exponent
_MOST_PASSES = 200


class Isolation(NamedTuple):
    """A[order][:, order] is upper triangular, but for one block on its diagonal: the *core*."""

    order: Array
    is_in_core: Array  # by the rows of A


class _Peeling(NamedTuple):
    counts: Array  # of the entries off the diagonal that are left in each row, and in each column
    is_left: Array
    place: Array
    top: Array
    end: Array


@stage("balance")
def isolate(a: DistMatrix) -> Isolation:
    """Peels off each index whose row or column is zero beside the diagonal, among those left."""
    size, index = a.rows.size, indices(a.rows.size)

    def counted(in_rows: Array, in_own_columns: Array) -> Array:
        own = jnp.stack([in_rows, a.columns.placed(in_own_columns[None])[0]])
        return psum(own.astype(jnp.int32), a.grid.axes)

    def peel(state: _Peeling) -> _Peeling:
        has_empty_row, has_empty_column = (state.counts == 0) & state.is_left
        last_row = jnp.where(has_empty_row, index, -1).max()
        sinks = last_row >= 0
        k = jnp.where(sinks, last_row, has_empty_column.argmax().astype(jnp.int32))
        column = a.columns.take(a.local, k[None], 0)[0]
        counts = state.counts - counted(column != 0, a.local[:, k] != 0)
        place = jnp.where(index == k, jnp.where(sinks, state.end - 1, state.top), state.place)
        is_left = state.is_left & (index != k)
        return _Peeling(counts, is_left, place, state.top + ~sinks, state.end - sinks)

    def count(start: Array, fresh: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
        strip = window(a.local, (start, 0), (len(fresh), size))
        is_off_diagonal = window(a.own_columns, (start,), fresh.shape)[:, None] != index
        is_entry = ((strip != 0) & is_off_diagonal).astype(jnp.int32)
        in_rows = sums[0] + (is_entry * fresh[:, None]).sum(0, jnp.int32)
        return in_rows, with_window(sums[1], (start,), is_entry.sum(1, jnp.int32))

    zeros = jnp.zeros(size, jnp.int32), jnp.zeros(len(a.local), jnp.int32)
    counts = counted(*over_strips(len(a.local), strip_width(len(a.local)), count, zeros))
    first = _Peeling(counts, jnp.ones(size, bool), index, jnp.int32(0), jnp.int32(size))
    with rarely():
        last = while_loop(lambda x: ((x.counts == 0) & x.is_left).any(), peel, first)
    place = jnp.where(last.is_left, last.top + last.is_left.cumsum(dtype=jnp.int32) - 1, last.place)
    return Isolation(index.at[place].set(index, unique_indices=True), last.is_left)


def permuted(a: DistMatrix, order: Array) -> DistMatrix:
    """A[order][:, order], in place."""
    is_needed = (order != indices(len(order))).any()

    def permute_rows(state: Pair) -> Pair:
        moved = strips.rewritten(a.of(state[0]), lambda x, _: copied(x[:, order]))
        return moved.local, jnp.bool_(False)

    with rarely():
        first = permute_columns(a, order, is_needed).local, is_needed
        return a.of(while_loop(lambda state: state[1], permute_rows, first)[0])


@stage("balance")
def equilibrate(a: DistMatrix, is_moved: Array) -> Array:
    """The exponents of a diagonal D for which D^-1 A D has rows and columns of like size.

    It compares the largest entries of a row and its column, among the indices that are moved. Their
    logarithms cannot overflow. All indices move at once, but only half as far as each would alone,
    so that the largest entry never grows. As in LAPACK the diagonal counts, which spares a matrix
    that is nearly triangular.
    """
    counts = a.for_rows(is_moved) & a.for_columns(is_moved)
    logarithms = jnp.where(counts, _logarithm(largest_part(a.local)), -jnp.inf)

    def step(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        exponents, passes, _ = state
        in_rows = pmax((logarithms + a.for_columns(exponents)).max(0), a.grid.axes) - exponents
        own = (logarithms - a.for_rows(exponents)).max(1)
        excess = in_rows - (a.columns.whole(own[None])[0] + exponents)
        excess = jnp.where(jnp.isfinite(excess) & (jnp.abs(excess) > 1), excess, 0)
        return exponents + excess / 4, passes + 1, (excess != 0).any()

    first = jnp.zeros(a.rows.size, jnp.float32), jnp.int32(0), jnp.bool_(True)
    with usually_once():
        exponents, _, _ = while_loop(lambda x: x[2] & (x[1] < _MOST_PASSES), step, first)
    return exponents.astype(jnp.int32)


def _logarithm(x: Array) -> Array:
    """log2 x to within 0.09, plus a constant. It is read off the bits, so all hosts agree on it."""
    info = jnp.finfo(x.dtype)
    bits = lax.bitcast_convert_type(x, jnp.dtype(f"int{info.bits}"))
    return jnp.where(x > 0, (bits >> (info.nmant - 8)).astype(jnp.float32) / 2**8, -jnp.inf)


def scaled_similarly(a: DistMatrix, exponents: Array) -> tuple[DistMatrix, Array]:
    """2^power D^-1 A D, whose entries are O(1), and that power."""

    def relative(columns: Array) -> Array:
        return exponents.take(columns, mode="clip") - exponents

    def highest(strip: Array, columns: Array) -> Array:
        return shifted_exponents(strip, relative(columns)).max()

    largest = pmax(strips.largest(a, highest, jnp.int32(OF_ZERO)), a.grid.axes)
    power = jnp.where(largest == OF_ZERO, 0, -largest)
    return strips.rewritten(a, lambda x, columns: ldexp(x, relative(columns) + power)), power


def shifted_exponents(x: Array, shifts: Array) -> Array:
    """Those of x 2^shifts, and `OF_ZERO` for a zero."""
    is_zero = ldexp(x, jnp.int32(jnp.finfo(x.dtype).nmant)) == 0  # a subnormal number is none
    return jnp.where(is_zero, OF_ZERO, exponents_of(x) + shifts)
