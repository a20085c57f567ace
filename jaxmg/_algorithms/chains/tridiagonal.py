"""Tries the methods for a tridiagonal system, from the fastest to the surest."""

import math

import jax.numpy as jnp
from jax import Array, lax

from jaxmg._algorithms.chains.pivoted import Rows, solve_by_pivoting
from jaxmg._algorithms.chains.refined import refine, solve_once
from jaxmg._algorithms.chains.relay import unless
from jaxmg._core.collectives import Axes, pmax
from jaxmg._core.numerics import largest_part
from jaxmg._core.scaling import Scaling, exponent, ldexp
from jaxmg._core.types import ArrayTuple, Pair
from jaxmg._kernels.dispatch import Spec, kernel, like

# With fewer rows on a device, they form one segment, and the relay is as fast as refinement.
_FEWEST_ROWS, _FEWEST_ROWS_ON_CPUS = 256, 1024
_TINY_SYSTEM = 64  # rows in all; not worth compiling a parallel pass for
_LONGEST_SEGMENT_ON_CPUS = 500  # eight of them stay in the cache


def solve_shared(b: Array, rows: Rows, native: bool, axes: Axes) -> ArrayTuple:
    """x and the status. Solves in parallel if that is beyond doubt, and otherwise as gtsv does."""

    def pivoted(*_: Array) -> ArrayTuple:
        return (solve_by_pivoting if native else _solve_scaled_up)(b, rows, axes)

    systems, size = rows.d.shape
    is_short = size < (_FEWEST_ROWS_ON_CPUS if native else _FEWEST_ROWS)
    parts = lax.axis_size(axes)
    if size == 1 or size * parts <= _TINY_SYSTEM or (is_short and parts == 1):
        return pivoted()
    longest = _LONGEST_SEGMENT_ON_CPUS if native else size
    length = size if is_short else min(math.isqrt(size), longest)
    success = jnp.zeros(systems, jnp.int32)
    x, ends, done = solve_once(b, rows, length, axes)

    def refined(x: Array, _: Array) -> ArrayTuple:
        x, converged = refine(x.mT, ends, b, rows, length, axes)
        return unless(converged, pivoted, x.mT, success)

    return unless(done, pivoted if is_short else refined, x.mT, success)


def _solve_scaled_up(b: Array, rows: Rows, axes: Axes) -> Pair:
    """The lax forms flush subnormal numbers to zero, so a tiny A or x is lifted clear of them."""
    sizes = jnp.stack([largest_part(x) for x in rows.diagonals()]).max(0)
    extremes = [sizes.max(1, keepdims=True), -sizes.min(1, keepdims=True), largest_part(b).max(1)]
    largest, least, of_b = jnp.split(exponent(pmax(jnp.concatenate(extremes, 1), axes)), [1, 2], 1)
    power = jnp.clip(-3 - largest, 0, -jnp.finfo(b.dtype).minexp)
    # As if b had been scaled with A. The least row stands for the smallest pivot.
    scaling = Scaling(power, largest + power, least + power)
    lift = jnp.maximum(scaling.power_for_vectors(of_b + power, b.dtype), 0)[:, None]
    scale = ldexp(jnp.ones(power.shape, sizes.dtype), power)
    lifted = ldexp(b, power[:, None] + lift), Rows(*(x * scale for x in rows))
    x, status = solve_by_pivoting(*lifted, axes)
    return ldexp(x, -lift), status


@kernel(results=lambda b, _: [like(b), Spec(b.shape[:1], jnp.int32)])
def solve_whole(b: Array, rows: Rows) -> ArrayTuple:
    """x and the status, of systems that one device holds whole. The native form is gtsv."""
    return solve_shared(b, rows, False, ())
