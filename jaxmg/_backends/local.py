"""The backend for one device or a small matrix: ``jax.lax.linalg`` on the whole of it."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmg._algorithms.eigh import Spectrum, of_vectors
from jaxmg._algorithms.eigh.origin import Origin, rolled
from jaxmg._algorithms.pivoting import Pivots
from jaxmg._algorithms.svd import Polar, Svd
from jaxmg._algorithms.triangular import LOWER, LOWER_ADJOINT, UNIT_LOWER, UPPER
from jaxmg._backends import xla
from jaxmg._checks.screen import Scaled
from jaxmg._core.numerics import adjoint, matmul
from jaxmg._core.progress import in_one_step
from jaxmg._core.scaling import ldexp, rescaled
from jaxmg._core.status import Status, flag
from jaxmg._core.workarounds.lapack import in_one_thread
from jaxmg._kernels import dense
from jaxmg._kernels.dense import Triangle, first_zero
from jaxmg._matrix import DistMatrix, Distribution
from jaxmg._matrix.redistribute import redistribute

IS_DISTRIBUTED = False
TAKES_ANY_GRID = False
USES_CUDA_FORMS = False
TAKES_NON_FINITE = True

apply_q, geqrf, input_distribution = xla.apply_q, xla.geqrf, xla.input_distribution


@in_one_step("Cholesky")
def potrf(a: DistMatrix, _: Distribution) -> tuple[DistMatrix, Array]:
    lower, info = dense.cholesky(a.local.T)
    return a.of(lower.T), info


@in_one_step("LU")
def getrf(a: DistMatrix, _: Distribution) -> tuple[DistMatrix, Array, Array]:
    packed, pivots = in_one_thread(lambda a: lax.linalg.lu(a)[:2], a.rows.size**3, a.local.T)
    return a.of(packed.T), pivots, first_zero(jnp.diag(packed))


def substitute(factor: DistMatrix, b: DistMatrix, triangles: Sequence[Triangle]) -> DistMatrix:
    x, square = b.local, factor.local[: factor.rows.size]
    for triangle in triangles:
        x = triangle.solve(square, x)
    return b.of(x)


def potrs(factor: DistMatrix, b: DistMatrix) -> DistMatrix:
    return substitute(factor, b, [LOWER, LOWER_ADJOINT])


def getrs(factor: DistMatrix, pivots: Pivots, b: DistMatrix) -> DistMatrix:
    return substitute(factor, pivots.apply(b), [UNIT_LOWER, UPPER])


@in_one_step("inverse")
def potri(factor: DistMatrix) -> DistMatrix:
    z = LOWER_ADJOINT.solve(factor.local, jnp.eye(factor.rows.size, dtype=factor.dtype))
    return factor.of(matmul(adjoint(z), z))


def syevd(
    a: DistMatrix, storage: Distribution, wanted: range, origin: Origin | None = None
) -> Spectrum:
    return diagonalise(redistribute(a, storage).hermitian_part(), wanted, origin)


def sygst(a: DistMatrix, factor: DistMatrix) -> DistMatrix:
    solve = functools.partial(LOWER.solve, factor.local)
    c = factor.of(solve(adjoint(solve(redistribute(a, factor.distribution).local))))
    return c.hermitian_part()  # one triangle alone would not be backward stable


@in_one_step("diagonalise")
def diagonalise(a: DistMatrix, wanted: range, origin: Origin | None = None) -> Spectrum:
    eigh = functools.partial(lax.linalg.eigh, symmetrize_input=False)
    v, w = in_one_thread(eigh, 5 * a.rows.size**3, a.local.T)
    if wanted and origin is not None:
        v = rolled(v, origin(w), wanted.stop)
    v = v[:, wanted.start : wanted.stop] if wanted else v
    status = flag(jnp.isnan(w).any(), Status.NO_CONVERGENCE)
    return Spectrum(w, DistMatrix(v.T, of_vectors(a.distribution, wanted)), status)


def gemm(
    a: DistMatrix,
    b: DistMatrix,
    target: Distribution,
    width: int | None = None,
    power: Array | None = None,
) -> DistMatrix:
    """JAX can differentiate this one by itself."""
    left = _whole(a) if power is None else rescaled(_whole(a), power)
    return redistribute(DistMatrix.replicated(matmul(left, _whole(b)), target.grid), target)


@in_one_step("SVD")
def gesvd(a: Scaled, _: Distribution, vectors: bool) -> Svd:
    """It gathers a matrix that is distributed, so another backend can lend it a small one."""
    whole = jnp.where(jnp.isfinite(a.norm), ldexp(_whole(a.matrix), a.power), 0)
    u, s, vh = dense.svd(whole, vectors)
    u, vh = jax.tree.map(lambda x: DistMatrix.replicated(x, a.matrix.grid), (u, vh))
    return Svd(u, s, vh, flag(jnp.isnan(s).any(), Status.NO_CONVERGENCE))


def polar(a: Scaled, storage: Distribution) -> Polar:
    u, s, vh, status = gesvd(a, storage, True)
    assert u is not None
    assert vh is not None
    h = gemm(vh.H * s, vh, vh.distribution)
    return Polar(gemm(u, vh, u.distribution), h.hermitian_part(), status)


def _whole(a: DistMatrix) -> Array:
    return redistribute(a, Distribution.blocks(a.shape, a.grid.alone)).local
