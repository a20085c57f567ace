"""Solves a 64-bit system with a 32-bit factor and iterative refinement, as LAPACK's dsgesv does."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxmg._checks import residuals as verify
from jaxmg._checks.screen import asymmetry_in_64_bits, survey
from jaxmg._core.collectives import pmax, pmin, psum
from jaxmg._core.numerics import largest_part, matmul, standard_promotion, typical_rounding
from jaxmg._core.probes import probes
from jaxmg._core.progress import stage
from jaxmg._core.scaling import exponent, ldexp
from jaxmg._core.varying import cond, while_loop
from jaxmg._drivers import cholesky, lu
from jaxmg._drivers.condition import rcond
from jaxmg._drivers.factor import LocalFactor
from jaxmg._drivers.products import own_rows, whole_rows
from jaxmg._drivers.solve import Operator, System, agreed_status, verified
from jaxmg._planning.arg_spec import MOST_NARROW, ArgSpec
from jaxmg._planning.plan import Plan

_MOST_STEPS = 30
_PROBES = 3
_SLOWEST_GAIN = 0.5  # of the residual in a step; refinement that gains less has failed


class _Method(NamedTuple):
    factor: Callable[..., LocalFactor]
    operator: Operator
    in_full: Callable[..., tuple]


_CHOLESKY = _Method(functools.partial(cholesky.factor_of, copy=False), cholesky.A, cholesky.potrs)
_LU = _Method(lu.factor_of, lu.A, lu.gesv)


def potrs(plan: Plan, block: jax.Array, b: jax.Array, view: ArgSpec, with_rcond: bool) -> tuple:
    x, *others = _solve(plan, _CHOLESKY, block, b, view, with_rcond)
    return x, None, *others, None


def gesv(plan: Plan, block: jax.Array, b: jax.Array, view: ArgSpec, with_rcond: bool) -> tuple:
    return *_solve(plan, _LU, block, b, view, with_rcond), None


def _solve(
    plan: Plan, method: _Method, block: jax.Array, b: jax.Array, view: ArgSpec, with_rcond: bool
) -> tuple:
    """x, rcond or None, and the status."""

    def in_full(block: jax.Array, b: jax.Array) -> tuple:
        x, *_, estimate, status, _ = method.in_full(plan, block, b, view, with_rcond=with_rcond)
        return x, estimate, status

    def attempt(block: jax.Array, b: jax.Array) -> tuple:
        x, estimate, is_done = _refined(plan, method, block, b, with_rcond)
        is_done &= agreed_status(plan, jnp.int32(0), b, view) == 0
        return cond(is_done, lambda *_: (x, estimate, jnp.int32(0)), in_full, block, b)

    block, b = block.astype(plan.dtype), b.astype(plan.dtype)
    # For many columns, the residuals would cost more than the factor saves.
    if b.size == 0 or view.column_count > MOST_NARROW:
        return in_full(block, b)
    solve = jax.custom_jvp(plan.opaque(attempt))
    solve.defjvp(
        standard_promotion()(lambda primals, tangents: jax.jvp(in_full, primals, tangents))
    )
    return solve(block, b)


class _Iterate(NamedTuple):
    x: jax.Array
    r: jax.Array
    excess: jax.Array  # the worst residual over its limit
    steps: jax.Array


def _refined(
    plan: Plan, method: _Method, block: jax.Array, b: jax.Array, with_rcond: bool
) -> tuple[jax.Array, Any, jax.Array]:
    """x, rcond, and whether the residual is at rounding level. It scales A and each b to O(1).

    That must hold in the norm and in each row, or one huge entry would excuse all the other rows.
    """
    axes, size, limits = plan.axes, plan.layout.size, jnp.finfo(plan.dtype)
    weights = jnp.concatenate([jnp.ones((1, size)), probes(size, _PROBES)]).astype(limits.dtype)
    low = dataclasses.replace(
        plan, dtype=np.dtype("complex64" if plan.dtype.kind == "c" else "float32")
    )
    surveyed = survey(block, axes)
    shard = method.factor(
        low, (block * surveyed.scale).astype(low.dtype), verified=False, with_norm=with_rcond
    )
    root, of_b = jnp.sqrt(surveyed.scale), _exponents(b)
    b = ldexp(b, -of_b)
    # A probe shows under 1 / s of a row's terms about once in s, and every row must pass.
    worst_shortfall = b.size ** (1 / _PROBES)

    def multiply(x: jax.Array) -> jax.Array:
        """Half of the scale goes to each side, so that no product leaves the range."""
        if plan.matrix.transposed:
            return psum(matmul(own_rows((x * root).T, axes).T, block), axes) * root
        return whole_rows(matmul(block, (x * root).T), size, axes).T * root

    @low.opaque
    def correction(shard: LocalFactor, r: jax.Array) -> jax.Array:
        return verified(System(low, shard, len(r), replicated=True), method.operator, r)[0]

    def step(state: _Iterate) -> _Iterate:
        of_r = _exponents(state.r)
        found = correction(shard, ldexp(state.r, -of_r).astype(low.dtype))
        x = state.x + ldexp(found.astype(plan.dtype), of_r)
        # With scattered signs, a product shows the size of the terms in each row.
        products = multiply((weights[:, None] * x).reshape(-1, size)).reshape(-1, *x.shape)
        r, terms = b - products[0], largest_part(products).max(0)
        in_all = limits.eps * surveyed.norm * verify.norms(x) + limits.tiny
        in_rows = typical_rounding(size, plan.dtype) * worst_shortfall * terms + limits.tiny
        excess = verify.excess_of(verify.norms(r), in_all)
        excess = pmax(jnp.maximum(excess, verify.excess_of(largest_part(r), in_rows)), axes)
        has_stalled = (excess > _SLOWEST_GAIN * state.excess) | jnp.isinf(excess)
        return _Iterate(x, r, excess, jnp.where(has_stalled, _MOST_STEPS, state.steps + 1))

    # XLA's products miss subnormal entries, which count beside a tiny largest one.
    may_start = (shard.status == 0) & (surveyed.scale < limits.eps / limits.tiny)
    if method is _CHOLESKY:  # the screen of the 32-bit copy allows more than that of the input
        may_start &= surveyed.asymmetry <= asymmetry_in_64_bits(size) * surveyed.norm
    first = _Iterate(
        jnp.zeros_like(b),
        b,
        jnp.full_like(root, jnp.inf),
        jnp.where(may_start, 0, _MOST_STEPS).astype(jnp.int32),
    )
    with stage("refinement"):
        last = while_loop(
            lambda state: (state.steps < _MOST_STEPS) & (state.excess > 1), step, first
        )
    x = ldexp(last.x, of_b - surveyed.largest_exponent)
    is_done, estimate = (last.excess <= 1) & jnp.isfinite(x).all(), None
    if with_rcond:  # near the factor's own eps, it is that of another matrix
        estimate = rcond(low, shard, method.operator)[0].astype(limits.dtype)
        is_done &= estimate > jnp.finfo(low.dtype).eps / size**0.5
    return x, estimate, pmin(is_done.astype(jnp.int32), axes) > 0


def _exponents(vectors: jax.Array) -> jax.Array:
    return exponent(largest_part(vectors).max(1, keepdims=True))
