"""The polar and the singular value decomposition of a matrix that is not wide, in blocks of rows.

A tall A is first reduced to the square R of A = Q R. Then R = U H, and H = V diag(s) V^H. These
steps run within the opaque part of a routine.
"""

import math
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxmg._algorithms.polar import unitary_factor
from jaxmg._backends import local
from jaxmg._backends.choice import largest_local_order, platform_for
from jaxmg._checks.product import Sketch
from jaxmg._checks.screen import screen_finite
from jaxmg._core.collectives import pmax, psum
from jaxmg._core.loops import over_strips
from jaxmg._core.numerics import abs_squared, adjoint, matmul
from jaxmg._core.probes import PROBES, norm_from_forms, probes
from jaxmg._core.scaling import ldexp
from jaxmg._core.slicing import window
from jaxmg._core.status import Status, first_failure, flag, nan_unless_ok
from jaxmg._core.workarounds.schedule import together
from jaxmg._drivers import qr_steps
from jaxmg._drivers.eigen.pairs import Wanted
from jaxmg._drivers.eigen.syevd import diagonalise
from jaxmg._drivers.matmul import Use, multiply_rows
from jaxmg._drivers.products import own_entries, own_rows, whole_rows, without_padding
from jaxmg._drivers.rectangular import RectangularPlan
from jaxmg._kernels.moves import zeros_after
from jaxmg._matrix.redistribute import transpose

Kind = Literal["polar", "svd", "values"]


class Factors(NamedTuple):
    """A = left diag(s) right. The polar form has no s, and the values alone have no matrices."""

    status: jax.Array
    left: Any
    s: Any
    right: Any


def decompose(plan: RectangularPlan, rows: jax.Array, kind: Kind, lift: Any = 0) -> Factors:
    """The factors of 2^lift A. Within, the matrix is scaled to entries of O(1)."""
    (height, width), axes = plan.shape, plan.axes
    sketch = Sketch.of(rows, plan.shape, (axes, ()))
    power = -sketch.largest_exponent
    if height == width or not plan.module.IS_DISTRIBUTED:
        found = _directly(plan, rows, power, sketch.norm, kind)
    else:
        qr = qr_steps.factor(plan, rows)
        upper = qr_steps.upper(plan, qr, width, power)
        found = _directly(plan, upper, jnp.int32(0), sketch.norm, kind)
        status, left = first_failure(qr.status, found.status), found.left
        if left is not None:
            applied, left = qr_steps.times_q(plan, qr, left, adjoint=False)
            status = first_failure(status, applied)
        found = found._replace(status=status, left=left)

    status = first_failure(sketch.finite_status, found.status, _verdict(plan, sketch, found))
    sized = ldexp(found.right if kind == "polar" else found.s, lift - power)
    overflowed = flag(screen_finite(sized, axes) != 0, Status.VERIFICATION_FAILED)
    status = first_failure(status, overflowed)
    found = found._replace(right=sized) if kind == "polar" else found._replace(s=sized)
    return Factors(status, *jax.tree.map(lambda x: nan_unless_ok(status, x), found[1:]))


def _directly(
    plan: RectangularPlan, rows: jax.Array, power: jax.Array, norm: jax.Array, kind: Kind
) -> Factors:
    """The factors of 2^power A, which has that ``norm``. A distributed one is square."""
    square, size, axes = plan.square, plan.short, plan.axes
    if _is_for_lapack(plan):
        whole = jnp.where(jnp.isfinite(norm), ldexp(whole_rows(rows, size, axes), power), 0)
        return _by_lapack(plan, whole, kind)

    u = unitary_factor(rows, square.distribution, power, norm, nearly=kind == "svd")
    use = Use((size, size))
    later = power + jnp.isnan(u[0, 0])  # so that this copy is not made before the iteration
    status, h = multiply_rows(square, u, ldexp(rows, later), use.H, use)
    status = flag(status != 0, Status.VERIFICATION_FAILED)
    if kind == "polar":
        blocks = square.layout.blocks
        return Factors(status, u, None, (h + transpose(h, blocks, blocks, axes).conj()) / 2)

    # The values of -H ascend as those of H descend.
    w, vh, solved, _ = diagonalise(square, Wanted(range(size), kind == "svd"), -h, is_own=True)
    status = first_failure(status, solved)
    # A value below the rounding error may come out negative, so it is raised to a tiny floor.
    # Each has a floor of its own, since a second derivative is NaN at equal values.
    floors = jnp.finfo(w.dtype).eps ** 2 * jnp.linspace(1, 0, size, endpoint=False, dtype=w.dtype)
    s = jnp.maximum(0 - w, floors * jnp.abs(w[0]))
    if kind == "values":
        return Factors(status, None, s, None)
    # XLA would finish s last, and what it keeps for that would split the eigensolver's free memory.
    vh, s = together(without_padding(vh, size, axes), s)
    multiplied, u = multiply_rows(square, u, vh, use, use.H)
    # U was only nearly unitary, which has stretched each value as it has its vector.
    lengths = jnp.sqrt(psum(_column_squares(u), axes))
    return Factors(first_failure(status, multiplied), u / lengths, lax.cummin(s / lengths), vh)


