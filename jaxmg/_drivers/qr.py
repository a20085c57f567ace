"""The QR factor, all that follows from it, and their derivatives."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmg._checks.columns import powers_for_columns
from jaxmg._core.scaling import scaled
from jaxmg._core.status import Status, first_failure, flag, nan_unless_ok, spoilt_unless_ok
from jaxmg._core.varying import vary, varying_axes
from jaxmg._drivers import qr_steps
from jaxmg._drivers.driver import Outcome, driver
from jaxmg._drivers.factor import matrix_of
from jaxmg._drivers.qr_steps import LocalQR
from jaxmg._drivers.solve import agreed_status, in_blocks, status_of_solution
from jaxmg._matrix import DistMatrix, MatrixFunction, Tangent
from jaxmg._matrix.matrix import lower_half, total
from jaxmg._planning import Costs, Footprint, Plan, Routine, Speed, Traffic
from jaxmg._planning.time_model import SOLVE_ON_GPUS

Matrices = tuple[DistMatrix, DistMatrix]

_SPEED = Speed(4 / 3, Costs(9, 1.5, 2.5e6), SOLVE_ON_GPUS, {}, Traffic(2, 1))
_FOOTPRINT = Footprint({"xla": 1.1, "local": 1.6}, lambda *_: 0, 1, of_short_side=1.1)
_ADVICE = "For least squares, use gels(a, b)."
GEQRF = Routine("geqrf", None, _SPEED, _FOOTPRINT, 12, if_given_b=_ADVICE)
GELS = Routine("gels", None, _SPEED, _FOOTPRINT, 1, takes_b=True, transposes_wide=True)


@driver(donates_to="packed")
def geqrf(plan: Plan, a: DistMatrix) -> LocalQR:
    if plan.is_empty:
        packed, zero = a.T.to(plan.storage(a.T.shape)), jnp.int32(0)
        unused = {"t": a.local[:0, :0], "powers": zero, "norm": zero, "lacks_rank": zero}
        return LocalQR(packed, a.distribution, status=zero, **unused)
    return qr_steps.factor(plan, a)


@driver(donates_to="packed")
def gels(plan: Plan, a: DistMatrix, b: DistMatrix) -> Outcome:
    """A wide A is the transpose of a tall one."""
    qr = geqrf(plan, a.T if a.is_wide else a)
    return solve(plan, qr, b, "T" if a.is_wide else "N")._replace(packed=qr.packed)


def solve(plan: Plan, qr: LocalQR, b: DistMatrix, trans: str) -> Outcome:
    """Least squares with the tall A, or the least norm with A^T or A^H."""

    def solution(b: DistMatrix) -> DistMatrix:
        if trans == "N":
            return _least_squares(plan, qr.astype(b.dtype), b)
        x = _least_norm(plan, qr.astype(b.dtype), b.conj() if trans == "T" else b)
        return x.conj() if trans == "T" else x

    status = first_failure(qr.status, flag(qr.lacks_rank, Status.RANK_DEFICIENT))
    rows, columns = qr.given.shape
    return on_rhs(plan, solution, status, b, columns if trans == "N" else rows)


def apply(plan: Plan, qr: LocalQR, b: DistMatrix, adjoint: bool) -> Outcome:
    """Q B or Q^H B"""
    times = functools.partial(_times_q, plan, qr.astype(b.dtype), adjoint=adjoint)
    return on_rhs(plan, times, qr.status, b, qr.short if adjoint else qr.given.rows.size)


def on_rhs(
    plan: Plan, function: MatrixFunction, status: Array, b: DistMatrix, height: int
) -> Outcome:
    """``function(b)``, which has that ``height`` and is NaN if it fails, and the first failure."""
    if plan.is_empty or 0 in b.shape:
        return Outcome(_zeros_beside(b, height), status)
    status, b = agreed_status(plan, status, b), in_blocks(plan, b)
    x = function(b)
    status = first_failure(status, status_of_solution(b, x))
    return Outcome(x.map(functools.partial(spoilt_unless_ok, status)), status)


def _zeros_beside(b: DistMatrix, height: int) -> DistMatrix:
    return DistMatrix.zeros(b.distribution.resized((height, b.columns.size)), b.dtype)


def _least_squares(plan: Plan, qr: LocalQR, b: DistMatrix) -> DistMatrix:
    of_b = powers_for_columns(b)
    _, x = _augmented(plan, qr, b.ldexp(of_b), _zeros_beside(b, qr.short))
    return x.of(scaled(x.local, x.for_rows(qr.powers[: qr.short]) - x.for_columns(of_b)))


def _least_norm(plan: Plan, qr: LocalQR, c: DistMatrix) -> DistMatrix:
    """Of A^H X = C."""
    of_c = powers_for_columns(c, qr.powers)
    c = c.of(scaled(c.values, c.for_rows(qr.powers) + c.for_columns(of_c)))
    return _augmented(plan, qr, _zeros_beside(c, qr.given.rows.size), c)[0].ldexp(-of_c)


def _augmented(plan: Plan, qr: LocalQR, b: DistMatrix, c: DistMatrix) -> Matrices:
    """R and X with R + A X = B and A^H R = C, for the scaled A, or its leading columns if wide.

    For C = 0, X is the least-squares solution; for B = 0, R is that of least norm. Since this is a
    square system, JAX's rule for a linear solve gives its derivatives, to any order.
    """
    constant = lax.stop_gradient(qr)

    def multiply(unknowns: Matrices) -> Matrices:
        (r, x), a = unknowns, matrix_of(qr).ldexp(qr.powers).select_columns(0, qr.short)
        return r + a @ x, (a.H @ r).to(x.distribution)

    def invert(_: Callable, given: Matrices) -> Matrices:
        b, c = given
        h = qr_steps.solve_r(plan, c, constant, adjoint=True).x
        y = qr_steps.times_q(plan, b, constant, adjoint=True).x - h
        return b - qr_steps.times_q(plan, y, constant).x, qr_steps.solve_r(plan, y, constant).x

    def invert_transpose(_: Callable, given: Matrices) -> Matrices:
        return jax.tree.map(jnp.conj, invert(_, jax.tree.map(jnp.conj, given)))

    # JAX's rule fails if only one of the two has a tangent. This zero gives both one.
    zero = b.local[:0].sum() + c.local[:0].sum()
    given = vary((b.of(b.local + zero), c.of(c.local + zero)), varying_axes((qr, b, c)))
    return lax.custom_linear_solve(multiply, given, invert, invert_transpose)


class _Rotation(NamedTuple):
    """What the derivatives of Q and of R share."""

    q: DistMatrix
    y: DistMatrix  # dA R^-1
    c: DistMatrix  # Q^H Y
    q_dq: DistMatrix  # Q^H dQ, which is skew-Hermitian, and C below its diagonal

    @classmethod
    def of(cls, plan: Plan, qr: LocalQR, d_qr: LocalQR) -> "_Rotation":
        thin = q(plan, qr)
        y = matrix_of(d_qr).select_columns(0, qr.short) @ _least_squares(plan, qr, thin)
        c = thin.H @ y
        half = lower_half(c)
        return cls(thin, y, c, half - half.H)

    @property
    def dq(self) -> DistMatrix:
        return self.y + self.q @ (self.q_dq - self.c)


def _leading_columns_of_q(plan: Plan, qr: LocalQR, count: int) -> DistMatrix:
    if plan.is_empty:
        return DistMatrix.identity(qr.given.resized((qr.given.rows.size, count)), plan.dtype)
    identity = DistMatrix.identity(qr.given.resized((count, count)).in_rows, qr.t.dtype)
    return qr_steps.times_q(plan, identity, qr, is_upper=True, like=qr.given).x


@driver(
    tangent=lambda plan, thin, qr, d_qr: None if plan.is_empty else _Rotation.of(plan, qr, d_qr).dq
)
def q(plan: Plan, qr: LocalQR) -> DistMatrix:
    return _leading_columns_of_q(plan, qr, qr.short)


def _d_square_q(plan: Plan, _: DistMatrix, qr: LocalQR, d_qr: LocalQR) -> Tangent:
    """A product of K reflectors is fixed by its first K columns, the thin Q.

    With E for those of the identity, it is I - D G^H for D = E - Q and G = D (E^H D)^-1. That
    inverse is NaN if QR skipped a reflection, in a column that was zero below the diagonal. There
    the square Q jumps.
    """
    if plan.is_empty:
        return None
    rotation = _Rotation.of(plan, qr, d_qr)
    e, dq = DistMatrix.identity(rotation.q.distribution, qr.t.dtype), rotation.dq
    d = e - rotation.q
    top = e.H @ d
    identity = DistMatrix.identity(top.distribution, top.dtype)
    inverse = _least_squares(plan, qr_steps.factor(plan, top), identity)
    g = d @ inverse
    dg = (g @ (e.H @ dq) - dq) @ inverse
    return dq @ g.H - d @ dg.H


@driver(tangent=_d_square_q)
def square_q(plan: Plan, qr: LocalQR) -> DistMatrix:
    return _leading_columns_of_q(plan, qr, qr.given.rows.size)


def _d_r(plan: Plan, found: DistMatrix, qr: LocalQR, d_qr: LocalQR, height: int) -> Tangent:
    """dR = Q^H dA - (Q^H dQ) R"""
    if plan.is_empty:
        return None
    rotation = _Rotation.of(plan, qr, d_qr)
    upper = found if height == qr.short else r(plan, qr, height=qr.short)
    dr = (rotation.q.H @ matrix_of(d_qr) - rotation.q_dq @ upper).triu()
    if height == qr.short:
        return dr
    return DistMatrix.identity(qr.given.resized((height, qr.short)), dr.dtype) @ dr


@driver(tangent=_d_r)
def r(plan: Plan, qr: LocalQR, height: int) -> DistMatrix:
    """With zeros down to that ``height``."""
    target = qr.given.resized((height, qr.given.columns.size))
    if plan.is_empty:
        return DistMatrix.zeros(target, plan.dtype)
    return qr_steps.upper(qr, height).to(target).map(functools.partial(nan_unless_ok, qr.status))


def _d_times_q(
    plan: Plan,
    _: DistMatrix,
    qr: LocalQR,
    b: DistMatrix,
    d_qr: LocalQR | None,
    db: Tangent,
    adjoint: bool,
) -> DistMatrix:
    thin, dq = db and q(plan, qr), d_qr and _Rotation.of(plan, qr, d_qr).dq
    return total((m.H if adjoint else m) @ x for m, x in ((thin, db), (dq, b)) if m and x)


@driver(tangent=_d_times_q)
def _times_q(plan: Plan, qr: LocalQR, b: DistMatrix, adjoint: bool) -> DistMatrix:
    return qr_steps.times_q(plan, b, qr, adjoint=adjoint).x
