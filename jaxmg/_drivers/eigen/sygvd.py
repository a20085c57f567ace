"""A v = w B v, for a positive definite B = L L^H: the problem of L^-1 A L^-H, with v = L^-H y."""

import functools

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from jaxmg._blas.trmm import lower_times
from jaxmg._checks import eigenpairs as verify_eigh
from jaxmg._checks import residuals as verify
from jaxmg._checks.screen import Survey, survey_lower
from jaxmg._core.numerics import adjoint, standard_promotion
from jaxmg._core.probes import probes
from jaxmg._core.scaling import ldexp, rescaled
from jaxmg._core.status import first_failure, if_ok
from jaxmg._drivers.cholesky import factor_of
from jaxmg._drivers.eigen.pairs import (
    Eigenpairs,
    Solution,
    Wanted,
    differentiate,
    for_user,
    hermitian_tangent,
)
from jaxmg._drivers.eigen.syevd import record_for, scaled_back
from jaxmg._drivers.factor import LocalFactor, rows_of_a
from jaxmg._drivers.guard import guarded
from jaxmg._kernels.dense import Triangle
from jaxmg._matrix.matrix import DistMatrix
from jaxmg._planning.cost_model import Costs, Routine
from jaxmg._planning.plan import Plan


@functools.lru_cache(maxsize=128)
def _record(share: float) -> Routine:
    """A quarter of the flops are in steps of a tile, so the tile matters more than in `syevd`."""
    standard = record_for(share)
    speed = standard.speed._replace(flops=9, on_cpus=Costs(3, 0.3, 2.5e6), by_backend={})
    # B, its factor, and the reduced matrix where the solver cannot use that up.
    footprint = standard.footprint.plus(xla=2.1, cusolvermg=3, local=4)._replace(
        more_if_padded=share
    )
    return Routine("sygvd", "syevd", speed, footprint, 5, True, with_fewer_vectors=_record)


SYGVD = _record(1)


def sygvd(plan: Plan, a: jax.Array, b: jax.Array, wanted: Wanted) -> tuple:
    """As `syevd`."""
    return with_factor(plan, a, factor_of(plan, b, copy=False, verified=True), wanted)


def with_factor(plan: Plan, a: jax.Array, shard: LocalFactor, wanted: Wanted) -> tuple:
    shard = shard._replace(packed=shard.packed.astype(plan.dtype))
    return _sygvd(plan, wanted, a.astype(plan.dtype), shard)[:3]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _sygvd(plan: Plan, wanted: Wanted, a: jax.Array, shard: LocalFactor) -> Eigenpairs:
    def solve(a: jax.Array, shard: LocalFactor) -> Eigenpairs:
        def compute(a: jax.Array, of_a: Survey, screened: jax.Array) -> tuple[Solution, jax.Array]:
            solve = functools.partial(_solve, plan, wanted) if plan.layout.size else skip
            found = if_ok(first_failure(screened, shard.status), solve, skip, a, of_a, shard)
            return found, found.status

        found, status = guarded(plan, a, compute, None, hermitian=True)
        return for_user(plan, wanted, found._replace(status=status))

    def skip(a: jax.Array, of_a: Survey, shard: LocalFactor) -> Solution:
        w = jnp.zeros(plan.layout.size, of_a.norm.dtype)
        spreads = w[: len(wanted.subset)] if wanted.vectors else None
        return Solution(w, jnp.zeros_like(a[: wanted.count(plan)]), shard.status, spreads)

    return plan.opaque(solve)(a, shard)


@functools.partial(_sygvd.defjvp, symbolic_zeros=True)
@standard_promotion()
def _(plan: Plan, wanted: Wanted, primals: tuple, tangents: tuple) -> tuple:
    da, of_factor = hermitian_tangent(plan, tangents[0]), tangents[1]
    db = None if isinstance(of_factor.packed, SymbolicZero) else rows_of_a(plan, of_factor)
    return differentiate(plan, wanted, lambda x: _sygvd(plan, x, *primals), da, db)


def _solve(plan: Plan, wanted: Wanted, a: jax.Array, of_a: Survey, shard: LocalFactor) -> Solution:
    backend, factor, axes = plan.module, plan.unpack(shard.packed), plan.axes
    # A gets the size of L, which keeps both it and C within the range.
    of_b, of_l = shard.scaling.largest_entry, shard.scaling.of_root.largest_entry
    columns = ldexp(a if plan.matrix.transposed else a.conj(), of_l - of_a.largest_exponent)

    c, of_c = _normalised(backend.sygst(columns, factor))
    pencil = verify_eigh.Pencil(of_a, shard.survey, of_l - of_b - of_c.largest_exponent)
    square = factor.of(c.local)
    trace, forms = square.diagonal().real.sum(), _forms(square, factor, of_b)
    reduced = verify.verdict(pencil.reduction(forms, of_c.norm))

    # An overflow must not reach the backend. This also makes XLA check C before it works in place.
    w, y, status = backend.diagonalise(c.of(jnp.where(reduced == 0, c.local, 0)), wanted.of_vectors)
    excess = verify_eigh.eigenvalues(of_c._replace(scale=jnp.ones_like(trace)), trace, w)
    v = y = y[: wanted.count(plan)]
    spreads = None
    if wanted.vectors:
        orthonormal = verify_eigh.orthonormal(y, len(wanted.subset), axes)
        v = backend.substitute(factor, y, [Triangle(lower=True, adjoint=True)], not axes)
        v = rescaled(v, shard.scaling.of_root.power)
        residual, spreads = pencil.eigenpairs(w, v, wanted.subset, axes)
        excess = jnp.stack([excess, orthonormal, residual]).max()
        v = v if plan.matrix.transposed else v.conj()

    status = first_failure(reduced, status, verify.verdict(excess))
    power = of_a.largest_exponent - shard.survey.largest_exponent - pencil.power
    return scaled_back(Solution(w, v, status, spreads), power, wanted)


def _normalised(c: DistMatrix) -> tuple[DistMatrix, Survey]:
    """A lower triangle, scaled to entries of O(1), with zeros above it."""
    lower = c.of(jnp.where(c.own_rows >= c.own_columns[:, None], c.local, 0))
    surveyed = survey_lower(lower)
    return c.of(lower.local * surveyed.scale), surveyed


def _forms(c: DistMatrix, factor: DistMatrix, of_b: jax.Array) -> jax.Array:
    """p^T L C L^H q / 2^of_b for each two probes, from the lower triangle T of C = T + T^H - D."""
    z = lower_times(factor, probes(c.columns.size).astype(c.local.dtype), adjoint=True)
    z = ldexp(z, -(of_b // 2))
    products = lower_times(c, z, adjoint=True) - c.diagonal().real * z / 2
    half = (z.conj()[:, None] * products).sum(-1)
    return ldexp(half + adjoint(half), -(of_b % 2))
