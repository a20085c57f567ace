"""The QR factorisation and the steps that use it, each verified, for matrices in blocks of rows.

They run within the opaque part of a routine. The columns of every matrix are first scaled by powers
of two, which changes no digit of a result, and makes all limits hold column by column.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxmg._algorithms.qr import Reflectors, apply_q, geqrf
from jaxmg._algorithms.triangular import substitute
from jaxmg._backends.choice import platform_for
from jaxmg._backends.local import most_rows_for_lapack
from jaxmg._blas.trmm import lower_times
from jaxmg._blas.trsm import trsv
from jaxmg._checks import residuals as verify
from jaxmg._core.collectives import Axes, pmax, position, psum
from jaxmg._core.integers import ceil_div
from jaxmg._core.loops import over_strips, strip_width
from jaxmg._core.numerics import abs_squared, matmul, real_type, typical_rounding
from jaxmg._core.probes import PROBES, probed_norm, probes
from jaxmg._core.scaling import exponents_of, ldexp
from jaxmg._core.slicing import indices, pad_to, window, with_window
from jaxmg._core.status import Status, first_failure, flag
from jaxmg._drivers.products import own_indices
from jaxmg._drivers.rectangular import RectangularPlan, Shape
from jaxmg._kernels.dense import Triangle
from jaxmg._kernels.moves import zeros_after
from jaxmg._matrix.distribution import Distribution
from jaxmg._matrix.matrix import DistMatrix
from jaxmg._matrix.redistribute import distribute, transpose, undistribute

_OVER_MEASURED = 16  # the error of one column, over that which the check finds for all
# Of a probe, whose entries are O(1). Four probes come so near to a given hyperplane by a chance of
# about its fourth power.
_LARGEST_MISS = 2**-7
# Terms that may be added one at a time, however long a column is: by our kernels on CPUs, and else.
_OUR_LONGEST_RUN, _LONGEST_RUN = 256, 4096
_ROWS_TO_AN_EPS = 256  # LAPACK and cuSOLVER take whole columns, and add up their blocks in one run
_MOST_IN_TURN, _MOST_VECTORS_IN_TURN = 32, 8  # columns of A and of B, for `apply_q`
_L, _R = Triangle(lower=True), Triangle(lower=True, adjoint=True)


class QR(NamedTuple):
    """A device's part of A diag(2^powers) = Q R. The tangent of ``packed`` is that of A's rows."""

    packed: jax.Array
    status: jax.Array
    t: jax.Array
    powers: jax.Array
    norm: jax.Array  # of the scaled matrix
    lacks_rank: jax.Array

    def reflectors(self, plan: RectangularPlan) -> Reflectors:
        return Reflectors(plan.unpack(self.packed), self.t)


class _Scaled(NamedTuple):
    """A block of rows, with each column times a power of two that makes its entries O(1)."""

    rows: jax.Array
    status: jax.Array
    powers: jax.Array
    norms: jax.Array  # of the columns
    images: jax.Array  # this device's rows of the product with the probes


def factor(plan: RectangularPlan, block: jax.Array, by_columns: bool = False) -> QR:
    """From a block of the rows of A, or of its columns."""
    shape = plan.distribution.packed_shape
    if by_columns:
        rows = transpose(block, plan.layout.resized(plan.shape[1]), plan.layout, plan.axes)
        scaled = _scaled(plan, rows, None)
    else:
        scaled = _scaled(plan, block, shape)
    q = geqrf(distribute(pad_to(scaled.rows.conj(), shape), plan.distribution))
    norm, (height, width) = jnp.sqrt((scaled.norms**2).sum()), plan.shape

    # Q^H (A p) = [R p; 0]
    found = undistribute(apply_q(q, _distributed(plan, scaled.images, height), undo=True))
    trapezoid = DistMatrix(q.packed.local, _resized(plan, width, plan.short))
    expected = lower_times(trapezoid, probes(width).astype(plan.dtype), adjoint=True).T
    errors = found.conj() - expected.take(
        own_indices(len(found), plan.axes)[:, 0], 0, mode="fill", fill_value=0
    )
    error = jnp.sqrt(psum(abs_squared(errors).sum(), plan.axes) / PROBES)
    status = first_failure(scaled.status, _verdict(plan, error, norm))
    lacks_rank = _lacks_rank(plan, trapezoid, scaled.norms, error / norm, found.conj())
    return QR(q.packed.packed, status, q.t, scaled.powers, norm, lacks_rank)


def _lacks_rank(
    plan: RectangularPlan, lower: DistMatrix, norms: jax.Array, error: jax.Array, images: jax.Array
) -> jax.Array:
    """Of the leading columns, from R^H, the relative ``error`` of the factor and rows of Q^H A p.

    The rank is full if the least singular value is above rounding, once all columns have the length
    1. Heavy rows push that value down, yet QR may have kept each light row to its own precision.
    So the rank is full too if solving A x = A p gives back the probes p. If it is not, A p lacks
    their part in the null space, and no solve can find that.
    """
    (height, width), count = plan.shape, plan.short
    square, norms, p = lower.leading(count), norms[:count], probes(width).astype(plan.dtype)
    b = _first_rows(images, count, plan.axes).T
    if width > height:
        b -= lower_times(lower, jnp.where(indices(width) < count, 0, p), adjoint=True)

    # A step of inverse iteration, which gives NaN on overflow. The solve shares its second half.
    first = trsv(square, p[:, :count] * norms, _L)
    second, x = jnp.split(trsv(square, jnp.concatenate([first, b]), _R), 2)
    least = probed_norm(first) / probed_norm(second * norms)
    is_above_rounding = least > jnp.maximum(_OVER_MEASURED * error, _least_rounding(plan))
    gives_probes = probed_norm(x - p[:, :count]) < _LARGEST_MISS
    return pmax(jnp.int32(~(is_above_rounding | gives_probes)), plan.axes) > 0


def _first_rows(rows: jax.Array, count: int, axes: Axes) -> jax.Array:
    """Of a matrix in blocks of rows, on every device."""
    wanted = indices(count) - position(axes) * len(rows)
    wanted = jnp.where(wanted < 0, len(rows), wanted)
    return psum(rows.take(wanted, 0, mode="fill", fill_value=0), axes)


def _least_rounding(plan: RectangularPlan) -> float:
    """A 32-bit type has no digits for a wide margin."""
    size = max(plan.shape) if jnp.finfo(plan.dtype).bits == 64 else plan.short
    return typical_rounding(size, plan.dtype)


def upper(plan: RectangularPlan, qr: QR, height: int, power: Any = 0) -> jax.Array:
    """This device's rows of 2^power R, with zeros down to that ``height``."""
    lower = plan.unpack(qr.packed).with_columns(height)
    lower = lower.of(jnp.where(lower.own_rows >= lower.own_columns[:, None], lower.local, 0))
    return ldexp(undistribute(lower).conj(), power - qr.powers)


