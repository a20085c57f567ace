"""An argument's way from the user's array to a driver's `DistMatrix`, and a result's way back.

Each function has its inverse beside it. All are for one batch element.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

from jaxmg._core.collectives import broadcast, joined, position
from jaxmg._core.integers import round_up
from jaxmg._core.slicing import pad_to, resized
from jaxmg._core.varying import vary, varying_axes
from jaxmg._matrix import AnyMesh, DistMatrix
from jaxmg._matrix.placement import entry_axes
from jaxmg._planning import ArgSpec, Plan

# On global arrays.


def for_devices(plan: Plan, mesh: AnyMesh, array: Array, arg: ArgSpec) -> Array:
    """Padded to equal blocks, and sharded as `device_spec` says."""
    array = without_padding(array, arg)
    if arg.shape is None or not arg.is_split:
        return array
    spec, parts = device_spec(plan, arg), plan.layout.parts
    shape = tuple(round_up(n, parts) if e else n for n, e in zip(arg.shape, spec, strict=True))
    if _is_split_both_ways(arg):
        array = constrained(mesh, _in_equal_shards(plan, array), arg.spec)
    else:
        array = pad_to(array, shape)
    return constrained(mesh, array, spec)[tuple(map(slice, shape))]


def for_user(plan: Plan, mesh: AnyMesh, array: Array, arg: ArgSpec) -> Array:
    placement = plan.placement
    if arg.shape is None:
        if plan.is_empty and placement.free_axes:
            # The results are constants, so only this tells jit of the devices.
            return jax.tree.map(lambda leaf: constrained(mesh, leaf, P()), array)
        return array
    if arg.keeps_padding:
        if _is_split_both_ways(arg):
            array = constrained(mesh, _in_equal_shards(plan, array), device_spec(plan, arg))
            array = constrained(mesh, array, arg.spec)
        array = resized(array, placement.padded(arg.spec, arg.shape))
        return constrained(mesh, array, arg.spec) if placement.free_axes else array
    final = placement.of_result(arg.spec, arg.shape)
    changes_sides = final != placement.even(arg.spec, arg.shape)
    spec = final if changes_sides else arg.spec  # within jit, shards may be unequal
    if _is_split_both_ways(arg) or (changes_sides and arg.is_split):
        array = constrained(mesh, _in_equal_shards(plan, array), device_spec(plan, arg))
        array = constrained(mesh, array, spec)
    array = without_padding(array, arg)
    if not placement.free_axes:
        return array
    sizes = zip(arg.shape, map(entry_axes, spec), strict=False)
    is_short = any(0 < 2 * size <= placement.count(axes) for size, axes in sizes)
    if is_short and jnp.issubdtype(array.dtype, jnp.inexact):
        return _moved(mesh, spec, final, array)
    return constrained(mesh, array, spec)


def final_shape(plan: Plan, arg: ArgSpec) -> tuple[int, ...] | None:
    """That of what `for_user` gives."""
    has_padding = arg.shape is not None and arg.keeps_padding
    return plan.placement.padded(arg.spec, arg.shape or ()) if has_padding else arg.shape


def device_spec(plan: Plan, arg: ArgSpec) -> P:
    """That of our ``shard_map``."""
    if plan.placement.manual or arg.distribution is None or not arg.is_split:
        return P()
    grid = arg.distribution.grid
    if arg.shape is None or not grid.is_line:
        return arg.spec
    return P(plan.axes, None) if grid.columns == 1 else P(None, plan.axes)


def without_padding(array: Array, arg: ArgSpec) -> Array:
    return array if arg.shape is None else array[tuple(map(slice, arg.shape))]


def _is_split_both_ways(arg: ArgSpec) -> bool:
    return arg.is_split and len(arg.spec) == 2 and all(arg.spec)


def _in_equal_shards(plan: Plan, array: Array) -> Array:
    """Between a grid and rows of unequal shards, XLA goes by way of a whole copy."""
    return pad_to(array, tuple(round_up(n, plan.layout.parts) for n in array.shape))


def constrained(mesh: AnyMesh, array: Array, spec: P) -> Array:
    return lax.with_sharding_constraint(array, NamedSharding(mesh, spec))


def _moved(mesh: AnyMesh, source: P, target: P, array: Array) -> Array:
    """As bits. XLA gathers an axis that half the devices lack by a sum, which loses subnormals."""

    def move(_: object, x: Array) -> Array:
        if jnp.iscomplexobj(x):
            return lax.complex(move(_, x.real), move(_, x.imag))
        bits = constrained(mesh, x.view(f"int{8 * x.itemsize}"), source)
        return constrained(mesh, bits, target).view(x.dtype)

    # As a solve with the identity, it has the derivative and the transpose that bits lack.
    return lax.custom_linear_solve(lambda x: x, array, move, lambda _, cotangent: cotangent)


# On a device, inside the user's shard_map.


def from_block(plan: Plan, array: Array, arg: ArgSpec) -> Array:
    """Gathers what the user has split, if each device is to see all of it."""
    if arg.shape is None or arg.is_split or not plan.placement.manual:
        return array
    if 0 in arg.shape:  # there is nothing to gather
        return zeros_for(array, arg.shape)
    for dimension, entry in enumerate(arg.spec):
        array = joined(array, entry_axes(entry), dimension)
    return array


def to_block(plan: Plan, result: Array, arg: ArgSpec) -> Array:
    """It also takes a replicated result from one device: for its type, or as hosts may differ."""
    placement = plan.placement
    if arg.is_split:
        return result
    is_empty = plan.is_empty or 0 in (arg.shape or ())
    hosts_may_differ = not (is_empty or placement.single_process)
    if hosts_may_differ or varying_axes(result) & set(placement.axes):
        result = broadcast(result, 0, placement.axes)
    for dimension, entry in enumerate(arg.spec if arg.shape and placement.manual else ()):
        if entry:
            size = result.shape[dimension] // lax.axis_size(entry)
            start = position(entry_axes(entry)) * size
            result = lax.dynamic_slice_in_dim(result, start, size, dimension)
    return result


def zeros_for(array: Array, shape: tuple[int, ...]) -> Array:
    """They leave ``array`` unused, which spares the user's ``shard_map`` an empty operand."""
    return vary(jnp.zeros(shape, array.dtype), varying_axes(array))


# On a device.


def for_driver(array: Array, arg: ArgSpec) -> object:
    """A vector becomes a matrix of one column. A packed factor comes in a tuple."""
    if arg.distribution is None:
        return array
    if arg.shape is None:
        return tuple(DistMatrix.unpack(packed, arg.distribution) for packed in array)
    columns = array[:, None] if array.ndim == 1 else array
    return DistMatrix(columns.astype(arg.dtype or array.dtype), arg.distribution)


def from_driver(result: Array | DistMatrix, arg: ArgSpec) -> Array:
    if not isinstance(result, DistMatrix):
        return result
    assert arg.distribution is not None
    if arg.shape is None:
        return result.packed
    local = result.to(arg.distribution).local
    return local[:, 0] if len(arg.shape) == 1 else local
