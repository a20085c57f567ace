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
from jaxmg._core.numerics import standard_promotion
from jaxmg._core.status import nan_unless_ok
from jaxmg._core.types import Pair
from jaxmg._matrix import DistMatrix

# Rounding parts a double eigenvalue by up to about this many of its own errors.
_ERRORS_IN_A_GAP = 64
# A loss may cancel terms that were divided by a gap. What is left must have about three digits.
_ACCURACY = 2.0**-10


def typical_norm(t: DistMatrix) -> Array:
    """A lower bound on the 2-norm of an interleaved Schur form, which is seldom far below it."""
    of_t = fingerprint(t)
    root_mean_square = of_t.norm / of_t.scale / t.rows.size**0.5
    return jnp.maximum(root_mean_square, jnp.abs(diagonals(t).eigenvalues).max())


def least_distances(x: Array, y: Array, like: DistMatrix, skips_own: bool = False) -> Array:
    """From each y[j] to the nearest x[i], or to the nearest with another index.

    The devices share the work as they share the interleaved matrix ``like``, of that shape.
    """
    distances = jnp.abs(like.for_rows(x) - like.for_columns(y))
    own = jnp.where(skips_own & (like.past_diagonal == 0), jnp.inf, distances).min(1)
    return like.columns.whole(own[None])[0]


class Separation(NamedTuple):
    """Of each eigenvalue."""

    gaps: Array  # to the nearest other one, over the norm of the matrix
    conditions: Array  # its error is about this many roundings of that norm

    @classmethod
    def of(cls, t: DistMatrix, log2_conditions: Array) -> "Separation":
        """For an interleaved Schur form."""
        w, norm = diagonals(t).eigenvalues, typical_norm(t)
        gaps = least_distances(w, w, t, skips_own=True) / jnp.where(norm > 0, norm, 1)
        return cls(gaps, jnp.exp2(log2_conditions))

    @classmethod
    def by_vectors(cls, t: DistMatrix, width: int) -> "Separation":
        right, left = (eigenvectors(t, width, left).log2_lengths for left in (False, True))
        return cls.of(t, right + left)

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