def times_q(
    plan: RectangularPlan, qr: QR, rows: jax.Array, adjoint: bool, is_upper: bool = False
) -> tuple[jax.Array, jax.Array]:
    """The status, and Q B or Q^H B for the thin Q. The reflections must keep each column's norm.

    A B that ``is_upper`` is square, and takes as many columns of Q as it has.
    """
    scaled, height = _scaled(plan, rows, rows.shape), plan.shape[0]
    given = rows.shape[1] if is_upper else height if adjoint else plan.short
    x = _distributed(plan, scaled.rows, given).with_columns(height)
    in_turn = adjoint and plan.short <= _MOST_IN_TURN and rows.shape[1] <= _MOST_VECTORS_IN_TURN
    x = apply_q(qr.reflectors(plan), x, undo=adjoint, is_upper=is_upper, in_turn=in_turn)
    squares = x.rows.whole(psum(abs_squared(x.local).sum(0), x.grid.own_row)[None])[0]
    verdict = _verdict(plan, jnp.abs(jnp.sqrt(squares) - scaled.norms), scaled.norms)
    found = undistribute(x.with_columns(plan.short) if adjoint else x).conj()
    return first_failure(scaled.status, verdict), ldexp(found, -scaled.powers)


def solve_r(
    plan: RectangularPlan, qr: QR, rows: jax.Array, adjoint: bool
) -> tuple[jax.Array, jax.Array]:
    """The status, and R^-1 B or R^-H B, for the leading square of the scaled R."""
    lower, axes = plan.unpack(qr.packed).leading(plan.short), plan.axes
    by_rows, by_columns = plan.layout.resized(plan.short), plan.layout.resized(rows.shape[1])
    scaled = _scaled(plan, rows, rows.shape)
    b = transpose(scaled.rows, by_rows, by_columns, axes)
    x = substitute(lower, b, [_L if adjoint else _R], replicated=False)

    p = probes(plan.short).astype(rows.dtype)
    errors = matmul(x, lower_times(lower, p, adjoint).conj().T) - matmul(b, p.T)
    verdict = _verdict(plan, verify.norms(errors) / PROBES**0.5, qr.norm * verify.norms(x))
    x = ldexp(transpose(x, by_columns, by_rows, axes), -scaled.powers)
    return first_failure(scaled.status, verdict), x


