"""The leaves of divide and conquer, and the eigenvectors in a merge."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmg._core.numerics import matmul, normalizer
from jaxmg._core.slicing import pad_to, with_window
from jaxmg._core.workarounds.lapack import in_one_thread
from jaxmg._kernels.dispatch import Spec, kernel

# T is scaled to a norm below 2, so eigenvalues of uncoupled padding sort last, well apart.
_PADDING_VALUE = 4.0


@kernel(results=lambda d, _, shape: [Spec(shape, d.dtype)] * 2 + [Spec((), d.dtype)])
def tear(
    diagonal: Array, subdiagonal: Array, *, shape: tuple[int, int]
) -> tuple[Array, Array, Array]:
    """scale T = diag(leaves) + sum of |e| u u^T, where u is 1 and sign(e) beside a cut e.

    Returns a row for each leaf, and the scale. A subdiagonal ends with the cut after its leaf.
    """
    off, padded = jnp.abs(jnp.pad(subdiagonal, 1)), shape[0] * shape[1]
    scale = normalizer((jnp.abs(diagonal) + off[:-1] + off[1:]).max())  # Gershgorin's bound
    padding = 0, padded - len(diagonal)
    diagonals = jnp.pad(diagonal * scale, padding, constant_values=_PADDING_VALUE).reshape(shape)
    subdiagonals = pad_to(subdiagonal * scale, (padded,)).reshape(shape)
    cuts = jnp.abs(subdiagonals[:, -1])
    return diagonals.at[:, -1].add(-cuts).at[1:, 0].add(-cuts[:-1]), subdiagonals, scale


@kernel(updates=1, results=lambda d, _: [Spec((*d.shape, d.shape[1]), d.dtype)])
def solve_leaves(diagonals: Array, subdiagonals: Array) -> tuple[Array, Array]:
    """Eigenvalues and eigenvectors of each leaf; the values are NaN where that fails.

    Both arguments have a row for each leaf. The last entry of a subdiagonal is ignored.
    """

    def solve(diagonal: Array, off: Array) -> tuple[Array, Array]:
        dense = jnp.diag(diagonal) + jnp.diag(off, 1) + jnp.diag(off, -1)
        eigh = functools.partial(lax.linalg.eigh, symmetrize_input=False)
        vectors, values = in_one_thread(eigh, 5 * len(dense) ** 3, dense)
        return values, vectors.T

    return jax.vmap(solve)(diagonals, subdiagonals[:, :-1])  # one leaf does not fill a GPU


@kernel(updates=1)
def merge_strip(merged: Array, z: Array, u: Array, start: Array) -> Array:
    """Writes diag(Z_1, Z_2) U, for some columns of each pair's U, to its vectors from ``start``."""
    (blocks, half, rows), (pairs, width, _) = z.shape, u.shape
    halves = u.reshape(pairs, width, 2, half).swapaxes(1, 2).reshape(blocks, width, half)
    product = matmul(halves, z).reshape(pairs, 2, width, rows).swapaxes(1, 2)
    return with_window(merged, (0, start, 0), product.reshape(pairs, width, 2 * rows))
