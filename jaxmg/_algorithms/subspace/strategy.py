"""What the next round of the iteration is to do: the interval to damp, and each strip's degree."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmg._algorithms.subspace.chebyshev import Interval
from jaxmg._algorithms.subspace.convergence import Evidence, Standing
from jaxmg._algorithms.subspace.sizes import Sizes

# The reach is the highest degree of a round. It doubles when no shortfall falls by this much.
_FIRST_REACH, _LONGEST_REACH, _LEAST_PROGRESS = 32, 1024, 1.2
_LEAST_GAIN = 3  # a filter of that degree grows by e^3 / 2 at the wanted values, whatever the gap
_NARROW = 32  # a cluster is this much narrower than what the reach can resolve
_OVERSHOOT = 1.1  # of the guard's gain, whose need grows as the edge of the block comes down
_FAR_BETTER = 100  # the residual of the first spare vector over those of a good start


class Round(NamedTuple):
    """Its flags are integers, so that it can be broadcast."""

    interval: Interval
    degrees: Array  # of each strip
    locked: Array
    reach: Array
    shortfalls: Array
    renews_spares: Array
    has_converged: Array
    has_failed: Array

    @classmethod
    def first(cls, sizes: Sizes, real: jnp.dtype) -> "Round":
        """It filters nothing."""
        interval, no = Interval(jnp.zeros((), real), jnp.ones((), real)), jnp.int32(0)
        degrees, reach = jnp.zeros(sizes.strips, jnp.int32), jnp.int32(_FIRST_REACH)
        return cls(interval, degrees, no, reach, jnp.full(3, jnp.inf, real), no, no, no)


def next_round(sizes: Sizes, seen: Evidence, now: Standing, last: Round) -> Round:
    is_slow = (now.shortfalls > last.shortfalls - _LEAST_PROGRESS).all()
    doubles = is_slow & (last.degrees.max() == last.reach)
    reach = jnp.minimum(jnp.where(doubles, 2 * last.reach, last.reach), _LONGEST_REACH)
    interval = _to_damp(sizes, seen, now.upper, reach, last)
    degrees = _degrees(seen, now, interval, reach, is_slow).reshape(sizes.strips, -1).max(1)
    flags = map(jnp.int32, (now.renews_spares, now.has_converged, now.has_failed))
    return Round(interval, degrees, now.locked, reach, now.shortfalls, *flags)


def _to_damp(sizes: Sizes, seen: Evidence, upper: Array, reach: Array, last: Round) -> Interval:
    """All that lies beyond the block, unless its edge is too close to the wanted values.

    The block may then lie within a cluster, and nothing tells how far beyond it the errors lie.
    So the interval moves away for as long as that lowers the residuals. If it does not, the
    nearest interval and the furthest take turns, since the former magnifies rounding.
    """
    highest, edge = seen.ritz.values[sizes.wanted - 1], seen.ritz.values[-1]
    width, eps = upper - highest, jnp.finfo(edge.dtype).eps
    nearest = (_LEAST_GAIN / (2 * reach.astype(edge.dtype))) ** 2 * width
    has_helped = 4 * seen.ritz.residuals[-1] < seen.earlier_residuals[-1]
    before, furthest = last.interval.low - highest, width / 4
    in_turn = jnp.where(before < furthest / 2, furthest, nearest)
    distance = jnp.where(has_helped, jnp.clip(4 * before, nearest, furthest), in_turn)
    is_cluster = (_NARROW * (edge - highest) < nearest) & (last.degrees[-1] > 0)
    low = jnp.maximum(edge, highest + jnp.where(is_cluster, distance, nearest))
    # On a narrower interval, a single step would gain more than the digits allow.
    return Interval(jnp.minimum(low, upper - eps**0.5 * width), upper)


def _degrees(
    seen: Evidence, now: Standing, interval: Interval, reach: Array, is_slow: Array
) -> Array:
    """For each vector of the block.

    Rayleigh-Ritz takes the errors along the spare vectors out of the wanted ones, as far as the
    spare ones are pure. So these must first have had the gain that is planned for the wanted ones,
    and can then rest.
    """
    values, residuals, k = seen.ritz.values, seen.ritz.residuals, len(now.lacks)

    def degrees_for(lacks: Array, rates: Array) -> Array:
        degrees = jnp.clip(jnp.ceil((lacks + jnp.log(2)) / rates), 1, reach)
        return jnp.where(lacks > 0, degrees, 0).astype(jnp.int32)

    of_wanted = degrees_for(now.lacks, interval.rates(values[:k]))
    planned = interval.gains(of_wanted[-1], values[k - 1])
    is_good_start = (_FAR_BETTER * residuals[:k].max() < residuals[k]) & ~now.is_near_rounding
    of_wanted = jnp.where(is_good_start & (now.lack_of_guard > planned / 2), 0, of_wanted)

    lack = jnp.maximum(_OVERSHOOT * now.lack_of_guard, planned - now.gain)
    lack = jnp.where(now.renews_spares, jnp.inf, lack)
    of_spares = degrees_for(lack, interval.rates(now.missed) - interval.rates(values[-1]))
    of_spares = jnp.where(is_slow, jnp.maximum(of_spares, of_wanted.max()), of_spares)
    of_wanted = jnp.where(now.follows_spares, jnp.maximum(of_wanted, of_spares), of_wanted)
    return jnp.concatenate([of_wanted, jnp.full(len(values) - k, of_spares)])
