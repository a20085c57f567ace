"""Reads and changes parts of an interleaved matrix."""

import jax.numpy as jnp
from jax import Array

from jaxmg._core.collectives import gather
from jaxmg._core.integers import ceil_div, divide
from jaxmg._core.loops import over_strips
from jaxmg._core.slicing import Offset, indices, window, with_window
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
    rows = t.own_columns[:, None] + jnp.array([0, 1, -1], jnp.int32)
    own = jnp.take_along_axis(t.local, jnp.clip(rows, 0, t.rows.size - 1), 1)
    main, below, above = t.columns.whole(jnp.where(rows < t.rows.size, own, 0).T)
    return Diagonals(main, below, following(above))


def fetch_block(a: DistMatrix, start: Offset, size: Offset, room: int) -> Array:
    """The square block on the diagonal from ``start``, padded with zeros to the order ``room``."""
    own = _own_part(a, start, size).read(0, 0, room, ceil_div(room, a.columns.parts))
    slot, _ = divide(indices(room), a.columns.parts)
    return gather(own, a.columns.among)[a.columns.owner(start + indices(room)), slot]


def with_block(a: DistMatrix, start: Offset, size: Offset, block: Array) -> DistMatrix:
    """Undoes `fetch_block`."""
    part = _own_part(a, start, size)
    columns = _own_columns(a, part.left, ceil_div(len(block), a.columns.parts)) - start
    return a.of(part.write(0, 0, block.take(columns, 0, mode="clip")))


def with_zero(a: DistMatrix, row: Array, column: Array) -> DistMatrix:
    """With a zero at that place, unless the column is negative."""
    corner = a.columns.to_local(jnp.maximum(column, 0)), row
    entry = jnp.where((column >= 0) & a.columns.owns(column), 0, window(a.local, corner, (1, 1)))
    return a.of(with_window(a.local, corner, entry))


def transform_around(h: DistMatrix, start: Array, size: Array, u: Array) -> DistMatrix:
    """U^H on the rows to the right of a block on the diagonal, and U on the columns above it."""
    end, parts = start + size, h.columns.parts
    h = h.of(transform_rows(h[start:end, end:], u))

    # Each device gathers the columns, a strip of their rows at a time, and makes its own new ones.
    count, height = min(ceil_div(len(u), parts), len(h.local)), h.rows.size
    part = indices(parts)[:, None]
    firsts = jnp.minimum(h.columns.count_below(part, start), len(h.local) - count)
    gathered = h.columns.to_global(part, firsts + indices(count)).ravel() - start
    first = jnp.minimum(h.columns.before(start), len(h.local) - count)
    own = _own_columns(h, first, count) - start
    own, gathered = (jnp.where((x >= 0) & (x < size), x, len(u)) for x in (own, gathered))
    weights = u.take(own, 0, mode="fill", fill_value=0).take(gathered, 1, mode="fill", fill_value=0)
    length = piece_length(height, len(u))

    def transform(top: Array, fresh: Array, local: Array) -> Array:
        old = window(local, (first, top), (count, length))
        strip = gather(old, h.columns.among).reshape(-1, length)
        kept = jnp.where((own < size)[:, None] & fresh, 0, old)
        skipped = fresh.argmax().astype(jnp.int32)
        rows = slice(skipped, skipped + fresh.sum(dtype=jnp.int32))
        new = add_product(Window(kept)[rows, :], Window(strip)[rows, :], Window(weights))
        return with_window(local, (first, top), new)

    return h.of(over_strips(height, length, transform, h.local, end=start))


def _own_part(a: DistMatrix, start: Offset, size: Offset) -> Window:
    return a[start : start + size, start : start + size].clipped()


def _own_columns(a: DistMatrix, first: Offset, count: int) -> Array:
    return a.own_columns[0] + a.columns.parts * (first + indices(count))
