"""The backend for one device or a small matrix: ``jax.lax.linalg`` on the whole of it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxmg._core.numerics import adjoint, matmul
from jaxmg._core.progress import in_one_step
from jaxmg._core.status import Status, flag
from jaxmg._core.workarounds.lapack import in_one_thread
from jaxmg._kernels.dense import Triangle, cholesky, first_zero, svd
from jaxmg._kernels.dense import most_rows_for_lapack as most_rows_for_lapack
from jaxmg._matrix.distribution import Distribution
from jaxmg._matrix.matrix import DistMatrix

IS_DISTRIBUTED = False
TAKES_ANY_GRID = False
USES_CUDA_FORMS = False
TAKES_NON_FINITE = True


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


# Unlike the others here, it takes and gives the matrices themselves.
gesvd: Callable[[jax.Array, bool], tuple[Any, jax.Array, Any]] = in_one_step("SVD")(svd)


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
