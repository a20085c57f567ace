"""Moves panels, which are a few consecutive columns or rows, along a row or column of the grid.

A device gets only those entries of a panel that lie in its own rows, or in its own columns.
"""

from collections.abc import Callable
from typing import Literal

import jax.numpy as jnp
from jax import Array

from jaxmg._core.collectives import broadcast, gather, position, psum
from jaxmg._core.integers import ceil_div
from jaxmg._core.loops import in_steps, over_strips
from jaxmg._core.slicing import Offset, indices, window, with_window
from jaxmg._core.types import ArrayTuple, State, Tree
from jaxmg._core.workarounds.schedule import together
from jaxmg._kernels.forms import constants
from jaxmg._kernels.moves import take_columns, zeros_after
from jaxmg._kernels.window import Window
from jaxmg._matrix.distribution import Dimension
from jaxmg._matrix.matrix import DistMatrix, MatrixFunction

Part = Literal["all", "lower", "upper"]
Factorise = Callable[[Array], ArrayTuple]  # gives the factored panel, and any other results
Pieces = Callable[[Array, int], Array]  # fetches a panel's entries, by first and count


def piece_length(length: int, width: int) -> int:
    """A panel goes in pieces of this length, so that those which are finished can stay behind."""
    platform = constants()
    shortest = platform.smallest_message // width
    return min(length, max(ceil_div(length, platform.panel_pieces), shortest))


def fetch_columns(a: DistMatrix, first: Array, count: int) -> Array:
    """``count`` consecutive columns, whichever devices hold them; zeros past the end."""
    return a.columns.fetch(a.local, first + indices(count), axis=0)


def store_columns(a: DistMatrix, first: Array, panel: Array) -> DistMatrix:
    """Undoes `fetch_columns`: each device keeps those that it owns."""
    return a.of(_store(a.local, first, panel, a.columns, axis=0))


def store_rows(a: DistMatrix, first: Array, panel: Array) -> DistMatrix:
    return a.of(_store(a.local, first, panel, a.rows, axis=1))


def _store(local: Array, first: Array, panel: Array, dimension: Dimension, axis: int) -> Array:
    """Of consecutive global indices, those that a device owns are consecutive locally too."""
    count = min(panel.shape[axis], local.shape[axis])
    start = jnp.minimum(dimension.before(first), local.shape[axis] - count)
    source = dimension.to_global(position(dimension.among), start + indices(count)) - first
    inside = jnp.expand_dims((source >= 0) & (source < panel.shape[axis]), 1 - axis)
    corner, new = (0, start) if axis else (start, 0), panel.take(source, axis, mode="clip")
    return with_window(local, corner, jnp.where(inside, new, window(local, corner, new.shape)))


def fetch_rows(local: Array, first: Array, count: int, rows: Dimension) -> Window:
    """``count`` consecutive rows of some columns, whichever devices hold them."""
    if rows.parts == 1:
        return Window(local)[first : first + count, :]
    return Window(rows.fetch(local, first + indices(count)))


def own_tile(a: DistMatrix, start: Array) -> Array:
    """The tile of columns at ``start``, if this device has it."""
    return window(a.local, (a.columns.to_local(start), 0), (a.columns.tile, a.local.shape[1]))


def with_own_tile(a: DistMatrix, start: Array, tile: Array) -> DistMatrix:
    return a.of(with_window(a.local, (a.columns.to_local(start), 0), tile))


def tile_pieces(a: DistMatrix, start: Array) -> Pieces:
    """Broadcasts pieces of the tile of columns at ``start`` along the rows of the grid."""

    def piece(at: Array, length: int) -> Array:
        own = window(a.local, (a.columns.to_local(start), at), (a.columns.tile, length))
        return broadcast(own, a.columns.owner(start), a.grid.own_row)

    return piece


def adjoint_tile_pieces(a: DistMatrix, start: Array) -> Pieces:
    """As `tile_pieces`, of A^H."""
    own = take_columns(a.local, a.rows.to_local(start) + indices(a.rows.tile))
    if a.grid.rows > 1:
        own = broadcast(own, a.rows.owner(start), a.rows.among)

    def piece(at: Array, length: int) -> Array:
        wanted = a.rows.to_global(position(a.rows.among), at + indices(length))
        return a.columns.fetch(own, wanted).conj()

    return piece


def fetch_tile(a: DistMatrix, start: Array) -> Array:
    return tile_pieces(a, start)(jnp.int32(0), a.local.shape[1])


def _refill(room: Array, first: Offset, width: int, piece: Pieces, rows: slice) -> Array:
    """Fetches at least these local ``rows`` of a tile, into ``room`` from column ``first``."""
    height = room.shape[1]
    length = piece_length(height, width)

    def add(at: Array, _: Array, room: Array) -> Array:
        return with_window(room, (first, at), piece(at, length))

    return over_strips(height, length, add, room, rows.start, rows.stop)


def fetch_corner(tile: Array, start: Array, rows: Dimension) -> Array:
    """The diagonal block of the tile of columns at ``start``, which this grid column has."""
    corner = window(tile, (0, rows.to_local(start)), (rows.tile, rows.tile))
    return broadcast(corner, rows.owner(start), rows.among)


def sends_ahead(parts: int) -> bool:
    """Whether a panel travels among so many devices while the one before it is in use."""
    return constants().sends_ahead and parts > 1


