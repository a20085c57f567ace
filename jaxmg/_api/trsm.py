"""Triangular systems."""

from jaxmg._api.factor import prepare_solve
from jaxmg._core.arguments import require_trans
from jaxmg._core.types import Matrix, Results
from jaxmg._drivers import trsm as triangular
from jaxmg._matrix import AnyMesh, GridShape
from jaxmg._planning import Specs


def trsm(
    t: Matrix,
    b: Matrix,
    T_A: int | None = None,
    mesh: AnyMesh | None = None,
    in_specs: Specs | None = None,
    *,
    lower: bool = True,
    trans: str = "N",
    unit_diagonal: bool = False,
    return_status: bool = False,
    donate: bool = False,
    backend: str = "auto",
    grid: GridShape | None = None,
) -> Results:
    """Solves op(T) x = b for a triangular T.

    Args:
        t: The matrix, of shape (..., N, N). Its other triangle is not read.
        b, in_specs: As in `potrs`.
        lower: Whether T is the lower triangle of ``t``, or else the upper one.
        trans: ``"N"`` for T, ``"T"`` for its transpose, ``"C"`` for its adjoint.
        unit_diagonal: Whether to take the diagonal for ones, without reading it.
        backend: As in `syevd`, but cuSolverMg has no triangular solve.
        T_A, mesh, return_status, donate, grid: As in `syevd`.

    Returns:
        ``x`` with the shape of ``b``, and ``status`` if it was asked for. On a numerical failure
        ``x`` is NaN, and ``status`` is k > 0 if diagonal entry k is the first that is zero, or a
        negative `Status`.
    """
    how, trans = (T_A, mesh, in_specs, backend, grid), require_trans("trans", trans)
    options = {"lower": bool(lower), "trans": trans, "unit_diagonal": bool(unit_diagonal)}
    wanted = {"status": return_status}
    return prepare_solve(triangular.TRSM, triangular.trsm, t, b, how, wanted, donate, **options)()
