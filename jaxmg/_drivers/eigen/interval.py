"""The eigenpairs whose values lie in (low, high], in a fixed number of *slots*.

The slots take the pairs from the first one above ``low`` on. Those that get a pair from outside the
interval are *unused*: the pair is found and verified, and then gives way to +inf and a zero vector.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxmg._algorithms.eigh.origin import Origin, rolled
from jaxmg._core.collectives import pmax
from jaxmg._core.scaling import ldexp
from jaxmg._core.slicing import indices
from jaxmg._core.status import Status, first_failure, flag
from jaxmg._drivers.determined.clusters import Spacing
from jaxmg._planning import Plan

Bound = tuple[Array]  # a scalar in a tuple, which several processes compare


class Span(NamedTuple):
    """Where an interval lies in an ascending spectrum."""

    first: Array
    stop: Array
    status: Array  # of the bounds

    @property
    def used(self) -> Array:
        """How many pairs it holds."""
        return jnp.maximum(self.stop - self.first, 0)

    def in_slots(self, spectrum: Array, slots: int, unused: ArrayLike) -> Array:
        """From an entry for each eigenvalue, one for each slot."""
        return jnp.where(indices(slots) < self.used, rolled(spectrum, self.first, slots), unused)

    def spacing(self, spectrum: Array, slots: int, widths: Array) -> Spacing:
        """That of the slots. To the checks of a derivative, an infinite value is no pair at all."""
        every = Spacing.of(spectrum, range(len(spectrum)), jnp.zeros_like(spectrum))
        own = Spacing.of(spectrum, range(slots), jnp.where(indices(slots) < self.used, widths, 0))
        gaps = rolled(every.gaps, self.first, slots + 1)
        # With its sign, the last value would pass for the start of a smooth rise to infinity.
        is_positive = ((indices(len(spectrum)) < self.stop) & (spectrum > 0)).any()
        return own._replace(
            values=self.in_slots(spectrum, slots, jnp.where(is_positive, -jnp.inf, jnp.inf)),
            gaps=jnp.where(indices(slots + 1) <= self.used, gaps, jnp.inf),
        )

    def cuts_cluster(self, spacing: Spacing) -> Array:
        return spacing.links[0] | spacing.links.take(self.used, mode="clip")


class Interval(NamedTuple):
    bounds: Array  # the `_ordinal` of each
    status: Array

    def span(self, spectrum: Array, power: Array) -> Span:
        """Within 2^power times the spectrum, which is what the user gets."""
        # A value that overflows is still above a bound of -inf.
        least = _ordinal(jnp.array(jnp.finfo(spectrum.dtype).min))
        values = jnp.maximum(_ordinal(ldexp(spectrum, power)), least)
        first, stop = (values <= self.bounds[:, None]).sum(1, jnp.int32)
        return Span(first, stop, self.status)

    def origin(self, power: Array) -> Origin:
        return lambda spectrum: self.span(spectrum, power).first


def interval_of(plan: Plan, bounds: Sequence[Bound]) -> Interval | None:
    """The same on all devices, though hosts may have rounded a traced bound differently.

    Inside the user's ``shard_map``, bounds that differ are a mistake, and fail.
    """
    if not bounds:
        return None
    own, placement = jnp.stack([bound for (bound,) in bounds]), plan.placement
    table = jnp.stack([_ordinal(own), -_ordinal(own), jnp.isnan(own)])
    highest, negated, is_nan = pmax(table, placement.axes if placement.manual else plan.axes)
    differ = flag(placement.manual & (highest != -negated).any(), Status.VERIFICATION_FAILED)
    return Interval(highest, first_failure(flag(is_nan.any(), Status.NON_FINITE), differ))


def _ordinal(x: Array) -> Array:
    """An integer that is ordered as x is. XLA's comparisons take a subnormal number for zero."""
    bits = lax.bitcast_convert_type(x, jnp.dtype(f"int{jnp.finfo(x.dtype).bits}"))
    return jnp.where(bits < 0, -(bits & jnp.iinfo(bits.dtype).max), bits)
