"""The two matrices of A v = w B v, as `sygvd` and `funm` take them. B may come as its factor."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import PartitionSpec as P

from jaxmg._api.cholesky import CholeskyFactor
from jaxmg._api.matmul import matmul
from jaxmg._core.arguments import is_factor, require_array, require_broadcast, working_type
from jaxmg._core.slicing import resized
from jaxmg._core.types import Matrix, PaddedMatrix
from jaxmg._drivers.factor import LocalFactor
from jaxmg._launch.call import Input
from jaxmg._matrix import AnyMesh, DistMatrix, Distribution, GridShape
from jaxmg._planning import Plan, Routine, Specs, make_plan
from jaxmg._planning.meshes import mesh_of
from jaxmg._planning.resolve import own_spec, resolve


class How(NamedTuple):
    """The user's arguments that say where and how a routine runs."""

    T_A: int | None
    mesh: AnyMesh | None
    in_specs: Specs | None
    backend: str
    grid: GridShape | None


class Pencil(NamedTuple):
    plan: Plan
    a: Matrix
    b: Matrix | CholeskyFactor
    status_of_factor: Array | None = None  # if B was multiplied out

    @property
    def batch(self) -> tuple[int, ...]:
        return np.broadcast_shapes(self.a.shape[:-2], _batch_of(self.b))

    @property
    def inputs(self) -> list[Input]:
        """A, and then B or the two arguments of `local_factor`."""
        plan, b = self.plan, self.b
        of_b = b._inputs(plan) if isinstance(b, CholeskyFactor) else [(b, plan.input_spec)]
        return [(self.a, plan.input_spec), *of_b]

    def fitted(self) -> "Pencil":
        """It keeps a factor only if that has the precision and the tiles of the plan."""
        if not isinstance(self.b, CholeskyFactor):
            return self
        plan, made = self.plan, self.b._plan
        is_as_precise = np.finfo(made.dtype).bits == np.finfo(plan.dtype).bits
        is_alone = made.placement.parts == plan.placement.parts == 1  # so the tile does not matter
        is_alike = is_alone or _tiles_of(made) == _tiles_of(plan)
        return self if is_as_precise and is_alike else self.multiplied_out()

    def multiplied_out(self) -> "Pencil":
        """With B as a matrix."""
        if not isinstance(self.b, CholeskyFactor):
            return self
        made = self.b._plan
        precise = np.result_type(made.dtype, np.finfo(self.plan.dtype).dtype)
        lower = jax.tree.map(lambda x: x.astype(precise), self.b.lower())
        spec = made.placement.spec if made.placement.axes else None
        b = require_array("b", matmul(lower, lower, in_specs=spec, trans_b="C"))
        return self._replace(b=b, status_of_factor=self.b.status)

    def reported(self, status: Array) -> Array:
        """A factor that had failed multiplies out to NaN, so its own status comes first."""
        if self.status_of_factor is None:
            return status
        of_factor = jnp.broadcast_to(self.status_of_factor, status.shape)
        return jnp.where(of_factor != 0, of_factor, status)


def require_pencil(
    routine: Routine,
    a: Matrix,
    b: object,
    how: How,
    name: str = "b",
    precision: Matrix | None = None,
) -> Pencil:
    """``name`` is the user's for B. The work has at least the type of ``precision``."""
    if isinstance(b, CholeskyFactor):
        entries: Matrix = b._packed
        how, is_padded = _beside(b, a, how), b._plan.keeps_padding
    elif is_factor(b):
        raise TypeError(f"{name} must be a matrix or a CholeskyFactor, got {b}. Use potrf({name}).")
    else:
        b = entries = require_array(name, b)
        how = how._replace(mesh=mesh_of(b)) if how.mesh is None and not mesh_of(a) else how
        is_padded = isinstance(b, PaddedMatrix)
    dtype = working_type(a=a, **{name: entries})
    if precision is not None and np.result_type(dtype, precision.dtype) != dtype:
        entries = np.empty(0, np.result_type(dtype, precision.dtype))
    plan = make_plan(routine, a, entries, *how)

    if isinstance(b, CholeskyFactor):
        if b._plan.layout.size != plan.layout.size:
            raise ValueError(f"a has order {plan.layout.size}, so {name} cannot be {b}.")
    elif b.shape[-2:] != a.shape[-2:]:
        raise ValueError(
            f"{name} must have the shape of a, (..., {a.shape[-2]}, {a.shape[-1]}), got {b.shape}."
        )
    require_broadcast(a.shape[:-2], _batch_of(b), name)
    return Pencil(dataclasses.replace(plan, keeps_padding=plan.keeps_padding or is_padded), a, b)


def local_factor(plan: Plan, packed: tuple[DistMatrix], rest: Sequence, spec: P) -> LocalFactor:
    """On each device. ``spec`` is that of the matrix which was factored."""
    lower, storage = packed[0].astype(plan.dtype), plan.storage(plan.shape)
    lower = lower.of(resized(lower.local, storage.local_shape))  # one device may pad differently
    return LocalFactor(lower, plan.blocks(plan.shape, spec), *rest)


def _beside(factor: CholeskyFactor, a: Matrix, how: How) -> How:
    """Whatever neither the arguments nor ``a`` settle is as the factor has it."""
    T_A, mesh, in_specs, backend, grid = how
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
    return How(T_A, mesh, in_specs, backend, grid)


def _batch_of(b: Matrix | CholeskyFactor) -> tuple[int, ...]:
    return b.status.shape if isinstance(b, CholeskyFactor) else b.shape[:-2]


def _tiles_of(plan: Plan) -> Distribution:
    return Distribution.square(plan.layout, plan.axes, plan.grid_rows)