def _scaled(plan: RectangularPlan, rows: jax.Array, shape: Shape | None) -> _Scaled:
    """Padded to a ``shape``, or else in place. It is zero unless it is finite."""
    (count, width), axes, limits = rows.shape, plan.axes, jnp.finfo(rows.dtype)
    height, p = strip_width(count), probes(width).astype(rows.dtype)

    def strip_at(rows: jax.Array, start: jax.Array) -> jax.Array:
        return window(rows, (start, 0), (height, width))

    def find_largest(start: jax.Array, _: jax.Array, largest: jax.Array) -> jax.Array:
        return jnp.maximum(largest, exponents_of(strip_at(rows, start)).max(0))

    least = jnp.full(width, limits.minexp - 1, jnp.int32)
    largest = pmax(over_strips(count, height, find_largest, least), axes)
    status = flag((largest == limits.maxexp).any(), Status.NON_FINITE)

    def scale(start: jax.Array, fresh: jax.Array, state: tuple) -> tuple:
        out, squares, images = state
        strip = strip_at(rows if shape else out, start)
        is_done = ~fresh[:, None] & (shape is None)
        strip = jnp.where(status == 0, jnp.where(is_done, strip, ldexp(strip, -largest)), 0)
        out = with_window(out, (start, 0), strip)
        strip = strip_at(out, start)  # read again, or XLA would copy the array that it came from
        squares += jnp.where(fresh[:, None], abs_squared(strip), 0).sum(0)
        return out, squares, with_window(images, (start, 0), matmul(strip, p.T))

    after = status.astype(rows.dtype)
    out, images = zeros_after(shape, after) if shape else rows, zeros_after((count, PROBES), after)
    state = out, jnp.zeros(width, real_type(rows)), images
    out, squares, images = over_strips(count, height, scale, state)
    return _Scaled(out, status, -largest, jnp.sqrt(psum(squares, axes)), images)


def _resized(plan: RectangularPlan, count: int, height: int, tile: int = 0) -> Distribution:
    """Of the adjoint of a matrix of ``count`` columns and ``height`` rows."""
    tiles = tile or plan.layout.tile, plan.layout.tile
    return Distribution.of((count, height), tiles, plan.distribution.grid)


def _distributed(plan: RectangularPlan, rows: jax.Array, height: int) -> DistMatrix:
    """The adjoint of a matrix of ``height`` rows, beside the factor."""
    count = rows.shape[1]
    distribution = _resized(
        plan, count, height, min(plan.layout.tile, ceil_div(count, plan.grid_rows))
    )
    return distribute(pad_to(rows.conj(), distribution.packed_shape), distribution)


def tolerance(plan: RectangularPlan, by_lapack: bool = False) -> float:
    """The relative error that passes in a factorisation.

    Our sums down a column are trees of short ones, so its length counts only where a library may
    take it whole: on GPUs, and up to a bound in an SVD ``by_lapack``.
    """
    rows, eps = max(plan.shape), float(jnp.finfo(plan.dtype).eps)

    def for_runs_of(terms: int) -> float:
        return verify.overall_tolerance(max(plan.short, min(rows, terms)), plan.dtype)

    is_on_cpus = platform_for(plan.placement) == "cpu"
    if is_on_cpus and not by_lapack:
        return for_runs_of(_OUR_LONGEST_RUN)
    whole = min(rows, most_rows_for_lapack(plan.short)) if is_on_cpus else rows
    return min(for_runs_of(_LONGEST_RUN) + whole / _ROWS_TO_AN_EPS * eps, for_runs_of(whole))


def _verdict(plan: RectangularPlan, errors: jax.Array, norms: jax.Array) -> jax.Array:
    limits = tolerance(plan) * norms
    return flag(pmax(jnp.int32(~(errors <= limits).all()), plan.axes), Status.VERIFICATION_FAILED)
