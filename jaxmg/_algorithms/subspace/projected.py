"""Decompositions of the small matrix within a subspace, which every device holds."""

import jax.numpy as jnp
from jax import Array, lax

from jaxmg._core.numerics import adjoint, matmul
from jaxmg._core.workarounds.lapack import in_one_thread
from jaxmg._kernels import dense


def eigh(a: Array) -> tuple[Array, Array]:
    """The eigenvalues and vectors of its Hermitian part."""
    mean = jnp.trace(a).real / len(a)  # without it, the errors are relative to the spread
    centred = a - mean * jnp.eye(len(a), dtype=a.dtype)
    v, w = in_one_thread(lambda a: lax.linalg.eigh(a), 5 * len(a) ** 3, centred)
    return w + mean, v


def svd(a: Array) -> tuple[Array, Array, Array]:
    """U, s and V.

    LAPACK leaves up to 100 eps off the diagonal of M = U^H A V, which would stay in the residuals.
    So a small turn of U makes M Hermitian, and its eigenvectors then turn both U and V.
    """
    a = jnp.where(jnp.isfinite(a), a, 0)
    u, s, vh = dense.svd(a, vectors=True)
    assert u is not None
    assert vh is not None
    m = matmul(adjoint(u), matmul(a, adjoint(vh)))
    skew, sums = m - adjoint(m), s + s[:, None]
    is_small = jnp.abs(skew) < jnp.finfo(s.dtype).eps ** 0.5 / len(s) * sums
    turn = jnp.where(is_small, skew / sums, 0)
    w, z = eigh(matmul(turn, m) - m)
    return matmul(u + matmul(u, turn), z), jnp.maximum(-w, 0), matmul(adjoint(vh), z)
