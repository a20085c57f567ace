"""The Cholesky factor, and all that follows from it."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from jaxmg._backends.protocol import SolvesAtOnce
from jaxmg._checks import residuals as verify
from jaxmg._checks.screen import Survey
from jaxmg._core.collectives import psum
from jaxmg._core.no_derivative import no_derivative
from jaxmg._core.numerics import extremes, standard_promotion
from jaxmg._core.scaling import Scaling, exponent, ldexp, power_for, rescaled
from jaxmg._core.slicing import pad_to
from jaxmg._core.status import Status, first_failure, flag, if_ok, nan_unless_ok
from jaxmg._core.varying import vary, varying_axes
from jaxmg._drivers.condition import rcond
from jaxmg._drivers.factor import LocalFactor, factorise, no_tangent, rows_of_a
from jaxmg._drivers.matmul import Use, product_of_rows
from jaxmg._drivers.products import past_diagonal, times, transposed, without_padding
from jaxmg._drivers.rhs import on_rows
from jaxmg._drivers.solve import Operator, System, solve, solve_rows, verdict_on_factor
from jaxmg._kernels.dense import Triangle
from jaxmg._kernels.moves import copied
from jaxmg._matrix.redistribute import flatten, transpose, undistribute
from jaxmg._planning.arg_spec import ArgSpec
from jaxmg._planning.cost_model import Costs, Footprint, Routine, Speed, Traffic
from jaxmg._planning.memory_model import columns_of_panels
from jaxmg._planning.plan import Plan
from jaxmg._planning.time_model import SOLVE_IN_CUSOLVERMG, SOLVE_ON_GPUS, TRIANGLE

_TRAFFIC = Traffic(TRIANGLE, TRIANGLE, goes_ahead=True)
_SPEED = Speed(
    1 / 3, Costs(9, 1.0, 2.5e6), SOLVE_ON_GPUS, {"cusolvermg": SOLVE_IN_CUSOLVERMG}, _TRAFFIC
)
_OF_FACTOR = Footprint({"xla": 1.1, "cusolvermg": 1.15, "local": 4.2}, columns_of_panels)
_OF_INVERSE = Footprint(
    {"xla": 3.1, "cusolvermg": 3.2, "local": 5.2},
    columns_of_panels,
    more_on_a_grid=1,
    more_without_reuse=1,
    more_if_padded=1,
)
_ADVICE = "To solve A x = b, use potrs(a, b)."
POTRF = Routine("potrf", "potrf", _SPEED, _OF_FACTOR, 6.5, if_given_b=_ADVICE)
POTRS = Routine("potrs", "potrf", _SPEED, _OF_FACTOR, 3.5, takes_b=True)
POTRI = Routine("potri", "potrf", _SPEED, _OF_INVERSE, 3, if_given_b=_ADVICE)


def potrf(plan: Plan, block: jax.Array, copy: bool) -> tuple:
    return factor_of(plan, block, copy, verified=True, with_norm=True).fields


def potrs(
    plan: Plan,
    block: jax.Array,
    b: jax.Array,
    view: ArgSpec,
    copy: bool = False,
    with_logdet: bool = False,
    with_rcond: bool = False,
) -> tuple:
    shard = factor_of(plan, block, copy, with_logdet, with_rcond)  # x is verified anyway
    x, status = solve(plan, shard, b, A, view, plan.dtype)
    value = logdet(plan, shard._replace(status=status))[0] if with_logdet else None
    estimate = rcond(plan, shard._replace(status=status), A)[0] if with_rcond else None
    return x, value, estimate, status, shard.packed


def potri(plan: Plan, block: jax.Array, copy: bool) -> tuple:
    """In one program, so that a batch holds one factor at a time."""
    return inverse(plan, factor_of(plan, block, copy, verified=True))[::-1]


def factor_of(
    plan: Plan, block: jax.Array, copy: bool, verified: bool, with_norm: bool = False
) -> LocalFactor:
    """``copy`` spares ``block``. XLA would do so where needed, but on CPUs more slowly."""
    axes, shape = plan.axes, plan.distribution.packed_shape
    is_copied_anyway = plan.matrix.transposed or block.shape != shape

    def compute(block: jax.Array, surveyed: Survey, screened: jax.Array) -> LocalFactor:
        largest = surveyed.largest_exponent
        power = power_for(largest, jnp.zeros_like(largest), plan.dtype)  # Cholesky has no growth
        if jnp.iscomplexobj(block) and not plan.matrix.transposed:
            block = block.conj()  # a row of a Hermitian matrix is the conjugate of a column
        elif copy and axes and not is_copied_anyway:
            block = copied(block)
        # A zero fails at the first pivot, and a library may have to see no bad data at all. This
        # also makes XLA finish the survey before it works in place.
        if not plan.module.TAKES_NON_FINITE:
            block = jnp.where(screened == 0, block, 0)
        elif block.size:
            spoilt_row = jnp.where(screened == 0, len(block), 0)  # one past the end is dropped
            block = block.at[spoilt_row, 0].set(0, mode="drop")
        block = rescaled(pad_to(block, shape), power)
        factor, info = plan.module.potrf(block, plan.distribution)

        least_root, greatest_root = extremes(factor.diagonal().real)
        overflowed = ~(greatest_root < jnp.inf)
        status = first_failure(info, flag(overflowed, Status.VERIFICATION_FAILED))
        scaling = Scaling(power, largest + power, 2 * exponent(least_root))
        return LocalFactor(factor.packed, status, surveyed, scaling)

    verdict = functools.partial(verdict_on_factor, plan, A) if verified else None
    return factorise(plan, block, compute, verdict, True, with_norm)


def _invert_a(system: System, x: jax.Array, adjoint: bool) -> jax.Array:
    if isinstance(backend := system.plan.module, SolvesAtOnce):
        return system.in_blocks(backend.potrs, x)
    return system.substitute(x, Triangle(lower=True), Triangle(lower=True, adjoint=True))


def _invert_l(system: System, x: jax.Array, adjoint: bool) -> jax.Array:
    return system.substitute(x, Triangle(lower=True, adjoint=adjoint))


def _rows_of_l(plan: Plan, shard: LocalFactor) -> jax.Array:
    return _lower(plan, False, shard)


A = Operator(_invert_a, hermitian=True)
L = Operator(_invert_l, _rows_of_l, is_root=True)


def logdet(plan: Plan, shard: LocalFactor) -> tuple[jax.Array]:
    return (_logdet(plan, shard),)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _logdet(plan: Plan, shard: LocalFactor) -> jax.Array:
    diagonal = plan.unpack(no_derivative(shard.packed)).diagonal()
    roots = ldexp(diagonal.real, -shard.scaling.of_root.power)
    return nan_unless_ok(shard.status, 2 * jnp.log(roots).sum())


@_logdet.defjvp
@standard_promotion()
def _(plan: Plan, primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    """d log det A = tr(A^-1 dA)"""
    value, da = _logdet(plan, *primals), rows_of_a(plan, *tangents)
    trace = psum((_inverse(plan, *primals)[0].conj() * da).real.sum(), plan.axes)
    return value, vary(trace, varying_axes(value))


def lower(plan: Plan, shard: LocalFactor) -> tuple[jax.Array]:
    return (_lower(plan, plan.matrix.transposed, shard),)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _lower(plan: Plan, by_columns: bool, shard: LocalFactor) -> jax.Array:
    layout, axes = plan.layout, plan.axes

    def unpack(packed: jax.Array, status: jax.Array, power: jax.Array) -> jax.Array:
        past, factor = past_diagonal(layout.block, layout.size, axes), plan.unpack(packed)
        if by_columns:
            block = jnp.where(past >= 0, undistribute(factor), 0)
        else:
            rows = transpose(flatten(factor).local, layout, layout.blocks, axes)
            block = jnp.where(past <= 0, rows, 0)
        return nan_unless_ok(status, ldexp(block, -power))

    return plan.opaque(unpack)(shard.packed, shard.status, shard.scaling.of_root.power)


@_lower.defjvp
@standard_promotion()
def _(plan: Plan, by_columns: bool, primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    """dL = L Phi(L^-1 dA L^-H), where Phi takes the lower triangle with half its diagonal."""
    [shard], size, axes = primals, plan.layout.size, plan.axes
    half = solve_rows(plan, shard, rows_of_a(plan, *tangents), L)
    both = solve_rows(plan, shard, transposed(half, size, axes).conj(), L)
    phi = both * (1 - jnp.sign(past_diagonal(len(both), size, axes))).astype(both.dtype) / 2
    dl = times(_rows_of_l(plan, shard), phi, axes)
    return _lower(plan, by_columns, shard), transposed(dl, size, axes) if by_columns else dl


def multiply(
    plan: Plan, shard: LocalFactor, b: jax.Array, view: ArgSpec, dtype: Any, adjoint: bool
) -> tuple:
    """L b or L^H b, and the status."""
    size, square = plan.layout.size, Use((plan.layout.size,) * 2)

    def product(rows: jax.Array) -> tuple[jax.Array, ...]:
        uses = square.H if adjoint else square, Use((size, view.column_count))
        return product_of_rows(plan, _rows_of_l(plan, shard), rows, *uses)[::-1]

    return on_rows(plan, product, shard.status, b.astype(dtype), view)


def inverse(plan: Plan, shard: LocalFactor) -> tuple[jax.Array, jax.Array]:
    rows, status = _inverse(plan, shard)
    return rows.conj() if plan.matrix.transposed else rows, status


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _inverse(plan: Plan, shard: LocalFactor) -> tuple[jax.Array, jax.Array]:
    layout, axes = plan.layout, plan.axes

    def invert(shard: LocalFactor) -> tuple[jax.Array, jax.Array]:
        power = shard.scaling.power_for_inverse(plan.dtype)
        factor = plan.unpack(rescaled(shard.packed, power // 2))
        skip = functools.partial(jax.tree.map, jnp.zeros_like)
        columns = undistribute(if_ok(shard.status, plan.module.potri, skip, factor))
        rows = transpose(columns, layout.blocks, layout.blocks, axes)
        past = past_diagonal(layout.block, layout.size, axes)
        rows = jnp.where(past < 0, rows, jnp.where(past > 0, columns.conj(), rows.real))
        rows = rescaled(without_padding(rows, layout.size, axes), shard.scaling.power + power)
        verdict = verify.verdict(verify.inverse(shard.survey, rows, axes))
        status = first_failure(shard.status, verdict)
        return nan_unless_ok(status, rows), status

    return plan.opaque(invert)(shard)


@functools.partial(_inverse.defjvp, symbolic_zeros=True)
@standard_promotion()
def _(plan: Plan, primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    """d(A^-1) = -A^-1 dA A^-1"""
    rows, status = _inverse(plan, *primals)
    right = times(rows_of_a(plan, *tangents), rows, plan.axes)
    return (rows, status), (-times(rows, right, plan.axes), no_tangent(status))
