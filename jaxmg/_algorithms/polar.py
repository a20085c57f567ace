"""The unitary polar factor of a square matrix, by QDWH.

That is Halley's iteration with dynamic weights (Nakatsukasa, Bai and Gygi, SIAM J. Matrix Anal.
Appl. 31, 2010): X <- X (a + b X^H X) (1 + c X^H X)^-1, which takes singular values in [l, 1] to 1
in at most six steps. As in `qr`, the stored matrix is S = X^H.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxmg._algorithms.cholesky import potrf
from jaxmg._algorithms.qr import geqrf, orgqr
from jaxmg._algorithms.randomize import mixed, unmixed
from jaxmg._blas.gemm import Operand
from jaxmg._blas.herk import herk
from jaxmg._blas.trmm import lower_times
from jaxmg._blas.trsm import trsm, trsv
from jaxmg._core.collectives import pmax, psum
from jaxmg._core.integers import ceil_div, round_up
from jaxmg._core.loops import usually_once
from jaxmg._core.numerics import abs_squared, adjoint, typical_rounding
from jaxmg._core.probes import probed_norm, probes
from jaxmg._core.progress import stage
from jaxmg._core.slicing import indices, pad_to
from jaxmg._core.varying import while_loop
from jaxmg._kernels.dense import Triangle
from jaxmg._kernels.moves import zeros_after
from jaxmg._kernels.products import add_product
from jaxmg._kernels.window import Window
from jaxmg._matrix.distribution import Distribution
from jaxmg._matrix.matrix import DistMatrix
from jaxmg._matrix.panels import over_fetched, over_fetched_tiles
from jaxmg._matrix.redistribute import distribute, undistribute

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
    a: jax.Array
    b: jax.Array
    c: jax.Array

    @classmethod
    def for_least(cls, low: jax.Array) -> "_Weights":
        """Those that raise most the least of the singular values in [low, 1]."""
        d = jnp.cbrt(4 * (1 - low**2)) / jnp.cbrt(low) ** 4
        root = jnp.sqrt(1 + d)
        a = root + jnp.sqrt(2 - d + 2 * (2 - low**2) / (low**2 * root))
        b = (a - 1) ** 2 / 4
        return cls(a, b, a + b - 1)

    def of(self, value: jax.Array) -> jax.Array:
        return jnp.minimum(value * (self.a + self.b * value**2) / (1 + self.c * value**2), 1)


class _Start(NamedTuple):
    """The mixed matrix, with estimates of its extreme singular values."""

    s: DistMatrix
    greatest: jax.Array
    least: jax.Array
    seed: jax.Array
    needs_pivots: jax.Array


class _Iterate(NamedTuple):
    s: DistMatrix
    low: jax.Array
    steps: jax.Array
    goes_on: jax.Array


@stage("QDWH")
def unitary_factor(
    block: jax.Array, distribution: Distribution, power: jax.Array, norm: jax.Array, nearly: bool
) -> jax.Array:
    """From this device's block of rows, that of U. 2^power A has that Frobenius ``norm``, of O(1).

    The rows are stored as columns. The factor of the transpose is the transpose of the factor.

    With A = U H, ``nearly`` lets the iteration stop at X = U (I + D), where D is a small function
    of H. Then X^H A still has the eigenvectors V of H, and X V differs from U V only in the lengths
    of its columns. Rounding mixes the eigenvectors i and j by eps / |s_i - s_j|, so those columns
    overlap by that times |d_i - d_j|. This stays below eps if D is well below the least s.
    """
    s, greatest, least, seed, _ = _start(block, distribution, power, norm)
    eps = jnp.finfo(norm.dtype).eps
    low = jnp.clip(jnp.nan_to_num(least / greatest), eps**2, 1)
    # A zero A was replaced by noise, whose D is no function of A's H.
    slack = jnp.where((norm > 0) & nearly, jnp.minimum(low * _SLACK_OVER_LEAST, _MOST_SLACK), 0)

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
    return unmixed(undistribute(state.s), seed)


def _start(
    block: jax.Array, distribution: Distribution, power: jax.Array, norm: jax.Array
) -> _Start:
    """Mixes with one seed after another, until a QR does well without pivots."""

    def with_next_seed(last: _Start) -> _Start:
        seed = last.seed + 1
        rows = mixed(block, power, norm, seed, distribution.grid.axes)
        s = distribute(pad_to(rows, distribution.packed_shape), distribution)
        lower = geqrf(s).packed
        return _Start(s, *_extreme_singular_values(lower), seed, _needs_pivots(lower))

    empty = DistMatrix.unpack(zeros_after(distribution.packed_shape, block[0, 0]), distribution)
    none = _Start(empty, norm, norm, jnp.int32(-1), jnp.bool(True))
    with usually_once():
        return while_loop(
            lambda x: (x.seed < _MOST_SEEDS - 1) & x.needs_pivots, with_next_seed, none
        )


def _needs_pivots(lower: DistMatrix) -> jax.Array:
    """Whether a column of L, in S = L Q^H, is far longer than its diagonal entry.

    Pivots would prevent that. The backward error of QDWH grows in proportion to the ratio.
    """
    below = lower.own_rows - lower.own_columns[:, None]
    squares, limit = abs_squared(lower.local), float(_MOST_GROWTH * lower.rows.size)
    terms = jnp.where(below > 0, squares, jnp.where(below == 0, -(limit**2) * squares, 0))
    excess = psum(terms.sum(1), lower.grid.own_column)
    return pmax(jnp.int32((excess > 0).any()), lower.grid.axes) > 0


def _extreme_singular_values(lower: DistMatrix) -> tuple[jax.Array, jax.Array]:
    """Estimates that are likely to enclose them all, from the triangle L of S = L Q^H."""
    p, axes = probes(lower.rows.size).astype(lower.local.dtype), lower.grid.axes

    def times_gram(x: jax.Array) -> jax.Array:
        return lower_times(lower, lower_times(lower, x, adjoint=True))

    greatest = jnp.sqrt(_by_power_steps(times_gram, p))
    least = 1 / probed_norm(trsv(lower, p, Triangle(lower=True)))  # of the inverse, in Frobenius's
    # They decide the steps, which all devices must take together.
    return pmax(greatest, axes) * _MARGIN_ABOVE, pmax(least, axes) / _MARGIN_BELOW


def _by_power_steps(
    times: Callable[[jax.Array], jax.Array], vectors: jax.Array, wanted: jax.Array | bool = True
) -> jax.Array:
    """The 2-norm of a Hermitian matrix, from below, if it is ``wanted``."""

    def step(state: tuple) -> tuple[jax.Array, jax.Array, jax.Array]:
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
    stacked = DistMatrix(jnp.concatenate([s.local, _identity(s, c**-0.5)]), tall)
    thin = orgqr(geqrf(stacked, depth), depth)
    return s.of(b / c * _add_product_of_halves(s, thin, (a / (b / c) - 1) * c**-0.5).local)


def _add_product_of_halves(s: DistMatrix, thin: DistMatrix, weight: jax.Array) -> DistMatrix:
    """S + weight Q2 Q1^H in place, from [Q1; Q2]^H, where Q2 is an upper triangle.

    `gemm` would need three more matrices: a copy of each half, and the product.
    """
    rows, count = s.rows, len(s.local)
    width = min(max(_NARROWEST_PANEL, 2 * rows.tile), ceil_div(min(s.local.shape), 2))

    def fetch(k: jax.Array) -> tuple[jax.Array, jax.Array]:
        both = rows.fetch(thin.local, k * width + indices(width))
        return weight * both[:count], s.columns.fetch(adjoint(both[count:]), s.own_rows)

    def step(k: jax.Array, panels: tuple[jax.Array, jax.Array], s: DistMatrix) -> DistMatrix:
        terms, bottom = jnp.minimum(width, rows.size - k * width), (k + 1) * width
        part = s[: round_up(bottom, rows.tile), :]
        of_q1 = Window(panels[0])[:terms, part.left : part.right]
        of_q2 = Window(panels[1])[part.top : part.bottom, :terms]
        return s.of(add_product(part, of_q2, of_q1))

    return over_fetched("product", ceil_div(rows.size, width), fetch, step, s, s.grid.size)


def _cholesky_step(s: DistMatrix, weights: _Weights) -> DistMatrix:
    """X^H X + I / c = L L^H, and X <- (b / c) X + (a - b / c) X (L L^H)^-1 / c"""
    a, b, c = weights

    def add_tile(_: jax.Array, tile: Window, gram: DistMatrix) -> DistMatrix:
        return herk(gram, gram[:, :], tile, tile, width=s.columns.tile, sign=1)

    lower, _ = potrf(over_fetched_tiles("Gram matrix", s, add_tile, s.of(_identity(s, 1 / c))))
    solved = trsm(lower, trsm(lower, s, Triangle(lower=True)), Triangle(lower=True, adjoint=True))
    return s.of(b / c * s.local + (a - b / c) / c * solved.local)


def _identity(like: DistMatrix, value: jax.Array) -> jax.Array:
    rows = like.own_rows
    is_diagonal = (like.own_columns[:, None] == rows) & (rows < like.rows.size)
    return jnp.where(is_diagonal, value, 0).astype(like.local.dtype)


def _is_far_from_unitary(s: DistMatrix, slack: jax.Array) -> jax.Array:
    """Whether E = X^H X - I exceeds rounding and 2 ``slack``, in the Frobenius or the 2-norm.

    One singular value that lags gives E a rank of one, which probes may nearly miss. Power
    steps find it, even beside the errors that ``slack`` allows.
    """

    def times_e(x: jax.Array) -> jax.Array:
        images = psum(Operand(s).H.own_terms(s.rows.part_of(x), len(x)), s.grid.own_column)
        return s.rows.whole(psum(Operand(s).own_terms(images, len(x)), s.grid.own_row)) - x

    def on_any_device(holds: jax.Array) -> jax.Array:
        return pmax(jnp.int32(holds), s.grid.axes) > 0

    size, dtype = s.rows.size, s.local.dtype
    limit, errors = typical_rounding(size, dtype) * size**0.5, times_e(probes(size).astype(dtype))
    is_far = on_any_device(probed_norm(errors) > limit + 2 * slack * size**0.5)
    return is_far | on_any_device(_by_power_steps(times_e, errors, ~is_far) > limit / 2 + 2 * slack)
