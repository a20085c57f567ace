"""The rank and the condition number, which must not overflow with the scale of the matrix."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxmg._core.collectives import pmax, psum
from jaxmg._core.numerics import abs_squared, largest_part, normalizer, standard_promotion
from jaxmg._core.scaling import exponents_of, ldexp, scaled
from jaxmg._core.status import Status
from jaxmg._drivers import lu
from jaxmg._drivers.products import whole_rows
from jaxmg._drivers.rectangular import RectangularPlan, rows_from
from jaxmg._drivers.singular import decompose as svd_steps
from jaxmg._drivers.singular import gesvd as svd
from jaxmg._planning.plan import Plan

NO_RANK = -1  # after a failure, since an integer cannot be NaN


def matrix_rank(plan: RectangularPlan, block: jax.Array, given: tuple = ()) -> tuple[jax.Array]:
    """How many singular values exceed the ``given`` limit, or else the rounding of the largest."""
    power = _power_into_range(plan, block)
    status, s = _singular_values(plan, lax.stop_gradient(block), power)
    rounding = max(plan.shape) * float(jnp.finfo(s.dtype).eps) * s.max(initial=0)
    limit = ldexp(lax.stop_gradient(*given), power) if given else rounding
    return (jnp.where(status == 0, (s > limit).sum(), NO_RANK),)


def cond_by_svd(plan: RectangularPlan, block: jax.Array, p: Any) -> tuple[jax.Array]:
    status, s = _singular_values(plan, block, _power_into_range(plan, block))
    if p in (None, 2):  # JAX leaves the zero matrix its NaN here
        return (s[0] / s[-1],)
    found = s[-1] / s[0] if p == -2 else s.sum() * (1 / s).sum()
    return (_infinite_if_singular(plan, block, status, found),)


def cond_by_inverse(plan: Plan, block: jax.Array, p: Any) -> tuple[jax.Array]:
    block = scaled(block.astype(plan.dtype), _power_into_range(plan, block))
    shard = lu.factor_of(plan, block, verified=True)
    inverse, status = lu.inverse(plan, shard)
    found = _norm(plan, block, p) * _norm(plan, inverse, p) * jnp.where(status == 0, 1, jnp.nan)
    return (_infinite_if_singular(plan, block, shard.status, found),)


def _power_into_range(plan: Plan, block: jax.Array) -> jax.Array:
    """It makes a small A O(1). A huge one is lowered only a little, to spare its small entries."""
    limits = jnp.finfo(plan.dtype)
    largest = pmax(exponents_of(block.astype(plan.dtype)).max(initial=limits.minexp), plan.axes)
    return jnp.clip(largest, 0, limits.maxexp - 2 * limits.nmant) - largest


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _singular_values(plan: RectangularPlan, block: jax.Array, power: jax.Array) -> tuple:
    """The status and the values of 2^power A, without a scaled copy of it."""
    if plan.layout.size == 0:
        return svd.gesvd(plan, block, None)[:2]

    def values(rows: jax.Array, power: jax.Array) -> tuple:
        found = svd_steps.decompose(plan, rows, "values", power)
        return found.status, found.s

    rows = rows_from(plan, block.astype(plan.dtype), plan.matrix, plan.is_flipped)
    return plan.opaque(values)(rows, power)


@_singular_values.defjvp
@standard_promotion()
def _(plan: RectangularPlan, primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    def of_copy(block: jax.Array) -> tuple:
        return svd.gesvd(plan, scaled(block, primals[1]), None)[:2]

    return jax.jvp(of_copy, primals[:1], tangents[:1])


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
