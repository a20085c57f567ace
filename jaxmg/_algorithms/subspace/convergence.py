"""How far the iteration has come: which vectors are done, and whether a pair may be missing."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxmg._algorithms.subspace import guard
from jaxmg._algorithms.subspace.lanczos import Extent
from jaxmg._algorithms.subspace.operators import Operator, Ritz
from jaxmg._algorithms.subspace.sizes import Sizes
from jaxmg._core.numerics import typical_rounding
from jaxmg._core.slicing import indices

_TIGHT_IN_EPS = 8  # a residual that is as small as a dense solver's
_AIM = 1 / 4  # of the target, so that a round seldom falls just short
_CLEAR_GAIN = 2  # a residual that does not even halve under a gain of e^2 is rounding


class Tolerance(NamedTuple):
    """The residuals may be as large as either of the first two. Zeros ask for the least."""

    relative: Array  # to the norm of the matrix
    absolute: Array
    asymmetry: ArrayLike = 0  # of the matrix, which no residual can be sure to fall below


class Evidence(NamedTuple):
    """What the rounds so far have shown."""

    ritz: Ritz
    earlier_residuals: Array  # before the last round
    last_gains: Array  # of its filter at each Ritz value, over the edge of the block
    norm: Array  # of the matrix, from below
    extent: Extent
    filters: guard.Filters
    highest_given: Array  # the highest Ritz value that the wanted vectors had beside fresh spares


class Limits(NamedTuple):
    """For a residual."""

    tight: Array
    target: Array
    rounding: Array  # the most that rounding may leave

    @classmethod
    def of(cls, operator: Operator, tolerance: Tolerance, norm: Array) -> "Limits":
        info = jnp.finfo(norm.dtype)
        tight = jnp.maximum(_TIGHT_IN_EPS * info.eps * norm, info.tiny)
        target = jnp.maximum(jnp.maximum(tolerance.relative * norm, tolerance.absolute), tight)
        rounding = 4 * typical_rounding(operator.longest_sum, norm.dtype) * norm
        return cls(tight, target, rounding + tolerance.asymmetry)


class Standing(NamedTuple):
    """A *lack* is the logarithm of the gain that is still needed, or 0."""

    lacks: Array  # of the wanted vectors
    lack_of_guard: Array
    lack_of_block: Array  # until the whole block has converged, which does instead of the guard
    follows_spares: Array  # for each wanted vector, whether it must be filtered as they are
    locked: Array  # the number of leading vectors that are left alone
    missed: Array  # a value that the guard rules out, and so all below it
    gain: Array  # which the filters have had at that value
    upper: Array  # bound of the spectrum
    renews_spares: Array
    has_failed: Array
    is_near_rounding: Array

    @property
    def has_converged(self) -> Array:
        is_done = (self.lacks.max() == 0) & (self.lack_of_guard == 0)
        return is_done & ~self.renews_spares & ~self.has_failed

    @property
    def shortfalls(self) -> Array:
        """A round that lowers one of these has made progress."""
        return jnp.stack([self.lacks.max(), self.lack_of_guard, self.lack_of_block])


def standing(
    operator: Operator, sizes: Sizes, tolerance: Tolerance, seen: Evidence, was_locked: Array
) -> Standing:
    values, residuals, k = seen.ritz.values, seen.ritz.residuals, sizes.wanted
    limits, size = Limits.of(operator, tolerance, seen.norm), operator.space.size
    is_rounding = _is_rounding(size, limits, seen, was_locked)

    def lacks_for(target: Array) -> Array:
        return jnp.where((residuals <= target) | is_rounding, 0, jnp.log(residuals / _AIM / target))

    highest, edge = values[k - 1], values[-1]
    slack, upper = operator.change(highest, limits.target), seen.extent.high + seen.extent.margin
    is_bound_wrong = edge > upper + operator.change(edge, limits.rounding)
    upper = jnp.maximum(upper, edge + operator.change(edge, limits.tight))

    # No filter gains on a cluster that is wider than the block. But a missed pair would show in the
    # residuals of random vectors, so it is enough if all of those are far below the target.
    strict = jnp.maximum(limits.target * guard.least_share(size, sizes.block), limits.tight)
    strict_lacks, missed = lacks_for(strict), highest - slack
    gain = seen.filters.gain(missed, over=edge)
    unguarded = jnp.maximum(guard.needed_gain(size, missed, values[k], upper) - gain, 0)
    unguarded = jnp.where(strict_lacks.max() == 0, 0, unguarded)

    # A wanted vector that is within its residual of the spare ones mixes with them, and may take
    # their share of a missed pair for itself. The guard's gain counts only if it is filtered too.
    mixes = 2 * operator.change(values[:k], residuals[:k]) > values[k] - values[:k]
    follows_spares = mixes & (strict_lacks[:k] > 0) & (unguarded > 0)
    lacks = lacks_for(limits.target)[:k]
    return Standing(
        lacks,
        unguarded,
        strict_lacks.max(),
        follows_spares,
        locked=jnp.cumprod((lacks == 0) & ~follows_spares).sum(dtype=jnp.int32),
        missed=missed,
        gain=gain,
        upper=upper,
        # A given vector that has turned out to be unwanted would pass for the edge of the block.
        renews_spares=(edge <= seen.highest_given + slack) & (highest < seen.highest_given - slack),
        has_failed=is_bound_wrong | ~jnp.isfinite(residuals.sum()),
        is_near_rounding=residuals[:k].max() <= limits.rounding,
    )


def _is_rounding(size: int, limits: Limits, seen: Evidence, was_locked: Array) -> Array:
    """Which residuals have stopped falling since they are all rounding, and not for a small gap.

    That is so if a filter should have lowered one, or if it is no larger than its own noise. The
    part of a residual within the block would be zero but for rounding, and so is a sample of that.
    """
    ritz, earlier, count = seen.ritz, seen.earlier_residuals, len(seen.ritz.values)
    is_steady = (earlier < 2 * ritz.residuals) & (ritz.residuals < 2 * earlier)
    is_noise = ritz.residuals <= 2 * ritz.residuals_within * (size / count) ** 0.5
    has_a_cause = is_noise | (seen.last_gains > _CLEAR_GAIN) | (indices(count) < was_locked)
    return (ritz.residuals <= limits.rounding) & is_steady & has_a_cause
