"""Sylvester's equation for two small complex triangles."""

import jax.numpy as jnp
from jax import Array

from jaxmg._core.loops import count_up
from jaxmg._core.numerics import largest_part, matmul
from jaxmg._core.slicing import indices
from jaxmg._kernels.dispatch import kernel


@kernel(updates=1, types=("complex64", "complex128"))
def solve_small_sylvester(c: Array, a: Array, b: Array, wanted: Array, least_pivot: Array) -> Array:
    """X with A X + X B = C in the ``wanted`` entries, which is zero in the others.

    A and B are upper triangular. A smaller sum of their diagonal entries counts as ``least_pivot``.
    """
    pivots = jnp.diag(b)[:, None] + jnp.diag(a)
    pivots = jnp.where(largest_part(pivots) < least_pivot, least_pivot, pivots)
    # An entry depends on those below it and on its left, so a whole diagonal is found at once.
    diagonal = indices(len(b))[:, None] + indices(len(a))[::-1]

    def step(k: Array, x: Array) -> Array:
        residual = c - matmul(x, a) - matmul(b, x)
        return jnp.where((diagonal == k) & (wanted != 0), residual / pivots, x)

    return count_up(len(a) + len(b) - 1, step, jnp.zeros_like(c))
