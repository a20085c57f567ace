"""Which device of a grid holds which entries of a matrix."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from jaxmg._core.collectives import Among, exchange, gather, position, psum
from jaxmg._core.slicing import indices, pad_to, window
from jaxmg._matrix.grid import Grid
from jaxmg._matrix.layout import Layout


@dataclasses.dataclass(frozen=True)
class Dimension(Layout):
    """The rows or the columns of a matrix, as one of the devices that share them sees them."""

    among: Among

    def own(self, count: int) -> jax.Array:
        """The global indices of this device's first ``count``."""
        if self.parts == 1:
            return indices(count)
        return self.to_global(position(self.among), indices(count))

    def owns(self, index: Any) -> jax.Array:
        return self.owner(index) == position(self.among)

    def before(self, index: Any) -> Any:
        """How many of the global indices below ``index`` this device has."""
        return index if self.parts == 1 else self.count_below(position(self.among), index)

    def span(self, start: Any = None, stop: Any = None) -> slice:
        """The local indices of the global ones start:stop. Padding is left out."""
        if stop is None or isinstance(stop, int):
            stop = self.size if stop is None else min(stop, self.size)
        else:
            stop = jnp.minimum(stop, self.size)
        return slice(0 if start is None else self.before(start), self.before(stop))

    def take(self, array: jax.Array, wanted: jax.Array, axis: int = -1) -> jax.Array:
        """The global indices ``wanted`` of a local axis; zeros for those that others have."""
        if self.parts > 1:
            wanted = jnp.where(self.owns(wanted), self.to_local(wanted), array.shape[axis])
        return array.take(wanted, axis, mode="fill", fill_value=0)

    def fetch(self, array: jax.Array, wanted: jax.Array, axis: int = -1) -> jax.Array:
        """As `take`, from whichever device has them. All must want the same."""
        return psum(self.take(array, wanted, axis), self.among)

    def part_of(self, vectors: jax.Array) -> jax.Array:
        """This device's entries of whole vectors."""
        if self.parts == 1:
            return vectors
        count, length = len(vectors), self.parts * self.capacity
        padded = pad_to(vectors[:, :length], (count, length))
        tiles = padded.reshape(count, self.capacity // self.tile, self.parts, self.tile)
        own = window(tiles, (0, 0, position(self.among), 0), (*tiles.shape[:2], 1, self.tile))
        return own.reshape(count, self.capacity)

    def add_part(self, vectors: jax.Array, part: jax.Array) -> jax.Array:
        """Whole vectors, with ``part`` added to this device's entries of them."""
        is_own = indices(self.parts)[:, None] == position(self.among)
        tiles = jnp.where(is_own, part.reshape(len(part), -1, 1, self.tile), 0)
        return vectors + pad_to(tiles.reshape(len(part), -1)[:, : vectors.shape[1]], vectors.shape)

    def whole(self, vectors: jax.Array) -> jax.Array:
        """Undoes `part_of`."""
        if self.parts == 1:
            return vectors[:, : self.size]
        tiles = gather(vectors, self.among).reshape(self.parts, len(vectors), -1, self.tile)
        return tiles.transpose(1, 2, 0, 3).reshape(len(vectors), -1)[:, : self.size]

    def trade_for_parts(self, vectors: jax.Array) -> jax.Array:
        """From whole padded vectors, this device's part of everyone's, packed in the same shape."""
        parcels = vectors.reshape(len(vectors), -1, self.parts, self.tile).transpose(2, 0, 1, 3)
        return exchange(parcels, self.among).reshape(vectors.shape)

    def trade_for_whole(self, packed: jax.Array) -> jax.Array:
        """Undoes `trade_for_parts`."""
        tiles = exchange(packed.reshape(self.parts, len(packed), -1, self.tile), self.among)
        return tiles.transpose(1, 2, 0, 3).reshape(packed.shape)


@dataclasses.dataclass(frozen=True)
class Distribution:
    """Block-cyclic in both directions. With one tile to each device, these are JAX's blocks."""

    rows: Dimension
    columns: Dimension
    grid: Grid

    @classmethod
    def of(cls, shape: tuple[int, int], tile: tuple[int, int], grid: Grid) -> "Distribution":
        return cls(
            Dimension(shape[0], tile[0], grid.rows, grid.own_column),
            Dimension(shape[1], tile[1], grid.columns, grid.own_row),
            grid,
        )

    @classmethod
    def square(cls, layout: Layout, axes: tuple[str, ...], grid_rows: int = 1) -> "Distribution":
        grid = Grid(axes, grid_rows, layout.parts // grid_rows)
        return cls.of((layout.size,) * 2, (layout.tile,) * 2, grid)

    @property
    def flat(self) -> Layout:
        """The same tiles of columns, dealt out to all the devices as if they formed one row."""
        return Layout(self.columns.size, self.columns.tile, self.grid.size)

    @property
    def packed_shape(self) -> tuple[int, int]:
        """That of a device's memory, read as whole columns. Most often its block has this shape."""
        rows = self.rows
        return self.flat.capacity, rows.size if rows.parts == 1 else rows.parts * rows.capacity
