"""One pass over the input, in O(N^2) work, which exchanges only O(N) numbers.

It finds non-finite and non-Hermitian matrices by their products with a few fixed probe vectors,
and leaves those products as checksums for the result.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxmg._checks.asymmetry import Diagonal, has_low_rank
from jaxmg._core.collectives import Axes, pmin, position, psum
from jaxmg._core.integers import round_up
from jaxmg._core.numerics import typical_rounding
from jaxmg._core.probes import PROBES
from jaxmg._core.scaling import exponent
from jaxmg._core.slicing import with_window
from jaxmg._core.status import Status, first_failure, flag
from jaxmg._kernels.survey import (
    MAX_ASYMMETRY,
    compare_sides,
    probes_of_type,
    survey_rows,
    survey_triangles,
)
from jaxmg._matrix.matrix import DistMatrix

# The non-zero entries of one triangle over those of the other. Rounding noise stays above it.
_LOPSIDED = 0.6


class Survey(NamedTuple):
    """What a pass leaves of M = scale A, on every device. The scale makes its entries O(1)."""

    scale: jax.Array
    norm: jax.Array  # Frobenius
    mean_sum: jax.Array  # of the magnitudes in a row or column: no 1-norm or infinity norm is less
    times_probes: jax.Array  # M p, a row for each probe p
    probes_times: jax.Array  # p^T M

    @property
    def T(self) -> "Survey":
        """That of the transpose."""
        return self._replace(times_probes=self.probes_times, probes_times=self.times_probes)

    @property
    def largest_exponent(self) -> jax.Array:
        """Of the entries of A."""
        return -exponent(self.scale)

    @property
    def asymmetry(self) -> jax.Array:
        """An estimate of ||M - M^H||."""
        return self.compare_sides()[0]

    def compare_sides(self) -> tuple[jax.Array, ...]:
        return compare_sides(self.times_probes, self.probes_times)

    @property
    def finite_status(self) -> jax.Array:
        return flag(~jnp.isfinite(self.norm), Status.NON_FINITE)


def survey(rows: jax.Array, axes: Axes, transposed: bool = False, count: int = PROBES) -> Survey:
    """From this device's block of the rows of A, or of its columns if ``transposed``.

    It uses ``count`` probes.
    """
    height, size = rows.shape
    first, total = position(axes) * height, height * lax.axis_size(axes)
    # The native form reads four entries at a time.
    p = probes_of_type(rows.dtype, round_up(size, 4), count)
    own = probes_of_type(rows.dtype, round_up(height, 4), count, first)
    own_scale, squares, parts, right, left = survey_rows(rows, p, own)
    right, left = right[:, :height], left[:, :size]
    scale = pmin(own_scale, axes)
    if axes:
        ratio = scale / own_scale
        right = with_window(jnp.zeros((count, total), rows.dtype), (0, first), right)[:, :size]
        sums = squares * ratio**2, parts * ratio, right * ratio, left * ratio
        squares, parts, right, left = psum(sums, axes)
    found = Survey(scale, jnp.sqrt(squares), _mean_sum(parts, size, rows.dtype), right, left)
    return found.T if transposed else found


def survey_lower(lower: DistMatrix) -> Survey:
    """Of the Hermitian matrix that has this lower triangle and zeros above it. It has no probes."""
    (count, height), size, axes = lower.local.shape, lower.columns.size, lower.grid.axes
    p, q = (jnp.zeros((PROBES, round_up(n, 4)), lower.local.dtype) for n in (height, count))
    own_scale, squares, parts, _, _ = survey_rows(lower.local, p, q)
    scale = pmin(own_scale, axes)
    ratio, diagonal = scale / own_scale, jnp.abs(lower.own_diagonal().real * scale)
    sums = 2 * squares * ratio**2 - (diagonal**2).sum(), 2 * parts * ratio - diagonal.sum()
    squares, parts = psum(sums, axes)
    none = jnp.zeros((PROBES, size), p.dtype)
    return Survey(scale, jnp.sqrt(squares), _mean_sum(parts, size, p.dtype), none, none)


def _mean_sum(parts: jax.Array, size: int, dtype: jnp.dtype) -> jax.Array:
    """|z| >= (|Re z| + |Im z|) / sqrt(2)"""
    return parts / (max(size, 1) * (2**0.5 if dtype.kind == "c" else 1))


def asymmetry_in_64_bits(size: int) -> float:
    """The most that such input may have, relative to its norm: a few roundings of float32."""
    return 4 * typical_rounding(size, jnp.float32)


def screen_hermitian(
    rows: jax.Array, surveyed: Survey, axes: Axes, was_32_bit: bool = False
) -> jax.Array:
    """The status of a matrix that is to be Hermitian, from this device's block and its survey.

    32-bit input, also one that ``was_32_bit`` before it was promoted, may have the noise of TF32 or
    bfloat16. 64-bit input may have that of float32.

    A nearly diagonal product, such as V^H (A V), has noise in proportion to its diagonal, which a
    norm cannot tell from a missing triangle. But noise fills both triangles. If one has far more
    zeros than the other, the diagonal excuses no asymmetry beyond the type's own rounding, and
    none in a row beside whose own entries it is gross.
    """
    (asymmetry, in_rows, has_gross_row), norm = surveyed.compare_sides(), surveyed.norm
    size, may_be_coarse = rows.shape[1], was_32_bit or jnp.finfo(rows.dtype).bits == 32
    is_gross = asymmetry > (MAX_ASYMMETRY if may_be_coarse else asymmetry_in_64_bits(size)) * norm
    unexplained = asymmetry - typical_rounding(size, rows.dtype) * norm
    is_suspect = ((unexplained > 0) | has_gross_row) & ~is_gross
    first, count = position(axes) * len(rows), is_suspect * jnp.int32(len(rows))
    triangles = survey_triangles(rows, surveyed.scale, first, count)

    products = surveyed.times_probes[:PROBES]
    gaps, diagonal = products - surveyed.probes_times[:PROBES].conj(), None
    if may_be_coarse and jnp.iscomplexobj(rows) and size:
        diagonal = Diagonal.of_block(rows, surveyed.scale, gaps, axes)
    (below, above, squares), diagonal = psum((triangles, diagonal), axes)

    is_lopsided = jnp.minimum(below, above) < _LOPSIDED * jnp.maximum(below, above)
    # Beside a huge entry, the squares on both sides underflow.
    counts = jnp.maximum(unexplained, in_rows) >= MAX_ASYMMETRY * jnp.sqrt(squares)
    is_refused = is_gross | (is_lopsided & counts)
    if may_be_coarse:
        is_refused |= has_low_rank(gaps, products, norm)
    if diagonal is not None:
        stands_out = is_suspect & diagonal.stands_out(norm, squares, below + above, size)
        is_refused |= stands_out | diagonal.has_trace(norm)
    return first_failure(surveyed.finite_status, flag(is_refused, Status.NOT_HERMITIAN))


def screen_finite(rows: jax.Array, axes: Axes) -> jax.Array:
    """From this device's part of an array, the status of the whole."""
    return pmin(flag(~jnp.isfinite(rows).all(), Status.NON_FINITE), axes)
