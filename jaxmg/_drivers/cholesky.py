"""The Cholesky factor, and all that follows from it."""

import functools

import jax.numpy as jnp
from jax import Array

from jaxmg._algorithms.triangular import LOWER, LOWER_ADJOINT
from jaxmg._checks import residuals
from jaxmg._checks.fingerprint import Fingerprint
from jaxmg._checks.screen import Screened
from jaxmg._core.numerics import extremes
from jaxmg._core.scaling import Scaling, exponent, ldexp, power_for, rescaled
from jaxmg._core.status import Status, first_failure, flag, if_ok, nan_unless_ok
from jaxmg._core.workarounds.schedule import after
from jaxmg._drivers.driver import Changes, Outcome, Screen, driver
from jaxmg._drivers.factor import (
    LocalFactor,
    as_columns,
    matrix_of,
    norm_and_status,
    symmetrised,
    tangent_of_factor,
)
from jaxmg._drivers.matmul import product
from jaxmg._drivers.solve import Solver, inverse_times, rcond, solve, solves_a_probe, times_rhs
from jaxmg._kernels.moves import copied
from jaxmg._matrix import DistMatrix
from jaxmg._matrix.matrix import hermitian_from, lower_half
from jaxmg._matrix.redistribute import redistribute
from jaxmg._planning import Costs, Footprint, Plan, Routine, Speed, Traffic
from jaxmg._planning.memory_model import columns_of_panels
from jaxmg._planning.time_model import SOLVE_IN_LIBRARIES, SOLVE_ON_GPUS, TRIANGLE

_TRAFFIC = Traffic(TRIANGLE, TRIANGLE, goes_ahead=True)
_SPEED = Speed(1 / 3, Costs(9, 1.0, 2.5e6), SOLVE_ON_GPUS, SOLVE_IN_LIBRARIES, _TRAFFIC)
_OF_FACTOR = Footprint({"xla": 1.1, "cusolvermg": 1.15, "local": 4.2}, columns_of_panels)
_OF_INVERSE = Footprint(
    {"xla": 3.1, "cusolvermg": 3.2, "local": 5.2},
    columns_of_panels,
    more_on_a_grid=1,
    more_without_reuse=1,
    more_if_padded=1,
)
_ADVICE = "To solve A x = b, use potrs(a, b)."
POTRF = Routine("potrf", "potrf", _SPEED, _OF_FACTOR, 5.5, if_given_b=_ADVICE)
POTRS = Routine("potrs", "potrf", _SPEED, _OF_FACTOR, 3.5, takes_b=True)
POTRI = Routine("potri", "potrf", _SPEED, _OF_INVERSE, 2, if_given_b=_ADVICE)


def _power(plan: Plan, of_a: Fingerprint) -> Array:
    """The entries do not grow, so only a tiny matrix needs scaling."""
    return power_for(of_a.largest_exponent, jnp.int32(0), plan.dtype)


@driver(
    screen=[Screen(is_hermitian=True, power=_power)],
    check=lambda plan, _, factor, **__: solves_a_probe(plan, A, factor),
    tangent=lambda plan, factor, _, da, **__: tangent_of_factor(factor, symmetrised(plan, da)),
    donates_to="packed",
)
def potrf(plan: Plan, a: Screened, copy: bool = False, with_norm: bool = False) -> LocalFactor:
    """``copy`` spares the input. XLA would do so where needed, but on CPUs more slowly."""
    backend, storage = plan.backend, plan.storage(plan.shape)
    (norm, status), columns = norm_and_status(a, with_norm), as_columns(a.matrix)
    if a.matrix.distribution.has_whole_rows:  # the work is in place from here on
        is_copied_anyway = columns.is_conjugated or columns.local.shape != storage.packed_shape
        columns = columns.map(copied) if copy and plan.axes and not is_copied_anyway else columns
        columns = columns.map(functools.partial(after, status))
    work = redistribute(columns, backend.input_distribution(storage), triangle=True)
    work = work if backend.TAKES_NON_FINITE else work.where(status == 0)
    lower, info = backend.potrf(work.of(rescaled(work.local, a.power)), storage)

    least_root, greatest_root = extremes(lower.diagonal().real)
    status = first_failure(info, flag(~(greatest_root < jnp.inf), Status.VERIFICATION_FAILED))
    scaling = Scaling(a.power, a.fingerprint.largest_exponent + a.power, 2 * exponent(least_root))
    return LocalFactor(lower, a.matrix.distribution, status, a.fingerprint, scaling, (), norm)


