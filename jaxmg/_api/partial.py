"""A few eigenpairs or singular triplets, by iteration."""

import numbers
from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import PartitionSpec as P
from jax.typing import ArrayLike

from jaxmg._api.cholesky import CholeskyFactor
from jaxmg._api.eigenpairs import prepare_eigenproblem
from jaxmg._api.inputs import threshold
from jaxmg._api.pencil import How, Pencil, local_factor, require_pencil
from jaxmg._core.arguments import require_array, require_broadcast, require_count, working_type
from jaxmg._core.types import Matrix, Results
from jaxmg._drivers.cholesky import potrf
from jaxmg._drivers.eigen.pairs import Eigenpairs, Wanted
from jaxmg._drivers.partial import eigsh as few_pairs
from jaxmg._drivers.partial import svds as few_triplets
from jaxmg._drivers.partial.records import EIGSH, GENERALISED_EIGSH, SVDS
from jaxmg._launch.call import Input, run
from jaxmg._matrix import AnyMesh, DistMatrix, GridShape
from jaxmg._planning import REPLICATED, Plan, Specs, make_plan, only_if
from jaxmg._planning.planner import whole_shape


def eigsh(
    a: Matrix,
    k: int,
    T_A: int | None = None,
    mesh: AnyMesh | None = None,
    in_specs: Specs | None = None,
    *,
    b: Matrix | CholeskyFactor | None = None,
    which: str = "SA",
    start: Matrix | None = None,
    tol: ArrayLike | None = None,
    fallback: bool = True,
    return_status: bool = False,
    donate: bool = False,
    backend: str = "auto",
    grid: GridShape | None = None,
) -> Results:
    """The k lowest or highest eigenpairs of a Hermitian matrix, by products with blocks of vectors.

    It is faster than `syevd` for less than about 1% of the pairs, and more so from a good start. It
    also makes sure that no eigenvalue was missed, whatever the start.

    Derivatives are as in `syevd`, and take no dense decomposition. Under differentiation ``tol``
    is ignored. If k cuts a cluster, or nearly does, they are NaN, with `Status.NO_DERIVATIVE`.

    Args:
        a: As in `syevd`.
        k: The number of pairs, from 0 to N. It is static.
        b: For A V = B V diag(w), a positive definite matrix or its factor, as in `sygvd`. Pass the
            factor if it serves several calls.
        which: ``"SA"`` for the smallest eigenvalues, or ``"LA"`` for the largest, by their sign.
        start: The ``V`` of a nearby problem, of shape (..., N, k). It changes only the time.
            Columns that are zero, dependent or not finite are replaced.
        tol: A positive bound on each ||A v - w B v|| / (||A|| ||v||). The default is the accuracy
            of `syevd`. It may be traced, and then one that is not positive means the default.
        fallback: Whether `syevd` or `sygvd` answers if the iteration stalls. Otherwise their
            memory is not reserved, the iteration goes on for longer, and it may end with
            `Status.NO_CONVERGENCE`. If k is more than about N / 4, they answer in any case.
        donate: It has no effect, since the iteration reads ``a`` to the end.
        T_A, mesh, in_specs, return_status, backend, grid: As in `syevd`.

    Returns:
        ``w``, ``V`` and, if it was asked for, ``status``, as `syevd` gives them for a subset. ``w``
        ascends for either ``which``.
    """
    a, how = require_array("a", a), How(T_A, mesh, in_specs, backend, grid)
    if not isinstance(which, str) or which not in ("SA", "LA"):
        raise ValueError(
            f'which must be "SA" for the smallest or "LA" for the largest values, got {which!r}. '
            "For the largest magnitudes, use svds."
        )
    pencil: Pencil | None = None
    if b is None:
        plan = make_plan(EIGSH, a, None, *how)
    else:
        pencil = require_pencil(GENERALISED_EIGSH, a, b, how).fitted()
        plan = pencil.plan
    size, count = plan.shape[0], require_count(k, plan.shape)
    wanted = Wanted(range(count) if which == "SA" else range(size - count, size))

    of_a, *of_b = pencil.inputs if pencil else [(a, plan.input_spec)]
    of_start = _require_start(plan, start, count, pencil.batch if pencil else a.shape[:-2])
    inputs = [of_a, _require_tolerance(plan, tol), *of_start, *of_b]
    factor = pencil.b if pencil and isinstance(pencil.b, CholeskyFactor) else None
    options: dict[str, Hashable] = {
        "fallback": bool(fallback),
        "has_start": bool(of_start),
        "spec_of_factor": None if factor is None else factor._plan.placement.spec,
    }
    results = prepare_eigenproblem(plan, _eigsh, inputs, wanted, return_status, **options)()
    return (*results[:-1], pencil.reported(results[-1])) if pencil and return_status else results


