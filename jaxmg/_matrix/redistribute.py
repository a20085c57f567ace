"""Moves a matrix from one distribution to another, from inside ``shard_map``.

One ``all_to_all`` of a whole shard would need two more shards of memory, so each exchange goes
strip by strip. JAX cannot differentiate any of this; `DistMatrix.to` adds the rules.
"""

import dataclasses
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from jaxmg._core.collectives import Axes, gather, position
from jaxmg._core.integers import ceil_div
from jaxmg._core.loops import over_blocks, over_strips, rarely, strip_width
from jaxmg._core.progress import stage
from jaxmg._core.slicing import indices, pad_to, resized, window, with_window
from jaxmg._kernels.moves import send_parcels, take_columns, zeros_after
from jaxmg._kernels.products import hermitian_entries, mirror_lower
from jaxmg._matrix.dealing import to_blocks, to_cyclic
from jaxmg._matrix.distribution import Distribution
from jaxmg._matrix.exchange import exchange_blocks, is_balanced
from jaxmg._matrix.layout import Layout
from jaxmg._matrix.matrix import DistMatrix


@stage("distribute")
def redistribute(
    a: DistMatrix, target: Distribution, into: Array | None = None, triangle: bool = False
) -> DistMatrix:
    """A in the ``target`` distribution, with any lazy conjugation done.

    Whole columns stay whole as they are dealt out, so that works in place. Every other way writes
    to a new array.

    Args:
        into: Memory for the result, in its packed shape.
        triangle: Whether only the lower triangle has to arrive.
    """
    source = a.distribution
    if source.splits_like(target) or 0 in source.shape:
        return _stored_as(a, target, into)
    if not source.grid.axes:
        return _stored_as(_own_part(a, target), target, into)
    if not target.grid.axes:
        return _stored_as(_gathered(a), target, into)
    if _is_in_2d_blocks(source) or _is_in_2d_blocks(target):
        return _by_parcels(a, target, into)
    is_transposition = _is_made_of_columns(source) != _is_made_of_columns(target)
    if is_transposition and (_has_strided_lines(source) or _has_strided_lines(target)):
        return _by_parcels(a, target, into)  # which spares a transposed copy
    if _is_made_of_columns(target):
        return _to_columns(a, target, into, triangle)
    return _to_columns(a.T, target.T, into, triangle=False).T


def needs_exchange(source: Distribution, target: Distribution) -> bool:
    """If not, `redistribute` only slices, transposes or gathers, which JAX can differentiate."""
    are_split = bool(source.grid.axes and target.grid.axes)
    return are_split and not source.splits_like(target) and 0 not in source.shape


def _is_in_2d_blocks(distribution: Distribution) -> bool:
    return distribution.in_blocks and not distribution.grid.is_line


def _has_strided_lines(distribution: Distribution) -> bool:
    """Whether a device's whole columns are stored row-major, or its whole rows column-major."""
    return _is_made_of_columns(distribution) == distribution.row_major


def _is_made_of_columns(distribution: Distribution) -> bool:
    """Whether the devices hold whole columns, or can trade their tiles for those in place."""
    return distribution.grid.rows == 1 if distribution.in_blocks else not distribution.row_major


def _stored_as(a: DistMatrix, target: Distribution, into: Array | None = None) -> DistMatrix:
    """The same entries on each device, in the order and with the padding of ``target``."""
    is_transposed = a.distribution.row_major != target.row_major
    if into is None:
        values = a.values.T if is_transposed else a.values
        return DistMatrix(resized(values, target.local_shape), target)
    into = into.reshape(target.local_shape)
    if not is_transposed:
        values = a.values[tuple(map(slice, into.shape))]
        return DistMatrix(with_window(into, (0, 0), values), target)

    # XLA would hoist a plain transpose out of a caller's loop, and keep it as one more shard.
    height = strip_width(len(into))

    def step(start: Array, _: Array, into: Array) -> Array:
        strip = take_columns(a.local, start + indices(height))[:, : into.shape[1]]
        return with_window(into, (start, 0), strip.conj() if a.is_conjugated else strip)

    return DistMatrix(over_strips(len(into), height, step, into), target)


def _own_part(whole: DistMatrix, target: Distribution) -> DistMatrix:
    if whole.distribution.row_major:
        return _own_part(whole.T, target.T).T
    local = target.columns.part_of(target.rows.part_of(whole.values).T).T
    return DistMatrix(local, dataclasses.replace(target, row_major=False))


def _gathered(a: DistMatrix) -> DistMatrix:
    if a.distribution.row_major:
        return _gathered(a.T).T
    local = a.values[: a.columns.capacity, : a.rows.capacity]
    return DistMatrix(a.columns.whole(a.rows.whole(local).T).T, a.distribution.replicated)


def _by_parcels(a: DistMatrix, target: Distribution, into: Array | None) -> DistMatrix:
    source = a.distribution
    if is_balanced(source, target):
        return exchange_blocks(a, target, into)
    if not (source.in_blocks and target.in_blocks):
        lines = source.in_columns if _is_made_of_columns(target) else source.in_rows
        return redistribute(redistribute(a, lines), target, into)
    # Each block has the same share of entries for every device, if tiles are single entries.
    scattered = Distribution.of(source.shape, (1, 1), target.grid)
    return exchange_blocks(exchange_blocks(a, scattered), target, into)


