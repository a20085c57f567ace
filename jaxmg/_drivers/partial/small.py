"""What the rules for a few pairs and for a few triplets share."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmg._core.types import Tree
from jaxmg._drivers.driver import as_opaque
from jaxmg._drivers.partial.fallback import one_at_a_time
from jaxmg._matrix import DistMatrix, Distribution
from jaxmg._planning import Plan


def plan_within(plan: Plan, count: int) -> Plan:
    """For the rule of the matrix within a subspace of that dimension."""
    return dataclasses.replace(plan, shape=(count, count))


def diagonal_matrix(plan: Plan, values: Array) -> DistMatrix:
    """In the blocks of the products."""
    blocks = Distribution.blocks((len(values),) * 2, plan.grid.as_column)
    return plan.for_products(DistMatrix.identity(blocks, plan.dtype) * values)


def hermitian_solve(
    plan: Plan,
    multiply: Callable[[Tree], Tree],
    invert: Callable[[Any, Tree], Tree],
    point: object,
    b: Tree,
) -> Tree:
    """``invert(point, b)``, which undoes a Hermitian ``multiply``.

    JAX differentiates only the latter, to any order. The ``point`` has the arrays that both use.
    """
    constants = lax.stop_gradient(point)

    def solve(_: Callable, b: Tree) -> Tree:
        return as_opaque(plan, one_at_a_time(plan, invert))(constants, b)

    def solve_transposed(_: Callable, b: Tree) -> Tree:
        return jax.tree.map(jnp.conj, solve(_, jax.tree.map(jnp.conj, b)))

    return lax.custom_linear_solve(multiply, b, solve, solve_transposed)
