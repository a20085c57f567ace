"""Kernels that only move numbers. XLA does that well on GPUs, so they have no CUDA form."""

import math

import jax
import jax.numpy as jnp
from jax import lax

from jaxmg._core.strips import indices, window, with_window
from jaxmg._kernels.dispatch import Spec, kernel, like
from jaxmg._kernels.forms import row_major


def blank(shape: tuple[int, ...], after: jax.Array) -> jax.Array:
    """An array to be overwritten, which takes no memory until ``after`` has been computed.

    XLA would make an array of zeros at the start of the program, and hold it all along.
    """
    value = after[(0,) * after.ndim]
    return filled(value, count=math.prod(shape[:-1]), length=shape[-1]).reshape(shape)


@kernel(results=lambda value, count, length: [Spec((count, length), value.dtype)])
def filled(value: jax.Array, *, count: int, length: int) -> jax.Array:
    return jnp.full((count, length), value)


@kernel(results=lambda array: [like(array)])
def copied(array: jax.Array) -> jax.Array:
    """For an array that XLA would have to copy anyway; on CPUs this is faster."""
    return array


@kernel(results=lambda rows, wanted: [Spec((*wanted.shape, len(rows)), rows.dtype)])
def take_columns(rows: jax.Array, wanted: jax.Array) -> jax.Array:
    """The wanted columns, each along the last axis; zeros for those past the end."""
    return row_major(jnp.moveaxis(rows.take(wanted, axis=1, mode="fill", fill_value=0), 0, -1))


@kernel(results=lambda rows, wanted, *_, width: [Spec((*wanted.shape, width), rows.dtype)])
def pack_strip(
    rows: jax.Array, wanted: jax.Array, start: jax.Array, count: jax.Array, *, width: int
) -> jax.Array:
    """``width`` entries from ``start`` of the wanted rows; arbitrary ones outside rows[:count]."""
    return window(rows, (0, start), (len(rows), width)).take(wanted, axis=0, mode="clip")


@kernel(updates=1)
def unpack_strip(
    rows: jax.Array,
    parcels: jax.Array,
    source: jax.Array,
    start: jax.Array,
    seen: jax.Array,
    count: jax.Array,
) -> jax.Array:
    """Writes packed row ``source[i]``, or zeros past the last, to row i from ``start`` on.

    The first ``seen`` entries of the strip stay as they are. So may the rows from ``count`` on,
    unless they are to be zeros.
    """
    width = parcels.shape[-1]
    moved = parcels.reshape(-1, width).take(source, axis=0, mode="fill", fill_value=0)
    strip = window(rows, (0, start), moved.shape)
    return with_window(rows, (0, start), jnp.where(indices(width) >= seen, moved, strip))


@kernel(results=lambda swaps: [like(swaps)], types=("int32",))
def swaps_to_permutation(swaps: jax.Array) -> jax.Array:
    return lax.linalg.lu_pivots_to_permutation(swaps, len(swaps))
