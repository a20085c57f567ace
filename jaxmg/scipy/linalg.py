"""``jax.scipy.linalg`` for sharded matrices: the same names, arguments, defaults and results.

Each function also takes a keyword ``mesh``, as in `jaxmg.linalg`. The arguments that JAX ignores,
such as ``overwrite_a`` and ``check_finite``, are ignored here too.

It has every name of the installed JAX's module. Those that are not listed here, such as ``lu``
and ``qr_multiply``, are JAX's own under `jaxmg.distribute`.
"""

from collections.abc import Callable
from typing import Any

import jax.scipy.linalg
from jax import Array
from jax.typing import ArrayLike

from jaxmg import linalg
from jaxmg._api import general, mirrors
from jaxmg._api.generalised import sygvd
from jaxmg._api.lu import LUFactor
from jaxmg._api.mirrors import placed
from jaxmg._api.trsm import trsm
from jaxmg._core.types import Matrix
from jaxmg._drivers import mirrors as on_device
from jaxmg._drivers.cholesky import POTRS
from jaxmg._drivers.singular.gesvd import POLAR
from jaxmg._drivers.singular.gesvd import polar as polar_on_device
from jaxmg._launch.call import as_vector, run
from jaxmg._launch.sharded_matrix import plain
from jaxmg._matrix import AnyMesh
from jaxmg._planning.meshes import mesh_of
from jaxmg._planning.rhs import rhs_spec
from jaxmg._programs.mirrored import mirror_of, mirrored, names_of

__all__ = names_of(jax.scipy.linalg)

_TRANS = {0: "N", 1: "T", 2: "C", "N": "N", "T": "T", "C": "C"}


def cho_factor(
    a: ArrayLike,
    lower: bool = False,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    mesh: AnyMesh | None = None,
) -> tuple[Array, bool]:
    """The pair that `cho_solve` takes. `jaxmg.potrf` gives a factor that solves faster."""
    return cholesky(a, lower, mesh=mesh), lower


def cho_solve(
    c_and_lower: tuple[ArrayLike, bool],
    b: ArrayLike,
    overwrite_b: bool = False,
    check_finite: bool = True,
    *,
    mesh: AnyMesh | None = None,
) -> Array:
    """x with A x = b, from the result of `cho_factor`."""
    c, lower = c_and_lower
    first, second = "NC" if lower else "CN"
    half = solve_triangular(c, b, first, lower, mesh=mesh)
    return solve_triangular(c, half, second, lower, mesh=mesh)


def cholesky(
    a: ArrayLike,
    lower: bool = False,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    mesh: AnyMesh | None = None,
) -> Array:
    """U with A = U^H U from the upper triangle, or U^H from the ``lower`` one."""
    mesh, matrix = placed(mesh, a=a)
    return mirrors.cholesky_factor(matrix, mesh, "L" if lower else "U", upper=not lower)


def det(
    a: ArrayLike,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    mesh: AnyMesh | None = None,
) -> Array:
    """As `jaxmg.linalg.det`."""
    return linalg.det(a, mesh=mesh)


def eigh(
    a: ArrayLike,
    b: ArrayLike | None = None,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    turbo: bool = True,
    eigvals: tuple[int, int] | None = None,
    type: int = 1,
    check_finite: bool = True,
    *,
    mesh: AnyMesh | None = None,
) -> Any:
    """w and V with A V = B V diag(w), or w alone. Both matrices are symmetrised, as A is in JAX.

    Unlike JAX's, it takes ``b``, and ``eigvals``: the indices of the first and the last pair.
    """
    if type != 1:
        raise NotImplementedError(f"type={type} is not distributed. Only type=1, A v = w B v, is.")
    subset = None if eigvals is None else (eigvals[0], eigvals[1] + 1)
    if b is None:
        mesh, matrix = placed(mesh, a=a)
        return mirrors.eigenpairs(matrix, mesh, None, not eigvals_only, subset)
    mesh, first, second = placed(mesh, a=a, b=b)
    mesh = mesh or mesh_of(first)
    pencil = mirrors.symmetrised(first, mesh, second), mirrors.symmetrised(second, mesh, first)
    return sygvd(*pencil, mesh=mesh, subset_by_index=subset, return_eigenvectors=not eigvals_only)


def expm(
    A: ArrayLike,
    *,
    upper_triangular: bool = False,
    max_squarings: int = 16,
    mesh: AnyMesh | None = None,
) -> Array:
    """The exponential. It finds a triangle by itself, and squares as often as it must."""
    mesh, matrix = placed(mesh, A=A)
    return general.expm(matrix, mesh=mesh)


