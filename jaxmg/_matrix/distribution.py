"""Which device of a grid holds which entries of a matrix."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from jaxmg._core.collectives import Among, Axes, exchange, gather, position, psum
from jaxmg._core.integers import Index, round_up
from jaxmg._core.slicing import Offset, indices, pad_to, window, with_window
from jaxmg._matrix.grid import Grid
from jaxmg._matrix.layout import Layout

Shape = tuple[int, int]


@dataclasses.dataclass(frozen=True)
class Dimension(Layout):
    """The rows or the columns of a matrix, as one of the devices that share them sees them."""

    among: Among

    @property
    def is_in_blocks(self) -> bool:
        """Whether each device has one run of consecutive indices."""
        return self.parts == 1 or self.tile * self.parts >= self.size

    def splits_like(self, other: "Dimension") -> bool:
        """Whether both give each index to the same device, at the same local index."""
        if self.parts == other.parts == 1:
            return True
        return (self.tile, self.parts, self.among) == (other.tile, other.parts, other.among)

    def own(self, count: int) -> Array:
        """The global indices of this device's first ``count``."""
        if self.parts == 1:
            return indices(count)
        return self.to_global(position(self.among), indices(count))

    def owns(self, index: Offset) -> Array:
        return position(self.among) == self.owner(index)

    def before(self, index: Index) -> Index:
        """How many of the global indices below ``index`` this device has."""
        return index if self.parts == 1 else self.count_below(position(self.among), index)

    def span(self, start: Offset | None = None, stop: Offset | None = None) -> slice:
        """The local indices of the global ones start:stop. Padding is left out."""
        if stop is None or isinstance(stop, int):
            stop = self.size if stop is None else min(stop, self.size)
        else:
            stop = jnp.minimum(stop, self.size)
        return slice(0 if start is None else self.before(start), self.before(stop))

    def take(self, array: Array, wanted: Array, axis: int = -1) -> Array:
        """The global indices ``wanted`` of a local axis; zeros for those that others have."""
        if self.parts > 1:
            wanted = jnp.where(self.owns(wanted), self.to_local(wanted), array.shape[axis])
        return array.take(wanted, axis, mode="fill", fill_value=0)

    def fetch(self, array: Array, wanted: Array, axis: int = -1) -> Array:
        """As `take`, from whichever device has them. All must want the same."""
        return psum(self.take(array, wanted, axis), self.among)

    def part_of(self, vectors: Array) -> Array:
        """This device's entries of whole vectors."""
        if self.parts == 1:
            return vectors
        count, length = len(vectors), self.parts * self.capacity
        padded = pad_to(vectors[:, :length], (count, length))
        tiles = padded.reshape(count, self.capacity // self.tile, self.parts, self.tile)
        own = window(tiles, (0, 0, position(self.among), 0), (*tiles.shape[:2], 1, self.tile))
        return own.reshape(count, self.capacity)

    def add_part(self, vectors: Array, part: Array) -> Array:
        """Whole vectors, with ``part`` added to this device's entries of them."""
        is_own = indices(self.parts)[:, None] == position(self.among)
        tiles = jnp.where(is_own, part.reshape(len(part), -1, 1, self.tile), 0)
        return vectors + pad_to(tiles.reshape(len(part), -1)[:, : vectors.shape[1]], vectors.shape)

    def placed(self, part: Array) -> Array:
        """Whole vectors, which have ``part`` at this device's entries and zeros elsewhere."""
        if self.parts == 1:
            return part[:, : self.size]
        if not self.is_in_blocks:
            return self.add_part(jnp.zeros((len(part), self.size), part.dtype), part)
        zeros = jnp.zeros((len(part), self.parts * self.tile), part.dtype)
        corner = 0, position(self.among) * self.tile
        return with_window(zeros, corner, part[:, : self.tile])[:, : self.size]

    def whole(self, vectors: Array) -> Array:
        """Undoes `part_of`."""
        if self.parts == 1:
            return vectors[:, : self.size]
        tiles = gather(vectors, self.among).reshape(self.parts, len(vectors), -1, self.tile)
        return tiles.transpose(1, 2, 0, 3).reshape(len(vectors), -1)[:, : self.size]

    def trade_for_parts(self, vectors: Array) -> Array:
        """From whole padded vectors, this device's part of everyone's, packed in the same shape."""
        parcels = vectors.reshape(len(vectors), -1, self.parts, self.tile).transpose(2, 0, 1, 3)
        return exchange(parcels, self.among).reshape(vectors.shape)

    def trade_for_whole(self, packed: Array) -> Array:
        """Undoes `trade_for_parts`."""
        tiles = exchange(packed.reshape(self.parts, len(packed), -1, self.tile), self.among)
        return tiles.transpose(1, 2, 0, 3).reshape(packed.shape)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Distribution:
    """Block-cyclic in both directions, and how each device stores its part.

    The algorithms work on *tiles*, in column-major order. The user's arrays are in *blocks*, which
    is to say one tile to each device, in row-major order. `T` turns either into the other order.
    """

    rows: Dimension
    columns: Dimension
    grid: Grid
    local_shape: Shape  # of a device's array, with its padding
    row_major: bool = False  # that array is indexed [row, column], and not [column, row]
    in_blocks: bool = False

    @classmethod
    def of(cls, shape: Shape, tile: Shape, grid: Grid) -> "Distribution":
        """In tiles. A device's memory also has room for its share of the whole columns."""
        rows, columns = _dimensions(shape, tile, grid)
        count = Layout(columns.size, columns.tile, grid.size).capacity * grid.rows
        return cls(rows, columns, grid, (count, rows.size if grid.rows == 1 else rows.capacity))

    @classmethod
    def square(cls, layout: Layout, axes: Axes, grid_rows: int = 1) -> "Distribution":
        grid = Grid(axes, grid_rows, layout.parts // grid_rows)
        return cls.of((layout.size,) * 2, (layout.tile,) * 2, grid)

    @classmethod
    def blocks(cls, shape: Shape, grid: Grid, row_major: bool = True) -> "Distribution":
        """In blocks. A side that is split is padded as if all the devices split it."""
        height, width = (
            round_up(size, grid.size) // parts if parts > 1 else size
            for size, parts in zip(shape, (grid.rows, grid.columns), strict=True)
        )
        rows, columns = _dimensions(shape, (max(height, 1), max(width, 1)), grid)
        local_shape = (height, width) if row_major else (width, height)
        return cls(rows, columns, grid, local_shape, row_major, in_blocks=True)

    @property
    def shape(self) -> Shape:
        return self.rows.size, self.columns.size

    @property
    def T(self) -> "Distribution":
        """That of the transpose, in the same memory."""
        rows, columns, grid, row_major = self.columns, self.rows, self.grid.T, not self.row_major
        return Distribution(rows, columns, grid, self.local_shape, row_major, self.in_blocks)

    @property
    def has_whole_rows(self) -> bool:
        """Whether each device has whole rows, each of which is contiguous."""
        return self.row_major and self.grid.columns == 1

    def splits_like(self, other: "Distribution") -> bool:
        return self.rows.splits_like(other.rows) and self.columns.splits_like(other.columns)

    def resized(self, shape: Shape) -> "Distribution":
        """Blocks of another shape, on the same grid and in the same order."""
        return Distribution.blocks(shape, self.grid, self.row_major)

    def padded_to(self, local_shape: Shape) -> "Distribution":
        return dataclasses.replace(self, local_shape=local_shape)

    @property
    def in_rows(self) -> "Distribution":
        """Each device has a block of whole rows."""
        return Distribution.blocks(self.shape, self.grid.as_column)

    @property
    def in_columns(self) -> "Distribution":
        """Each device has a block of whole columns, each of which is contiguous."""
        return self.T.in_rows.T

    @property
    def replicated(self) -> "Distribution":
        """Each device has all the columns, each of which is contiguous."""
        return Distribution.blocks(self.shape, self.grid.alone, row_major=False)

    # The rest is for tiles in column-major order.

    @property
    def flat(self) -> Layout:
        """The same tiles of columns, dealt out to all the devices as if they formed one row."""
        return Layout(self.columns.size, self.columns.tile, self.grid.size)

    @property
    def flattened(self) -> "Distribution":
        """The same tiles on a grid of one row."""
        return Distribution.of(self.shape, (self.rows.tile, self.columns.tile), self.grid.as_row)

    @property
    def packed_shape(self) -> Shape:
        """That of a device's memory, read as whole columns. Most often its block has this shape."""
        (count, length), parts = self.local_shape, 1 if self.in_blocks else self.grid.rows
        return count // parts, length * parts


def _dimensions(shape: Shape, tile: Shape, grid: Grid) -> tuple[Dimension, Dimension]:
    rows = Dimension(shape[0], tile[0], grid.rows, grid.own_column)
    return rows, Dimension(shape[1], tile[1], grid.columns, grid.own_row)
