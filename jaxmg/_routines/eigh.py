"""The Hermitian eigenproblem."""

import functools

import jax
import jax.numpy as jnp

from jaxmg._core.collectives import position, psum
from jaxmg._core.numerics import standard_promotion
from jaxmg._core.probes import PROBES
from jaxmg._core.scaling import ldexp
from jaxmg._core.status import Status, first_failure, flag, if_ok, nan_unless_ok
from jaxmg._core.strips import indices
from jaxmg._core.varying import vary, varying_axes
from jaxmg._matrix.redistribute import transpose
from jaxmg._routines import verify
from jaxmg._routines.plan import Plan
from jaxmg._routines.products import adjoint_times, hermitian_part, times, without_padding
from jaxmg._routines.screen import Survey, screen_hermitian, survey
from jaxmg._routines.shard import as_rows, block_diagonal, no_tangent

# Eigenvalues within this many eps ||A|| of each other count as equal in a derivative.
_SMALLEST_GAP = 8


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
        w, v, status = plan.module.syevd(scaled, layout, axes, vectors)
        excess = (
            verify.eigenpairs(surveyed, w, v, axes)
            if vectors
            else verify.eigenvalues(surveyed, trace, w)
        )
        return w, v[:rows], first_failure(status, verify.verdict(excess))

    def skip(block: jax.Array, surveyed: Survey) -> tuple[jax.Array, ...]:
        w = jnp.zeros(layout.size, surveyed.scale.dtype)
        return w, jnp.zeros_like(block[:rows]), jnp.int32(0)

    def diagonalise(block: jax.Array) -> tuple[jax.Array, ...]:
        surveyed = survey(block, axes, count=verify.EIGENPAIR_PROBES if vectors else PROBES)
        screened = screen_hermitian(block, surveyed, axes)
        w, v, status = if_ok(screened, solve if layout.size else skip, skip, block, surveyed)
        # Rows of A are columns of its conjugate, and gave the conjugates of the columns of V.
        if vectors and not plan.matrix.transposed:
            v = transpose(v, layout.blocks, layout.blocks, axes).conj()
        w = ldexp(w, surveyed.largest_exponent)
        overflowed = flag(jnp.isinf(w).any(), Status.VERIFICATION_FAILED)
        status = first_failure(screened, status, overflowed)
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
