"""Makes a derivative through eigenvectors or singular vectors NaN, unless it is determined.

The rules divide M = V^H dA V by the gaps between the values. Within a cluster there is no quotient,
and they take 0. Close to a cluster, the quotient amplifies rounding. Whether either matters depends
on what the caller does, so `checked` sits between M and the division, and looks at what passes.

- Forwards, a vector's tangent is NaN if M couples it to one whose value is too close.
- Backwards, the cotangent C = V^H Vbar arrives. The gradient is V K V^H, with the values' cotangent
  on the diagonal of K and (C - C^H)_ij / (2 gap_ij) off it. On a cluster in a generic basis, the
  rule is right just if the former is constant and C is Hermitian. We estimate the error of each
  entry of K, its *doubt*, and make the gradient NaN if their norm is not small beside that of K.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxmg._core.collectives import Axes, pmax, psum
from jaxmg._core.linear_map import linear_map
from jaxmg._core.numerics import abs_squared
from jaxmg._core.strips import indices
from jaxmg._core.varying import vary, varying_axes
from jaxmg._routines.clusters import (
    Pairs,
    Spacing,
    on_both_sides,
    over_clusters,
    tolerance,
)
from jaxmg._routines.products import own_entries, transposed

# A gradient counts as at least this share of what its cotangent would give over the widest gap.
# Or one that is zero, as that of a constant is, could never be accurate.
_LEAST_SHARE = 1 / 16
_STEEPEST_POWER = 4  # of the slope of a smooth function, such as log w or 1 / w, near w = 0


class Changes(NamedTuple):
    """The tangents that a rule is made of, or their cotangents. None is zero."""

    values: Any  # this device's terms of the sum that gives dw
    over_gaps: Any = None  # its rows of M; for the SVD, of the Hermitian part
    over_sums: Any = None  # for the SVD, those of the skew-Hermitian part
    outside: Any = None  # and those of dA V - U M, if A is tall
    alarms: Any = None  # only results: see `Alarms`


class Alarms(NamedTuple):
    """For each value, zero. Their tangents are NaN where those of the results are not determined.

    Rules add them to what the user sees, and themselves use the finite tangents. So a NaN in a
    vector that the loss ignores does not reach its Hessian.
    """

    values: jax.Array  # only a second derivative has use for this
    right: jax.Array
    left: jax.Array

    @classmethod
    def silent(cls, w: jax.Array) -> "Alarms":
        return cls(*(jnp.zeros_like(w),) * 3)


@jax.custom_jvp
def alarmed(vectors: jax.Array, alarm: jax.Array) -> jax.Array:
    """The vectors, as columns, with a tangent that is NaN where that of ``alarm`` is."""
    return vectors


@alarmed.defjvp
def _(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    return alarmed(*primals), tangents[0] + tangents[1].astype(tangents[0].dtype)[None]


class Spectra(NamedTuple):
    """What the checks know about the values."""

    wanted: Spacing
    every: Spacing | None  # without vectors, None
    nested: Spacing  # of the wanted values, as the rule of a second derivative groups them
    is_zero: jax.Array | None = None  # for each singular value

    def pairs(self, first: int, axes: Axes) -> Pairs:
        assert self.every is not None
        return Pairs.of(self.every, self.wanted, first, axes)

    def sums(self, s: jax.Array, axes: Axes, is_nested: bool) -> Pairs:
        """Each singular value against the negative of each. A nested rule has no zeros."""
        assert self.is_zero is not None
        are_zero = own_entries(self.is_zero, axes) & self.is_zero & (not is_nested)
        return self.pairs(0, axes)._replace(gaps=s + own_entries(s, axes), is_equal=are_zero)


@dataclasses.dataclass(frozen=True)
class Setting:
    axes: Axes
    first: int = 0  # the index of the first wanted value
    is_nested: bool = False  # the rule differentiates another rule, for a second derivative
    is_differentiated: bool = False  # another does that to this one, so rounding has 1 / gap^2

    @property
    def differentiated(self) -> "Setting":
        return dataclasses.replace(self, is_differentiated=True)


def checked(
    setting: Setting, spectra: Spectra, w: jax.Array, alarms: Alarms, changes: Changes
) -> Changes:
    """The changes, with zeros between equal values, and with the tangents of the alarms.

    ``w`` and ``alarms`` are those of the rule's own solution, which a second derivative moves.
    """
    changes = vary(changes, varying_axes((w, changes)))
    return linear_map(_Forwards(setting), spectra, (w, alarms.values), changes)


@dataclasses.dataclass(frozen=True)
class _Forwards:
    setting: Setting

    def apply(self, spectra: Spectra, moving: Any, changes: Changes) -> Changes:
        if changes.over_gaps is None:
            return Changes(changes.values)
        alarms = vary(_alarms(self.setting, spectra, changes), varying_axes(changes))
        return _between_distinct(self.setting, spectra, changes)._replace(alarms=alarms)

    def transpose(self, spectra: Spectra, moving: Any, cotangents: Changes) -> Changes:
        cotangents = cotangents._replace(alarms=None)
        if cotangents.over_gaps is None:  # so that a subset's second solve can be dropped
            spectra = spectra._replace(every=None)
        if not jax.tree.leaves(cotangents):
            return cotangents
        return linear_map(_Backwards(self.setting), spectra, moving, cotangents)

    def tangent(self, spectra: Spectra, moving: Any, _: Any, d_moving: Any, dx: Changes) -> Changes:
        found = linear_map(_Forwards(self.setting.differentiated), spectra, moving, dx)
        if found.values is None:
            return found
        return found._replace(values=found.values + d_moving[1])


@dataclasses.dataclass(frozen=True)
class _Backwards:
    setting: Setting
    is_tangent: bool = False  # of the cotangents, along a change of the matrix

    def apply(self, spectra: Spectra, moving: Any, cotangents: Changes) -> Changes:
        found, is_in_doubt = judged(self.setting, spectra, cotangents, self.is_tangent)
        return jax.tree.map(lambda x: x + _nan_if(is_in_doubt, x), found)

    def transpose(self, spectra: Spectra, moving: Any, changes: Changes) -> Changes:
        """No alarm is heard on this way, so a NaN goes into the columns of M."""
        found = linear_map(_Forwards(self.setting), spectra, moving, changes)
        if found.alarms is None:
            return found
        return found._replace(over_gaps=found.over_gaps + found.alarms.left, alarms=None)

    def tangent(self, spectra: Spectra, moving: Any, x: Changes, d_moving: Any, dx: Any) -> Changes:
        found = linear_map(_Backwards(self.setting, is_tangent=True), spectra, moving, dx)
        x = jax.lax.stop_gradient(x)
        is_lost = x.values is not None and curvature_is_lost(spectra.nested, x.values)
        if x.over_gaps is not None:
            is_lost |= judged(self.setting.differentiated, spectra, x)[1]
        return jax.tree.map(lambda dy: dy + d_moving[0] * _nan_if(is_lost, dy), found)


def _nan_if(condition: jax.Array, like: jax.Array) -> jax.Array:
    """And else zero."""
    return jnp.where(condition, jnp.nan, 0).astype(jnp.finfo(like.dtype).dtype)


def _between_distinct(setting: Setting, spectra: Spectra, changes: Changes) -> Changes:
    """By products, which keep the NaN of a failure."""
    values, over_gaps, over_sums, outside, _ = changes
    over_gaps = over_gaps * spectra.pairs(setting.first, setting.axes).is_distinct.astype("f4")
    if over_sums is not None:
        sums = spectra.sums(spectra.wanted.values, setting.axes, setting.is_nested)
        over_sums = over_sums * sums.is_distinct.astype("f4")
    if outside is not None and not setting.is_nested:
        outside = outside * jnp.logical_not(spectra.is_zero).astype("f4")
    return Changes(values, over_gaps, over_sums, outside)


# Forwards.


def _alarms(setting: Setting, spectra: Spectra, changes: Changes) -> Alarms:
    """A cluster's vectors keep a tangent if M is a multiple of the identity on it."""
    axes, m, is_zero = setting.axes, changes.over_gaps, spectra.is_zero
    pairs, clusters = spectra.pairs(setting.first, axes), spectra.wanted.clusters
    largest = pmax(_largest(changes._replace(values=None)), axes)
    negligible = jnp.finfo(m.dtype).eps ** 0.5 * largest

    def in_any_row(flags: jax.Array) -> jax.Array:
        return over_clusters(pmax(flags.any(0).astype(jnp.int32), axes), clusters) > 0

    diagonal = psum(jnp.where(pairs.is_diagonal, m.real, 0).sum(0), axes)
    unlike = jnp.abs(diagonal - _as_rows(setting, spectra, diagonal))
    others = pairs.counts & ~pairs.is_diagonal
    splits = others & pairs.is_equal & (jnp.maximum(jnp.abs(m), unlike) > negligible)
    blurs = pairs.is_near() & (m != 0)
    if setting.is_differentiated:
        blurs = pairs.is_near(spectra.wanted.scale / jnp.abs(pairs.gaps))
    if is_zero is None:
        return Alarms(*(_nan_if(in_any_row(splits | blurs), m),) * 3)

    are_zero = own_entries(is_zero, axes) & is_zero
    of_values = in_any_row(splits | (blurs & ~are_zero))
    # U and V need not turn alike in the null space, and U can leave it.
    negligible *= not setting.is_nested
    skew = jnp.zeros_like(m) if changes.over_sums is None else changes.over_sums
    leaves_zero = are_zero & (jnp.maximum(jnp.abs(m), jnp.abs(skew)) > negligible)
    right = left = in_any_row(splits | blurs | (leaves_zero & others))
    if changes.outside is not None:
        left |= in_any_row(is_zero & (jnp.abs(changes.outside) > negligible))
        if setting.is_differentiated:
            left |= spectra.wanted.values * tolerance(m) < spectra.wanted.roundings
    left |= in_any_row(leaves_zero) & has_free_null_vectors(is_zero, changes.outside is not None, m)
    right, left = (x | (is_zero & (x & is_zero).any()) for x in (right, left))
    return Alarms(*(_nan_if(x, m) for x in (of_values, right, left)))


