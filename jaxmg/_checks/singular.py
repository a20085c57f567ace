"""Verifies a polar or a singular value decomposition of a matrix that is not wide."""

import jax.numpy as jnp
from jax import Array

from jaxmg._blas.gemv import gemv, own_images
from jaxmg._checks.residuals import overall_tolerance
from jaxmg._checks.screen import Screened
from jaxmg._core.collectives import Axes, pmax, psum
from jaxmg._core.numerics import abs_squared, matmul
from jaxmg._core.probes import PROBES, norm_from_forms, probed_norm, probes
from jaxmg._core.slicing import indices
from jaxmg._core.status import Status, flag
from jaxmg._matrix import DistMatrix


def verdict_on_values(a: Screened, s: Array, tolerance: float) -> Array:
    """The singular values alone must have the norm of A."""
    error = jnp.abs(jnp.linalg.norm(s) - a.fingerprint.norm)
    return _verdict(error <= _limit(a, tolerance), a.matrix.grid.axes)


def verdict_on_band(band: Array, p: Array, images: Array, norm: Array, axes: Axes) -> Array:
    """B = Q^H A Z, for ``band[i, k]`` = B[i, i + k] and an A of this ``norm``.

    The probes have gone through Z^H, and their ``images`` under A through Q^H.
    """
    size, diagonals = band.shape
    near = p.take(indices(size)[:, None] + indices(diagonals), 1, mode="fill", fill_value=0)
    error = probed_norm((band[None] * near).sum(-1) - images)
    return _verdict(error <= overall_tolerance(size, norm.dtype) * norm, axes)


def verdict_on_pairs(w: Array, norm: Array, axes: Axes) -> Array:
    """The ascending eigenvalues of a Jordan-Wielandt matrix must be -s and s.

    The eigensolver knows nothing of that, so each value is found twice.
    """
    error = jnp.abs(w + w[::-1]).max() / 2
    return _verdict(error <= overall_tolerance(len(w), norm.dtype) * norm, axes)


def verdict_on_factors(
    a: Screened, left: DistMatrix, s: Array | None, right: DistMatrix, tolerance: float
) -> Array:
    """A = left diag(s) right, where ``left`` is orthonormal and its rows are split as those of A.

    With an ``s``, ``right`` must be orthonormal too.
    """
    p = probes(right.columns.size).astype(left.dtype)

    def is_orthonormal(x: DistMatrix) -> Array:
        images = own_images(x, p)
        forms = psum((images[:, None] * images.conj()).sum(-1), x.grid.own_column) - matmul(p, p.T)
        return norm_from_forms(forms) <= tolerance * x.columns.size**0.5

    is_right, inner = is_orthonormal(left), gemv(right, p)
    if s is not None:
        is_right, inner = is_right & is_orthonormal(right), s * inner
    errors = own_images(left, inner) - a.fingerprint.times_probes
    error = jnp.sqrt(psum(abs_squared(errors).sum(), left.grid.own_column) / PROBES)
    return _verdict(is_right & (error <= _limit(a, tolerance)), a.matrix.grid.axes)


def _limit(a: Screened, tolerance: float) -> Array:
    (height, width), tiny = a.matrix.shape, jnp.finfo(a.matrix.dtype).tiny
    flushed = height * width**0.5 * (tiny * a.fingerprint.scale)  # subnormal entries
    return tolerance * a.fingerprint.norm + flushed


def _verdict(is_right: Array, axes: Axes) -> Array:
    return flag(pmax(jnp.int32(~is_right), axes), Status.VERIFICATION_FAILED)
