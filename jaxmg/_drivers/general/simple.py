"""Which eigenvalues are simple, to within rounding. Only those have derivatives."""

import jax.numpy as jnp
from jax import Array

from jaxmg._algorithms.general.eigenvectors import eigenvectors
from jaxmg._algorithms.general.interleaved import diagonals
from jaxmg._checks.fingerprint import fingerprint
from jaxmg._matrix import DistMatrix

# Rounding parts a double eigenvalue by up to about this many of its own errors.
_ERRORS_IN_A_GAP = 64


def typical_norm(t: DistMatrix) -> Array:
    """A lower bound on the 2-norm of an interleaved Schur form, which is seldom far below it."""
    of_t = fingerprint(t)
    root_mean_square = of_t.norm / of_t.scale / t.rows.size**0.5
    return jnp.maximum(root_mean_square, jnp.abs(diagonals(t).eigenvalues).max())


def least_distances(x: Array, y: Array, like: DistMatrix, skips_own: bool = False) -> Array:
    """From each y[j] to the nearest x[i], or to the nearest with another index.

    The devices share the work as they share the interleaved matrix ``like``, of that shape.
    """
    distances = jnp.abs(like.for_rows(x) - like.for_columns(y))
    own = jnp.where(skips_own & (like.past_diagonal == 0), jnp.inf, distances).min(1)
    return like.columns.whole(own[None])[0]


def are_simple(t: DistMatrix, log2_conditions: Array) -> Array:
    """For an interleaved Schur form, and the condition numbers of its eigenvalues."""
    w = diagonals(t).eigenvalues
    error = jnp.finfo(t.dtype).eps * typical_norm(t) * jnp.exp2(log2_conditions)
    return least_distances(w, w, t, skips_own=True) > _ERRORS_IN_A_GAP * error


def all_are_simple(t: DistMatrix, width: int) -> Array:
    right, left = (eigenvectors(t, width, left).log2_lengths for left in (False, True))
    return are_simple(t, right + left).all()
