"""The unitary polar factor of a square matrix, by QDWH.

That is Halley's iteration with dynamic weights (Nakatsukasa, Bai and Gygi, SIAM J. Matrix Anal.
Appl. 31, 2010): X <- X (a + b X^H X) (1 + c X^H X)^-1, which takes singular values in [l, 1] to 1
in at most six steps. As in `qr`, the stored matrix is S = X^H.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmg._algorithms.cholesky import potrf
from jaxmg._algorithms.qr import geqrf, orgqr
from jaxmg._algorithms.randomize import derandomized, randomized
from jaxmg._blas.gemm import own_terms
from jaxmg._blas.gemv import lower_times
from jaxmg._blas.herk import herk
from jaxmg._blas.trsm import trsm, trsv
from jaxmg._checks.screen import Scaled
from jaxmg._core.collectives import pmax, psum
from jaxmg._core.integers import ceil_div, round_up
from jaxmg._core.loops import usually_once
from jaxmg._core.numerics import abs_squared, adjoint, typical_rounding
from jaxmg._core.probes import probed_norm, probes
from jaxmg._core.progress import stage
from jaxmg._core.slicing import indices
from jaxmg._core.varying import while_loop
from jaxmg._kernels.dense import Triangle
from jaxmg._kernels.moves import zeros_after
from jaxmg._kernels.products import add_product
from jaxmg._kernels.window import Window
from jaxmg._matrix import DistMatrix, Distribution
from jaxmg._matrix.panels import over_fetched, over_fetched_tiles
from jaxmg._matrix.redistribute import redistribute

# A step with Cholesky takes the weights of no smaller l. That keeps c below 100, and 1 + c bounds
# the condition number of what it factors.
_LEAST_FOR_CHOLESKY = 0.05
_NEEDS_QR_BELOW = 0.01  # from there on, those weights take no more steps than the best ones
# From l = eps^2, three steps bring l above that, and four more converge. Two are spare, for a
# smallest singular value that was taken to be ten times what it is.
_MOST_QR_STEPS, _CHOLESKY_STEPS = 3, 6
# Rounding moves a singular value as small as itself anywhere, so also far below its estimate: by a
# factor of t with a chance of about 1 / t. Each further step triples it, and 3^36 is 1e17.
_MOST_ROUNDS = 7  # of _CHOLESKY_STEPS
_POWER_STEPS, _MARGIN_ABOVE, _MARGIN_BELOW = 4, 1.25, 2
_SLACK_OVER_LEAST, _MOST_SLACK = 2**-4, 2**-14  # the norm of D, in `unitary_factor`
_NARROWEST_PANEL = 256  # of a product
# A row of R over its diagonal entry, in units of the order. A wide gap between two singular values
# exceeds this with a chance of a few percent.
_MOST_GROWTH, _MOST_SEEDS = 4, 4


class _Weights(NamedTuple):
    a: Array
    b: Array
    c: Array

    @classmethod
    def for_least(cls, low: Array) -> "_Weights":
        """Those that raise most the least of the singular values in [low, 1]."""
        d = jnp.cbrt(4 * (1 - low**2)) / jnp.cbrt(low) ** 4
        root = jnp.sqrt(1 + d)
        a = root + jnp.sqrt(2 - d + 2 * (2 - low**2) / (low**2 * root))
        b = (a - 1) ** 2 / 4
        return cls(a, b, a + b - 1)

    def of(self, value: Array) -> Array:
        return jnp.minimum(value * (self.a + self.b * value**2) / (1 + self.c * value**2), 1)


class _Start(NamedTuple):
    """The randomized matrix, with estimates of its extreme singular values."""

    s: DistMatrix
    greatest: Array
    least: Array
    seed: Array
    needs_pivots: Array


class _Iterate(NamedTuple):
    s: DistMatrix
    low: Array
    steps: Array
    goes_on: Array


@stage("QDWH")
def unitary_factor(a: Scaled, storage: Distribution, nearly: bool) -> DistMatrix:
    """U, distributed as A is, which must have whole, contiguous rows.

    The rows are stored as columns. The factor of the transpose is the transpose of the factor.

    With A = U H, ``nearly`` lets the iteration stop at X = U (I + D), where D is a small function
    of H. Then X^H A still has the eigenvectors V of H, and X V differs from U V only in the lengths
    of its columns. Rounding mixes the eigenvectors i and j by eps / |s_i - s_j|, so those columns
    overlap by that times |d_i - d_j|. This stays below eps if D is well below the least s.
    """
    s, greatest, least, seed, _ = _start(a, storage)
    eps = jnp.finfo(a.norm.dtype).eps
    low = jnp.clip(jnp.nan_to_num(least / greatest), eps**2, 1)
    # A zero A was replaced by noise, whose D is no function of A's H.
    slack = jnp.where((a.norm > 0) & nearly, jnp.minimum(low * _SLACK_OVER_LEAST, _MOST_SLACK), 0)

    def by_qr(state: _Iterate) -> _Iterate:
        weights = _Weights.for_least(state.low)
        low = weights.of(state.low)
        return _Iterate(_qr_step(state.s, weights), low, state.steps + 1, low < _NEEDS_QR_BELOW)

    def by_cholesky(state: _Iterate) -> _Iterate:
        weights = _Weights.for_least(jnp.maximum(state.low, _LEAST_FOR_CHOLESKY))
        s, low = _cholesky_step(state.s, weights), weights.of(state.low)
        goes_on = _is_far_from_unitary(s, slack) | (low < 1 - 8 * eps - slack)
        return _Iterate(s, low, state.steps + 1, goes_on)

    def in_round(state: _Iterate) -> _Iterate:
        start = state._replace(steps=jnp.int32(0))
        with stage("steps with Cholesky"):
            done = while_loop(lambda x: (x.steps < _CHOLESKY_STEPS) & x.goes_on, by_cholesky, start)
        return done._replace(steps=state.steps + 1)

    state = _Iterate(s.of(s.local / greatest), low, jnp.int32(0), low < _NEEDS_QR_BELOW)
    with stage("steps with QR"):
        state = while_loop(lambda x: (x.steps < _MOST_QR_STEPS) & x.goes_on, by_qr, state)
    state = state._replace(steps=jnp.int32(0), goes_on=jnp.bool(True))
    with usually_once():
        state = while_loop(lambda x: (x.steps < _MOST_ROUNDS) & x.goes_on, in_round, state)
    rows = redistribute(state.s.T, a.matrix.distribution)
    return rows.of(derandomized(rows.local, seed))


def _start(a: Scaled, storage: Distribution) -> _Start:
    """Randomizes with one seed after another, until a QR does well without pivots."""

    def with_next_seed(last: _Start) -> _Start:
        seed = last.seed + 1
        s = redistribute(randomized(a, seed).T, storage)
        lower = geqrf(s).packed
        return _Start(s, *_extreme_singular_values(lower), seed, _needs_pivots(lower))

    empty = DistMatrix(zeros_after(storage.local_shape, a.matrix.local[0, 0]), storage)
    none = _Start(empty, a.norm, a.norm, jnp.int32(-1), jnp.bool(True))
    with usually_once():
        return while_loop(
            lambda x: (x.seed < _MOST_SEEDS - 1) & x.needs_pivots, with_next_seed, none
        )


def _needs_pivots(lower: DistMatrix) -> Array:
    """Whether a column of L, in S = L Q^H, is far longer than its diagonal entry.

    Pivots would prevent that. The backward error of QDWH grows in proportion to the ratio.
    """
    below = lower.own_rows - lower.own_columns[:, None]
    squares, limit = abs_squared(lower.local), float(_MOST_GROWTH * lower.rows.size)
    terms = jnp.where(below > 0, squares, jnp.where(below == 0, -(limit**2) * squares, 0))
    excess = psum(terms.sum(1), lower.grid.own_column)
    return pmax(jnp.int32((excess > 0).any()), lower.grid.axes) > 0


def _extreme_singular_values(lower: DistMatrix) -> tuple[Array, Array]:
    """Estimates that are likely to enclose them all, from the triangle L of S = L Q^H."""
    p, axes = probes(lower.rows.size).astype(lower.local.dtype), lower.grid.axes

    def times_gram(x: Array) -> Array:
        return lower_times(lower, lower_times(lower, x, adjoint=True))

    greatest = jnp.sqrt(_by_power_steps(times_gram, p))
    least = 1 / probed_norm(trsv(lower, p, Triangle(lower=True)))  # of the inverse, in Frobenius's
    # They decide the steps, which all devices must take together.
    return pmax(greatest, axes) * _MARGIN_ABOVE, pmax(least, axes) / _MARGIN_BELOW


def _by_power_steps(
    times: Callable[[Array], Array], vectors: Array, wanted: Array | bool = True
) -> Array:
    """The 2-norm of a Hermitian matrix, from below, if it is ``wanted``."""

    def step(state: tuple[Array, ...]) -> tuple[Array, Array, Array]:
        done, x, norm = state
        x = times(x / jnp.where(norm > 0, norm, 1))
        return done + 1, x, probed_norm(x)

    start = jnp.int32(0), vectors, probed_norm(vectors)
    return while_loop(lambda state: (state[0] < _POWER_STEPS) & wanted, step, start)[2]


def _qr_step(s: DistMatrix, weights: _Weights) -> DistMatrix:
    """[X; I / sqrt(c)] = [Q1; Q2] R, and X <- (b / c) X + (a - b / c) Q1 Q2^H / sqrt(c)"""
    (a, b, c), size = weights, s.rows.size
    # The identity starts after the padding, so that each device stacks its own parts.
    depth, tiles = len(s.local) * s.grid.columns, (s.rows.tile, s.columns.tile)
    tall = Distribution.of((size, depth + size), tiles, s.grid)
    stacked = DistMatrix(jnp.concatenate([s.local, _identity(s, c**-0.5).local]), tall)
    thin = orgqr(geqrf(stacked, depth), depth)
    return s.of(b / c * _add_product_of_halves(s, thin, (a / (b / c) - 1) * c**-0.5).local)


def _add_product_of_halves(s: DistMatrix, thin: DistMatrix, weight: Array) -> DistMatrix:
    """S + weight Q2 Q1^H in place, from [Q1; Q2]^H, where Q2 is an upper triangle.

    `gemm` would need three more matrices: a copy of each half, and the product.
    """
    rows, count = s.rows, len(s.local)
    width = min(max(_NARROWEST_PANEL, 2 * rows.tile), ceil_div(min(s.local.shape), 2))

    def fetch(k: Array) -> tuple[Array, Array]:
        both = rows.fetch(thin.local, k * width + indices(width))
        return weight * both[:count], s.columns.fetch(adjoint(both[count:]), s.own_rows)

    def step(k: Array, panels: tuple[Array, Array], s: DistMatrix) -> DistMatrix:
        terms, bottom = jnp.minimum(width, rows.size - k * width), (k + 1) * width
        part = s[: round_up(bottom, rows.tile), :]
        of_q1 = Window(panels[0])[:terms, part.left : part.right]
        of_q2 = Window(panels[1])[part.top : part.bottom, :terms]
        return s.of(add_product(part, of_q2, of_q1))

    return over_fetched("product", ceil_div(rows.size, width), fetch, step, s, s.grid.size)


def _cholesky_step(s: DistMatrix, weights: _Weights) -> DistMatrix:
    """X^H X + I / c = L L^H, and X <- (b / c) X + (a - b / c) X (L L^H)^-1 / c"""
    a, b, c = weights

    def add_tile(_: Array, tile: Window, gram: DistMatrix) -> DistMatrix:
        return herk(gram, gram[:, :], tile, tile, width=s.columns.tile, sign=1)

    lower, _ = potrf(over_fetched_tiles("Gram matrix", s, add_tile, _identity(s, 1 / c)))
    solved = trsm(lower, trsm(lower, s, Triangle(lower=True)), Triangle(lower=True, adjoint=True))
    return s.of(b / c * s.local + (a - b / c) / c * solved.local)


def _identity(like: DistMatrix, value: Array) -> DistMatrix:
    return DistMatrix.identity(like.distribution, like.dtype) * value


def _is_far_from_unitary(s: DistMatrix, slack: Array) -> Array:
    """Whether E = X^H X - I exceeds rounding and 2 ``slack``, in the Frobenius or the 2-norm.

    One singular value that lags gives E a rank of one, which probes may nearly miss. Power
    steps find it, even beside the errors that ``slack`` allows.
    """

    def times_e(x: Array) -> Array:
        images = psum(own_terms(s.H, s.rows.part_of(x), len(x)), s.grid.own_column)
        return s.rows.whole(psum(own_terms(s, images, len(x)), s.grid.own_row)) - x

    def on_any_device(holds: Array) -> Array:
        return pmax(jnp.int32(holds), s.grid.axes) > 0

    size, dtype = s.rows.size, s.local.dtype
    limit, errors = typical_rounding(size, dtype) * size**0.5, times_e(probes(size).astype(dtype))
    is_far = on_any_device(probed_norm(errors) > limit + 2 * slack * size**0.5)
    return is_far | on_any_device(_by_power_steps(times_e, errors, ~is_far) > limit / 2 + 2 * slack)
