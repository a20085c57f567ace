"""The Hermitian eigenproblem."""

import functools

import jax
import jax.numpy as jnp

from jaxmg._algorithms.eigh.to_band import delayed_columns
from jaxmg._checks import eigenpairs as verify_eigh
from jaxmg._checks import residuals as verify
from jaxmg._checks.screen import Survey
from jaxmg._core.collectives import psum
from jaxmg._core.numerics import any_of, standard_promotion
from jaxmg._core.probes import PROBES
from jaxmg._core.scaling import ldexp
from jaxmg._core.status import Status, first_failure, flag, if_ok
from jaxmg._drivers.eigen.pairs import (
    Eigenpairs,
    Solution,
    Wanted,
    differentiate,
    for_user,
    hermitian_tangent,
)
from jaxmg._drivers.factor import block_diagonal
from jaxmg._drivers.guard import guarded
from jaxmg._kernels.platforms import CUDA
from jaxmg._matrix.layout import Layout
from jaxmg._planning.cost_model import Costs, Footprint, Routine, Speed, Traffic
from jaxmg._planning.plan import Plan
from jaxmg._planning.time_model import SYEVD_IN_CUSOLVERMG, TRIANGLE

_BAND_COLUMNS = 700  # replicated: the band and its panels
_CROSSED_ENTRIES = 4096 * 1024  # scratch for a run of a staircase, which XLA's plan does not show
# In whole matrices. cuSOLVER's workspace is 4, and XLA's GPU compiler keeps one more copy.
_LAPACKS_WORKSPACE, _MORE_FOR_LOCAL_ON_GPUS = 2, 3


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
    footprint = Footprint(
        shards, more_columns, _LAPACKS_WORKSPACE, _MORE_FOR_LOCAL_ON_GPUS, more_without_reuse=share
    )
    advice = "For the generalised problem A v = w B v, use sygvd(a, b)."
    return Routine(
        "syevd", "syevd", speed, footprint, 4, if_given_b=advice, with_fewer_vectors=record_for
    )


SYEVD = record_for(1)


def syevd(plan: Plan, block: jax.Array, wanted: Wanted) -> tuple:
    """The values, the status, and this device's block of V or of scratch to hold a donation."""
    return _syevd(plan, wanted, block.astype(plan.dtype))[:3]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _syevd(plan: Plan, wanted: Wanted, block: jax.Array) -> Eigenpairs:
    return plan.opaque(lambda block: for_user(plan, wanted, diagonalise(plan, wanted, block)))(
        block
    )


@functools.partial(_syevd.defjvp, symbolic_zeros=True)
@standard_promotion()
def _(plan: Plan, wanted: Wanted, primals: tuple, tangents: tuple) -> tuple:
    da = hermitian_tangent(plan, *tangents)
    return differentiate(plan, wanted, lambda x: _syevd(plan, x, *primals), da)


def diagonalise(plan: Plan, wanted: Wanted, block: jax.Array, is_own: bool = False) -> Solution:
    """Screens, solves and verifies, within the opaque part of a routine.

    A matrix that ``is_own``, and not the user's, is Hermitian within rounding and may be used up.
    """
    layout, axes, count = plan.layout, plan.axes, wanted.count(plan)
    is_whole = wanted.vectors and len(wanted.subset) == layout.size

    def solve(block: jax.Array, surveyed: Survey) -> tuple[jax.Array, ...]:
        trace = jnp.zeros_like(surveyed.scale)
        if not is_whole:  # only then is it checked
            trace = (block_diagonal(block, axes) * surveyed.scale).sum()
        scaled = ldexp(block, -surveyed.largest_exponent)
        w, v, status = plan.module.syevd(scaled, plan.distribution, wanted.of_vectors)
        return w, v[:count], trace, status

    def skip(block: jax.Array, surveyed: Survey) -> tuple[jax.Array, ...]:
        w = jnp.zeros(layout.size, surveyed.scale.dtype)
        return w, jnp.zeros_like(block[:count]), jnp.zeros_like(surveyed.scale), jnp.int32(0)

    def compute(block: jax.Array, surveyed: Survey, screened: jax.Array) -> tuple[tuple, jax.Array]:
        if is_own:  # a cond would keep it to the end
            *found, status = solve(jnp.where(screened == 0, block, 0), surveyed)
        else:
            *found, status = if_ok(screened, solve if layout.size else skip, skip, block, surveyed)
        return (*found, surveyed), status

    def verdict(found: tuple) -> jax.Array:
        w, v, trace, surveyed = found
        of_block = surveyed.T if plan.matrix.transposed else surveyed
        if is_whole:
            return verify.verdict(verify_eigh.eigenpairs(of_block, w, v, axes))
        excess = verify_eigh.eigenvalues(surveyed, psum(trace, axes), w)
        if wanted.vectors:
            of_vectors = verify_eigh.some_eigenpairs(of_block, w, v, wanted.subset, axes)
            excess = jnp.maximum(excess, of_vectors)
        return verify.verdict(excess)

    probes = verify_eigh.eigenpair_probes(plan.dtype) if is_whole else PROBES
    (w, v, _, surveyed), status = guarded(plan, block, compute, verdict, not is_own, probes)
    return scaled_back(Solution(w, v, status), surveyed.largest_exponent, wanted)


def keeps_vectors_in_a_block(plan: Plan) -> bool:
    """Whether `diagonalise` works on the very array that it returns, and not on a padded one."""
    return plan.module.IS_DISTRIBUTED and plan.layout.capacity == plan.layout.block


def scaled_back(solution: Solution, power: jax.Array, wanted: Wanted) -> Solution:
    """With 2^power times the eigenvalues. It fails if a wanted one overflows."""
    w, subset = ldexp(solution.spectrum, power), wanted.subset
    overflowed = flag(any_of(jnp.isinf(w[subset.start : subset.stop])), Status.VERIFICATION_FAILED)
    spreads = None if solution.spreads is None else ldexp(solution.spreads, power)
    return Solution(w, solution.vectors, first_failure(solution.status, overflowed), spreads)
