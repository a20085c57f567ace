"""Factors from and to plain arrays in LAPACK's form."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmg._algorithms.condition import estimate_one_norm
from jaxmg._algorithms.pivoting import Pivots
from jaxmg._blas.gemv import gemv
from jaxmg._checks.fingerprint import Fingerprint, fingerprint
from jaxmg._checks.screen import Screened
from jaxmg._core.numerics import extremes, largest_part
from jaxmg._core.probes import probed_norm, probes
from jaxmg._core.scaling import Scaling, exponent, ldexp, power_for
from jaxmg._core.slicing import indices
from jaxmg._core.status import Status, first_failure, flag, nan_unless_ok
from jaxmg._core.types import Pair
from jaxmg._drivers import lu
from jaxmg._drivers.driver import Changes, Screen, driver
from jaxmg._drivers.factor import LocalFactor, matrix_of, power_for_triangle, tangent_of_factor
from jaxmg._drivers.solve import inverse_times
from jaxmg._drivers.trsm import trsm
from jaxmg._kernels.dense import first_zero
from jaxmg._matrix import DistMatrix
from jaxmg._planning import Plan


def from_lower(plan: Plan, lower: DistMatrix) -> LocalFactor:
    return _from_lower(plan, lower.tril())


def _d_from_lower(plan: Plan, factor: LocalFactor, lower: DistMatrix, dl: DistMatrix) -> Changes:
    """dA = dL L^H + L dL^H"""
    return tangent_of_factor(factor, (dl @ lower.H).hermitian_part() * 2)


@driver(screen=[Screen()], tangent=_d_from_lower)
def _from_lower(plan: Plan, lower: Screened) -> LocalFactor:
    largest, unit = 2 * lower.fingerprint.largest_exponent, lower.scaled
    power = power_for(largest, jnp.int32(0), plan.dtype)
    packed = lower.matrix.to(plan.storage(plan.shape)).ldexp(power // 2)
    diagonal = packed.diagonal()
    status = first_zero(jnp.where((diagonal.real > 0) & (diagonal.imag == 0), 1, 0))
    scaling = Scaling(power, largest + power, 2 * exponent(extremes(diagonal.real)[0]))

    of_a, norm = _fingerprint_of_product(plan, lambda x, _: gemv(unit, gemv(unit.H, x)), largest)
    # Much further beyond the range, the squares in a solve's verification would leave it too.
    is_beyond = abs(largest) > jnp.finfo(plan.dtype).maxexp * 11 // 8
    status = first_failure(status, flag(is_beyond, Status.VERIFICATION_FAILED))
    return LocalFactor(packed, lower.matrix.distribution, status, of_a, scaling, (), norm)


def from_packed(plan: Plan, both: DistMatrix, rows: Array, columns: Array) -> LocalFactor:
    return _from_packed(plan, both, (rows, columns))


def _d_from_packed(
    plan: Plan, factor: LocalFactor, both: DistMatrix, _: Pair, d_both: DistMatrix, __: None
) -> Changes:
    """dA = P^T (dL U + L dU) Q^T"""
    (lower, upper), (rows, columns) = _triangles(both), factor.pivots
    change = d_both.tril(-1) @ upper + lower @ d_both.triu()
    change = rows.undo(change.to(change.distribution.in_columns)).T
    return tangent_of_factor(factor, columns.undo(change.to(change.distribution.in_columns)).T)


@driver(tangent=_d_from_packed)
def _from_packed(plan: Plan, both: DistMatrix, swaps: Pair) -> LocalFactor:
    (lower, upper), size = _triangles(both), plan.shape[0]
    given = jnp.stack([each.astype(jnp.int32) for each in swaps])
    p, q = (Pivots.of(jnp.clip(each, 0, size - 1)) for each in given)
    of_u = fingerprint(upper)
    largest, power = of_u.largest_exponent, power_for_triangle(plan, of_u)
    packed, unit = both.to(plan.storage(plan.shape)), upper.ldexp(-largest)
    packed = packed.where(packed.past_diagonal < 0, packed.ldexp(power))
    diagonal = largest_part(packed.diagonal())

    def multiply(x: Array, adjoint: bool) -> Array:
        """With A = P^T L U Q^T."""
        if adjoint:
            return gemv(unit.H, gemv(lower.H, x[:, p.permutation]))[:, q.inverse]
        return gemv(lower, gemv(unit, x[:, q.permutation]))[:, p.inverse]

    of_a, norm = _fingerprint_of_product(plan, multiply, largest)
    invalid = flag(((given < 0) | (given >= size)).any(), Status.VERIFICATION_FAILED)
    status = first_failure(of_a.finite_status, invalid, first_zero(diagonal))
    scaling = Scaling(power, largest + power, exponent(extremes(diagonal)[0]))
    return LocalFactor(packed, both.distribution, status, of_a, scaling, (p, q), norm)


class PackedLU(NamedTuple):
    lu: DistMatrix
    pivots: Array
    columns: Array
    status: Array


def packed(plan: Plan, factor: LocalFactor, with_columns: bool) -> PackedLU:
    rows, columns = (pivots.swaps for pivots in factor.pivots)
    is_shuffled = (columns != indices(len(columns))).any()
    shuffled = flag(is_shuffled & (not with_columns), Status.COLUMNS_SHUFFLED)
    status = first_failure(factor.status, shuffled)
    both = _packed(plan, factor._replace(status=status), is_shuffled)
    return PackedLU(both, rows, columns, status)


def _d_packed(
    plan: Plan, both: DistMatrix, factor: LocalFactor, is_shuffled: Array, da: LocalFactor, _: None
) -> DistMatrix:
    """X = U A^-1 dA U^-1 is L^-1 dL below its diagonal, and dU U^-1 elsewhere."""
    lower, upper = _triangles(both)
    half = upper @ inverse_times(plan, factor, matrix_of(da), lu.A)
    x = trsm(plan, upper, half.T, lower=False, trans="T").x.T * jnp.where(is_shuffled, jnp.nan, 1)
    return lower @ x.tril(-1) + x.triu() @ upper


@driver(tangent=_d_packed)
def _packed(plan: Plan, factor: LocalFactor, _: Array) -> DistMatrix:
    """A singular matrix has whole factors too."""
    both = factor.packed.to(factor.given)
    both = both.where(both.past_diagonal < 0, both.ldexp(-factor.scaling.power)).without_padding()
    return both.of(nan_unless_ok(jnp.minimum(factor.status, 0), both.local))


def _triangles(both: DistMatrix) -> tuple[DistMatrix, DistMatrix]:
    return both.tril(-1) + DistMatrix.identity(both.distribution, both.dtype), both.triu()


def _fingerprint_of_product(
    plan: Plan, multiply: Callable[[Array, bool], Array], largest: Array
) -> tuple[Fingerprint, Array]:
    """Also the 1-norm, for an A that is known by the products of 2^-largest A and its adjoint.

    The norms are estimates, so those that set the limits of verification err on the high side.
    """
    size = plan.shape[0]
    p = probes(size).astype(plan.dtype)
    right, left = multiply(p, False), multiply(p, True).conj()
    norm = 2 * probed_norm(right)
    one_norm = estimate_one_norm(multiply, size, plan.dtype) if size else norm
    # L L^H may lie beyond the range, and a scale cannot. The products then take the rest.
    limits = jnp.finfo(plan.dtype)
    held = jnp.clip(largest, limits.minexp, -limits.minexp)
    norm, one_norm, right, left = (ldexp(x, largest - held) for x in (norm, one_norm, right, left))
    return Fingerprint(ldexp(jnp.ones_like(norm), -held), norm, one_norm, right, left), one_norm
