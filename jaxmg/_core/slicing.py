"""Parts of a local array, at offsets that may be traced."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax

Offset = int | Array


def indices(count: int) -> Array:
    return jnp.arange(count, dtype=jnp.int32)


def window(array: Array, starts: Sequence[Offset], shape: Sequence[int]) -> Array:
    """The part of ``array`` of a fixed shape at traced, non-negative offsets."""
    offsets = [jnp.int32(start) for start in starts]
    return lax.dynamic_slice(array, offsets, shape, allow_negative_indices=False)


def with_window(array: Array, starts: Sequence[Offset], update: Array) -> Array:
    """``array`` with `window` replaced; XLA does this in place."""
    offsets = [jnp.int32(start) for start in starts]
    return lax.dynamic_update_slice(array, update, offsets, allow_negative_indices=False)


def pad_to(array: Array, shape: tuple[int, ...]) -> Array:
    """``array`` with zeros appended along each axis."""
    if array.shape == shape:
        return array
    padding = [(0, want - have, 0) for have, want in zip(array.shape, shape, strict=True)]
    return lax.pad(array, array.dtype.type(0), padding)


def resized(array: Array, shape: tuple[int, ...]) -> Array:
    """``array`` cut off, or with zeros appended, along each axis."""
    return pad_to(array[tuple(map(slice, shape))], shape)


def table_of(*fields: Array) -> Array:
    """Arrays [i, j] as one, [j, i, field]."""
    return jnp.stack(fields).T


def fields_of(table: Array) -> tuple[Array, ...]:
    return jnp.unstack(table.T)