def has_free_null_vectors(is_zero: jax.Array, is_tall: bool, like: jax.Array) -> jax.Array:
    """Whether V leaves more than a sign of the columns of U for zero singular values open."""
    return is_zero.sum() > (0 if is_tall or jnp.iscomplexobj(like) else 1)


def _largest(changes: Changes) -> jax.Array:
    return functools.reduce(jnp.maximum, (jnp.abs(x).max() for x in jax.tree.leaves(changes)))


def _as_rows(setting: Setting, spectra: Spectra, x: jax.Array) -> jax.Array:
    """From an entry for each wanted value, one for each of this device's rows."""
    return own_entries(_among_all(setting, spectra, x), setting.axes)


def _among_all(setting: Setting, spectra: Spectra, x: jax.Array) -> jax.Array:
    """With zeros, along the last axis, for the values that are not wanted."""
    assert spectra.every is not None
    after = len(spectra.every.values) - setting.first - x.shape[-1]
    return jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(setting.first, after)])


# Backwards. Cotangents are in the unit of the largest, and gaps in that of the spectrum.


class _Squares(NamedTuple):
    """Sums of them."""

    doubt: Any = 0
    gradient: Any = 0

    def plus(self, other: "_Squares") -> "_Squares":
        return _Squares(self.doubt + other.doubt, self.gradient + other.gradient)


