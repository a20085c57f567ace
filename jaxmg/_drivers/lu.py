"""The LU factor, and all that follows from it."""

import functools

import jax
import jax.numpy as jnp

from jaxmg._algorithms.pivoting import eliminate, most_growth
from jaxmg._backends.protocol import SolvesAtOnce
from jaxmg._checks.screen import Survey, screen_finite
from jaxmg._core.collectives import psum
from jaxmg._core.no_derivative import no_derivative
from jaxmg._core.numerics import extremes, largest_part, standard_promotion
from jaxmg._core.scaling import Scaling, exponent, ldexp, power_for
from jaxmg._core.slicing import indices
from jaxmg._core.status import Status, first_failure, flag, nan_unless_ok
from jaxmg._core.varying import vary, varying_axes
from jaxmg._drivers.condition import rcond
from jaxmg._drivers.factor import LocalFactor, factorise, rows_of_a
from jaxmg._drivers.products import past_diagonal
from jaxmg._drivers.solve import Operator, System, solve, solve_rows, verdict_on_factor
from jaxmg._kernels.dense import Triangle
from jaxmg._planning.arg_spec import ArgSpec
from jaxmg._planning.cost_model import Costs, Footprint, Routine, Speed, Traffic
from jaxmg._planning.memory_model import columns_of_panels
from jaxmg._planning.plan import Plan
from jaxmg._planning.time_model import SOLVE_IN_CUSOLVERMG, SOLVE_ON_GPUS, TRIANGLE

_L, _U = Triangle(lower=True, unit_diagonal=True), Triangle(lower=False)

# L; U and the swaps; the panels
_TRAFFIC = Traffic(TRIANGLE, 2 * TRIANGLE, gathered=TRIANGLE, goes_ahead=True)
_SPEED = Speed(
    2 / 3, Costs(9, 0.8, 2.5e6), SOLVE_ON_GPUS, {"cusolvermg": SOLVE_IN_CUSOLVERMG}, _TRAFFIC
)
_FOOTPRINT = Footprint({"xla": 1.15, "cusolvermg": 1.15, "local": 3.1}, columns_of_panels)
GETRF = Routine(
    "getrf", "getrf", _SPEED, _FOOTPRINT, 2.5, if_given_b="To solve A x = b, use gesv(a, b)."
)
GESV = Routine("gesv", "getrf", _SPEED, _FOOTPRINT, 1, takes_b=True)


def getrf(plan: Plan, block: jax.Array) -> tuple:
    return factor_of(plan, block, verified=True, with_norm=True).fields


def gesv(
    plan: Plan, block: jax.Array, b: jax.Array, view: ArgSpec, with_rcond: bool = False
) -> tuple:
    shard = factor_of(plan, block, verified=False, with_norm=with_rcond)  # x is verified
    x, status = solve(plan, shard, b, A, view, plan.dtype)
    estimate = rcond(plan, shard._replace(status=status), A)[0] if with_rcond else None
    return x, estimate, status, shard.packed


def factor_of(
    plan: Plan, block: jax.Array, verified: bool, with_norm: bool = False, may_shuffle: bool = True
) -> LocalFactor:
    def compute(block: jax.Array, surveyed: Survey, screened: jax.Array) -> LocalFactor:
        largest = surveyed.largest_exponent
        # Even after growth, the reciprocal of a pivot must not be subnormal. Nor must the smaller
        # part of a complex one, unless it is below the rounding of the other.
        limits = jnp.finfo(plan.dtype)
        highest = -limits.minexp - limits.nmant * jnp.iscomplexobj(block)
        excess = largest + exponent(4 * most_growth(plan.layout.size) * surveyed.norm) - highest
        power = power_for(largest, excess, plan.dtype)
        norm = ldexp(jnp.maximum(surveyed.norm, 1), largest + power)  # it misses subnormals
        packed, rows, columns, info = eliminate(
            plan, block, power, norm, screened == 0, may_shuffle
        )

        least_pivot, greatest_pivot = extremes(largest_part(plan.unpack(packed).diagonal()))
        overflowed = ~(greatest_pivot < 0.5 / limits.tiny)
        status = first_failure(info, flag(overflowed, Status.VERIFICATION_FAILED))
        scaling = Scaling(power, largest + power, exponent(least_pivot))
        return LocalFactor(packed, status, surveyed, scaling, (rows, columns))

    verdict = functools.partial(verdict_on_factor, plan, A) if verified else None
    return factorise(plan, block, compute, verdict, False, with_norm)


