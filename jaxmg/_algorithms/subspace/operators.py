"""The Hermitian operators whose lowest eigenpairs the iteration finds."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmg._algorithms.subspace.blocks import Space, by_strips, combined
from jaxmg._algorithms.subspace.products import Multiplier
from jaxmg._algorithms.subspace.projected import eigh, svd
from jaxmg._core.collectives import broadcast
from jaxmg._core.numerics import real_type


class Left(NamedTuple):
    """What a singular triplet has beside its right vector."""

    values: Array
    vectors: Array


class Ritz(NamedTuple):
    """The best pairs within a subspace."""

    values: Array  # ascending
    vectors: Array
    residuals: Array  # their norms, in the unit of the matrix
    residuals_within: Array  # those of their parts within the subspace
    left: Left | None = None


class Operator(Protocol):
    @property
    def space(self) -> Space: ...

    @property
    def dtype(self) -> np.dtype: ...

    @property
    def longest_sum(self) -> int:
        """In a product."""

    @property
    def upper_bound(self) -> float | None:
        """Of the spectrum, if one is known."""

    def room_for_left(self, count: int) -> Left | None:
        """Zeros in the shape that `ritz` gives."""

    def times(self, x: Array) -> Array:
        """The images of a strip."""

    def deflated(self, basis: Array, images: Array, count: Array | None = None) -> Array:
        """As `Space.outside`, for images whose parts along the basis may be far the largest."""

    def ritz(self, basis: Array, strip: int, seed: Array) -> Ritz:
        """From an orthonormal block. Every device gets the same bits for the values."""

    def magnitudes(self, values: Array) -> Array:
        """In the unit of the matrix."""

    def change(self, values: Array, error: Array) -> Array:
        """How far a change of the matrix with that norm may move these values."""


@dataclasses.dataclass(frozen=True, eq=False)
class Hermitian:
    space: Space
    dtype: np.dtype
    multiply: Callable[[Array], Array]
    upper_bound = None

    @property
    def longest_sum(self) -> int:
        return self.space.size

    def room_for_left(self, count: int) -> None:
        return None

    def times(self, x: Array) -> Array:
        return self.multiply(x)

    def deflated(self, basis: Array, images: Array, count: Array | None = None) -> Array:
        return self.space.outside(basis, images, count)

    def ritz(self, basis: Array, strip: int, seed: Array) -> Ritz:
        images = by_strips(self.times, basis, strip, basis.shape[1])
        found = eigh(self.space.inner(basis, images))
        values, rotation = broadcast(found, 0, self.space.axes)
        vectors = combined(rotation, basis)
        residuals = combined(rotation, images) - values[:, None] * vectors
        return Ritz(values, vectors, *_norms(self.space, vectors, residuals))

    def magnitudes(self, values: Array) -> Array:
        return jnp.abs(values)

    def change(self, values: Array, error: Array) -> Array:
        return error


@dataclasses.dataclass(frozen=True, eq=False)
class Gram:
    """-A^H A, whose lowest eigenvalues are -s^2 for the largest singular values s.

    It is applied as two products, and only to steer the subspace. The triplets come from the SVD
    of A times the basis, so small values keep the accuracy that squaring would lose.
    """

    a: Multiplier
    upper_bound = 0.0

    @functools.cached_property
    def space(self) -> Space:
        return Space(self.a.matrix.columns.size, self.a.matrix.grid)

    @functools.cached_property
    def left_space(self) -> Space:
        return Space(self.a.matrix.rows.size, self.a.matrix.grid)

    @property
    def dtype(self) -> np.dtype:
        return self.a.matrix.dtype

    @property
    def longest_sum(self) -> int:
        return self.left_space.size

    def room_for_left(self, count: int) -> Left:
        vectors = jnp.zeros((count, self.left_space.entries.capacity), self.dtype)
        return Left(jnp.zeros(count, real_type(vectors)), vectors)

    def to_left(self, x: Array, strip: int) -> Array:
        """A X, for a whole block."""
        source, target = self.space.entries, self.left_space.entries
        return by_strips(lambda x: self.a.times(x, source, target), x, strip, target.capacity)

    def to_right(self, y: Array, strip: int) -> Array:
        """A^H Y, likewise."""
        source, target = self.left_space.entries, self.space.entries
        return by_strips(lambda y: self.a.H.times(y, source, target), y, strip, target.capacity)

    def times(self, x: Array) -> Array:
        entries, rows = self.space.entries, self.a.matrix.rows
        return -self.a.H.times(self.a.times(x, entries, rows), rows, entries)

    def deflated(self, basis: Array, images: Array, count: Array | None = None) -> Array:
        """Twice, since the squares of the values span twice the digits."""
        return self.space.outside(basis, self.space.outside(basis, images, count), count)

    def ritz(self, basis: Array, strip: int, seed: Array) -> Ritz:
        """A v = s u holds by construction, and the residual is A^H u - s v."""
        images = self.to_left(basis, strip)
        left_basis = self.left_space.orthonormal(images, seed)
        u, s, v = broadcast(svd(self.left_space.inner(left_basis, images)), 0, self.space.axes)
        left, vectors = combined(u, left_basis), combined(v, basis)
        residuals = self.to_right(left, strip) - s[:, None] * vectors
        return Ritz(-s * s, vectors, *_norms(self.space, vectors, residuals), Left(s, left))

    def magnitudes(self, values: Array) -> Array:
        return jnp.sqrt(jnp.abs(values))

    def change(self, values: Array, error: Array) -> Array:
        return error * (2 * self.magnitudes(values) + error)


def _norms(space: Space, vectors: Array, residuals: Array) -> tuple[Array, Array]:
    return space.lengths(residuals), jnp.linalg.norm(space.inner(vectors, residuals), axis=0)
