"""The kernels that correct a solution of tridiagonal systems, in all their segments at once.

The inner unknowns of a segment appear nowhere else. Eliminating them leaves its *outline*: its
first and last row, in the first and last unknowns of the segments. Together the outlines are a
tridiagonal system again. There is no pivoting, so scaling rows or columns changes nothing.

Both kernels work on the residual of x, which is [system, column, row]. If x has one column more
than b, that is the *probe*: its right-hand side is the diagonal times noise. ``ends`` and ``steps``
hold the outer unknowns of x and of its correction, between those of the two neighbouring devices.
A segment has ``length`` rows, but a system's last takes the remainder too.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxmg._chains.pivoted import Rows, sum_of_parts
from jaxmg._kernels.dispatch import Spec, kernel
from jaxmg._numerics import real_type


class Progress(NamedTuple):
    """The largest of each, over the rows, for a step s that corrects x with the residual r."""

    change: jax.Array  # (|r| + |A| |s|) / (|b| + |A| |x + s|); Inf if out of the safe range
    step: jax.Array  # |s|
    size: jax.Array  # |x + s|


def _results_of_outline(x: jax.Array, *_: Any, length: int) -> list[Spec]:
    systems, columns, size = x.shape
    shape = systems, size // length * 2
    return [Spec((*shape, columns), x.dtype), *[Spec(shape, x.dtype)] * 3]


@kernel(results=_results_of_outline, attributes=("length",))
def outline_segments(
    x: jax.Array, ends: jax.Array, b: jax.Array, rows: Rows, *, length: int
) -> tuple[jax.Array, ...]:
    """The right-hand sides and the three diagonals of the outlines."""

    def outline(dl: jax.Array, d: jax.Array, du: jax.Array, r: jax.Array) -> tuple:
        # The first row is corner x[0] + reach x[i]; row i is spike x[0] + pivot x[i] + du x[i + 1].
        def eliminate(carried: tuple, following: tuple) -> tuple[tuple, None]:
            (corner, reach, first, spike, pivot, last), (du, dl, d, r) = carried, following
            up, down = reach / pivot, dl / pivot
            top = corner - up * spike, -up * du, first - up * last
            return (*top, -down * spike, d - down * du, r - down * last), None

        start, following = (d[0], du[0], r[0], dl[1], d[1], r[1]), (du[1:-1], dl[2:], d[2:], r[2:])
        corner, reach, first, spike, pivot, last = lax.scan(eliminate, start, following)[0]
        pairs = (first, last), (dl[0], spike), (corner, pivot), (reach, du[-1])
        return tuple(map(jnp.stack, pairs))

    diagonals, b = _along_rows(x, b, rows)
    r, *diagonals = _by_segment(outline, length, (*diagonals, _residual(b, diagonals, x, ends)))
    return r.mT, *(diagonal[:, 0] for diagonal in diagonals)


@kernel(
    updates=1,
    results=lambda x, *_, length: [Spec((*x.shape[:2], 3), real_type(x))],
    attributes=("length",),
)
def correct_segments(
    x: jax.Array, ends: jax.Array, steps: jax.Array, b: jax.Array, rows: Rows, *, length: int
) -> tuple[jax.Array, jax.Array]:
    """The corrected x, and the fields of each column's `Progress`."""

    def thomas(dl: jax.Array, d: jax.Array, du: jax.Array, r: jax.Array, outer: jax.Array) -> tuple:
        def forward(above: tuple, row: tuple) -> tuple[tuple, tuple]:
            dl, d, du, r = row
            pivot = d - dl * above[0]
            return ((du / pivot, (r - dl * above[1]) / pivot),) * 2

        inner = dl[1:-1], d[1:-1], du[1:-1], r[1:-1]
        _, upper = lax.scan(forward, (jnp.zeros_like(d[0]), outer[0]), inner)
        _, step = lax.scan(lambda s, u: (u[1] - u[0] * s,) * 2, outer[1], upper, reverse=True)
        return (jnp.concatenate([outer[:1], step, outer[1:]]),)

    diagonals, b = _along_rows(x, b, rows)
    r = _residual(b, diagonals, x, ends)
    (step,) = _by_segment(thomas, length, (*diagonals, r), steps[..., 1:-1])
    x, ends = x + step, ends + steps

    def bound(first: jax.Array, v: jax.Array, ends: jax.Array) -> jax.Array:
        pairs = zip(diagonals, _shifted(v, ends), strict=True)
        return sum((sum_of_parts(a) * sum_of_parts(v) for a, v in pairs), sum_of_parts(first))

    limits, row = jnp.finfo(x.dtype), sum(map(sum_of_parts, diagonals))
    moved, terms, least = bound(r, step, steps), bound(b, x, ends), least_safe(x)
    in_range = (row > least) & (row < 1 / least) & (moved + terms < jnp.inf)
    change = jnp.where(in_range, moved / (terms + limits.tiny / limits.eps * (1 + row)), jnp.inf)
    return x, jnp.stack([v.max(-1) for v in (change, sum_of_parts(step), sum_of_parts(x))], -1)


