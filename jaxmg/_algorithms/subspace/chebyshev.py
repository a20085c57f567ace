"""Chebyshev filters, which stay within 1 on an interval and grow as fast as possible below it."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmg._algorithms.subspace.operators import Operator
from jaxmg._core.collectives import psum
from jaxmg._core.numerics import abs_squared, normalizer
from jaxmg._core.scaling import exponent
from jaxmg._core.varying import while_loop


class Interval(NamedTuple):
    """The part of the spectrum that a filter damps."""

    low: Array
    high: Array

    def rates(self, values: Array) -> Array:
        """The logarithm of the growth at these values, for each degree."""
        below = 2 * jnp.maximum(self.low - values, 0) / (self.high - self.low)
        return jnp.log1p(below + jnp.sqrt(below) * jnp.sqrt(below + 2))

    def gains(self, degree: Array, values: Array) -> Array:
        """The logarithm of the filter at these values, or 0 within the interval."""
        exponents = jnp.where(degree > 0, degree * self.rates(values), 0)
        return jnp.logaddexp(exponents, -exponents) - jnp.log(2)


class _Recurrence(NamedTuple):
    previous: Array
    current: Array
    degree: Array
    bits: Array  # by which each vector has grown


def filtered(
    operator: Operator, x: Array, interval: Interval, degree: Array, basis: Array, deflated: Array
) -> tuple[Array, Array]:
    """The filter of a strip, and the degree that counts for it.

    It works outside the first ``deflated`` vectors of the basis. It stops early if a vector has
    grown so much that half its digits are spent on what is growing fastest.
    """
    space, digits = operator.space, jnp.finfo(x.dtype).nmant
    centre, radius = (interval.high + interval.low) / 2, (interval.high - interval.low) / 2

    def goes_on(state: _Recurrence) -> Array:
        return (state.degree < degree) & (state.bits.max() < digits // 2)

    def step(state: _Recurrence) -> _Recurrence:
        previous, current, done, bits = state
        mapped = (operator.times(current) - centre * current) / radius
        following = jnp.where(done == 0, mapped, 2 * mapped - previous)
        following = operator.deflated(basis, following, deflated)
        squares = psum((abs_squared(following) + abs_squared(current)).sum(1), space.axes)
        scales = jnp.where(squares > 0, normalizer(jnp.sqrt(squares)), 1)
        bits -= exponent(scales)
        return _Recurrence(current * scales[:, None], following * scales[:, None], done + 1, bits)

    start = _Recurrence(x, x, jnp.int32(0), jnp.zeros(len(x), jnp.int32))
    found = while_loop(goes_on, step, start)
    # A last step that drowned the slower parts in rounding has done nothing for them.
    return found.current, jnp.where(found.bits.max() < digits - 4, found.degree, 0)
