"""An upper bound of the spectrum, from a few steps of Lanczos's method on random vectors."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmg._algorithms.subspace.operators import Operator
from jaxmg._algorithms.subspace.projected import eigh
from jaxmg._core.collectives import broadcast
from jaxmg._core.loops import count_up
from jaxmg._core.numerics import real_type, typical_rounding

_RUNS = 4
_MARGIN = 0.1  # of the width of the spectrum; it costs a filter 5% more steps


class Extent(NamedTuple):
    """The least and the greatest Ritz value, which lie within the spectrum."""

    low: Array
    high: Array

    @property
    def margin(self) -> Array:
        """The spectrum reaches no further than this above ``high``."""
        return _MARGIN * (self.high - self.low)


class _Runs(NamedTuple):
    previous: Array
    current: Array
    alpha: Array  # [step, run]
    beta: Array  # before each step; zero once a run has spanned an invariant subspace


def _steps(size: int) -> int:
    """So many that a run misses the margin only about once in 20 times, whatever the spectrum.

    A start holds about 1 / sqrt(N) of the highest eigenvector. After n steps, the Krylov space has
    a Chebyshev filter that raises this by about exp((2 n - 1) sqrt(margin)).
    """
    return math.ceil((math.log(32 * size**0.5) / _MARGIN**0.5 + 1) / 2)


def extent(operator: Operator, basis: Array, deflated: Array, seed: Array) -> Extent:
    """Of the operator outside the first ``deflated`` vectors of an orthonormal basis."""
    space, steps = operator.space, _steps(operator.space.size)

    def step(k: Array, runs: _Runs) -> _Runs:
        images = operator.times(runs.current)
        alpha = space.dots(runs.current, images)
        rest = images - alpha[:, None] * runs.current - runs.beta[k][:, None] * runs.previous
        rest = space.outside(basis, rest, deflated)
        beta = space.lengths(rest)
        goes_on = beta > typical_rounding(space.size, beta.dtype) * space.lengths(images)
        following = jnp.where(goes_on[:, None], rest / beta[:, None], 0)
        alpha = jnp.where((k == 0) | (runs.beta[k] > 0), alpha, runs.alpha[0])
        betas = runs.beta.at[k + 1].set(jnp.where(goes_on, beta, 0))
        return _Runs(runs.current, following, runs.alpha.at[k].set(alpha), betas)

    x = space.normalised(space.outside(basis, space.random(_RUNS, seed, basis.dtype), deflated))
    zeros = jnp.zeros((steps + 1, _RUNS), real_type(x))
    runs = count_up(steps, step, _Runs(x, x, zeros[1:], zeros))
    # The runs' tridiagonal matrices, one after another along a diagonal.
    below = jnp.diag(runs.beta[:-1].T.ravel()[1:], -1)
    matrix = jnp.diag(runs.alpha.T.ravel()) + below + below.T
    values = eigh(matrix)[0]
    return Extent(*broadcast((values[0], values[-1]), 0, space.axes))
