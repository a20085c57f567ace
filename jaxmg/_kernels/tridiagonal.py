"""The eigenvectors of divide and conquer: at the leaves, and in a merge."""

import jax
import jax.numpy as jnp
from jax import lax

from jaxmg._core.numerics import matmul
from jaxmg._core.strips import with_window
from jaxmg._kernels.dispatch import Spec, kernel


@kernel(updates=1, results=lambda d, _: [Spec((*d.shape, d.shape[1]), d.dtype)])
def solve_leaves(diagonals: jax.Array, subdiagonals: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Eigenvalues and eigenvectors of each leaf; the values are NaN where that fails.

    Both arguments have a row for each leaf. The last entry of a subdiagonal is ignored.
    """

    def solve(leaf: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        diagonal, off = leaf[0], leaf[1][:-1]
        dense = jnp.diag(diagonal) + jnp.diag(off, 1) + jnp.diag(off, -1)
        vectors, values = lax.linalg.eigh(dense, symmetrize_input=False)
        return values, vectors.T

    return lax.map(solve, (diagonals, subdiagonals))


@kernel(updates=1)
def merge_strip(merged: jax.Array, z: jax.Array, u: jax.Array, start: jax.Array) -> jax.Array:
    """Writes diag(Z_1, Z_2) U, for some columns of each pair's U, to its vectors from ``start``."""
    (blocks, half, rows), (pairs, width, _) = z.shape, u.shape
    halves = u.reshape(pairs, width, 2, half).swapaxes(1, 2).reshape(blocks, width, half)
    product = matmul(halves, z).reshape(pairs, 2, width, rows).swapaxes(1, 2)
    return with_window(merged, (0, start, 0), product.reshape(pairs, width, 2 * rows))
