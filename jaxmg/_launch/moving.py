"""Moves the user's arrays to the mesh of a call."""

import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import AbstractMesh, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from jaxmg._core.compiled import kept
from jaxmg._core.types import PlainArray, Tree
from jaxmg._launch import agreement
from jaxmg._launch.workarounds.lock import locked
from jaxmg._matrix import Placement
from jaxmg._planning.meshes import mesh_of, off_other_meshes, outside_context_mesh

Shape = Sequence[int]
Padding = tuple[tuple[int, int], ...]


def move_all(
    placement: Placement, trees: Sequence[Tree], specs: Sequence[P], batches: Sequence[Shape]
) -> list[Tree]:
    """Without a mesh, the arrays join the first one on its device."""
    if placement.mesh.empty:
        first, *others = trees
        beside_first = functools.partial(_beside, jax.tree.leaves(first)[0])
        return [first, *jax.tree.map(beside_first, others)]
    if isinstance(placement.mesh, Mesh) and placement.mesh.is_multi_process:
        is_settled = agreement.require_equal(placement, trees)
        if not is_settled:
            return list(trees)  # `bind` has yet to see them
    return [
        jax.tree.map(functools.partial(_move, placement, spec=spec, batch=batch), tree)
        for tree, spec, batch in zip(trees, specs, batches, strict=True)
    ]


def _move(placement: Placement, array: PlainArray, spec: P, batch: Shape) -> PlainArray:
    """Puts a concrete array on the mesh, padded with zeros if only then it can be split."""
    if isinstance(array, jax.core.Tracer) or not isinstance(placement.mesh, Mesh):
        return array
    if mesh_of(array) == placement.mesh:
        return array
    sharding = NamedSharding(placement.mesh, P(*placement.batch_spec(batch), *spec))
    shape = array.shape[len(batch) :]
    # The array's old mesh must divide the padded shape too, or it would replicate the array.
    step = 1
    if placement.even(spec, shape) != spec:
        step = math.lcm(placement.mesh.size, (mesh_of(array) or placement.mesh).size)
    padding = ((0, 0),) * len(batch) + tuple((0, -size % step) for size in shape)
    move = functools.partial(_padded_and_put, padding=padding, sharding=sharding)
    with outside_context_mesh():
        if isinstance(array, np.ndarray) or next(iter(array.devices())).platform != "cpu":
            return move(array)
        # NumPy sees the same memory, and slices it without a program for each shape.
        if array.is_fully_addressable and len(array.devices()) == 1:
            return move(np.asarray(array))
        return locked(move, array)


def _padded_and_put(array: PlainArray, padding: Padding, sharding: NamedSharding) -> Array:
    if any(after for _, after in padding):
        array = np.pad(array, padding) if isinstance(array, np.ndarray) else _pad(padding)(array)
    # Between processes, device_put would gather all their copies in order to compare them.
    if not sharding.is_fully_addressable and agreement.is_own(array):
        return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)
    return jax.device_put(array, sharding)


@kept
def _pad(padding: Padding) -> Callable[..., Array]:
    return jax.jit(functools.partial(jnp.pad, pad_width=padding))


def _beside(first: PlainArray, array: PlainArray) -> PlainArray:
    if isinstance(array, jax.core.Tracer):
        return off_other_meshes(array, AbstractMesh((), ()))
    if isinstance(first, jax.core.Tracer) or isinstance(array, np.ndarray):
        return array
    if isinstance(first, np.ndarray):
        default = jax.device_put(0, jax.local_devices()[0]).sharding  # a device keeps the old type
        return jax.device_put(array, default) if mesh_of(array) else array
    return array if array.sharding == first.sharding else jax.device_put(array, first.sharding)
