"""``jax.numpy.linalg`` for sharded matrices: the same names, arguments, defaults and results.

Each function also takes a keyword ``mesh``, whose default is the mesh of its arguments. As in JAX,
a numerical failure gives NaN. The routines of `jaxmg` give the reason, and have more options.

It has every name of the installed JAX's module. Those that are not listed here, such as ``norm``
and ``matrix_power``, are JAX's own under `jaxmg.distribute`.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxmg._api import mirrors
from jaxmg._api.general import geev
from jaxmg._api.inputs import threshold
from jaxmg._api.lu import gesv, getrf
from jaxmg._api.matmul import matmul as _matmul
from jaxmg._api.mirrors import placed, result_type
from jaxmg._api.svd import gesvd
from jaxmg._core.arguments import SUPPORTED_TYPES, working_type
from jaxmg._core.numerics import abs_squared, largest_part, normalizer, standard_promotion
from jaxmg._core.types import PlainArray
from jaxmg._drivers.lu import GETRF
from jaxmg._drivers.singular import rank
from jaxmg._drivers.singular.gesvd import GESVD, pseudo_inverse
from jaxmg._launch.call import run
from jaxmg._launch.whole_function import takes_sharded_matrices
from jaxmg._matrix import AnyMesh
from jaxmg._planning import REPLICATED
from jaxmg._programs.mirrored import mirror_of, mirrored, names_of

__all__ = names_of(jnp.linalg)


def cholesky(
    a: ArrayLike, *, upper: bool = False, symmetrize_input: bool = True, mesh: AnyMesh | None = None
) -> Array:
    """L with A = L L^H, or L^H if ``upper``."""
    mesh, matrix = placed(mesh, a=a)
    return mirrors.cholesky_factor(matrix, mesh, None if symmetrize_input else "L", upper)


def cond(x: ArrayLike, p: rank.Norm = None, *, mesh: AnyMesh | None = None) -> Array:
    """The condition number in the norm ``p``. A factor's ``rcond`` is far cheaper."""
    mesh, matrix = placed(mesh, x=x)
    if matrix.ndim < 2 or 0 in matrix.shape[-2:]:
        raise ValueError(f"x must be a matrix that is not empty, got shape {matrix.shape}.")
    if p in (None, 2, -2, "nuc"):
        plan = mirrors.default_plan(GESVD, matrix, mesh)
        return run(plan, rank.cond_by_svd, [(matrix, plan.input_spec)], REPLICATED, p=p)
    if p not in (1, -1, np.inf, -np.inf, "f", "fro"):
        raise ValueError(f"p must be None, 'fro', 'nuc', or 1, 2 or inf of either sign, got {p!r}.")
    square, p = mirrors.default_plan(GETRF, matrix, mesh), "fro" if p == "f" else p
    return run(square, rank.cond_by_inverse, [(matrix, square.input_spec)], REPLICATED, p=p)


def det(a: ArrayLike, *, mesh: AnyMesh | None = None) -> Array:
    """The determinant. Unlike `slogdet`, it has derivatives at a singular matrix too."""
    mesh, matrix = placed(mesh, a=a)
    return mirrors.det(matrix, mesh)


def eig(a: ArrayLike, *, mesh: AnyMesh | None = None) -> Any:
    """The named tuple of the eigenvalues and the eigenvectors, which has derivatives of both."""
    mesh, matrix = placed(mesh, a=a)
    return result_type(jnp.linalg.eig)(*geev(matrix, mesh=mesh))


def eigh(
    a: ArrayLike,
    UPLO: str | None = None,
    symmetrize_input: bool = True,
    *,
    mesh: AnyMesh | None = None,
) -> Any:
    """The named tuple of the ascending eigenvalues and the eigenvectors of a Hermitian matrix."""
    mesh, matrix = placed(mesh, a=a)
    pairs = mirrors.eigenpairs(matrix, mesh, _triangle(UPLO, symmetrize_input), vectors=True)
    return result_type(jnp.linalg.eigh)(*pairs)


def eigvals(a: ArrayLike, *, mesh: AnyMesh | None = None) -> Array:
    """The eigenvalues, in no particular order."""
    mesh, matrix = placed(mesh, a=a)
    return geev(matrix, mesh=mesh, return_eigenvectors=False)


