"""Communication inside ``shard_map``. With no ``axes`` there is one part, and none is needed."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

Axes = tuple[str, ...]


def position(axes: Axes) -> jax.Array:
    """Which part of the work this device has."""
    return lax.axis_index(axes) if axes else jnp.int32(0)


def psum(arrays: Any, axes: Axes) -> Any:
    return lax.psum(arrays, axes) if axes else arrays


def pmax(array: jax.Array, axes: Axes) -> jax.Array:
    return lax.pmax(array, axes) if axes else array


def pmin(array: jax.Array, axes: Axes) -> jax.Array:
    return lax.pmin(array, axes) if axes else array


def gather(part: jax.Array, axes: Axes) -> jax.Array:
    """Every part's array, stacked along a new first axis."""
    return lax.all_gather(part, axes) if axes else part[None]


def broadcast(arrays: Any, root: Any, axes: Axes) -> Any:
    """The arrays of part ``root``, with the same bits on every device."""
    is_root = position(axes) == root
    return psum(jax.tree.map(lambda array: jnp.where(is_root, array, 0), arrays), axes)


def exchange(parcels: jax.Array, axes: Axes) -> jax.Array:
    """Sends ``parcels[p]`` to part p; entry p of the result came from part p."""
    return lax.all_to_all(parcels, axes, 0, 0) if axes else parcels


def neighbours(x: jax.Array, axis: int, step: int, axes: Axes) -> jax.Array:
    """x[i + step] along an axis that ``axes`` split, for a step of 1 or -1; zero past the ends."""
    size, parts = x.shape[axis], lax.axis_size(axes)
    leaving, staying = ((0, 1), (1, size)) if step > 0 else ((size - 1, size), (0, size - 1))
    edge, rest = (lax.slice_in_dim(x, *bounds, axis=axis) for bounds in (leaving, staying))
    pairs = [(p + step, p) for p in range(parts) if 0 <= p + step < parts]
    edge = lax.ppermute(edge, axes, pairs) if pairs else jnp.zeros_like(edge)
    return jnp.concatenate([rest, edge] if step > 0 else [edge, rest], axis)
