"""The distributed matrix."""

import dataclasses

import jax
import jax.numpy as jnp

from jaxmg._core.collectives import psum
from jaxmg._core.slicing import pad_to
from jaxmg._kernels.window import Window
from jaxmg._matrix.distribution import Dimension, Distribution
from jaxmg._matrix.grid import Grid


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class DistMatrix:
    """One device's part of a matrix, inside ``shard_map``. Its padding is zero.

    ``a[top:bottom, left:right]`` is the window on what this device has of that part of the matrix.
    """

    local: jax.Array  # a column to a row, which LAPACK calls column-major
    distribution: Distribution = dataclasses.field(metadata={"static": True})

    @classmethod
    def unpack(cls, packed: jax.Array, distribution: Distribution) -> "DistMatrix":
        """Undoes `packed`. Neither moves a number."""
        (count, length), parts = packed.shape, distribution.grid.rows
        return cls(packed.reshape(count * parts, length // parts), distribution)

    @property
    def packed(self) -> jax.Array:
        """The local memory in the shape of whole columns, so that it can replace a user's block."""
        (count, length), parts = self.local.shape, self.grid.rows
        return self.local.reshape(count // parts, length * parts)

    @property
    def rows(self) -> Dimension:
        return self.distribution.rows

    @property
    def columns(self) -> Dimension:
        return self.distribution.columns

    @property
    def grid(self) -> Grid:
        return self.distribution.grid

    @property
    def own_rows(self) -> jax.Array:
        """The global index of each local row."""
        return self.rows.own(self.local.shape[1])

    @property
    def own_columns(self) -> jax.Array:
        return self.columns.own(len(self.local))

    def __getitem__(self, key: tuple[slice, slice]) -> Window:
        rows, columns = key
        return Window(self.local)[
            self.rows.span(rows.start, rows.stop), self.columns.span(columns.start, columns.stop)
        ]

    def of(self, local: jax.Array) -> "DistMatrix":
        """A matrix that is distributed alike."""
        return DistMatrix(local, self.distribution)

    def leading(self, size: int) -> "DistMatrix":
        """The first ``size`` rows and columns, for windows and tiles. The padding is not zero."""
        square = Distribution.of((size, size), (self.rows.tile, self.columns.tile), self.grid)
        return DistMatrix(self.local[:, : square.packed_shape[1] // self.grid.rows], square)

    def with_columns(self, count: int) -> "DistMatrix":
        """The first ``count`` columns, with zeros after the present ones."""
        tiles = self.rows.tile, self.columns.tile
        resized = Distribution.of((self.rows.size, count), tiles, self.grid)
        shape = resized.flat.capacity * self.grid.rows, self.local.shape[1]
        local = pad_to(self.local[: shape[0]], shape)
        is_real = resized.columns.own(len(local)) < min(count, self.columns.size)
        return DistMatrix(jnp.where(is_real[:, None], local, 0), resized)

    def own_diagonal(self) -> jax.Array:
        """The diagonal entry of each local column, or zero if another device has it."""
        row = self.own_columns
        if self.grid.rows > 1:
            row = jnp.where(self.rows.owns(row), self.rows.to_local(row), self.local.shape[1])
        found = jnp.take_along_axis(self.local, row[:, None], 1, mode="clip")[:, 0]
        return jnp.where(row < self.local.shape[1], found, 0)

    def diagonal(self) -> jax.Array:
        """On every device."""
        if self.grid.size == 1:
            return jnp.diag(self.local)[: self.columns.size]
        return self.columns.whole(psum(self.own_diagonal(), self.grid.own_column)[None])[0]