def eigvalsh(
    a: ArrayLike,
    UPLO: str | None = "L",
    *,
    symmetrize_input: bool = True,
    mesh: AnyMesh | None = None,
) -> Array:
    """The ascending eigenvalues of a Hermitian matrix."""
    mesh, matrix = placed(mesh, a=a)
    return mirrors.eigenpairs(matrix, mesh, _triangle(UPLO, symmetrize_input), vectors=False)


def inv(a: ArrayLike, *, mesh: AnyMesh | None = None) -> Array:
    """The inverse."""
    mesh, matrix = placed(mesh, a=a)
    return getrf(matrix, mesh=mesh).inverse()


def lstsq(
    a: ArrayLike,
    b: ArrayLike,
    rcond: float | None = None,
    *,
    numpy_resid: bool = False,
    mesh: AnyMesh | None = None,
) -> tuple[Array, Array, Array, Array]:
    """x, the squared residuals, the rank and the singular values. `jaxmg.gels` is faster.

    After a failure the rank is -1, as in `matrix_rank`.
    """
    mesh, matrix, given = placed(mesh, a=a, b=b)
    if matrix.ndim != 2 or given.ndim not in (1, 2):
        raise TypeError(
            f"a must be a matrix and b a vector or a matrix, got {matrix.shape} and {given.shape}."
        )
    (rows, columns), eps = matrix.shape, jnp.finfo(working_type(a=matrix, b=given)).eps
    least = eps * max(rows, columns) if rcond is None else jnp.where(rcond < 0, eps, rcond)
    x, s, kept = mirrors.least_squares(matrix, given, least, mesh)
    with standard_promotion():
        kept = jnp.where(jnp.isnan(s).any(), rank.NO_RANK, kept)
        if numpy_resid and (kept < columns or rows <= columns):
            return x, jnp.asarray([]), kept, s
        return x, _squared_distances(given, _matmul(matrix, x, mesh=mesh)), kept, s


@takes_sharded_matrices
def matmul(
    x1: ArrayLike,
    x2: ArrayLike,
    /,
    *,
    precision: object = None,
    preferred_element_type: DTypeLike | None = None,
    mesh: AnyMesh | None = None,
) -> Array:
    """The product, summed in at least float32. An entry that is not finite makes all of it NaN."""
    mesh, a, b = placed(mesh, x1=x1, x2=x2)
    with standard_promotion():
        dtype = jnp.result_type(a, b, *filter(None, [preferred_element_type]))
    if not jnp.issubdtype(dtype, jnp.inexact):
        options = {"precision": precision, "preferred_element_type": preferred_element_type}
        return mirrored(jnp.linalg.matmul)(a, b, mesh=mesh, **options)
    a, b = (x.astype(dtype if dtype.name in SUPPORTED_TYPES else np.float32) for x in (a, b))
    if a.ndim != 1:
        found = _matmul(a, b, mesh=mesh)
    elif b.ndim != 1:
        found = _matmul(b, a, mesh=mesh, trans_a="T")
    else:
        found = _matmul(a[:, None], b, mesh=mesh, trans_a="T").squeeze(0)
    return found.astype(preferred_element_type or dtype)


def matrix_rank(
    M: ArrayLike,
    rtol: ArrayLike | None = None,
    *,
    hermitian: bool = False,
    tol: ArrayLike | None = None,
    mesh: AnyMesh | None = None,
) -> Array:
    """How many singular values exceed ``rtol``, which is absolute, as in JAX.

    After a failure, as for an entry that is not finite, it is -1.
    """
    limit = _only_one(rtol=rtol, tol=tol)
    mesh, matrix = placed(mesh, M=M)
    if matrix.ndim < 2:
        return jnp.any(matrix != 0).astype(np.int32)
    matrix = mirrors.symmetrised(matrix, mesh) if hermitian else matrix
    plan = mirrors.default_plan(GESVD, matrix, mesh)
    limits = [] if limit is None else [threshold(plan, limit)]
    return run(plan, rank.matrix_rank, [(matrix, plan.input_spec), *limits], REPLICATED)


def pinv(
    a: ArrayLike,
    rtol: ArrayLike | None = None,
    hermitian: bool = False,
    *,
    rcond: ArrayLike | None = None,
    mesh: AnyMesh | None = None,
) -> Array:
    """The pseudo-inverse, without the singular values below ``rtol`` times the largest."""
    least = _only_one(rtol=rtol, rcond=rcond)
    mesh, matrix = placed(mesh, a=a)
    matrix = mirrors.symmetrised(matrix, mesh) if hermitian else matrix
    plan = mirrors.default_plan(GESVD, matrix, mesh)
    least = 10 * max(plan.shape) * np.finfo(plan.dtype).eps if least is None else least
    inputs = [(matrix, plan.input_spec), threshold(plan, least)]
    return run(plan, pseudo_inverse, inputs, plan.result_spec((plan.shape[1], plan.shape[0])))


