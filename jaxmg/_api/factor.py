"""What the factors have in common, and a call that factors and solves at once."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, ClassVar, Self

import jax
from jax import Array
from jax.sharding import AbstractMesh

from jaxmg._core.arguments import require_array, working_type
from jaxmg._core.types import Arrays, Matrix, Result
from jaxmg._drivers.factor import LocalFactor
from jaxmg._launch.call import Input, Outputs, prepare, run
from jaxmg._matrix import AnyMesh, DistMatrix
from jaxmg._planning import REPLICATED, ArgSpec, Plan, Routine, make_plan, only_if
from jaxmg._planning.memo import by_signature
from jaxmg._planning.meshes import mesh_of
from jaxmg._planning.rhs import rhs_spec


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Factor:
    """A factorisation that stays distributed, in the cyclic layout."""

    status: Array
    _extras: tuple[object, ...]  # replicated: the fingerprint of A, and any pivots
    _packed: Array
    _static_plan: Plan = dataclasses.field(metadata={"static": True})

    _LOCAL: ClassVar[Callable] = LocalFactor  # what a driver sees of it

    @classmethod
    def _made(
        cls,
        plan: Plan,
        driver: Callable,
        inputs: Sequence[Input],
        donate: bool = False,
        **options: Hashable,
    ) -> Self:
        outputs = {"status": REPLICATED, "extras": REPLICATED, "packed": plan.factor_spec}
        status, extras, packed = run(plan, driver, inputs, outputs, donate, **options)
        return cls(status, extras, packed, _without_devices(plan))

    def __repr__(self) -> str:
        plan = self._static_plan
        size = f"N={plan.shape[0]}" if self._LOCAL is LocalFactor else f"shape={plan.shape}"
        has_grid = plan.grid_rows > 1 and self._LOCAL is LocalFactor
        grid = f", grid={plan.grid.rows, plan.grid.columns}" if has_grid else ""
        how = f"dtype={plan.dtype}, backend={plan.backend_name!r}{grid}"
        return f"{type(self).__name__}({size}, {how})"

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

    def _run(self, driver: Callable, outputs: Outputs, *inputs: Input, **options: Hashable) -> Any:
        """``driver(plan, factor, *inputs, **options)``"""
        plan, on_factor = self._plan, _on_factor(self._LOCAL, driver)
        return run(plan, on_factor, [*self._inputs(plan), *inputs], outputs, False, **options)

    def _inputs(self, plan: Plan) -> list[Input]:
        """In tuples, so that they are not compared between processes as a user's arrays are."""
        return [((self._packed,), plan.factor_spec), ((self.status, *self._extras), REPLICATED)]

    def _on_b(self, driver: Callable, b: object, return_status: bool, **options: Hashable) -> Any:
        """For a result like ``b``."""
        b = require_array("b", b)
        of_b = rhs_spec(self._plan, b, self.status.shape, working_type(factor=self._packed, b=b))
        return self._run(driver, x_and_status(of_b, return_status), (b, of_b), **options)


@functools.cache
def _on_factor(local: Callable, driver: Callable[..., Result]) -> Callable[..., Result]:
    @functools.wraps(driver)
    def call(
        plan: Plan, packed: tuple[DistMatrix], rest: Arrays, *inputs: object, **options: object
    ) -> Result:
        return driver(plan, local(*packed, plan.input_spec.distribution, *rest), *inputs, **options)

    return call


def x_and_status(of_x: ArgSpec, return_status: bool) -> Outputs:
    return {"x": of_x, "status": only_if(return_status)}


def prepare_solve(
    routine: Routine,
    driver: Callable,
    a: object,
    b: object,
    how: Sequence[object],
    wanted: Mapping[str, object],
    donate: bool,
    **options: Hashable,
) -> Callable[[], Any]:
    """The call of ``driver(plan, a, b)``, which gives x and then the other results, if ``wanted``.

    ``how`` is the user's ``T_A``, ``mesh``, ``in_specs``, ``backend`` and ``grid``.
    """
    a, b = require_array(routine.matrix_name, a), require_array("b", b)
    names = tuple(name for name, is_wanted in wanted.items() if is_wanted)
    static = names, bool(donate) and b is not a, tuple(options.items())
    return functools.partial(_prepared(routine, driver, *static, a, b, *how), a, b)


@by_signature
def _prepared(
    routine: Routine,
    driver: Callable,
    names: tuple[str, ...],
    donate: bool,
    options: tuple[tuple[str, Hashable], ...],
    a: Matrix,
    b: Matrix,
    *how: Any,
) -> Callable:
    plan = make_plan(routine, a, b, *how)
    of_b = rhs_spec(plan, b, a.shape[:-2], plan.dtype)
    outputs = {"x": of_b} | dict.fromkeys(names, REPLICATED)
    inputs = [(a, plan.input_spec), (b, of_b)]
    return prepare(plan, driver, inputs, outputs, donate, **dict(options))


def _without_devices(plan: Plan) -> Plan:
    """Leaves out of a pytree's structure the devices, which ``jit`` hides."""
    mesh = plan.placement.mesh
    return _on_mesh(plan, AbstractMesh(mesh.axis_sizes, mesh.axis_names))


def _on_mesh(plan: Plan, mesh: AnyMesh) -> Plan:
    return dataclasses.replace(plan, placement=dataclasses.replace(plan.placement, mesh=mesh))
