"""The schedule that the Cholesky and the LU factorisation share.

The grid column that owns a tile factors it and sends it along the rows of the grid. Each device
then updates its own columns. The owners of the next tile look ahead: they put off their last
columns until they have sent that tile, so that the others need not wait for it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxmg._core.integers import ceil_div
from jaxmg._core.progress import report, stage
from jaxmg._core.varying import while_loop
from jaxmg._kernels.moves import zeros_after
from jaxmg._matrix.distribution import Dimension
from jaxmg._matrix.matrix import DistMatrix


class Progress(NamedTuple):
    start: jax.Array  # the first column of the next tile
    a: DistMatrix
    panels: jax.Array  # the last two, as `send_tile` keeps them
    pivots: Any
    put_off: jax.Array  # the column from which this device has yet to apply the last panel
    info: jax.Array  # the same on all devices, so they leave the loop together


def first_put_off(count: Any, end: jax.Array, columns: Dimension) -> jax.Array:
    """The column from which the owners of the tile at ``end`` put off their update.

    The last ``count`` columns take a device half as long as a panel. Then the panel's owner is as
    far behind afterwards as it was ahead.
    """
    spare = jnp.minimum(count, columns.size - end - columns.tile)
    return columns.size - jnp.where(columns.owns(end) & (spare > 0), spare, 0)


def eliminate(
    name: str, advance: Callable[[Progress], Progress], a: DistMatrix, pivots: Any, stops: bool
) -> Progress:
    """Factors tile after tile, until the last or, if it ``stops``, one that fails."""
    zero, size, tile = jnp.int32(0), a.columns.size, a.columns.tile

    def goes_on(state: Progress) -> jax.Array:
        return (state.start < size) & (state.info == 0) if stops else state.start < size

    def reported(state: Progress) -> Progress:
        state = advance(state)
        report(name, state.start // tile, ceil_div(size, tile))
        return state

    with stage(name):
        panels = zeros_after((2 * tile, a.local.shape[1]), a.local)
        return while_loop(
            goes_on, reported, Progress(zero, a, panels, pivots, jnp.int32(size), zero)
        )
