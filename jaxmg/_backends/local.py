"""The backend for one device or a small matrix: ``jax.lax.linalg`` on the whole of it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxmg._core.loops import count_up
from jaxmg._core.numerics import adjoint, matmul
from jaxmg._core.progress import in_one_step
from jaxmg._core.slicing import pad_to, window, with_window
from jaxmg._core.status import Status, flag
from jaxmg._core.workarounds.lapack import in_one_thread
from jaxmg._kernels.dense import Triangle, cholesky, first_zero
from jaxmg._matrix.distribution import Distribution
from jaxmg._matrix.matrix import DistMatrix

IS_DISTRIBUTED = False
TAKES_ANY_GRID = False
USES_CUDA_FORMS = False
TAKES_NON_FINITE = True

_LARGEST_FOR_JACOBI = 32
_ROWS_OF_LEAF, _FEWEST_SQUARES_IN_LEAF = 4096, 32


def syevd(
    block: jax.Array, distribution: Distribution, wanted: range
) -> tuple[jax.Array, jax.Array, jax.Array]:
    return diagonalise(DistMatrix((block + adjoint(block)) / 2, distribution), wanted)


def sygst(block: jax.Array, factor: DistMatrix) -> DistMatrix:
    solve = functools.partial(Triangle(lower=True).solve, factor.local)
    return factor.of(solve(adjoint(solve(block))))


@in_one_step("diagonalise")
def diagonalise(a: DistMatrix, wanted: range) -> tuple[jax.Array, jax.Array, jax.Array]:
    eigh = functools.partial(lax.linalg.eigh, symmetrize_input=False)
    v, w = in_one_thread(eigh, 5 * len(a.local) ** 3, a.local.T)
    v = v[:, wanted.start : wanted.stop] if wanted else v
    return w, v.T, flag(jnp.isnan(w).any(), Status.NO_CONVERGENCE)


@in_one_step("SVD")
def gesvd(a: jax.Array, vectors: bool) -> tuple[Any, jax.Array, Any]:
    """The thin U, s and V^H. Unlike the others here, it takes and gives the matrices themselves."""
    svd: Any = functools.partial(lax.linalg.svd, full_matrices=False, compute_uv=vectors)
    # JAX's default on CUDA is Jacobi's method up to order 1024, whose error of N eps would fail
    # verification. The smallest matrices keep it, since only it takes a batch of them at once.
    on_gpus = None if max(a.shape) <= _LARGEST_FOR_JACOBI else lax.linalg.SvdAlgorithm.QR
    found: Any = lax.platform_dependent(
        a,
        cuda=functools.partial(svd, algorithm=on_gpus),
        default=functools.partial(_svd_by_leaves, svd, vectors),
    )
    return tuple(found) if vectors else (None, found, None)


def most_rows_for_lapack(width: int) -> int:
    """In an SVD. Its error grows with the length of a column, so a longer one is cut up."""
    return 2 * max(_ROWS_OF_LEAF, _FEWEST_SQUARES_IN_LEAF * width)


def _svd_by_leaves(svd: Callable[[jax.Array], Any], vectors: bool, a: jax.Array) -> Any:
    """Each leaf below the top rows is Q_k R_k, and [top; R_1; R_2; ...] has the s and V of A."""
    height, width = a.shape
    if height <= most_rows_for_lapack(width):
        return in_one_thread(svd, 10 * a.size * width, a)
    leaf = most_rows_for_lapack(width) // 2
    leaves, top = divmod(height, leaf)
    thin_qr = functools.partial(lax.linalg.qr, full_matrices=False)

    def factor(k: jax.Array, state: tuple) -> tuple[jax.Array, jax.Array]:
        (a, stack), corner = state, (top + k * leaf, 0)
        q, r = in_one_thread(thin_qr, 10 * leaf * width**2, window(a, corner, (leaf, width)))
        stack = with_window(stack, (top + k * width, 0), r)
        return with_window(a, corner, q) if vectors else a, stack

    qs, stack = count_up(leaves, factor, (a, pad_to(a[:top], (top + leaves * width, width))))
    found = _svd_by_leaves(svd, vectors, stack)
    if not vectors:
        return found
    u_of_stack, s, vh = found

    def expand(k: jax.Array, u: jax.Array) -> jax.Array:
        corner, own = (top + k * leaf, 0), window(u_of_stack, (top + k * width, 0), (width, width))
        return with_window(u, corner, matmul(window(u, corner, (leaf, width)), own))

    return count_up(leaves, expand, with_window(qs, (0, 0), u_of_stack[:top])), s, vh


@in_one_step("Cholesky")
def potrf(block: jax.Array, distribution: Distribution) -> tuple[DistMatrix, jax.Array]:
    lower, info = cholesky(block.T)
    return DistMatrix(lower.T, distribution), info


@in_one_step("LU")
def getrf(block: jax.Array, distribution: Distribution) -> tuple[DistMatrix, jax.Array, jax.Array]:
    packed, pivots = in_one_thread(lambda a: lax.linalg.lu(a)[:2], len(block) ** 3, block.T)
    return DistMatrix(packed.T, distribution), pivots, first_zero(jnp.diag(packed))


def substitute(
    factor: DistMatrix, x: jax.Array, triangles: Sequence[Triangle], replicated: bool
) -> jax.Array:
    for triangle in triangles:
        x = triangle.solve(factor.local, x)
    return x


@in_one_step("inverse")
def potri(factor: DistMatrix) -> DistMatrix:
    identity = jnp.eye(factor.rows.size, dtype=factor.local.dtype)
    z = Triangle(lower=True, adjoint=True).solve(factor.local, identity)
    return factor.of(matmul(adjoint(z), z))