def qr(a: ArrayLike, mode: str = "reduced", *, mesh: AnyMesh | None = None) -> Any:
    """The named tuple of Q and R, or R alone for ``mode="r"``."""
    mesh, matrix = placed(mesh, a=a)
    if mode == "raw":
        return mirrored(jnp.linalg.qr)(matrix, mode, mesh=mesh)
    if mode not in ("reduced", "r", "full", "complete"):
        raise ValueError(f"mode must be 'reduced', 'complete', 'r' or 'raw', got {mode!r}.")
    factors = mirrors.qr_factors(matrix, mesh, mode == "complete", with_q=mode != "r")
    return factors[0] if mode == "r" else result_type(jnp.linalg.qr)(*factors)


def slogdet(a: ArrayLike, *, method: str | None = None, mesh: AnyMesh | None = None) -> Any:
    """The named tuple of the sign and the logarithm of the determinant. Both methods use LU."""
    if method not in (None, "lu", "qr"):
        raise ValueError(f"method must be 'lu', 'qr' or None, got {method!r}.")
    mesh, matrix = placed(mesh, a=a)
    return result_type(jnp.linalg.slogdet)(*getrf(matrix, mesh=mesh).slogdet())


def solve(a: ArrayLike, b: ArrayLike, *, mesh: AnyMesh | None = None) -> Array:
    """x with A x = b."""
    mesh, matrix, given = placed(mesh, a=a, b=b)
    return gesv(matrix, given, mesh=mesh)


def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
    subset_by_index: tuple[int, int] | None = None,
    *,
    mesh: AnyMesh | None = None,
) -> Any:
    """The named tuple of U, s and V^H, or s alone. Unless ``full_matrices``, they are thin."""
    mesh, matrix = placed(mesh, a=a)
    if subset_by_index is not None and tuple(subset_by_index) != (0, min(matrix.shape[-2:])):
        options = full_matrices, compute_uv, hermitian, subset_by_index
        return mirrored(jnp.linalg.svd)(matrix, *options, mesh=mesh)
    matrix = mirrors.symmetrised(matrix, mesh) if hermitian else matrix
    if not compute_uv:
        return gesvd(matrix, mesh=mesh, compute_uv=False)
    return result_type(jnp.linalg.svd)(*mirrors.svd_factors(matrix, mesh, full_matrices))


def svdvals(x: ArrayLike, /, *, mesh: AnyMesh | None = None) -> Array:
    """The descending singular values."""
    return svd(x, compute_uv=False, mesh=mesh)


def __getattr__(name: str) -> Callable[..., Any]:
    return mirror_of(jnp.linalg, name)


def __dir__() -> list[str]:
    return __all__


def _triangle(uplo: str | None, symmetrize: bool) -> str | None:
    if uplo not in (None, "L", "U"):
        raise ValueError(f"UPLO must be 'L', 'U' or None, got {uplo!r}.")
    return None if symmetrize else uplo or "L"


def _only_one(**aliases: ArrayLike | None) -> ArrayLike | None:
    given = [value for value in aliases.values() if value is not None]
    if len(given) > 1:
        raise ValueError(f"Give only one of {' and '.join(aliases)}.")
    return given[0] if given else None


@takes_sharded_matrices
def _squared_distances(given: Any, fitted: Any) -> Array:
    return _squared_lengths(_sharded_like(fitted, given) - fitted)


@jax.jit
def _squared_lengths(columns: Array) -> Array:
    """They are scaled first, since each square may underflow though the sum does not."""
    unit = normalizer(largest_part(jax.lax.stop_gradient(columns)).max(0, initial=0))
    return jnp.atleast_1d(abs_squared(columns * unit).sum(0) / unit / unit)


def _sharded_like(model: Array, array: PlainArray) -> PlainArray:
    """On Explicit axes, arrays that are split differently cannot be subtracted."""
    sharding = jax.typeof(model).sharding
    if not (sharding.mesh.explicit_axes and any(jax.typeof(array).sharding.spec)):
        return array
    return jax.sharding.reshard(
        array, sharding if isinstance(model, jax.core.Tracer) else model.sharding
    )
