"""What the eigenproblems share: which pairs are wanted, how they leave, and their derivative."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxmg._algorithms.eigh.origin import rolled, rolled_columns
from jaxmg._core.numerics import any_of
from jaxmg._core.scaling import ldexp
from jaxmg._core.slicing import indices, pad_to
from jaxmg._core.status import Status, first_failure, flag, nan_unless_ok
from jaxmg._core.varying import vary, varying_axes
from jaxmg._drivers.determined import clusters
from jaxmg._drivers.determined.alarms import alarmed, with_alarm
from jaxmg._drivers.determined.changes import Alarms, Setting, Spectra
from jaxmg._drivers.determined.clusters import Spacing, finite, in_generic_bases
from jaxmg._drivers.determined.rules import checked, checked_values
from jaxmg._drivers.driver import Changes
from jaxmg._drivers.eigen.interval import Interval, Span
from jaxmg._matrix import DistMatrix, Distribution, Tangent
from jaxmg._matrix.matrix import side_by_side, total
from jaxmg._planning import Plan

_WIDEST_GAP = 1 / 64  # of max|w|, or one sensitive value could count as equal to all


class Wanted(NamedTuple):
    subset: range  # of the ascending eigenvalues
    vectors: bool = True
    spare: bool = False  # without vectors: whether a block of scratch has to hold a donation
    is_nested: bool = False  # a rule wants them, so only a second derivative moves them
    max_count: int | None = None  # for an `Interval`. The subset is then its slots, N at most.

    @property
    def by_value(self) -> bool:
        return self.max_count is not None

    @property
    def columns(self) -> int:
        """How many the user's V has."""
        return len(self.subset) if self.max_count is None else self.max_count

    @property
    def of_vectors(self) -> range:
        return self.subset if self.vectors else range(0)

    def among(self, spectrum: Array, span: Span | None = None, unused: ArrayLike = False) -> Array:
        if span is not None:
            return span.in_slots(spectrum, len(self.subset), unused)
        return spectrum[self.subset.start : self.subset.stop]

    def unless_unused(self, v: DistMatrix) -> DistMatrix | None:
        return v if self.vectors or self.spare else None


class Solution(NamedTuple):
    """Of a problem whose eigenvalues are 2^-power times those that the user asked for."""

    spectrum: Array  # all the eigenvalues
    v: DistMatrix | None  # the wanted vectors, or scratch, in whole columns
    status: Array
    power: Array
    trace: Array | None = None  # this device's terms of it, for a check
    spreads: Array | None = None  # the rounding of each wanted value, if not eps max|w|
    span: Span | None = None  # of an interval

    def within(self, interval: Interval | None) -> "Solution":
        return self._replace(span=interval and interval.span(self.spectrum, self.power))

    @property
    def from_origin(self) -> Array:
        """The spectrum, in the order that `Wanted.subset` counts."""
        return self.spectrum if self.span is None else rolled(self.spectrum, self.span.first)

    @property
    def widths(self) -> Array:
        """Within which another value counts as equal to a wanted one."""
        if self.spreads is None:
            return clusters.cluster_width(self.spectrum)
        widths = clusters.margin(self.spectrum) * self.spreads
        return jnp.minimum(widths, _WIDEST_GAP * clusters.largest_of(self.spectrum))

    def unscaled(self, wanted: Wanted) -> "Solution":
        """With a power of 0. It fails if a wanted value overflows."""
        w, spreads = jax.tree.map(lambda x: ldexp(x, self.power), (self.spectrum, self.spreads))
        overflowed = any_of(wanted.among(jnp.isinf(w) & jnp.isfinite(self.spectrum), self.span))
        status = first_failure(self.status, flag(overflowed, Status.VERIFICATION_FAILED))
        return Solution(w, self.v, status, jnp.int32(0), spreads=spreads, span=self.span)


class Eigenpairs(NamedTuple):
    w: Array
    v: DistMatrix | None
    status: Array
    spacing: Spacing
    alarms: Alarms
    span: Span | None = None


Solve = Callable[[Wanted], Eigenpairs]


