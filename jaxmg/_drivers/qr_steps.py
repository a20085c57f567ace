"""The QR factorisation and the steps that use it, each verified.

The backends store A^H, so that a device's rows of A are columns of that. B goes beside it as B^H.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmg._algorithms.qr import Reflectors
from jaxmg._algorithms.triangular import LOWER, LOWER_ADJOINT
from jaxmg._backends.choice import platform_for
from jaxmg._blas.gemv import lower_times
from jaxmg._blas.trsm import trsv
from jaxmg._checks import residuals
from jaxmg._checks.columns import ScaledColumns, scale_columns
from jaxmg._core.collectives import pmax, psum
from jaxmg._core.integers import ceil_div
from jaxmg._core.numerics import abs_squared, matmul, typical_rounding
from jaxmg._core.probes import PROBES, probed_norm, probes
from jaxmg._core.slicing import indices
from jaxmg._core.status import Status, first_failure, flag
from jaxmg._drivers.driver import Outcome, driver
from jaxmg._drivers.factor import d_factorise
from jaxmg._kernels.dense import most_rows_for_lapack
from jaxmg._matrix import DistMatrix, Distribution, Shape
from jaxmg._planning import Plan

_OVER_MEASURED = 16  # the error of one column, over that which the check finds for all
# Of a probe, whose entries are O(1). Four probes come so near to a given hyperplane by a chance of
# about its fourth power.
_LARGEST_MISS = 2**-7
# Terms that may be added one at a time, however long a column is: by our kernels on CPUs, and else.
_OUR_LONGEST_RUN, _LONGEST_RUN = 256, 4096
_ROWS_TO_AN_EPS = 256  # LAPACK and cuSOLVER take whole columns, and add up their blocks in one run
_MOST_IN_ORDER, _MOST_VECTORS_IN_ORDER = 32, 8  # columns of A and of B, for `apply_q`


class LocalQR(NamedTuple):
    """A device's part of A diag(2^powers) = Q R. Its tangent is as that of a `LocalFactor`."""

    packed: DistMatrix
    given: Distribution
    status: Array
    t: Array
    powers: Array
    norm: Array  # of the scaled matrix
    lacks_rank: Array

    @property
    def extras(self) -> tuple[object, ...]:
        return self[self._fields.index("status") + 1 :]

    @property
    def short(self) -> int:
        return min(self.given.shape)

    def astype(self, dtype: np.dtype) -> "LocalQR":
        """Right-hand sides may have a wider type than their factor."""
        return self._replace(packed=self.packed.astype(dtype), t=self.t.astype(dtype))


def _screen_a(plan: Plan, a: DistMatrix) -> ScaledColumns:
    """Whole rows are scaled as they are copied, and can then be dealt out in place."""
    storage = plan.storage(a.T.shape)
    if a.distribution.has_whole_rows:
        return scale_columns(a, storage.packed_shape)
    return scale_columns(a.H.to(storage).H, None)._replace(given=a.distribution)


def _screen_b(_: Plan, b: DistMatrix, **__: object) -> ScaledColumns:
    rows = b if b.distribution.row_major else b.to(Distribution.blocks(b.shape, b.grid))
    return scale_columns(rows, rows.distribution.local_shape)._replace(given=b.distribution)


@driver(screen=[_screen_a], tangent=d_factorise)
def factor(plan: Plan, a: ScaledColumns) -> LocalQR:
    (height, width), norm = a.matrix.shape, jnp.sqrt((a.norms**2).sum())
    q = plan.backend.geqrf(a.matrix.H.to(plan.storage((width, height))))

    # Q^H (A p) = [R p; 0]
    found = plan.backend.apply_q(q, _images(a, q.packed), True, False, False)
    short, tiles = min(height, width), (q.packed.rows.tile,) * 2
    trapezoid = DistMatrix(q.packed.local, Distribution.of((width, short), tiles, q.packed.grid))
    expected = lower_times(trapezoid, probes(width).astype(plan.dtype), adjoint=True)
    expected = expected.take(found.own_rows, 0, mode="fill", fill_value=0)
    errors = found.local.conj() - expected.take(found.own_columns, 1, mode="fill", fill_value=0).T
    error = jnp.sqrt(psum(abs_squared(errors).sum(), plan.axes) / PROBES)

    top = found.with_columns(short).H
    images = top.to(top.distribution.replicated).local
    lacks_rank = _lacks_rank(plan, trapezoid, a.norms, error / norm, images)
    return LocalQR(q.packed, a.given, _verdict(plan, error, norm), q.t, a.power, norm, lacks_rank)


def _images(a: ScaledColumns, packed: DistMatrix) -> DistMatrix:
    """(A p)^H, beside the factor."""
    target = beside(packed, (a.matrix.rows.size, PROBES))
    if a.given.has_whole_rows:
        return DistMatrix(a.images, a.given.resized(target.T.shape)).H.to(target)
    return DistMatrix(target.rows.part_of(a.images.conj()), target)


def beside(packed: DistMatrix, shape: Shape) -> Distribution:
    """For the adjoint of a matrix of this shape."""
    (height, count), tile = shape, packed.columns.tile
    tiles = min(tile, ceil_div(count, packed.grid.rows)), tile
    return Distribution.of((count, height), tiles, packed.grid)