def least_safe(x: jax.Array) -> float:
    """If rows and solution are above this, what underflows is below the solution's last digit."""
    return float(jnp.finfo(x.dtype).tiny) ** (1 / 3)


def _along_rows(x: jax.Array, b: jax.Array, rows: Rows) -> tuple[list[jax.Array], jax.Array]:
    """The diagonals and all the right-hand sides, with the axes of x."""
    diagonals, b = [diagonal[:, None] for diagonal in rows.diagonals()], b.mT
    if b.shape != x.shape:
        b = jnp.concatenate([b, diagonals[1] * _noise(x.shape[-1]).astype(x.dtype)], 1)
    return diagonals, b


def _noise(count: int) -> jax.Array:
    """A hash of each row's number, in [-1, 1]."""
    bits = jnp.arange(1, count + 1, dtype=jnp.uint32) * jnp.uint32(0x9E3779B1)
    bits = (bits ^ (bits >> 15)) * jnp.uint32(0x85EBCA6B)
    return lax.bitcast_convert_type(bits, jnp.int32).astype(jnp.float32) * 2.0**-31


def _shifted(x: jax.Array, ends: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """x[i - 1], x[i] and x[i + 1]."""
    longer = jnp.concatenate([ends[..., :1], x, ends[..., -1:]], -1)
    return longer[..., :-2], x, longer[..., 2:]


def _residual(b: jax.Array, diagonals: list[jax.Array], x: jax.Array, ends: jax.Array) -> jax.Array:
    """b - A x, as if in twice the precision."""
    pairs = list(zip(diagonals, _shifted(x, ends), strict=True))
    if not jnp.iscomplexobj(b):
        return _less_products(b, pairs)
    real = [pair for a, v in pairs for pair in ((a.real, v.real), (-a.imag, v.imag))]
    imag = [pair for a, v in pairs for pair in ((a.real, v.imag), (a.imag, v.real))]
    return lax.complex(_less_products(b.real, real), _less_products(b.imag, imag))


def _less_products(total: jax.Array, pairs: list[tuple[jax.Array, jax.Array]]) -> jax.Array:
    """Products of halves are exact, fused or not, and Knuth's two-sum keeps what a sum loses."""
    limits, error = jnp.finfo(total.dtype), jnp.zeros_like(total)
    for pair in pairs:
        a, x = (lax.reduce_precision(v, limits.nexp, (limits.nmant - 1) // 2) for v in pair)
        a_low, x_low = pair[0] - a, pair[1] - x
        for term in (a * x, a * x_low, a_low * x):
            rest = total - term
            taken = total - rest
            total, error = rest, error + ((total - (rest + taken)) + (taken - term))
        error -= a_low * x_low
    return total + error


def _by_segment(
    function: Callable[..., tuple], length: int, arrays: tuple, *outer: jax.Array
) -> list[jax.Array]:
    """Applies it to arrays [row, ..., segment], and joins the segments of its results.

    The ``outer`` arrays have two entries to a segment.
    """
    count = arrays[0].shape[-1] // length - 1  # of those before the last
    cut = [jnp.split(x, [count * length], -1) for x in arrays]
    cut += [jnp.split(x, [count * 2], -1) for x in outer]

    def apply(parts: tuple, count: int) -> list[jax.Array]:
        found = function(*(jnp.moveaxis(x.reshape(*x.shape[:-1], count, -1), -1, 0) for x in parts))
        return [lax.collapse(jnp.moveaxis(x, 0, -1), -2) for x in found]

    groups = zip(zip(*cut, strict=True), (count, 1), strict=True)
    results = [apply(parts, count) for parts, count in groups if count]
    return [jnp.concatenate(parts, -1) for parts in zip(*results, strict=True)]
