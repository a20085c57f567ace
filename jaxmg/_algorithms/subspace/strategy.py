"""What the next round of the iteration is to do, judged from the Ritz pairs of the last."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmg._algorithms.subspace import guard
from jaxmg._algorithms.subspace.chebyshev import Interval
from jaxmg._algorithms.subspace.lanczos import Extent
from jaxmg._algorithms.subspace.operators import Operator, Ritz
from jaxmg._algorithms.subspace.sizes import Sizes
from jaxmg._core.numerics import typical_rounding
from jaxmg._core.slicing import indices

# The reach is the highest degree of a round. It doubles when the shortfall falls by too little.
_FIRST_REACH, _LONGEST_REACH, _LEAST_PROGRESS = 32, 1024, 1.2
_LEAST_GAIN = 3  # a filter of that degree grows by e^3 / 2 at the wanted values, whatever the gap
_TIGHT_IN_EPS = 8  # a residual that is as small as a dense solver's
_AIM = 1 / 4  # of the target, so that a round seldom falls just short


class Tolerance(NamedTuple):
    """The residuals may be as large as either. Zeros ask for all that rounding allows."""

    relative: Array  # to the norm of the matrix
    absolute: Array


class Evidence(NamedTuple):
    """What the rounds so far have shown."""

    ritz: Ritz
    earlier_residuals: Array
    norm: Array  # of the matrix, from below
    extent: Extent
    filters: guard.Filters
    highest_given: Array  # the Ritz value of the vectors that did not start at random


class Round(NamedTuple):
    """Its flags are integers, so that it can be broadcast."""

    interval: Interval
    degrees: Array  # of each strip
    locked: Array  # the number of leading vectors that have converged
    reach: Array
    shortfall: Array  # the logarithm of the gain that is still needed
    renews_spares: Array
    has_converged: Array
    has_failed: Array

    @classmethod
    def first(cls, sizes: Sizes, real: jnp.dtype) -> "Round":
        """It filters nothing."""
        interval, no = Interval(jnp.zeros((), real), jnp.ones((), real)), jnp.int32(0)
        degrees, reach = jnp.zeros(sizes.strips, jnp.int32), jnp.int32(_FIRST_REACH)
        return cls(interval, degrees, no, reach, jnp.full((), jnp.inf, real), no, no, no)


def limits(operator: Operator, tolerance: Tolerance, norm: Array) -> tuple[Array, Array]:
    """The target for a residual, and the level at which rounding may keep one from falling."""
    info = jnp.finfo(norm.dtype)
    target = jnp.maximum(tolerance.relative, _TIGHT_IN_EPS * info.eps) * norm
    target = jnp.maximum(jnp.maximum(target, tolerance.absolute), info.tiny)
    return target, 4 * typical_rounding(operator.longest_sum, norm.dtype) * norm


def next_round(
    operator: Operator, sizes: Sizes, tolerance: Tolerance, seen: Evidence, last: Round
) -> Round:
    values, residuals, k = seen.ritz.values, seen.ritz.residuals, sizes.wanted
    target, rounding = limits(operator, tolerance, seen.norm)
    has_stagnated = (residuals <= rounding) & (2 * residuals > seen.earlier_residuals)
    is_done = (residuals <= target) | has_stagnated
    excesses = jnp.where(is_done, 0, jnp.log(residuals / (_AIM * target)))
    locked = jnp.cumprod(is_done & (indices(sizes.block) < k)).sum(dtype=jnp.int32)

    highest, edge = values[k - 1], values[-1]
    slack, upper = operator.change(highest, target), seen.extent.high + seen.extent.margin
    is_bound_wrong = edge > upper + operator.change(edge, rounding)
    upper = jnp.maximum(upper, edge + operator.change(edge, jnp.finfo(edge.dtype).eps * seen.norm))

    # No filter can gain on a cluster that is wider than the block. But once the spare vectors have
    # converged too, they have found the lowest pairs by themselves.
    missed = highest - slack
    gain = seen.filters.gain(missed, over=edge)
    needed = guard.needed_gain(operator.space.size, missed, values[k], upper)
    unguarded = jnp.where(is_done.all(), 0, jnp.maximum(needed - gain, 0))
    # A given vector that has turned out to be unwanted would pass for the edge of the block.
    renews = (edge <= seen.highest_given + slack) & (highest < seen.highest_given - slack)

    shortfall = excesses[:k].max() + jnp.minimum(unguarded, excesses.max())
    is_slow = shortfall > last.shortfall - _LEAST_PROGRESS
    doubles = is_slow & (last.degrees.max() == last.reach)
    reach = jnp.minimum(jnp.where(doubles, 2 * last.reach, last.reach), _LONGEST_REACH)
    interval = _to_damp(operator, seen.ritz, highest, upper, reach)

    def degrees_for(gains: Array, rates: Array) -> Array:
        degrees = jnp.clip(jnp.ceil((gains + jnp.log(2)) / rates), 1, reach)
        return jnp.where(gains > 0, degrees, 0).astype(jnp.int32)

    # The spare vectors take the errors along their own eigenvectors out of the wanted ones, if they
    # are as pure as the round is to make those. So a good start waits for them, and then they rest.
    of_wanted = degrees_for(excesses[:k], interval.rates(values[:k]))
    planned, worst = interval.gains(of_wanted[-1], highest), residuals[:k].max()
    waits = (unguarded > planned / 2) & (100 * worst < residuals[k]) & (worst > rounding)
    of_wanted = jnp.where(waits, 0, of_wanted)
    lack = jnp.where(renews, jnp.inf, jnp.maximum(1.1 * unguarded, planned - gain))
    of_spares = degrees_for(lack, interval.rates(missed) - interval.rates(edge))
    of_spares = jnp.where(is_slow, jnp.maximum(of_spares, of_wanted.max()), of_spares)
    degrees = jnp.concatenate([of_wanted, jnp.full(sizes.block - k, of_spares)])
    degrees = degrees.reshape(sizes.strips, sizes.strip).max(1)

    has_failed = is_bound_wrong | ~jnp.isfinite(residuals.sum())
    has_converged = (locked == k) & (unguarded == 0) & ~renews & ~has_failed
    flags = map(jnp.int32, (renews, has_converged, has_failed))
    return Round(interval, degrees, locked, reach, shortfall, *flags)


def _to_damp(
    operator: Operator, ritz: Ritz, highest: Array, upper: Array, reach: Array
) -> Interval:
    """All that lies beyond the block, unless that is too close to the ``highest`` wanted value.

    The block may then lie within a cluster. A share d^2 of a vector at a distance g from that
    raises its Ritz value by d^2 g and leaves a residual of d g, which tells where the errors are.
    """
    edge, width = ritz.values[-1], upper - highest
    resolution = (_LEAST_GAIN / (2 * reach.astype(edge.dtype))) ** 2 * width
    residual = operator.change(edge, ritz.residuals[-1])
    rise = jnp.maximum(edge - ritz.values[0], jnp.finfo(edge.dtype).eps * (upper - ritz.values[0]))
    distance = residual * (residual / rise)
    past_cluster = highest + jnp.clip(distance / 16, resolution, width / 4)
    low = jnp.where(edge - highest < resolution, past_cluster, edge)
    # On a narrower interval, a single step would gain more than the digits allow.
    return Interval(jnp.minimum(low, upper - jnp.finfo(edge.dtype).eps ** 0.5 * width), upper)
