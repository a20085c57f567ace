"""Screens a matrix for QR, and scales each of its columns by a power of two.

That changes no digit of a result, and makes all the limits of verification hold column by column.
"""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxmg._checks.fingerprint import own_probes
from jaxmg._core.collectives import pmax, psum
from jaxmg._core.loops import over_strips, strip_width
from jaxmg._core.numerics import abs_squared, matmul
from jaxmg._core.probes import PROBES
from jaxmg._core.scaling import exponents_of, ldexp
from jaxmg._core.slicing import window, with_window
from jaxmg._core.status import Status, flag
from jaxmg._kernels.moves import zeros_after
from jaxmg._matrix import DistMatrix, Distribution, Shape


class ScaledColumns(NamedTuple):
    matrix: DistMatrix  # A diag(2^power), with entries of O(1); zero unless A is finite
    given: Distribution  # that of A
    status: Array
    power: Array  # for each column
    norms: Array  # of the scaled columns
    images: Array  # the local rows of the scaled matrix times the probes


class _Pass(NamedTuple):
    out: Array
    squares: Array
    images: Array


def scale_columns(a: DistMatrix, local_shape: Shape | None) -> ScaledColumns:
    """Of a row-major matrix, into a new array of that shape, or else in place."""
    (count, width), limits, rows = a.local.shape, jnp.finfo(a.dtype), a.local
    height, p = strip_width(count), own_probes(a.columns, width, a.dtype)

    def strip_at(rows: Array, start: Array) -> Array:
        return window(rows, (start, 0), (height, width))

    def find_largest(start: Array, _: Array, largest: Array) -> Array:
        return jnp.maximum(largest, exponents_of(strip_at(rows, start)).max(0))

    least = jnp.full(width, limits.minexp - 1, jnp.int32)
    own_largest = over_strips(count, height, find_largest, least)
    largest = pmax(a.columns.placed((own_largest - least)[None])[0], a.grid.axes) + least[0]
    status = flag((largest == limits.maxexp).any(), Status.NON_FINITE)
    own_power = -a.for_columns(largest)

    def scale(start: Array, fresh: Array, state: _Pass) -> _Pass:
        strip = strip_at(rows if local_shape else state.out, start)
        is_done = ~fresh[:, None] & (local_shape is None)
        strip = jnp.where(status == 0, jnp.where(is_done, strip, ldexp(strip, own_power)), 0)
        out = with_window(state.out, (start, 0), strip)
        strip = strip_at(out, start)  # read again, or XLA would copy the array that it came from
        squares = state.squares + jnp.where(fresh[:, None], abs_squared(strip), 0).sum(0)
        return _Pass(out, squares, with_window(state.images, (start, 0), matmul(strip, p.T)))

    ready = status.astype(a.dtype)
    out = zeros_after(local_shape, ready) if local_shape else rows
    first = _Pass(out, jnp.zeros(width, limits.dtype), zeros_after((count, PROBES), ready))
    out, squares, images = over_strips(count, height, scale, first)
    norms = jnp.sqrt(psum(a.columns.placed(squares[None])[0], a.grid.axes))
    images = psum(images.conj() if a.is_conjugated else images, a.grid.own_row)
    matrix = dataclasses.replace(a, local=out)
    return ScaledColumns(matrix, a.distribution, status, -largest, norms, images)


def powers_for_columns(a: DistMatrix, of_rows: Array | None = None) -> Array:
    """Those that make each column of diag(2^of_rows) A O(1).

    A derivative has the square of any scale, so it needs this even where the result does not.
    """
    heights, lowest = _heights(a, 0 if of_rows is None else a.for_rows(of_rows))
    largest = pmax(a.columns.placed(heights.max(a.row_axis, initial=0)[None])[0], a.grid.axes)
    return jnp.where(largest > 0, -(largest + lowest), 0)


def largest_exponent(a: DistMatrix) -> Array:
    """Of the entries, or 0 if all are zero."""
    heights, lowest = _heights(a, 0)
    largest = pmax(heights.max(initial=0), a.grid.axes)
    return jnp.where(largest > 0, largest + lowest, 0)


def _heights(a: DistMatrix, shift: Array | int) -> tuple[Array, int]:
    """The exponent of each entry plus ``shift``, above a lowest one that only zeros have."""
    values, lowest = lax.stop_gradient(a.local), 2 * jnp.finfo(a.dtype).minexp
    exponents = exponents_of(values)
    is_zero = ldexp(values, -exponents) == 0  # a plain test would miss subnormals
    return jnp.where(is_zero, 0, exponents + shift - lowest), lowest
