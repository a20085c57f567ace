"""Verifies eigenpairs, with the two kinds of limit that `verify` derives."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxmg._checks.residuals import (
    MOST_WIDENING,
    Checksums,
    coherent_tolerance,
    excess_of,
    norms,
    relative_tolerance,
    tolerance,
)
from jaxmg._checks.screen import Survey
from jaxmg._core.collectives import Axes, pmax, position, psum
from jaxmg._core.loops import over_strips
from jaxmg._core.numerics import adjoint, matmul, typical_rounding
from jaxmg._core.probes import PROBES, norm_from_forms, probed_norm, probes
from jaxmg._core.scaling import ldexp
from jaxmg._core.slicing import indices, window
from jaxmg._drivers.eigen.pairs import spreads_of_pencil
from jaxmg._drivers.products import whole_rows
from jaxmg._kernels.survey import probes_of_type, strip_height

_EIGENSOLVER_SLACK = 4  # it applies a reduction from both sides, and then undoes it
# LAPACK's ratios that the second limits admit. Ours are held to 10; the rest is for scatter.
_EIGEN_RATIO, _VALUE_RATIO = 8, 2


def eigenpair_probes(dtype: np.dtype) -> int:
    """The second limit of `eigenpairs` is close to LAPACK's, so its estimate must scatter little.

    In 64-bit types the first limit is wide enough, and they have no second.
    """
    return 64 if np.finfo(dtype).bits == 32 else PROBES


def eigenpairs(survey: Survey, w: jax.Array, v: jax.Array, axes: Axes) -> jax.Array:
    """The excess of A^T v = w v and V V^H = I, for the scaled A and this device's block of V.

    The first limit is on each residual. The second is on each column e of A - V diag(w) V^H:
    ||e|| <= k sqrt(N) eps ||A||_1 gives ||e||_1 <= k N eps ||A||_1, a ratio of at most k.
    """
    (count, size), height = v.shape, strip_height(v)
    p = probes_of_type(v.dtype, size, len(survey.probes_times))

    # In strips, or XLA on GPUs would copy V to pad its long sums.
    def add(start: jax.Array, fresh: jax.Array, sums: tuple) -> tuple:
        own = position(axes) * count + start + indices(height)
        strip = jnp.where((fresh & (own < size))[:, None], window(v, (start, 0), (height, size)), 0)
        both = matmul(strip, jnp.concatenate([p, survey.times_probes[:PROBES]]).T)
        overlaps, products = jnp.split(both, [len(p)], 1)
        weighted = w.take(own, mode="clip")[:, None] * overlaps
        residuals = norms(products - weighted[:, :PROBES]) / PROBES**0.5
        excess = excess_of(residuals, tolerance(survey, True, _EIGENSOLVER_SLACK))
        weights = jnp.concatenate([overlaps[:, :PROBES], weighted], 1)
        return jnp.maximum(sums[0], excess), sums[1] + matmul(weights.T.conj(), strip)

    zeros = jnp.zeros((), w.dtype), jnp.zeros((PROBES + len(p), size), v.dtype)
    independent, projected = over_strips(count, height, add, zeros)
    times_identity, times_a = jnp.split(psum(projected, axes), [PROBES])

    least_norm = jnp.maximum(jnp.abs(w).max(), survey.mean_sum)  # ||A||_2 <= ||A||_1
    limit = _EIGEN_RATIO * size**0.5 * float(jnp.finfo(w.dtype).eps) * least_norm
    coherent = excess_of(probed_norm(times_a - survey.probes_times, 0), limit)
    coherent = coherent if len(p) > PROBES else jnp.full_like(coherent, jnp.inf)
    # The Frobenius norm of I is sqrt(N).
    limit = _EIGENSOLVER_SLACK * relative_tolerance(size, w.dtype) * size**0.5
    orthogonality = excess_of(probed_norm(times_identity - p[:PROBES]), limit)
    return pmax(jnp.maximum(jnp.minimum(pmax(independent, axes), coherent), orthogonality), axes)


def eigenvalues(survey: Survey, trace: jax.Array, w: jax.Array) -> jax.Array:
    """Without vectors, only the invariants of the scaled A are left: its trace and its norm.

    A change E moves the norm by at most ||E||, and the trace by at most sqrt(N) ||E||. The second
    limit is g ||A||_1 on both, which holds one wrong value to a ratio of g / (N eps).
    """
    size, eps = len(w), float(jnp.finfo(w.dtype).eps)
    of_norm, of_trace = jnp.abs(jnp.linalg.norm(w) - survey.norm), jnp.abs(w.sum() - trace)
    errors = jnp.stack([of_norm, of_trace / size**0.5])
    independent = excess_of(errors, tolerance(survey, True, _EIGENSOLVER_SLACK))
    widest = MOST_WIDENING * _EIGENSOLVER_SLACK * typical_rounding(size, w.dtype)
    limit = min(_VALUE_RATIO * size * eps, widest) * survey.mean_sum
    return jnp.minimum(independent, excess_of(jnp.stack([of_norm, of_trace]), limit))


def some_eigenpairs(
    survey: Survey, w: jax.Array, v: jax.Array, wanted: range, axes: Axes
) -> jax.Array:
    """As `eigenpairs`, for all the values and this device's block of the ``wanted`` vectors."""
    errors, _ = _residuals(survey.times_probes[:PROBES], probes(len(w)), w, v, wanted, axes)
    least_norm = jnp.maximum(jnp.abs(w).max(), survey.mean_sum)
    limit = jnp.maximum(
        tolerance(survey, True, _EIGENSOLVER_SLACK),
        coherent_tolerance(len(w), w.dtype) * least_norm,
    )
    return jnp.maximum(pmax(excess_of(errors, limit), axes), orthonormal(v, len(wanted), axes))


