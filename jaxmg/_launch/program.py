"""The traced program of a call: from the user's arrays to each device's view, and back."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

from jaxmg._backends.choice import platform_for
from jaxmg._core.collectives import broadcast, joined, kept_apart, position, resplit
from jaxmg._core.integers import round_up
from jaxmg._core.numerics import standard_promotion
from jaxmg._core.slicing import pad_to
from jaxmg._core.varying import vary, varying_axes
from jaxmg._core.workarounds.lasting_rules import with_lasting_rules
from jaxmg._drivers.batching import as_member
from jaxmg._launch.workarounds.ordering import ordered
from jaxmg._matrix.placement import AnyMesh, entry_axes
from jaxmg._planning.arg_spec import ArgSpec
from jaxmg._planning.meshes import on_auto_axes
from jaxmg._planning.plan import Plan
from jaxmg._planning.resolve import usable_axes

PerDevice = Callable[..., Sequence[Any]]
Shape = tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Program:
    plan: Plan
    per_device: PerDevice
    inputs: tuple[ArgSpec, ...]
    batches: tuple[Shape, ...]  # the leading axes of each input
    outputs: tuple[ArgSpec | None, ...]
    options: tuple[tuple[str, Any], ...]
    shares_batch: bool  # the mesh splits any batch, and not the matrix

    @standard_promotion()
    def __call__(self, *arrays: Any) -> tuple[Any, ...]:
        placement = self.plan.placement
        if not placement.free_axes:
            return self._batched(placement.mesh, *arrays)
        batch = jnp.broadcast_shapes(*self.batches)
        specs = [placement.boundary_spec(view.spec, view.shape, batch) for view in self._wanted]
        return on_auto_axes(placement.mesh, self._batched, arrays, specs)

    @property
    def _wanted(self) -> list[ArgSpec]:
        return [view for view in self.outputs if view is not None]

    def _batched(self, mesh: AnyMesh, *arrays: Any) -> tuple[Any, ...]:
        """Maps over the leading axes, which broadcast."""
        batch = jnp.broadcast_shapes(*self.batches)
        if 0 in batch:
            return self._of_no_member(mesh, batch, arrays)
        function: Callable = functools.partial(self._member, mesh)
        if self.shares_batch:
            function = functools.partial(self._shared_member, mesh)
        for axis, entry in enumerate(reversed(self.plan.placement.batch_spec(batch)), 1):
            mapped = [0 if _has_axis(own, batch, -axis) else None for own in self.batches]
            function = jax.vmap(function, mapped, spmd_axis_name=entry_axes(entry) or None)

        def squeezed(own: Shape, tree: Any) -> Any:
            stretched = [i for i in range(len(own)) if not _has_axis(own, batch, i - len(own))]
            return jax.tree.map(lambda array: lax.squeeze(array, stretched), tree)

        results = function(*map(squeezed, self.batches, arrays))
        if self.shares_batch and not self.plan.placement.single_process:
            # Every process must be able to read a status.
            pairs = zip(results, self._wanted, strict=True)
            return tuple(x if view.split else _constrained(mesh, x, P()) for x, view in pairs)
        return results

    def _of_no_member(self, mesh: AnyMesh, batch: Shape, arrays: Sequence[Any]) -> tuple[Any, ...]:
        """XLA fails on a ``shard_map`` of empty operands, so we make up a member and drop it."""
        batches = tuple(tuple(max(size, 1) for size in own) for own in self.batches)

        def made_up(own: Shape, array: jax.Array) -> jax.Array:
            shape = own + array.shape[len(own) :]
            return _zeros_for(array, shape) if mesh.manual_axes else pad_to(array, shape)

        def padded(own: Shape, tree: Any) -> Any:
            return jax.tree.map(functools.partial(made_up, own), tree)

        program = dataclasses.replace(self, batches=batches)
        results = program._batched(mesh, *map(padded, batches, arrays))
        return jax.tree.map(lambda array: array[tuple(map(slice, batch))], results)

    def _shared_member(self, mesh: AnyMesh, *arrays: Any) -> tuple[Any, ...]:
        """A whole matrix on a device. The mesh splits a batch, even that of a later ``vmap``."""

        def whole(*arrays: Any) -> tuple[Any, ...]:
            arrays = vary(tuple(map(_without_padding, arrays, self.inputs)), varying_axes(arrays))
            results = self._results(*map(_as_stored, arrays, self.inputs))
            return tuple(map(_as_given, results, self._wanted))

        # This moves nothing, but tells jit of the devices.
        first = _constrained(mesh, arrays[0], P(P.UNCONSTRAINED, P.UNCONSTRAINED))
        alone = functools.partial(self._member, mesh)
        return as_member(whole, self.plan.free_axes(), False, alone)(first, *arrays[1:])

    def _member(self, mesh: AnyMesh, *arrays: Any) -> tuple[Any, ...]:
        """Runs on a mesh without Explicit axes, or on the empty mesh."""
        placement = self.plan.placement
        function: Callable = self._in_turns if self.plan.axes else self._on_device
        if self.plan.axes or placement.manual:
            function = ordered(placement, function)
        # XLA fails on a shard_map whose operands are all empty, unless its results are too.
        if (self.plan.layout.size or self.plan.axes) and self._has_axes_to_map:
            function = jax.shard_map(
                function,
                mesh=mesh,
                # By default it takes all axes but one that a vmap has.
                axis_names=set(placement.free_axes) if mesh.manual_axes else set(),
                in_specs=tuple(map(self._device_spec, self.inputs)),
                out_specs=tuple(map(self._device_spec, self._wanted)),
                check_vma=bool(varying_axes(arrays)),
            )
        if placement.manual:
            return function(*arrays)
        results = function(*map(functools.partial(self._for_devices, mesh), arrays, self.inputs))
        return tuple(map(functools.partial(self._for_user, mesh), results, self._wanted))

    @property
    def _has_axes_to_map(self) -> bool:
        placement = self.plan.placement
        return bool(placement.free_axes and (placement.axes or usable_axes(placement.mesh)))

    def _in_turns(self, *arrays: Any) -> tuple[Any, ...]:
        """So that a device holds the factor and the workspace of one member at a time."""
        return as_member(self._on_device, self.plan.free_axes(), in_turns=True)(*arrays)

    def _on_device(self, *arrays: Any) -> tuple[Any, ...]:
        plan, placement = self.plan, self.plan.placement
        # These few exchanges would gain little from overlap, so no GPU risks a deadlock for it.
        apart = functools.partial(kept_apart, platform_for(placement) == "gpu")
        with apart():
            arrays = tuple(map(self._from_shard, arrays, self.inputs))
        axes = placement.axes if placement.manual else plan.axes
        arrays = vary(arrays, varying_axes(arrays).union(axes))
        agreed = map(self._agreed, self._results(*arrays), self._wanted)
        with apart():
            return tuple(map(self._to_shard, agreed, self._wanted))

    def _results(self, *arrays: Any) -> list[Any]:
        def wanted(*arrays: Any) -> list[Any]:
            results = self.per_device(self.plan, *arrays, **dict(self.options))
            return list(itertools.compress(results, self.outputs))

        routine, linear = with_lasting_rules(wanted), [view.linear for view in self.inputs]
        return (as_member(routine, (), False, linear=linear) if any(linear) else routine)(*arrays)

    def _agreed(self, result: Any, view: ArgSpec) -> Any:
        """Takes a replicated result from one device: for its type, or as hosts may differ."""
        placement = self.plan.placement
        is_empty = self.plan.layout.size == 0 or 0 in (view.shape or ())
        hosts_may_differ = not (is_empty or placement.single_process)
        may_differ = hosts_may_differ or varying_axes(result) & set(placement.axes)
        if self._is_split(view) or not may_differ:
            return result
        return broadcast(result, 0, placement.axes)

    def _is_split(self, view: ArgSpec) -> bool:
        return view.split and bool(self.plan.axes)

    # On a device. What is done here is done for one member of a batch at a time.

    def _device_spec(self, view: ArgSpec) -> P:
        """Of an array as the user has it, in our ``shard_map``."""
        if self.plan.placement.manual or not self._is_split(view):
            return P()
        if view.in_blocks or self._is_own_grid(view):
            return view.spec
        return P(None, self.plan.axes) if view.transposed else P(self.plan.axes, None)

    def _is_own_grid(self, view: ArgSpec) -> bool:
        """One exchange within each row of such a grid leaves each device its block of rows."""
        is_own = sum(map(entry_axes, view.spec), ()) == self.plan.axes
        return self._is_grid(view) and is_own and not view.in_blocks

    def _from_shard(self, array: Any, view: ArgSpec) -> Any:
        if view.shape is None:
            return array
        if self.plan.placement.manual and 0 in view.shape and not self._is_split(view):
            array = _zeros_for(array, view.shape)  # there is nothing to gather
        elif self._is_own_grid(view):
            array = resplit(array, view.spec[1], split=0, join=1)[:, : view.shape[1]]
        elif self.plan.placement.manual and not self._is_split(view):
            for dimension, entry in enumerate(view.spec):
                if entry:
                    array = joined(array, entry_axes(entry), dimension)
        return _as_stored(array, view)

    def _to_shard(self, array: Any, view: ArgSpec) -> Any:
        if view.shape is None:
            return array
        array = _as_given(array, view)
        if self._is_own_grid(view):
            array = pad_to(array, (len(array), round_up(view.shape[1], self.plan.layout.parts)))
            array = resplit(array, view.spec[1], split=1, join=0)
        elif self.plan.placement.manual and not self._is_split(view):
            for dimension, entry in enumerate(view.spec):
                if entry:
                    size = array.shape[dimension] // lax.axis_size(entry)
                    start = position(entry_axes(entry)) * size
                    array = lax.dynamic_slice_in_dim(array, start, size, dimension)
        return array

    # On global arrays.

    def _for_devices(self, mesh: AnyMesh, array: Any, view: ArgSpec) -> Any:
        array = _without_padding(array, view)
        if view.shape is None or not self._is_split(view):
            return array
        spec, parts = self._device_spec(view), self.plan.layout.parts
        shape = tuple(round_up(n, parts) if e else n for n, e in zip(view.shape, spec, strict=True))
        if self._is_grid(view):
            array = _constrained(mesh, self._in_equal_shards(array), view.spec)
        else:
            array = pad_to(array, shape)
        return _constrained(mesh, array, spec)[tuple(map(slice, shape))]

    def _for_user(self, mesh: AnyMesh, array: Any, view: ArgSpec) -> Any:
        if view.shape is None:
            if self.plan.layout.size == 0 and self.plan.placement.free_axes:
                # The results are constants, so only this tells jit of the devices.
                return jax.tree.map(lambda leaf: _constrained(mesh, leaf, P()), array)
            return array
        placement = self.plan.placement
        final = placement.of_result(view.spec, view.shape)
        changes_sides = final != placement.even(view.spec, view.shape)
        spec = final if changes_sides else view.spec  # within jit, shards may be unequal
        if self._is_grid(view) or (changes_sides and self._is_split(view)):
            array = _constrained(mesh, self._in_equal_shards(array), self._device_spec(view))
            array = _constrained(mesh, array, spec)
        array = _without_padding(array, view)
        if not placement.free_axes:
            return array
        sizes = zip(view.shape, map(entry_axes, spec), strict=False)
        is_short = any(0 < 2 * size <= placement.count(axes) for size, axes in sizes)
        if is_short and jnp.issubdtype(array.dtype, jnp.inexact):
            return _moved(mesh, spec, final, array)
        return _constrained(mesh, array, spec)

    def _is_grid(self, view: ArgSpec) -> bool:
        return self._is_split(view) and len(view.spec) == 2 and all(view.spec)

    def _in_equal_shards(self, array: jax.Array) -> jax.Array:
        """Between a grid and rows of unequal shards, XLA goes by way of a whole copy."""
        return pad_to(array, tuple(round_up(n, self.plan.layout.parts) for n in array.shape))


def _has_axis(own: Shape, batch: Shape, axis: int) -> bool:
    return -axis <= len(own) and own[axis] == batch[axis]


def _zeros_for(array: jax.Array, shape: Shape) -> jax.Array:
    """They leave ``array`` unused, which spares the user's ``shard_map`` an empty operand."""
    return vary(jnp.zeros(shape, array.dtype), varying_axes(array))


