"""Evaluates a formula for the entries of a matrix, each on the device that is to hold it."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import PartitionSpec as P

from jaxmg._core.arguments import floating_type
from jaxmg._core.collectives import position
from jaxmg._launch.boundary import constrained
from jaxmg._matrix import AnyMesh, Placement
from jaxmg._matrix.placement import entry_axes
from jaxmg._planning.meshes import on_auto_axes

Sides = tuple[int, ...]


def evaluate(f: Callable, placement: Placement, sides: Sides) -> Array:
    """The padding repeats the last row and column, so that f sees no index beyond them."""
    on_mesh = functools.partial(_of_whole_arrays, f, placement, sides)
    try:
        return on_auto_axes(placement.mesh, on_mesh, [placement.spec])[0]
    except ValueError:  # JAX refuses to mix Auto axes with an Explicit array that f closes over
        if not placement.mesh.explicit_axes:
            raise
    on_device = functools.partial(_entry_by_entry, f, placement, sides)
    how: dict[str, Any] = {"in_specs": (), "out_specs": placement.spec, "check_vma": False}
    return jax.shard_map(on_device, mesh=placement.mesh, **how)()


def _of_whole_arrays(
    f: Callable, placement: Placement, sides: Sides, mesh: AnyMesh
) -> tuple[Array]:
    shape = placement.padded(placement.spec, sides)

    def indices(axis: int) -> Array:
        every = lax.broadcasted_iota(jax.dtypes.canonicalize_dtype(int), shape, axis)
        return constrained(mesh, jnp.minimum(every, sides[axis] - 1), placement.spec)

    return (constrained(mesh, _as_entries(f(indices(0), indices(1)), shape), placement.spec),)


def _entry_by_entry(f: Callable, placement: Placement, sides: Sides) -> Array:
    """Given a block, an f that used only its shape would silently repeat on every device."""

    def own_indices(side: int, entry: Any) -> Array:
        (padded,), axes = placement.padded(P(entry), (side,)), entry_axes(entry)
        count = padded // placement.count(axes)
        return jnp.minimum(jnp.arange(count) + jnp.asarray(position(axes), int) * count, side - 1)

    of_row = jax.vmap(lambda i, j: _as_entries(f(i, j), ()), (None, 0))
    return jax.vmap(of_row, (0, None))(*map(own_indices, sides, placement.spec))


def _as_entries(found: Array, shape: Sides) -> Array:
    entries = jnp.asarray(found)
    if entries.shape not in (shape, ()):
        raise ValueError(
            f"f must give one number for each pair of indices, but for indices of shape {shape} "
            f"it gives the shape {entries.shape}."
        )
    return jnp.broadcast_to(entries, shape).astype(floating_type("the result of f", entries.dtype))
