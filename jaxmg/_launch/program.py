"""The traced program of a call: its batch, its ``shard_map``, and the driver on each device."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import PartitionSpec as P

from jaxmg._backends.choice import platform_for
from jaxmg._core.collectives import kept_apart
from jaxmg._core.numerics import standard_promotion
from jaxmg._core.slicing import pad_to
from jaxmg._core.types import Arrays, ArrayTuple, Tree
from jaxmg._core.varying import vary, varying_axes
from jaxmg._core.workarounds.lasting_rules import with_lasting_rules
from jaxmg._drivers.batching import as_batch_element
from jaxmg._launch import boundary
from jaxmg._launch.boundary import constrained
from jaxmg._launch.workarounds.ordering import ordered
from jaxmg._matrix import AnyMesh
from jaxmg._matrix.placement import entry_axes
from jaxmg._planning import ArgSpec, Plan
from jaxmg._planning.meshes import on_auto_axes
from jaxmg._planning.resolve import usable_axes

Batch = tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Program:
    plan: Plan
    driver: Callable[..., object]
    options: tuple[tuple[str, Hashable], ...]
    inputs: tuple[ArgSpec, ...]
    batches: tuple[Batch, ...]  # the leading axes of each input
    names: tuple[str | None, ...]  # of the driver's results that are wanted; None for a bare one
    outputs: tuple[ArgSpec, ...]
    shares_batch: bool  # the mesh splits any batch, and not the matrix

    def function(self) -> Callable[..., ArrayTuple]:
        """A new function of the user's arrays, for ``jit``."""
        placement, batch = self.plan.placement, jnp.broadcast_shapes(*self.batches)
        on_mesh = self._batched if batch or self.shares_batch else self._split
        if placement.free_axes:
            shapes = (boundary.final_shape(self.plan, x) for x in self.outputs)
            pairs = zip(self.outputs, shapes, strict=True)
            specs = [placement.boundary_spec(x.spec, shape, batch) for x, shape in pairs]
            function = functools.partial(on_auto_axes, placement.mesh, on_mesh, specs)
        else:
            function = functools.partial(on_mesh, placement.mesh)
        routine: Callable = standard_promotion()(function)
        routine.__name__ = f"jaxmg_{self.driver.__name__}"  # as profiles show it
        return routine

    def _batched(self, mesh: AnyMesh, *arrays: Array) -> ArrayTuple:
        """Maps over the leading axes, which broadcast."""
        batch = jnp.broadcast_shapes(*self.batches)
        if 0 in batch:
            return self._of_empty_batch(mesh, batch, arrays)
        of_element = self._whole if self.shares_batch else self._split
        function: Callable = functools.partial(of_element, mesh)
        for axis, entry in enumerate(reversed(self.plan.placement.batch_spec(batch)), 1):
            mapped = [0 if _has_axis(own, batch, -axis) else None for own in self.batches]
            function = jax.vmap(function, mapped, spmd_axis_name=entry_axes(entry) or None)

        def squeezed(own: Batch, tree: Tree) -> Tree:
            stretched = [i for i in range(len(own)) if not _has_axis(own, batch, i - len(own))]
            return jax.tree.map(lambda array: lax.squeeze(array, stretched), tree)

        return self._readable(mesh, function(*map(squeezed, self.batches, arrays)))

    def _readable(self, mesh: AnyMesh, results: ArrayTuple) -> ArrayTuple:
        """Where the mesh splits a batch, every process must still be able to read a status."""
        if not self.shares_batch or self.plan.placement.single_process:
            return results
        pairs = zip(results, self.outputs, strict=True)
        return tuple(x if spec.may_be_split else constrained(mesh, x, P()) for x, spec in pairs)

    def _of_empty_batch(self, mesh: AnyMesh, batch: Batch, arrays: Arrays) -> ArrayTuple:
        """XLA fails on a ``shard_map`` of empty operands, so we make up an element and drop it."""
        batches = tuple(tuple(max(size, 1) for size in own) for own in self.batches)

        def made_up(own: Batch, array: Array) -> Array:
            shape = own + array.shape[len(own) :]
            return boundary.zeros_for(array, shape) if mesh.manual_axes else pad_to(array, shape)

        def padded(own: Batch, tree: Tree) -> Tree:
            return jax.tree.map(functools.partial(made_up, own), tree)

        program = dataclasses.replace(self, batches=batches)
        results = program._batched(mesh, *map(padded, batches, arrays))
        return jax.tree.map(lambda array: array[tuple(map(slice, batch))], results)

    def _whole(self, mesh: AnyMesh, *arrays: Array) -> ArrayTuple:
        """A batch element on one device. The mesh splits a batch, even a later ``vmap``'s."""

        def on_device(*arrays: Array) -> ArrayTuple:
            arrays = tuple(map(boundary.without_padding, arrays, self.inputs))
            return self._traceable()(*vary(arrays, varying_axes(arrays)))

        # This moves nothing, but tells jit of the devices.
        first = constrained(mesh, arrays[0], P(P.UNCONSTRAINED, P.UNCONSTRAINED))
        alone = functools.partial(self._split, mesh)
        return as_batch_element(on_device, self.plan.free_axes(), False, alone)(first, *arrays[1:])

    def _split(self, mesh: AnyMesh, *arrays: Array) -> ArrayTuple:
        """A batch element on all devices of a mesh without Explicit axes, or on the empty mesh."""
        plan, placement = self.plan, self.plan.placement
        function: Callable = self._on_device
        if plan.axes:  # so that a device holds the factor and workspace of one element at a time
            function = as_batch_element(function, plan.free_axes, one_at_a_time=True)
        if plan.axes or placement.manual:
            function = ordered(placement, function)
        has_axes_to_map = placement.free_axes and (placement.axes or usable_axes(placement.mesh))
        # XLA fails on a shard_map whose operands are all empty, unless its results are too.
        if has_axes_to_map and (plan.axes or not plan.is_empty):
            function = jax.shard_map(
                function,
                mesh=mesh,
                # By default it takes all axes but one that a vmap has.
                axis_names=set(placement.free_axes) if mesh.manual_axes else set(),
                in_specs=tuple(boundary.device_spec(plan, x) for x in self.inputs),
                out_specs=tuple(boundary.device_spec(plan, x) for x in self.outputs),
                check_vma=bool(varying_axes(arrays)),
            )
        if placement.manual:
            return function(*arrays)
        for_devices = functools.partial(boundary.for_devices, plan, mesh)
        results = function(*map(for_devices, arrays, self.inputs))
        return tuple(map(functools.partial(boundary.for_user, plan, mesh), results, self.outputs))

    def _on_device(self, *arrays: Array) -> ArrayTuple:
        plan, placement = self.plan, self.plan.placement
        # These few exchanges would gain little from overlap, so no GPU risks a deadlock for it.
        with kept_apart(platform_for(placement) == "gpu"):
            arrays = tuple(map(functools.partial(boundary.from_block, plan), arrays, self.inputs))
        axes = placement.axes if placement.manual else plan.axes
        results = self._traceable()(*vary(arrays, varying_axes(arrays).union(axes)))
        with kept_apart(platform_for(placement) == "gpu"):
            return tuple(map(functools.partial(boundary.to_block, plan), results, self.outputs))

    def _traceable(self) -> Callable[..., ArrayTuple]:
        """`_results`, whose rules last, and which JAX can transpose where it is linear."""
        function, linear = with_lasting_rules(self._results), [x.linear for x in self.inputs]
        return as_batch_element(function, (), False, linear=linear) if any(linear) else function

    def _results(self, *arrays: Array) -> ArrayTuple:
        inputs = map(boundary.for_driver, arrays, self.inputs)
        found = self.driver(self.plan, *inputs, **dict(self.options))
        results: Iterable = (found if name is None else getattr(found, name) for name in self.names)
        return tuple(map(boundary.from_driver, results, self.outputs))


def _has_axis(own: Batch, batch: Batch, axis: int) -> bool:
    return -axis <= len(own) and own[axis] == batch[axis]
