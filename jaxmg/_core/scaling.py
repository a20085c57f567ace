"""Exact scaling by powers of two, which keeps a solve away from both ends of the range.

XLA's arithmetic takes a subnormal number for zero, so it loses near underflow what LAPACK keeps.
An ordinary problem is not scaled, and an extreme one no further down than it must be, since that
could flush the small entries of a graded matrix.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from jaxmg._core.loops import rarely
from jaxmg._core.numerics import standard_promotion
from jaxmg._core.types import Arrays, Pair
from jaxmg._core.varying import while_loop


def exponent(x: Array) -> Array:
    """floor(log2 |x|) for a real x. Zero and subnormal numbers give one less than ``tiny``."""
    info = jnp.finfo(x.dtype)
    bits = lax.bitcast_convert_type(jnp.abs(x), jnp.dtype(f"uint{info.bits}"))
    return (bits >> info.nmant).astype(jnp.int32) + (info.minexp - 1)


@jax.jit  # so as to be traced once
def ldexp(x: Array, power: Array) -> Array:
    """x 2^power. It works on the bits, and so reads and writes subnormal numbers."""
    if jnp.iscomplexobj(x):
        return lax.complex(ldexp(x.real, power), ldexp(x.imag, power))
    info = jnp.finfo(x.dtype)
    integer, unit, infinite = jnp.dtype(f"int{info.bits}"), 1 << info.nmant, 2 * info.maxexp - 1
    bits = lax.bitcast_convert_type(x, integer)
    given = bits & jnp.iinfo(integer).max

    # A subnormal number is its bits, read as an integer, times 2^(minexp - nmant).
    is_subnormal = given < unit
    normal = jnp.where(is_subnormal, given.astype(x.dtype).view(integer), given)
    biased = (normal >> info.nmant) + power + is_subnormal * (info.minexp - info.nmant)

    # The significand's leading bit, unless it is shifted down, adds 1 to the exponent's field.
    shift = jnp.clip(1 - biased, 0, info.nmant + 2)
    with_leading_bit, half_of_last_place = (normal & (unit - 1)) | unit, (1 << shift) >> 1
    significand = (with_leading_bit + half_of_last_place) >> shift
    found = (jnp.maximum(biased - 1, 0) << info.nmant) + significand
    found = jnp.where(biased < infinite, found, infinite * unit)
    is_fixed = (given == 0) | (given >= infinite * unit)
    return lax.bitcast_convert_type(jnp.where(is_fixed, bits, bits - given + found), x.dtype)


@jax.custom_jvp
def scaled(x: Array, power: Array) -> Array:
    """`ldexp`, with its derivative."""
    return ldexp(x, power)


@scaled.defjvp
@standard_promotion()
def _(primals: Arrays, tangents: Arrays) -> Pair:
    (x, power), (dx, _) = primals, tangents
    one, half = jnp.ones_like(power, jnp.finfo(x.dtype).dtype), power // 2
    return scaled(x, power), dx * ldexp(one, half) * ldexp(one, power - half)


def exponents_of(x: Array) -> Array:
    """The `exponent` of the larger part of each entry. No derivative passes."""
    x = lax.stop_gradient(x)
    return jnp.maximum(exponent(x.real), exponent(x.imag))


def rescaled(x: Array, power: Array) -> Array:
    """`ldexp` of a shard, in place, which costs nothing if ``power`` is 0."""

    def apply(state: Pair) -> Pair:
        return ldexp(*state), jnp.zeros_like(power)

    with rarely():
        return while_loop(lambda state: (state[1] != 0).any(), apply, (x, power))[0]


def roomy_exponent(dtype: DTypeLike) -> int:
    """Magnitudes within 2 to the plus or minus this lose nothing that counts to underflow."""
    return jnp.finfo(dtype).maxexp // 2


def power_for(largest: Array, excess: Array, dtype: DTypeLike) -> Array:
    """An even power that makes a tiny matrix O(1), or lowers a huge one by ``excess``.

    ``largest`` is the exponent of the largest entry.
    """
    power = jnp.where(largest < -roomy_exponent(dtype), -largest, -jnp.maximum(excess, 0))
    return power & -2


class Scaling(NamedTuple):
    """The matrix that was factored is 2^power A. The other fields are exponents in that matrix."""

    power: Array
    largest_entry: Array
    smallest_pivot: Array

    @property
    def of_root(self) -> "Scaling":
        """The scaling of L, for A = L L^H."""
        return Scaling(*(each // 2 for each in self))

    def logarithm(self, dtype: DTypeLike) -> Array:
        """log 2^power"""
        return self.power.astype(jnp.finfo(dtype).dtype) * math.log(2)

    def power_for_inverse(self, dtype: DTypeLike) -> Array:
        """An even power that lowers A, so that its inverse is clear of both ends of the range.

        The inverse's diagonal runs from about 1 / ``largest_entry`` to 1 / ``smallest_pivot``.
        """
        roomy = roomy_exponent(dtype)
        excess = jnp.minimum(self.largest_entry - roomy, self.smallest_pivot + roomy)
        return -jnp.maximum(excess, 0) & -2

    def power_for_vectors(self, largest: Array, dtype: DTypeLike) -> Array:
        """Scales right-hand sides, given the exponents of their largest entries.

        A solution is at least about b / ``largest_entry``, and may be b / ``smallest_pivot``.
        """
        info = jnp.finfo(dtype)
        headroom = info.maxexp - info.nmant - largest
        wanted = jnp.maximum(self.largest_entry, 0) - roomy_exponent(dtype) - largest
        lift = jnp.minimum(wanted, headroom + jnp.minimum(self.smallest_pivot, 0))
        return jnp.maximum(lift, 0) + jnp.minimum(headroom, 0)
