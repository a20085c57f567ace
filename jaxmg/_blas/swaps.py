"""The row swaps of partial pivoting."""

import jax.numpy as jnp
from jax import Array, lax

from jaxmg._core.collectives import position, psum
from jaxmg._core.loops import over_blocks
from jaxmg._core.slicing import Offset, indices, pad_to, window, with_window
from jaxmg._kernels.factorize import swap_rows
from jaxmg._kernels.moves import put_rows, swaps_to_permutation
from jaxmg._matrix import DistMatrix
from jaxmg._matrix.panels import across_columns


def swap_beside_tile(a: DistMatrix, start: Array, swaps: Array) -> DistMatrix:
    """Swaps row ``start + i`` with row ``start + swaps[i]``, in order, outside the tile's columns.

    If that takes messages, the columns on the left wait for `finish_swaps`.
    """
    if a.grid.rows > 1:
        return _trade_rows(a, start, swaps)
    return swap_in_columns(a, start, swaps, slice(start), slice(start + len(swaps), None))


def swap_in_columns(a: DistMatrix, start: Offset, swaps: Array, *ranges: slice) -> DistMatrix:
    """As `swap_beside_tile`, in these ranges of columns, on a grid of one row."""
    for columns in ranges:
        a = a.of(swap_rows(a[start:, columns], swaps))
    return a


def _trade_rows(a: DistMatrix, start: Array, swaps: Array) -> DistMatrix:
    """Each row that rises into the tile leaves its place to one of the tile's.

    One sum carries both rows. It adds their bits as integers, so each side recovers the other's row
    exactly by subtracting its own.
    """
    rows, tile, later = a.rows, len(swaps), a[:, start + len(swaps) :]
    sources = lax.linalg.lu_pivots_to_permutation(swaps, rows.size)
    is_traded = sources[:tile] >= tile
    nowhere = rows.parts * a.local.shape[1]
    rising = start + sources[:tile]
    sinking = jnp.where(is_traded, start + sources[sources[:tile]], nowhere)
    bits = jnp.dtype(f"uint{jnp.finfo(a.local.dtype).bits}")

    risen, sunk = (rows.take(a.local, each).view(bits) for each in (rising, sinking))

    def add_up(first: Array, count: int) -> Array:
        return psum(window(risen + sunk, (first, 0), (count, risen.shape[1])), rows.among)

    sums = across_columns(add_up, later.of(risen), risen.shape[1])
    values = jnp.concatenate([sums - sunk, sums - risen], 1).view(a.local.dtype)
    targets = jnp.concatenate([start + indices(tile), jnp.where(is_traded, rising, nowhere)])
    places = jnp.where(rows.owns(targets), rows.to_local(targets), nowhere)
    return a.of(put_rows(later, places, values))


def finish_swaps(a: DistMatrix, pivots: Array) -> DistMatrix:
    """Applies to each tile of columns the later swaps, which were put off. An entry moves twice."""
    if a.grid.rows == 1:
        return a
    rows, flat = a.rows, a.distribution.flat
    shape = tile, length = flat.tile, a.packed.shape[1]
    index, pivots = indices(length), pad_to(pivots, (length,))

    def step(local: Array, packed: Array) -> Array:
        # For a moment, each device has a tile of whole columns.
        end = flat.to_global(position(a.grid.axes), local) + tile
        order = swaps_to_permutation(jnp.where((end <= index) & (index < rows.size), pivots, index))
        whole = rows.trade_for_whole(window(packed, (local, 0), shape))
        swapped = whole.take(order, 1, mode="clip")
        return with_window(packed, (local, 0), rows.trade_for_parts(swapped))

    return DistMatrix.unpack(over_blocks(flat.capacity, tile, step, a.packed), a.distribution)