def for_user(solution: Solution, wanted: Wanted, given: Distribution) -> Eigenpairs:
    """The wanted pairs of an `unscaled` solution, with vectors in blocks like the ``given``."""
    spectrum, v, status, span = solution.spectrum, solution.v, solution.status, solution.span
    if v is not None:
        v = v.T if given.has_whole_rows and not wanted.vectors else v  # scratch need not move
        v = v.to(given.resized(v.shape))
    if span is None:
        spacing = Spacing.of(spectrum, wanted.subset, solution.widths)
    else:
        slots = len(wanted.subset)
        spacing = span.spacing(spectrum, slots, solution.widths)
        status = first_failure(span.status, status, flag(span.used > slots, Status.TOO_MANY_PAIRS))
        v = v.where(v.column_index < span.used) if v and wanted.vectors else v
    spacing = spacing.narrowed() if solution.spreads is None else spacing
    w = wanted.among(spectrum, span, jnp.inf)
    return Eigenpairs(w, v, status, spacing, Alarms.silent(w), span)


def with_all_slots(pairs: Eigenpairs, wanted: Wanted) -> Eigenpairs:
    """Adds those by which ``max_count`` exceeds N."""
    v, more = pairs.v, wanted.columns - len(wanted.subset)
    if not more:
        return pairs
    status = jnp.where(pairs.status == Status.NO_DERIVATIVE, 0, pairs.status)
    w = jnp.concatenate([pairs.w, nan_unless_ok(status, jnp.full(more, jnp.inf, pairs.w.dtype))])
    if v and wanted.vectors:
        v = _widened(v, wanted.columns)
        v = v.where(v.column_index < len(wanted.subset), nan_unless_ok(status, v.dtype.type(0)))
    return pairs._replace(w=w, v=v)


def _widened(v: DistMatrix, columns: int) -> DistMatrix:
    """With zeros up to so many columns, in blocks of rows."""
    rows = v.to(v.distribution.in_rows)
    wide = rows.distribution.resized((v.rows.size, columns))
    return DistMatrix(pad_to(rows.local, wide.local_shape), wide)


def differentiate(
    plan: Plan, wanted: Wanted, solve: Solve, da: Tangent, db: Tangent = None, dp: Tangent = None
) -> tuple[Eigenpairs, Changes]:
    """The pairs and their tangents, where None is zero.

    With R = dA V - dB V diag(w): dw = diag(V^H R), which needs only the wanted vectors. For all
    vectors U and their values u, dV = U (X - U^H dB V / 2). X_ij is M_ij / (w_j - u_i), for the
    Hermitian M = U^H dA V - U^H dB V (w_j + u_i) / 2, and zero between equal eigenvalues: see
    `determined`. If the vectors are held within the range of a projector P, dV also gets dP V.
    """
    if not wanted.subset:
        return solve(wanted), {}
    pairs, v, given = _solved_for_rule(plan, solve, wanted)
    setting, spacing = Setting(plan.grid, wanted.subset.start, wanted.is_nested), pairs.spacing
    # The values of a graded matrix may be accurate, and distinct, within a cluster. So they keep
    # the solver's basis, unless this is a second derivative, whose check needs a generic one.
    v = in_generic_bases(v, spacing.clusters, is_nested=True) if wanted.is_nested else v
    w, db_v = finite(pairs.w), db and db @ v
    r = total([da and da @ v, db_v and -db_v * w]) * nan_unless_ok(pairs.status, jnp.float32(1))
    own_dw, spectra = (v.conj() * r).own_sums(0).real, Spectra(spacing, None, spacing)
    if not wanted.vectors:
        scratch = vary(DistMatrix.zeros(given.resized(plan.shape), v.dtype), varying_axes(w))
        dw = checked_values(setting, spectra, (w, pairs.alarms.values), own_dw)
        return pairs._replace(v=wanted.unless_unused(scratch)), _of_used(pairs, dw)

    if not wanted.is_nested:
        v, r = in_generic_bases(v, spacing.clusters), in_generic_bases(r, spacing.clusters)
        db_v = db_v and in_generic_bases(db_v, spacing.clusters)
    v = alarmed(v, pairs.alarms.right)
    u, all_values, every = _all_pairs(plan, solve, wanted.subset, pairs, v)
    spectra, m = spectra._replace(every=every), u.H @ r
    stretch = db_v and u.H @ db_v / 2
    if stretch is not None:
        m += stretch.of(_gaps(stretch, w, all_values) * stretch.local)
    found = checked(setting, spectra, (w, pairs.alarms.values), own_dw, m)
    table = spectra.pairs(setting)._replace(gaps=_gaps(found.over_gaps, w, all_values))
    x = found.over_gaps.map(lambda m: m / table.divisors(spacing.scale))
    dv = total([u @ total([x, stretch and -stretch]), dp and dp @ v])
    dv = dv if wanted.is_nested else with_alarm(dv, found.alarms.right)
    changes = {**_of_used(pairs, found.values, dv), "alarms": found.alarms}
    return pairs._replace(v=v.to(given)), changes


