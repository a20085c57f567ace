"""Consecutive columns of a cyclic matrix, whichever devices hold them."""

import jax
import jax.numpy as jnp

from jaxmg._collectives import Axes, position, psum
from jaxmg._layout import Layout
from jaxmg._strips import indices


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
