"""Solves a 64-bit system with a 32-bit factor, or with a 64-bit one if refinement fails."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmg._algorithms.refinement import refine
from jaxmg._checks.fingerprint import fingerprint
from jaxmg._checks.screen import asymmetry_in_64_bits
from jaxmg._core.collectives import pmin
from jaxmg._core.varying import cond
from jaxmg._drivers import cholesky, lu
from jaxmg._drivers.driver import Changes, Outcome, as_opaque, driver
from jaxmg._drivers.factor import LocalFactor
from jaxmg._drivers.solve import Solver, agreed_status, as_vectors, rcond, verified_solve
from jaxmg._matrix import DistMatrix, Tangent
from jaxmg._planning import Plan
from jaxmg._planning.arg_spec import MOST_NARROW


class Method(NamedTuple):
    factorise: Callable[..., LocalFactor]
    solver: Solver
    in_full: Callable[..., Outcome]


CHOLESKY = Method(cholesky.potrf, cholesky.A, cholesky.potrs)
LU = Method(lu.getrf, lu.A, lu.gesv)


def refined_solve(
    plan: Plan, a: DistMatrix, b: DistMatrix, method: Method, with_rcond: bool
) -> Outcome:
    # For many columns, the residuals would cost more than the factor saves.
    if 0 in b.shape or b.columns.size > MOST_NARROW:
        return _in_full(plan, a, b, method, with_rcond)
    return _attempt(plan, a, b, method=method, with_rcond=with_rcond)


def _in_full(plan: Plan, a: DistMatrix, b: DistMatrix, method: Method, with_rcond: bool) -> Outcome:
    return method.in_full(plan, a, b, with_rcond=with_rcond)._replace(packed=None)


def _jvp(
    plan: Plan, a: DistMatrix, b: DistMatrix, da: Tangent, db: Tangent, **options: Any
) -> tuple[Outcome, Changes]:
    """A derivative takes the 64-bit factor."""
    tangents = da or a.map(jnp.zeros_like), db or b.map(jnp.zeros_like)
    found, changes = jax.jvp(functools.partial(_in_full, plan, **options), (a, b), tangents)
    return found, {"x": changes.x}


@driver(jvp=_jvp)
def _attempt(plan: Plan, a: DistMatrix, b: DistMatrix, method: Method, with_rcond: bool) -> Outcome:
    size, limits, of_a = plan.shape[0], jnp.finfo(plan.dtype), fingerprint(a)
    short = np.dtype("complex64" if plan.dtype.kind == "c" else "float32")
    low = dataclasses.replace(plan, dtype=short)
    rounded = (a * of_a.scale).astype(short)
    factor = method.factorise(low, rounded, with_norm=with_rcond, verify=False)
    solve_in_32_bits = as_opaque(low, functools.partial(verified_solve, low, method.solver))

    def approximate(r: Array) -> Array:
        return solve_in_32_bits(factor, as_vectors(low, r.astype(short))).x.local.astype(plan.dtype)

    # XLA's products miss subnormal entries, which count beside a tiny largest one.
    may_start = (factor.status == 0) & (of_a.scale < limits.eps / limits.tiny)
    if method.solver.is_hermitian:  # the screen of the 32-bit copy allows more than that of A
        may_start &= of_a.asymmetry <= asymmetry_in_64_bits(size) * of_a.norm
    x, is_done = refine(a, of_a, b.to(b.distribution.replicated).local, approximate, may_start)
    estimate = rcond(low, factor, method.solver).astype(limits.dtype) if with_rcond else None
    if estimate is not None:  # near the factor's own eps, it is that of another matrix
        is_done &= estimate > jnp.finfo(short).eps / size**0.5
    is_done = pmin(jnp.int32(is_done), plan.axes) > 0
    is_done &= agreed_status(plan, jnp.int32(0), b) == 0

    refined = Outcome(as_vectors(plan, x), jnp.int32(0), rcond=estimate)
    in_full = functools.partial(_in_full, plan, method=method, with_rcond=with_rcond)
    return cond(is_done, lambda *_: refined, in_full, a, b)
