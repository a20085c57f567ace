"""Blocks of vectors that all the devices share, and their inner products."""

import dataclasses
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxmg._core.collectives import Axes, broadcast, pmax, psum
from jaxmg._core.integers import ceil_div
from jaxmg._core.loops import over_strips
from jaxmg._core.numerics import abs_squared, adjoint, largest_part, matmul, typical_rounding
from jaxmg._core.probes import scrambled
from jaxmg._core.scaling import exponent, ldexp
from jaxmg._core.slicing import indices, window, with_window
from jaxmg._core.varying import while_loop
from jaxmg._core.workarounds.lapack import in_one_thread
from jaxmg._kernels.dense import Triangle
from jaxmg._kernels.products import matmul_in_short_sums
from jaxmg._matrix import Dimension, DistMatrix, Distribution, Grid

_NEARLY_ORTHONORMAL = 1 / 8  # from this distance to I, one more pass leaves only rounding
_MOST_PASSES = 12


@dataclasses.dataclass(frozen=True)
class Space:
    """That of vectors with ``size`` entries, of which each device has a run. Padding is zero."""

    size: int
    grid: Grid

    @property
    def axes(self) -> Axes:
        return self.grid.axes

    @property
    def entries(self) -> Dimension:
        return self._in_rows(1).rows

    def _in_rows(self, count: int) -> Distribution:
        return Distribution.blocks((self.size, count), self.grid.as_column)

    def as_matrix(self, block: Array) -> DistMatrix:
        """The matrix that has these vectors as its columns."""
        return DistMatrix(block.T, self._in_rows(len(block)))

    def as_block(self, matrix: DistMatrix) -> Array:
        """Undoes `as_matrix`, from any distribution."""
        return matrix.to(self._in_rows(matrix.columns.size)).without_padding().local.T

    def inner(self, x: Array, y: Array) -> Array:
        """X^H Y"""
        return psum(matmul_in_short_sums(x.conj(), y.T), self.axes)

    def dots(self, x: Array, y: Array) -> Array:
        """The real part of each x_j^H y_j."""
        return psum((x.conj() * y).real.sum(1), self.axes)

    def lengths(self, x: Array) -> Array:
        return jnp.sqrt(psum(abs_squared(x).sum(1), self.axes))

    def normalised(self, x: Array) -> Array:
        """Each vector with length 1, unless it is zero."""
        lengths = self.lengths(x)[:, None]
        return x / jnp.where(lengths > 0, lengths, 1)

    def exponents(self, x: Array) -> Array:
        """Of each vector's largest entry, as a column."""
        return pmax(exponent(largest_part(x)).max(1), self.axes)[:, None]

    def outside(self, basis: Array, x: Array, count: ArrayLike | None = None) -> Array:
        """X without its part along the first ``count`` vectors of an orthonormal basis."""
        overlaps = psum(matmul(x, adjoint(basis)), self.axes)
        if count is not None:
            overlaps = jnp.where(indices(len(basis)) < count, overlaps, 0)
        return x - matmul(overlaps, basis)

    def random(self, count: int, seed: ArrayLike, dtype: DTypeLike) -> Array:
        """Real vectors with a length of about 1. They do not depend on how they are split."""
        own = self.entries.own(self.entries.capacity)
        offsets = scrambled(scrambled(jnp.int32(seed)) + indices(count).astype(jnp.uint32))
        uniform = scrambled(offsets[:, None] + own.astype(jnp.uint32)).astype("f4") / 2.0**31 - 1
        return jnp.where(own < self.size, uniform * (3 / self.size) ** 0.5, 0).astype(dtype)

    def usable(self, x: Array) -> Array:
        """Any vectors, scaled to entries of O(1). One that is not finite becomes zero."""
        is_bad = pmax(jnp.int32(~jnp.isfinite(x).all(1)), self.axes)[:, None] > 0
        return jnp.where(is_bad, 0, ldexp(x, -self.exponents(x)))

    def with_fixed_phases(self, x: Array, *others: Array) -> list[Array]:
        """Each vector of X gets a positive overlap with a fixed one. The others turn with it."""
        overlaps = self.inner(x, self.random(1, -1, x.dtype))
        phases = jnp.where(overlaps == 0, 1, jnp.sign(overlaps))
        return [each * phases for each in (x, *others)]

    def orthonormal(self, x: Array, seed: Array) -> Array:
        """The Q of X = Q R, by Cholesky QR. Random vectors make up for any lack of rank.

        A shift keeps the Gram matrix positive definite, and each such pass lowers the condition
        number. Where vectors are exactly dependent, noise of the size of rounding gives the passes
        a direction to amplify.
        """
        identity, eps = jnp.eye(len(x), dtype=x.dtype), jnp.finfo(x.dtype).eps
        rounding = typical_rounding(self.size, x.dtype)

        def one_pass(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            x, passes, _ = state
            x = self.normalised(x)
            gram = self.inner(x, x)
            is_last = jnp.linalg.norm(gram - identity) < _NEARLY_ORTHONORMAL
            shift = jnp.where(is_last, 0, rounding * jnp.linalg.norm(gram))
            lower = in_one_thread(
                lambda a: jnp.linalg.cholesky(a), len(x) ** 3, gram + shift * identity
            )
            lower, is_last = broadcast((lower, jnp.int32(is_last)), 0, self.axes)
            x = Triangle(lower=True).solve(adjoint(lower), x.T).T
            return x, passes + 1, is_last

        def goes_on(state: tuple[Array, Array, Array]) -> Array:
            return (state[2] == 0) & (state[1] < _MOST_PASSES)

        noisy = self.normalised(x) + eps / 2 * self.random(len(x), seed, x.dtype)
        return while_loop(goes_on, one_pass, (noisy, jnp.int32(0), jnp.int32(0)))[0]


def even_strip(count: int, widest: int) -> int:
    """The width of the fewest strips that cover so many vectors."""
    return ceil_div(count, ceil_div(count, widest))


def by_strips(function: Callable[[Array], Array], x: Array, strip: int, length: int) -> Array:
    """``function`` of each strip of a block, which gives vectors with ``length`` local entries."""
    strip = even_strip(len(x), strip)

    def step(start: Array, _: Array, found: Array) -> Array:
        return with_window(found, (start, 0), function(window(x, (start, 0), (strip, x.shape[1]))))

    return over_strips(len(x), strip, step, jnp.zeros((len(x), length), x.dtype))


def combined(weights: Array, x: Array) -> Array:
    """The block of X W."""
    return matmul(weights.T, x)
