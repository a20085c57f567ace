"""Which eigenvalues are far enough from all others to have derivatives."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxmg._algorithms.general.eigenvectors import eigenvectors
from jaxmg._algorithms.general.interleaved import diagonals
from jaxmg._checks.fingerprint import fingerprint
from jaxmg._core.linear_map import linear_map
from jaxmg._core.numerics import real_type, standard_promotion
from jaxmg._core.status import nan_unless_ok
from jaxmg._core.types import Pair
from jaxmg._matrix import DistMatrix, Distribution, Grid

# Rounding parts a double eigenvalue by up to about this many of its own errors.
_ERRORS_IN_A_GAP = 64
# A loss may cancel terms that were divided by a gap. What is left must have about three digits.
_ACCURACY = 2.0**-10


def typical_norm(t: DistMatrix) -> Array:
    """A lower bound on the 2-norm of an interleaved Schur form, which is seldom far below it."""
    of_t = fingerprint(t)
    root_mean_square = of_t.norm / of_t.scale / t.rows.size**0.5
    return jnp.maximum(root_mean_square, jnp.abs(diagonals(t).eigenvalues).max())


class Spectrum(NamedTuple):
    """The eigenvalues of a Schur form, and the sizes to which their rounding is in proportion."""

    values: Array
    sizes: Array
    rotated_norm: Array  # of the part that any rotation has touched

    @classmethod
    def of(cls, t: DistMatrix, z: DistMatrix) -> "Spectrum":
        """For an interleaved T. An eigenvalue is exact if its Schur vector has only one entry."""
        w = diagonals(t).eigenvalues
        is_rotated = z.map(lambda x: (x != 0).astype(real_type(x))).sum(0) > 1
        rotated = t.where(t.for_rows(is_rotated) & t.for_columns(is_rotated))
        norm = typical_norm(rotated)
        return cls(w, jnp.where(is_rotated, norm, jnp.abs(w)), norm)

    def gaps_to(self, other: "Spectrum", grid: Grid, skips_own: bool = False) -> Pair:
        """From each eigenvalue to the nearest of the other's: plain, and over the larger size."""
        shape = len(other.values), len(self.values)
        pairs = DistMatrix.zeros(Distribution.of(shape, (1, 1), grid), self.sizes.dtype)
        gaps = jnp.abs(pairs.for_rows(other.values) - pairs.for_columns(self.values))
        sizes = jnp.maximum(pairs.for_rows(other.sizes), pairs.for_columns(self.sizes))
        is_skipped = skips_own & (pairs.past_diagonal == 0)
        both = gaps, jnp.where(gaps == 0, 0, gaps / sizes)
        own = jnp.stack([jnp.where(is_skipped, jnp.inf, x).min(1) for x in both])
        plain, relative = pairs.columns.whole(own)
        return plain, relative


class Separation(NamedTuple):
    """Of each eigenvalue."""

    gaps: Array  # to the nearest other one, over its size
    conditions: Array  # its error is about this many roundings of that size

    @classmethod
    def of(cls, t: DistMatrix, z: DistMatrix, log2_conditions: Array) -> "Separation":
        """For an interleaved Schur form."""
        spectrum = Spectrum.of(t, z)
        _, gaps = spectrum.gaps_to(spectrum, t.grid, skips_own=True)
        return cls(gaps, jnp.exp2(log2_conditions))

    @classmethod
    def by_vectors(cls, t: DistMatrix, z: DistMatrix, width: int) -> "Separation":
        right, left = (eigenvectors(t, width, left).log2_lengths for left in (False, True))
        return cls.of(t, z, right + left)

    @property
    def _eps(self) -> float:
        return float(jnp.finfo(self.gaps.dtype).eps)

    @property
    def is_simple(self) -> Array:
        return self.gaps > _ERRORS_IN_A_GAP * self._eps * self.conditions

    @property
    def moves_its_vectors(self) -> Array:
        """Whether their derivatives, which divide by the gaps, are accurate."""
        return _ACCURACY * self.gaps > self._eps * self.conditions

    @property
    def moves_schur_vectors(self) -> Array:
        """Those mix the eigenvectors, which costs another condition number."""
        is_accurate = self.gaps > _ERRORS_IN_A_GAP * self._eps * self.conditions**2
        return self.moves_its_vectors & is_accurate

    @property
    def has_second_derivatives(self) -> Array:
        return _ACCURACY * (self.gaps / self.conditions) ** 2 > self._eps


@dataclasses.dataclass(frozen=True)
class _NanUnless:
    """A `LinearRule`."""

    def apply(self, holds: Array, _: None, x: Array) -> Array:
        return nan_unless_ok(~holds, x)

    def transpose(self, holds: Array, _: None, cotangent: Array) -> Array:
        return cotangent * nan_unless_ok(~holds & (cotangent != 0), jnp.ones_like(cotangent))


def nan_unless(holds: Array, tangent: Array) -> Array:
    """Along the last axis. In reverse mode, an entry that the loss does not use spoils nothing."""
    return linear_map(_NanUnless(), holds, None, tangent)


@jax.custom_jvp
def differentiable_if(holds: Array, x: Array) -> Array:
    """``x``, whose tangent is NaN unless that ``holds``."""
    return x


@differentiable_if.defjvp
@standard_promotion()
def _(primals: Pair, tangents: Pair) -> Pair:
    return differentiable_if(*primals), nan_unless(primals[0], tangents[1])
