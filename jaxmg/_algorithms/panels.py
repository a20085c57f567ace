"""Consecutive columns of a cyclic matrix, whichever devices hold them."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxmg._core.collectives import Axes, broadcast, position, psum
from jaxmg._core.integers import ceil_div
from jaxmg._core.strips import indices, over_strips, window, with_window
from jaxmg._kernels.forms import constants
from jaxmg._kernels.window import Window
from jaxmg._matrix.layout import Layout


def own_columns(a: jax.Array, first: Any, stop: Any, layout: Layout, axes: Axes) -> Window:
    """Those of the columns first:stop that this device has. Padding is left out."""
    left, right = (layout.count_below(position(axes), x) for x in (first, _within(stop, layout)))
    return Window(a)[:, left:right]


def _within(index: Any, layout: Layout) -> Any:
    return min(index, layout.size) if isinstance(index, int) else jnp.minimum(index, layout.size)


def fetch_panel(
    a: jax.Array, first: jax.Array, count: int, layout: Layout, axes: Axes
) -> jax.Array:
    """``count`` consecutive columns of a cyclic matrix, on every device; zeros past its end."""
    index = first + indices(count)
    rows = jnp.where(layout.owner(index) == position(axes), layout.to_local(index), len(a))
    return psum(a.take(rows, axis=0, mode="fill", fill_value=0), axes)


def store_panel(
    a: jax.Array, first: jax.Array, panel: jax.Array, layout: Layout, axes: Axes
) -> jax.Array:
    """Undoes `fetch_panel`: each device keeps the columns that it owns, which lie side by side."""
    me, count = position(axes), min(len(panel), len(a))
    corner = (jnp.minimum(layout.count_below(me, first), len(a) - count), 0)
    source = layout.to_global(me, corner[0] + indices(count)) - first
    inside = (source >= 0) & (source < len(panel))
    new, old = panel.take(source, 0, mode="clip"), window(a, corner, (count, a.shape[1]))
    return with_window(a, corner, jnp.where(inside[:, None], new, old))


def send_panel(
    a: jax.Array, panels: jax.Array, start: jax.Array, layout: Layout, axes: Axes
) -> jax.Array:
    """Sends the tile at ``start`` to all, from its diagonal down; the rows above stay stale.

    ``panels`` has room for two tiles, which take turns: column j goes to row j mod len(panels).
    """
    size, tile, platform = layout.size, layout.tile, constants()
    width = min(size, max(ceil_div(size, platform.panel_pieces), platform.smallest_message // tile))

    def send(at: jax.Array, _: jax.Array, panels: jax.Array) -> jax.Array:
        strip = window(a, (layout.to_local(start), at), (tile, width))
        strip = broadcast(strip, layout.owner(start), axes)
        return with_window(panels, (start % len(panels), at), strip)

    return over_strips(size, width, send, panels, start)


def sent_panel(panels: jax.Array, start: jax.Array) -> Window:
    """The tile at ``start``, which is one of the last two that `send_panel` sent."""
    first = start % len(panels)
    return Window(panels)[:, first : first + len(panels) // 2]
