"""Makes a gradient NaN if the loss tells U, S and V from U P, P^H S Q and V Q, for unitary P and Q.

The tangents of a truncation with a full S do not turn its bases. That gives the derivative of just
those losses which depend on no basis. Their cotangents make U^H Ubar - Sbar S^H and
V^H Vbar + S^H Sbar Hermitian.
"""

import jax.numpy as jnp
from jax import Array

from jaxmg._core.collectives import pmax
from jaxmg._core.linear_map import linear_map
from jaxmg._core.numerics import typical_rounding
from jaxmg._core.varying import vary, varying_axes
from jaxmg._drivers.determined.changes import nan_if
from jaxmg._matrix import DistMatrix

Three = tuple[DistMatrix, ...]  # for U, S and V
Terms = tuple[tuple[DistMatrix, DistMatrix], ...]  # the two of each of those sums


def as_subspaces(point: Three, changes: Three) -> Three:
    """The tangents as they are, in a map whose transpose checks the cotangents."""
    return linear_map(_Forwards(), (), point, vary(changes, varying_axes((point, changes))))


class _Forwards:
    def apply(self, fixed: object, point: Three, changes: Three) -> Three:
        return changes

    def tangent(self, fixed: object, point: Three, x: Three, moved: Three, dx: Three) -> Three:
        return as_subspaces(point, dx)

    def transpose(self, fixed: object, point: Three, cotangents: Three) -> Three:
        pairs = zip(point, cotangents, strict=True)
        given = [x.map(jnp.zeros_like) if bar.local is None else bar for x, bar in pairs]
        (u, s, v), (u_bar, s_bar, v_bar) = point, (x.conj() for x in given)  # as JAX has them
        terms: Terms = (u.H @ u_bar, -(s_bar @ s.H)), (v.H @ v_bar, (s_bar.H @ s).H)
        return linear_map(_Check(), (), (), (terms, tuple(given)))[1]


class _Check:
    """A map of its own, so that a second derivative checks the tangents of the terms too."""

    def apply(self, fixed: object, moving: object, x: tuple[Terms, Three]) -> tuple[Terms, Three]:
        terms, cotangents = x
        (left, right), (u_bar, _, v_bar) = terms, cotangents
        # Rounding is in proportion to the cotangents of the two triplets that an entry couples.
        sizes = _lengths(u_bar) + _lengths(v_bar) + _lengths(left[1]) + _lengths(right[1].H)
        floor = typical_rounding(u_bar.rows.size, u_bar.dtype) * sizes.max()
        limits = jnp.finfo(u_bar.dtype).eps ** 0.5 * sizes + floor
        alarm = nan_if(_is_skew(*left, limits) | _is_skew(*right, limits), u_bar.local)
        alarm = vary(alarm, varying_axes(x))
        return terms, tuple(bar.map(lambda values: values + alarm) for bar in cotangents)

    def transpose(
        self, fixed: object, moving: object, x: tuple[Terms, Three]
    ) -> tuple[Terms, Three]:
        return x


def _lengths(x: DistMatrix) -> Array:
    """About the 2-norm of each column, without squares that might overflow."""
    return x.map(jnp.abs).sum(0) / x.rows.size**0.5


def _is_skew(first: DistMatrix, second: DistMatrix, limits: Array) -> Array:
    both = first + second
    skew = (both - both.hermitian_part()).without_padding()
    exceeds = jnp.abs(skew.local) > skew.for_rows(limits) + skew.for_columns(limits)
    return pmax(jnp.int32(exceeds.any()), skew.grid.axes) > 0
