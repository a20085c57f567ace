"""The LU factor, and all that follows from it."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmg._algorithms.pivoting import eliminate, most_growth
from jaxmg._algorithms.triangular import UNIT_LOWER, UPPER
from jaxmg._checks.fingerprint import Fingerprint
from jaxmg._checks.screen import Scaled, Screened, screen_finite
from jaxmg._core.numerics import extremes, largest_part
from jaxmg._core.scaling import Scaling, exponent, ldexp, power_for
from jaxmg._core.slicing import indices
from jaxmg._core.status import Status, first_failure, flag, nan_unless_ok
from jaxmg._core.types import Pair
from jaxmg._core.varying import vary, varying_axes
from jaxmg._drivers.driver import Changes, Outcome, Screen, driver
from jaxmg._drivers.factor import LocalFactor, d_factorise, matrix_of, norm_and_status
from jaxmg._drivers.solve import Solver, as_vectors, inverse_times, rcond, solve, solves_a_probe
from jaxmg._matrix import DistMatrix
from jaxmg._planning import Costs, Footprint, Plan, Routine, Speed, Traffic
from jaxmg._planning.memory_model import columns_of_panels
from jaxmg._planning.time_model import SOLVE_IN_LIBRARIES, SOLVE_ON_GPUS, TRIANGLE

# L; U and the swaps; the panels
_TRAFFIC = Traffic(TRIANGLE, 2 * TRIANGLE, gathered=TRIANGLE, goes_ahead=True)
_SPEED = Speed(2 / 3, Costs(9, 0.8, 2.5e6), SOLVE_ON_GPUS, SOLVE_IN_LIBRARIES, _TRAFFIC)
_FOOTPRINT = Footprint({"xla": 1.15, "cusolvermg": 1.15, "local": 3.1}, columns_of_panels)
_ADVICE = "To solve A x = b, use gesv(a, b)."
GETRF = Routine("getrf", "getrf", _SPEED, _FOOTPRINT, 3, if_given_b=_ADVICE)
GESV = Routine("gesv", "getrf", _SPEED, _FOOTPRINT, 1, takes_b=True)


def _power(plan: Plan, of_a: Fingerprint) -> Array:
    """Even after growth, the reciprocal of a pivot must not be subnormal.

    Nor must the smaller part of a complex one, unless it is below the rounding of the other.
    """
    limits, largest = jnp.finfo(plan.dtype), of_a.largest_exponent
    highest = -limits.minexp - limits.nmant * (plan.dtype.kind == "c")
    excess = largest + exponent(4 * most_growth(plan.shape[0]) * of_a.norm) - highest
    return power_for(largest, excess, plan.dtype)


SCREEN = Screen(power=_power)


@driver(
    screen=[SCREEN],
    check=lambda plan, _, factor, **__: solves_a_probe(plan, A, factor),
    tangent=d_factorise,
    donates_to="packed",
)
def getrf(
    plan: Plan, a: Screened, with_norm: bool = False, may_shuffle: bool = True
) -> LocalFactor:
    backend, storage = plan.backend, plan.storage(plan.shape)
    norm, status = norm_and_status(a, with_norm)
    largest = a.fingerprint.largest_exponent + a.power
    # The fingerprint misses subnormal entries, so its norm may be too small.
    scaled = Scaled(a.matrix, a.power, ldexp(jnp.maximum(a.fingerprint.norm, 1), largest))
    target, is_ok = backend.input_distribution(storage), status == 0
    lu, rows, columns, info = eliminate(backend.getrf, scaled, target, storage, is_ok, may_shuffle)

    least_pivot, greatest_pivot = extremes(largest_part(lu.diagonal()))
    overflowed = ~(greatest_pivot < 0.5 / jnp.finfo(plan.dtype).tiny)
    status = first_failure(info, flag(overflowed, Status.VERIFICATION_FAILED))
    scaling, given = Scaling(a.power, largest, exponent(least_pivot)), a.matrix.distribution
    return LocalFactor(lu, given, status, a.fingerprint, scaling, (rows, columns), norm)


@driver(donates_to="packed")
def gesv(plan: Plan, a: DistMatrix, b: DistMatrix, with_rcond: bool = False) -> Outcome:
    factor = getrf(plan, a, with_norm=with_rcond, verify=False)  # X is verified
    found = solve(plan, factor, b, A)
    estimate = rcond(plan, factor._replace(status=found.status), A) if with_rcond else None
    return found._replace(rcond=estimate, packed=factor.packed)


def _invert(plan: Plan, factor: LocalFactor, b: DistMatrix, adjoint: bool) -> DistMatrix:
    """For P A Q = L U."""
    rows, columns = factor.pivots
    if adjoint:
        return rows.undo(plan.backend.substitute(factor.packed, columns.apply(b), _ADJOINTS))
    return columns.undo(plan.backend.getrs(factor.packed, rows, b))


_ADJOINTS = UPPER._replace(adjoint=True), UNIT_LOWER._replace(adjoint=True)
A: Solver = Solver(_invert)


def inverse(plan: Plan, factor: LocalFactor) -> Outcome:
    """In whole columns. It solves A X = I, since a solve with A^T would only make X A - I small."""
    identity = DistMatrix.identity(factor.given.in_columns, plan.dtype)
    x = inverse_times(plan, factor, vary(identity, varying_axes(factor)), A)
    failed = flag(screen_finite(x) != 0, Status.VERIFICATION_FAILED)
    return Outcome(x, first_failure(factor.status, failed))


def with_pivots(factor: LocalFactor, chosen: Array, value: Array | float) -> LocalFactor:
    """The factor with ``value`` for the ``chosen`` entries on the diagonal of U."""
    lu = factor.packed
    is_replaced = (lu.past_diagonal == 0) & lu.for_columns(chosen)
    return factor._replace(packed=lu.where(~is_replaced, value))


def null_vectors(plan: Plan, factor: LocalFactor, is_zero: Array) -> Pair:
    """z and w with z^T A = 0 and A w = 0, given the zero pivots, within an opaque driver.

    w ends at the first of those and, before L is applied, z starts at the last. So no other counts.
    """
    size, (rows, columns) = plan.shape[0], factor.pivots
    lu = with_pivots(factor, is_zero, 1).packed
    first, last = (
        as_vectors(plan, (indices(size) == pivot).astype(plan.dtype)[None])
        for pivot in (is_zero.argmax(), size - 1 - is_zero[::-1].argmax())
    )
    z = rows.undo(plan.backend.substitute(lu, last, _ADJOINTS))
    w = columns.undo(plan.backend.substitute(lu, first, [UPPER]))
    return z.local[0].conj(), w.local[0]


class Slogdet(NamedTuple):
    sign: Array
    logarithm: Array


def _d_slogdet(plan: Plan, found: Slogdet, factor: LocalFactor, d_factor: LocalFactor) -> Changes:
    """d log det A = tr(A^-1 dA). Its imaginary part rotates the phase."""
    trace = (matrix_of(d_factor) * inverse(plan, factor).x.T).sum()
    return {"sign": found.sign * (trace - trace.real), "logarithm": trace.real}


@driver(tangent=_d_slogdet)
def slogdet(plan: Plan, factor: LocalFactor) -> Slogdet:
    u, (rows, columns) = factor.packed.diagonal(), factor.pivots
    # The second sign removes the rounding that N factors leave in the magnitude.
    sign = jnp.sign((jnp.sign(u) * (rows.signs * columns.signs)).prod())
    logarithm = (jnp.log(jnp.abs(u)) - factor.scaling.logarithm(plan.dtype)).sum()
    is_singular = factor.status > 0
    return Slogdet(
        jnp.where(is_singular, 0, nan_unless_ok(factor.status, sign)),
        jnp.where(is_singular, -jnp.inf, nan_unless_ok(factor.status, logarithm)),
    )