def judged(
    setting: Setting, spectra: Spectra, cotangents: Changes, is_tangent: bool = False
) -> tuple[Changes, jax.Array]:
    """The cotangents for the rule, and whether the gradient is in doubt.

    ``is_tangent`` says that they are the tangents of cotangents, along a change of the matrix.
    """
    axes, values, squares = setting.axes, cotangents.values, _Squares()
    is_alone = jnp.ones(spectra.wanted.values.shape, bool)  # the loss ignores the value's vectors
    unit = pmax(_largest(cotangents), axes)
    unit = jnp.where(unit > 0, unit, 1)
    if cotangents.over_gaps is not None:
        matrices = jax.tree.leaves(cotangents._replace(values=None))
        is_used = functools.reduce(jnp.logical_or, ((x != 0).any(0) for x in matrices))
        is_alone = pmax(is_used.astype(jnp.int32), axes) == 0
        cotangents, squares = _of_vectors(setting, spectra, cotangents, unit)
    if values is not None:
        doubts = _doubts_of_values(setting, spectra, values, is_alone, is_tangent)
        squares = squares.plus(_Squares(_sum_of_squares(doubts / unit), _sum_of_squares(values / unit)))
    return cotangents, squares.doubt > tolerance(unit) ** 2 * squares.gradient


