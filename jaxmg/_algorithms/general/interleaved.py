"""Reads and changes parts of an interleaved matrix."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmg._core.collectives import gather, position
from jaxmg._core.integers import ceil_div
from jaxmg._core.loops import over_strips
from jaxmg._core.slicing import Offset, indices, window, with_window
from jaxmg._kernels.moves import copied
from jaxmg._kernels.products import add_product, transform_rows
from jaxmg._kernels.schur.pairs import Diagonals, following
from jaxmg._kernels.window import Window
from jaxmg._matrix import DistMatrix, Distribution
from jaxmg._matrix.panels import piece_length


def interleaved(a: DistMatrix) -> DistMatrix:
    """A in that distribution, on the devices that hold it."""
    return a.to(Distribution.of(a.shape, (1, 1), a.grid.as_row))


def diagonals(t: DistMatrix) -> Diagonals:
    """On every device."""
    rows = jnp.stack([t.own_columns + offset for offset in (0, 1, -1)], 1)
    own = jnp.take_along_axis(t.local, jnp.clip(rows, 0, t.rows.size - 1), 1)
    main, below, above = t.columns.whole(jnp.where(rows < t.rows.size, own, 0).T)
    return Diagonals(main, below, following(above))


def with_zero(a: DistMatrix, row: Array, column: Array) -> DistMatrix:
    """With a zero at that place, unless the column is negative."""
    corner = a.columns.to_local(jnp.maximum(column, 0)), row
    entry = jnp.where((column >= 0) & a.columns.owns(column), 0, window(a.local, corner, (1, 1)))
    return a.of(with_window(a.local, corner, entry))


def read_rows(columns: Array, top: Offset, size: Offset, room: int) -> Array:
    """``size`` rows of some columns, padded with zeros to ``room``.

    `Window.read` would gather them, and XLA's CPU compiler then transposes the whole array.
    """
    corner, length = _fitted(top, room, columns.shape[1])
    found = _shifted(window(columns, (0, corner), (len(columns), length)), top - corner, room)
    return jnp.where(indices(room) < size, found, 0)


def with_rows(columns: Array, top: Offset, size: Offset, rows: Array) -> Array:
    """Undoes `read_rows`."""
    corner, length = _fitted(top, rows.shape[1], columns.shape[1])
    old, row = window(columns, (0, corner), (len(columns), length)), corner - top + indices(length)
    new = jnp.where((row >= 0) & (row < size), _shifted(rows, corner - top, length), old)
    return with_window(columns, (0, corner), copied(new))


def _fitted(first: Offset, count: int, size: int) -> tuple[Array, int]:
    """The start and the length of a slice that lies within an axis, and covers those indices."""
    return jnp.minimum(first, max(size - count, 0)), min(count, size)


def _shifted(rows: Array, by: Array, length: int) -> Array:
    """rows[:, by : by + length], with zeros beyond both ends."""
    return window(jnp.pad(rows, ((0, 0), (length, length))), (0, length + by), (len(rows), length))


class _Columns(NamedTuple):
    """Local columns that cover a range of the matrix's. Every device has as many."""

    first: Array
    number: int
    own: Array  # their places in the range; its padded length for any outside
    gathered: Array  # the same of all devices, one after another

    @classmethod
    def of(cls, a: DistMatrix, start: Offset, size: Offset, room: int) -> "_Columns":
        parts, me = a.columns.parts, position(a.columns.among)
        part = indices(parts)[:, None]
        firsts, count = _fitted(
            a.columns.count_below(part, start), ceil_div(room, parts), len(a.local)
        )
        places = a.columns.to_global(part, firsts + indices(count)) - start
        places = jnp.where((places >= 0) & (places < size), places, room)
        return cls(firsts[me, 0], count, places[me], places.ravel())


def fetch_block(a: DistMatrix, start: Offset, size: Offset, room: int) -> Array:
    """The square block on the diagonal from ``start``, padded with zeros to the order ``room``."""
    columns, (corner, length) = _Columns.of(a, start, size, room), _fitted(start, room, a.rows.size)
    own = window(a.local, (columns.first, corner), (columns.number, length))
    found = gather(read_rows(own, start - corner, size, room), a.columns.among).reshape(-1, room)
    source = (indices(room)[:, None] == columns.gathered).argmax(1)
    return jnp.where(indices(room)[:, None] < size, found[source], 0)


def with_block(a: DistMatrix, start: Offset, size: Offset, block: Array) -> DistMatrix:
    """Undoes `fetch_block`."""
    room = len(block)
    columns, (corner, length) = _Columns.of(a, start, size, room), _fitted(start, room, a.rows.size)
    old = window(a.local, (columns.first, corner), (columns.number, length))
    new = with_rows(old, start - corner, size, block.take(columns.own, 0, mode="clip"))
    new = jnp.where(columns.own[:, None] < size, new, old)
    return a.of(with_window(a.local, (columns.first, corner), copied(new)))


def transform_around(h: DistMatrix, start: Array, size: Array, u: Array) -> DistMatrix:
    """U^H on the rows to the right of a block on the diagonal, and U on the columns above it."""
    h = h.of(transform_rows(h[start : start + size, start + size :], u))

    # Each device gathers the columns, a strip of their rows at a time, and makes its own new ones.
    first, count, own, gathered = _Columns.of(h, start, size, len(u))
    weights = u.take(own, 0, mode="fill", fill_value=0).take(gathered, 1, mode="fill", fill_value=0)
    length = piece_length(h.rows.size, len(u))

    def transform(top: Array, fresh: Array, local: Array) -> Array:
        old = window(local, (first, top), (count, length))
        strip = gather(old, h.columns.among).reshape(-1, length)
        kept = jnp.where((own < size)[:, None] & fresh, 0, old)
        rows = slice(-top % length, start - top)  # the fresh ones
        new = add_product(Window(kept)[rows, :], Window(strip)[rows, :], Window(weights))
        return with_window(local, (first, top), new)

    return h.of(over_strips(h.rows.size, length, transform, h.local, end=start))
