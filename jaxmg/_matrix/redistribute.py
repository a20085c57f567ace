"""Moves a matrix between layouts, from inside ``shard_map``.

One ``all_to_all`` of a whole shard would need two more shards of memory, so each exchange
goes strip by strip.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxmg._core.collectives import Axes, gather, position
from jaxmg._core.integers import ceil_div, divide
from jaxmg._core.loops import over_blocks, over_strips, rarely, strip_width
from jaxmg._core.progress import stage
from jaxmg._core.slicing import indices, pad_to, window, with_window
from jaxmg._kernels.forms import constants
from jaxmg._kernels.moves import pack_strip, send_parcels, take_columns, unpack_strip, zeros_after
from jaxmg._kernels.products import hermitian_entries, mirror_lower
from jaxmg._matrix.distribution import Distribution
from jaxmg._matrix.grid import Grid
from jaxmg._matrix.layout import Layout
from jaxmg._matrix.matrix import DistMatrix

# One exchange may send this many shards, mostly padding, before two of one shard each replace it.
_MOST_SHARDS_SENT = 8


@stage("distribute")
def distribute(block: jax.Array, distribution: Distribution, triangle: bool = False) -> DistMatrix:
    """From this device's block of columns, padded to the packed shape, in place.

    Tiles of columns are dealt out to all devices, and each column of the grid then trades tiles of
    rows. With ``triangle``, what lies above the diagonal may be left over from the block.
    """
    flat = to_cyclic(block, distribution.flat, distribution.grid.axes, triangle)
    return spread(flat, distribution)


@stage("undistribute")
def undistribute(a: DistMatrix) -> jax.Array:
    """This device's block of columns."""
    layout = a.distribution.flat
    return to_blocks(flatten(a).local, layout, a.grid.axes)[: layout.block]


def spread(flat: jax.Array, distribution: Distribution) -> DistMatrix:
    """From whole columns in the flat layout, whose padding rows may hold anything, in place."""
    rows = distribution.rows

    def trade(columns: jax.Array) -> jax.Array:
        return rows.trade_for_parts(jnp.where(indices(columns.shape[1]) < rows.size, columns, 0))

    return DistMatrix.unpack(_by_tiles(trade, flat, distribution), distribution)


def flatten(a: DistMatrix) -> DistMatrix:
    """Undoes `spread`: the same matrix on a grid of one row."""
    rows, columns = a.rows, a.columns
    grid = Grid(a.grid.axes, 1, a.grid.size)
    flat = Distribution.of((rows.size, columns.size), (rows.tile, columns.tile), grid)
    whole = _by_tiles(rows.trade_for_whole, a.packed, a.distribution)
    return DistMatrix(whole[:, : rows.size], flat)


def _by_tiles(
    trade: Callable[[jax.Array], jax.Array], packed: jax.Array, distribution: Distribution
) -> jax.Array:
    """A tile of whole columns takes the same memory as the tiles that it is traded for."""
    if distribution.grid.rows == 1:
        return packed
    shape = distribution.columns.tile, packed.shape[1]

    def step(start: jax.Array, packed: jax.Array) -> jax.Array:
        return with_window(packed, (start, 0), trade(window(packed, (start, 0), shape)))

    return over_blocks(len(packed), shape[0], step, packed)


