"""The Hermitian eigenproblem."""

import functools

import jax
import jax.numpy as jnp

from jaxmg._algorithms.eigh.divide_conquer import leaves_and_order
from jaxmg._algorithms.eigh.to_band import delayed_columns
from jaxmg._core.collectives import position, psum
from jaxmg._core.numerics import standard_promotion
from jaxmg._core.probes import PROBES
from jaxmg._core.scaling import ldexp
from jaxmg._core.status import Status, first_failure, flag, if_ok, nan_unless_ok
from jaxmg._core.strips import indices
from jaxmg._core.varying import vary, varying_axes
from jaxmg._kernels.platforms import CUDA
from jaxmg._matrix.layout import Layout
from jaxmg._matrix.redistribute import transpose
from jaxmg._routines import verify
from jaxmg._routines.cost import SYEVD_IN_CUSOLVERMG, TRIANGLE
from jaxmg._routines.guard import guarded
from jaxmg._routines.plan import Plan
from jaxmg._routines.products import adjoint_times, hermitian_part, times, without_padding
from jaxmg._routines.record import Costs, Footprint, Routine, Speed, Traffic
from jaxmg._routines.screen import Survey
from jaxmg._routines.shard import as_rows, block_diagonal, no_tangent

# Eigenvalues within this many eps ||A|| of each other count as equal in a derivative.
_SMALLEST_GAP = 8

_BAND_COLUMNS = 700  # replicated: the band and its panels
_CROSSED_ENTRIES = 4096 * 1024  # scratch for a run of a staircase, which XLA's plan does not show
_UNSHARED_ON_GPUS = 0.4  # shards
_LAPACKS_WORKSPACE = 2  # whole matrices


def _more_columns(layout: Layout, platform: str, vectors: bool) -> float:
    if platform == "cpu" or layout.size == 0:
        return _BAND_COLUMNS
    scratch = min(_CROSSED_ENTRIES / layout.size, layout.capacity) if platform == "gpu" else 0
    columns = _BAND_COLUMNS + scratch
    if not vectors:  # [V W] and [W V], which are gone before any vectors are made
        return columns + 4 * delayed_columns(layout, CUDA)
    # XLA does not let an array that padding has made larger share the result's memory.
    growth = (leaves_and_order(layout, CUDA)[1] / layout.size) ** 2 - 1
    return columns + (_UNSHARED_ON_GPUS + growth) * layout.capacity


def _record(vectors: bool, **shards: float) -> Routine:
    own = Costs(1, 0.24, 0)  # our band has a width of its own, whatever the tile
    by_backend = {"xla": own, "cusolvermg": SYEVD_IN_CUSOLVERMG}
    # A panel, V and A V along rows; V and A V along columns; both sets of reflectors to all.
    traffic = Traffic(3, 2, gathered=TRIANGLE, to_all=2 * vectors)
    speed = Speed(20 / 3, own, SYEVD_IN_CUSOLVERMG, by_backend, traffic)
    more_columns = functools.partial(_more_columns, vectors=vectors)
    footprint = Footprint(shards, more_columns, _LAPACKS_WORKSPACE, auto_checks_fit=True)
    advice = "syevd does not solve the generalised problem A v = w B v."
    return Routine("syevd", "syevd", speed, footprint, if_given_b=advice)


SYEVD = _record(vectors=True, xla=4.2, cusolvermg=3.2, local=3.1)
SYEVD_VALUES = _record(vectors=False, xla=1.25, cusolvermg=2.2, local=3.1)


def syevd(plan: Plan, block: jax.Array, vectors: bool, donate: bool) -> tuple:
    """The values, the status, and this device's block of V or of workspace to hold a donation."""
    return _syevd(plan, vectors, donate, block.astype(plan.dtype))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2))
def _syevd(plan: Plan, vectors: bool, donate: bool, block: jax.Array) -> tuple:
    layout, axes = plan.layout, plan.axes
    rows = layout.block if vectors or donate else 0

    def solve(block: jax.Array, surveyed: Survey) -> tuple[jax.Array, ...]:
        trace = psum((block_diagonal(block, axes) * surveyed.scale).sum(), axes)
        scaled = ldexp(block, -surveyed.largest_exponent)
        w, v, status = plan.module.syevd(scaled, plan.distribution, vectors)
        return w, v[:rows], trace, status

    def skip(block: jax.Array, surveyed: Survey) -> tuple[jax.Array, ...]:
        w = jnp.zeros(layout.size, surveyed.scale.dtype)
        return w, jnp.zeros_like(block[:rows]), w.sum(), jnp.int32(0)

    def compute(block: jax.Array, surveyed: Survey, screened: jax.Array) -> tuple[tuple, jax.Array]:
        *found, status = if_ok(screened, solve if layout.size else skip, skip, block, surveyed)
        return (*found, surveyed), status

    def verdict(found: tuple) -> jax.Array:
        w, v, trace, surveyed = found
        if not vectors:
            return verify.verdict(verify.eigenvalues(surveyed, trace, w))
        of_block = surveyed.T if plan.matrix.transposed else surveyed
        return verify.verdict(verify.eigenpairs(of_block, w, v, axes))

    def diagonalise(block: jax.Array) -> tuple[jax.Array, ...]:
        probes = verify.eigenpair_probes(plan.dtype) if vectors else PROBES
        (w, v, _, surveyed), status = guarded(plan, block, compute, verdict, True, probes)
        # Rows of A are columns of its conjugate, and gave the conjugates of the columns of V.
        if vectors and not plan.matrix.transposed:
            v = transpose(v, layout.blocks, layout.blocks, axes).conj()
        w = ldexp(w, surveyed.largest_exponent)
        overflowed = flag(jnp.isinf(w).any(), Status.VERIFICATION_FAILED)
        status = first_failure(status, overflowed)
        return nan_unless_ok(status, w), status, nan_unless_ok(status, v)

    return plan.opaque(diagonalise)(block)


@functools.partial(_syevd.defjvp, symbolic_zeros=True)
@standard_promotion()
def _(plan: Plan, vectors: bool, donate: bool, primals: tuple, tangents: tuple) -> tuple:
    """With M = V^H dA V: dw = diag(M), and dV = V X where X_ij = M_ij / (w_j - w_i).

    X is zero between equal eigenvalues, whose vectors have no derivative.
    """
    axes = plan.axes
    w, status, block = _syevd(plan, True, False, *primals)
    v = as_rows(plan, without_padding(block, axes))
    da_v = times(hermitian_part(as_rows(plan, *tangents), axes), v, axes)
    dw = vary(psum((v.conj() * da_v).real.sum(0), axes), varying_axes(w))
    if not vectors:
        unused = block if donate else block[:0]
        return (w, status, unused), (dw, *no_tangent((status, unused)))

    gaps = w - w.take(position(axes) * len(v) + indices(len(v)), mode="clip")[:, None]
    equal = jnp.abs(gaps) <= _SMALLEST_GAP * jnp.finfo(w.dtype).eps * jnp.abs(w).max(initial=0)
    x = jnp.where(equal, 0, adjoint_times(v, da_v, axes) / jnp.where(equal, 1, gaps))
    return (w, status, block), (dw, no_tangent(status), as_rows(plan, times(v, x, axes)))
