"""Triangular systems. A triangle is its own factor, so the rest is as for any solve."""

import functools

from jaxmg._checks.screen import Screened
from jaxmg._core.numerics import extremes, largest_part
from jaxmg._core.scaling import Scaling, exponent, rescaled
from jaxmg._drivers.driver import Outcome, Screen, driver
from jaxmg._drivers.factor import LocalFactor, d_factorise, power_for_triangle
from jaxmg._drivers.solve import Solver, solve
from jaxmg._kernels.dense import Triangle, first_zero
from jaxmg._matrix import DistMatrix, Distribution
from jaxmg._planning import Costs, Footprint, Plan, Routine, Speed, Traffic
from jaxmg._planning.memory_model import columns_of_panels
from jaxmg._planning.time_model import SOLVE_ON_GPUS

# For as many right-hand sides as rows. A few take little time with any tile.
_SPEED = Speed(1, Costs(9, 1.0, 2.5e6), SOLVE_ON_GPUS, {}, Traffic(1, 1))
_FOOTPRINT = Footprint({"xla": 1.1, "local": 2.1}, columns_of_panels)
TRSM = Routine("trsm", None, _SPEED, _FOOTPRINT, 1, takes_b=True, matrix_name="t")


@driver(donates_to="packed")
def trsm(
    plan: Plan,
    t: DistMatrix,
    b: DistMatrix,
    lower: bool,
    trans: str = "N",
    unit_diagonal: bool = False,
) -> Outcome:
    factor = _as_factor(plan, _triangle(t, lower, unit_diagonal))
    solver = (_LOWER if lower else _UPPER).with_trans(trans)
    return solve(plan, factor, b, solver)._replace(packed=factor.packed)


@driver(opaque=True)
def substitute(
    plan: Plan, t: DistMatrix, b: DistMatrix, triangle: Triangle, conjugate: bool
) -> DistMatrix:
    """As BLAS solves, with T or its conjugate: unverified, so a NaN spoils only its own column."""
    t = _triangle(t, triangle.lower, triangle.unit_diagonal)
    stored, columns = _in_tiles(plan, t.conj() if conjugate else t), b.to(b.distribution.in_columns)
    how = _as_stored(t.distribution, triangle.lower, triangle.adjoint)
    return plan.backend.substitute(stored, columns, [how])


def _triangle(t: DistMatrix, lower: bool, unit_diagonal: bool) -> DistMatrix:
    if t.grid.rows == 1 < t.grid.columns:  # so that one copy is both masked and transposed
        t = t.to(t.distribution.in_columns)
    t = t.tril() if lower else t.triu()
    return t.where(t.past_diagonal != 0, 1).without_padding() if unit_diagonal else t


def _in_tiles(plan: Plan, t: DistMatrix) -> DistMatrix:
    """Whole rows of T are stored as the columns of T^H, which serves as well."""
    return (t.H if t.distribution.has_whole_rows else t).to(plan.storage(t.shape))


def _as_stored(given: Distribution, lower: bool, adjoint: bool) -> Triangle:
    """How to solve with what `_in_tiles` made."""
    return Triangle(lower != given.has_whole_rows, adjoint != given.has_whole_rows)


@driver(screen=[Screen(power=power_for_triangle)], tangent=d_factorise)
def _as_factor(plan: Plan, t: Screened) -> LocalFactor:
    given, stored = t.matrix.distribution, _in_tiles(plan, t.matrix)
    stored = stored.of(rescaled(stored.local, t.power))
    diagonal, largest = largest_part(stored.diagonal()), t.fingerprint.largest_exponent
    scaling = Scaling(t.power, largest + t.power, exponent(extremes(diagonal)[0]))
    return LocalFactor(stored, given, first_zero(diagonal), t.fingerprint, scaling)


def _invert(
    lower: bool, plan: Plan, factor: LocalFactor, b: DistMatrix, adjoint: bool
) -> DistMatrix:
    return plan.backend.substitute(factor.packed, b, [_as_stored(factor.given, lower, adjoint)])


_LOWER, _UPPER = (Solver(functools.partial(_invert, lower)) for lower in (True, False))