def _sum_of_squares(x: jax.Array) -> jax.Array:
    return (x * x).sum()


def _of_vectors(
    setting: Setting, spectra: Spectra, cotangents: Changes, unit: jax.Array
) -> tuple[Changes, _Squares]:
    axes, wanted, eps = setting.axes, spectra.wanted, jnp.finfo(unit.dtype).eps
    tables = {"over_gaps": spectra.pairs(setting.first, axes)}
    if cotangents.over_sums is not None:
        tables["over_sums"] = spectra.sums(wanted.values, axes, setting.is_nested)

    # C, its adjoint, and their sizes, which their rounding is in proportion to.
    cs = {
        name: getattr(cotangents, name) / unit * (pairs.divisors(wanted.scale) / wanted.scale)
        for name, pairs in tables.items()
    }
    adjoints = {name: _adjoint(setting, spectra, c) for name, c in cs.items()}
    sizes = sum(jnp.abs(c) for c in (*cs.values(), *adjoints.values()))
    lengths = jnp.sqrt(psum(sum((jnp.abs(c) ** 2).sum(0) for c in cs.values()), axes))
    of_both, largest = lengths + _as_rows(setting, spectra, lengths), lengths.max()
    count = len(_among_all(setting, spectra, lengths))
    noise = eps * (sizes + of_both / count**0.5)

    squares, found = _Squares(), _between_distinct(setting, spectra, cotangents)
    for name, pairs in tables.items():
        skew = jnp.abs(cs[name] - adjoints[name]) / 2
        gaps = jnp.abs(pairs.divisors(wanted.scale)) / wanted.scale
        entries = jnp.where(pairs.is_distinct, skew / gaps, 0)
        share = _share(skew, largest)
        errors = (share * pairs.roundings + eps * jnp.abs(wanted.values)) / wanted.scale
        doubts = jnp.where(pairs.is_distinct, (noise / 2 + entries * errors) / gaps, 0)
        if setting.is_differentiated:
            doubts = jnp.where(pairs.is_distinct, noise / 2 / gaps / gaps, 0)
            entries *= 1 + share * _LEAST_SHARE / gaps
        elif cotangents.values is None:  # then no skew part is a hidden difference of f(w)
            is_invariant = pairs.is_near(64) & (skew <= 4 * noise)
            doubts, entries = (jnp.where(is_invariant, 0, x) for x in (doubts, entries))
            found = found._replace(**{name: jnp.where(is_invariant, 0, getattr(found, name))})
        # The phase of a vector is a convention, unless it is that between U and V.
        is_open = pairs.counts & pairs.is_equal & ~(pairs.is_diagonal & (name == "over_gaps"))
        tells_apart = is_open & (skew > eps**0.5 * of_both)
        doubts = jnp.where(tells_apart, skew / (pairs.widths / wanted.scale), doubts)
        squares = squares.plus(_Squares(_sum_of_squares(doubts), _sum_of_squares(entries)))

    squares = psum(squares, axes).plus(_Squares(0, _sum_of_squares(_LEAST_SHARE * lengths)))
    if cotangents.outside is not None:
        squares = squares.plus(_outside(setting, spectra, cotangents.outside / unit, largest))
    return found, squares


def _adjoint(setting: Setting, spectra: Spectra, c: jax.Array) -> jax.Array:
    square = _among_all(setting, spectra, c)
    adjoint = transposed(square, square.shape[1], setting.axes).conj()
    return adjoint[:, setting.first : setting.first + c.shape[1]]


def _outside(setting: Setting, spectra: Spectra, outside: jax.Array, largest: jax.Array) -> _Squares:
    """As for a pair of each value with a zero, one of those of the left null space beyond U."""
    wanted, eps = spectra.wanted, jnp.finfo(largest.dtype).eps
    is_open = jnp.logical_and(spectra.is_zero, not setting.is_nested)
    entries = jnp.sqrt(psum(abs_squared(outside).sum(0), setting.axes))
    gaps = jnp.where(is_open, 1, wanted.values / wanted.scale)
    share = _share(entries * gaps, jnp.maximum(largest, (entries * gaps).max()))
    errors = eps if setting.is_differentiated else share * wanted.roundings / wanted.scale
    if_open = jnp.where(entries > 0, entries / (wanted.widths / wanted.scale), 0)
    doubts = jnp.where(is_open, if_open, entries * errors / gaps)
    return _Squares(_sum_of_squares(doubts), _sum_of_squares(jnp.where(is_open, 0, entries)))