def svds(
    a: Matrix,
    k: int,
    T_A: int | None = None,
    mesh: AnyMesh | None = None,
    in_specs: Specs | None = None,
    *,
    start: Matrix | None = None,
    tol: ArrayLike | None = None,
    diagonal: bool = True,
    fallback: bool = True,
    return_status: bool = False,
    donate: bool = False,
    backend: str = "auto",
    grid: GridShape | None = None,
) -> Results:
    """The k largest singular triplets of a matrix of any shape, by products with blocks of vectors.

    U diag(s) V^H is the nearest matrix of rank k. The faster the values decay, the sooner it is
    found. Derivatives are as in `eigsh`.

    Args:
        a: The matrix, of shape (..., M, N).
        k: The number of triplets, from 0 to min(M, N). It is static.
        start: The V of a nearby problem, which is ``Vh.conj().mT``, of shape (..., N, k).
        tol: A positive bound on each ||A v - s u|| and ||A^H u - s v||, relative to ||A||. The
            default is the accuracy of `gesvd`.
        diagonal: If False, ``s`` is a k x k matrix of the type of ``a``. Its value is diagonal, but
            its derivative is full. So a loss of ``U @ s @ Vh`` has the right gradient at repeated
            values too. In forward mode, the loss must not depend on the bases of U and V.
        fallback: As in `eigsh`, with `gesvd` as the dense routine.
        T_A, mesh, in_specs, return_status, donate, backend, grid: As in `eigsh`.

    Returns:
        ``U``, ``s``, ``Vh`` and, if it was asked for, ``status``. ``U`` is (M, k) and ``Vh`` is
        (k, N), both sharded. ``s`` descends, and is replicated. On a failure all are NaN.
    """
    a = require_array("a", a)
    plan = make_plan(SVDS, a, None, T_A, mesh, in_specs, backend, grid)
    (rows, columns), count = plan.shape, require_count(k, plan.shape)
    of_start = _require_start(plan, start, count, a.shape[:-2])
    inputs = [(a, plan.input_spec), _require_tolerance(plan, tol), *of_start]
    outputs = {
        "u": plan.result_spec((rows, count)),
        "s": REPLICATED if diagonal else plan.matrix_spec((count, count), P(None, None)),
        "vh": plan.result_spec((count, columns)),
        "status": only_if(return_status),
    }
    options = {"count": count, "diagonal": bool(diagonal), "fallback": bool(fallback)}
    return run(plan, _svds, inputs, outputs, False, **options)


def _eigsh(
    plan: Plan,
    a: DistMatrix,
    tol: tuple[Array],
    *others: Any,
    wanted: Wanted,
    fallback: bool,
    has_start: bool,
    spec_of_factor: P | None,
) -> Eigenpairs:
    """The ``others`` are any start, and then any B or the two arguments of its factor."""
    start, of_b, b = others[0] if has_start else None, others[has_start:], None
    if spec_of_factor is not None:
        b = local_factor(plan, of_b[0], of_b[1], spec_of_factor)
    elif of_b:
        b = potrf(plan, of_b[0])
    return few_pairs.eigsh(plan, a, b, start, _positive_or_zero(*tol), wanted, fallback)


def _svds(
    plan: Plan, a: DistMatrix, tol: tuple[Array], start: DistMatrix | None = None, **options: Any
) -> few_triplets.Truncation:
    return few_triplets.svds(plan, a, start, _positive_or_zero(*tol), **options)


def _positive_or_zero(tol: Array) -> Array:
    return jnp.where(tol > 0, jnp.minimum(tol, 1), 0)


def _require_tolerance(plan: Plan, tol: ArrayLike | None) -> Input:
    """As an input, in which 0 stands for the default."""
    if tol is None:
        return threshold(plan, 0)
    expected = f"tol must be a positive number or None, got {tol!r}."
    is_array = isinstance(tol, Array | np.ndarray) and tol.shape == () and tol.dtype.kind in "fiu"
    if not (is_array or isinstance(tol, numbers.Real)) or isinstance(tol, bool):
        raise TypeError(expected)
    if not isinstance(tol, jax.core.Tracer) and not np.asarray(tol) > 0:
        raise ValueError(expected)
    return threshold(plan, tol)


def _require_start(
    plan: Plan, start: Matrix | None, count: int, batch: tuple[int, ...]
) -> list[Input]:
    """Inside ``shard_map`` it is whole, or a block like that of V."""
    if start is None:
        return []
    start, shape = require_array("start", start), (plan.shape[1], count)
    spec = plan.matrix_spec(shape)
    if plan.placement.manual and start.shape[-2:] == shape:
        spec = plan.matrix_spec(shape, P(None, None))
    if start.ndim < 2 or whole_shape(start, plan.placement, spec.spec) != shape:
        raise ValueError(
            f"start must have the shape of V, (..., {shape[0]}, {shape[1]}), with a vector in each "
            f"column, got {start.shape}."
        )
    if working_type(start=start).kind == "c" and plan.dtype.kind != "c":
        raise TypeError(f"start must be real, as the matrix is, got {start.dtype}.")
    require_broadcast(batch, start.shape[:-2], "start")
    return [(start, spec._replace(dtype=plan.dtype))]
