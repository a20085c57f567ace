"""The schedule that the Cholesky and the LU factorisation share.

The owner of a tile factors it and sends it to all. Each device then updates its own columns. The
owner of the next tile looks ahead: it puts off its last columns until it has sent that tile, so
that the others need not wait for it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxmg._core.collectives import Axes, position
from jaxmg._core.varying import while_loop
from jaxmg._kernels.moves import blank
from jaxmg._matrix.layout import Layout


class Progress(NamedTuple):
    start: jax.Array  # the first column of the next tile
    a: jax.Array
    panels: jax.Array  # the last two, as `send_panel` keeps them
    pivots: Any
    put_off: jax.Array  # the column from which this device has yet to apply the last panel
    info: jax.Array  # the same on all devices, so they leave the loop together


def first_put_off(count: Any, end: jax.Array, layout: Layout, axes: Axes) -> jax.Array:
    """The column from which the owner of the tile at ``end`` puts off its update.

    The last ``count`` columns take a device half as long as a panel. Then the panel's owner is as
    far behind afterwards as it was ahead.
    """
    spare = jnp.minimum(count, layout.size - end - layout.tile)
    return layout.size - jnp.where((layout.owner(end) == position(axes)) & (spare > 0), spare, 0)


def eliminate(
    advance: Callable[[Progress], Progress], a: jax.Array, pivots: Any, layout: Layout
) -> Progress:
    """Factors tile after tile, until the last or one that fails."""
    zero, size = jnp.int32(0), jnp.int32(layout.size)
    first = Progress(zero, a, blank((2 * layout.tile, layout.size), a), pivots, size, zero)
    return while_loop(lambda state: (state.start < size) & (state.info == 0), advance, first)
