"""The schedule that the Cholesky and the LU factorisation share.

The grid column that owns a tile factors it and broadcasts it along the rows of the grid. Each
device then updates its own columns, but puts some off until the next tile has been broadcast:

- Where a broadcast stops a device, only the owners of the next tile put off their last columns, so
  that the others need not wait for that tile.
- Where tiles are sent ahead, all devices put off every column outside the next tile, and update
  them while it travels. A device waits for the tile alone, and may fall a whole update behind.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxmg._core.collectives import psum
from jaxmg._core.integers import ceil_div
from jaxmg._core.progress import report, stage
from jaxmg._core.slicing import Offset
from jaxmg._core.types import Tree
from jaxmg._core.varying import while_loop
from jaxmg._kernels.forms import constants
from jaxmg._kernels.moves import zeros_after
from jaxmg._matrix import Dimension, DistMatrix
from jaxmg._matrix.panels import send_tile, send_tile_beside, sends_ahead

# One more loop is worth compiling if it shortens a message by this many of the smallest.
_MESSAGES_SAVED = 4


class Progress(NamedTuple):
    start: Array  # the first column of the next tile
    a: DistMatrix
    panels: Array  # the last that were sent, for `sent_tile`
    pivots: Any  # the swaps of LU; Cholesky has an empty tuple
    put_off: Array  # the column from which this device has yet to apply the last panel
    info: Array  # the same on all devices, so they leave the loop together


def first_put_off(count: Offset, end: Array, columns: Dimension) -> Array:
    """The column from which this device puts off its update, when the next tile is at ``end``.

    Updating the last ``count`` columns takes half as long as factoring a panel. So the panel's
    owner is as far behind the others afterwards as it was ahead of them before.
    """
    if sends_ahead(columns.parts):
        return end + columns.tile
    spare = jnp.minimum(count, columns.size - end - columns.tile)
    return columns.size - jnp.where(columns.owns(end) & (spare > 0), spare, 0)


def send_and_catch_up(
    state: Progress, notes: Tree, catch_up: Callable[[DistMatrix, Array], DistMatrix], top: int
) -> tuple[DistMatrix, Array, Tree]:
    """Broadcasts the factored tile, and calls ``catch_up(a, panels)`` to do what was put off.

    Each leaf of ``notes`` is an integer, or one for each column of the tile. One device has their
    values and the others have zeros. All devices get the values.
    """
    a, panels, start = state.a, state.panels, state.start
    if not sends_ahead(a.grid.columns):
        notes, panels = psum(notes, a.grid.axes), send_tile(a, panels, start)
        return catch_up(a, panels), panels, notes
    leaves, tree = jax.tree.flatten(notes)
    table = jnp.stack([jnp.broadcast_to(leaf, len(panels)) for leaf in leaves], 1)
    a, fresh, table = send_tile_beside(lambda a: catch_up(a, panels), a, panels, start, table, top)
    received = (table[:, k] if leaf.ndim else table[0, k] for k, leaf in enumerate(leaves))
    return a, fresh, jax.tree.unflatten(tree, received)


def eliminate(
    name: str, advance: Callable[[Progress, int], Progress], a: DistMatrix, pivots: Any, stops: bool
) -> Progress:
    """Factors tile after tile, up to the last. If ``stops`` is true, it ends at the first failure.

    ``advance(state, top)`` takes one tile, whose local rows above ``top`` are finished.
    """
    zero, size, tile = jnp.int32(0), a.columns.size, a.columns.tile

    def goes_on(stop: int, state: Progress) -> Array:
        return (state.start < stop) & (state.info == 0) if stops else state.start < stop

    def reported(top: int, state: Progress) -> Progress:
        state = advance(state, top)
        report(name, state.start // tile, ceil_div(size, tile))
        return state

    with stage(name):
        room = tile if sends_ahead(a.grid.columns) else 2 * tile
        panels = zeros_after((room, a.local.shape[1]), a.local)
        state = Progress(zero, a, panels, pivots, jnp.int32(size), zero)
        for first, stop in _runs_of_one_height(a):
            if first:  # the fields have these values already, but XLA needs to see constants
                state = state._replace(start=jnp.int32(first), put_off=jnp.int32(first + tile))
            top = first // (tile * a.grid.rows) * tile
            step = functools.partial(reported, top)
            state = while_loop(functools.partial(goes_on, stop), step, state)
        return state


def _runs_of_one_height(a: DistMatrix) -> list[tuple[int, int]]:
    """The columns of each loop. A tile that is sent ahead is one message, whose shape is static."""
    size, tile, platform = a.columns.size, a.columns.tile, constants()
    if not sends_ahead(a.grid.columns):
        return [(0, size)]
    worthwhile = ceil_div(tile * a.local.shape[1], _MESSAGES_SAVED * platform.smallest_message)
    # With several rows a message is shorter, and a loop takes three times as long to compile.
    affordable = platform.panel_heights if a.grid.rows == 1 else ceil_div(platform.panel_heights, 8)
    length = tile * ceil_div(size, tile * min(worthwhile, affordable))
    return list(itertools.pairwise([*range(0, size, length), size]))
