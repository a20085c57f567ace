"""Runs a driver on the user's arrays, and decides on donation and on sharing a batch."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import NamedSharding
from jax.stages import Wrapped

from jaxmg._core.arguments import stored
from jaxmg._core.compiled import kept
from jaxmg._core.types import PlainArray, Results
from jaxmg._drivers.batching import split_batch
from jaxmg._launch import gathers
from jaxmg._launch.agreement import bind
from jaxmg._launch.boundary import final_shape
from jaxmg._launch.moving import move_all
from jaxmg._launch.program import Program
from jaxmg._launch.sharded_matrix import ShardedMatrix, plain
from jaxmg._matrix.placement import entry_axes
from jaxmg._planning import ArgSpec, Plan
from jaxmg._planning.meshes import mesh_of, named_sharding

Input = tuple[object, ArgSpec]
Outputs = ArgSpec | Mapping[str, ArgSpec | None]


def run(
    plan: Plan,
    driver: Callable[..., object],
    inputs: Sequence[Input],
    outputs: Outputs,
    donate: bool = False,
    **options: Hashable,
) -> Any:
    """`prepare`, and call."""
    return prepare(plan, driver, inputs, outputs, donate, **options)(*(x for x, _ in inputs))


def prepare(
    plan: Plan,
    driver: Callable[..., object],
    inputs: Sequence[Input],
    outputs: Outputs,
    donate: bool = False,
    **options: Hashable,
) -> Callable[..., Any]:
    """``driver(plan, *arrays, **options)`` on all devices, for arrays like the inputs.

    Args:
        outputs: The specs of the driver's results by name, or that of a bare result. The call
            returns them in this order, without those that are None, and a single one bare.
        donate: Whether the result that the driver ``donates_to`` may take the memory of the first
            input. XLA reuses that only for a result, so that one is made even if it is not wanted.
    """
    examples, specs = zip(*inputs, strict=True)
    made: dict[str | None, ArgSpec] = (
        {None: outputs}
        if isinstance(outputs, ArgSpec)
        else {name: spec for name, spec in outputs.items() if spec is not None}
    )
    keeps_padding = plan.keeps_padding or any(isinstance(x, ShardedMatrix) for x in examples)
    made = {name: _with_padding(spec, keeps_padding) for name, spec in made.items()}
    wanted, heir = tuple(made.values()), getattr(driver, "donates_to", None)
    if donate and heir:
        spare = plan.factor_spec if heir == "packed" else plan.input_spec
        spec = made.get(heir) or _with_padding(spare, keeps_padding)
        donate = _fits(plan, stored(examples[0]), spec)
        made |= {heir: spec} if donate else {}

    placement, batches = plan.placement, tuple(map(_leading_axes, examples, specs))
    shares = not keeps_padding and _shares_batch(plan, examples, batches)
    names, of_results, static = tuple(made), tuple(made.values()), tuple(options.items())
    program = Program(plan, driver, static, specs, batches, names, of_results, shares)
    jitted = bind(placement, _jitted(program, bool(donate and heir)))
    meshes = map(mesh_of, jax.tree.leaves(examples))
    in_place = not placement.mesh.empty and all(mesh == placement.mesh for mesh in meshes)
    ragged = [x for x in wanted if x.is_matrix and not x.keeps_padding]
    gathered = [x.shape for x in ragged if gathers.is_replicated(placement, x.spec, x.shape)]

    def call(*given: object) -> object:
        arrays = tuple(map(stored, given))
        if not in_place:
            arrays = tuple(move_all(placement, arrays, [x.spec for x in specs], batches))
        for shape in gathered:
            gathers.warn_of_result(placement, shape)
        return bare_if_single(list(map(_for_user, jitted(*arrays), wanted)))

    return call


def _with_padding(spec: ArgSpec, keeps_padding: bool) -> ArgSpec:
    return spec._replace(keeps_padding=True) if keeps_padding and spec.is_matrix else spec


def _for_user(result: Array, spec: ArgSpec) -> Any:
    return ShardedMatrix(result, spec.shape or (), spec.spec) if spec.keeps_padding else result


def _shares_batch(
    plan: Plan, examples: Sequence[object], batches: Sequence[tuple[int, ...]]
) -> bool:
    """Whether to split a batch of whole matrices among the devices, though no spec says so.

    A tracer hides its Auto axes. If they split the batch already, nothing has to move.
    """
    placement, mesh = plan.placement, plan.placement.mesh
    if not (plan.has_default_spec and mesh.auto_axes) or placement.manual:
        return False
    if placement.batch_axes or not any(map(_may_hide_a_split, examples, batches)):
        return False
    batch = np.broadcast_shapes(*batches)
    used = sum(map(entry_axes, split_batch(batch, placement.free_axes, mesh)), ())
    if not placement.single_process:  # hosts that repeat a member might differ in its bits
        return placement.count(used) == mesh.size > 1
    return bool(used) or not batch  # a vmap may bring one


def _fits(plan: Plan, array: PlainArray, result: ArgSpec) -> bool:
    """XLA reuses a donated buffer only for a result of the same type and size."""
    if isinstance(array, jax.core.Tracer | np.ndarray) or array.dtype != plan.dtype:
        return False
    assert result.distribution is not None
    shape, mesh = final_shape(plan, result), plan.placement.mesh
    if shape is None:
        count, length = result.distribution.packed_shape
        shape = count * plan.layout.parts, length
    if array.shape != shape or mesh.empty:
        return array.shape == shape
    if mesh_of(array) != mesh:  # it will be moved, into the shards of the result
        return plan.placement.even(plan.placement.spec, shape) == plan.placement.spec
    shard = NamedSharding(mesh, plan.placement.of_result(result.spec, shape)).shard_shape(shape)
    return math.prod(shard) == math.prod(array.sharding.shard_shape(shape))


@kept
def _jitted(program: Program, donate: bool) -> Wrapped:
    return jax.jit(program.function(), donate_argnums=(0,) if donate else ())


def _may_hide_a_split(value: object, batch: tuple[int, ...]) -> bool:
    """Of a concrete array too: the plan of a factor that jit made knows no split of its batch."""
    array = jax.tree.leaves(value)[0]
    if isinstance(array, jax.core.Tracer):
        return True
    sharding = named_sharding(array)
    return sharding is not None and any(sharding.spec[: len(batch)])


def _leading_axes(value: object, arg: ArgSpec) -> tuple[int, ...]:
    """The batch shape of an input. Of a replicated pytree, the first leaf is a scalar."""
    shape = jax.tree.leaves(value)[0].shape
    rank = len(arg.shape) if arg.shape is not None else 0 if arg.distribution is None else 2
    return shape[: len(shape) - rank]


def bare_if_single(results: Sequence[Array]) -> Results:
    return tuple(results) if len(results) > 1 else results[0]


def as_vector(found: Any) -> Any:
    """The results of a call, with the first, which has one column, as a vector."""
    if isinstance(found, tuple):
        return as_vector(found[0]), *found[1:]
    return plain(found).squeeze(-1)
