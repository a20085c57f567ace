"""The QR factor, all that follows from it, and their derivatives."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero

from jaxmg._checks.screen import screen_finite
from jaxmg._core.collectives import pmax
from jaxmg._core.numerics import standard_promotion
from jaxmg._core.scaling import exponents_of, ldexp, scaled
from jaxmg._core.slicing import pad_to
from jaxmg._core.status import Status, first_failure, flag, nan_unless_ok, spoilt_unless_ok
from jaxmg._core.varying import vary, varying_axes
from jaxmg._drivers import qr_steps
from jaxmg._drivers.factor import no_tangent
from jaxmg._drivers.products import adjoint_times, own_entries, past_diagonal, times, transposed
from jaxmg._drivers.qr_steps import QR
from jaxmg._drivers.rectangular import RectangularPlan, block_from, rows_from
from jaxmg._drivers.solve import agreed_status
from jaxmg._planning.arg_spec import ArgSpec
from jaxmg._planning.cost_model import Costs, Footprint, Routine, Speed, Traffic
from jaxmg._planning.plan import Plan
from jaxmg._planning.time_model import SOLVE_ON_GPUS

_SPEED = Speed(4 / 3, Costs(9, 1.5, 2.5e6), SOLVE_ON_GPUS, {}, Traffic(2, 1))
_FOOTPRINT = Footprint({"xla": 1.1, "local": 1.6}, lambda *_: 0, 1, of_short_side=1.1)
GEQRF = Routine(
    "geqrf", None, _SPEED, _FOOTPRINT, 17, if_given_b="For least squares, use gels(a, b)."
)
GELS = Routine("gels", None, _SPEED, _FOOTPRINT, 1, takes_b=True)


def geqrf(plan: RectangularPlan, block: jax.Array) -> tuple:
    """As a `QRFactor` keeps them."""
    packed, status, *extras = factor_of(plan, block)
    return status, tuple(extras), packed


def gels(
    plan: RectangularPlan, block: jax.Array, b: jax.Array, views: tuple[ArgSpec, ArgSpec]
) -> tuple:
    qr = factor_of(plan, block)
    return *solve(plan, qr, b, views, "T" if plan.is_flipped else "N"), qr.packed


def factor_of(plan: RectangularPlan, block: jax.Array) -> QR:
    if plan.layout.size == 0:
        none = block.astype(plan.dtype)
        return QR(none, jnp.int32(0), none[:0, :0], *(jnp.int32(0),) * 3)
    return _factor(plan, plan.matrix.transposed != plan.is_flipped, block.astype(plan.dtype))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _factor(plan: RectangularPlan, by_columns: bool, block: jax.Array) -> QR:
    return plan.opaque(lambda block: qr_steps.factor(plan, block, by_columns))(block)


@functools.partial(_factor.defjvp, symbolic_zeros=True)
@standard_promotion()
def _(plan: RectangularPlan, by_columns: bool, primals: tuple, tangents: tuple) -> tuple[QR, QR]:
    qr, [da] = _factor(plan, by_columns, *primals), tangents
    if by_columns:
        da = transposed(da, plan.shape[1], plan.axes)
    return qr, no_tangent(qr)._replace(packed=pad_to(da, qr.packed.shape))


def _rows_of_a(plan: RectangularPlan, qr: QR) -> jax.Array:
    """An array that has the tangent of this device's rows of A, though not their value."""
    return qr.packed[: plan.layout.block, : plan.shape[1]]


def _step(plan: RectangularPlan, step: Callable[..., Any], qr: QR, b: jax.Array, *how: bool) -> Any:
    """A step of `qr_steps`, which gives NaN if it or the factor has failed."""

    def checked(qr: QR, b: jax.Array) -> jax.Array:
        status, x = step(plan, qr, b, *how)
        is_singular = qr.lacks_rank & (step is qr_steps.solve_r)
        return nan_unless_ok(first_failure(qr.status, status, jnp.int32(is_singular)), x)

    return plan.opaque(checked)(qr, b)


def _augmented(plan: RectangularPlan, qr: QR, b: jax.Array, c: jax.Array) -> tuple[jax.Array, ...]:
    """r and x with r + A x = b and A^H r = c, for the scaled A, or its leading columns if wide.

    For c = 0, x is the least-squares solution; for b = 0, r is that of least norm. Since this is a
    square system, JAX's rule for a linear solve gives its derivatives, to any order.
    """
    constant, axes = lax.stop_gradient(qr), plan.axes

    def multiply(unknowns: tuple) -> tuple:
        (r, x), a = unknowns, scaled(_rows_of_a(plan, qr), qr.powers)[:, : plan.short]
        return r + times(a, x, axes), adjoint_times(a, r, axes)

    def invert(_: Any, given: tuple) -> tuple:
        b, c = given
        h = _step(plan, qr_steps.solve_r, constant, c, True)
        y = _step(plan, qr_steps.times_q, constant, b, True) - h
        r = b - _step(plan, qr_steps.times_q, constant, y, False)
        return r, _step(plan, qr_steps.solve_r, constant, y, False)

    def invert_transpose(_: Any, given: tuple) -> tuple:
        return jax.tree.map(jnp.conj, invert(_, jax.tree.map(jnp.conj, given)))

    # JAX's rule fails if only one of the two has a tangent. This zero gives both one.
    zero = b[:0].sum() + c[:0].sum()
    given = vary((b + zero, c + zero), varying_axes((qr, b, c)))
    return lax.custom_linear_solve(multiply, given, invert, invert_transpose)