def _to_columns(
    a: DistMatrix, target: Distribution, into: Array | None, triangle: bool
) -> DistMatrix:
    """First to whole columns on a grid of one row, and then down the columns of the grid."""
    if target.row_major:
        return _stored_as(_to_columns(a, target.in_columns, None, triangle), target, into)
    flat = target.flattened.padded_to(target.packed_shape)
    if _is_made_of_columns(a.distribution):
        columns = _dealt(flatten(a), flat, into, triangle)
    else:
        columns = _transposed(flatten(a.T).T, flat, into)
    return spread(columns, target)


def _dealt(a: DistMatrix, flat: Distribution, into: Array | None, triangle: bool) -> Array:
    """From whole columns to other whole columns."""
    axes = a.grid.axes
    if a.columns.splits_like(flat.columns):
        return _stored_as(a, flat, into).local
    if a.columns.tile != a.columns.block:
        block = to_blocks(a.local[: a.columns.capacity], a.columns, axes)[: a.columns.block]
        a = DistMatrix(block, a.distribution.in_columns, a.is_conjugated)
    block = _stored_as(a, flat, into).local
    if flat.columns.tile == flat.columns.block:
        return block
    return to_cyclic(block, flat.columns, axes, triangle)


def _transposed(a: DistMatrix, flat: Distribution, into: Array | None) -> Array:
    """From whole, contiguous rows to whole columns."""
    rows, columns = a.local[: a.rows.capacity, : a.columns.size], flat.columns
    count, parts = flat.local_shape[0], indices(columns.parts)[:, None]
    height = strip_width(count)

    def step(start: Array, _: Array, out: Array) -> Array:
        wanted = columns.to_global(parts, start + indices(height))
        strip = _whole_columns(rows, wanted, a.rows, a.grid.axes)
        return with_window(out, (start, 0), strip.conj() if a.is_conjugated else strip)

    out = zeros_after(flat.local_shape, rows) if into is None else into
    return over_strips(count, height, step, out)


def spread(flat: Array, distribution: Distribution) -> DistMatrix:
    """From whole columns in the flat layout, whose padding rows may hold anything, in place."""
    rows = distribution.rows

    def trade(columns: Array) -> Array:
        return rows.trade_for_parts(jnp.where(indices(columns.shape[1]) < rows.size, columns, 0))

    return DistMatrix.unpack(_by_tiles(trade, flat, distribution), distribution)


def flatten(a: DistMatrix) -> DistMatrix:
    """Undoes `spread`: the same matrix on a grid of one row."""
    if a.distribution.in_blocks:
        return a
    whole = _by_tiles(a.rows.trade_for_whole, a.packed, a.distribution)
    return DistMatrix(whole[:, : a.rows.size], a.distribution.flattened, a.is_conjugated)


def _by_tiles(trade: Callable[[Array], Array], packed: Array, distribution: Distribution) -> Array:
    """A tile of whole columns takes the same memory as the tiles that it is traded for."""
    if distribution.grid.rows == 1:
        return packed
    shape = distribution.columns.tile, packed.shape[1]

    def step(start: Array, packed: Array) -> Array:
        return with_window(packed, (start, 0), trade(window(packed, (start, 0), shape)))

    return over_blocks(len(packed), shape[0], step, packed)


def _whole_columns(rows: Array, wanted: Array, source: Layout, axes: Axes) -> Array:
    """From each device's ``rows`` of a matrix, device p gets the columns ``wanted[p]``."""
    parts, count = wanted.shape
    tiles = send_parcels(take_columns(rows, wanted), axes).reshape(parts, count, -1, source.tile)
    return tiles.transpose(1, 2, 0, 3).reshape(count, -1)[:, : source.size]


def mirror(a: DistMatrix) -> DistMatrix:
    """The Hermitian matrix that has this lower triangle, in place, on a grid of one row."""
    columns, (count, length) = a.columns, a.local.shape
    if columns.parts == 1:
        return a.of(mirror_lower(a[: columns.size, :]))
    width = strip_width(count)

    def step(start: Array, _: Array, local: Array) -> Array:
        wanted = columns.to_global(indices(columns.parts)[:, None], start + indices(width))
        rows = pad_to(_whole_columns(local, wanted, columns, a.grid.axes), (width, length))
        below = indices(length) - wanted[position(columns.among)][:, None]
        old = window(local, (start, 0), (width, length))
        return with_window(local, (start, 0), hermitian_entries(below, old, rows.conj()))

    return a.of(over_strips(count, width, step, a.local))


def permute_columns(a: DistMatrix, order: Array, wanted: Array) -> DistMatrix:
    """A[:, order] in place if that is ``wanted``, which is rare; else A."""
    columns, own, (count, length) = a.columns, a.own_columns, a.local.shape
    source, width = order.take(own, mode="clip"), strip_width(ceil_div(length, columns.parts))
    sender, slot = columns.owner(source), columns.to_local(source)

    def step(start: Array, fresh: Array, local: Array) -> Array:
        strip = window(local, (0, start), (count, width))
        is_moved = (own < columns.size)[:, None] & fresh[None]
        moved = jnp.where(is_moved, gather(strip, columns.among)[sender, slot], strip)
        return with_window(local, (0, start), moved)

    with rarely():
        return a.of(over_strips(length, width, step, a.local, end=wanted * length))
