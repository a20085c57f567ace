"""The kernels that solve tridiagonal systems in all their segments at once.

The inner unknowns of a segment appear nowhere else. Eliminating them leaves its *outline*: its
first and last row, in the first and last unknowns of the segments. Together the outlines are a
tridiagonal system again. There is no pivoting, so scaling rows or columns changes nothing.

A segment has ``length`` rows, but a system's last takes the remainder too. x is [system, column,
row]. If it has one column more than b, that is the *probe*, whose right-hand side is the diagonal
times noise. ``ends`` and ``steps`` hold the segments' outer unknowns, of x and of a correction,
between those of the two neighbouring devices.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxmg._algorithms.chains.pivoted import Rows, sum_of_parts
from jaxmg._algorithms.chains.residual import residual, shifted
from jaxmg._core.numerics import real_type
from jaxmg._core.slicing import indices
from jaxmg._core.types import Arrays, ArrayTuple, Pair
from jaxmg._kernels.dispatch import Spec, kernel


class Progress(NamedTuple):
    """Maxima over the rows, for a step s that corrects an x whose residual is r.

    NaN counts as Inf, and so does the change of a row that is out of the safe range.
    """

    change: Array  # (|r| + |A| |s|) / (|b| + |A| |x + s|); 0 for the probe
    step: Array  # |s|
    size: Array  # |x + s|


def _results_of_outline(x: Array, _: object, b: Array, __: Rows, length: int) -> list[Spec]:
    shape = len(b), b.shape[1] // length * 2
    return [Spec((*shape, x.shape[1]), x.dtype), *[Spec(shape, x.dtype)] * 3]


@kernel(results=_results_of_outline, attributes=("length",))
def outline_segments(x: Array, ends: Array, b: Array, rows: Rows, *, length: int) -> ArrayTuple:
    """The outlines' right-hand sides and three diagonals, for the residual of x.

    If x and ``ends`` have no rows, x counts as zero.
    """

    def outline(dl: Array, d: Array, du: Array, r: Array) -> ArrayTuple:
        # The first row is corner x[0] + reach x[i]; row i is spike x[0] + pivot x[i] + du x[i + 1].
        def eliminate(carried: ArrayTuple, row: ArrayTuple) -> tuple[ArrayTuple, None]:
            (corner, reach, first, spike, pivot, last), (du, dl, d, r) = carried, row
            up, down = reach / pivot, dl / pivot
            top = corner - up * spike, -up * du, first - up * last
            return (*top, -down * spike, d - down * du, r - down * last), None

        start: ArrayTuple = d[0], du[0], r[0], dl[1], d[1], r[1]
        later_rows = du[1:-1], dl[2:], d[2:], r[2:]
        (corner, reach, first, spike, pivot, last), _ = lax.scan(eliminate, start, later_rows)
        pairs = (first, last), (dl[0], spike), (corner, pivot), (reach, du[-1])
        return tuple(map(jnp.stack, pairs))

    diagonals, b = _along_rows(x, b, rows)
    r = residual(b, diagonals, x, ends) if x.size else b
    r, *diagonals = _by_segment(outline, length, (*diagonals, r))
    return r.mT, *(diagonal[:, 0] for diagonal in diagonals)


def _results_of_filling(_: Array, b: Array, __: Rows, length: int) -> list[Spec]:
    systems, size, columns = b.shape
    return [Spec((systems, columns, size), b.dtype), Spec((systems, 1 + columns), real_type(b))]


@kernel(results=_results_of_filling, attributes=("length",))
def fill_segments(ends: Array, b: Array, rows: Rows, *, length: int) -> Pair:
    """x, and each system's measures: its contraction, then the largest |x| of each column.

    The contraction bounds the norm of J^2, where J is |A| without its diagonal, over its diagonal.
    It is Inf unless every row is diagonally dominant and in the safe range.
    """
    (dl, d, du), b = _along_rows(ends, b, rows)
    (x,) = _by_segment(_thomas, length, (dl, d, du, b), ends[..., 1:-1])
    dl, d, du = sum_of_parts(dl), jnp.maximum(jnp.abs(d.real), jnp.abs(d.imag)), sum_of_parts(du)
    coupling = jnp.where((dl + du <= d) & _is_safe(d), (dl + du) / d, jnp.nan)
    before, _, after = shifted(coupling, jnp.ones_like(coupling[..., :1]))
    contraction = _largest((dl * before + du * after) / d + 0 * coupling)
    return x, jnp.concatenate([contraction, _largest(sum_of_parts(x))], 1)


def _shape_of_progress(x: Array, *_: object, length: int) -> list[Spec]:
    return [Spec((*x.shape[:2], len(Progress._fields)), real_type(x))]


@kernel(updates=1, results=_shape_of_progress, attributes=("length",))
def correct_segments(
    x: Array, ends: Array, steps: Array, b: Array, rows: Rows, *, length: int
) -> Pair:
    """The corrected x, and the fields of each column's `Progress`."""
    is_probe = (indices(x.shape[1]) == b.shape[2])[:, None]
    diagonals, b = _along_rows(x, b, rows)
    r = residual(b, diagonals, x, ends)
    (step,) = _by_segment(_thomas, length, (*diagonals, r), steps[..., 1:-1])
    x, ends = x + step, ends + steps

    def bound(first: Array, v: Array, ends: Array) -> Array:
        pairs = zip(diagonals, shifted(v, ends), strict=True)
        return sum((sum_of_parts(a) * sum_of_parts(v) for a, v in pairs), sum_of_parts(first))

    limits, row = jnp.finfo(x.dtype), sum(map(sum_of_parts, diagonals), jnp.zeros((), real_type(x)))
    terms = bound(b, x, ends) + limits.tiny / limits.eps * (1 + row)
    change = bound(r, step, steps) / jnp.where(_is_safe(row) & (terms < jnp.inf), terms, jnp.nan)
    fields = jnp.where(is_probe, 0, change), sum_of_parts(step), sum_of_parts(x)
    return x, jnp.stack([*map(_largest, fields)], -1)