def _least_squares(plan: RectangularPlan, qr: QR, b: jax.Array) -> jax.Array:
    of_a, of_b = own_entries(qr.powers[: plan.short], plan.axes), powers_for_columns(plan, b)
    x = _augmented(plan, qr, scaled(b, of_b), jnp.zeros((len(of_a), b.shape[1]), b.dtype))[1]
    return scaled(x, of_a - of_b)


def _least_norm(plan: RectangularPlan, qr: QR, c: jax.Array) -> jax.Array:
    """Of A^H x = c."""
    of_a = own_entries(qr.powers, plan.axes)
    of_c, zeros = (
        powers_for_columns(plan, c, of_a),
        jnp.zeros((plan.layout.block, c.shape[1]), c.dtype),
    )
    return scaled(_augmented(plan, qr, zeros, scaled(c, of_a + of_c))[0], -of_c)


def powers_for_columns(plan: Plan, rows: jax.Array, of_rows: Any = 0) -> jax.Array:
    """Those that make each column of 2^of_rows B O(1). A derivative has the square of any scale."""
    exponents, lowest = exponents_of(rows), 2 * jnp.finfo(rows.dtype).minexp
    is_zero = ldexp(lax.stop_gradient(rows), -exponents) == 0  # a plain test would miss subnormals
    largest = pmax(jnp.where(is_zero, lowest, exponents + of_rows).max(0), plan.axes)
    return jnp.where(largest > lowest, -largest, 0)


def solve(
    plan: RectangularPlan, qr: QR, b: jax.Array, views: tuple[ArgSpec, ArgSpec], trans: str
) -> tuple:
    """x and the status. ``views`` are those of b and of x."""

    def solved(b: jax.Array) -> jax.Array:
        if trans == "N":
            return _least_squares(plan, _as(qr, b), b)
        x = _least_norm(plan, _as(qr, b), b.conj() if trans == "T" else b)
        return x.conj() if trans == "T" else x

    status = first_failure(qr.status, flag(qr.lacks_rank, Status.RANK_DEFICIENT))
    return on_vectors(plan, solved, status, b, views)


def apply(
    plan: RectangularPlan, qr: QR, b: jax.Array, views: tuple[ArgSpec, ArgSpec], adjoint: bool
) -> tuple:
    return on_vectors(plan, lambda b: _times_q(plan, adjoint, _as(qr, b), b), qr.status, b, views)


def on_vectors(
    plan: RectangularPlan,
    function: Callable[[jax.Array], jax.Array],
    status: jax.Array,
    b: jax.Array,
    views: tuple[ArgSpec, ArgSpec],
) -> tuple[jax.Array, jax.Array]:
    """``function`` of the rows of ``b``, which gives NaN if it fails, and the first failure."""
    of_b, of_x = views
    assert of_x.shape is not None
    b = b.astype(jnp.result_type(b, plan.dtype))
    if plan.layout.size == 0 or b.size == 0:
        rows = jnp.zeros((plan.layout.resized(of_x.shape[0]).block, of_x.shape[1]), b.dtype)
        return rows.T if of_x.transposed else rows, status
    status, rows = agreed_status(plan, status, b, of_b), rows_from(plan, b, of_b)
    x = function(rows)
    given, found = (screen_finite(lax.stop_gradient(v), plan.axes) for v in (rows, x))
    status = first_failure(status, given, flag(found != 0, Status.VERIFICATION_FAILED))
    return block_from(plan, spoilt_unless_ok(status, x), of_x), status


def _as(qr: QR, b: jax.Array) -> QR:
    """Right-hand sides may have a wider type than their factor."""
    return qr._replace(packed=qr.packed.astype(b.dtype), t=qr.t.astype(b.dtype))


def q(plan: RectangularPlan, qr: QR, view: ArgSpec) -> tuple[jax.Array]:
    is_empty = plan.layout.size == 0
    return (
        jnp.zeros(view.shape, plan.dtype) if is_empty else block_from(plan, _q(plan, qr), view),
    )


def r(plan: RectangularPlan, qr: QR, view: ArgSpec) -> tuple[jax.Array]:
    is_empty = plan.layout.size == 0
    return (
        jnp.zeros(view.shape, plan.dtype)
        if is_empty
        else block_from(plan, _r(plan, plan.short, qr), view),
    )


def complete_qr(plan: RectangularPlan, block: jax.Array, by_columns: bool) -> tuple:
    """This device's rows of a square Q, and of an R with the shape of the tall A."""
    qr = _factor(plan, by_columns, block)
    return _square_q(plan, qr), _r(plan, plan.shape[0], qr)