def orthonormal(v: jax.Array, count: int, axes: Axes) -> jax.Array:
    """The excess of V^H V = I, for ``count`` vectors. It compares (V p)^H (V q) with p^T q."""
    first, size = position(axes) * len(v), v.shape[1]
    is_real = first + indices(len(v)) < count
    p = jnp.where(is_real, probes(len(v), first=first), 0).astype(v.dtype)
    images, expected = psum((matmul(p, jnp.where(is_real[:, None], v, 0)), matmul(p, p.T)), axes)
    limit = _EIGENSOLVER_SLACK * relative_tolerance(size, v.dtype) * size**0.5
    return excess_of(norm_from_forms(matmul(images, adjoint(images)) - expected), limit)


class Pencil(NamedTuple):
    """The surveys of A and of B = L L^H, and what was made of them: C = 2^power L^-1 A L^-H.

    The Cholesky factorisation, the reduction and the way back each change A - w B by about
    eps ||B|| ||C||. That exceeds eps ||A|| only if B is ill conditioned, and then also in LAPACK.
    """

    of_a: Survey
    of_b: Survey
    power: jax.Array

    def reduction(self, forms: jax.Array, norm: jax.Array) -> jax.Array:
        """The excess of L C L^H = A, from p^T L C L^H q for the probes, and the norm of C."""
        products = ldexp(self.of_a.probes_times, self.power)
        errors = forms - (products[:, None] * probes(products.shape[1])).sum(-1)
        return excess_of(norm_from_forms(errors), self._limit(norm))

    def eigenpairs(
        self, w: jax.Array, v: jax.Array, wanted: range, axes: Axes
    ) -> tuple[jax.Array, jax.Array]:
        """The excess of A v = w B v, and the spreads, from C's values and a block of vectors."""
        products = ldexp(self.of_a.probes_times, self.power), self.of_b.probes_times
        errors, lengths = _residuals(*products, w, v, wanted, axes)
        excess = pmax(excess_of(errors, self._limit(jnp.abs(w).max())), axes)
        errors, lengths = (whole_rows(x[:, 0], len(wanted), axes) for x in (errors, lengths))
        norms, lengths = (
            (ldexp(self.of_a.norm, self.power), self.of_b.norm),
            lengths / jnp.sqrt(self.of_b.scale),
        )
        return excess, spreads_of_pencil(
            norms, w[wanted.start : wanted.stop], lengths, errors, len(w)
        )

    def _limit(self, norm: jax.Array) -> jax.Array:
        of_a, of_b = (tolerance(x, True, _EIGENSOLVER_SLACK) for x in (self.of_a, self.of_b))
        coherent = (
            coherent_tolerance(self.of_b.probes_times.shape[1], norm.dtype) * self.of_b.mean_sum
        )
        return ldexp(of_a, self.power) + norm * jnp.maximum(of_b, coherent)


def _residuals(
    p_a: jax.Array, p_b: jax.Array, w: jax.Array, v: jax.Array, wanted: range, axes: Axes
) -> tuple[jax.Array, jax.Array]:
    """||A v - w B v|| / ||v|| and ||v|| for a block of vectors, from the rows p^T A and p^T B."""
    own = wanted.start + position(axes) * len(v) + indices(len(v))[:, None]
    sums = Checksums.of(v, jnp.concatenate([p_a, p_b]))
    of_a, of_b = jnp.split(sums.products, 2, 1)
    errors = norms(of_a - w.take(own, mode="clip") * of_b) / (PROBES**0.5 * sums.norm)
    return jnp.where(own < wanted.stop, errors, 0), sums.norm / sums.scale
