"""The Hermitian eigenproblem."""

import dataclasses
import functools

import jax.numpy as jnp
from jax import Array

from jaxmg._algorithms.eigh import of_vectors
from jaxmg._algorithms.eigh.to_band import delayed_columns
from jaxmg._checks import eigenpairs
from jaxmg._checks.fingerprint import own_trace
from jaxmg._checks.residuals import verdict
from jaxmg._checks.screen import Screened
from jaxmg._core.collectives import psum
from jaxmg._core.probes import PROBES
from jaxmg._core.status import if_ok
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
from jaxmg._drivers.factor import as_columns, symmetrised
from jaxmg._kernels.platforms import CUDA
from jaxmg._matrix import DistMatrix, Layout
from jaxmg._planning import Costs, Footprint, Plan, Routine, Speed, Traffic
from jaxmg._planning.time_model import SYEVD_IN_CUSOLVERMG, TRIANGLE

_BAND_COLUMNS = 700  # replicated: the band and its panels
_CROSSED_ENTRIES = 4096 * 1024  # scratch for a run of a staircase, which XLA's plan does not show
# Whole matrices: LAPACK's workspace, and what GPUs add. cuSOLVER's is 4, and XLA keeps a copy.
_MORE_FOR_LOCAL = 2, 3


def _more_columns(layout: Layout, platform: str, vectors: bool) -> float:
    if platform == "cpu" or layout.size == 0:
        return _BAND_COLUMNS
    scratch = min(_CROSSED_ENTRIES / layout.size, layout.capacity) if platform == "gpu" else 0
    # [V W] and [W V] are gone before any vectors are made.
    delayed = 0 if vectors else 4 * delayed_columns(layout, CUDA)
    return _BAND_COLUMNS + scratch + delayed


@functools.lru_cache(maxsize=128)
def record_for(share: float) -> Routine:
    """For a call that wants this share of the vectors."""
    vectors = share > 0
    own = Costs(1, 0.24, 0)  # our band has a width of its own, whatever the tile
    by_backend = {"xla": own, "cusolvermg": SYEVD_IN_CUSOLVERMG}
    # A panel, V and A V along rows; V and A V along columns; both sets of reflectors to all.
    traffic = Traffic(3, 2, gathered=TRIANGLE, to_all=2 * vectors)
    speed = Speed(20 / 3, own, SYEVD_IN_CUSOLVERMG, by_backend, traffic)
    shards = {"xla": 1.25, "cusolvermg": 1.5, "local": 1.1}
    if vectors:
        shards = {"xla": min(2.7 + 2 * share, 4.2), "cusolvermg": 2.5, "local": 2.1}
    more_columns = functools.partial(_more_columns, vectors=vectors)
    footprint = Footprint(shards, more_columns, *_MORE_FOR_LOCAL, more_without_reuse=share)
    advice = "For the generalised problem A v = w B v, use sygvd(a, b)."
    gradient = 4 - 2 * share  # which computes all the vectors
    record = Routine("syevd", "syevd", speed, footprint, gradient, if_given_b=advice)
    return dataclasses.replace(record, with_fewer_vectors=record_for)


SYEVD = record_for(1)


def _is_whole(a: DistMatrix, wanted: Wanted) -> bool:
    return wanted.vectors and len(wanted.subset) == a.rows.size


def _probes(a: DistMatrix, wanted: Wanted) -> int:
    return eigenpairs.eigenpair_probes(a.dtype) if _is_whole(a, wanted) else PROBES


def _check(plan: Plan, a: Screened, found: Solution, wanted: Wanted) -> Array:
    of_a, w = a.fingerprint, found.from_origin
    if found.v and _is_whole(a.matrix, wanted):
        return verdict(eigenpairs.eigenpairs(of_a, w, found.v))
    assert found.trace is not None
    excess = eigenpairs.eigenvalues(of_a, psum(found.trace, plan.axes), w)
    if found.v and wanted.vectors:
        excess = jnp.maximum(excess, eigenpairs.some_eigenpairs(of_a, w, found.v, wanted.subset))
    return verdict(excess)


def _solve(plan: Plan, wanted: Wanted, a: Screened, interval: Interval | None) -> Solution:
    storage, origin = plan.storage(a.matrix.shape), interval and interval.origin(-a.power)
    w, v, status = plan.backend.syevd(as_columns(a.scaled), storage, wanted.of_vectors, origin)
    trace = own_trace(a.matrix, a.fingerprint.scale)
    return Solution(w, wanted.unless_unused(v), status, -a.power, trace)


@driver(screen=[Screen(is_hermitian=True, probes=_probes)], check=_check)
def diagonalise(
    plan: Plan, a: Screened, interval: Interval | None = None, *, wanted: Wanted
) -> Solution:
    """Of the user's matrix, within an opaque driver."""

    def skip(a: Screened, _: Interval | None) -> Solution:
        return unsolved(a, wanted, jnp.int32(0))._replace(trace=jnp.zeros_like(a.fingerprint.norm))

    solve = skip if plan.is_empty else functools.partial(_solve, plan, wanted)
    return if_ok(a.status, solve, skip, a, interval).within(interval)


@driver(screen=[Screen(probes=_probes)], check=_check)
def diagonalise_own(
    plan: Plan, a: Screened, interval: Interval | None = None, *, wanted: Wanted
) -> Solution:
    """Of a matrix that we made, and that is thus Hermitian within rounding.

    It has no ``cond``, which would keep that matrix alive, and cost a shard.
    """
    a = a._replace(matrix=a.matrix.where(a.status == 0))
    return _solve(plan, wanted, a, interval).within(interval)


def unsolved(a: Screened, wanted: Wanted, status: Array) -> Solution:
    """Zeros, in the place of a solution."""
    v = DistMatrix.zeros(of_vectors(a.matrix.distribution, wanted.of_vectors), a.matrix.dtype)
    w = jnp.zeros(a.matrix.rows.size, a.fingerprint.norm.dtype)
    return Solution(w, wanted.unless_unused(v), status, -a.power)


@driver(donates_to="v")
def syevd(plan: Plan, a: DistMatrix, *bounds: Bound, wanted: Wanted) -> Eigenpairs:
    return with_all_slots(_syevd(plan, a, interval_of(plan, bounds), wanted=wanted), wanted)


def _jvp(
    plan: Plan, a: DistMatrix, interval: Interval | None, da: DistMatrix, _: None, wanted: Wanted
) -> tuple[Eigenpairs, Changes]:
    def solve(wanted: Wanted) -> Eigenpairs:
        return _syevd(plan, a, interval if wanted.by_value else None, wanted=wanted)

    return differentiate(plan, wanted, solve, symmetrised(plan, da))


@driver(results=["w", "v"], jvp=_jvp)
def _syevd(plan: Plan, a: DistMatrix, interval: Interval | None, wanted: Wanted) -> Eigenpairs:
    found = diagonalise(plan, a, interval, wanted=wanted)
    return for_user(found.unscaled(wanted), wanted, a.distribution)


def keeps_vectors_in_a_block(plan: Plan) -> bool:
    """Whether `diagonalise` works on the very array that it returns, and not on a padded one."""
    return plan.backend.IS_DISTRIBUTED and plan.layout.capacity == plan.layout.block
