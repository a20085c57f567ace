"""A v = w B v, for a positive definite B = L L^H: the problem of L^-1 A L^-H, with v = L^-H y."""

import functools

import jax.numpy as jnp
from jax import Array

from jaxmg._algorithms.triangular import LOWER_ADJOINT
from jaxmg._blas.gemv import lower_times
from jaxmg._checks import eigenpairs
from jaxmg._checks.fingerprint import Fingerprint, fingerprint_of_lower
from jaxmg._checks.residuals import verdict
from jaxmg._checks.screen import Screened
from jaxmg._core.numerics import adjoint
from jaxmg._core.probes import probes
from jaxmg._core.scaling import ldexp, rescaled
from jaxmg._core.status import first_failure, if_ok
from jaxmg._drivers.cholesky import potrf
from jaxmg._drivers.driver import Changes, Screen, driver
from jaxmg._drivers.eigen.interval import Bound, Interval, interval_of
from jaxmg._drivers.eigen.pairs import (
    Eigenpairs,
    Solution,
    Wanted,
    differentiate,
    for_user,
    with_all_slots,
)
from jaxmg._drivers.eigen.syevd import record_for, unsolved
from jaxmg._drivers.factor import LocalFactor, as_columns, matrix_of, symmetrised
from jaxmg._matrix import DistMatrix, Tangent
from jaxmg._planning import Costs, Plan, Routine


@functools.lru_cache(maxsize=128)
def _record(share: float) -> Routine:
    """A quarter of the flops are in steps of a tile, so the tile matters more than in `syevd`."""
    standard = record_for(share)
    speed = standard.speed._replace(flops=9, on_cpus=Costs(3, 0.3, 2.5e6), by_backend={})
    # B, its factor, and the reduced matrix where the solver cannot use that up.
    footprint = standard.footprint.plus(xla=2.1, cusolvermg=3, local=4)
    footprint = footprint._replace(more_if_padded=share)
    return Routine(
        "sygvd", "syevd", speed, footprint, 5 - 2 * share, True, with_fewer_vectors=_record
    )


SYGVD = _record(1)


@driver(donates_to="v")
def sygvd(plan: Plan, a: DistMatrix, b: DistMatrix, *bounds: Bound, wanted: Wanted) -> Eigenpairs:
    return with_factor(plan, a, potrf(plan, b), *bounds, wanted=wanted)


@driver(donates_to="v")
def with_factor(
    plan: Plan, a: DistMatrix, factor: LocalFactor, *bounds: Bound, wanted: Wanted
) -> Eigenpairs:
    return with_all_slots(_sygvd(plan, a, factor, interval_of(plan, bounds), wanted=wanted), wanted)


def _jvp(
    plan: Plan,
    a: DistMatrix,
    b: LocalFactor,
    interval: Interval | None,
    da: Tangent,
    db: LocalFactor | None,
    _: None,
    wanted: Wanted,
) -> tuple[Eigenpairs, Changes]:
    def solve(wanted: Wanted) -> Eigenpairs:
        return _sygvd(plan, a, b, interval if wanted.by_value else None, wanted=wanted)

    return differentiate(plan, wanted, solve, da and symmetrised(plan, da), db and matrix_of(db))


@driver(screen=[Screen(is_hermitian=True)], results=["w", "v"], jvp=_jvp)
def _sygvd(
    plan: Plan, a: Screened, factor: LocalFactor, interval: Interval | None, wanted: Wanted
) -> Eigenpairs:
    return for_user(diagonalise(plan, a, factor, interval, wanted), wanted, a.matrix.distribution)


def diagonalise(
    plan: Plan, a: Screened, factor: LocalFactor, interval: Interval | None, wanted: Wanted
) -> Solution:
    """Verified and unscaled, within an opaque driver."""

    def skip(a: Screened, factor: LocalFactor, interval: Interval | None) -> Solution:
        found = unsolved(a, wanted, factor.status).within(interval)
        return found._replace(spreads=wanted.among(found.spectrum) if wanted.vectors else None)

    solve = skip if plan.is_empty else functools.partial(_solve, plan, wanted)
    return if_ok(first_failure(a.status, factor.status), solve, skip, a, factor, interval)


def _solve(
    plan: Plan, wanted: Wanted, a: Screened, factor: LocalFactor, interval: Interval | None
) -> Solution:
    backend, lower, scaling = plan.backend, factor.packed, factor.scaling
    # A gets the size of L, which keeps both it and C within the range.
    of_b, of_l = scaling.largest_entry, scaling.of_root.largest_entry
    c, of_c = _normalised(backend.sygst(as_columns(a.matrix.ldexp(of_l + a.power)), lower))
    power_of_c = of_l - of_b - of_c.largest_exponent
    pencil = eigenpairs.Pencil(a.fingerprint, factor.fingerprint, power_of_c)
    square = lower.of(c.local)
    trace, forms = square.diagonal().real.sum(), _forms(square, lower, of_b)
    reduced = verdict(pencil.reduction(forms, of_c.norm))

    power = -a.power - factor.fingerprint.largest_exponent - pencil.power
    origin = interval and interval.origin(power)

    # An overflow must not reach the backend. This also makes XLA check C before it works in place.
    w, v, status = backend.diagonalise(c.where(reduced == 0), wanted.of_vectors, origin)
    found = Solution(w, None, status, power).within(interval)
    excess = eigenpairs.eigenvalues(of_c._replace(scale=jnp.ones_like(trace)), trace, w)
    spreads = None
    if wanted.vectors:
        orthonormal = eigenpairs.orthonormal(v)
        v = backend.substitute(lower, v, [LOWER_ADJOINT])
        v = v.of(rescaled(v.local, scaling.of_root.power))
        residual, spreads = pencil.eigenpairs(found.from_origin, v, wanted.subset)
        excess = jnp.stack([excess, orthonormal, residual]).max()

    status = first_failure(reduced, status, verdict(excess))
    found = found._replace(v=wanted.unless_unused(v), status=status, spreads=spreads)
    return found.unscaled(wanted)


def _normalised(c: DistMatrix) -> tuple[DistMatrix, Fingerprint]:
    """A lower triangle, scaled to entries of O(1), with zeros above it."""
    lower = c.tril()
    of_c = fingerprint_of_lower(lower)
    return lower * of_c.scale, of_c


def _forms(c: DistMatrix, factor: DistMatrix, of_b: Array) -> Array:
    """p^T L C L^H q / 2^of_b for each two probes, from the lower triangle T of C = T + T^H - D."""
    z = lower_times(factor, probes(c.columns.size).astype(c.local.dtype), adjoint=True)
    z = ldexp(z, -(of_b // 2))
    products = lower_times(c, z, adjoint=True) - c.diagonal().real * z / 2
    half = (z.conj()[:, None] * products).sum(-1)
    return ldexp(half + adjoint(half), -(of_b % 2))
