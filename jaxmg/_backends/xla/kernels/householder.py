"""Householder reflectors H = I - tau v v^H, with v[0] = 1, as in LAPACK.

A product H_0 H_1 ... is kept in the compact form I - V T V^H, with T upper triangular. Like V,
T is stored a column to a row.
"""

import jax
import jax.numpy as jnp
from jax import lax

from jaxmg._dispatch import kernel
from jaxmg._numerics import abs_squared, adjoint, matmul, normalizer
from jaxmg._strips import BLOCKS_PER_SIDE, indices, over_strips, strip_width, window, with_window


def reflector(x: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """``v``, ``tau`` and a real ``beta`` with H^H x = beta e_0, along the last axis."""
    scale = normalizer(jnp.abs(x).max(-1))  # or the squares could underflow
    x = x * scale[..., None]
    head, norm = x[..., 0], jnp.sqrt(abs_squared(x).sum(-1))
    beta = jnp.where(head.real < 0, norm, -norm)
    is_zero = norm == 0
    v = jnp.where(indices(x.shape[-1]) == 0, 1, x / jnp.where(is_zero, 1, head - beta)[..., None])
    return v, (beta - head) / jnp.where(is_zero, 1, beta), beta / scale


def gram(v: jax.Array) -> jax.Array:
    return matmul(v, adjoint(v))


def compact_factor(v_gram: jax.Array, tau: jax.Array) -> jax.Array:
    """T = (I + D S)^-1 D, where D = diag(tau) and S is the strict upper triangle of V^H V."""
    coupling = v_gram * tau[..., None, :]
    diagonal = tau[..., None] * jnp.eye(tau.shape[-1], dtype=tau.dtype)
    return lax.linalg.triangular_solve(coupling, diagonal, lower=True, unit_diagonal=True)


def unpack(packed: jax.Array, start: jax.Array) -> jax.Array:
    """The reflectors of a factored panel, with their zeros and ones written out."""
    count, length = packed.shape
    below = indices(length) - (start + indices(count))[:, None]
    return jnp.where(below > 0, packed, (below == 0).astype(packed.dtype))


@kernel(in_place=(0,))
def factor_panel(panel: jax.Array, start: jax.Array) -> tuple[jax.Array, jax.Array]:
    """QR factorisation of the panel's entries from ``start`` on: R and V packed, and T."""
    active = indices(panel.shape[1]) >= start
    packed, tau = jnp.linalg.qr(jnp.roll(jnp.where(active, panel, 0), -start, 1).T, mode="raw")
    packed = jnp.where(active, jnp.roll(packed, start, 1), panel)
    return packed, compact_factor(gram(unpack(packed, start)), tau)


@kernel(in_place=(0,))
def apply_reflectors(x: jax.Array, v: jax.Array, tau: jax.Array, start: jax.Array) -> jax.Array:
    """X <- (I - V T V^H) X, for reflectors that are zero before ``start``."""
    count, length = x.shape
    width = strip_width(length, BLOCKS_PER_SIDE)

    def v_block(at: jax.Array, fresh: jax.Array) -> jax.Array:
        return jnp.where(fresh, window(v, (0, at), (len(v), width)), 0)

    # Summing V^H V by blocks too keeps rounding errors of one sign from spoiling orthogonality.
    def project(at: jax.Array, fresh: jax.Array, sums: tuple) -> tuple:
        block = v_block(at, fresh)
        projection = matmul(window(x, (0, at), (count, width)), adjoint(block))
        return sums[0] + projection, sums[1] + gram(block)

    zeros = tuple(jnp.zeros((rows, len(v)), x.dtype) for rows in (count, len(v)))
    projection, v_gram = over_strips(length, width, project, zeros, start)
    weights = matmul(projection, compact_factor(v_gram, tau))

    def subtract(at: jax.Array, fresh: jax.Array, x: jax.Array) -> jax.Array:
        block = window(x, (0, at), (count, width)) - matmul(weights, v_block(at, fresh))
        return with_window(x, (0, at), block)

    return over_strips(length, width, subtract, x, start)
