"""What the Cholesky and the LU factor have in common."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Self

import jax
from jax.sharding import AbstractMesh

from jaxmg._core.arguments import Matrix, require_array, working_type
from jaxmg._drivers.factor import LocalFactor
from jaxmg._drivers.solve import Operator, solve
from jaxmg._launch.call import bare_if_single, prepare, run
from jaxmg._planning.arg_spec import REPLICATED, ArgSpec, only_if
from jaxmg._planning.cost_model import Routine
from jaxmg._planning.memo import by_signature
from jaxmg._planning.meshes import mesh_of
from jaxmg._planning.plan import Plan
from jaxmg._planning.planner import make_plan
from jaxmg._planning.rhs import right_hand_side_view


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Factor:
    """A factorisation that stays distributed, in the cyclic layout."""

    status: jax.Array
    _extras: tuple  # replicated: the survey of A, and any pivots
    _packed: jax.Array
    _static_plan: Plan = dataclasses.field(metadata={"static": True})

    @classmethod
    def _made(
        cls,
        plan: Plan,
        per_device: Callable[..., Any],
        inputs: Sequence[tuple[Any, ArgSpec]],
        donate: bool = False,
        **options: Any,
    ) -> Self:
        outputs, donate_for = (REPLICATED, REPLICATED, plan.cyclic), only_if(donate, plan.cyclic)
        status, extras, packed = run(plan, per_device, inputs, outputs, donate_for, **options)
        return cls(status, extras, packed, _without_devices(plan))

    def __repr__(self) -> str:
        plan = self._static_plan
        return f"{type(self).__name__}({plan.summary})"

    @property
    def _plan(self) -> Plan:
        """The plan that made the factor, on the devices that it is on now."""
        plan, context = self._static_plan, jax.sharding.get_abstract_mesh()
        mesh = context if context.manual_axes else mesh_of(self._packed)
        made = plan.placement
        if mesh is None and not made.mesh.empty and isinstance(self._packed, jax.core.Tracer):
            mesh = context  # some transformations drop the mesh from a type
        if not made.mesh.empty and (mesh is None or mesh.shape_tuple != made.mesh.shape_tuple):
            raise ValueError(
                f"The factor was made on a mesh of shape {dict(made.mesh.shape)} and is now on "
                f"{mesh if mesh and not mesh.empty else 'none'}. Put it back with jax.device_put."
            )
        if made.manual != bool(set(made.axes) & set(context.manual_axes)):
            raise ValueError(
                f"A factor cannot enter or leave a shard_map over its axes {made.axes}. Make it "
                "where it is used."
            )
        return plan if mesh is None else _on_mesh(plan, mesh)

    @staticmethod
    def _per_device(packed: tuple, rest: tuple) -> Any:
        return LocalFactor(*packed, *rest)

    def _run(
        self,
        per_device: Callable[..., Any],
        *outputs: ArgSpec | None,
        inputs: tuple[tuple[Matrix, ArgSpec], ...] = (),
        **options: Any,
    ) -> Any:
        """``per_device(plan, shard, *inputs, **options)``."""
        inputs = *self._inputs, *inputs
        return run(self._plan, _on_shard(self._per_device, per_device), inputs, outputs, **options)

    @property
    def _inputs(self) -> tuple[tuple[Any, ArgSpec], ...]:
        """In tuples, so that they are not compared between processes as a user's arrays are."""
        packed, rest = (self._packed,), (self.status, *self._extras)
        return (packed, self._static_plan.cyclic), (rest, REPLICATED)

    def _solve(self, operator: Operator, b: Any, return_status: bool) -> Any:
        return self._on_b(solve, b, return_status, operator=operator)

    def _on_b(
        self, per_device: Callable[..., Any], b: Any, return_status: bool, **options: Any
    ) -> Any:
        """For a result like ``b``."""
        b = require_array("b", b)
        view = right_hand_side_view(self._plan, b, self.status.shape)
        options |= {"view": view, "dtype": working_type(factor=self._packed, b=b)}
        outputs = view, only_if(return_status)
        return bare_if_single(self._run(per_device, *outputs, inputs=((b, view),), **options))


@functools.cache
def _on_shard(assemble: Callable[..., Any], per_device: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(per_device)
    def call(plan: Plan, packed: tuple, rest: tuple, *inputs: Any, **options: Any) -> Any:
        return per_device(plan, assemble(packed, rest), *inputs, **options)

    return call


def factor_and_solve(
    routine: Routine,
    per_device: Callable[..., Any],
    a: Any,
    b: Any,
    how: tuple[Any, ...],
    wanted: tuple[Any, ...],
    donate: bool,
    **options: Hashable,
) -> Any:
    """Runs ``per_device(plan, a, b, view) -> x, *extras, factor``, for x and the wanted extras.

    ``how`` is the user's ``T_A``, ``mesh``, ``in_specs``, ``backend`` and ``grid``.
    """
    a, b = require_array(routine.matrix_name, a), require_array("b", b)
    static = tuple(map(bool, wanted)), bool(donate) and b is not a, tuple(options.items())
    return bare_if_single(_prepare(routine, per_device, *static, a, b, *how)(a, b))


@by_signature
def _prepare(
    routine: Routine,
    per_device: Callable[..., Any],
    wanted: tuple[bool, ...],
    donate: bool,
    options: tuple[tuple[str, Hashable], ...],
    a: Matrix,
    b: Matrix,
    *how: Any,
) -> Callable[..., Any]:
    plan = make_plan(routine, a, b, *how)
    view = right_hand_side_view(plan, b, a.shape[:-2])
    inputs, outputs = [(a, plan.matrix), (b, view)], (view, *map(only_if, wanted), None)
    donate_for = only_if(donate, plan.cyclic)
    return prepare(plan, per_device, inputs, outputs, donate_for, view=view, **dict(options))


def _without_devices(plan: Plan) -> Plan:
    """Leaves out of a pytree's structure the devices, which ``jit`` hides."""
    mesh = plan.placement.mesh
    return _on_mesh(plan, AbstractMesh(mesh.axis_sizes, mesh.axis_names))


def _on_mesh(plan: Plan, mesh: Any) -> Plan:
    return dataclasses.replace(plan, placement=dataclasses.replace(plan.placement, mesh=mesh))
