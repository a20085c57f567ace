"""Fixed vectors that look random. A hash compiles much faster than ``jax.random``."""

import jax.numpy as jnp
from jax import Array

from jaxmg._core.integers import divide
from jaxmg._core.numerics import abs_squared
from jaxmg._core.slicing import indices

PROBES = 4


def scrambled(counters: Array) -> Array:
    """32 scattered bits for each integer."""
    bits = counters.astype(jnp.uint32) + 1
    for multiplier in (0x9E3779B1, 0x85EBCA6B, 0xC2B2AE35):
        bits *= jnp.uint32(multiplier)
        bits ^= bits >> 15
    return bits


def probes(size: int, count: int = PROBES, first: Array | int = 0) -> Array:
    """Real vectors, one to a row, whose entries are scattered with a variance of 1.

    No entry is near zero, so each entry of a matrix shows in every product. Asking for more or
    longer ones leaves the others as they are, and the entries start at index ``first``.
    """
    group, in_group = divide(indices(count).astype(jnp.uint32)[:, None], PROBES)
    bits = scrambled((group << 28) + (first + indices(size)).astype(jnp.uint32) * PROBES + in_group)
    uniform = bits.astype(jnp.float32) / 2.0**31 - 1
    return (uniform + jnp.where(uniform < 0, -0.5, 0.5)) * (12 / 13) ** 0.5


def probed_norm(products: Array, axis: int | None = None) -> Array:
    """From the rows p^T E, estimates the Frobenius norm of E, or with axis 0 each column's norm."""
    return jnp.sqrt(abs_squared(products).sum(axis) / len(products))


def norm_from_forms(forms: Array) -> Array:
    """The same from p^T E q. For p = q the trace would count, which can be far larger."""
    squares = jnp.where(jnp.eye(PROBES, dtype=bool), 0, abs_squared(forms))
    return jnp.sqrt(squares.sum() / (PROBES * (PROBES - 1)))