def _share(skew: jax.Array, largest: jax.Array) -> jax.Array:
    """How far the loss tells two vectors apart, from 0 to 1. It is as uncertain as their mixing.

    For a smooth function of the matrix, this falls with the gap.
    """
    return jnp.minimum(skew / jnp.where(largest > 0, largest * _LEAST_SHARE, 1), 1)


def _doubts_of_values(
    setting: Setting, spectra: Spectra, slopes: jax.Array, is_alone: jax.Array, is_tangent: bool
) -> jax.Array:
    """From the cotangent of the values: one for each gap, and one for each zero singular value."""
    wanted = spectra.wanted
    before, after = on_both_sides(slopes)
    jumps, are_alone = jnp.abs(after - before), jnp.logical_and(*on_both_sides(is_alone, True))
    sizes = over_clusters(jnp.ones_like(slopes), wanted.clusters)
    in_cluster = jumps * jnp.sqrt(jnp.maximum(*on_both_sides(sizes)))

    # A function of the values alone may be steep, but must have no kink.
    is_steep = _is_singular(wanted, slopes)
    if is_tangent:
        of_values = jnp.where(spectra.nested.links, in_cluster, 0)
    else:
        mixing = jnp.maximum(*on_both_sides(wanted.roundings)) / wanted.gaps
        of_values = jnp.where(wanted.links, in_cluster, jumps * mixing)
        of_values = jnp.where(_is_smooth(wanted, slopes, is_steep), 0, of_values)
    doubts = jnp.where(are_alone, of_values, jnp.where(wanted.links, in_cluster, 0))
    if spectra.is_zero is None or setting.is_nested:
        return doubts

    # A singular value is an absolute value, so a smooth function has no slope at zero.
    is_flat = jnp.abs(slopes) <= wanted.values / wanted.scale / tolerance(slopes)
    is_excused = is_alone & (is_flat | is_steep | is_tangent)
    return jnp.concatenate([doubts, jnp.where(spectra.is_zero & ~is_excused, slopes, 0)])


def _is_singular(wanted: Spacing, slopes: jax.Array) -> jax.Array:
    """Whether the slope grows towards w = 0 as that of log w does, or faster."""
    terms, index = jnp.abs(slopes * wanted.values), indices(len(slopes))
    reference = jnp.where(index == jnp.abs(wanted.values).argmax(), terms, 0).sum()
    return (reference > 0) & (terms > reference / 2)


def _is_smooth(wanted: Spacing, slopes: jax.Array, is_steep: jax.Array) -> jax.Array:
    """For each gap, whether it explains the change of slope across it.

    At a minimum of the loss the slopes are all rounding, and only their size tells them from those
    of a kink. Elsewhere they may follow a power of w, if that is more than rounding itself.
    """

    def growth(x: jax.Array) -> jax.Array:
        before, after = on_both_sides(x, jnp.nan)
        return jnp.abs(jnp.log(after / before))

    before, after = on_both_sides(slopes)
    is_tiny = jnp.abs(after - before) <= wanted.gaps / wanted.scale / tolerance(slopes)
    counts = jnp.logical_and(*on_both_sides(is_steep | (jnp.abs(wanted.values) > wanted.widths)))
    return is_tiny | (counts & (growth(slopes) <= _STEEPEST_POWER * growth(wanted.values)))


def curvature_is_lost(nested: Spacing, slopes: jax.Array) -> jax.Array:
    """Whether rounding swamps the quotients of the slopes by the gaps, which a Hessian holds."""
    slopes = slopes / jnp.maximum(jnp.abs(slopes).max(), jnp.finfo(slopes.dtype).tiny)
    (before, after), gaps = on_both_sides(slopes), nested.gaps / nested.scale
    gaps = jnp.where(nested.links, jnp.inf, gaps)
    rounding = jnp.finfo(slopes.dtype).eps * jnp.maximum(jnp.abs(before), jnp.abs(after))
    curvature = _sum_of_squares((after - before) / gaps) + _sum_of_squares(_LEAST_SHARE * slopes)
    return _sum_of_squares(rounding / gaps) > tolerance(slopes) ** 2 * curvature
