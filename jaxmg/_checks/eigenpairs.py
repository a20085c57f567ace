"""Verifies eigenpairs, with the two kinds of limit that `residuals` derives."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxmg._checks.fingerprint import ColumnFingerprints, Fingerprint
from jaxmg._checks.residuals import (
    MOST_WIDENING,
    coherent_tolerance,
    excess_of,
    norms,
    relative_tolerance,
    tolerance,
)
from jaxmg._core.collectives import pmax, position, psum
from jaxmg._core.loops import over_strips
from jaxmg._core.numerics import adjoint, matmul, typical_rounding
from jaxmg._core.probes import PROBES, norm_from_forms, probed_norm, probes
from jaxmg._core.scaling import ldexp
from jaxmg._core.slicing import indices, window
from jaxmg._kernels.survey import probes_of_type, strip_height
from jaxmg._matrix import DistMatrix

_EIGENSOLVER_SLACK = 4  # it applies a reduction from both sides, and then undoes it
# LAPACK's ratios that the second limits admit. Ours are held to 10; the rest is for scatter.
_EIGEN_RATIO, _VALUE_RATIO = 8, 2


def eigenpair_probes(dtype: np.dtype) -> int:
    """The second limit of `eigenpairs` is close to LAPACK's, so its estimate must scatter little.

    In 64-bit types the first limit is wide enough, and they have no second.
    """
    return 64 if np.finfo(dtype).bits == 32 else PROBES


def eigenpairs(of_a: Fingerprint, w: Array, vectors: DistMatrix) -> Array:
    """The excess of A V = V diag(w) and V V^H = I, for the scaled A and a V of whole columns.

    The first limit is on each residual. The second is on each column e of A - V diag(w) V^H:
    ||e|| <= k sqrt(N) eps ||A||_1 gives ||e||_1 <= k N eps ||A||_1, a ratio of at most k.
    """
    v, axes, of_a = vectors.local, vectors.grid.axes, of_a.T  # the vectors are stored as rows
    (count, size), height = v.shape, strip_height(v)
    p = probes_of_type(v.dtype, size, len(of_a.probes_times))

    # In strips, or XLA on GPUs would copy V to pad its long sums.
    def add(start: Array, fresh: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
        own = position(axes) * count + start + indices(height)
        strip = jnp.where((fresh & (own < size))[:, None], window(v, (start, 0), (height, size)), 0)
        both = matmul(strip, jnp.concatenate([p, of_a.times_probes[:PROBES]]).T)
        overlaps, products = jnp.split(both, [len(p)], 1)
        weighted = w.take(own, mode="clip")[:, None] * overlaps
        residuals = norms(products - weighted[:, :PROBES]) / PROBES**0.5
        excess = excess_of(residuals, tolerance(of_a, True, _EIGENSOLVER_SLACK))
        weights = jnp.concatenate([overlaps[:, :PROBES], weighted], 1)
        return jnp.maximum(sums[0], excess), sums[1] + matmul(weights.T.conj(), strip)

    zeros = jnp.zeros((), w.dtype), jnp.zeros((PROBES + len(p), size), v.dtype)
    independent, projected = over_strips(count, height, add, zeros)
    times_identity, times_a = jnp.split(psum(projected, axes), [PROBES])

    least_norm = jnp.maximum(jnp.abs(w).max(), of_a.mean_sum)  # ||A||_2 <= ||A||_1
    limit = _EIGEN_RATIO * size**0.5 * float(jnp.finfo(w.dtype).eps) * least_norm
    coherent = excess_of(probed_norm(times_a - of_a.probes_times, 0), limit)
    coherent = coherent if len(p) > PROBES else jnp.full_like(coherent, jnp.inf)
    # The Frobenius norm of I is sqrt(N).
    limit = _EIGENSOLVER_SLACK * relative_tolerance(size, w.dtype) * size**0.5
    orthogonality = excess_of(probed_norm(times_identity - p[:PROBES]), limit)
    return pmax(jnp.maximum(jnp.minimum(pmax(independent, axes), coherent), orthogonality), axes)


def eigenvalues(of_a: Fingerprint, trace: Array, w: Array) -> Array:
    """Without vectors, only the invariants of the scaled A are left: its trace and its norm.

    A change E moves the norm by at most ||E||, and the trace by at most sqrt(N) ||E||. The second
    limit is g ||A||_1 on both, which holds one wrong value to a ratio of g / (N eps).
    """
    size, eps = len(w), float(jnp.finfo(w.dtype).eps)
    of_norm, of_trace = jnp.abs(jnp.linalg.norm(w) - of_a.norm), jnp.abs(w.sum() - trace)
    errors = jnp.stack([of_norm, of_trace / size**0.5])
    independent = excess_of(errors, tolerance(of_a, True, _EIGENSOLVER_SLACK))
    widest = MOST_WIDENING * _EIGENSOLVER_SLACK * typical_rounding(size, w.dtype)
    limit = min(_VALUE_RATIO * size * eps, widest) * of_a.mean_sum
    return jnp.minimum(independent, excess_of(jnp.stack([of_norm, of_trace]), limit))


def some_eigenpairs(of_a: Fingerprint, w: Array, v: DistMatrix, wanted: range) -> Array:
    """As `eigenpairs`, for all the values and the ``wanted`` vectors."""
    errors, _ = _residuals(of_a.probes_times[:PROBES], probes(len(w)), w, v, wanted)
    least_norm = jnp.maximum(jnp.abs(w).max(), of_a.mean_sum)
    coherent = coherent_tolerance(len(w), w.dtype) * least_norm
    limit = jnp.maximum(tolerance(of_a, True, _EIGENSOLVER_SLACK), coherent)
    return jnp.maximum(pmax(excess_of(errors, limit), v.grid.axes), orthonormal(v))


def orthonormal(vectors: DistMatrix) -> Array:
    """The excess of V^H V = I. It compares (V p)^H (V q) with p^T q."""
    v, axes, (size, count) = vectors.local, vectors.grid.axes, vectors.shape
    first = position(axes) * len(v)
    is_real = first + indices(len(v)) < count
    p = jnp.where(is_real, probes(len(v), first=first), 0).astype(v.dtype)
    images, expected = psum((matmul(p, jnp.where(is_real[:, None], v, 0)), matmul(p, p.T)), axes)
    limit = _EIGENSOLVER_SLACK * relative_tolerance(size, v.dtype) * size**0.5
    return excess_of(norm_from_forms(matmul(images, adjoint(images)) - expected), limit)


class Pencil(NamedTuple):
    """The fingerprints of A and of B = L L^H, and what was made of them: C = 2^power L^-1 A L^-H.

    The Cholesky factorisation, the reduction and the back-transformation each change A - w B by
    about eps ||B|| ||C||. That exceeds eps ||A|| only if B is ill conditioned, as in LAPACK.
    """

    of_a: Fingerprint
    of_b: Fingerprint
    power: Array

    def reduction(self, forms: Array, norm: Array) -> Array:
        """The excess of L C L^H = A, from p^T L C L^H q for the probes, and the norm of C."""
        products = ldexp(self.of_a.probes_times, self.power)
        errors = forms - (products[:, None] * probes(products.shape[1])).sum(-1)
        return excess_of(norm_from_forms(errors), self._limit(norm))

    def eigenpairs(self, w: Array, v: DistMatrix, wanted: range) -> tuple[Array, Array]:
        """The excess of A v = w B v, and the spreads, from C's values and the vectors."""
        products = ldexp(self.of_a.probes_times, self.power), self.of_b.probes_times
        errors, lengths = _residuals(*products, w, v, wanted)
        excess = pmax(excess_of(errors, self._limit(jnp.abs(w).max())), v.grid.axes)
        errors, lengths = (v.columns.whole(x.T)[0] for x in (errors, lengths))
        norms = ldexp(self.of_a.norm, self.power), self.of_b.norm
        values, lengths = w[wanted.start : wanted.stop], lengths / jnp.sqrt(self.of_b.scale)
        return excess, spreads_of_pencil(norms, values, lengths, errors, len(w))

    def _limit(self, norm: Array) -> Array:
        of_a, of_b = (tolerance(x, True, _EIGENSOLVER_SLACK) for x in (self.of_a, self.of_b))
        size = self.of_b.probes_times.shape[1]
        coherent = coherent_tolerance(size, norm.dtype) * self.of_b.mean_sum
        return ldexp(of_a, self.power) + norm * jnp.maximum(of_b, coherent)


def _residuals(
    p_a: Array, p_b: Array, w: Array, v: DistMatrix, wanted: range
) -> tuple[Array, Array]:
    """||A v - w B v|| / ||v|| and ||v|| for a device's vectors, from the rows p^T A and p^T B."""
    own = wanted.start + v.column_index
    sums = ColumnFingerprints.of(v, jnp.concatenate([p_a, p_b]))
    of_a, of_b = jnp.split(sums.products, 2, 1)
    errors = norms(of_a - w.take(own, mode="clip") * of_b) / (PROBES**0.5 * sums.norm)
    return jnp.where(own < wanted.stop, errors, 0), sums.norm / sums.scale


def spreads_of_pencil(
    norms: tuple[Array, Array], w: Array, lengths: Array, errors: ArrayLike, size: int
) -> Array:
    """The typical rounding of generalised eigenvalues, v^H r for a residual r of any direction.

    ``norms`` are those of A and B, ``lengths`` those of the vectors, and ``errors`` ||r|| / ||v||.
    """
    least = jnp.finfo(w.dtype).eps * (norms[0] + jnp.abs(jnp.where(jnp.isinf(w), 0, w)) * norms[1])
    return jnp.maximum(errors, least) * lengths * lengths / size**0.5
