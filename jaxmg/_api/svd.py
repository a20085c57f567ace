"""The singular value decomposition and the polar decomposition."""

from typing import Any, Literal, overload

import jax

from jaxmg._api.qr import threshold
from jaxmg._core.arguments import Matrix, require_array, require_fraction
from jaxmg._drivers.singular import gesvd as svd
from jaxmg._launch.call import bare_if_single, run
from jaxmg._matrix.grid import GridShape
from jaxmg._matrix.placement import AnyMesh
from jaxmg._planning.arg_spec import REPLICATED, only_if
from jaxmg._planning.rectangles import plan_rectangle
from jaxmg._planning.resolve import Specs


# fmt: off
@overload
def gesvd(
    a: Matrix, T_A: int | None = ..., mesh: AnyMesh | None = ..., in_specs: Specs | None = ..., *,
    compute_uv: Literal[False], return_status: Literal[False] = ..., donate: bool = ...,
    backend: str = ..., grid: GridShape | None = ...,
) -> jax.Array: ...
@overload
def gesvd(
    a: Matrix, T_A: int | None = ..., mesh: AnyMesh | None = ..., in_specs: Specs | None = ..., *,
    compute_uv: Literal[True] = ..., return_status: Literal[False] = ..., donate: bool = ...,
    backend: str = ..., grid: GridShape | None = ...,
) -> tuple[jax.Array, jax.Array, jax.Array]: ...
@overload
def gesvd(
    a: Matrix, T_A: int | None = ..., mesh: AnyMesh | None = ..., in_specs: Specs | None = ..., *,
    compute_uv: Literal[False], return_status: Literal[True], donate: bool = ...,
    backend: str = ..., grid: GridShape | None = ...,
) -> tuple[jax.Array, jax.Array]: ...
@overload
def gesvd(
    a: Matrix, T_A: int | None = ..., mesh: AnyMesh | None = ..., in_specs: Specs | None = ..., *,
    compute_uv: Literal[True] = ..., return_status: Literal[True], donate: bool = ...,
    backend: str = ..., grid: GridShape | None = ...,
) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]: ...
@overload
def gesvd(
    a: Matrix, T_A: int | None = ..., mesh: AnyMesh | None = ..., in_specs: Specs | None = ..., *,
    compute_uv: bool = ..., return_status: bool = ..., donate: bool = ..., backend: str = ...,
    grid: GridShape | None = ...,
) -> Any: ...
# fmt: on
def gesvd(
    a: Matrix,
    T_A: int | None = None,
    mesh: AnyMesh | None = None,
    in_specs: Specs | None = None,
    *,
    compute_uv: bool = True,
    return_status: bool = False,
    donate: bool = False,
    backend: str = "auto",
    grid: GridShape | None = None,
) -> jax.Array | tuple[jax.Array, ...]:
    """The thin singular value decomposition, A = U diag(s) V^H, at any shape and rank.

    Derivatives are as in `syevd`, also at a singular value of zero.

    Args:
        a: The matrix, of shape (..., M, N).
        compute_uv: Whether to compute ``U`` and ``Vh``.
        T_A, mesh, in_specs, return_status, donate, backend, grid: As in `geqrf` and `syevd`.

    Returns:
        ``U``, ``s``, ``Vh`` and ``status``, as far as they were asked for; ``s`` alone is not in a
        tuple. For K = min(M, N), ``U`` is (M, K) and ``Vh`` is (K, N), both sharded as ``in_specs``
        says. ``s`` descends, and is replicated. On a failure all are NaN.
    """
    a = require_array("a", a)
    plan = plan_rectangle(svd.GESVD, True, a, None, T_A, mesh, in_specs, backend, grid)
    rows, columns = plan.given_shape
    of_u, of_vh = plan.view((rows, plan.short)), plan.view((plan.short, columns))
    outputs = (
        only_if(return_status),
        REPLICATED,
        only_if(compute_uv, of_vh),
        only_if(compute_uv, of_u),
    )
    views, donate_for = (of_u, of_vh) if compute_uv else None, only_if(donate and compute_uv, of_u)
    results = list(run(plan, svd.gesvd, [(a, plan.matrix)], outputs, donate_for, views=views))
    status = [results.pop(0)] if return_status else []
    s, *matrices = results
    return bare_if_single((*matrices[1:], s, *matrices[:1], *status))


# fmt: off
@overload
def polar(
    a: Matrix, T_A: int | None = ..., mesh: AnyMesh | None = ..., in_specs: Specs | None = ..., *,
    rcond: float | None = ..., return_status: Literal[False] = ..., donate: bool = ...,
    backend: str = ..., grid: GridShape | None = ...,
) -> tuple[jax.Array, jax.Array]: ...
@overload
def polar(
    a: Matrix, T_A: int | None = ..., mesh: AnyMesh | None = ..., in_specs: Specs | None = ..., *,
    rcond: float | None = ..., return_status: Literal[True], donate: bool = ..., backend: str = ...,
    grid: GridShape | None = ...,
) -> tuple[jax.Array, jax.Array, jax.Array]: ...
@overload
def polar(
    a: Matrix, T_A: int | None = ..., mesh: AnyMesh | None = ..., in_specs: Specs | None = ..., *,
    rcond: float | None = ..., return_status: bool = ..., donate: bool = ..., backend: str = ...,
    grid: GridShape | None = ...,
) -> Any: ...
# fmt: on
def polar(
    a: Matrix,
    T_A: int | None = None,
    mesh: AnyMesh | None = None,
    in_specs: Specs | None = None,
    *,
    rcond: float | None = None,
    return_status: bool = False,
    donate: bool = False,
    backend: str = "auto",
    grid: GridShape | None = None,
) -> tuple[jax.Array, ...]:
    """The polar decomposition, A = U H, at any shape and rank.

    Derivatives are right at repeated singular values. Below full rank they need ``rcond``, and are
    NaN without it.

    Args:
        rcond: A static number from 0 to below 1. Singular values below ``rcond`` times the largest
            map to 0 in ``u`` and ``h``. Without it ``u`` maps all to 1, so its part in the null
            space of ``a`` is arbitrary. It takes the time of `gesvd`.
        a, T_A, mesh, in_specs, return_status, donate, backend, grid: As in `gesvd`.

    Returns:
        ``u``, ``h`` and, if it was asked for, ``status``. ``u`` has the shape (M, N) of ``a``, and
        orthonormal columns, or rows if it is wide, unless ``rcond`` drops a value. ``h`` is (N, N),
        Hermitian and positive semidefinite. Both are sharded as ``in_specs`` says. On a failure
        both are NaN.
    """
    a, rcond = require_array("a", a), require_fraction("rcond", rcond, "singular value")
    plan = plan_rectangle(svd.POLAR, True, a, None, T_A, mesh, in_specs, backend, grid)
    of_h = plan.view((plan.given_shape[1],) * 2)
    outputs, donate_for = (only_if(return_status), of_h, plan.matrix), only_if(donate, plan.matrix)
    inputs = [(a, plan.matrix)]
    if rcond is None:
        return tuple(run(plan, svd.polar, inputs, outputs, donate_for, of_h=of_h)[::-1])
    inputs.append(threshold(plan, rcond))
    return tuple(run(plan, svd.truncated_polar, inputs, outputs, donate_for, of_h=of_h)[::-1])
