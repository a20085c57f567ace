"""Iterative refinement of a solve in low precision, as in LAPACK's dsgesv."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmg._blas.gemv import gemv
from jaxmg._checks import residuals
from jaxmg._checks.fingerprint import Fingerprint
from jaxmg._core.collectives import pmax
from jaxmg._core.numerics import largest_part, typical_rounding
from jaxmg._core.probes import probes
from jaxmg._core.progress import stage
from jaxmg._core.scaling import exponent, ldexp
from jaxmg._core.types import Pair
from jaxmg._core.varying import while_loop
from jaxmg._matrix import DistMatrix

_MOST_STEPS = 30
_PROBES = 3
_SLOWEST_GAIN = 0.5  # of the residual in a step; refinement that gains less has failed


class _Iterate(NamedTuple):
    x: Array
    r: Array
    excess: Array  # the worst residual over its limit
    steps: Array


@stage("refinement")
def refine(
    a: DistMatrix, of_a: Fingerprint, b: Array, solve: Callable[[Array], Array], may_start: Array
) -> Pair:
    """x with A x = b for replicated rows b, and whether the residual is at rounding level.

    That must hold in the norm and in each row, or one huge entry would excuse all the other rows.
    ``solve`` solves with A times the fingerprint's scale, for vectors of O(1).
    """
    size, limits = a.rows.size, jnp.finfo(a.dtype)
    weights = jnp.concatenate([jnp.ones((1, size)), probes(size, _PROBES)]).astype(limits.dtype)
    root, of_b = jnp.sqrt(of_a.scale), _exponents(b)
    b = ldexp(b, -of_b)
    # A probe shows under 1 / s of a row's terms about once in s, and every row must pass.
    worst_shortfall = b.size ** (1 / _PROBES)

    def step(state: _Iterate) -> _Iterate:
        of_r = _exponents(state.r)
        x = state.x + ldexp(solve(ldexp(state.r, -of_r)), of_r)
        # With scattered signs, a product shows the size of the terms in each row. Half of the scale
        # goes to each side, so that no product leaves the range.
        weighted = (weights[:, None] * x).reshape(-1, size)
        products = (gemv(a, weighted * root) * root).reshape(-1, *x.shape)
        r, terms = b - products[0], largest_part(products).max(0)
        in_all = limits.eps * of_a.norm * residuals.norms(x) + limits.tiny
        in_rows = typical_rounding(size, a.dtype) * worst_shortfall * terms + limits.tiny
        excess = residuals.excess_of(residuals.norms(r), in_all)
        of_rows = residuals.excess_of(largest_part(r), in_rows)
        excess = pmax(jnp.maximum(excess, of_rows), a.grid.axes)
        has_stalled = (excess > _SLOWEST_GAIN * state.excess) | jnp.isinf(excess)
        return _Iterate(x, r, excess, jnp.where(has_stalled, _MOST_STEPS, state.steps + 1))

    steps = jnp.where(may_start, 0, _MOST_STEPS).astype(jnp.int32)
    first = _Iterate(jnp.zeros_like(b), b, jnp.full_like(root, jnp.inf), steps)
    last = while_loop(lambda state: (state.steps < _MOST_STEPS) & (state.excess > 1), step, first)
    x = ldexp(last.x, of_b - of_a.largest_exponent)
    return x, (last.excess <= 1) & jnp.isfinite(x).all()


def _exponents(vectors: Array) -> Array:
    return exponent(largest_part(vectors).max(1, keepdims=True))