def expm_frechet(
    A: ArrayLike,
    E: ArrayLike,
    *,
    method: str | None = None,
    compute_expm: bool = True,
    mesh: AnyMesh | None = None,
) -> Any:
    """exp(A) and its derivative along E, or that alone."""
    mesh, matrix, direction = placed(mesh, A=A, E=E)
    found = mirrors.expm_frechet(matrix, direction, mesh)
    return found if compute_expm else found[1]


def funm(
    A: ArrayLike,
    func: Callable[[Array], ArrayLike],
    disp: bool = True,
    *,
    mesh: AnyMesh | None = None,
) -> Any:
    """V func(w) V^-1 for A V = V diag(w), and unless ``disp`` an estimate of its relative error.

    It is NaN if A is so nearly defective that the error could exceed 1e-6, or 3e-3 in 32-bit types.
    `expm` and `sqrtm` have no such limit, nor has `jaxmg.funm`, which is for a Hermitian matrix.
    Unlike theirs, its derivative in A is NaN at a repeated eigenvalue.
    """
    mesh, matrix = placed(mesh, A=A)
    if matrix.ndim != 2:
        raise ValueError(f"A must be one square matrix, got shape {matrix.shape}.")
    found = mirrors.general_function(matrix, func, mesh)
    return found[0] if disp else found


def hessenberg(
    a: ArrayLike,
    *,
    calc_q: bool = False,
    overwrite_a: bool = False,
    check_finite: bool = True,
    mesh: AnyMesh | None = None,
) -> Any:
    """H with A = Q H Q^H, and Q too with ``calc_q``."""
    mesh, matrix = placed(mesh, a=a)
    found = general.hessenberg(matrix, mesh=mesh)
    return found if calc_q else found[0]


def inv(
    a: ArrayLike,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    mesh: AnyMesh | None = None,
) -> Array:
    """The inverse."""
    return linalg.inv(a, mesh=mesh)


def lu_factor(
    a: ArrayLike,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    mesh: AnyMesh | None = None,
) -> tuple[Array, Array]:
    """The pair that `lu_solve` takes. `jaxmg.getrf` also guards against growth, and is verified."""
    mesh, matrix = placed(mesh, a=a)
    if matrix.ndim >= 2 and matrix.shape[-2] != matrix.shape[-1]:
        return mirrored(jax.scipy.linalg.lu_factor)(matrix, mesh=mesh)
    return mirrors.packed_lu(matrix, mesh)


def lu_solve(
    lu_and_piv: tuple[ArrayLike, ArrayLike],
    b: ArrayLike,
    trans: int = 0,
    overwrite_b: bool = False,
    check_finite: bool = True,
    *,
    mesh: AnyMesh | None = None,
) -> Array:
    """x with A x = b, A^T x = b or A^H x = b, from the result of `lu_factor`."""
    mesh, lu, given, pivots = placed(mesh, lu=lu_and_piv[0], b=b, piv=lu_and_piv[1])
    factor = LUFactor.from_packed(lu, pivots, mesh=mesh)
    return _for_vectors_too(lambda b: factor.solve(b, _trans(trans)), lu, given)


def polar(
    a: ArrayLike,
    side: str = "right",
    *,
    method: str = "qdwh",
    eps: float | None = None,
    max_iterations: int | None = None,
    mesh: AnyMesh | None = None,
) -> tuple[Array, Array]:
    """U and H with A = U H, or A = H U on the ``side`` "left". It always iterates to rounding."""
    if side not in ("right", "left") or method not in ("qdwh", "svd"):
        raise ValueError(
            f"side must be 'right' or 'left', and method 'qdwh' or 'svd', got {side, method}."
        )
    mesh, matrix = placed(mesh, a=a)
    plan = mirrors.default_plan(POLAR, matrix, mesh)
    order = plan.shape[0] if side == "left" else plan.shape[1]
    outputs = {"u": plan.input_spec, "h": plan.matrix_spec((order, order))}
    return run(plan, polar_on_device, [(matrix, plan.input_spec)], outputs, on_left=side == "left")


def qr(
    a: ArrayLike,
    overwrite_a: bool = False,
    lwork: object = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
    *,
    mesh: AnyMesh | None = None,
) -> tuple[Array, ...]:
    """Q and R, or R in a tuple for ``mode="r"``. For a long matrix, set ``mode="economic"``."""
    if mode not in ("full", "r", "economic"):
        raise ValueError(f"mode must be 'full', 'economic' or 'r', got {mode!r}.")
    mesh, matrix = placed(mesh, a=a)
    if pivoting:
        return mirrored(jax.scipy.linalg.qr)(matrix, mode=mode, pivoting=True, mesh=mesh)
    return mirrors.qr_factors(matrix, mesh, mode != "economic", with_q=mode != "r")