@driver(donates_to="packed")
def potrs(
    plan: Plan,
    a: DistMatrix,
    b: DistMatrix,
    copy: bool = False,
    with_logdet: bool = False,
    with_rcond: bool = False,
) -> Outcome:
    factor = potrf(plan, a, copy=copy, with_norm=with_rcond, verify=with_logdet)  # X is verified
    found = solve(plan, factor, b, A)
    factor = factor._replace(status=found.status)
    return found._replace(
        logdet=logdet(plan, factor) if with_logdet else None,
        rcond=rcond(plan, factor, A) if with_rcond else None,
        packed=factor.packed,
    )


@driver(donates_to="x")
def potri(plan: Plan, a: DistMatrix, copy: bool) -> Outcome:
    """In one program, so that a batch holds one factor at a time."""
    return inverse(plan, potrf(plan, a, copy=copy))


def _invert_l(plan: Plan, factor: LocalFactor, b: DistMatrix, adjoint: bool) -> DistMatrix:
    return plan.backend.substitute(factor.packed, b, [LOWER_ADJOINT if adjoint else LOWER])


def _l(plan: Plan, factor: LocalFactor) -> DistMatrix:
    return lower(plan, factor).x


A: Solver = Solver(
    lambda plan, factor, b, _: plan.backend.potrs(factor.packed, b), is_hermitian=True
)
L = Solver(_invert_l, _l, is_root=True)


def _d_logdet(plan: Plan, _: Array, factor: LocalFactor, d_factor: LocalFactor) -> Array:
    """d log det A = tr(A^-1 dA)"""
    return (inverse(plan, factor).x.conj() * matrix_of(d_factor)).sum().real


@driver(tangent=_d_logdet)
def logdet(plan: Plan, factor: LocalFactor) -> Array:
    roots = ldexp(factor.packed.diagonal().real, -factor.scaling.of_root.power)
    return nan_unless_ok(factor.status, 2 * jnp.log(roots).sum())


def _d_lower(plan: Plan, found: Outcome, factor: LocalFactor, d_factor: LocalFactor) -> Changes:
    """dL = L Phi(L^-1 dA L^-H), where Phi takes the lower triangle with half its diagonal."""
    half = inverse_times(plan, factor, matrix_of(d_factor), L)
    return {"x": found.x @ lower_half(inverse_times(plan, factor, half.H, L))}


@driver(results=["x"], tangent=_d_lower)
def lower(plan: Plan, factor: LocalFactor) -> Outcome:
    triangle = factor.packed.to(factor.given).tril()
    return Outcome(triangle.ldexp(-factor.scaling.of_root.power), factor.status)


def multiply(plan: Plan, factor: LocalFactor, b: DistMatrix, adjoint: bool) -> Outcome:
    """L B or L^H B"""

    def times(b: DistMatrix) -> Outcome:
        triangle = lower(plan, factor).x.astype(b.dtype)
        return product(plan, triangle.H if adjoint else triangle, b, target=b.distribution)

    return times_rhs(plan, times, factor.status, b)


def _d_inverse(plan: Plan, found: Outcome, _: LocalFactor, d_factor: LocalFactor) -> Changes:
    """d(A^-1) = -A^-1 dA A^-1"""
    return {"x": -(found.x @ (matrix_of(d_factor) @ found.x))}


@driver(results=["x"], tangent=_d_inverse)
def inverse(plan: Plan, factor: LocalFactor) -> Outcome:
    power = factor.scaling.power_for_inverse(plan.dtype)
    root = factor.packed.of(rescaled(factor.packed.local, power // 2))
    half = if_ok(factor.status, plan.backend.potri, lambda x: x.map(jnp.zeros_like), root)
    half = half.to(factor.given.in_columns)
    x = hermitian_from(half, "L").without_padding()
    x = x.of(rescaled(x.local, factor.scaling.power + power))
    verdict = residuals.verdict(residuals.inverse(factor.fingerprint, x))
    x = x.H if factor.given.has_whole_rows else x
    return Outcome(x.to(factor.given), first_failure(factor.status, verdict))
