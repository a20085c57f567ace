"""The generalised Hermitian eigenproblem."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec as P

from jaxmg._api.cholesky import CholeskyFactor
from jaxmg._api.eigenpairs import Subset, prepare_eigenproblem, require_wanted
from jaxmg._api.matmul import matmul
from jaxmg._core.arguments import is_factor, require_array, require_broadcast, require_fraction
from jaxmg._core.slicing import resized
from jaxmg._core.types import Matrix, Results
from jaxmg._drivers.driver import driver
from jaxmg._drivers.eigen import sygvd as generalised
from jaxmg._drivers.eigen import sygvd_cutoff
from jaxmg._drivers.eigen.pairs import Eigenpairs, Wanted
from jaxmg._drivers.factor import LocalFactor
from jaxmg._launch.call import bare_if_single
from jaxmg._matrix import AnyMesh, DistMatrix, Distribution, GridShape
from jaxmg._planning import REPLICATED, Plan, Specs, make_plan
from jaxmg._planning.meshes import mesh_of
from jaxmg._planning.resolve import own_spec, resolve


def sygvd(
    a: Matrix,
    b: Matrix | CholeskyFactor,
    T_A: int | None = None,
    mesh: AnyMesh | None = None,
    in_specs: Specs | None = None,
    *,
    subset_by_index: Subset | None = None,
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
        T_A, mesh, in_specs, subset_by_index, return_eigenvectors, return_status, backend, grid: As
            in `syevd`.

    Returns:
        As `syevd` does. The status is k > 0 if the leading minor of order k is the first of B that
        is not positive definite.
    """
    a, factor = require_array("a", a), b if isinstance(b, CholeskyFactor) else None
    cutoff = require_fraction("cutoff", cutoff, "eigenvalue of b")
    if factor is None:
        b = _require_matrix(b)
        mesh = mesh_of(b) if mesh is None and not mesh_of(a) else mesh
        plan = make_plan(generalised.SYGVD, a, b, T_A, mesh, in_specs, backend, grid)
    else:
        plan = _plan_beside(factor, a, T_A, mesh, in_specs, backend, grid)
    wanted = require_wanted(plan, subset_by_index, return_eigenvectors, donate and b is not a)
    if factor is None:
        return _with_matrix(plan, a, _require_matrix(b), wanted, return_status, cutoff)

    made = factor._plan
    if made.layout.size != plan.layout.size:
        raise ValueError(f"a has order {plan.layout.size}, so b cannot be {factor}.")
    require_broadcast(a.shape[:-2], factor.status.shape)
    is_as_precise = np.finfo(made.dtype).bits == np.finfo(plan.dtype).bits
    is_alone = made.placement.parts == plan.placement.parts == 1  # so the tile does not matter
    is_alike = is_alone or _tiles_of(made) == _tiles_of(plan)
    if cutoff is None and is_as_precise and is_alike:
        inputs, given = [(a, plan.input_spec), *factor._inputs(plan)], made.placement.spec
        return prepare_eigenproblem(plan, _with_factor, inputs, wanted, return_status, spec=given)()

    precise = np.result_type(made.dtype, np.finfo(plan.dtype).dtype)
    lower = jax.tree.map(lambda x: x.astype(precise), factor.lower())
    spec = made.placement.spec if made.placement.axes else None
    multiplied_out = _require_matrix(matmul(lower, lower, in_specs=spec, trans_b="C"))
    *results, status = _with_matrix(plan, a, multiplied_out, wanted, True, cutoff)
    of_factor = jnp.broadcast_to(factor.status, status.shape)
    results += [jnp.where(of_factor != 0, of_factor, status)] if return_status else []
    return bare_if_single(results)


def _with_matrix(
    plan: Plan, a: Matrix, b: Matrix, wanted: Wanted, return_status: bool, cutoff: float | None
) -> Any:
    if b.shape[-2:] != a.shape[-2:]:
        raise ValueError(
            f"b must have the shape of a, (..., {a.shape[-2]}, {a.shape[-1]}), got {b.shape}."
        )
    require_broadcast(a.shape[:-2], b.shape[:-2])
    inputs: list = [(a, plan.input_spec), (b, plan.input_spec)]
    if cutoff is None or plan.layout.size == 0:
        return prepare_eigenproblem(plan, generalised.sygvd, inputs, wanted, return_status)()
    inputs.append(((np.array(cutoff),), REPLICATED))
    solve = sygvd_cutoff.sygvd
    return prepare_eigenproblem(plan, solve, inputs, wanted, return_status, cutoff=cutoff)()


def _tiles_of(plan: Plan) -> Distribution:
    return Distribution.square(plan.layout, plan.axes, plan.grid_rows)


@driver(donates_to="v")
def _with_factor(
    plan: Plan, a: DistMatrix, packed: tuple[DistMatrix], rest: Sequence, wanted: Wanted, spec: P
) -> Eigenpairs:
    """``spec`` is that of the matrix which was factored."""
    lower, storage = packed[0].astype(plan.dtype), plan.storage(plan.shape)
    lower = lower.of(resized(lower.local, storage.local_shape))  # one device may pad differently
    factor = LocalFactor(lower, plan.blocks(plan.shape, spec), *rest)
    return generalised.with_factor(plan, a, factor, wanted=wanted)


def _plan_beside(
    factor: CholeskyFactor,
    a: Matrix,
    T_A: int | None,
    mesh: AnyMesh | None,
    in_specs: Specs | None,
    backend: str,
    grid: GridShape | None,
) -> Plan:
    """Whatever neither the arguments nor ``a`` settle is as the factor has it."""
    made, placement = factor._plan, factor._plan.placement
    if mesh is None and not placement.mesh.empty:
        mesh = mesh_of(a) or placement.mesh
    if made.axes and mesh is not None and getattr(mesh, "shape", None) == placement.mesh.shape:
        if in_specs is None and not own_spec(a, mesh):
            in_specs = placement.spec
        T_A, own = made.layout.tile if T_A is None else T_A, made.grid
        has_same_devices = resolve(a, mesh, in_specs, b=factor._packed).axes == made.axes
        if grid is None and has_same_devices and backend in ("auto", "xla"):
            grid = own.rows, own.columns
    plan = make_plan(generalised.SYGVD, a, factor._packed, T_A, mesh, in_specs, backend, grid)
    return dataclasses.replace(plan, keeps_padding=plan.keeps_padding or made.keeps_padding)


def _require_matrix(b: object) -> Matrix:
    if is_factor(b):
        raise TypeError(f"b must be a matrix or a CholeskyFactor, got {b}. Use potrf(b).")
    return require_array("b", b)
