"""The traced program of a call: from the user's arrays to each device's view, and back."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

from jaxmg._collectives import broadcast, position
from jaxmg._forms import Form
from jaxmg._layout import round_up
from jaxmg._numerics import standard_promotion
from jaxmg._placement import AnyMesh, entry_axes
from jaxmg._strips import pad_to
from jaxmg._varying import vary, varying_axes

if TYPE_CHECKING:
    from jaxmg._plan import Plan

PerDevice = Callable[..., Sequence[Any]]
Shape = tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Program:
    plan: "Plan"
    per_device: PerDevice
    inputs: tuple[Form, ...]
    batches: tuple[Shape, ...]  # the leading axes of each input
    outputs: tuple[Form | None, ...]
    options: tuple[tuple[str, Any], ...]

    @standard_promotion()
    def __call__(self, *arrays: Any) -> tuple[Any, ...]:
        placement = self.plan.placement
        if not placement.free_axes:
            return self._batched(placement.mesh, *arrays)
        batch = jnp.broadcast_shapes(*self.batches)
        specs = [placement.boundary_spec(form.spec, form.shape, batch) for form in self._wanted]
        return placement.on_auto_axes(self._batched, arrays, specs)

    @property
    def _wanted(self) -> list[Form]:
        return [form for form in self.outputs if form is not None]

    def _batched(self, mesh: AnyMesh, *arrays: Any) -> tuple[Any, ...]:
        """Maps over the leading axes, which broadcast."""
        batch = jnp.broadcast_shapes(*self.batches)
        function: Callable = functools.partial(self._member, mesh)
        for axis, entry in enumerate(reversed(self.plan.placement.batch_spec(batch)), 1):
            mapped = [0 if _has_axis(own, batch, -axis) else None for own in self.batches]
            function = jax.vmap(function, mapped, spmd_axis_name=entry_axes(entry) or None)

        def squeezed(own: Shape, tree: Any) -> Any:
            stretched = [i for i in range(len(own)) if not _has_axis(own, batch, i - len(own))]
            return jax.tree.map(lambda array: lax.squeeze(array, stretched), tree)

        return function(*map(squeezed, self.batches, arrays))

    def _member(self, mesh: AnyMesh, *arrays: Any) -> tuple[Any, ...]:
        """Runs on a mesh without Explicit axes, or on the empty mesh."""
        placement, function = self.plan.placement, self._on_device
        if placement.free_axes:
            split = P() if placement.manual else self.plan.cyclic.spec
            in_specs, out_specs = (
                tuple(split if form.split else P() for form in forms)
                for forms in (self.inputs, self._wanted)
            )
            function = jax.shard_map(
                function,
                mesh=mesh,
                # By default it takes all axes but one that a vmap has.
                axis_names=set(placement.free_axes) if mesh.manual_axes else set(),
                in_specs=in_specs,
                out_specs=out_specs,
                check_vma=bool(varying_axes(arrays)),
            )
        if placement.manual:
            return function(*arrays)
        results = function(*map(functools.partial(self._for_devices, mesh), arrays, self.inputs))
        return tuple(map(functools.partial(self._for_user, mesh), results, self._wanted))

    def _on_device(self, *arrays: Any) -> tuple[Any, ...]:
        plan, placement = self.plan, self.plan.placement
        if placement.manual:
            arrays = tuple(map(self._from_shard, arrays, self.inputs))
        axes = placement.axes if placement.manual else plan.axes
        arrays = vary(arrays, varying_axes(arrays).union(axes))
        results = self.per_device(plan, *arrays, **dict(self.options))
        agreed = map(self._agreed, itertools.compress(results, self.outputs), self._wanted)
        return tuple(map(self._to_shard, agreed, self._wanted) if placement.manual else agreed)

    def _agreed(self, result: Any, form: Form) -> Any:
        """Takes a replicated result from one device: for its type, or as hosts may differ."""
        placement = self.plan.placement
        may_differ = varying_axes(result) & set(placement.axes) or not placement.single_process
        if (form.split and self.plan.axes) or not may_differ:
            return result
        return broadcast(result, 0, placement.axes)

    # Inside the user's shard_map.

    def _from_shard(self, array: Any, form: Form) -> Any:
        if form.shape is None:
            return array
        if not (form.split and self.plan.axes):
            for dimension, entry in enumerate(form.spec):
                if entry:
                    array = lax.all_gather(array, entry, axis=dimension, tiled=True)
        return _as_stored(array, form)

    def _to_shard(self, array: Any, form: Form) -> Any:
        if form.shape is None:
            return array
        array = _as_given(array, form)
        if not (form.split and self.plan.axes):
            for dimension, entry in enumerate(form.spec):
                if entry:
                    size = array.shape[dimension] // lax.axis_size(entry)
                    start = position(entry_axes(entry)) * size
                    array = lax.dynamic_slice_in_dim(array, start, size, dimension)
        return array

    # On global arrays.

    def _for_devices(self, mesh: AnyMesh, array: Any, form: Form) -> Any:
        if form.shape is None:
            return array
        array = array[tuple(map(slice, form.shape))]
        if self._is_grid(form):
            array = _constrained(mesh, self._in_equal_shards(array), form.spec)
        array = _as_stored(array, form)
        if not (form.split and self.plan.axes):
            return array
        rows, columns = form.shape[::-1] if form.transposed else form.shape
        array = pad_to(array, (round_up(rows, self.plan.layout.parts), array.shape[1]))
        return _constrained(mesh, array, self.plan.cyclic.spec)[:, :columns]

    def _for_user(self, mesh: AnyMesh, array: Any, form: Form) -> Any:
        if form.shape is None:
            return array
        if self._is_grid(form):
            array = _constrained(mesh, self._in_equal_shards(array), self.plan.cyclic.spec)
            array = _constrained(mesh, array, form.spec)
        array = _as_given(array, form)[tuple(map(slice, form.shape))]
        return _constrained(mesh, array, form.spec) if self.plan.placement.free_axes else array

    def _is_grid(self, form: Form) -> bool:
        return form.split and bool(self.plan.axes) and len(form.spec) == 2 and all(form.spec)

    def _in_equal_shards(self, array: jax.Array) -> jax.Array:
        """Between a grid and rows of unequal shards, XLA goes by way of a whole copy."""
        return pad_to(array, tuple(round_up(n, self.plan.layout.parts) for n in array.shape))


def _has_axis(own: Shape, batch: Shape, axis: int) -> bool:
    return -axis <= len(own) and own[axis] == batch[axis]


def _as_stored(array: jax.Array, form: Form) -> jax.Array:
    return jnp.atleast_2d(array.T) if form.transposed else array


def _as_given(array: jax.Array, form: Form) -> jax.Array:
    if not form.transposed:
        return array
    return array.T if len(form.shape or ()) == 2 else array[0]


def _constrained(mesh: AnyMesh, array: jax.Array, spec: P) -> jax.Array:
    return lax.with_sharding_constraint(array, NamedSharding(mesh, spec))