@stage("transpose")
def transpose(
    rows: jax.Array,
    source: Layout,
    target: Layout,
    axes: Axes,
    into: jax.Array | None = None,
    dealt: jax.Array | None = None,
) -> jax.Array:
    """From some rows of a matrix, this device's block of its columns, one to a row.

    The rows are in the cyclic layout ``source``; use ``Layout.blocks`` for a block of them. The
    result is padded with zeros to ``target.capacity`` rows, and may take the memory of ``into``.
    With an order ``dealt``, it has this device's tiles of A[:, dealt] in the place of its block.
    """
    parts, shape = source.parts, (target.capacity, source.size)
    # With padding, GPUs would copy twice.
    if parts == 1 and target.capacity == target.size and dealt is None:
        return rows[: source.size].T
    height = strip_width(target.capacity)

    def columns_at(part: jax.Array, local: jax.Array) -> jax.Array:
        if dealt is None:
            return jnp.where(local < target.block, part * target.block + local, target.size)
        return dealt.take(target.to_global(part, local), mode="fill", fill_value=target.size)

    def step(start: jax.Array, _: jax.Array, out: jax.Array) -> jax.Array:
        wanted = columns_at(indices(parts)[:, None], start + indices(height))
        return with_window(out, (start, 0), _whole_columns(rows, wanted, source, axes))

    return over_strips(
        target.capacity, height, step, zeros_after(shape, rows) if into is None else into
    )


def _whole_columns(rows: jax.Array, wanted: jax.Array, source: Layout, axes: Axes) -> jax.Array:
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

    def step(start: jax.Array, _: jax.Array, local: jax.Array) -> jax.Array:
        wanted = columns.to_global(indices(columns.parts)[:, None], start + indices(width))
        rows = pad_to(_whole_columns(local, wanted, columns, a.grid.axes), (width, length))
        below = indices(length) - wanted[position(columns.among)][:, None]
        old = window(local, (start, 0), (width, length))
        return with_window(local, (start, 0), hermitian_entries(below, old, rows.conj()))

    return a.of(over_strips(count, width, step, a.local))


def select_rows(rows: jax.Array, wanted: range, layout: Layout, axes: Axes) -> jax.Array:
    """From this device's block of a square matrix, its block of the ``wanted`` rows."""
    if len(wanted) == layout.size:
        return rows
    columns = transpose(rows, layout.blocks, layout.blocks, axes)[:, wanted.start : wanted.stop]
    return transpose(columns, layout.blocks, layout.resized(len(wanted)), axes)


def permute_rows(
    rows: jax.Array, order: jax.Array, wanted: jax.Array, layout: Layout, axes: Axes
) -> jax.Array:
    """This device's padded block of A[order], in place, if that is ``wanted``; else of A."""
    local, width = indices(len(rows)), strip_width(layout.block)
    own = position(axes) * layout.block + local
    sender, slot = jnp.divmod(order.take(own, mode="clip"), layout.block)
    is_real = (local < layout.block) & (own < layout.size)

    def step(start: jax.Array, fresh: jax.Array, rows: jax.Array) -> jax.Array:
        strip = window(rows, (0, start), (len(rows), width))
        moved = jnp.where(is_real[:, None] & fresh[None], gather(strip, axes)[sender, slot], strip)
        return with_window(rows, (0, start), moved)

    with rarely():
        return over_strips(layout.size, width, step, rows, end=wanted * layout.size)


def to_cyclic(rows: jax.Array, layout: Layout, axes: Axes, triangle: bool = False) -> jax.Array:
    """Deals out the rows in tiles, in place.

    ``rows`` has ``layout.capacity`` rows, of which the first ``layout.block`` are this part's
    block. Padding rows are zero, before and after. With ``triangle``, only the entries from the
    diagonal on are sure to arrive; the others may be left over from the block.
    """
    me, block, others = position(axes), layout.block, indices(layout.parts)[:, None]
    if _parcels_are_wasteful(layout):
        wanted = layout.to_global(others, indices(layout.capacity))
        return _relay_rows(rows, *divide(wanted, block), wanted < layout.size, axes)
    sent = layout.to_global(others, layout.count_below(others, me * block) + _parcel(layout))
    wanted = layout.to_global(me, indices(layout.capacity))
    sender, _ = divide(wanted, max(block, 1))
    slot = indices(layout.capacity) - layout.count_below(me, sender * block)

    def rows_before(end: jax.Array) -> tuple[jax.Array, jax.Array]:
        return jnp.clip(end - me * block, 0, block), layout.count_below(me, end)

    route = sent - me * block, sender, slot, wanted < layout.size
    return _move_rows(rows, *route, layout, axes, rows_before if triangle else None)


