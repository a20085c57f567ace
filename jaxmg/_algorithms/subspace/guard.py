"""Shows that no eigenvalue was missed, which small residuals do not.

Beside the k wanted vectors, the block has at least k *spare* ones that start at random. So it holds
some of any eigenvector u that the wanted ones lack. If the filters have raised u by a factor G over
all that lies beyond the block, u is within an angle of about sqrt(N) / G of the block. The lowest
spare Ritz value is then less than N / G^2 spectral widths above the eigenvalue of u. Once it is
further than that above the highest wanted value, there is no such u.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmg._algorithms.subspace.chebyshev import Interval

_SAFETY = 8  # on the angle, since a random vector may hold less of u than is typical


class Filters(NamedTuple):
    """Those that the spare vectors have been through, one for each round."""

    intervals: Interval
    degrees: Array

    @classmethod
    def none(cls, rounds: int, dtype: jnp.dtype) -> "Filters":
        intervals = Interval(jnp.zeros(rounds, dtype), jnp.ones(rounds, dtype))
        return cls(intervals, jnp.zeros(rounds, jnp.int32))

    def with_filter(self, index: Array, interval: Interval, degree: Array) -> "Filters":
        low, high = (x.at[index].set(y) for x, y in zip(self.intervals, interval, strict=True))
        return Filters(Interval(low, high), self.degrees.at[index].set(degree))

    def forgotten_if(self, is_void: Array) -> "Filters":
        return self._replace(degrees=jnp.where(is_void, 0, self.degrees))

    def gain(self, value: Array, over: Array) -> Array:
        """log G, at one value over another."""
        gains = (self.intervals.gains(self.degrees, x).sum() for x in (value, over))
        return next(gains) - next(gains)


def least_share(size: int, block: int) -> float:
    """Of any vector, that a random block can be relied on to hold."""
    return (block / size) ** 0.5 / _SAFETY


def needed_gain(size: int, missed: Array, lowest_spare: Array, upper_bound: Array) -> Array:
    """The log G that rules out an eigenvalue below ``missed``."""
    widths = (upper_bound - missed) / (lowest_spare - missed)
    return jnp.log(_SAFETY * size**0.5) + jnp.log(widths) / 2
