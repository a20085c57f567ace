"""Holds a finished result against the fingerprint of the input, in O(N^2) work.

For a probe p of unit variance, |p^T r| is about ||r||. The fingerprint has p^T A, so the norm of a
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

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmg._checks.fingerprint import ColumnFingerprints, Fingerprint
from jaxmg._core.collectives import Axes, pmax, pmin
from jaxmg._core.numerics import abs_squared, typical_rounding
from jaxmg._core.probes import PROBES, probes
from jaxmg._core.status import Status, flag
from jaxmg._matrix import DistMatrix

_ASYMMETRY_SLACK = 3  # its estimate may be low
_SOLVE_RATIO = 2  # LAPACK's, that the second limit admits. Ours is held to 5; the rest is scatter.
MOST_WIDENING = 4  # a large solve needs less than its ratio, since BLAS adds in blocks


def verdict(excess: Array) -> Array:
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


def tolerance(of_a: Fingerprint, hermitian: bool, slack: float = 1) -> Array:
    """How far the matrix whose problem was solved may be from the scaled input."""
    size, dtype = of_a.times_probes.shape[1], of_a.norm.dtype
    flushed = size**1.5 * (jnp.finfo(dtype).tiny * of_a.scale)  # the fingerprint misses subnormals
    rounding = slack * relative_tolerance(size, dtype) * of_a.norm + flushed
    return rounding + _ASYMMETRY_SLACK * of_a.asymmetry if hermitian else rounding


def solutions(
    of_a: Fingerprint, x: DistMatrix, b: ColumnFingerprints, hermitian: bool, adjoint: bool
) -> Array:
    """The excess of A X = B, or A^H X = B, for an X of whole columns."""
    probed = of_a.times_probes.conj() if adjoint else of_a.probes_times
    return _residuals(of_a, ColumnFingerprints.of(x, probed), b, hermitian, x.grid.axes)


def inverse(of_a: Fingerprint, x: DistMatrix) -> Array:
    """The excess of A X = I, for a Hermitian A and an X of whole columns.

    A column is only as accurate as the largest one.
    """
    size, axes, own = x.rows.size, x.grid.axes, x.own_columns
    if size == 0:
        return jnp.zeros_like(of_a.norm)
    of_x = ColumnFingerprints.of(x, of_a.probes_times)
    relative = of_x.scale / pmin(of_x.scale.min(), axes)
    of_x = of_x._replace(norm=pmax((of_x.norm / relative).max(), axes) * relative)
    products = probes(size).astype(x.dtype).T.take(own, axis=0, mode="fill", fill_value=0)
    scale = jnp.where((own < size)[:, None], 1, of_x.scale)  # padding has that of a zero vector
    return _residuals(of_a, of_x, ColumnFingerprints(scale, scale, scale, products), True, axes)


def _residuals(
    of_a: Fingerprint, x: ColumnFingerprints, b: ColumnFingerprints, hermitian: bool, axes: Axes
) -> Array:
    """A and x have been scaled, so b needs both their scales in place of its own.

    The second limit is ||r|| <= g || |A| |x| ||, for which m ||x||_1 / sqrt(N) stands, where m is
    the mean sum of A. It gives ||r||_1 <= g ||A||_1 ||x||_1: a ratio of at most g / (N eps).
    """
    size, info = of_a.times_probes.shape[1], jnp.finfo(of_a.norm.dtype)
    half = jnp.sqrt(of_a.scale) * jnp.sqrt(x.scale)  # the product of the two could overflow
    residuals = norms(x.products - b.products * (half / b.scale * half)) / PROBES**0.5
    flushed = size**0.5 * (info.tiny * x.scale) * of_a.norm + size * (info.tiny * half * half)
    independent = tolerance(of_a, hermitian) * x.norm + flushed
    g = min(_SOLVE_RATIO * size * info.eps, MOST_WIDENING * typical_rounding(size, info.dtype))
    coherent = float(g / size**0.5) * of_a.mean_sum * x.one_norm
    return pmax(excess_of(residuals, jnp.maximum(independent, coherent)), axes)


def norms(vectors: Array) -> Array:
    return jnp.sqrt(abs_squared(vectors).sum(1, keepdims=True))


def excess_of(errors: Array, limits: Array | float) -> Array:
    ratios = errors / limits
    return jnp.where(jnp.isnan(ratios), jnp.inf, ratios).max(initial=0)
