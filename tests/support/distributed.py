"""Deals out and collects a `DistMatrix` in NumPy, without the product's own redistribution."""

import jax
import numpy as np
from jax.sharding import PartitionSpec as P

from jaxmg._matrix.distribution import Distribution
from jaxmg._matrix.grid import Grid
from jaxmg._matrix.matrix import DistMatrix
from support.devices import per_device


def _owned(distribution):
    """For each device in order, the indices of its rows and of its columns."""
    grid = distribution.grid

    def of_part(dimension, part):
        return np.flatnonzero(np.arange(dimension.size) // dimension.tile % dimension.parts == part)

    for position in range(grid.size):
        order = "F" if grid.column_major else "C"
        row, column = np.unravel_index(position, (grid.rows, grid.columns), order)
        yield of_part(distribution.rows, row), of_part(distribution.columns, column)


def spread_out(a, distribution):
    """The local arrays of all devices, one after another, as `on_devices` takes them."""
    parts = np.zeros((distribution.grid.size, *distribution.local_shape), a.dtype)
    for local, (rows, columns) in zip(parts, _owned(distribution), strict=True):
        by_rows = local if distribution.row_major else local.T
        by_rows[: len(rows), : len(columns)] = a[np.ix_(rows, columns)]
    return DistMatrix(np.concatenate(parts), distribution)


def dealt(a, tiles, grid_shape):
    return spread_out(a, Distribution.of(a.shape, tiles, Grid(("x",), *grid_shape)))


def collected(matrix):
    """Undoes `spread_out`, and checks that the padding is still zero."""
    a = np.empty(matrix.shape, matrix.dtype)
    parts = np.split(np.array(matrix.values), matrix.grid.size)
    for local, (rows, columns) in zip(parts, _owned(matrix.distribution), strict=True):
        by_rows = local if matrix.distribution.row_major else local.T
        a[np.ix_(rows, columns)] = by_rows[: len(rows), : len(columns)]
        by_rows[: len(rows), : len(columns)] = 0
        assert not local.any(), "the padding is not zero"
    return a


def block_of_rows(local, shape, axes=("x",)):
    """Inside ``shard_map``, the matrix of which each device has these rows."""
    grid = Grid(axes, jax.lax.axis_size(axes), 1)
    return DistMatrix(local, Distribution.blocks(shape, grid))


def block_of_columns(local, shape, axes=("x",)):
    """Likewise for its columns, which are the rows of ``local``."""
    return block_of_rows(local, shape[::-1], axes).T


def on_devices(function, *matrices):
    """``function`` of dealt matrices, as a list. Its plain results must be alike on all devices."""
    devices = matrices[0].grid.size

    def whole(result):
        if isinstance(result, DistMatrix):
            return collected(result)
        first, *others = np.split(result, devices)
        np.testing.assert_array_equal(others, [first] * len(others))
        return first

    results = per_device(function, devices, P("x"), P("x"))(*matrices)
    return [whole(result) for result in jax.device_get(results)]
