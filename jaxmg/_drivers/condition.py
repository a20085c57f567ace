"""Estimates the condition number in the 1-norm, from two solves with a few vectors."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from jaxmg._core.probes import PROBES, probes
from jaxmg._core.progress import stage
from jaxmg._core.slicing import indices
from jaxmg._core.status import if_ok
from jaxmg._drivers.factor import LocalFactor
from jaxmg._drivers.solve import Operator, System, verified
from jaxmg._planning.plan import Plan

_COLUMNS = 4  # that are tried, for each of the two signs of being long


def estimate_one_norm(
    times: Callable[[jax.Array, bool], jax.Array], size: int, dtype: jnp.dtype
) -> jax.Array:
    """A lower bound on ||M||_1, from ``times(x, adjoint)``, which gives M x or M^H x for rows x.

    The products with the probes show each column's 2-norm, and that with ones its sum. The columns
    that lead in either are then measured, as in a step of Higham and Tisseur's block method (SIAM
    J. Matrix Anal. Appl. 21, 2000).
    """
    seen = jnp.abs(times(jnp.concatenate([probes(size), jnp.ones((1, size))]).astype(dtype), True))
    leaders = lax.top_k(jnp.stack([seen[:PROBES].sum(0), seen[PROBES]]), min(_COLUMNS, size))[1]
    columns = times((leaders.reshape(-1, 1) == indices(size)).astype(dtype), False)
    norm = jnp.abs(columns).sum(1).max()
    return jnp.where(jnp.isfinite(seen).all() & jnp.isfinite(columns).all(), norm, jnp.inf)


@stage("condition")
def rcond(plan: Plan, shard: LocalFactor, operator: Operator) -> tuple[jax.Array]:
    """It is 0 for a singular matrix, NaN after any other failure, and has no derivative."""

    def estimate(shard: LocalFactor) -> jax.Array:
        # Half of the scale goes to each side, so that neither b nor x leaves the range.
        root = jnp.sqrt(shard.survey.scale)

        def solve(b: jax.Array, adjoint: bool) -> jax.Array:
            system = System(plan, shard, len(b), replicated=True)
            return verified(system, operator._replace(adjoint=adjoint), b / root)[0] / root

        return 1 / (shard.one_norm * estimate_one_norm(solve, plan.layout.size, plan.dtype))

    def failed(shard: LocalFactor) -> jax.Array:
        is_singular = (shard.status > 0) & (not operator.hermitian)
        return jnp.where(is_singular, jnp.zeros_like(shard.one_norm), jnp.nan)

    if plan.layout.size == 0:
        return (jnp.ones_like(shard.one_norm),)
    either = plan.opaque(lambda shard: if_ok(shard.status, estimate, failed, shard))
    return (either(lax.stop_gradient(shard)),)
