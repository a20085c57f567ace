"""The divided differences of f between neighbouring eigenvalues, however close those are.

The quotient (f_j - f_i) / h, for h = w_j - w_i, has the rounding of f over h. But if f treats the
eigenvalues alike, f_j is what f_i becomes when w_i and w_j swap places. So the quotient is the mean
of a slope along that path. For the Jacobian J, the slope is J_ii - J_ij at one end and J_jj - J_ji
at the other, and the trapezoidal rule gives its mean to about eps^(2/3). For an elementwise f the
slope is f', and the correction h (f''_j - f''_i) / 12 makes that eps^(4/5).

No scale of f is known, so the rule serves wherever rounding explains why it is not the quotient.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Jaxpr

from jaxmg._core.numerics import standard_promotion
from jaxmg._core.slicing import indices
from jaxmg._core.types import Arrays, Pair
from jaxmg._core.workarounds.lasting_rules import with_lasting_rules
from jaxmg._drivers.driver import no_tangent
from jaxmg._drivers.functions.divided_differences import Profile
from jaxmg._drivers.functions.spectral_function import (
    SpectralFunction,
    finite_or_zero,
    for_each,
    for_whole_batch,
    is_elementwise,
    largest,
    traced,
)
from jaxmg._drivers.functions.ties import Ties, examine_ties, width_of_gaps

_ROUNDING = 4  # of f, in eps
_ALIKE = 1e-2  # slopes within this of each other leave the rule an error of about 1e-9
_TRIAL_STEP, _TRIAL_ERROR = 0.37, 0.03  # see `_trial_points`
_ENTRIES_AT_ONCE, _FEWEST_AT_ONCE = 2**18, 64  # of the Jacobian, and of its columns


def profile_of(f: Callable, w: Array, values: Array, widths: Array | None = None) -> Profile | None:
    """The profile is found only when A is differentiated. Otherwise f need have no derivative.

    The arrays are those of a whole batch, and f takes the eigenvalues of one matrix.
    """
    if not isinstance(w, jax.core.Tracer):
        return None
    jaxpr, constants = traced(f, w)

    @jax.custom_jvp
    def on_demand(values: Array, w: Array, *_: object) -> Profile:
        return Profile.blank(values + w)

    @standard_promotion()
    def rule(primals: Arrays, tangents: Arrays) -> tuple[Profile, Profile]:
        values, w, widths, *constants = primals
        if isinstance(tangents[1], SymbolicZero) or w.shape[-1] < 2:
            found = on_demand(*primals)
        else:
            of_one = functools.partial(_profile, jaxpr)
            found = for_whole_batch(of_one, Profile.blank, jaxpr, constants, values, w, widths)
        return found, no_tangent(found)

    on_demand.defjvp(rule, symbolic_zeros=True)
    # Only a staged call can be in a scan. On Explicit axes, an eager one cannot run as a jaxpr.
    is_staged = isinstance(lax.iota(jnp.int32, 1), jax.core.Tracer)
    find = with_lasting_rules(on_demand) if is_staged else on_demand
    return find(values, w, widths, *constants)


class _Gaps(NamedTuple):
    """How f behaves between each two neighbouring eigenvalues."""

    h: Array
    rise: Array
    left: Array  # the slopes at both ends
    right: Array
    correction: Array
    widths: Array | None = None  # of the eigenvalues, as in `width_of_gaps`

    @property
    def rule(self) -> Array:
        return (self.left + self.right) / 2 - self.correction

    @property
    def discrepancy(self) -> Array:
        return abs(self.rise - self.h * self.rule)


def _profile(
    jaxpr: Jaxpr, constants: Arrays, values: Array, w: Array, widths: Array | None
) -> Profile:
    f = SpectralFunction.of(jaxpr, constants, w)
    slopes = bends = None
    if is_elementwise(jaxpr):
        slopes, bends = f.slopes_and_bends(w)
        gaps = _of_elementwise(w, values, slopes, bends)
    else:
        gaps = _of_coupled(f, w, values)
    gaps = gaps._replace(widths=lax.stop_gradient(widths))

    # These only decide between the formulas, and have no derivative.
    f, at, seen = f.frozen(), lax.stop_gradient(w), lax.stop_gradient(values)
    points, steps = _trial_points(at, seen, lax.stop_gradient(gaps))
    trials = steps, *for_each(f.along, points, steps)
    return _assembled(w, values, gaps, slopes, bends, trials, examine_ties(f, at, gaps.widths))


@jax.jit
def _of_elementwise(w: Array, values: Array, slopes: Array, bends: Array) -> _Gaps:
    h = jnp.diff(w)
    correction = h * jnp.diff(finite_or_zero(bends)) / 12
    return _Gaps(h, jnp.diff(values), slopes[:-1], slopes[1:], correction)


def _of_coupled(f: SpectralFunction, w: Array, values: Array) -> _Gaps:
    """It takes a derivative of f for each gap, and holds only a strip of the Jacobian."""
    size = len(w)

    def end_slopes(k: Array) -> Pair:
        is_left, is_right = indices(size) == k, indices(size) == k + 1
        _, change = f.along(w, is_left.astype(w.dtype) - is_right)
        return jnp.where(is_left, change, 0).sum(), -jnp.where(is_right, change, 0).sum()

    at_once = max(_ENTRIES_AT_ONCE // size, _FEWEST_AT_ONCE)
    left, right = for_each(end_slopes, indices(size - 1), at_once=at_once)
    return _Gaps(jnp.diff(w), jnp.diff(values), left, right, jnp.zeros_like(left))


def _judged(w: Array, values: Array, gaps: _Gaps) -> Pair:
    """The gaps where the rule serves, and those where it serves unless f proves to be accurate."""
    (h, rise, left, right, *_), rule, discrepancy = gaps, gaps.rule, gaps.discrepancy
    eps, slope, bend = jnp.finfo(w.dtype).eps, jnp.minimum(abs(left), abs(right)), abs(right - left)
    magnitudes = abs(values[:-1]) + abs(values[1:]) + (abs(w[:-1]) + abs(w[1:])) * slope
    rounding = _ROUNDING * eps * magnitudes
    is_close = h <= eps**0.25 * largest(w)
    # Across a wide gap the rule may be right by chance, and its derivatives are then wrong.
    is_needed = is_close | ((discrepancy > 0) & (rounding > eps ** (2 / 3) * abs(rise)))
    serves = (h == 0) | (jnp.isfinite(rule) & (discrepancy <= rounding) & is_needed)
    serves |= jnp.isnan(rule) & (h <= width_of_gaps(w, gaps.widths))
    # An f such as exp(w) - 1 rounds by more. So the quotient of a close pair is in doubt, unless f
    # jumps there, or f bends and the quotient lies between the two slopes.
    jumps = discrepancy > eps**0.5 * largest(values) + eps * largest(w) * slope
    bends = (bend > _ALIKE * slope) & (abs(rise - h * (left + right) / 2) <= h * bend / 2)
    return serves, ~serves & jnp.isfinite(rule) & is_close & ~jumps & ~bends


@jax.jit
def _trial_points(w: Array, values: Array, gaps: _Gaps) -> Pair:
    """The points and the steps to them, outwards from either end of each doubtful gap.

    Over a step, f should change by a part of the discrepancy. If the discrepancy is the rounding of
    f, that change is lost in it. If f has kinks within the gap, the change is as its slope says.
    """
    _, is_doubtful = _judged(w, values, gaps)
    lengths = jnp.fmin(gaps.h, gaps.discrepancy / abs(jnp.stack([gaps.left, gaps.right])))
    down, up = jnp.where(is_doubtful, _TRIAL_STEP * lengths, 0)
    points = jnp.stack([w - jnp.pad(down, (0, 1)), w + jnp.pad(up, (1, 0))])
    return points, points - w


@jax.jit
def _assembled(
    w: Array,
    values: Array,
    gaps: _Gaps,
    slopes: Array | None,
    bends: Array | None,
    trials: tuple[Array, Array, Array],
    ties: Ties,
) -> Profile:
    (serves, is_doubtful), (steps, reached, expected) = _judged(w, values, gaps), trials
    steps, errors, expected = map(_at_ends, (steps, reached - values - expected, abs(expected)))
    is_telling = (steps != 0) & (expected <= gaps.discrepancy)
    is_accurate = (is_telling & (abs(errors) <= _TRIAL_ERROR * expected)).all(0)
    serves |= is_doubtful & ~is_accurate

    if slopes is None:  # each eigenvalue takes the slope of the shorter gap beside it
        h, rule = jnp.pad(gaps.h, 1, constant_values=jnp.inf), jnp.pad(gaps.rule, 1)
        slopes = jnp.where(h[:-1] < h[1:], rule[:-1], rule[1:])
    # XLA may recompute ``serves`` for each use, round differently, and get another answer.
    # So only ``runs`` reads it, and everything else reads ``runs``.
    runs = _from_zero((~serves & ~ties.is_broken).astype(jnp.int32))
    in_run = jnp.diff(runs) == 0
    rises = jnp.where(in_run, gaps.h * jnp.where(in_run, gaps.rule, 0), 0)
    integral = _from_zero(rises)
    return Profile(
        runs=runs,
        slopes=jnp.where(ties.is_broken, jnp.nan, slopes),
        integral=integral,
        remainder=jnp.where(ties.is_broken, jnp.nan, _from_zero(rises - jnp.diff(integral))),
        has_kink=ties.has_kink,
        resolution=_resolution(*lax.stop_gradient((w, slopes, bends))),
    )


def _at_ends(trials: Array) -> Array:
    """For each gap, the first trial at its left end and the second at its right."""
    return jnp.stack([trials[0, :-1], trials[1, 1:]])


def _from_zero(terms: Array) -> Array:
    return jnp.cumsum(jnp.pad(terms, (1, 0)), dtype=terms.dtype)


def _resolution(w: Array, slopes: Array, bends: Array | None) -> Array:
    """A small part of the length over which the slope of f changes by its own size."""
    bend = finite_or_zero(largest(slopes - slopes[0]) / (w[-1] - w[0]))
    bend = bend if bends is None else jnp.maximum(bend, largest(bends))
    length = jnp.fmin(largest(slopes) / bend, jnp.maximum(largest(w), 1))
    return jnp.full_like(w, jnp.finfo(w.dtype).eps ** 0.6 * length)
