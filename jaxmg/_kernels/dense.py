"""Factorisations and solves of a matrix that one device holds whole."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxmg._core.loops import count_up
from jaxmg._core.numerics import matmul
from jaxmg._core.slicing import indices, pad_to, window, with_window
from jaxmg._core.types import Pair
from jaxmg._core.varying import while_loop
from jaxmg._core.workarounds.lapack import in_one_thread

_LARGEST_FOR_JACOBI = 32
_ROWS_OF_LEAF, _FEWEST_SQUARES_IN_LEAF = 4096, 32


class Triangle(NamedTuple):
    """Which triangle of a packed factor to solve with, and how."""

    lower: bool
    adjoint: bool = False
    unit_diagonal: bool = False

    @property
    def goes_forward(self) -> bool:
        """Whether the first unknown is found first."""
        return self.lower != self.adjoint

    def solve(self, columns: Array, vectors: Array) -> Array:
        """Both the factor's columns and the vectors are stored as rows."""
        substitute = functools.partial(
            lax.linalg.triangular_solve,
            left_side=True,
            lower=self.lower,
            transpose_a=self.adjoint,
            conjugate_a=self.adjoint,
            unit_diagonal=self.unit_diagonal,
        )
        return in_one_thread(substitute, columns.size * len(vectors), columns.T, vectors.T).T


def cholesky(a: Array) -> Pair:
    """L from the lower triangle, and the order of the first minor that is not positive, or 0."""
    size = len(a)

    def factor(a: Array) -> Array:
        potrf = functools.partial(lax.linalg.cholesky, symmetrize_input=False)
        return in_one_thread(potrf, size**3 // 3, a)

    def fails(lower: Array) -> Array:
        return ~(jnp.diag(lower).real > 0).all()

    # lax reports failure only as NaN, so find the minor by bisection.
    def halve(bounds: Pair) -> Pair:
        good, bad = bounds
        order = (good + bad) // 2
        minor = jnp.where((indices(size) < order)[:, None], a, jnp.eye(size, dtype=a.dtype))
        failed = fails(factor(minor))
        return jnp.where(failed, good, order), jnp.where(failed, order, bad)

    lower = factor(a)
    bounds = jnp.int32(0), jnp.int32(jnp.where(fails(lower), size, 0))
    return lower, while_loop(lambda bounds: bounds[1] - bounds[0] > 1, halve, bounds)[1]


def first_zero(diagonal: Array) -> Array:
    """The position of the first zero, counted from 1, or 0 if there is none."""
    size = len(diagonal)
    first = jnp.where(diagonal == 0, indices(size), size).min(initial=size)
    return jnp.where(first < size, first + 1, 0)


def svd(a: Array, vectors: bool) -> tuple[Array | None, Array, Array | None]:
    """The thin U, s and V^H. Without ``vectors``, U and V^H are None. Nothing is transposed."""
    gesvd: Callable = functools.partial(lax.linalg.svd, full_matrices=False, compute_uv=vectors)
    # JAX's default on CUDA is Jacobi's method up to order 1024, whose error of N eps would fail
    # verification. The smallest matrices keep it, since only it takes a batch of them at once.
    on_gpus = None if max(a.shape) <= _LARGEST_FOR_JACOBI else lax.linalg.SvdAlgorithm.QR
    by_cusolver = functools.partial(gesvd, algorithm=on_gpus)
    by_lapack = functools.partial(_svd_by_leaves, gesvd, vectors)
    found = lax.platform_dependent(a, cuda=by_cusolver, default=by_lapack)
    return tuple(found) if vectors else (None, found, None)


def most_rows_for_lapack(width: int) -> int:
    """The error of LAPACK's SVD grows with the length of a column, so a longer one is cut up."""
    return 2 * max(_ROWS_OF_LEAF, _FEWEST_SQUARES_IN_LEAF * width)


def _svd_by_leaves(gesvd: Callable, vectors: bool, a: Array) -> Any:
    """Each leaf below the top rows is Q_k R_k, and [top; R_1; R_2; ...] has the s and V of A."""
    height, width = a.shape
    if height <= most_rows_for_lapack(width):
        return in_one_thread(gesvd, 10 * a.size * width, a)
    leaf = most_rows_for_lapack(width) // 2
    leaves, top = divmod(height, leaf)
    thin_qr = functools.partial(lax.linalg.qr, full_matrices=False)

    def factor(k: Array, state: Pair) -> Pair:
        (a, stack), corner = state, (top + k * leaf, 0)
        q, r = in_one_thread(thin_qr, 10 * leaf * width**2, window(a, corner, (leaf, width)))
        stack = with_window(stack, (top + k * width, 0), r)
        return (with_window(a, corner, q) if vectors else a), stack

    qs, stack = count_up(leaves, factor, (a, pad_to(a[:top], (top + leaves * width, width))))
    found = _svd_by_leaves(gesvd, vectors, stack)
    if not vectors:
        return found
    u_of_stack, s, vh = found

    def expand(k: Array, u: Array) -> Array:
        corner, own = (top + k * leaf, 0), window(u_of_stack, (top + k * width, 0), (width, width))
        return with_window(u, corner, matmul(window(u, corner, (leaf, width)), own))

    return count_up(leaves, expand, with_window(qs, (0, 0), u_of_stack[:top])), s, vh
