"""Solves with a shifted operator outside the wanted pairs, which their derivatives need."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmg._algorithms.subspace.blocks import even_strip
from jaxmg._algorithms.subspace.operators import Operator
from jaxmg._core.loops import over_strips
from jaxmg._core.progress import stage
from jaxmg._core.scaling import ldexp
from jaxmg._core.slicing import window, with_window
from jaxmg._core.varying import while_loop


class _Descent(NamedTuple):
    x: Array
    residual: Array
    direction: Array
    squares: Array  # of the residuals' norms; NaN once a system has failed
    steps: Array


@stage("solve in the discarded space")
def solve_outside(
    operator: Operator, basis: Array, shifts: Array, b: Array, strip: int, most_steps: int
) -> Array:
    """Each x_j outside the basis with P (H - shift_j) x_j = P b_j, where P projects on that space.

    The basis holds the lowest eigenvectors and the shifts are their values. So each system is
    positive definite, and conjugate gradients solve it. A solution that is not found is NaN.
    """
    strip, powers = even_strip(len(b), strip), operator.space.exponents(b)

    def solve_strip(start: Array, fresh: Array, block: Array) -> Array:
        old = window(block, (start, 0), (strip, block.shape[1]))
        given, own_shifts = jnp.where(fresh[:, None], old, 0), window(shifts, (start,), (strip,))
        new = _conjugate_gradients(operator, basis, own_shifts[:, None], given, most_steps)
        return with_window(block, (start, 0), jnp.where(fresh[:, None], new, old))

    return ldexp(over_strips(len(b), strip, solve_strip, ldexp(b, -powers)), powers)


def _conjugate_gradients(
    operator: Operator, basis: Array, shifts: Array, b: Array, most_steps: int
) -> Array:
    space = operator.space
    b = space.outside(basis, space.outside(basis, b))  # twice, as most of it may lie inside
    first = space.dots(b, b)
    enough = first * float(jnp.finfo(b.dtype).eps) ** (5 / 3)

    def goes_on(state: _Descent) -> Array:
        return (state.squares > enough).any() & (state.steps < most_steps)

    def step(state: _Descent) -> _Descent:
        x, residual, direction, squares, steps = state
        is_active = squares > enough
        images = operator.times(direction) - shifts * direction
        curvatures = space.dots(direction, images)
        lengths = jnp.where(curvatures > 0, squares / curvatures, jnp.nan)
        lengths = jnp.where(is_active, lengths, 0)[:, None]
        residual = operator.deflated(basis, residual - lengths * images)
        following = jnp.where(is_active, space.dots(residual, residual), squares)
        turned = residual + jnp.where(is_active, following / squares, 0)[:, None] * direction
        return _Descent(x + lengths * direction, residual, turned, following, steps + 1)

    found = while_loop(goes_on, step, _Descent(jnp.zeros_like(b), b, b, first, jnp.int32(0)))
    return jnp.where((found.squares <= enough)[:, None], space.outside(basis, found.x), jnp.nan)
