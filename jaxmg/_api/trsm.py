"""Triangular systems."""

from typing import Any, Literal, overload

import jax

from jaxmg._api.factor import factor_and_solve
from jaxmg._core.arguments import Matrix, require_trans
from jaxmg._drivers.trsm import TRSM
from jaxmg._drivers.trsm import trsm as on_device
from jaxmg._matrix.grid import GridShape
from jaxmg._matrix.placement import AnyMesh
from jaxmg._planning.resolve import Specs


# fmt: off
@overload
def trsm(
    t: Matrix, b: Matrix, T_A: int | None = ..., mesh: AnyMesh | None = ...,
    in_specs: Specs | None = ..., *, lower: bool = ..., trans: str = ..., unit_diagonal: bool = ...,
    return_status: Literal[False] = ..., donate: bool = ..., backend: str = ...,
    grid: GridShape | None = ...,
) -> jax.Array: ...
@overload
def trsm(
    t: Matrix, b: Matrix, T_A: int | None = ..., mesh: AnyMesh | None = ...,
    in_specs: Specs | None = ..., *, lower: bool = ..., trans: str = ..., unit_diagonal: bool = ...,
    return_status: Literal[True], donate: bool = ..., backend: str = ...,
    grid: GridShape | None = ...,
) -> tuple[jax.Array, jax.Array]: ...
@overload
def trsm(
    t: Matrix, b: Matrix, T_A: int | None = ..., mesh: AnyMesh | None = ...,
    in_specs: Specs | None = ..., *, lower: bool = ..., trans: str = ..., unit_diagonal: bool = ...,
    return_status: bool = ..., donate: bool = ..., backend: str = ...,
    grid: GridShape | None = ...,
) -> Any: ...
# fmt: on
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
) -> jax.Array | tuple[jax.Array, ...]:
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
    options = {"lower": bool(lower), "unit_diagonal": bool(unit_diagonal)}
    return factor_and_solve(
        TRSM, on_device, t, b, how, (return_status,), donate, trans=trans, **options
    )