def to_blocks(rows: jax.Array, layout: Layout, axes: Axes) -> jax.Array:
    """Undoes `to_cyclic`."""
    me, block, others = position(axes), layout.block, indices(layout.parts)[:, None]
    if _parcels_are_wasteful(layout):
        wanted = others * block + indices(layout.capacity)
        real = wanted < jnp.minimum((others + 1) * block, layout.size)
        return _relay_rows(rows, layout.owner(wanted), layout.to_local(wanted), real, axes)
    sent = layout.count_below(me, others * block) + _parcel(layout)
    wanted = me * block + indices(layout.capacity)
    sender = layout.owner(wanted)
    slot = layout.to_local(wanted) - layout.count_below(sender, me * block)
    real = wanted < jnp.minimum((me + 1) * block, layout.size)
    return _move_rows(rows, sent, sender, slot, real, layout, axes)


def _parcel(layout: Layout) -> jax.Array:
    """The slots for the rows that a block shares with a part; in the part they are consecutive."""
    return indices(
        min(layout.block, ceil_div(layout.block, layout.tile * layout.parts) * layout.tile)
    )


def _parcels_are_wasteful(layout: Layout) -> bool:
    """Every part gets room for a whole tile, although a block may have tiles for only a few."""
    return layout.tile < layout.block and (
        layout.parts * layout.tile > _MOST_SHARDS_SENT * layout.block
    )


def _relay_rows(
    rows: jax.Array, sender: jax.Array, slot: jax.Array, real: jax.Array, axes: Axes
) -> jax.Array:
    """New row i of part p is row ``slot[p, i]`` of part ``sender[p, i]``, or zero if not ``real``.

    Each part gathers a few entries of every row, reorders the rows, and deals them out again.
    """
    (parts, count), length = sender.shape, rows.shape[1]
    width = strip_width(length, constants().exchange_strips)
    share = ceil_div(width, parts)
    source = jnp.where(real, sender * count + slot, parts * count)

    def step(start: jax.Array, fresh: jax.Array, rows: jax.Array) -> jax.Array:
        strip = window(rows, (0, start), (count, width))
        shares = pad_to(strip, (count, parts * share)).reshape(count, parts, share)
        of_every_row = send_parcels(shares.swapaxes(0, 1), axes).reshape(-1, share)
        shares = send_parcels(of_every_row.take(source, 0, mode="fill", fill_value=0), axes)
        moved = shares.swapaxes(0, 1).reshape(count, -1)[:, :width]
        return with_window(rows, (0, start), jnp.where(fresh, moved, strip))

    return over_strips(length, width, step, rows)


def _move_rows(
    rows: jax.Array,
    sent: jax.Array,
    sender: jax.Array,
    slot: jax.Array,
    real: jax.Array,
    layout: Layout,
    axes: Axes,
    needed: Callable[[jax.Array], tuple[jax.Array, jax.Array]] | None = None,
) -> jax.Array:
    """Sends rows ``sent[p]`` to part p. New row i is ``slot[i]`` in what ``sender[i]`` sent.

    ``needed(end)`` is how many of the old and the new rows matter in the entries before ``end``.
    """
    if layout.block in (0, layout.tile) or layout.parts == 1:  # the two layouts are the same
        return rows
    strips = constants().exchange_strips * ceil_div(sent.size, layout.block)
    width = strip_width(rows.shape[1], strips)
    source = jnp.where(real, sender * sent.shape[1] + slot, sent.size)

    def step(start: jax.Array, fresh: jax.Array, rows: jax.Array) -> jax.Array:
        old, new = needed(start + width) if needed else (jnp.int32(len(rows)),) * 2
        parcels = send_parcels(pack_strip(rows, sent, start, old, width=width), axes)
        return unpack_strip(rows, parcels, source, start, (~fresh).sum(dtype=jnp.int32), new)

    return over_strips(rows.shape[1], width, step, rows)
