"""Factorisations and solves of a matrix that one device holds whole."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxmg._core.slicing import indices
from jaxmg._core.varying import while_loop
from jaxmg._core.workarounds.lapack import in_one_thread


class Triangle(NamedTuple):
    """Which triangle of a packed factor to solve with, and how."""

    lower: bool
    adjoint: bool = False
    unit_diagonal: bool = False

    @property
    def goes_forward(self) -> bool:
        """Whether the first unknown is found first."""
        return self.lower != self.adjoint

    def solve(self, columns: jax.Array, vectors: jax.Array) -> jax.Array:
        """Both the factor's columns and the vectors are stored as rows."""
        substitute = functools.partial(
            lax.linalg.triangular_solve,
            left_side=True,
            lower=self.lower,
            transpose_a=self.adjoint,
            conjugate_a=self.adjoint,
            unit_diagonal=self.unit_diagonal,
        )
        return in_one_thread(substitute, columns.size * len(vectors), columns.T, vectors.T).T


def cholesky(a: jax.Array) -> tuple[jax.Array, jax.Array]:
    """L from the lower triangle, and the order of the first minor that is not positive, or 0."""
    size = len(a)

    def factor(a: jax.Array) -> jax.Array:
        potrf = functools.partial(lax.linalg.cholesky, symmetrize_input=False)
        return in_one_thread(potrf, size**3 // 3, a)

    def fails(lower: jax.Array) -> jax.Array:
        return ~(jnp.diag(lower).real > 0).all()

    # lax reports failure only as NaN, so find the minor by bisection.
    def halve(bounds: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        good, bad = bounds
        order = (good + bad) // 2
        minor = jnp.where((indices(size) < order)[:, None], a, jnp.eye(size, dtype=a.dtype))
        failed = fails(factor(minor))
        return jnp.where(failed, good, order), jnp.where(failed, order, bad)

    lower = factor(a)
    bounds = jnp.int32(0), jnp.int32(jnp.where(fails(lower), size, 0))
    return lower, while_loop(lambda bounds: bounds[1] - bounds[0] > 1, halve, bounds)[1]


def first_zero(diagonal: jax.Array) -> jax.Array:
    """The position of the first zero, counted from 1, or 0 if there is none."""
    size = len(diagonal)
    first = jnp.where(diagonal == 0, indices(size), size).min(initial=size)
    return jnp.where(first < size, first + 1, 0)
