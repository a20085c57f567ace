"""Holds a finished result against the survey of the input, in O(N^2) work.

For a probe p of unit variance, |p^T r| is about ||r||. The survey has p^T A, so the norm of a
residual is known without A. Vectors are stored as rows. Each check gives an *excess*: the worst
error over its limit, which is infinite for a NaN. Above 1 the result fails.

The limits follow from the two ways in which the roundings of a sum of N terms add up.

- As a rule their signs are independent, and they grow as sqrt(N) eps (Higham and Mary, SIAM J.
  Sci. Comput. 41, 2019). A stable method then solves a problem within `relative_tolerance` ||A||
  of the given one, in the Frobenius norm.
- Equal terms, as in c + d I, all round one way, and the error grows as N eps times the sum of the
  terms' magnitudes. A second limit allows for that. It is built from lower bounds on the norms in
  LAPACK's test ratios, so it admits only what those do.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxmg._core.collectives import Axes, pmax, pmin, position, psum
from jaxmg._core.numerics import (
    abs_squared,
    largest_part,
    matmul,
    normalizer,
    real_type,
    typical_rounding,
)
from jaxmg._core.probes import PROBES, probed_norm, probes
from jaxmg._core.status import Status, flag
from jaxmg._core.strips import indices, over_strips, strip_width, window, with_window
from jaxmg._routines.screen import Survey

_MOST_AT_ONCE = 64  # vectors; more go in strips, to spare a copy
_EIGENSOLVER_SLACK = 4  # it applies a reduction from both sides, and then undoes it
_ASYMMETRY_SLACK = 3  # its estimate may be low
# LAPACK's ratios that the second limits admit. Ours are held to 5 and 10; the rest is for scatter.
_SOLVE_RATIO, _EIGEN_RATIO, _VALUE_RATIO = 2, 8, 2
_MOST_WIDENING = 4  # a large solve needs less than its ratio, since BLAS adds in blocks


def verdict(excess: jax.Array) -> jax.Array:
    return flag(excess > 1, Status.VERIFICATION_FAILED)


def relative_tolerance(size: int, dtype: np.dtype) -> float:
    """64-bit types have digits to spare, so their limit is further from a sound result."""
    return typical_rounding(size, dtype) * (64 if np.finfo(dtype).bits == 64 else 1)


def eigenpair_probes(dtype: np.dtype) -> int:
    """The second limit of `eigenpairs` is close to LAPACK's, so its estimate must scatter little.

    In 64-bit types the first limit is wide enough, and they have no second.
    """
    return 64 if np.finfo(dtype).bits == 32 else PROBES


def _tolerance(survey: Survey, hermitian: bool, slack: float = 1) -> jax.Array:
    """How far the matrix whose problem was solved may be from the scaled input."""
    size, dtype = survey.times_probes.shape[1], survey.norm.dtype
    flushed = size**1.5 * (jnp.finfo(dtype).tiny * survey.scale)  # the survey misses subnormals
    rounding = slack * relative_tolerance(size, dtype) * survey.norm + flushed
    return rounding + _ASYMMETRY_SLACK * survey.asymmetry if hermitian else rounding


class Checksums(NamedTuple):
    """What is kept of some vectors v, each times a scale of its own."""

    scale: jax.Array
    norm: jax.Array
    one_norm: jax.Array
    products: jax.Array  # u^T v, for each of a few rows u

    @classmethod
    def of(cls, vectors: jax.Array, rows: jax.Array | None = None) -> "Checksums":
        """The default rows are the probes."""
        (count, size), height = vectors.shape, _strip_height(vectors)
        u = (probes(size) if rows is None else rows).astype(vectors.dtype)

        def add(start: jax.Array, _: jax.Array, sums: Checksums) -> Checksums:
            strip = window(vectors, (start, 0), (height, size))
            scale = normalizer(largest_part(strip).max(1, keepdims=True))
            strip *= scale
            found = scale, _norms(strip), jnp.abs(strip).sum(1, keepdims=True), matmul(strip, u.T)
            return cls(*(with_window(a, (start, 0), b) for a, b in zip(sums, found, strict=True)))

        zeros = jnp.zeros((count, 1), real_type(vectors))
        empty = cls(zeros, zeros, zeros, jnp.zeros((count, len(u)), u.dtype))
        return over_strips(count, height, add, empty)


def solutions(
    survey: Survey, x: jax.Array, b: Checksums, hermitian: bool, adjoint: bool, axes: Axes
) -> jax.Array:
    """The excess of A x = b, or A^H x = b, for each vector on each device of ``axes``."""
    probed = survey.times_probes.conj() if adjoint else survey.probes_times
    return _residuals(survey, Checksums.of(x, probed), b, hermitian, axes)


def inverse(survey: Survey, rows: jax.Array, axes: Axes) -> jax.Array:
    """The excess of X A = I for a Hermitian A. A row is only as accurate as the largest one."""
    count, size = rows.shape
    if size == 0:
        return jnp.zeros_like(survey.norm)
    x = Checksums.of(rows, survey.times_probes)
    relative = x.scale / pmin(x.scale.min(), axes)
    x = x._replace(norm=pmax((x.norm / relative).max(), axes) * relative)
    own = position(axes) * count + indices(count)
    products = probes(size).astype(rows.dtype).T.take(own, axis=0, mode="fill", fill_value=0)
    scale = jnp.where((own < size)[:, None], 1, x.scale)  # padding has that of a zero vector
    return _residuals(survey, x, Checksums(scale, scale, scale, products), True, axes)


def _residuals(
    survey: Survey, x: Checksums, b: Checksums, hermitian: bool, axes: Axes
) -> jax.Array:
    """A and x have been scaled, so b needs both their scales in place of its own.

    The second limit is ||r|| <= g || |A| |x| ||, for which m ||x||_1 / sqrt(N) stands, where m is
    the survey's mean sum. It gives ||r||_1 <= g ||A||_1 ||x||_1: a ratio of at most g / (N eps).
    """
    size, info = survey.times_probes.shape[1], jnp.finfo(survey.norm.dtype)
    half = jnp.sqrt(survey.scale) * jnp.sqrt(x.scale)  # the product of the two could overflow
    residuals = _norms(x.products - b.products * (half / b.scale * half)) / PROBES**0.5
    flushed = size**0.5 * (info.tiny * x.scale) * survey.norm + size * (info.tiny * half * half)
    independent = _tolerance(survey, hermitian) * x.norm + flushed
    g = min(_SOLVE_RATIO * size * info.eps, _MOST_WIDENING * typical_rounding(size, info.dtype))
    coherent = float(g / size**0.5) * survey.mean_sum * x.one_norm
    return pmax(_excess(residuals, jnp.maximum(independent, coherent)), axes)


def eigenpairs(survey: Survey, w: jax.Array, v: jax.Array, axes: Axes) -> jax.Array:
    """The excess of A^T v = w v and V V^H = I, for the scaled A and this device's block of V.

    The first limit is on each residual. The second is on each column e of A - V diag(w) V^H:
    ||e|| <= k sqrt(N) eps ||A||_1 gives ||e||_1 <= k N eps ||A||_1, a ratio of at most k.
    """
    (count, size), height = v.shape, _strip_height(v)
    p = probes(size, len(survey.probes_times)).astype(v.dtype)

    # In strips, or XLA on GPUs would copy V to pad its long sums.
    def add(start: jax.Array, fresh: jax.Array, sums: tuple) -> tuple:
        own = position(axes) * count + start + indices(height)
        strip = jnp.where((fresh & (own < size))[:, None], window(v, (start, 0), (height, size)), 0)
        both = matmul(strip, jnp.concatenate([p, survey.times_probes[:PROBES]]).T)
        overlaps, products = jnp.split(both, [len(p)], 1)
        weighted = w.take(own, mode="clip")[:, None] * overlaps
        residuals = _norms(products - weighted[:, :PROBES]) / PROBES**0.5
        excess = _excess(residuals, _tolerance(survey, True, _EIGENSOLVER_SLACK))
        weights = jnp.concatenate([overlaps[:, :PROBES], weighted], 1)
        return jnp.maximum(sums[0], excess), sums[1] + matmul(weights.T.conj(), strip)

    zeros = jnp.zeros((), w.dtype), jnp.zeros((PROBES + len(p), size), v.dtype)
    independent, projected = over_strips(count, height, add, zeros)
    times_identity, times_a = jnp.split(psum(projected, axes), [PROBES])

    least_norm = jnp.maximum(jnp.abs(w).max(), survey.mean_sum)  # ||A||_2 <= ||A||_1
    limit = _EIGEN_RATIO * size**0.5 * float(jnp.finfo(w.dtype).eps) * least_norm
    coherent = _excess(probed_norm(times_a - survey.probes_times, 0), limit)
    coherent = coherent if len(p) > PROBES else jnp.full_like(coherent, jnp.inf)
    # The Frobenius norm of I is sqrt(N).
    limit = _EIGENSOLVER_SLACK * relative_tolerance(size, w.dtype) * size**0.5
    orthogonality = _excess(probed_norm(times_identity - p[:PROBES]), limit)
    return pmax(jnp.maximum(jnp.minimum(pmax(independent, axes), coherent), orthogonality), axes)


def eigenvalues(survey: Survey, trace: jax.Array, w: jax.Array) -> jax.Array:
    """Without vectors, only the invariants of the scaled A are left: its trace and its norm.

    A change E moves the norm by at most ||E||, and the trace by at most sqrt(N) ||E||. The second
    limit is g ||A||_1 on both, which holds one wrong value to a ratio of g / (N eps).
    """
    size, eps = len(w), float(jnp.finfo(w.dtype).eps)
    of_norm, of_trace = jnp.abs(jnp.linalg.norm(w) - survey.norm), jnp.abs(w.sum() - trace)
    errors = jnp.stack([of_norm, of_trace / size**0.5])
    independent = _excess(errors, _tolerance(survey, True, _EIGENSOLVER_SLACK))
    widest = _MOST_WIDENING * _EIGENSOLVER_SLACK * typical_rounding(size, w.dtype)
    limit = min(_VALUE_RATIO * size * eps, widest) * survey.mean_sum
    return jnp.minimum(independent, _excess(jnp.stack([of_norm, of_trace]), limit))


def _strip_height(vectors: jax.Array) -> int:
    return strip_width(len(vectors)) if len(vectors) > _MOST_AT_ONCE else len(vectors)


def _norms(vectors: jax.Array) -> jax.Array:
    return jnp.sqrt(abs_squared(vectors).sum(1, keepdims=True))


def _excess(errors: jax.Array, limits: jax.Array | float) -> jax.Array:
    ratios = errors / limits
    return jnp.where(jnp.isnan(ratios), jnp.inf, ratios).max(initial=0)