def _identity(plan: RectangularPlan, height: int, width: int, dtype: jnp.dtype) -> jax.Array:
    """This device's rows of it."""
    return (past_diagonal(plan.layout.resized(height).block, width, plan.axes) == 0).astype(dtype)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _q(plan: RectangularPlan, qr: QR) -> jax.Array:
    identity = _identity(plan, plan.short, plan.short, qr.t.dtype)
    return _step(plan, qr_steps.times_q, qr, identity, False, True)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _square_q(plan: RectangularPlan, qr: QR) -> jax.Array:
    identity = _identity(plan, plan.shape[0], plan.shape[0], qr.t.dtype)
    return _step(plan, qr_steps.times_q, qr, identity, False, True)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _r(plan: RectangularPlan, height: int, qr: QR) -> jax.Array:
    """With zeros down to that ``height``."""
    return plan.opaque(lambda qr: nan_unless_ok(qr.status, qr_steps.upper(plan, qr, height)))(qr)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _times_q(plan: RectangularPlan, adjoint: bool, qr: QR, b: jax.Array) -> jax.Array:
    return _step(plan, qr_steps.times_q, qr, b, adjoint)


def _turn(plan: RectangularPlan, qr: QR, moved: QR) -> tuple[jax.Array, ...]:
    """Q; Y = dA R^-1; C = Q^H Y; and Q^H dQ, which is skew-Hermitian and C below its diagonal."""
    axes, thin = plan.axes, _q(plan, qr)
    y = times(_rows_of_a(plan, moved)[:, : plan.short], _least_squares(plan, qr, thin), axes)
    c = adjoint_times(thin, y, axes)
    half = c * (1 - jnp.sign(past_diagonal(len(c), plan.short, axes))).astype(c.dtype) / 2
    return thin, y, c, half - transposed(half, plan.short, axes).conj()


def _change_of_q(plan: RectangularPlan, qr: QR, moved: QR) -> jax.Array:
    """dQ = Y + Q (Q^H dQ - C)"""
    thin, y, c, turn = _turn(plan, qr, moved)
    return y + times(thin, turn - c, plan.axes)


@_q.defjvp
@standard_promotion()
def _(plan: RectangularPlan, primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    return _q(plan, *primals), _change_of_q(plan, *primals, *tangents)


@_square_q.defjvp
@standard_promotion()
def _(plan: RectangularPlan, primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    """A product of K reflectors is fixed by its first K columns, the thin Q.

    With E for those of the identity, it is I - D G^H for D = E - Q and G = D (E^H D)^-1. That
    inverse is NaN if QR skipped a reflection, in a column that was zero below the diagonal. There
    the square Q jumps.
    """
    [qr], (height, width), axes = primals, plan.shape, plan.axes
    e, dq = _identity(plan, height, width, qr.t.dtype), _change_of_q(plan, qr, *tangents)
    d = e - _q(plan, qr)
    square = dataclasses.replace(plan, shape=(width, width), layout=plan.square.layout)
    of_top = _factor(square, False, adjoint_times(e, d, axes))
    inverse = _least_squares(square, of_top, _identity(plan, width, width, d.dtype))
    g = times(d, inverse, axes)
    dg = times(times(g, adjoint_times(e, dq, axes), axes) - dq, inverse, axes)
    g_h, dg_h = (transposed(x, height, axes).conj() for x in (g, dg))
    return _square_q(plan, qr), times(dq, g_h, axes) - times(d, dg_h, axes)


@_r.defjvp
@standard_promotion()
def _(plan: RectangularPlan, height: int, primals: tuple, tangents: tuple) -> tuple:
    """dR = Q^H dA - (Q^H dQ) R"""
    axes, upper = plan.axes, _r(plan, plan.short, *primals)
    thin, _, _, turn = _turn(plan, *primals, *tangents)
    dr = adjoint_times(thin, _rows_of_a(plan, *tangents), axes) - times(turn, upper, axes)
    dr = jnp.where(past_diagonal(len(upper), plan.shape[1], axes) >= 0, dr, 0)
    if height == plan.short:
        return upper, dr
    with_zeros = times(_identity(plan, height, plan.short, dr.dtype), dr, axes)
    return _r(plan, height, *primals), with_zeros


@functools.partial(_times_q.defjvp, symbolic_zeros=True)
@standard_promotion()
def _(plan: RectangularPlan, adjoint: bool, primals: tuple, tangents: tuple) -> tuple:
    (qr, b), (moved, db), product = primals, tangents, adjoint_times if adjoint else times
    terms = [] if isinstance(db, SymbolicZero) else [product(_q(plan, qr), db, plan.axes)]
    if not isinstance(moved.packed, SymbolicZero):
        terms.append(product(_change_of_q(plan, qr, moved), b, plan.axes))
    x = _times_q(plan, adjoint, qr, b)
    return x, sum(terms) if terms else no_tangent(x)