def over_fetched(
    name: str,
    count: int,
    fetch: Callable[[Array], Tree],
    step: Callable[[Array, Tree, State], State],
    state: State,
    parts: int,
) -> State:
    """Folds ``step(k, fetch(k), state)`` over ``range(count)``, as a stage on ``parts`` devices.

    If it `sends_ahead`, the next fetch runs beside a step, which does not wait for it.
    """
    if count < 2 or not sends_ahead(parts):
        return in_steps(name, count, lambda k, state: step(k, fetch(k), state), state)

    def fetch_and_step(k: Array, carried: tuple[Tree, State]) -> tuple[Tree, State]:
        return together(fetch(jnp.minimum(k + 1, count - 1)), step(k, *carried))

    # Without the barrier the first panel would be fetched, and held, during earlier stages.
    zero, state = together(jnp.int32(0), state)
    first = fetch(zero), state
    return in_steps(name, count, fetch_and_step, first)[1]


def over_fetched_tiles(
    name: str,
    a: DistMatrix,
    step: Callable[[Array, Window, State], State],
    state: State,
    forward: bool = True,
    part: Part = "all",
    pieces_of: Callable[[DistMatrix, Array], Pieces] = tile_pieces,
) -> State:
    """Folds ``step(start, tile, state)`` over the tiles of a finished matrix, as a stage.

    The step may read only that ``part`` of the matrix, and the blocks on its diagonal.
    """
    size, width, height = a.columns.size, a.columns.tile, a.local.shape[1]
    count = ceil_div(size, width)

    def start_of(k: Array) -> Array:
        return (k if forward else count - 1 - k) * width

    def visit(k: Array, tile: Array, state: State) -> State:
        return step(start_of(k), Window(tile)[:, : size - start_of(k)], state)

    def fetch(k: Array) -> Array:
        return pieces_of(a, start_of(k))(jnp.int32(0), height)

    def refill_and_visit(k: Array, carried: tuple[Array, State]) -> tuple[Array, State]:
        start = start_of(k)
        rows = a.rows.span(start) if part == "lower" else a.rows.span(None, start + width)
        tile = _refill(carried[0], 0, width, pieces_of(a, start), rows)
        return tile, visit(k, tile, carried[1])

    splits = constants().splits_finished_tiles and piece_length(height, width) < height
    if part == "all" or not splits:
        return over_fetched(name, count, fetch, visit, state, a.grid.size)
    empty = zeros_after((width, height), a.local)
    return in_steps(name, count, refill_and_visit, (empty, state))[1]


def send_tile(a: DistMatrix, panels: Array, start: Array) -> Array:
    """Broadcasts the tile of columns at ``start``, from its diagonal down. Rows above stay stale.

    ``panels`` has room for two tiles, which alternate: column j goes to row j mod len(panels).
    """
    below = slice(a.rows.before(start), None)
    return _refill(panels, start % len(panels), a.columns.tile, tile_pieces(a, start), below)


def send_tile_beside(
    work: MatrixFunction, a: DistMatrix, panels: Array, start: Array, notes: Array, top: int
) -> tuple[DistMatrix, Array, Array]:
    """As `send_tile`, from local row ``top`` down, while ``work(a)`` runs.

    ``panels`` has room for one tile, and ``work`` may read the old one. The ``notes`` are a few
    indices for each column, and are zero on all devices but one. They travel as floats in the
    tile's message: XLA runs one collective at a time, and a second would wait for the slowest.
    """
    width, height = panels.shape
    own = window(a.local, (a.columns.to_local(start), top), (width, height - top))
    own = jnp.concatenate([own, psum(notes, a.grid.own_column).astype(own.dtype)], 1)
    # The message is cut out before the work begins to change A in place.
    own, a = together(jnp.where(a.columns.owns(start), own, 0), a)
    message, a, panels = together(psum(own, a.grid.own_row), work(a), panels)
    tile, sent_notes = jnp.split(message, [height - top], 1)
    return a, with_window(panels, (0, top), tile), sent_notes.real.astype(notes.dtype)


def sent_tile(panels: Array, start: Array, width: int) -> Window:
    """The tile at ``start``, which is one of the last that were sent to ``panels``."""
    first = start % len(panels)
    return Window(panels)[:, first : first + width]


def across_columns(piece: Pieces, part: Window, width: int) -> Array:
    """``width`` entries for each column of a window, which ``piece(first, count)`` fetches.

    They stand in that column's place in an array like the window's. The rest is arbitrary.
    """
    count = len(part.array)
    length, part = piece_length(count, width), part.clipped()

    def add(at: Array, _: Array, panel: Array) -> Array:
        return with_window(panel, (at, 0), piece(at, length))

    panel = jnp.zeros((count, width), part.array.dtype)
    return over_strips(count, length, add, panel, part.left, part.right)


def on_whole_columns(
    factor: Factorise, panel: Array, top: Array, wanted: Array, rows: Dimension
) -> ArrayTuple:
    """``factor(panel)``, which updates the panel and needs all of its rows from ``top`` down.

    The devices of a grid column gather those rows if ``wanted`` is true. Each then does the
    same arithmetic on the same numbers, which spares them a second exchange.
    """
    if rows.parts == 1:
        return factor(panel)
    width, height = panel.shape
    tiles = panel.reshape(width, -1, rows.tile)
    count, length = tiles.shape[1], ceil_div(piece_length(height, width), rows.tile)

    def add(at: Array, _: Array, whole: Array) -> Array:
        pieces = gather(window(tiles, (0, at, 0), (width, length, rows.tile)), rows.among)
        return with_window(whole, (0, at, 0, 0), pieces.transpose(1, 2, 0, 3))

    whole = jnp.zeros((width, count, rows.parts, rows.tile), panel.dtype)
    whole = over_strips(count, length, add, whole, top // (rows.parts * rows.tile), wanted * count)
    updated, *others = factor(whole.reshape(width, -1))
    corner = 0, 0, position(rows.among), 0
    own = window(updated.reshape(whole.shape), corner, (width, count, 1, rows.tile))
    is_new = wanted & (rows.own(height) >= top)
    return jnp.where(is_new, own.reshape(panel.shape), panel), *others
