"""One exchange between two distributions, at least one of which is in blocks on any grid.

Each device sends every other a *parcel*: the entries in the rows and the columns that they share.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmg._core.collectives import position
from jaxmg._core.integers import ceil_div
from jaxmg._core.loops import over_strips
from jaxmg._core.slicing import indices
from jaxmg._kernels.forms import chosen
from jaxmg._kernels.moves import send_parcels, take_columns, zeros_after
from jaxmg._matrix.distribution import Dimension, Distribution
from jaxmg._matrix.grid import Grid
from jaxmg._matrix.matrix import DistMatrix

# An all_to_all has parcels of one size. Beyond this many shards, they are mostly padding.
_MOST_SHARDS_SENT = 4
_SMALL_MESSAGE = 2**16  # entries, which cost less than one more exchange would
_STRIPS_PER_SHARD = 32


class _Overlap(NamedTuple):
    """The indices along one side that a part of the source shares with a part of the target.

    In whichever of the two has tiles, they are consecutive. Their *slots* count them.
    """

    source: Dimension
    target: Dimension

    @property
    def most_slots(self) -> int:
        """The most slots that any two parts need."""
        block, tiles = self._block, self._tiles
        return min(block, ceil_div(block, tiles.tile * tiles.parts) * tiles.tile)

    def shared(self, sender: Array, receiver: Array, slots: Array) -> Array:
        """The global index in each slot, or -1 if the slot is empty."""
        of_blocks, of_tiles = (sender, receiver) if self.source.is_in_blocks else (receiver, sender)
        first, tiles = of_blocks * self._block, self._tiles
        index = tiles.to_global(of_tiles, tiles.count_below(of_tiles, first) + slots)
        return jnp.where(index < jnp.minimum(first + self._block, tiles.size), index, -1)

    def sent(self, slots: Array) -> Array:
        """The local indices for each part of the target."""
        receivers = indices(self.target.parts)[:, None]
        return _local(self.source, self.shared(position(self.source.among), receivers, slots))

    def received(self, slots: Array) -> Array:
        """The local indices of what comes from each part of the source."""
        senders = indices(self.source.parts)[:, None]
        return _local(self.target, self.shared(senders, position(self.target.among), slots))

    @property
    def _block(self) -> int:
        blocks = self.source if self.source.is_in_blocks else self.target
        return blocks.size if blocks.parts == 1 else blocks.tile

    @property
    def _tiles(self) -> Dimension:
        return self.target if self.source.is_in_blocks else self.source


def _local(dimension: Dimension, index: Array) -> Array:
    """An empty slot gets an index past the end of any array."""
    return jnp.where(index < 0, jnp.iinfo(jnp.int32).max, dimension.to_local(index))


def is_balanced(source: Distribution, target: Distribution) -> bool:
    """Whether the parcels would not be mostly padding."""
    rows, columns = _Overlap(source.rows, target.rows), _Overlap(source.columns, target.columns)
    sent = source.grid.size * rows.most_slots * columns.most_slots
    return sent <= max(_MOST_SHARDS_SENT * math.prod(target.local_shape), _SMALL_MESSAGE)


def exchange_blocks(a: DistMatrix, target: Distribution, into: Array | None = None) -> DistMatrix:
    """A in the ``target`` distribution, a strip of the columns of each parcel at a time."""
    if target.row_major:
        return exchange_blocks(a.T, target.T, into).T
    rows, columns = _Overlap(a.rows, target.rows), _Overlap(a.columns, target.columns)
    (count, length), devices = target.local_shape, a.grid.size
    strip_entries = max(count * length // _STRIPS_PER_SHARD, _SMALL_MESSAGE)
    width = min(columns.most_slots, ceil_div(strip_entries, devices * rows.most_slots))

    row_slots = indices(rows.most_slots)
    sent_rows, new_rows = rows.sent(row_slots), rows.received(row_slots).ravel()
    # For each new local row, its place among the rows of all the parcels of a grid column.
    nowhere = jnp.full(length, len(new_rows), jnp.int32)
    arrived_at = nowhere.at[new_rows].set(indices(len(new_rows)), mode="drop")

    def step(start: Array, _: Array, outs: list[Array]) -> list[Array]:
        slots = start + indices(width)
        if a.distribution.row_major:
            strip = take_columns(a.local, columns.sent(slots))
        else:
            strip = a.local.take(columns.sent(slots), 0, mode="clip")
        # The axes are [column of the grid, column slot, row of the grid, row slot].
        parcels = strip.take(sent_rows, 2, mode="clip").transpose(_device_order(target.grid))
        parcels = send_parcels(parcels.reshape(devices, width, rows.most_slots), a.grid.axes)
        parcels = _by_grid_columns(parcels, a.grid).reshape(a.grid.columns * width, -1)
        new = parcels.take(arrived_at, 1, mode="fill", fill_value=0)
        new, places = new.conj() if a.is_conjugated else new, columns.received(slots).ravel()
        parts = [new.real, new.imag] if is_in_parts else [new]
        return [out.at[places].set(x, mode="drop") for out, x in zip(outs, parts, strict=True)]

    # On GPUs, XLA would scatter complex128 in a loop of one column a trip.
    is_in_parts = a.dtype == jnp.complex128 and chosen.value.form != "cpu"
    if is_in_parts:
        first = a.local[0, 0] if into is None else a.local[0, 0] + into[0, 0]
        outs = [zeros_after(target.local_shape, x) for x in (first.real, first.imag)]
    elif into is None:
        outs = [zeros_after(target.local_shape, a.local)]
    else:
        outs = [into.reshape(count, length)]
    outs = over_strips(columns.most_slots, width, step, outs)
    return DistMatrix(lax.complex(*outs) if is_in_parts else outs[0], target)


def _device_order(grid: Grid) -> tuple[int, ...]:
    """Brings the two axes of the grid to the front, in the order of the devices' positions."""
    return (0, 2, 1, 3) if grid.column_major else (2, 0, 1, 3)


def _by_grid_columns(parcels: Array, grid: Grid) -> Array:
    """Undoes `_device_order`."""
    sides = (grid.columns, grid.rows) if grid.column_major else (grid.rows, grid.columns)
    return parcels.reshape(*sides, *parcels.shape[1:]).transpose(np.argsort(_device_order(grid)))
