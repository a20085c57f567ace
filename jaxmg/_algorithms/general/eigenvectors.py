"""The eigenvectors of a Schur form, by substitution in blocks of rows.

Each device has a block of the vectors, and the panels of T come to it. A real T has real arithmetic
outside its diagonal blocks: as in LAPACK, a conjugate pair of vectors is *packed* as the real and
the imaginary part of the first. A device has one column to spare, so that no pair is parted.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxmg._algorithms.general.interleaved import diagonals, read_rows, with_rows
from jaxmg._algorithms.general.schur import block_edges
from jaxmg._core.collectives import position
from jaxmg._core.integers import divide
from jaxmg._core.loops import count_up, in_steps
from jaxmg._core.numerics import abs_squared, adjoint, largest_part, normalizer
from jaxmg._core.scaling import exponent, ldexp, rescaled
from jaxmg._core.slicing import indices
from jaxmg._core.types import Pair
from jaxmg._kernels.moves import zeros_after
from jaxmg._kernels.products import add_product
from jaxmg._kernels.schur.pairs import Triangularised, preceding
from jaxmg._kernels.window import Window
from jaxmg._matrix import DistMatrix, Distribution
from jaxmg._matrix.panels import fetch_columns

_WIDEST_BLOCK = 32  # the work within the blocks is not in matrix products
# In roundings. Two eigenvalues this close, which T couples by so little, are one repeated value
# with independent vectors. Dividing one error by the other would make those nearly parallel.
_REPEATED_GAP, _NO_COUPLING = 64, 8


class Packing(NamedTuple):
    """Vector j is column ``first[j]`` of the packed ones, plus i ``sign[j]`` times the next."""

    first: Array
    sign: Array

    @classmethod
    def of(cls, t: DistMatrix) -> "Packing":
        middle, block = diagonals(t), t.columns.block
        device, slot = divide(indices(t.rows.size) - middle.ends_pair, block)
        return cls(device * _slots(t) + slot, jnp.int32(middle.begins_pair) - middle.ends_pair)

    def parts(self, packed: Array) -> Pair:
        """From packed entries along the last axis, the two that each vector has, or one twice."""
        return packed[..., self.first], packed[..., self.first + jnp.abs(self.sign)]

    def unpacked(self, packed: Array) -> Array:
        if jnp.iscomplexobj(packed):
            return packed[..., : len(self.first)]
        real, imaginary = self.parts(packed)
        return real + 1j * (imaginary * self.sign.astype(real.dtype))

    def squared_lengths(self, of_columns: Array) -> Array:
        real, imaginary = self.parts(of_columns)
        return jnp.where(self.sign == 0, real, real + imaginary)

    def for_columns(self, of_vectors: Array, count: int) -> Array:
        """Each vector's entry at its packed columns, and zeros at the spare ones."""
        return jnp.zeros(count, of_vectors.dtype).at[self.first + (self.sign < 0)].set(of_vectors)


def _slots(t: DistMatrix) -> int:
    return t.columns.block + (t.dtype.kind != "c" and t.grid.size > 1)


class Eigenvectors(NamedTuple):
    packed: DistMatrix
    # The lengths of the right and the left one multiply to the eigenvalue's condition number.
    log2_lengths: Array


def eigenvectors(t: DistMatrix, width: int, left: bool, least_size: ArrayLike = 0) -> Eigenvectors:
    """The right or the ``left`` ones of an interleaved T, whose entries are O(1).

    What is within rounding is judged by the size of an eigenvalue, or by ``least_size``.
    """
    (size, _), slots, middle = t.shape, _slots(t), diagonals(t)
    own = position(t.grid.axes) * t.columns.block + indices(slots)
    is_first = ~middle.ends_pair.take(own, mode="fill", fill_value=True)
    is_first &= indices(slots) < t.columns.block
    values = middle.eigenvalues.take(own, mode="clip")
    columns = _Columns(
        place=jnp.where(is_first, own, -1),
        value=values,
        rounding=jnp.finfo(t.dtype).eps * jnp.maximum(largest_part(values), least_size),
        begins_pair=is_first & middle.begins_pair.take(own, mode="clip"),
    )
    x, powers = _substitute(t, zeros_after((slots, size), t.local), columns, width, left, pivot=1)
    packed = DistMatrix(x, Distribution.blocks((size, slots * t.grid.size), t.grid, False))
    packing, powers = Packing.of(t), packed.columns.whole(powers[None])[0]
    squares = packing.squared_lengths(packed.map(abs_squared).sum(0))
    return Eigenvectors(packed, jnp.log2(squares) / 2 - powers[packing.first])