def _without_padding(array: Any, view: ArgSpec) -> Any:
    return array if view.shape is None else array[tuple(map(slice, view.shape))]


def _as_stored(array: jax.Array, view: ArgSpec) -> jax.Array:
    return jnp.atleast_2d(array.T) if view.transposed else array


def _as_given(array: jax.Array, view: ArgSpec) -> jax.Array:
    if not view.transposed:
        return array
    return array.T if len(view.shape or ()) == 2 else array[0]


def _constrained(mesh: AnyMesh, array: jax.Array, spec: P) -> jax.Array:
    return lax.with_sharding_constraint(array, NamedSharding(mesh, spec))


def _moved(mesh: AnyMesh, source: P, target: P, array: jax.Array) -> jax.Array:
    """As bits. XLA gathers an axis that half the devices lack by a sum, which loses subnormals."""

    def move(_: Any, x: jax.Array) -> jax.Array:
        if jnp.iscomplexobj(x):
            return lax.complex(move(_, x.real), move(_, x.imag))
        bits = _constrained(mesh, x.view(f"int{8 * x.itemsize}"), source)
        return _constrained(mesh, bits, target).view(x.dtype)

    # As a solve with the identity, it has the derivative and the transpose that bits lack.
    return lax.custom_linear_solve(lambda x: x, array, move, lambda _, cotangent: cotangent)
