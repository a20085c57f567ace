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

from jaxmg._checks.screen import Survey
from jaxmg._core.collectives import Axes, pmax, pmin, position
from jaxmg._core.numerics import abs_squared, typical_rounding
from jaxmg._core.probes import PROBES, probes
from jaxmg._core.slicing import indices
from jaxmg._core.status import Status, flag
from jaxmg._kernels.survey import probes_of_type, survey_vectors

_ASYMMETRY_SLACK = 3  # its estimate may be low
_SOLVE_RATIO = 2  # LAPACK's, that the second limit admits. Ours is held to 5; the rest is scatter.
MOST_WIDENING = 4  # a large solve needs less than its ratio, since BLAS adds in blocks


def verdict(excess: jax.Array) -> jax.Array:
    return flag(excess > 1, Status.VERIFICATION_FAILED)


def relative_tolerance(size: int, dtype: np.dtype) -> float:
    """It is wider in 64-bit types, whose sums are longer and whose iterations stop at more eps."""
    return typical_rounding(size, dtype) * (8 if np.finfo(dtype).bits == 64 else 1)


def coherent_tolerance(size: int, dtype: np.dtype) -> float:
    """The second limit after many reflections of vectors of this size. It admits a ratio of 8."""
    return 8 * min(size * float(np.finfo(dtype).eps), MOST_WIDENING * typical_rounding(size, dtype))


def overall_tolerance(size: int, dtype: np.dtype) -> float:
    """The wider of the two."""
    return max(4 * relative_tolerance(size, dtype), coherent_tolerance(size, dtype))


def tolerance(survey: Survey, hermitian: bool, slack: float = 1) -> jax.Array:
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
        u = probes_of_type(vectors.dtype, vectors.shape[1]) if rows is None else rows
        return cls(*survey_vectors(vectors, u.astype(vectors.dtype)))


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
    residuals = norms(x.products - b.products * (half / b.scale * half)) / PROBES**0.5
    flushed = size**0.5 * (info.tiny * x.scale) * survey.norm + size * (info.tiny * half * half)
    independent = tolerance(survey, hermitian) * x.norm + flushed
    g = min(_SOLVE_RATIO * size * info.eps, MOST_WIDENING * typical_rounding(size, info.dtype))
    coherent = float(g / size**0.5) * survey.mean_sum * x.one_norm
    return pmax(excess_of(residuals, jnp.maximum(independent, coherent)), axes)


def norms(vectors: jax.Array) -> jax.Array:
    return jnp.sqrt(abs_squared(vectors).sum(1, keepdims=True))


def excess_of(errors: jax.Array, limits: jax.Array | float) -> jax.Array:
    ratios = errors / limits
    return jnp.where(jnp.isnan(ratios), jnp.inf, ratios).max(initial=0)