def rsf2csf(
    T: ArrayLike, Z: ArrayLike, check_finite: bool = True, *, mesh: AnyMesh | None = None
) -> tuple[Array, Array]:
    """The complex Schur form, from a real one."""
    mesh, t, z = placed(mesh, T=T, Z=Z)
    return mirrors.complex_schur(t, z, mesh)


def schur(
    a: ArrayLike, output: str = "real", *, mesh: AnyMesh | None = None
) -> tuple[Array, Array]:
    """T and Z with A = Z T Z^H."""
    mesh, matrix = placed(mesh, a=a)
    return general.schur(matrix, mesh=mesh, output=output)


def solve(
    a: ArrayLike,
    b: ArrayLike,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    debug: bool = False,
    check_finite: bool = True,
    assume_a: str = "gen",
    *,
    mesh: AnyMesh | None = None,
) -> Array:
    """x with A x = b. For ``assume_a="pos"`` it reads one triangle, and uses Cholesky."""
    if assume_a not in ("gen", "sym", "her", "pos"):
        raise ValueError(f"assume_a must be 'gen', 'sym', 'her' or 'pos', got {assume_a!r}.")
    if assume_a != "pos":
        return linalg.solve(a, b, mesh=mesh)
    (mesh, matrix, given), triangle = placed(mesh, a=a, b=b), "L" if lower else "U"

    def for_columns(b: Matrix) -> Array:
        plan = mirrors.default_plan(POTRS, matrix, mesh, b, triangle)
        of_b = rhs_spec(plan, b, matrix.shape[:-2], plan.dtype)
        inputs = [(matrix, plan.input_spec), (b, of_b)]
        return run(plan, on_device.potrs, inputs, {"x": of_b}, triangle=triangle)

    return _for_vectors_too(for_columns, matrix, given)


def solve_sylvester(
    A: ArrayLike,
    B: ArrayLike,
    C: ArrayLike,
    *,
    method: str = "schur",
    tol: float = 1e-8,
    mesh: AnyMesh | None = None,
) -> Array:
    """X with A X + X B = C, always by Schur forms.

    It is NaN if a sum of an eigenvalue of A and one of B is below ``tol``, or is within rounding.
    """
    if method not in ("schur", "eigen"):
        raise ValueError(f"method must be 'schur' or 'eigen', got {method!r}.")
    mesh, a, b, c = placed(mesh, A=A, B=B, C=C)
    return mirrors.sylvester(a, b, c, tol, mesh)


def solve_triangular(
    a: ArrayLike,
    b: ArrayLike,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    debug: object = None,
    check_finite: bool = True,
    *,
    mesh: AnyMesh | None = None,
) -> Array:
    """x with T x = b, T^T x = b or T^H x = b, for one triangle T of ``a``."""
    mesh, t, given = placed(mesh, a=a, b=b)
    how: dict[str, Any] = {"lower": lower, "trans": _trans(trans), "unit_diagonal": unit_diagonal}
    return _for_vectors_too(lambda b: trsm(t, b, mesh=mesh, **how), t, given)


def sqrtm(A: ArrayLike, blocksize: int = 1, *, mesh: AnyMesh | None = None) -> Array:
    """The principal square root, in a complex type. It is NaN if there is none."""
    mesh, matrix = placed(mesh, A=A)
    return mirrors.square_root(matrix, mesh)


def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
    *,
    mesh: AnyMesh | None = None,
) -> Any:
    """U, s and V^H, or s alone. For a long matrix, set ``full_matrices=False``."""
    found = linalg.svd(a, full_matrices, compute_uv, mesh=mesh)
    return tuple(found) if compute_uv else found


def __getattr__(name: str) -> Callable[..., Any]:
    return mirror_of(jax.scipy.linalg, name)


def __dir__() -> list[str]:
    return __all__


def _for_vectors_too(solver: Callable[[Matrix], Array], a: Matrix, b: Matrix) -> Array:
    """As in JAX, a ``b`` with one axis fewer than a batch of matrices is a batch of vectors."""
    if 1 < b.ndim == a.ndim - 1 and b.shape[-1] == a.shape[-1]:
        return as_vector(solver(plain(b)[..., None]))
    return solver(b)


def _trans(trans: int | str) -> str:
    if trans not in _TRANS:
        raise ValueError(f"trans must be 0, 1 or 2, or 'N', 'T' or 'C', got {trans!r}.")
    return _TRANS[trans]
