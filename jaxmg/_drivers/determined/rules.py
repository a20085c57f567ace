"""The checks as a linear map, whose transpose and whose tangent are checks too."""

import dataclasses
from typing import Any, NamedTuple

import jax
from jax import Array

from jaxmg._core.collectives import psum
from jaxmg._core.linear_map import linear_map
from jaxmg._core.types import Pair
from jaxmg._core.varying import vary, varying_axes
from jaxmg._drivers.determined.alarms import raised_alarms
from jaxmg._drivers.determined.changes import (
    Alarms,
    Setting,
    Spectra,
    Terms,
    between_distinct,
    nan_if,
)
from jaxmg._drivers.determined.doubts import judged
from jaxmg._drivers.determined.slopes import curvature_is_lost
from jaxmg._matrix import DistMatrix

# The values of the rule's own solution, and their alarms. A second derivative moves them.
Moving = Pair


class Checked(NamedTuple):
    """The tangents, with zeros between equal values. The matrices are in blocks of rows."""

    values: Array
    over_gaps: DistMatrix
    over_sums: DistMatrix | None
    outside: DistMatrix | None
    alarms: Alarms


def checked(
    setting: Setting,
    spectra: Spectra,
    moving: Moving,
    own_dw: Array,
    over_gaps: DistMatrix,
    over_sums: DistMatrix | None = None,
    outside: DistMatrix | None = None,
) -> Checked:
    """From this device's terms of dw, and the matrices of `Terms`."""
    over_gaps = over_gaps.to(over_gaps.distribution.in_rows)
    over_sums, outside = (x and x.to(x.distribution.in_rows) for x in (over_sums, outside))
    rows = [None if x is None else x.local for x in (over_sums, outside)]
    found = _forwards(setting, spectra, moving, Terms(own_dw, over_gaps.local, rows[0], rows[1]))
    return Checked(
        psum(found.values, setting.axes),
        over_gaps.of(found.over_gaps),
        over_sums and over_sums.of(found.over_sums),
        outside and outside.of(found.outside),
        found.alarms,
    )


def checked_values(setting: Setting, spectra: Spectra, moving: Moving, own_dw: Array) -> Array:
    """dw, for a call without vectors."""
    own = _forwards(setting, spectra._replace(every=None), moving, Terms(own_dw))
    return psum(own.values, setting.axes)


def _forwards(setting: Setting, spectra: Spectra, moving: Moving, terms: Terms) -> Any:
    """The result has a term for each one that was given."""
    terms = vary(terms, varying_axes((moving, terms)))
    return linear_map(_Forwards(setting), spectra, moving, terms)


@dataclasses.dataclass(frozen=True)
class _Forwards:
    """Its tangent is NaN for the values in a cluster that is split.

    The second derivative of a sum of f(w) then has terms f'' M_ij M_ji, which no tangent can carry.
    """

    setting: Setting

    def apply(self, spectra: Spectra, moving: Moving, changes: Terms) -> Terms:
        if changes.over_gaps is None:
            return Terms(changes.values)
        alarms = vary(raised_alarms(self.setting, spectra, changes), varying_axes(changes))
        return between_distinct(self.setting, spectra, changes)._replace(alarms=alarms)

    def transpose(self, spectra: Spectra, moving: Moving, cotangents: Terms) -> Terms:
        cotangents = cotangents._replace(alarms=None)
        if cotangents.over_gaps is None:  # so that a subset's second solve can be dropped
            spectra = spectra._replace(every=None)
        if not jax.tree.leaves(cotangents):
            return cotangents
        return linear_map(_Backwards(self.setting), spectra, moving, cotangents)

    def tangent(
        self, spectra: Spectra, moving: Moving, _: Terms, d_moving: Moving, dx: Terms
    ) -> Terms:
        found = linear_map(_Forwards(self.setting.differentiated), spectra, moving, dx)
        if found.values is None:
            return found
        return found._replace(values=found.values + d_moving[1])


@dataclasses.dataclass(frozen=True)
class _Backwards:
    """Its tangent sees such an f'', since the slopes f'(w) then change unlike each other."""

    setting: Setting
    is_tangent: bool = False  # of the cotangents, along a change of the matrix

    def apply(self, spectra: Spectra, moving: Moving, cotangents: Terms) -> Terms:
        found, is_in_doubt = judged(self.setting, spectra, cotangents, self.is_tangent)
        return jax.tree.map(lambda x: x + nan_if(is_in_doubt, x), found)

    def transpose(self, spectra: Spectra, moving: Moving, changes: Terms) -> Terms:
        """No alarm is heard on this way, so a NaN goes into the columns of M."""
        found = linear_map(_Forwards(self.setting), spectra, moving, changes)
        if found.alarms is None or found.over_gaps is None:
            return found
        return found._replace(over_gaps=found.over_gaps + found.alarms.left, alarms=None)

    def tangent(
        self, spectra: Spectra, moving: Moving, x: Terms, d_moving: Moving, dx: Terms
    ) -> Terms:
        found = linear_map(_Backwards(self.setting, is_tangent=True), spectra, moving, dx)
        x = jax.lax.stop_gradient(x)
        is_lost = x.values is not None and curvature_is_lost(spectra.nested, x.values)
        if x.over_gaps is not None:
            is_lost |= judged(self.setting.differentiated, spectra, x)[1]
        return jax.tree.map(lambda dy: dy + d_moving[0] * nan_if(is_lost, dy), found)
