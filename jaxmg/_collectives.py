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
