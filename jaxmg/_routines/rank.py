"""The rank and the condition number. Neither depends on the scale, so neither may overflow by it."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxmg._core.collectives import pmax, psum
from jaxmg._core.numerics import abs_squared, largest_part, normalizer
from jaxmg._core.scaling import exponents_of, ldexp, scaled
from jaxmg._core.status import Status
from jaxmg._routines import lu, svd
from jaxmg._routines.plan import Plan
from jaxmg._routines.products import whole_rows
from jaxmg._routines.rectangular import RectangularPlan

NO_RANK = -1  # after a failure, since an integer cannot be NaN


def matrix_rank(plan: RectangularPlan, block: jax.Array, given: tuple = ()) -> tuple[jax.Array]:
    """How many singular values exceed the ``given`` limit, or else the rounding of the largest."""
    status, s, power = _scaled_singular_values(plan, lax.stop_gradient(block))
    rounding = max(plan.shape) * float(jnp.finfo(s.dtype).eps) * s.max(initial=0)
    limit = ldexp(lax.stop_gradient(*given), power) if given else rounding
    return (jnp.where(status == 0, (s > limit).sum(), NO_RANK),)


def cond_by_svd(plan: RectangularPlan, block: jax.Array, p: Any) -> tuple[jax.Array]:
    status, s, _ = _scaled_singular_values(plan, block)
    if p in (None, 2):  # JAX leaves the zero matrix its NaN here
        return (s[0] / s[-1],)
    found = s[-1] / s[0] if p == -2 else s.sum() * (1 / s).sum()
    return (_infinite_if_singular(plan, block, status, found),)


def cond_by_inverse(plan: Plan, block: jax.Array, p: Any) -> tuple[jax.Array]:
    block, _ = _in_range(plan, block)
    shard = lu.factor_of(plan, block, verified=True)
    inverse, status = lu.inverse(plan, shard)
    found = _norm(plan, block, p) * _norm(plan, inverse, p) * jnp.where(status == 0, 1, jnp.nan)
    return (_infinite_if_singular(plan, block, shard.status, found),)


def _scaled_singular_values(plan: RectangularPlan, block: jax.Array) -> tuple[jax.Array, ...]:
    """The status, the singular values of 2^power A, and that power."""
    block, power = _in_range(plan, block)
    status, s, *_ = svd.gesvd(plan, block, None)
    return status, s, power


def _in_range(plan: Plan, block: jax.Array) -> tuple[jax.Array, jax.Array]:
    """2^power A, and that power. A huge A is lowered only a little, to spare its small entries."""
    block, limits = block.astype(plan.dtype), jnp.finfo(plan.dtype)
    largest = pmax(exponents_of(block).max(initial=limits.minexp), plan.axes)
    power = jnp.clip(largest, 0, limits.maxexp - 2 * limits.nmant) - largest
    return scaled(block, power), power


def _norm(plan: Plan, block: jax.Array, p: Any) -> jax.Array:
    if p == "fro":
        unit = normalizer(pmax(largest_part(lax.stop_gradient(block)).max(), plan.axes))
        return jnp.sqrt(psum(abs_squared(block * unit).sum(), plan.axes)) / unit
    sums_rows = abs(p) == jnp.inf
    if sums_rows != plan.matrix.transposed:
        sums = whole_rows(jnp.abs(block).sum(1), plan.layout.size, plan.axes)
    else:
        sums = psum(jnp.abs(block).sum(0), plan.axes)
    return sums.max() if p > 0 else sums.min()


def _infinite_if_singular(
    plan: Plan, block: jax.Array, status: jax.Array, found: jax.Array
) -> jax.Array:
    """As in JAX, an infinite entry counts as singular. A factorisation that failed does not."""
    has_nan = pmax(jnp.int32(jnp.isnan(block).any()), plan.axes) > 0
    has_failed = has_nan | ((status < 0) & (status != Status.NON_FINITE))
    return jnp.where(jnp.isnan(found) & ~has_failed, jnp.inf, found)
