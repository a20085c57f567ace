"""Deals out and collects a `DistMatrix` in NumPy, without the product's own redistribution."""

import jax
import numpy as np
from jax.sharding import PartitionSpec as P

from jaxmg._matrix.distribution import Distribution
from jaxmg._matrix.grid import Grid
from jaxmg._matrix.matrix import DistMatrix
from support.devices import per_device


def _owned(distribution):
    """For each device in turn, the indices of its rows and of its columns."""

    def of_part(dimension, part):
        return np.flatnonzero(np.arange(dimension.size) // dimension.tile % dimension.parts == part)

    for row, column in np.ndindex(distribution.grid.rows, distribution.grid.columns):
        yield of_part(distribution.rows, row), of_part(distribution.columns, column)


def dealt(a, tiles, grid_shape):
    """The local arrays of all devices, one after another, as `on_devices` takes them."""
    grid = Grid(("x",), *grid_shape)
    distribution = Distribution.of(a.shape, tiles, grid)
    count, length = distribution.packed_shape
    parts = np.zeros((grid.size, count * grid.rows, length // grid.rows), a.dtype)
    for local, (rows, columns) in zip(parts, _owned(distribution), strict=True):
        local[: len(columns), : len(rows)] = a[np.ix_(rows, columns)].T
    return DistMatrix(np.concatenate(parts), distribution)


def collected(matrix):
    """Undoes `dealt`, and checks that the padding is still zero."""
    a = np.empty((matrix.rows.size, matrix.columns.size), matrix.local.dtype)
    parts = np.split(np.array(matrix.local), matrix.grid.size)
    for local, (rows, columns) in zip(parts, _owned(matrix.distribution), strict=True):
        a[np.ix_(rows, columns)] = local[: len(columns), : len(rows)].T
        local[: len(columns), : len(rows)] = 0
        assert not local.any(), "the padding is not zero"
    return a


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
