"""Verifies a few eigenpairs or singular triplets, whose vectors are matrices in blocks of rows.

Each check gives an excess, as in `residuals`. The matrices and the values are scaled alike, and
``allowed`` is the residual at which the iteration may have stopped.
"""

import jax.numpy as jnp
from jax import Array

from jaxmg._blas.gemv import gemv
from jaxmg._checks.fingerprint import Fingerprint, own_probes
from jaxmg._checks.residuals import excess_of, overall_tolerance, tolerance
from jaxmg._core.collectives import psum
from jaxmg._core.numerics import abs_squared, matmul
from jaxmg._core.probes import PROBES, norm_from_forms, probed_norm, probes
from jaxmg._core.scaling import ldexp
from jaxmg._kernels.products import matmul_in_short_sums
from jaxmg._matrix import DistMatrix

_SCATTER = 4  # of an estimate from the probes


def eigenpairs(
    of_a: Fingerprint, of_b: Fingerprint | None, w: Array, v: DistMatrix, allowed: Array
) -> Array:
    """Of A v = w B v, where None stands for the identity."""
    size, lengths = v.rows.size, jnp.sqrt(v.map(abs_squared).sum(0))
    p_b = probes(size).astype(v.dtype) if of_b is None else of_b.probes_times
    errors = gemv(v.T, of_a.probes_times) - w * gemv(v.T, p_b)
    limit = tolerance(of_a, True, _SCATTER) + _SCATTER * allowed * (of_b.norm if of_b else 1)
    if of_b is not None:
        limit += jnp.abs(w) * tolerance(of_b, True, _SCATTER)
    return excess_of(probed_norm(errors, 0) / lengths / limit, jnp.ones_like(allowed))


def triplets(of_a: Fingerprint, u: DistMatrix, s: Array, v: DistMatrix, allowed: Array) -> Array:
    """Of A v = s u and A^H u = s v. The fingerprint's products are split as U and V are."""

    def probed(products: Array, x: DistMatrix) -> list[Array]:
        """In one product. XLA's GPU compiler would merge two, and then fail on their layout."""
        rows = jnp.concatenate([products, own_probes(x.rows, len(x.local), x.dtype)[:PROBES]])
        return jnp.split(psum(matmul_in_short_sums(rows, x.local), x.grid.axes), 2)

    (a_v, p_v), (a_u, p_u) = probed(of_a.probes_times, v), probed(of_a.times_probes.conj(), u)
    errors = jnp.maximum(probed_norm(a_v - s * p_u, 0), probed_norm(a_u - s * p_v, 0))
    (height, width), tiny = (u.rows.size, v.rows.size), jnp.finfo(s.dtype).tiny
    flushed = height * width**0.5 * ldexp(jnp.asarray(tiny), -of_a.largest_exponent)
    limit = overall_tolerance(height, s.dtype) * of_a.norm + flushed + _SCATTER * allowed
    return jnp.stack([excess_of(errors, limit), orthonormal(u), orthonormal(v)]).max()


def orthonormal(q: DistMatrix) -> Array:
    """Of Q^H Q = I. It compares (Q p)^H (Q p') with p^T p'."""
    size, count = q.shape
    p = probes(count).astype(q.dtype)
    images = matmul(p, q.local.T)
    forms = psum(matmul_in_short_sums(images, images.conj().T), q.grid.axes) - matmul(p, p.T)
    limit = jnp.asarray(overall_tolerance(size, q.dtype) * count**0.5, forms.real.dtype)
    return excess_of(norm_from_forms(forms), limit)
