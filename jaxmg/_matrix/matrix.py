"""The distributed matrix."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterable
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxmg._core.collectives import psum
from jaxmg._core.scaling import ldexp, scaled
from jaxmg._core.slicing import resized
from jaxmg._core.varying import vary, varying_axes
from jaxmg._kernels.window import Window
from jaxmg._matrix.distribution import Dimension, Distribution, Shape
from jaxmg._matrix.grid import Grid


class Operators(Protocol):
    """The operations that need kernels and a backend. A call's grids carry them."""

    def multiply(self, a: "DistMatrix", b: "DistMatrix") -> "DistMatrix": ...

    def redistribute(self, a: "DistMatrix", target: Distribution) -> "DistMatrix": ...


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class DistMatrix:
    """One device's part of a matrix, inside ``shard_map``. Its padding is zero.

    It reads like an array. `T`, `H` and `conj` move nothing. JAX can differentiate and transpose
    ``@``, `to`, `sum` and the elementwise operators. Those take another matrix in any distribution,
    or a replicated array that broadcasts as in NumPy: a scalar, a row (N,) or a column (M, 1).
    """

    local: Array
    distribution: Distribution = dataclasses.field(metadata={"static": True})
    is_conjugated: bool = dataclasses.field(default=False, metadata={"static": True})

    @classmethod
    def zeros(cls, distribution: Distribution, dtype: DTypeLike) -> "DistMatrix":
        return cls(jnp.zeros(distribution.local_shape, dtype), distribution)

    @classmethod
    def identity(cls, distribution: Distribution, dtype: DTypeLike) -> "DistMatrix":
        zeros = cls.zeros(distribution, dtype)
        is_one = (zeros.past_diagonal == 0) & (zeros.row_index < min(zeros.shape))
        return zeros.of(is_one.astype(dtype))

    @classmethod
    def replicated(cls, whole: Array, grid: Grid) -> "DistMatrix":
        """A matrix that every device of the grid holds whole."""
        return cls(whole, Distribution.blocks((whole.shape[0], whole.shape[1]), grid.alone))

    @property
    def rows(self) -> Dimension:
        return self.distribution.rows

    @property
    def columns(self) -> Dimension:
        return self.distribution.columns

    @property
    def grid(self) -> Grid:
        return self.distribution.grid

    @property
    def shape(self) -> Shape:
        return self.distribution.shape

    @property
    def is_wide(self) -> bool:
        return self.rows.size < self.columns.size

    @property
    def dtype(self) -> np.dtype:
        return self.local.dtype

    # Lazy views.

    @property
    def T(self) -> "DistMatrix":
        return DistMatrix(self.local, self.distribution.T, self.is_conjugated)

    def conj(self) -> "DistMatrix":
        is_conjugated = not self.is_conjugated and self.dtype.kind == "c"
        return DistMatrix(self.local, self.distribution, is_conjugated)

    @property
    def H(self) -> "DistMatrix":
        return self.T.conj()

    # What this device holds. These arrays broadcast with `values`, whichever its order.

    @property
    def values(self) -> Array:
        """The local array, with any lazy conjugation done."""
        return self.local.conj() if self.is_conjugated else self.local

    def of(self, values: Array) -> "DistMatrix":
        """A matrix that is distributed alike."""
        return DistMatrix(values, self.distribution)

    def map(self, function: Callable[[Array], Array]) -> "DistMatrix":
        return self.of(function(self.values))

    @property
    def row_axis(self) -> int:
        """The axis of the local array that the row index runs along."""
        return 0 if self.distribution.row_major else 1

    @property
    def own_rows(self) -> Array:
        """The global index of each local row, as a vector."""
        return self.rows.own(self.local.shape[self.row_axis])

    @property
    def own_columns(self) -> Array:
        return self.T.own_rows

    @property
    def row_index(self) -> Array:
        return jnp.expand_dims(self.own_rows, 1 - self.row_axis)

    @property
    def column_index(self) -> Array:
        return self.T.row_index

    @property
    def past_diagonal(self) -> Array:
        """How far each entry lies to the right of the diagonal."""
        return self.column_index - self.row_index

    @property
    def is_inside(self) -> Array:
        """Whether an entry is no padding."""
        return (self.row_index < self.rows.size) & (self.column_index < self.columns.size)

    def for_rows(self, vector: Array, padding: int = 0) -> Array:
        """From a replicated vector with an entry for each row, those of the local rows."""
        if self.rows.parts > 1 or len(vector) != self.local.shape[self.row_axis]:
            vector = vector.take(self.own_rows, mode="fill", fill_value=padding)
        return jnp.expand_dims(vector, 1 - self.row_axis)

    def for_columns(self, vector: Array, padding: int = 0) -> Array:
        return self.T.for_rows(vector, padding)

    # Arithmetic.

    def to(self, target: Distribution) -> "DistMatrix":
        """The same matrix in another distribution, with any lazy conjugation done."""
        return self._operators.redistribute(self, target)

    def __matmul__(self, other: "DistMatrix") -> "DistMatrix":
        """The product, in blocks."""
        return self._operators.multiply(self, other)

    def __add__(self, other: "DistMatrix") -> "DistMatrix":
        return self.of(self.values + self.aligned(other))

    def __sub__(self, other: "DistMatrix") -> "DistMatrix":
        return self.of(self.values - self.aligned(other))

    def __mul__(self, other: "DistMatrix | ArrayLike") -> "DistMatrix":
        return self.of(self.values * self.aligned(other))

    def __truediv__(self, other: ArrayLike) -> "DistMatrix":
        return self.of(self.values / self.aligned(other))

    def __neg__(self) -> "DistMatrix":
        return self.of(-self.values)

    def aligned(self, other: "DistMatrix | ArrayLike") -> Array:
        """The other operand of an elementwise operation, as an array that fits `values`."""
        if isinstance(other, DistMatrix):
            return other.to(self.distribution).local
        array = jnp.asarray(other)
        if array.ndim == 0:
            return array
        # A one in the padding keeps a product or a quotient zero there.
        return self.for_columns(array, 1) if array.ndim == 1 else self.for_rows(array[:, 0], 1)

    def astype(self, dtype: DTypeLike) -> "DistMatrix":
        return dataclasses.replace(self, local=self.local.astype(dtype))

    def ldexp(self, power: ArrayLike) -> "DistMatrix":
        """Times 2^power, exactly."""
        return self.of(scaled(self.values, self.aligned(power)))

    def times_two_to(self, power: Array) -> "DistMatrix":
        """As `ldexp` for one power, but JAX can transpose it, and subnormal entries become zero."""
        one = jnp.ones((), jnp.finfo(self.dtype).dtype)
        return self * ldexp(one, power // 2) * ldexp(one, power - power // 2)

    def where(self, holds: Array, otherwise: "DistMatrix | ArrayLike" = 0) -> "DistMatrix":
        """The entries for which a local array ``holds``, and else those of the other operand."""
        return self.of(jnp.where(holds, self.values, self.aligned(otherwise)))

    def tril(self, offset: int = 0) -> "DistMatrix":
        return self.where(self.past_diagonal <= offset)

    def triu(self, offset: int = 0) -> "DistMatrix":
        return self.where(self.past_diagonal >= offset)

    def hermitian_part(self) -> "DistMatrix":
        half = self / 2  # with the halving last, a backward pass would hold one more shard
        return half + half.H

    def without_padding(self) -> "DistMatrix":
        """With zeros in the padding again, after a step that left something else there."""
        has_padding = self.local.size * self.grid.size != self.rows.size * self.columns.size
        return self.where(self.is_inside) if has_padding else self

    def own_sums(self, axis: int) -> Array:
        """This device's terms of `sum` along an axis."""
        a = self.without_padding() if axis == 0 else self.without_padding().T
        return a.columns.placed(a.values.sum(a.row_axis)[None])[0]

    def sum(self, axis: int | None = None) -> Array:
        """On every device."""
        terms = self.without_padding().values.sum() if axis is None else self.own_sums(axis)
        return vary(psum(terms, self.grid.axes), varying_axes(terms))

    def select_columns(self, start: int, stop: int) -> "DistMatrix":
        """A[:, start:stop], in blocks."""
        if (start, stop) == (0, self.columns.size):
            return self
        rows, shape = self.to(self.distribution.in_rows), (self.rows.size, stop - start)
        return DistMatrix(rows.local[:, start:stop], rows.distribution.resized(shape))

    @property
    def _operators(self) -> Operators:
        assert self.grid.operators is not None
        return self.grid.operators

    # The rest is for the algorithms, whose matrices are in tiles and in column-major order.

    def __getitem__(self, key: tuple[slice, slice]) -> Window:
        """The window on what this device has of ``a[top:bottom, left:right]``."""
        rows, columns = key
        own_rows = self.rows.span(rows.start, rows.stop)
        return Window(self.local)[own_rows, self.columns.span(columns.start, columns.stop)]

    @classmethod
    def unpack(cls, packed: Array, distribution: Distribution) -> "DistMatrix":
        """Undoes `packed`. Neither moves a number."""
        parts = 1 if distribution.in_blocks else distribution.grid.rows
        return cls(packed.reshape(len(packed) * parts, packed.shape[1] // parts), distribution)

    @property
    def packed(self) -> Array:
        """The local memory in the shape of whole columns, so that it can replace a user's block."""
        parts = 1 if self.distribution.in_blocks else self.grid.rows
        return self.local.reshape(len(self.local) // parts, self.local.shape[1] * parts)

    def leading(self, size: int) -> "DistMatrix":
        """The first ``size`` rows and columns, for windows and tiles. The padding is not zero."""
        square = Distribution.of((size, size), (self.rows.tile, self.columns.tile), self.grid)
        return DistMatrix(self.local[:, : square.local_shape[1]], square)

    def with_columns(self, count: int) -> "DistMatrix":
        """The first ``count`` columns, with zeros after the present ones."""
        tiles = self.rows.tile, self.columns.tile
        target = Distribution.of((self.rows.size, count), tiles, self.grid)
        local = resized(self.local, (target.local_shape[0], self.local.shape[1]))
        is_real = target.columns.own(len(local)) < min(count, self.columns.size)
        return DistMatrix(jnp.where(is_real[:, None], local, 0), target)

    def own_diagonal(self) -> Array:
        """The diagonal entry of each local column, or zero if another device has it."""
        row = self.own_columns
        if self.grid.rows > 1:
            row = jnp.where(self.rows.owns(row), self.rows.to_local(row), self.local.shape[1])
        found = jnp.take_along_axis(self.local, row[:, None], 1, mode="clip")[:, 0]
        return jnp.where(row < self.local.shape[1], found, 0)

    def diagonal(self) -> Array:
        """On every device."""
        if self.grid.size == 1:
            return jnp.diag(self.local)[: self.columns.size]
        return self.columns.whole(psum(self.own_diagonal(), self.grid.own_column)[None])[0]

    @property
    def column_major(self) -> "DistMatrix":
        """Whichever of A and its transpose is in that order."""
        return self.T if self.distribution.row_major else self


Tangent = DistMatrix | None  # None stands for zero, so ``da and da @ b`` is one too
MatrixFunction = Callable[[DistMatrix], DistMatrix]


def side_by_side(*matrices: DistMatrix) -> DistMatrix:
    """[A B ...], in blocks. Those without a column are left out."""
    parts = [a.to(a.distribution.in_rows) for a in matrices if a.columns.size]
    local = jnp.concatenate([a.local for a in parts], 1)
    return DistMatrix(local, parts[0].distribution.resized((parts[0].rows.size, local.shape[1])))


def total(terms: Iterable[Tangent]) -> DistMatrix:
    """The sum of those that are not None."""
    return functools.reduce(operator.add, (term for term in terms if term is not None))


def lower_half(a: DistMatrix) -> DistMatrix:
    """The lower triangle, with half of the diagonal."""
    return a.of(a.values * (1 - jnp.sign(a.past_diagonal)).astype(a.dtype) / 2)


def hermitian_from(a: DistMatrix, triangle: str) -> DistMatrix:
    """The Hermitian matrix that has this triangle of A, "L" or "U"."""
    is_given = a.past_diagonal < 0 if triangle == "L" else a.past_diagonal > 0
    mirrored = jnp.where(a.past_diagonal == 0, a.values.real, a.aligned(a.H))
    return a.where(is_given, a.of(mirrored))