def _thomas(dl: Array, d: Array, du: Array, b: Array, ends: Array) -> Arrays:
    """A segment's unknowns from the two at its ends, by the Thomas algorithm."""

    def forward(above: Pair, row: ArrayTuple) -> tuple[Pair, Pair]:
        (du_above, b_above), (dl, d, du, b) = above, row
        pivot = d - dl * du_above
        scaled_row = du / pivot, (b - dl * b_above) / pivot
        return scaled_row, scaled_row

    def backward(x_below: Array, scaled_row: Pair) -> Pair:
        du, b = scaled_row
        x = b - du * x_below
        return x, x

    inner = dl[1:-1], d[1:-1], du[1:-1], b[1:-1]
    _, upper = lax.scan(forward, (jnp.zeros_like(d[0]), ends[0]), inner)
    _, x = lax.scan(backward, ends[1], upper, reverse=True)
    return [jnp.concatenate([ends[:1], x, ends[1:]])]


def _largest(values: Array) -> Array:
    return jnp.where(jnp.isnan(values), jnp.inf, values).max(-1)


def _is_safe(size: Array) -> Array:
    return (size > least_safe(size)) & (size < 1 / least_safe(size))


def least_safe(x: Array) -> float:
    """If the rows and the solution exceed this, underflow stays below the solution's last digit."""
    return float(jnp.finfo(x.dtype).tiny) ** (1 / 3)


def _along_rows(x: Array, b: Array, rows: Rows) -> tuple[list[Array], Array]:
    """The diagonals and all the right-hand sides, with the axes of x."""
    diagonals, b = [diagonal[:, None] for diagonal in rows.diagonals()], b.mT
    if b.shape[1] < x.shape[1]:
        b = jnp.concatenate([b, diagonals[1] * _noise(b.shape[-1]).astype(x.dtype)], 1)
    return diagonals, b


def _noise(count: int) -> Array:
    """A hash of each row's number, in [-1, 1]."""
    bits = jnp.arange(1, count + 1, dtype=jnp.uint32) * jnp.uint32(0x9E3779B1)
    bits = (bits ^ (bits >> 15)) * jnp.uint32(0x85EBCA6B)
    return lax.bitcast_convert_type(bits, jnp.int32).astype(jnp.float32) * 2.0**-31


def _by_segment(
    function: Callable[..., Arrays], length: int, arrays: Arrays, *outer: Array
) -> list[Array]:
    """Applies ``function`` to arrays [row, ..., segment], and joins the segments of its results.

    The ``outer`` arrays have two entries to a segment.
    """
    count = arrays[0].shape[-1] // length - 1  # of the segments before the last, which is longer
    cut = [jnp.split(x, [count * length], -1) for x in arrays]
    cut += [jnp.split(x, [count * 2], -1) for x in outer]

    def apply(parts: ArrayTuple, count: int) -> list[Array]:
        found = function(*(jnp.moveaxis(x.reshape(*x.shape[:-1], count, -1), -1, 0) for x in parts))
        return [lax.collapse(jnp.moveaxis(x, 0, -1), -2) for x in found]

    groups = zip(zip(*cut, strict=True), (count, 1), strict=True)
    results = [apply(parts, count) for parts, count in groups if count]
    return [jnp.concatenate(parts, -1) for parts in zip(*results, strict=True)]
