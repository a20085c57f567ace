"""Kernels that only move numbers. XLA does that well on GPUs, so they have no CUDA form."""

import jax.numpy as jnp
from jax import Array, lax

from jaxmg._core.collectives import Axes, exchange
from jaxmg._core.loops import BLOCKS_PER_SIDE, over_blocks, strip_width
from jaxmg._core.slicing import indices, window, with_window
from jaxmg._kernels.dispatch import Spec, kernel, like
from jaxmg._kernels.forms import chosen, row_major
from jaxmg._kernels.window import Window


def zeros_after(shape: tuple[int, ...], after: Array) -> Array:
    """Zeros of the type of ``after``, which take no memory until that has been computed.

    XLA would make a plain array of zeros at the start of the program, and hold it all along. If XLA
    need not otherwise store ``after``, pass only one entry of it.
    """
    return blank(after, shape=tuple(shape))


@kernel(results=lambda after, shape: [Spec(shape, after.dtype)])
def blank(after: Array, *, shape: tuple[int, ...]) -> Array:
    first = after[(0,) * after.ndim]
    return jnp.full(shape, jnp.where(jnp.isfinite(first), 0 * first, 0))


@kernel(results=lambda array: [like(array)])
def copied(array: Array) -> Array:
    """For an array that XLA would have to copy anyway; on CPUs this is faster."""
    return array


def send_parcels(parcels: Array, axes: Axes) -> Array:
    """`exchange`, but not differentiable.

    On CPUs, XLA would compile a kernel for each device, to cut out its parcel.
    """
    if chosen.value.form == "cpu" and len(parcels) > 1:
        parcels = jnp.stack(unstacked(parcels))
    return exchange(parcels, axes)


@kernel(results=lambda array: [Spec(array.shape[1:], array.dtype)] * len(array))
def unstacked(array: Array) -> tuple[Array, ...]:
    return jnp.unstack(array)


@kernel(results=lambda rows, wanted: [Spec((*wanted.shape, len(rows)), rows.dtype)])
def take_columns(rows: Array, wanted: Array) -> Array:
    """The wanted columns, each along the last axis; zeros for those past the end."""
    return row_major(jnp.moveaxis(rows.take(wanted, axis=1, mode="fill", fill_value=0), 0, -1))


@kernel(results=lambda rows, wanted, *_, width: [Spec((*wanted.shape, width), rows.dtype)])
def pack_strip(rows: Array, wanted: Array, start: Array, count: Array, *, width: int) -> Array:
    """``width`` entries from ``start`` of the wanted rows; arbitrary ones outside rows[:count]."""
    return window(rows, (0, start), (len(rows), width)).take(wanted, axis=0, mode="clip")


@kernel(updates=1)
def unpack_strip(
    rows: Array, parcels: Array, source: Array, start: Array, seen: Array, count: Array
) -> Array:
    """Writes packed row ``source[i]``, or zeros past the last, to row i from ``start`` on.

    The first ``seen`` entries of the strip stay as they are. So may the rows from ``count`` on,
    unless they are to be zeros.
    """
    width = parcels.shape[-1]
    moved = parcels.reshape(-1, width).take(source, axis=0, mode="fill", fill_value=0)
    strip = window(rows, (0, start), moved.shape)
    return with_window(rows, (0, start), jnp.where(indices(width) >= seen, moved, strip))


@kernel(updates=1)
def put_rows(a: Window, rows: Array, values: Array) -> Array:
    """Sets some rows of the array, in the window's columns, to those of ``values``.

    The rows differ from each other, but for any past the end, which are dropped.
    """
    cols, height = a.array.shape
    if a.array.dtype != jnp.complex128:
        wanted = (a.left <= indices(cols)) & (indices(cols) < a.right)
        new = jnp.where(wanted[:, None], values, a.array.take(rows, 1, mode="clip"))
        return a.array.at[:, rows].set(new, mode="drop")

    # On GPUs, XLA would scatter entries of this size in a loop of one row a trip.
    width, sources = strip_width(cols, BLOCKS_PER_SIDE), indices(height)
    sources = sources.at[rows].set(height + indices(len(rows)), mode="drop")

    def rebuild(col: Array, array: Array) -> Array:
        old, new = a.of(array)[0:height, :], a.of(values)[0 : len(rows), :]
        both = [old.read(0, col, height, width), new.read(0, col, len(rows), width)]
        return old.write(0, col, jnp.concatenate(both, 1).take(sources, 1, mode="clip"))

    return over_blocks(a.cols, width, rebuild, a.array)


@kernel(results=lambda swaps: [like(swaps)], types=("int32",))
def swaps_to_permutation(swaps: Array) -> Array:
    return lax.linalg.lu_pivots_to_permutation(swaps, len(swaps))
