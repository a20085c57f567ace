"""One pass over a matrix, which leaves its norms and its products with a few fixed probes.

They show whether it is finite and whether it is Hermitian, and later whether a result fits it.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxmg._core.collectives import pmin, position, psum
from jaxmg._core.integers import round_up
from jaxmg._core.loops import over_strips, strip_width
from jaxmg._core.numerics import matmul
from jaxmg._core.probes import PROBES
from jaxmg._core.scaling import exponent
from jaxmg._core.slicing import resized, window
from jaxmg._core.status import Status, flag
from jaxmg._kernels.survey import compare_sides, probes_of_type, survey_rows, survey_vectors
from jaxmg._matrix import Dimension, DistMatrix


class Fingerprint(NamedTuple):
    """What a pass leaves of M = scale A. The scale makes its entries O(1)."""

    scale: Array
    norm: Array  # Frobenius
    mean_sum: Array  # of the magnitudes in a row or column: no 1-norm or infinity norm is less
    times_probes: Array  # M p, a row for each probe p
    probes_times: Array  # p^T M

    @property
    def T(self) -> "Fingerprint":
        """That of the transpose."""
        return self._replace(times_probes=self.probes_times, probes_times=self.times_probes)

    def conj(self) -> "Fingerprint":
        right, left = self.times_probes.conj(), self.probes_times.conj()
        return self._replace(times_probes=right, probes_times=left)

    @property
    def largest_exponent(self) -> Array:
        """Of the entries of A."""
        return -exponent(self.scale)

    @property
    def asymmetry(self) -> Array:
        """An estimate of ||M - M^H||."""
        return self.compare_sides()[0]

    def compare_sides(self) -> tuple[Array, ...]:
        return compare_sides(self.times_probes, self.probes_times)

    @property
    def finite_status(self) -> Array:
        return flag(~jnp.isfinite(self.norm), Status.NON_FINITE)


def fingerprint(a: DistMatrix, count: int = PROBES, whole: bool = True) -> Fingerprint:
    """With ``count`` probes, on every device.

    Unless they are ``whole``, the products stay split as the rows and the columns of A are. That is
    for a matrix of which one side may be far longer than a shard is wide.
    """
    if a.is_conjugated:
        return fingerprint(a.conj(), count, whole).conj()
    if not a.distribution.row_major:
        return fingerprint(a.T, count, whole).T
    (height, width), grid = a.local.shape, a.grid
    # The native form reads four entries at a time.
    p = own_probes(a.columns, round_up(width, 4), a.dtype, count)
    q = own_probes(a.rows, round_up(height, 4), a.dtype, count)
    own_scale, squares, parts, right, left = survey_rows(a.local, p, q)
    right, left, scale = right[:, :height], left[:, :width], pmin(own_scale, grid.axes)
    if whole:
        right, left = a.rows.placed(right), a.columns.placed(left)
    if grid.axes:
        ratio = scale / own_scale
        squares, parts, right, left = squares * ratio**2, parts * ratio, right * ratio, left * ratio
    if whole:
        squares, parts, right, left = psum((squares, parts, right, left), grid.axes)
    else:
        squares, parts = psum((squares, parts), grid.axes)
        right, left = psum(right, grid.own_row), psum(left, grid.own_column)
    return Fingerprint(scale, jnp.sqrt(squares), _mean_sum(parts, a), right, left)


def own_probes(side: Dimension, length: int, dtype: DTypeLike, count: int = PROBES) -> Array:
    """The entries of the probes at the first ``length`` local indices."""
    if side.is_in_blocks:
        return probes_of_type(dtype, length, count, position(side.among) * side.tile)
    return resized(side.part_of(probes_of_type(dtype, side.size, count)), (count, length))


def fingerprint_of_lower(lower: DistMatrix) -> Fingerprint:
    """Of the Hermitian matrix that has this lower triangle and zeros above it. It has no probes."""
    (count, height), axes = lower.local.shape, lower.grid.axes
    p, q = (jnp.zeros((PROBES, round_up(n, 4)), lower.dtype) for n in (height, count))
    own_scale, squares, parts, _, _ = survey_rows(lower.local, p, q)
    scale = pmin(own_scale, axes)
    ratio, diagonal = scale / own_scale, jnp.abs(lower.own_diagonal().real * scale)
    sums = 2 * squares * ratio**2 - (diagonal**2).sum(), 2 * parts * ratio - diagonal.sum()
    squares, parts = psum(sums, axes)
    none = jnp.zeros((PROBES, lower.columns.size), p.dtype)
    return Fingerprint(scale, jnp.sqrt(squares), _mean_sum(parts, lower), none, none)


def _mean_sum(parts: Array, a: DistMatrix) -> Array:
    """|z| >= (|Re z| + |Im z|) / sqrt(2)"""
    return parts / (max(a.columns.size, 1) * (2**0.5 if a.dtype.kind == "c" else 1))


class ColumnFingerprints(NamedTuple):
    """The same for each of a device's whole columns v, each times a scale of its own."""

    scale: Array
    norm: Array
    one_norm: Array
    products: Array  # u^T v, for each of a few rows u

    @classmethod
    def of(cls, a: DistMatrix, rows: Array | None = None) -> "ColumnFingerprints":
        """The default rows are the probes."""
        u = probes_of_type(a.dtype, a.rows.size) if rows is None else rows
        return cls(*survey_vectors(a.values, u.astype(a.dtype)))


def own_trace(a: DistMatrix, scale: Array) -> Array:
    """This device's terms of the real part of the trace of ``scale`` A."""
    return (a.column_major.own_diagonal().real * scale).sum()


def one_norm(a: DistMatrix, scale: Array) -> Array:
    """Of ``scale`` A, for a row-major A."""
    (count, length), height = a.local.shape, strip_width(len(a.local))

    def add(start: Array, fresh: Array, sums: Array) -> Array:
        strip = jnp.abs(window(a.local, (start, 0), (height, length)) * scale)
        return sums + matmul(fresh.astype(strip.dtype), strip)

    sums = over_strips(count, height, add, jnp.zeros(length, scale.dtype))
    return psum(a.columns.placed(sums[None]), a.grid.axes).max(initial=0)
