"""Runs a plan on the user's arrays, and decides on donation and on sharing a batch."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding

from jaxmg._core.arguments import Matrix
from jaxmg._core.compiled import kept
from jaxmg._drivers.batching import split_batch
from jaxmg._launch.agreement import bind
from jaxmg._launch.moving import move_all
from jaxmg._launch.program import PerDevice, Program
from jaxmg._matrix.placement import entry_axes
from jaxmg._planning.arg_spec import ArgSpec
from jaxmg._planning.meshes import mesh_of, named_sharding
from jaxmg._planning.plan import Plan


def run(
    plan: Plan,
    per_device: PerDevice,
    inputs: Sequence[tuple[Any, ArgSpec]],
    *more: Any,
    **options: Any,
) -> Sequence[Any]:
    """`prepare`, and call."""
    return prepare(plan, per_device, inputs, *more, **options)(*(array for array, _ in inputs))


def prepare(
    plan: Plan,
    per_device: PerDevice,
    inputs: Sequence[tuple[Any, ArgSpec]],
    outputs: Sequence[ArgSpec | None],
    donate_for: ArgSpec | None = None,
    **options: Any,
) -> Callable[..., Sequence[Any]]:
    """``per_device(plan, *arrays, **options)`` on all devices, for arrays like the inputs.

    Results whose view is None are left out. With ``donate_for``, the last result may take the
    memory of the first input. XLA reuses that only for a result, so even if the last one is
    otherwise not wanted, it is made in this view.
    """
    examples, views = zip(*inputs, strict=True)
    placement, specs = plan.placement, [view.spec for view in views]
    donate = donate_for is not None and _fits(plan, examples[0], donate_for)
    made = (*outputs[:-1], donate_for) if donate else tuple(outputs)
    batches = tuple(map(_leading_axes, examples, views))
    shares = _shares_batch(plan, examples, batches)
    program = Program(plan, per_device, views, batches, made, tuple(options.items()), shares)
    jitted = bind(placement, _jitted(program, donate))
    in_place = not placement.mesh.empty and all(
        mesh_of(x) == placement.mesh for x in jax.tree.leaves(examples)
    )
    count = sum(view is not None for view in outputs)

    def call(*arrays: Matrix) -> Sequence[Any]:
        placed = arrays if in_place else move_all(placement, arrays, specs, batches)
        return jitted(*placed)[:count]

    return call


def _shares_batch(plan: Plan, examples: Sequence[Any], batches: Sequence[tuple[int, ...]]) -> bool:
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
    (count, length), mesh = plan.distribution.packed_shape, plan.placement.mesh
    shape = result.shape or (count * plan.layout.parts, length)
    if array.shape != shape or mesh.empty:
        return array.shape == shape
    if mesh_of(array) != mesh:  # it will be moved, into the shards of the result
        return plan.placement.even(plan.matrix.spec, shape) == plan.matrix.spec
    shard = NamedSharding(mesh, plan.placement.of_result(result.spec, shape)).shard_shape(shape)
    return math.prod(shard) == math.prod(array.sharding.shard_shape(shape))


@kept
def _jitted(program: Program, donate: bool) -> Callable[..., Any]:
    def routine(*arrays: Any) -> tuple[Any, ...]:
        return program(*arrays)

    routine.__name__ = f"jaxmg_{program.per_device.__name__}"  # as profiles show it
    return jax.jit(routine, donate_argnums=(0,) if donate else ())


def _may_hide_a_split(value: Any, batch: tuple[int, ...]) -> bool:
    """Of a concrete array too: the plan of a factor that jit made knows no split of its batch."""
    array = jax.tree.leaves(value)[0]
    if isinstance(array, jax.core.Tracer):
        return True
    sharding = named_sharding(array)
    return sharding is not None and any(sharding.spec[: len(batch)])


def _leading_axes(value: Any, view: ArgSpec) -> tuple[int, ...]:
    """The batch shape of an input. Of a replicated pytree, the first leaf is a scalar."""
    shape = jax.tree.leaves(value)[0].shape
    return shape[: len(shape) - (2 * view.split if view.shape is None else len(view.shape))]


def bare_if_single(results: Sequence[jax.Array]) -> Any:
    return tuple(results) if len(results) > 1 else results[0]