def _of_used(pairs: Eigenpairs, dw: Array, dv: Tangent = None) -> Changes:
    """An unused slot has no tangent, and its cotangent counts for nothing, even if it is NaN."""
    if pairs.span is not None:
        is_used = pairs.w != jnp.inf  # after a failure, all are
        dw, dv = jnp.where(is_used, dw, 0), dv and dv.where(dv.for_columns(is_used))
    return {"w": dw, "v": dv}


def _gaps(like: DistMatrix, w: Array, all_values: Array) -> Array:
    return like.for_columns(w) - like.for_rows(finite(all_values))


def _solved_for_rule(
    plan: Plan, solve: Solve, wanted: Wanted
) -> tuple[Eigenpairs, DistMatrix, Distribution]:
    """The pairs, their vectors on the grid of the products, and the user's blocks for those."""
    pairs = solve(Wanted(wanted.subset, is_nested=True, max_count=wanted.max_count))
    v, span, spacing = pairs.v, pairs.span, pairs.spacing
    assert v is not None
    if span is not None or len(wanted.subset) < plan.shape[0]:
        cuts_cluster = spacing.cuts_cluster if span is None else span.cuts_cluster(spacing)
        status = first_failure(pairs.status, flag(cuts_cluster, Status.NO_DERIVATIVE))
        pairs = pairs._replace(status=status)
    return pairs, plan.for_products(v.without_padding()), v.distribution


def _all_pairs(
    plan: Plan, solve: Solve, subset: range, pairs: Eigenpairs, v: DistMatrix
) -> tuple[DistMatrix, Array, Spacing]:
    """All vectors, all values and their spacing.

    Two solves need not agree on signs, or on the basis of a cluster, so the wanted pairs are kept.
    Under ``jit``, the second solve is dropped if only the values count.
    """
    size, first, stop = plan.shape[0], subset.start, subset.stop
    if pairs.span is not None:
        return _all_pairs_from_origin(plan, solve, pairs.span, pairs, v)
    if len(subset) == size:
        return v, pairs.w, pairs.spacing

    def with_subset(every: Array, own: Array) -> Array:
        return jnp.concatenate([every[:first], own, every[stop:]])

    every, u, _ = _solved_for_rule(plan, solve, Wanted(range(size)))
    u = alarmed(u, every.alarms.right).to(u.distribution.in_rows)
    u = side_by_side(u.select_columns(0, first), v, u.select_columns(stop, size))
    spacing = every.spacing._replace(values=with_subset(every.spacing.values, pairs.spacing.values))
    return plan.for_products(u), with_subset(every.w, pairs.w), spacing


def _all_pairs_from_origin(
    plan: Plan, solve: Solve, span: Span, pairs: Eigenpairs, v: DistMatrix
) -> tuple[DistMatrix, Array, Spacing]:
    """The same for an interval. Its pairs come first, so that their indices are not traced."""
    size = plan.shape[0]

    def with_own(every: Array, own: Array) -> Array:
        return jnp.where(indices(size) < span.used, pad_to(own, (size,)), rolled(every, span.first))

    every, u, _ = _solved_for_rule(plan, solve, Wanted(range(size)))
    u = rolled_columns(alarmed(u, every.alarms.right), span.first, size)
    u = u.where(u.column_index >= span.used, _widened(v, size))
    spacing = every.spacing._replace(
        values=with_own(every.spacing.values, pairs.spacing.values),
        roundings=rolled(every.spacing.roundings, span.first),
        widths=rolled(every.spacing.widths, span.first),
    )
    return plan.for_products(u), with_own(every.w, pairs.w), spacing
