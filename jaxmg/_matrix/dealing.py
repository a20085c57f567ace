"""Moves the rows of a local array between the block and the cyclic layout, in place."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from jaxmg._core.collectives import Axes, position
from jaxmg._core.integers import ceil_div, divide
from jaxmg._core.loops import over_strips, strip_width
from jaxmg._core.slicing import indices, pad_to, window, with_window
from jaxmg._kernels.forms import constants
from jaxmg._kernels.moves import pack_strip, send_parcels, unpack_strip
from jaxmg._matrix.layout import Layout

# One exchange may send this many shards, mostly padding, before two of one shard each replace it.
_MOST_SHARDS_SENT = 8


def to_cyclic(rows: Array, layout: Layout, axes: Axes, triangle: bool = False) -> Array:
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

    def rows_before(end: Array) -> tuple[Array, Array]:
        return jnp.clip(end - me * block, 0, block), layout.count_below(me, end)

    route = sent - me * block, sender, slot, wanted < layout.size
    return _move_rows(rows, *route, layout, axes, rows_before if triangle else None)


def to_blocks(rows: Array, layout: Layout, axes: Axes) -> Array:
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


def _parcel(layout: Layout) -> Array:
    """The slots for the rows that a block shares with a part; in the part they are consecutive."""
    most_tiles = ceil_div(layout.block, layout.tile * layout.parts)
    return indices(min(layout.block, most_tiles * layout.tile))


def _parcels_are_wasteful(layout: Layout) -> bool:
    """Every part gets room for a whole tile, although a block may have tiles for only a few."""
    rows_sent = layout.parts * layout.tile
    return layout.tile < layout.block and rows_sent > _MOST_SHARDS_SENT * layout.block


def _relay_rows(rows: Array, sender: Array, slot: Array, real: Array, axes: Axes) -> Array:
    """New row i of part p is row ``slot[p, i]`` of part ``sender[p, i]``, or zero if not ``real``.

    Each part gathers a few entries of every row, reorders the rows, and deals them out again.
    """
    (parts, count), length = sender.shape, rows.shape[1]
    width = strip_width(length, constants().exchange_strips)
    share = ceil_div(width, parts)
    source = jnp.where(real, sender * count + slot, parts * count)

    def step(start: Array, fresh: Array, rows: Array) -> Array:
        strip = window(rows, (0, start), (count, width))
        shares = pad_to(strip, (count, parts * share)).reshape(count, parts, share)
        of_every_row = send_parcels(shares.swapaxes(0, 1), axes).reshape(-1, share)
        shares = send_parcels(of_every_row.take(source, 0, mode="fill", fill_value=0), axes)
        moved = shares.swapaxes(0, 1).reshape(count, -1)[:, :width]
        return with_window(rows, (0, start), jnp.where(fresh, moved, strip))

    return over_strips(length, width, step, rows)


def _move_rows(
    rows: Array,
    sent: Array,
    sender: Array,
    slot: Array,
    real: Array,
    layout: Layout,
    axes: Axes,
    needed: Callable[[Array], tuple[Array, Array]] | None = None,
) -> Array:
    """Sends rows ``sent[p]`` to part p. New row i is ``slot[i]`` in what ``sender[i]`` sent.

    ``needed(end)`` is how many of the old and the new rows matter in the entries before ``end``.
    """
    if layout.block in (0, layout.tile) or layout.parts == 1:  # the two layouts are the same
        return rows
    strips = constants().exchange_strips * ceil_div(sent.size, layout.block)
    width = strip_width(rows.shape[1], strips)
    source = jnp.where(real, sender * sent.shape[1] + slot, sent.size)

    def step(start: Array, fresh: Array, rows: Array) -> Array:
        old, new = needed(start + width) if needed else (jnp.int32(len(rows)),) * 2
        parcels = send_parcels(pack_strip(rows, sent, start, old, width=width), axes)
        return unpack_strip(rows, parcels, source, start, (~fresh).sum(dtype=jnp.int32), new)

    return over_strips(rows.shape[1], width, step, rows)
