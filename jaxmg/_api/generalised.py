"""The generalised Hermitian eigenproblem."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np
from jax.sharding import PartitionSpec as P

from jaxmg._api.cholesky import CholeskyFactor
from jaxmg._api.eigenpairs import Bounds, Subset, bounds_of, prepare_eigenproblem, require_wanted
from jaxmg._api.pencil import How, local_factor, require_pencil
from jaxmg._core.arguments import require_array, require_fraction
from jaxmg._core.types import Matrix, Results
from jaxmg._drivers.driver import driver
from jaxmg._drivers.eigen import sygvd as generalised
from jaxmg._drivers.eigen import sygvd_cutoff
from jaxmg._drivers.eigen.interval import Bound
from jaxmg._drivers.eigen.pairs import Eigenpairs, Wanted
from jaxmg._matrix import AnyMesh, DistMatrix, GridShape
from jaxmg._planning import REPLICATED, Plan, Specs


def sygvd(
    a: Matrix,
    b: Matrix | CholeskyFactor,
    T_A: int | None = None,
    mesh: AnyMesh | None = None,
    in_specs: Specs | None = None,
    *,
    subset_by_index: Subset | None = None,
    subset_by_value: Bounds | None = None,
    max_count: int | None = None,
    return_eigenvectors: bool = True,
    cutoff: float | None = None,
    return_status: bool = False,
    donate: bool = False,
    backend: str = "auto",
    grid: GridShape | None = None,
) -> Results:
    """Solves A V = B V diag(w) with V^H B V = I, for a Hermitian A and a positive definite B.

    Args:
        a: As in `syevd`.
        b: A matrix of the same order, with both triangles filled in, or its factor from `potrf`.
            Leading axes broadcast. A factor gives the defaults for the placement, the tile and the
            grid. With others, another precision or a ``cutoff``, B is multiplied out again.
        cutoff: A static number from 0 to below 1, for a nearly singular B. The directions in which
            B has eigenvalues below ``cutoff`` times its largest are dropped, negative ones too.
            Their pairs come last, with ``w`` = +inf and zero vectors. It takes a second `syevd`.
            One below the rounding of B, (16 + sqrt(N)) eps, counts as that.
        donate: As in `syevd`, for ``a``.
        subset_by_index, subset_by_value, max_count: As in `syevd`. No interval holds a pair that
            the ``cutoff`` has dropped.
        T_A, mesh, in_specs, return_eigenvectors, return_status, backend, grid: As in `syevd`.

    Returns:
        As `syevd` does. The status is k > 0 if the leading minor of order k is the first of B that
        is not positive definite.
    """
    a, how = require_array("a", a), How(T_A, mesh, in_specs, backend, grid)
    cutoff = require_fraction("cutoff", cutoff, "eigenvalue of b")
    pencil = require_pencil(generalised.SYGVD, a, b, how)
    plan, donate = pencil.plan, donate and b is not a
    wanted = require_wanted(
        plan, subset_by_index, return_eigenvectors, donate, subset_by_value, max_count
    )
    bounds = bounds_of(plan, subset_by_value)
    pencil = pencil.fitted() if cutoff is None else pencil.multiplied_out()

    solve: Callable = generalised.sygvd
    options: dict[str, Hashable] = {}
    inputs = pencil.inputs
    if isinstance(pencil.b, CholeskyFactor):
        solve, options = _with_factor, {"spec": pencil.b._plan.placement.spec}
    elif cutoff is not None and not plan.is_empty:
        solve, options = sygvd_cutoff.sygvd, {"cutoff": cutoff}
        inputs.append(((np.array(cutoff),), REPLICATED))
    results = prepare_eigenproblem(plan, solve, inputs + bounds, wanted, return_status, **options)()
    return (*results[:-1], pencil.reported(results[-1])) if return_status else results


@driver(donates_to="v")
def _with_factor(
    plan: Plan,
    a: DistMatrix,
    packed: tuple[DistMatrix],
    rest: Sequence,
    *bounds: Bound,
    wanted: Wanted,
    spec: P,
) -> Eigenpairs:
    factor = local_factor(plan, packed, rest, spec)
    return generalised.with_factor(plan, a, factor, *bounds, wanted=wanted)