def solve_shifted(t: DistMatrix, b: DistMatrix, width: int, is_adjoint: bool) -> DistMatrix:
    """Column j solves (T - t_jj) x = b_j, or the adjoint of that, without row and column j.

    T is complex and interleaved, and B is in blocks of whole columns.
    """
    own = b.own_columns
    values = diagonals(t).main.take(own, mode="clip")
    columns = _Columns(own, values, jnp.zeros_like(values.real), jnp.zeros(len(own), bool))
    x, powers = _substitute(t, b.values, columns, width, is_adjoint, pivot=0)
    return b.of(ldexp(x, -powers[:, None]))


class _Columns(NamedTuple):
    """What each of a device's columns stands for."""

    place: Array  # of its eigenvalue; -1 for an imaginary part, and for a spare column
    value: Array
    rounding: Array
    begins_pair: Array


def _substitute(
    t: DistMatrix, x: Array, columns: _Columns, width: int, is_adjoint: bool, pivot: int
) -> Pair:
    """Each column gets the ``pivot`` at its place. Also the power of two that it was scaled by."""
    width = min(width, _WIDEST_BLOCK)
    edges, room = block_edges(diagonals(t).ends_pair, width), width + 1
    count, is_imaginary = len(edges) - 1, preceding(columns.begins_pair)

    def step(k: Array, state: Pair) -> Pair:
        (x, powers), k = state, k if is_adjoint else count - 1 - k
        top, end = edges[k], edges[k + 1]
        panel, size = fetch_columns(t, top, room), end - top
        block = jnp.where(indices(room)[:, None] < size, read_rows(panel, top, size, room), 0)
        above, rows = Window(panel)[:top, :size], read_rows(x, top, size, room)
        if is_adjoint:
            known = Window(x)[:top, :]
            rows = add_product(Window(rows)[:size, :], above, known, sign=-1, adjoint_left=True)
        rows = rows.T
        if not jnp.iscomplexobj(x):
            imaginary = jnp.where(columns.begins_pair, jnp.roll(rows, -1, 1), 0)
            rows = jnp.where(is_imaginary, 0, rows + 1j * imaginary)

        within = jnp.where((columns.place >= top) & (columns.place < end), columns.place - top, -1)
        rows, power = _solve_block(block.T, rows, columns._replace(place=within), is_adjoint, pivot)
        if not jnp.iscomplexobj(x):
            rows = jnp.where(is_imaginary, jnp.roll(rows.imag, 1, 1), rows.real)
            power = jnp.where(is_imaginary, preceding(power), power)
        x = with_rows(rescaled(x, power[:, None]), top, size, rows.T)
        if not is_adjoint:
            x = add_product(Window(x)[:top, :], above, Window(rows.T)[:size, :], sign=-1)
        return x, powers + power

    return in_steps("eigenvectors", count, step, (x, jnp.zeros(len(x), jnp.int32)))


def _solve_block(block: Array, b: Array, columns: _Columns, is_adjoint: bool, pivot: int) -> Pair:
    """With a diagonal block of T. Both arrays are indexed [row, column]."""
    triangle, q = Triangularised.of(block)
    b = q.adjoint_on_left(b)
    if is_adjoint:  # in reverse order, T^H is upper triangular too
        columns = columns._replace(place=len(block) - 1 - columns.place, value=columns.value.conj())
        x, power = _back_substitute(adjoint(triangle)[::-1, ::-1], b[::-1], columns, pivot)
        return q.H.adjoint_on_left(x[::-1]), power
    x, power = _back_substitute(triangle, b, columns, pivot)
    return q.H.adjoint_on_left(x), power


def _back_substitute(t: Array, b: Array, columns: _Columns, pivot: int) -> Pair:
    """A column is scaled down when an entry grows large, so that nothing overflows."""
    info, row, (place, values, rounding, _) = jnp.finfo(b.dtype), indices(len(t))[:, None], columns
    least = jnp.maximum(rounding, info.tiny / info.eps)

    def step(k: Array, state: Pair) -> Pair:
        (x, power), i = state, len(t) - 1 - k
        gap = t[i, i] - values
        is_repeated = largest_part(gap) <= _REPEATED_GAP * rounding
        is_noise = is_repeated & (largest_part(x[i]) <= _NO_COUPLING * rounding)
        rest = jnp.where((place == i) | is_noise, 0, x[i])
        gap = jnp.where(largest_part(gap) < least, least, gap)
        of_gap, of_rest = normalizer(largest_part(gap)), normalizer(largest_part(rest))
        is_large = exponent(of_gap) - exponent(of_rest) > info.maxexp // 3
        scale, unit_gap = jnp.where(is_large, of_rest, of_gap), gap * of_gap
        found = jnp.where(place == i, pivot, rest * scale * unit_gap.conj() / abs_squared(unit_gap))
        x = jnp.where(row == i, found, x * (scale / of_gap) - t[:, i, None] * found)
        return x, power + exponent(scale) - exponent(of_gap)

    return count_up(len(t), step, (b, jnp.zeros(len(values), jnp.int32)))
