"""The LU factor, and all that follows from it."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxmg._backends import cusolvermg
from jaxmg._collectives import psum
from jaxmg._dense import Triangle
from jaxmg._forms import Form
from jaxmg._kernels.moves import swaps_to_permutation
from jaxmg._no_derivative import no_derivative
from jaxmg._numerics import standard_promotion
from jaxmg._plan import Plan
from jaxmg._redistribute import transpose
from jaxmg._routines.products import past_diagonal
from jaxmg._routines.shard import Shard, diagonal, factorise, rows_of_a
from jaxmg._routines.solve import Operator, System, solve, solve_rows, with_verdict
from jaxmg._screen import survey
from jaxmg._status import Status, first_failure, flag, if_ok, nan_unless_ok
from jaxmg._strips import indices, pad_to
from jaxmg._varying import vary, varying_axes

_L, _U = Triangle(lower=True, unit_diagonal=True), Triangle(lower=False)


class Pivots(NamedTuple):
    swaps: jax.Array  # row i was swapped with row swaps[i], in turn
    permutation: jax.Array  # what those swaps come to: P A = A[permutation]


def getrf(plan: Plan, block: jax.Array) -> tuple:
    return _factor(plan, block, verified=True).fields


def gesv(plan: Plan, block: jax.Array, b: jax.Array, form: Form) -> tuple:
    shard = _factor(plan, block, verified=False)  # x is verified
    return *solve(plan, shard, b, A, form, plan.dtype), shard.packed


def _factor(plan: Plan, block: jax.Array, verified: bool) -> Shard:
    layout, axes = plan.layout, plan.axes
    shape = layout.capacity, layout.size

    def eliminate(block: jax.Array) -> tuple[jax.Array, ...]:
        if plan.matrix.transposed:
            return plan.module.getrf(pad_to(block, shape), layout, axes)
        # Factoring A^T would spare this exchange, but would pivot on columns.
        return plan.module.getrf(transpose(block, layout.blocks, layout, axes), layout, axes)

    def skip(_: jax.Array) -> tuple[jax.Array, ...]:
        return jnp.zeros(shape, plan.dtype), indices(layout.size), jnp.int32(0)

    def factorisation(block: jax.Array) -> Shard:
        surveyed = survey(block, axes, plan.matrix.transposed)
        screened = surveyed.status(hermitian=False)
        packed, swaps, info = if_ok(screened, eliminate, skip, block)
        # The reciprocal of a pivot near overflow is subnormal, and XLA flushes that to zero.
        in_range = jnp.abs(diagonal(plan, packed)) < 0.5 / jnp.finfo(plan.dtype).tiny
        status = first_failure(screened, info, flag(~in_range.all(), Status.VERIFICATION_FAILED))
        shard = Shard(packed, status, surveyed, Pivots(swaps, swaps_to_permutation(swaps)))
        return with_verdict(plan, shard, A) if verified else shard

    return factorise(plan, factorisation, block, hermitian=False)


def _invert(system: System, x: jax.Array, adjoint: bool) -> jax.Array:
    swaps, permutation = system.shard.pivots
    if adjoint:  # A^H = U^H L^H P
        x = system.substitute(x, _U._replace(adjoint=True), _L._replace(adjoint=True))
        return x[:, jnp.argsort(permutation)]
    if system.plan.backend == "cusolvermg":
        return system.in_blocks(cusolvermg.getrs, x, swaps)
    return system.substitute(x[:, permutation], _L, _U)


A = Operator(_invert)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _slogdet(plan: Plan, shard: Shard) -> tuple[jax.Array, jax.Array]:
    u = diagonal(plan, no_derivative(shard.packed))
    phase = jnp.sign(jnp.where(shard.pivots.swaps == indices(len(u)), u, -u)).prod()
    # The second sign removes the rounding that N factors leave in the magnitude.
    sign, logarithm = jnp.sign(phase), jnp.log(jnp.abs(u)).sum()
    return nan_unless_ok(shard.status, sign), nan_unless_ok(shard.status, logarithm)


@_slogdet.defjvp
@standard_promotion()
def _(plan: Plan, primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    """d log det A = tr(A^-1 dA). Its imaginary part turns the phase."""
    [shard], da = primals, rows_of_a(plan, *tangents)
    (sign, logarithm), varying = _slogdet(plan, shard), varying_axes(shard)
    identity = (past_diagonal(len(da), plan.layout.size, plan.axes) == 0).astype(da.dtype)
    inverse_transposed = solve_rows(plan, shard, vary(identity, varying), A.T)
    trace = vary(psum((inverse_transposed * da).sum(), plan.axes), varying)
    return (sign, logarithm), (sign * (trace - trace.real), trace.real)


def slogdet(plan: Plan, shard: Shard) -> tuple[jax.Array, jax.Array]:
    return _slogdet(plan, shard)
