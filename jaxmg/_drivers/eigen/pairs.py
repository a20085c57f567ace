"""What the eigenproblems share: which pairs are wanted, how they leave, and their derivative."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxmg._core.numerics import any_of
from jaxmg._core.scaling import ldexp
from jaxmg._core.status import Status, first_failure, flag, nan_unless_ok
from jaxmg._core.varying import vary, varying_axes
from jaxmg._drivers.determined import clusters
from jaxmg._drivers.determined.alarms import alarmed, with_alarm
from jaxmg._drivers.determined.changes import Alarms, Setting, Spectra
from jaxmg._drivers.determined.clusters import Spacing, finite, in_generic_bases
from jaxmg._drivers.determined.rules import checked, checked_values
from jaxmg._drivers.driver import Changes
from jaxmg._matrix import DistMatrix, Distribution, Tangent
from jaxmg._matrix.matrix import side_by_side, total
from jaxmg._planning import Plan

_WIDEST_GAP = 1 / 64  # of max|w|, or one sensitive value could count as equal to all


class Wanted(NamedTuple):
    subset: range  # of the ascending eigenvalues
    vectors: bool = True
    spare: bool = False  # without vectors: whether a block of scratch has to hold a donation
    is_nested: bool = False  # a rule wants them, so only a second derivative moves them

    @property
    def of_vectors(self) -> range:
        return self.subset if self.vectors else range(0)

    def among(self, spectrum: Array) -> Array:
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

    def unscaled(self, wanted: Wanted) -> "Solution":
        """With a power of 0. It fails if a wanted value overflows."""
        w, spreads = jax.tree.map(lambda x: ldexp(x, self.power), (self.spectrum, self.spreads))
        overflowed = any_of(wanted.among(jnp.isinf(w) & jnp.isfinite(self.spectrum)))
        status = first_failure(self.status, flag(overflowed, Status.VERIFICATION_FAILED))
        return Solution(w, self.v, status, jnp.int32(0), spreads=spreads)


class Eigenpairs(NamedTuple):
    w: Array
    v: DistMatrix | None
    status: Array
    spacing: Spacing
    alarms: Alarms


Solve = Callable[[Wanted], Eigenpairs]


def for_user(solution: Solution, wanted: Wanted, given: Distribution) -> Eigenpairs:
    """The wanted pairs of an `unscaled` solution, with vectors in blocks like the ``given``."""
    spectrum, v, spreads = solution.spectrum, solution.v, solution.spreads
    if v is not None:
        v = v.T if given.has_whole_rows and not wanted.vectors else v  # scratch need not move
        v = v.to(given.resized(v.shape))
    if spreads is None:
        spacing = Spacing.of(spectrum, wanted.subset, clusters.cluster_width(spectrum)).narrowed()
    else:
        widths = jnp.minimum(
            clusters.margin(spectrum) * spreads, _WIDEST_GAP * clusters.largest_of(spectrum)
        )
        spacing = Spacing.of(spectrum, wanted.subset, widths)
    w = wanted.among(spectrum)
    return Eigenpairs(w, v, solution.status, spacing, Alarms.silent(w))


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
    pairs, v, given = _solved_for_rule(plan, solve, wanted.subset)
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
        return pairs._replace(v=wanted.unless_unused(scratch)), {"w": dw}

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
    return pairs._replace(v=v.to(given)), {"w": found.values, "v": dv, "alarms": found.alarms}


def _gaps(like: DistMatrix, w: Array, all_values: Array) -> Array:
    return like.for_columns(w) - like.for_rows(finite(all_values))


def _solved_for_rule(
    plan: Plan, solve: Solve, subset: range
) -> tuple[Eigenpairs, DistMatrix, Distribution]:
    """The pairs, their vectors on the grid of the products, and the user's blocks for those."""
    pairs = solve(Wanted(subset, is_nested=True))
    v = pairs.v
    assert v is not None
    if len(subset) < plan.shape[0]:
        cuts_cluster = flag(pairs.spacing.cuts_cluster, Status.NO_DERIVATIVE)
        pairs = pairs._replace(status=first_failure(pairs.status, cuts_cluster))
    return pairs, plan.for_products(v.without_padding()), v.distribution


def _all_pairs(
    plan: Plan, solve: Solve, subset: range, pairs: Eigenpairs, v: DistMatrix
) -> tuple[DistMatrix, Array, Spacing]:
    """All vectors, all values and their spacing.

    Two solves need not agree on signs, or on the basis of a cluster, so the wanted pairs are kept.
    Under ``jit``, the second solve is dropped if only the values count.
    """
    size, first, stop = plan.shape[0], subset.start, subset.stop
    if len(subset) == size:
        return v, pairs.w, pairs.spacing

    def with_subset(every: Array, own: Array) -> Array:
        return jnp.concatenate([every[:first], own, every[stop:]])

    every, u, _ = _solved_for_rule(plan, solve, range(size))
    u = alarmed(u, every.alarms.right).to(u.distribution.in_rows)
    u = side_by_side(u.select_columns(0, first), v, u.select_columns(stop, size))
    spacing = every.spacing._replace(values=with_subset(every.spacing.values, pairs.spacing.values))
    return plan.for_products(u), with_subset(every.w, pairs.w), spacing
