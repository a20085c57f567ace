"""Sylvester's equation for two small complex triangles."""

import jax.numpy as jnp
from jax import Array

from jaxmg._core.loops import count_up
from jaxmg._core.numerics import largest_part, matmul
from jaxmg._core.slicing import indices
from jaxmg._kernels.dispatch import kernel


@kernel(updates=1, types=("complex64", "complex128"))
def solve_small_sylvester(c: Array, a: Array, b: Array, wanted: Array, noise: Array) -> Array:
    """X with A X + X B = C in the ``wanted`` entries, which is zero in the others.

    A and B are upper triangular. Each entry is a `quotient` at that level of ``noise``.
    """
    pivots = jnp.diag(b)[:, None] + jnp.diag(a)
    # An entry depends on those below it and on its left, so a whole diagonal is found at once.
    diagonal = indices(len(b))[:, None] + indices(len(a))[::-1]

    def step(k: Array, x: Array) -> Array:
        residual = c - matmul(x, a) - matmul(b, x)
        return jnp.where((diagonal == k) & (wanted != 0), quotient(residual, pivots, noise), x)

    return count_up(len(a) + len(b) - 1, step, jnp.zeros_like(c))


def quotient(residual: Array, pivot: Array, noise: Array) -> Array:
    """Zero, if the residual is only ``noise`` that would make the quotient exceed the pivot.

    That keeps rounding from spoiling the square root of a singular matrix.
    """
    size = largest_part(residual)
    is_noise = (size == 0) | ((size <= noise) & (size > largest_part(pivot) ** 2))
    return jnp.where(is_noise, 0, residual / pivot)
