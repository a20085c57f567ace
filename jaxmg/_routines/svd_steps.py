"""The polar and the singular value decomposition of a matrix that is not wide, in blocks of rows.

A tall A is first reduced to the square R of A = Q R. Then R = U H, and H = V diag(s) V^H. These
steps run within the opaque part of a routine.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxmg._algorithms.polar import unitary_factor
from jaxmg._backends import local
from jaxmg._backends.choice import is_too_small_to_split
from jaxmg._core.collectives import pmax, psum
from jaxmg._core.numerics import abs_squared, adjoint, matmul
from jaxmg._core.probes import PROBES, norm_from_forms, probes
from jaxmg._core.scaling import ldexp
from jaxmg._core.status import Status, first_failure, flag, nan_unless_ok
from jaxmg._matrix.layout import Layout
from jaxmg._matrix.redistribute import transpose
from jaxmg._routines import qr_steps, verify
from jaxmg._routines.eigenpairs import Wanted
from jaxmg._routines.eigh import diagonalise
from jaxmg._routines.matmul import Use, multiply_rows
from jaxmg._routines.products import own_entries, own_indices, whole_rows, without_padding
from jaxmg._routines.rectangular import RectangularPlan
from jaxmg._routines.verify_product import Sketch


class Factors(NamedTuple):
    """A = left diag(s) right. The polar form has no s, and the values alone have no matrices."""

    status: jax.Array
    left: Any
    s: Any
    right: Any


def polar(plan: RectangularPlan, rows: jax.Array) -> Factors:
    return _guarded(plan, rows, _polar_of_square, _polar_from)


def svd(plan: RectangularPlan, rows: jax.Array, vectors: bool) -> Factors:
    def of_square(plan: RectangularPlan, rows: jax.Array, sketch: Sketch) -> Factors:
        return _svd_of_square(plan, rows, sketch, vectors)

    return _guarded(plan, rows, of_square, lambda *svd: svd if vectors else (None, svd[1], None))


def _guarded(
    plan: RectangularPlan,
    rows: jax.Array,
    of_square: Callable[[RectangularPlan, jax.Array, Sketch], Factors],
    from_svd: Callable[..., tuple],
) -> Factors:
    """``of_square`` is distributed. A small matrix goes to LAPACK, and through ``from_svd``."""
    (height, width), axes = plan.shape, plan.axes
    is_small = is_too_small_to_split(None, plan.placement.platform, Layout(width, 1, 2))
    is_whole = not axes or (is_small and width <= plan.layout.block)

    def decompose(rows: jax.Array, sketch: Sketch) -> Factors:
        if not is_whole:
            return of_square(plan, rows, sketch)
        power = sketch.largest_exponent
        whole = jnp.where(sketch.finite_status == 0, whole_rows(rows, width, axes), 0)
        u, s, vh = local.gesvd(ldexp(whole, -power))
        status = flag(jnp.isnan(s).any(), Status.NO_CONVERGENCE)
        left, s, right = from_svd(u, ldexp(s, power), vh)
        own = own_indices(plan.layout.resized(width).block, axes)[:, 0]
        if axes and left is not None:
            left, right = (x.take(own, 0, mode="fill", fill_value=0) for x in (left, right))
        return Factors(status, left, s, right)

    def compute(rows: jax.Array, sketch: Sketch) -> Factors:
        if height == width or not axes:
            return decompose(rows, sketch)
        qr = qr_steps.factor(plan, rows)
        upper = qr_steps.upper(plan, qr)
        of_upper = Sketch.of(upper, (width, width), (axes, ()))
        found = decompose(upper, of_upper)
        status, left = first_failure(qr.status, found.status), found.left
        if left is not None:
            applied, left = qr_steps.times_q(plan, qr, left, adjoint=False)
            status = first_failure(status, applied)
        return found._replace(status=flag(status != 0, Status.VERIFICATION_FAILED), left=left)

    sketch = Sketch.of(rows, plan.shape, (axes, ()))
    found = compute(rows, sketch)
    status = first_failure(sketch.finite_status, found.status, _verdict(plan, sketch, found))
    return Factors(status, *jax.tree.map(lambda x: nan_unless_ok(status, x), found[1:]))


def _polar_from(u: jax.Array, s: jax.Array, vh: jax.Array) -> tuple:
    h = matmul(adjoint(vh) * s, vh)
    return matmul(u, vh), None, h / 2 + adjoint(h) / 2


def _nearly_polar(plan: RectangularPlan, rows: jax.Array, sketch: Sketch) -> Factors:
    """U and U^H A, which is Hermitian only within rounding."""
    square, use = plan.square, Use((plan.short,) * 2)
    u = unitary_factor(rows, square.distribution, -sketch.largest_exponent, sketch.norm)
    status, h = multiply_rows(square, u, rows, use.H, use)
    return Factors(flag(status != 0, Status.VERIFICATION_FAILED), u, None, h)


def _polar_of_square(plan: RectangularPlan, rows: jax.Array, sketch: Sketch) -> Factors:
    found, blocks = _nearly_polar(plan, rows, sketch), plan.square.layout.blocks
    h = found.right / 2
    return found._replace(right=h + transpose(h, blocks, blocks, plan.axes).conj())


def _svd_of_square(
    plan: RectangularPlan, rows: jax.Array, sketch: Sketch, vectors: bool
) -> Factors:
    (status, u, _, h), size = _nearly_polar(plan, rows, sketch), plan.short
    # The values of -H ascend as those of H descend.
    w, vh, solved, _ = diagonalise(plan.square, Wanted(range(size), vectors), -h, is_own=True)
    status, s = first_failure(status, solved), jnp.maximum(0 - w, 0)
    if not vectors:
        return Factors(status, None, s, None)
    vh, use = without_padding(vh, size, plan.axes), Use((size, size))
    multiplied, u = multiply_rows(plan.square, u, vh, use, use.H)
    return Factors(first_failure(status, multiplied), u, s, vh)


def _verdict(plan: RectangularPlan, sketch: Sketch, found: Factors) -> jax.Array:
    """The factors must give A p and be orthonormal. The values alone must have the norm of A."""
    (_, left, s, right), width, axes = found, plan.short, plan.axes
    power, limits = -sketch.largest_exponent, jnp.finfo(plan.dtype)
    tolerance = verify.overall_tolerance(plan.shape[0], plan.dtype)
    flushed = plan.shape[0] * width**0.5 * (limits.tiny * sketch.scale)  # subnormal entries
    limit = tolerance * sketch.norm + flushed
    if left is None:
        is_right = jnp.abs(jnp.linalg.norm(ldexp(s, power)) - sketch.norm) <= limit
        return flag(pmax(jnp.int32(~is_right), axes), Status.VERIFICATION_FAILED)

    p = probes(width).astype(plan.dtype)

    def is_orthonormal(rows: jax.Array) -> jax.Array:
        images = matmul(p, rows.T)
        forms = psum((images[:, None] * images.conj()).sum(-1), axes) - matmul(p, p.T)
        return norm_from_forms(forms) <= tolerance * width**0.5

    is_right = is_orthonormal(left)
    if s is None:
        middle = Sketch.of(right, (width, width), (axes, ()))
        inner = ldexp(middle.times_probes.part.T, middle.largest_exponent + power)
    else:
        inner, is_right = (
            own_entries(ldexp(s, power), axes) * matmul(right, p.T),
            is_right & is_orthonormal(right),
        )
    errors = matmul(whole_rows(inner, width, axes).T, left.T) - sketch.times_probes.part
    is_right &= jnp.sqrt(psum(abs_squared(errors).sum(), axes) / PROBES) <= limit
    return flag(pmax(jnp.int32(~is_right), axes), Status.VERIFICATION_FAILED)
