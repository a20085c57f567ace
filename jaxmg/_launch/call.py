"""Runs a driver on the user's arrays, and decides on donation and on sharing a batch."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import NamedSharding
from jax.stages import Wrapped

from jaxmg._core.compiled import kept
from jaxmg._core.types import Matrix, Results
from jaxmg._drivers.batching import split_batch
from jaxmg._launch.agreement import bind
from jaxmg._launch.moving import move_all
from jaxmg._launch.program import Program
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
    count, heir = len(made), getattr(driver, "donates_to", None)
    if donate and heir:
        spec = made.get(heir) or (plan.factor_spec if heir == "packed" else plan.input_spec)
        donate = _fits(plan, examples[0], spec)
        made |= {heir: spec} if donate else {}

    placement, batches = plan.placement, tuple(map(_leading_axes, examples, specs))
    shares = _shares_batch(plan, examples, batches)
    names, of_results, static = tuple(made), tuple(made.values()), tuple(options.items())
    program = Program(plan, driver, static, specs, batches, names, of_results, shares)
    jitted = bind(placement, _jitted(program, bool(donate and heir)))
    meshes = map(mesh_of, jax.tree.leaves(examples))
    in_place = not placement.mesh.empty and all(mesh == placement.mesh for mesh in meshes)

    def call(*arrays: object) -> object:
        if not in_place:
            arrays = tuple(move_all(placement, arrays, [x.spec for x in specs], batches))
        return bare_if_single(jitted(*arrays)[:count])

    return call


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


def _fits(plan: Plan, array: Matrix, result: ArgSpec) -> bool:
    """XLA reuses a donated buffer only for a result of the same type and size."""
    if isinstance(array, jax.core.Tracer | np.ndarray) or array.dtype != plan.dtype:
        return False
    assert result.distribution is not None
    shape, mesh = result.shape, plan.placement.mesh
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


def as_vector(found: Results) -> Results:
    """The results of a call, with the first, which has one column, as a vector."""
    return (found[0].squeeze(-1), *found[1:]) if isinstance(found, tuple) else found.squeeze(-1)
