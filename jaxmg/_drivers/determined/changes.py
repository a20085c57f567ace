"""What the checks are given."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxmg._core.collectives import Axes, position
from jaxmg._core.integers import ceil_div
from jaxmg._core.slicing import indices
from jaxmg._drivers.determined.clusters import Pairs, Spacing, at_rows
from jaxmg._matrix import Grid

# A gradient counts as at least this share of what its cotangent would give over the widest gap.
# Or one that is zero, as that of a constant is, could never be accurate.
LEAST_SHARE = 1 / 16


class Alarms(NamedTuple):
    """For each value, zero. Their tangents are NaN where those of the results are not determined.

    Rules add them to what the user sees, and themselves use the finite tangents. So a NaN in a
    vector that the loss ignores does not reach its Hessian.
    """

    values: Array  # only a second derivative has use for this
    right: Array
    left: Array

    @classmethod
    def silent(cls, w: Array) -> "Alarms":
        return cls(*(jnp.zeros_like(w),) * 3)


class Terms(NamedTuple):
    """The tangents that a rule is made of, or their cotangents. None is zero.

    The checks compare whole rows, so here a matrix is the array of this device's rows.
    """

    values: Array | None  # this device's terms of the sum that gives dw
    over_gaps: Array | None = None  # M; for the SVD, its Hermitian part
    over_sums: Array | None = None  # for the SVD, the skew-Hermitian part
    outside: Array | None = None  # and dA V - U M, if A is tall
    alarms: Alarms | None = None  # only in results


@dataclasses.dataclass(frozen=True)
class Setting:
    grid: Grid
    first: int = 0  # the index of the first wanted value
    is_nested: bool = False  # the rule differentiates another rule, for a second derivative
    is_differentiated: bool = False  # another does that to this one, so rounding has 1 / gap^2

    @property
    def axes(self) -> Axes:
        return self.grid.axes

    @property
    def differentiated(self) -> "Setting":
        return dataclasses.replace(self, is_differentiated=True)


class Spectra(NamedTuple):
    """What the checks know about the values."""

    wanted: Spacing
    every: Spacing | None  # without vectors, None
    nested: Spacing  # of the wanted values, as the rule of a second derivative groups them
    is_zero: Array | None = None  # for each singular value; None for eigenvalues

    def pairs(self, setting: Setting, rows: Array | None = None) -> Pairs:
        """For a column of indices, by default those of this device's rows."""
        assert self.every is not None
        rows = self.own_rows(setting) if rows is None else rows
        return Pairs.of(self.every, self.wanted, setting.first, rows)

    def sums(self, setting: Setting, rows: Array | None = None) -> Pairs:
        """Each singular value against the negative of each. A nested rule has no zeros."""
        s, rows = self.wanted.values, self.own_rows(setting) if rows is None else rows
        assert self.is_zero is not None
        are_zero = at_rows(self.is_zero, rows) & self.is_zero & (not setting.is_nested)
        return self.pairs(setting, rows)._replace(gaps=s + at_rows(s, rows), is_equal=are_zero)

    def own_rows(self, setting: Setting) -> Array:
        assert self.every is not None
        count = ceil_div(len(self.every.values), lax.axis_size(setting.axes))
        return (position(setting.axes) * count + indices(count))[:, None]


def between_distinct(setting: Setting, spectra: Spectra, changes: Terms) -> Terms:
    """By products, which keep the NaN of a failure."""
    values, over_gaps, over_sums, outside, _ = changes
    assert over_gaps is not None
    over_gaps = over_gaps * spectra.pairs(setting).is_distinct.astype("f4")
    if over_sums is not None:
        over_sums = over_sums * spectra.sums(setting).is_distinct.astype("f4")
    if outside is not None and spectra.is_zero is not None and not setting.is_nested:
        outside = outside * (~spectra.is_zero).astype("f4")
    return Terms(values, over_gaps, over_sums, outside)


def nan_if(condition: Array | bool, like: Array) -> Array:
    """And else zero."""
    return jnp.where(condition, jnp.nan, 0).astype(jnp.finfo(like.dtype).dtype)


def sum_of_squares(x: Array) -> Array:
    return (x * x).sum()


def among_all(setting: Setting, spectra: Spectra, x: Array) -> Array:
    """With zeros, along the last axis, for the values that are not wanted."""
    assert spectra.every is not None
    after = len(spectra.every.values) - setting.first - x.shape[-1]
    return jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(setting.first, after)])