def _lacks_rank(plan: Plan, lower: DistMatrix, norms: Array, error: Array, images: Array) -> Array:
    """Of the leading columns, from R^H, the relative ``error`` of the factor and the rows R p.

    The rank is full if the least singular value is above rounding, once all columns have the length
    1. Heavy rows push that value down, yet QR may have kept each light row to its own precision.
    So the rank is full too if solving A x = A p gives back the probes p. If it is not, A p lacks
    their part in the null space, and no solve can find that.
    """
    width, count = lower.shape
    square, norms, p = lower.leading(count), norms[:count], probes(width).astype(plan.dtype)
    if width > count:
        images -= lower_times(lower, jnp.where(indices(width) < count, 0, p), adjoint=True)

    # A step of inverse iteration, which gives NaN on overflow. The solve shares its second half.
    first = trsv(square, p[:, :count] * norms, LOWER)
    second, x = jnp.split(trsv(square, jnp.concatenate([first, images]), LOWER_ADJOINT), 2)
    least = probed_norm(first) / probed_norm(second * norms)
    is_above_rounding = least > jnp.maximum(_OVER_MEASURED * error, _least_rounding(plan))
    gives_probes = probed_norm(x - p[:, :count]) < _LARGEST_MISS
    return pmax(jnp.int32(~(is_above_rounding | gives_probes)), plan.axes) > 0


def _least_rounding(plan: Plan) -> float:
    """A 32-bit type has no digits for a wide margin."""
    size = max(plan.shape) if jnp.finfo(plan.dtype).bits == 64 else min(plan.shape)
    return typical_rounding(size, plan.dtype)


def upper(qr: LocalQR, height: int, power: Array | int = 0) -> DistMatrix:
    """2^power R with zeros down to that ``height``, still in the factor's tiles."""
    return qr.packed.with_columns(height).tril().H.ldexp(power - qr.powers)


@driver(screen=[_screen_b], results=["x"], opaque=True)
def times_q(
    plan: Plan,
    b: ScaledColumns,
    qr: LocalQR,
    adjoint: bool = False,
    is_upper: bool = False,
    like: Distribution | None = None,
) -> Outcome:
    """Q B or Q^H B for the thin Q, in blocks ``like`` those of B unless others are given.

    A B that ``is_upper`` is square, and takes as many columns of Q as it has.
    """
    x = b.matrix.H.to(beside(qr.packed, b.matrix.shape)).with_columns(qr.given.rows.size)
    in_order = adjoint and qr.short <= _MOST_IN_ORDER and x.rows.size <= _MOST_VECTORS_IN_ORDER
    x = plan.backend.apply_q(Reflectors(qr.packed, qr.t), x, adjoint, is_upper, in_order)
    # The reflections must keep the norm of each column.
    squares = x.rows.whole(psum(abs_squared(x.local).sum(0), x.grid.own_row)[None])[0]
    verdict = _verdict(plan, jnp.abs(jnp.sqrt(squares) - b.norms), b.norms)
    found = (x.with_columns(qr.short) if adjoint else x).H
    found = found.to((like or b.given).resized(found.shape)).ldexp(-b.power)
    return Outcome(found, first_failure(qr.status, verdict))


@driver(screen=[_screen_b], results=["x"], opaque=True)
def solve_r(plan: Plan, b: ScaledColumns, qr: LocalQR, adjoint: bool = False) -> Outcome:
    """R^-1 B or R^-H B, for the leading square of the scaled R."""
    lower, columns = qr.packed.leading(qr.short), b.matrix.to(b.given.in_columns)
    x = plan.backend.substitute(lower, columns, [LOWER if adjoint else LOWER_ADJOINT])

    p = probes(qr.short).astype(x.dtype)
    errors = matmul(x.local, lower_times(lower, p, adjoint).conj().T) - matmul(columns.local, p.T)
    sizes = qr.norm * residuals.norms(x.local)
    verdict = _verdict(plan, residuals.norms(errors) / PROBES**0.5, sizes)
    status = first_failure(qr.status, verdict, flag(qr.lacks_rank, Status.RANK_DEFICIENT))
    return Outcome(x.to(b.given).ldexp(-b.power), status)


def tolerance(plan: Plan, by_lapack: bool = False) -> float:
    """The relative error that passes in a factorisation.

    Our sums down a column are trees of short ones, so its length counts only where a library may
    take it whole: on GPUs, and up to a bound in an SVD ``by_lapack``.
    """
    rows, eps = max(plan.shape), float(jnp.finfo(plan.dtype).eps)

    def for_runs_of(terms: int) -> float:
        return residuals.overall_tolerance(max(min(plan.shape), min(rows, terms)), plan.dtype)

    is_on_cpus = platform_for(plan.placement) == "cpu"
    if is_on_cpus and not by_lapack:
        return for_runs_of(_OUR_LONGEST_RUN)
    whole = min(rows, most_rows_for_lapack(min(plan.shape))) if is_on_cpus else rows
    return min(for_runs_of(_LONGEST_RUN) + whole / _ROWS_TO_AN_EPS * eps, for_runs_of(whole))


def _verdict(plan: Plan, errors: Array, norms: Array) -> Array:
    limits = tolerance(plan) * norms
    return flag(pmax(jnp.int32(~(errors <= limits).all()), plan.axes), Status.VERIFICATION_FAILED)
