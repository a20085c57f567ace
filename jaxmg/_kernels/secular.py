"""Roots of the secular equation f(w) = 1 + sum_i weights_i / (poles_i - w) = 0."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmg._core.loops import tabulate
from jaxmg._core.slicing import fields_of, table_of
from jaxmg._core.types import Pair
from jaxmg._core.varying import while_loop
from jaxmg._kernels.dispatch import kernel, like

# After this many steps every other one bisects, which converges well within _MAX_STEPS.
_TRUSTED_STEPS = 16
_MAX_STEPS = 160


class _Search(NamedTuple):
    x: Array
    low: Array
    high: Array
    previous: Array  # g at the last step
    lumped: Array  # which of the two models is in use
    done: Array
    steps: Array


@kernel(results=lambda poles, weights, below, wanted: [like(below)] * 2)
def secular_roots(poles: Array, weights: Array, below: Array, wanted: Array) -> Pair:
    """The root next above each pole in ``below``, as its nearest pole plus an offset.

    All arguments have a row for each equation. Poles may repeat and be in any order; those of
    zero weight lie far above the rest. Where ``wanted`` is false the results mean nothing.
    """

    def of_strip(slots: Array) -> Array:
        return table_of(*_roots(poles, weights, below[:, slots], wanted[:, slots]))

    origin, offset = fields_of(tabulate(of_strip, below.shape[1]))
    return origin, offset


def _roots(poles: Array, weights: Array, below: Array, wanted: Array) -> Pair:
    poles, weights = poles[:, None], weights[:, None]
    total = weights.sum(-1)
    above = jnp.where((poles > below[..., None]) & (weights > 0), poles, jnp.inf).min(-1)
    is_last = jnp.isinf(above)
    gap = jnp.where(is_last, 2 * total, above - below)  # the last root is at most total above
    at_middle = 1 + (weights / (poles - below[..., None] - gap[..., None] / 2)).sum(-1)

    # Measure x from the nearer pole towards the other. Then g(x) = side * f rises through 0.
    from_below = is_last | (at_middle >= 0)
    origin = jnp.where(from_below, below, above)
    side = jnp.where(from_below, 1, -1).astype(poles.dtype)
    distances = side[..., None] * (poles - origin[..., None])
    own = jnp.where(distances == 0, weights, 0).sum(-1)
    eps = jnp.finfo(poles.dtype).eps

    def refine(search: _Search) -> _Search:
        x = search.x
        inverse = 1 / (distances - x[..., None])
        terms = weights * inverse
        behind, ahead, behind_slope, ahead_slope = (
            jnp.where(mask, summand, 0).sum(-1)
            for summand in (terms, terms * inverse)
            for mask in (distances < 0, distances > 0)
        )
        g = side + behind + ahead - own / x
        low, high = jnp.where(g < 0, x, search.low), jnp.where(g < 0, search.high, x)
        converged = jnp.abs(g) <= 8 * eps * (1 + ahead - behind + own / x)
        converged |= high - low <= 2 * eps * high

        # Model g as c - near / x + far / (gap - x). The slope of the poles behind the origin is
        # lumped into near, or else put into far; change over when progress is slow.
        slow = (jnp.sign(g) == jnp.sign(search.previous)) & (10 * abs(g) > abs(search.previous))
        lumped = search.lumped ^ slow
        near = own + jnp.where(lumped, behind_slope * x * x, 0)
        far = (ahead_slope + jnp.where(lumped, 0, behind_slope)) * (gap - x) * (gap - x)
        proposal = _root_of_model(g, x, gap, near, far)

        trusted = converged | (search.steps < _TRUSTED_STEPS) | (search.steps % 2 == 0)
        fallback = jnp.where(converged, x, jnp.sqrt(low) * jnp.sqrt(high))
        proposal = jnp.where(trusted & (low < proposal) & (proposal < high), proposal, fallback)
        x = jnp.where(search.done, x, proposal)
        return _Search(x, low, high, g, lumped, search.done | converged, search.steps + 1)

    lowest = own / (2 + 4 * total / gap)
    no = jnp.zeros_like(wanted)
    start = _Search(gap / 2, lowest, gap, jnp.zeros_like(gap), no, ~wanted, jnp.int32(0))
    end = while_loop(lambda s: ~s.done.all() & (s.steps < _MAX_STEPS), refine, start)
    return origin, jnp.where(end.done, side * end.x, jnp.nan)


def _root_of_model(g: Array, x: Array, gap: Array, near: Array, far: Array) -> Array:
    """The zero in (0, gap) of the model that equals g at x: a quadratic, solved stably."""
    rest = gap * (g + near / x) - far * (x / (gap - x))  # c * gap + far
    linear = rest + near
    root = jnp.hypot(rest - near, 2 * jnp.sqrt(near) * jnp.sqrt(far))
    part = jnp.where(linear > 0, 2 * near / (linear + root), (linear - root) / (2 * (rest - far)))
    return gap * part
