"""Estimates the 1-norm of a matrix that is known by its products with a few vectors."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from jaxmg._core.probes import PROBES, probes
from jaxmg._core.slicing import indices

_COLUMNS = 4  # that are tried, for each of the two signs of being long


def estimate_one_norm(times: Callable[[Array, bool], Array], size: int, dtype: jnp.dtype) -> Array:
    """A lower bound on ||M||_1, from ``times(x, adjoint)``, which gives M x or M^H x for rows x.

    The products with the probes show each column's 2-norm, and that with ones its sum. The columns
    that lead in either are then measured, as in a step of Higham and Tisseur's block method (SIAM
    J. Matrix Anal. Appl. 21, 2000).
    """
    seen = jnp.abs(times(jnp.concatenate([probes(size), jnp.ones((1, size))]).astype(dtype), True))
    leaders = lax.top_k(jnp.stack([seen[:PROBES].sum(0), seen[PROBES]]), min(_COLUMNS, size))[1]
    columns = times((leaders.reshape(-1, 1) == indices(size)).astype(dtype), False)
    norm = jnp.abs(columns).sum(1).max()
    return jnp.where(jnp.isfinite(seen).all() & jnp.isfinite(columns).all(), norm, jnp.inf)
