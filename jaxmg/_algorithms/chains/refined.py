"""Solves tridiagonal systems in parallel, and says whether to trust the result.

One pass is enough for a system with a clearly dominant diagonal. Any other is refined: each round
solves for the residual, which is found in twice the precision. If the rounds converge fast, x is
right to about its last digit, which no elimination in this precision can beat.

A singular system may converge too, if b is in its range. So a probe with a random right-hand side
is solved beside b. If the probe is huge or converges slowly, elimination may meet a zero pivot.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxmg._algorithms.chains import segments
from jaxmg._algorithms.chains.pivoted import Rows, solve_by_pivoting
from jaxmg._core.collectives import Axes, gather, position
from jaxmg._core.numerics import real_type
from jaxmg._core.types import ArrayTuple, Pair
from jaxmg._core.varying import while_loop

_LARGEST_CONTRACTION = 7 / 8  # then the condition of A, with its rows scaled, is at most 32
_MOST_ROUNDS = 7
_SLOWEST_RATE = 1 / 16  # of the probe; in a singular system, its second step is half its size
_LARGEST_PROBE = 1 / 64  # over eps. By rounding alone, a singular system's probe is about 1 / eps.
_SAFETY = 64  # an error is smoother than the probe's right-hand side, and may shrink more slowly


class _Iterate(NamedTuple):
    x: Array
    ends: Array
    change: Array  # of the last round
    rounds: Array
    converged: Array
    hopeless: Array


def solve_once(b: Array, rows: Rows, length: int, axes: Axes) -> ArrayTuple:
    """x and its ends as the kernels hold them, and whether one pass is enough for all systems."""
    x, ends, measures = _one_pass(b, rows, length, axes)
    contraction, size = jnp.split(gather(measures, axes).max(0), [1], 1)
    in_range = ((size > segments.least_safe(size)) | (size == 0)) & (size < jnp.inf)
    return x, ends, ((contraction <= _LARGEST_CONTRACTION) & in_range).all()


def refine(x: Array, ends: Array, b: Array, rows: Rows, length: int, axes: Axes) -> Pair:
    """A better x, and whether all the systems have converged."""

    def correct(now: _Iterate) -> _Iterate:
        r, dl, d, du = segments.outline_segments(now.x, now.ends, b, rows, length=length)
        steps = _solve_outlines(r, Rows(dl, d, du, rows.links), axes)
        x, progress = segments.correct_segments(now.x, now.ends, steps, b, rows, length=length)
        change, converged, hopeless = _judged(gather(progress, axes).max(0), now)
        return _Iterate(x, now.ends + steps, change, now.rounds + 1, converged, hopeless)

    start = _Iterate(
        x=jnp.pad(x, ((0, 0), (0, 1), (0, 0))),
        ends=jnp.pad(ends, ((0, 0), (0, 1), (0, 0))),
        change=jnp.ones(x.shape[:2], real_type(b)),
        rounds=jnp.int32(0),
        converged=jnp.bool(False),
        hopeless=jnp.bool(False),
    )
    last = while_loop(lambda now: ~(now.converged | now.hopeless), correct, start)
    return last.x[:, :-1], last.converged


def _one_pass(b: Array, rows: Rows, length: int, axes: Axes) -> ArrayTuple:
    """x, its ends and the measures of `fill_segments`."""
    nothing = b[:, :0].mT
    r, dl, d, du = segments.outline_segments(nothing, nothing, b, rows, length=length)
    ends = _solve_outlines(r, Rows(dl, d, du, rows.links), axes)
    x, measures = segments.fill_segments(ends, b, rows, length=length)
    return x, ends, measures


def _solve_outlines(r: Array, rows: Rows, axes: Axes) -> Array:
    """A device's outlines form one segment. The outline of that segment is sent to all devices."""
    systems, length, columns = r.shape
    if length > 2:
        x, ends, _ = _one_pass(r, rows, length, axes)
        return jnp.concatenate([ends[..., :1], x, ends[..., -1:]], -1)
    message = jnp.concatenate([jnp.stack([rows.dl, rows.d, rows.du], -1), r], -1)
    joined = gather(message, axes).swapaxes(0, 1).reshape(systems, -1, 3 + columns)
    whole = Rows(joined[..., 0], joined[..., 1], joined[..., 2], jnp.zeros_like(rows.links))
    x, _ = solve_by_pivoting(joined[..., 3:], whole, ())
    found = jnp.pad(x.mT, ((0, 0), (0, 0), (1, 1)))
    return lax.dynamic_slice_in_dim(found, 2 * position(axes), 4, axis=2)


def _judged(fields: Array, before: _Iterate) -> tuple[Array, Array, Array]:
    """The change of b's columns, whether all have converged, and whether to give up."""
    own, probe = (
        segments.Progress(*jnp.unstack(x, axis=-1)) for x in (fields[:, :-1], fields[:, -1:])
    )
    eps, probe_rate = jnp.finfo(fields.dtype).eps, probe.step / probe.size
    # What is left after a step is about that step times the rate of convergence.
    left = own.change * jnp.maximum(own.change / before.change, probe_rate)
    settled = (left <= eps) | (own.change <= 4 * eps)
    in_range = jnp.isfinite(own.change)
    in_range &= (own.size > segments.least_safe(fields)) | (own.change == 0)
    regular = (probe_rate <= _SLOWEST_RATE) | (before.rounds == 0)
    sound = (in_range & regular & (probe.size <= _LARGEST_PROBE / eps)).all()
    # In the first round the probe has no rate yet. Its size bounds a well-conditioned system's.
    likely_rate = _SAFETY * jnp.maximum(own.change, eps * probe.size)
    is_easy = (own.change * likely_rate <= eps) & (probe.size <= eps**-0.5)
    converged = sound & jnp.where(before.rounds > 0, settled, is_easy).all()
    return own.change.clip(max=1), converged, ~sound | (before.rounds + 1 == _MOST_ROUNDS)
