"""Verifies what is found of a general matrix against its fingerprint, in O(N^2) work."""

import jax.numpy as jnp
from jax import Array

from jaxmg._blas.gemv import gemv
from jaxmg._checks.fingerprint import Fingerprint
from jaxmg._checks.residuals import excess_of, overall_tolerance
from jaxmg._core.numerics import adjoint, matmul
from jaxmg._core.probes import norm_from_forms, probed_norm, probes
from jaxmg._core.scaling import ldexp
from jaxmg._matrix import DistMatrix

_SLACK = 2  # a matrix that converges slowly takes many sweeps, and each of them rounds


def tolerance(size: int, dtype: jnp.dtype) -> float:
    """The backward error that is allowed, relative to the Frobenius norm."""
    return _SLACK * overall_tolerance(size, dtype)


def flushed(of_a: Fingerprint) -> Array:
    """What the fingerprint may miss, since it takes subnormal entries for zero."""
    longest = max(of_a.times_probes.shape[1], of_a.probes_times.shape[1])
    return longest**1.5 * (jnp.finfo(of_a.norm.dtype).tiny * of_a.scale)


def probes_like(a: DistMatrix) -> Array:
    """As long as its columns."""
    return probes(a.rows.size).astype(a.dtype)


def similarity(of_a: Fingerprint, t: DistMatrix, probed_z: Array) -> Array:
    """The excess of scale A = Z T Z^H, and of Z^H Z = I, from the rows p^T Z."""
    p, allowed = probes_like(t), tolerance(t.rows.size, t.dtype)
    errors = matmul(probed_z, gemv(t, probed_z.conj()).T) - matmul(p, of_a.times_probes.T)
    skew = matmul(probed_z, adjoint(probed_z)) - matmul(p, p.T)
    return jnp.maximum(
        excess_of(norm_from_forms(errors), allowed * of_a.norm + flushed(of_a)),
        excess_of(norm_from_forms(skew), allowed * t.rows.size**0.5),
    )


def eigenpair_error(of_a: Fingerprint, w: Array, probed_av: Array, probed_v: Array) -> Array:
    """The largest ||scale A v - w v|| of unit vectors v, over the norm of scale A."""
    residuals = probed_norm(probed_av - w * probed_v, axis=0)
    return excess_of(jnp.maximum(residuals - flushed(of_a), 0), of_a.norm + flushed(of_a))


def sylvester(a: Fingerprint, b: Fingerprint, c: Fingerprint, x: Fingerprint) -> Array:
    """The excess of A X + X B = C."""
    rows, columns = x.times_probes.shape[1], x.probes_times.shape[1]
    larger = jnp.maximum(a.largest_exponent, b.largest_exponent)
    # All is in the units of the larger product.
    powers = a.largest_exponent, b.largest_exponent, c.largest_exponent - x.largest_exponent
    of_a, of_b, of_c = (ldexp(jnp.ones_like(a.norm), power - larger) for power in powers)
    errors = (
        of_a * matmul(a.probes_times, x.times_probes.T)
        + of_b * matmul(x.probes_times, b.times_probes.T)
        - of_c * matmul(probes(rows).astype(c.times_probes.dtype), c.times_probes.T)
    )
    norm = of_a * a.norm + of_b * b.norm
    missed = (
        (of_a * flushed(a) + of_b * flushed(b)) * x.norm + norm * flushed(x) + of_c * flushed(c)
    )
    limit = tolerance(max(rows, columns), a.norm.dtype) * norm * x.norm + missed
    return jnp.where(c.norm == 0, 0, excess_of(norm_from_forms(errors), limit))
