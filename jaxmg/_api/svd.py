"""The singular value decomposition and the polar decomposition."""

from jax import Array

from jaxmg._api.inputs import threshold
from jaxmg._core.arguments import require_array, require_fraction
from jaxmg._core.types import Matrix, Results
from jaxmg._drivers.singular import gesvd as singular
from jaxmg._launch.call import run
from jaxmg._matrix import AnyMesh, GridShape
from jaxmg._planning import REPLICATED, Specs, make_plan, only_if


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
) -> Results:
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
    plan = make_plan(singular.GESVD, a, None, T_A, mesh, in_specs, backend, grid)
    (rows, columns), short, vectors = plan.shape, min(plan.shape), bool(compute_uv)
    outputs = {
        "u": only_if(vectors, plan.matrix_spec((rows, short))),
        "s": REPLICATED,
        "vh": only_if(vectors, plan.matrix_spec((short, columns))),
        "status": only_if(return_status),
    }
    inputs = [(a, plan.input_spec)]
    return run(plan, singular.gesvd, inputs, outputs, donate and vectors, vectors=vectors)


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
) -> tuple[Array, ...]:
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
    plan = make_plan(singular.POLAR, a, None, T_A, mesh, in_specs, backend, grid)
    inputs = [(a, plan.input_spec), *([] if rcond is None else [threshold(plan, rcond)])]
    of_h = plan.matrix_spec((plan.shape[1], plan.shape[1]))
    outputs = {"u": plan.input_spec, "h": of_h, "status": only_if(return_status)}
    return run(plan, singular.polar, inputs, outputs, donate)