def _invert(system: System, x: jax.Array, adjoint: bool) -> jax.Array:
    rows, columns = system.shard.pivots
    if adjoint:  # A^H = Q U^H L^H P
        triangles = _U._replace(adjoint=True), _L._replace(adjoint=True)
        return system.substitute(x[:, columns.permutation], *triangles)[:, rows.inverse]
    if isinstance(backend := system.plan.module, SolvesAtOnce):
        return system.in_blocks(backend.getrs, x, rows.swaps)[:, columns.inverse]
    return system.substitute(x[:, rows.permutation], _L, _U)[:, columns.inverse]


A = Operator(_invert)


def inverse(plan: Plan, shard: LocalFactor) -> tuple[jax.Array, jax.Array]:
    """Solves A X = I for any sharding, since a solve with A^T would only make X A - I small."""
    block = rows_of_inverse(plan, shard, A, plan.matrix.transposed)
    found = screen_finite(jax.lax.stop_gradient(block), plan.axes)
    return block, first_failure(shard.status, flag(found != 0, Status.VERIFICATION_FAILED))


def rows_of_inverse(
    plan: Plan, shard: LocalFactor, operator: Operator, transposed: bool = False
) -> jax.Array:
    """Or, if ``transposed``, its columns."""
    identity = past_diagonal(plan.layout.block, plan.layout.size, plan.axes) == 0
    identity = vary(identity.astype(plan.dtype), varying_axes(shard))
    return solve_rows(plan, shard, identity, operator, transposed)


def with_pivots(
    plan: Plan, shard: LocalFactor, chosen: jax.Array, value: jax.Array | float
) -> LocalFactor:
    """The factor with ``value`` for the ``chosen`` entries on the diagonal of U."""
    factor = plan.unpack(shard.packed)
    columns = factor.own_columns[:, None]
    is_replaced = (columns == factor.own_rows) & chosen.take(columns, mode="fill", fill_value=False)
    return shard._replace(packed=factor.of(jnp.where(is_replaced, value, factor.local)).packed)


def null_vectors(plan: Plan, shard: LocalFactor, is_zero: jax.Array) -> tuple[jax.Array, jax.Array]:
    """z and w with z^T A = 0 and A w = 0, given the zero pivots, within an opaque part.

    w ends at the first of those and, before L is applied, z starts at the last. So no other counts.
    """
    size, (rows, columns) = plan.layout.size, shard.pivots
    system = System(plan, with_pivots(plan, shard, is_zero, 1), 1, replicated=True)
    first, last = (
        (indices(size) == pivot).astype(plan.dtype)[None]
        for pivot in (is_zero.argmax(), size - 1 - is_zero[::-1].argmax())
    )
    z = system.substitute(last, _U._replace(adjoint=True), _L._replace(adjoint=True)).conj()
    return z[0, rows.inverse], system.substitute(first, _U)[0, columns.inverse]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _slogdet(plan: Plan, shard: LocalFactor) -> tuple[jax.Array, jax.Array]:
    u, (rows, columns) = plan.unpack(no_derivative(shard.packed)).diagonal(), shard.pivots
    # The second sign removes the rounding that N factors leave in the magnitude.
    sign = jnp.sign((jnp.sign(u) * (rows.signs * columns.signs)).prod())
    logarithm = (jnp.log(jnp.abs(u)) - shard.scaling.logarithm(plan.dtype)).sum()
    is_singular = shard.status > 0
    return (
        jnp.where(is_singular, 0, nan_unless_ok(shard.status, sign)),
        jnp.where(is_singular, -jnp.inf, nan_unless_ok(shard.status, logarithm)),
    )


@_slogdet.defjvp
@standard_promotion()
def _(plan: Plan, primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    """d log det A = tr(A^-1 dA). Its imaginary part turns the phase."""
    [shard], da = primals, rows_of_a(plan, *tangents)
    (sign, logarithm), varying = _slogdet(plan, shard), varying_axes(shard)
    inverse_transposed = rows_of_inverse(plan, shard, A.T)
    trace = vary(psum((inverse_transposed * da).sum(), plan.axes), varying)
    return (sign, logarithm), (sign * (trace - trace.real), trace.real)


def slogdet(plan: Plan, shard: LocalFactor) -> tuple[jax.Array, jax.Array]:
    return _slogdet(plan, shard)
