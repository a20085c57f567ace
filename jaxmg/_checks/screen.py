"""Finds a matrix that is not Hermitian, mostly from its fingerprint."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxmg._checks.asymmetry import Diagonal, has_low_rank
from jaxmg._checks.fingerprint import Fingerprint
from jaxmg._core.collectives import pmin, psum
from jaxmg._core.numerics import typical_rounding
from jaxmg._core.probes import PROBES
from jaxmg._core.scaling import ldexp
from jaxmg._core.status import Status, first_failure, flag
from jaxmg._kernels.survey import MAX_ASYMMETRY, survey_triangles
from jaxmg._matrix import DistMatrix

# The non-zero entries of one triangle over those of the other. Rounding noise stays above it.
_LOPSIDED = 0.6


def asymmetry_in_64_bits(size: int) -> float:
    """The most that such input may have, relative to its norm: a few roundings of float32."""
    return 4 * typical_rounding(size, jnp.float32)


def screen_hermitian(a: DistMatrix, of_a: Fingerprint, was_32_bit: bool = False) -> Array:
    """The status of a matrix in blocks that is to be Hermitian.

    32-bit input, also one that ``was_32_bit`` before it was promoted, may have the noise of TF32 or
    bfloat16. 64-bit input may have that of float32.

    A nearly diagonal product, such as V^H (A V), has noise in proportion to its diagonal, which a
    norm cannot tell from a missing triangle. But noise fills both triangles. If one has far more
    zeros than the other, the diagonal excuses no asymmetry beyond the type's own rounding, and
    none in a row beside whose own entries it is gross.
    """
    (asymmetry, in_rows, has_gross_row), norm = of_a.compare_sides(), of_a.norm
    size, may_be_coarse = a.rows.size, was_32_bit or jnp.finfo(a.dtype).bits == 32
    is_gross = asymmetry > (MAX_ASYMMETRY if may_be_coarse else asymmetry_in_64_bits(size)) * norm
    unexplained = asymmetry - typical_rounding(size, a.dtype) * norm
    is_suspect = ((unexplained > 0) | has_gross_row) & ~is_gross
    stored = a.column_major.T  # A or A^T, whichever is row-major; either will do here
    corner = stored.rows.own(1)[0] - stored.columns.own(1)[0]
    triangles = survey_triangles(a.local, of_a.scale, corner, is_suspect * jnp.int32(len(a.local)))

    products = of_a.times_probes[:PROBES]
    gaps, diagonal = products - of_a.probes_times[:PROBES].conj(), None
    if may_be_coarse and jnp.iscomplexobj(a.local) and size:
        diagonal = Diagonal.of_block(a, of_a.scale, gaps)
    (below, above, squares), diagonal = psum((triangles, diagonal), a.grid.axes)

    is_lopsided = jnp.minimum(below, above) < _LOPSIDED * jnp.maximum(below, above)
    # Beside a huge entry, the squares on both sides underflow.
    counts = jnp.maximum(unexplained, in_rows) >= MAX_ASYMMETRY * jnp.sqrt(squares)
    is_refused = is_gross | (is_lopsided & counts)
    if may_be_coarse:
        is_refused |= has_low_rank(gaps, products, norm)
    if diagonal is not None:
        stands_out = is_suspect & diagonal.stands_out(norm, squares, below + above, size)
        is_refused |= stands_out | diagonal.has_trace(norm)
    return first_failure(of_a.finite_status, flag(is_refused, Status.NOT_HERMITIAN))


def screen_finite(a: DistMatrix) -> Array:
    """The status of a matrix that has no fingerprint."""
    is_finite = jnp.isfinite(lax.stop_gradient(a.local)).all()
    return pmin(flag(~is_finite, Status.NON_FINITE), a.grid.axes)


class Scaled(NamedTuple):
    """Stands for 2^power A, which has that Frobenius ``norm``, without a scaled copy."""

    matrix: DistMatrix
    power: Array
    norm: Array


class Screened(NamedTuple):
    """An input, as the body of a driver gets it."""

    matrix: DistMatrix
    fingerprint: Fingerprint
    status: Array
    power: Array  # the work is to be done on 2^power A

    @property
    def scaled(self) -> DistMatrix:
        return self.matrix.map(lambda values: ldexp(values, self.power))
