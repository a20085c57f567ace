"""Passes over a device's part of a matrix, a strip of its array at a time.

For a long expression or a reduction of a whole shard, XLA's CPU compiler keeps several more shards.
A pass gets each strip with the global index of its lines: the rows of a row-major matrix, or else
the columns. Those are a column vector, so they broadcast with the strip.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from jaxmg._core.loops import over_strips, strip_width
from jaxmg._core.slicing import window, with_window
from jaxmg._matrix.matrix import DistMatrix

Pass = Callable[[Array, Array], Array]


def _strip(a: DistMatrix, start: Array, height: int) -> tuple[Array, Array]:
    lines = window(a.column_major.own_columns, (start,), (height,))
    return window(a.local, (start, 0), (height, a.local.shape[1])), lines[:, None]


def rewritten(a: DistMatrix, function: Callable[..., Array], *others: DistMatrix) -> DistMatrix:
    """``function(strip, lines, *strips)`` in the place of A. The others are distributed alike."""
    height = strip_width(len(a.local))

    def step(start: Array, fresh: Array, local: Array) -> Array:
        old, lines = _strip(a.of(local), start, height)
        new = function(old, lines, *(_strip(x, start, height)[0] for x in others))
        return with_window(local, (start, 0), jnp.where(fresh[:, None], new, old))

    return a.of(over_strips(len(a.local), height, step, a.local))


def written(a: DistMatrix, function: Pass, into: Array) -> Array:
    """``function(strip, lines)`` for all strips, in an array with as many lines."""
    height = strip_width(len(a.local))

    def step(start: Array, _: Array, array: Array) -> Array:
        return with_window(array, (start, 0), function(*_strip(a, start, height)))

    return over_strips(len(a.local), height, step, into)


def largest(a: DistMatrix, function: Pass, initial: Array) -> Array:
    """The elementwise maximum of ``function(strip, lines)`` over this device's strips."""
    height = strip_width(len(a.local))

    def step(start: Array, _: Array, found: Array) -> Array:
        return jnp.maximum(found, function(*_strip(a, start, height)))

    return over_strips(len(a.local), height, step, initial)
