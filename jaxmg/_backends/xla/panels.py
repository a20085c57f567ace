"""Consecutive columns of a cyclic matrix, whichever devices hold them."""

import jax
import jax.numpy as jnp

from jaxmg._collectives import Axes, broadcast, position, psum
from jaxmg._layout import Layout, ceil_div
from jaxmg._strips import BLOCKS_PER_SIDE, indices, over_strips, window, with_window

_SMALLEST_MESSAGE = 2**15  # entries; below it, latency outweighs the bytes saved


def _local_rows(first: jax.Array, count: int, layout: Layout, axes: Axes) -> jax.Array:
    """Where this device keeps ``count`` consecutive columns; out of bounds for those of others."""
    index = first + indices(count)
    mine = layout.owner(index) == position(axes)
    return jnp.where(mine, layout.to_local(index), layout.capacity)


def fetch_panel(
    a: jax.Array, first: jax.Array, count: int, layout: Layout, axes: Axes
) -> jax.Array:
    """``count`` consecutive columns of a cyclic matrix, on every device; zeros past its end."""
    rows = _local_rows(first, count, layout, axes)
    return psum(a.take(rows, axis=0, mode="fill", fill_value=0), axes)


def store_panel(
    a: jax.Array, first: jax.Array, panel: jax.Array, layout: Layout, axes: Axes
) -> jax.Array:
    """Undoes `fetch_panel`: each device keeps the columns that it owns."""
    return a.at[_local_rows(first, len(panel), layout, axes)].set(panel, mode="drop")


def send_panel(
    a: jax.Array, panels: jax.Array, start: jax.Array, layout: Layout, axes: Axes
) -> jax.Array:
    """Sends the tile at ``start`` to all, from its diagonal down; the rows above stay stale.

    ``panels`` has room for two tiles, which take turns: column j goes to row j mod len(panels).
    """
    size, tile = layout.size, layout.tile
    width = min(size, max(ceil_div(size, BLOCKS_PER_SIDE), _SMALLEST_MESSAGE // tile))

    def send(at: jax.Array, _: jax.Array, panels: jax.Array) -> jax.Array:
        strip = window(a, (layout.to_local(start), at), (tile, width))
        strip = broadcast(strip, layout.owner(start), axes)
        return with_window(panels, (start % len(panels), at), strip)

    return over_strips(size, width, send, panels, start)


def sent_panel(panels: jax.Array, start: jax.Array) -> jax.Array:
    """The tile at ``start``, which is one of the last two that `send_panel` sent."""
    return window(panels, (start % len(panels), 0), (len(panels) // 2, panels.shape[1]))