def _column_squares(rows: jax.Array) -> jax.Array:
    """In short sums, since the rounding errors of equal terms add up."""
    count, width = rows.shape
    height = min(count, math.isqrt(count) + 1)

    def add(start: jax.Array, fresh: jax.Array, sums: jax.Array) -> jax.Array:
        strip = window(rows, (start, 0), (height, width))
        return sums + jnp.where(fresh[:, None], abs_squared(strip), 0).sum(0)

    return over_strips(count, height, add, zeros_after((width,), rows[0, 0].real))


def _is_for_lapack(plan: RectangularPlan) -> bool:
    """On a distributed backend: on one CPU, or for a small R that is no larger than a shard."""
    platform, is_alone = platform_for(plan.placement), plan.layout.parts == 1
    if not plan.module.IS_DISTRIBUTED or (is_alone and platform == "cpu"):
        return True
    has_r = plan.shape[0] > plan.short
    if is_alone and not has_r and plan.short > 1:  # QDWH does not take a single number
        return False
    return plan.short <= min(largest_local_order(None, platform), plan.layout.block)


def _by_lapack(plan: RectangularPlan, whole: jax.Array, kind: Kind) -> Factors:
    u, s, vh = local.gesvd(whole, kind != "values")
    found = Factors(flag(jnp.isnan(s).any(), Status.NO_CONVERGENCE), u, s, vh)
    if kind == "polar":
        h = matmul(adjoint(vh) * s, vh)
        found = Factors(found.status, matmul(u, vh), None, (h + adjoint(h)) / 2)
    left, right = jax.tree.map(lambda x: own_rows(x, plan.axes), (found.left, found.right))
    return found._replace(left=left, right=right)


def _verdict(plan: RectangularPlan, sketch: Sketch, found: Factors) -> jax.Array:
    """The factors must give A p and be orthonormal. The values alone must have the norm of A."""
    (_, left, s, right), width, axes = found, plan.short, plan.axes
    limits = jnp.finfo(plan.dtype)
    tolerance = qr_steps.tolerance(plan, by_lapack=not plan.module.IS_DISTRIBUTED)
    flushed = plan.shape[0] * width**0.5 * (limits.tiny * sketch.scale)  # subnormal entries
    limit = tolerance * sketch.norm + flushed
    if left is None:
        is_right = jnp.abs(jnp.linalg.norm(s) - sketch.norm) <= limit
        return flag(pmax(jnp.int32(~is_right), axes), Status.VERIFICATION_FAILED)

    p = probes(width).astype(plan.dtype)

    def is_orthonormal(rows: jax.Array) -> jax.Array:
        images = matmul(p, rows.T)
        forms = psum((images[:, None] * images.conj()).sum(-1), axes) - matmul(p, p.T)
        return norm_from_forms(forms) <= tolerance * width**0.5

    is_right, inner = is_orthonormal(left), matmul(right, p.T)
    if s is not None:
        is_right, inner = is_right & is_orthonormal(right), own_entries(s, axes) * inner
    errors = matmul(whole_rows(inner, width, axes).T, left.T) - sketch.times_probes.part
    is_right &= jnp.sqrt(psum(abs_squared(errors).sum(), axes) / PROBES) <= limit
    return flag(pmax(jnp.int32(~is_right), axes), Status.VERIFICATION_FAILED)
