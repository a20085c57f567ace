"""The checks as a linear map, whose transpose and whose tangent are checks too."""

import dataclasses
from typing import Any

import jax

from jaxmg._core.linear_map import linear_map
from jaxmg._core.varying import vary, varying_axes
from jaxmg._drivers.determined.alarms import Alarms, raised_alarms
from jaxmg._drivers.determined.changes import Changes, Setting, Spectra, between_distinct, nan_if
from jaxmg._drivers.determined.doubts import judged
from jaxmg._drivers.determined.slopes import curvature_is_lost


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
    """Its tangent is NaN for the values in a cluster that is split.

    The second derivative of a sum of f(w) then has terms f'' M_ij M_ji, which no tangent can carry.
    """

    setting: Setting

    def apply(self, spectra: Spectra, moving: Any, changes: Changes) -> Changes:
        if changes.over_gaps is None:
            return Changes(changes.values)
        alarms = vary(raised_alarms(self.setting, spectra, changes), varying_axes(changes))
        return between_distinct(self.setting, spectra, changes)._replace(alarms=alarms)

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
    """Its tangent sees such an f'', since the slopes f'(w) then change unlike each other."""

    setting: Setting
    is_tangent: bool = False  # of the cotangents, along a change of the matrix

    def apply(self, spectra: Spectra, moving: Any, cotangents: Changes) -> Changes:
        found, is_in_doubt = judged(self.setting, spectra, cotangents, self.is_tangent)
        return jax.tree.map(lambda x: x + nan_if(is_in_doubt, x), found)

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
        return jax.tree.map(lambda dy: dy + d_moving[0] * nan_if(is_lost, dy), found)
