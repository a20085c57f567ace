"""Keeps the gradient of a truncation with a full S right or NaN, whatever the loss.

The tangents of U, S and V do not turn their bases. That gives the derivative of just those losses
which stay the same for U P, P^H S Q and V Q, with unitary P and Q. Their cotangents make
L = U^H Ubar - Sbar S^H and R = V^H Vbar + S^H Sbar Hermitian.

For another loss, the skew parts of L and R weigh how the bases turn to keep S diagonal. The
gradient gets that term where the values are apart, and is NaN where they are not.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmg._core.collectives import pmax
from jaxmg._core.linear_map import linear_map
from jaxmg._core.numerics import typical_rounding
from jaxmg._core.varying import vary, varying_axes
from jaxmg._drivers.determined.changes import nan_if
from jaxmg._drivers.determined.clusters import rounding_of, tolerance
from jaxmg._matrix import DistMatrix

Three = tuple[DistMatrix, ...]  # for U, S and V


class _Terms(NamedTuple):
    """Those of L and R. The cotangents of U and V show how large their rounding is."""

    u_part: DistMatrix
    s_on_left: DistMatrix
    v_part: DistMatrix
    s_on_right: DistMatrix
    u_bar: DistMatrix
    v_bar: DistMatrix

    def skew_parts(self) -> tuple[DistMatrix, DistMatrix]:
        left = self.u_part - self.s_on_left
        right = (self.v_part + self.s_on_right).to(left.distribution)
        return left - left.hermitian_part(), right - right.hermitian_part()

    def is_skew(self) -> Array:
        """For each local entry. Rounding follows the cotangents of the triplets that it couples."""
        parts = self.u_bar, self.v_bar, self.s_on_left, self.s_on_right.H
        sizes = jnp.stack([x.map(jnp.abs).sum(0) / x.rows.size**0.5 for x in parts]).sum(0)
        floor = typical_rounding(self.u_bar.rows.size, sizes.dtype) * sizes.max()
        limits = jnp.finfo(sizes.dtype).eps ** 0.5 * sizes + floor
        left, right = self.skew_parts()
        largest = jnp.maximum(jnp.abs(left.local), jnp.abs(right.local))
        return left.is_inside & (largest > left.for_rows(limits) + left.for_columns(limits))


def as_subspaces(point: Three, changes: Three) -> Three:
    """The tangents as they are, in a map whose transpose sees the cotangents."""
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
        terms = _Terms(u.H @ u_bar, s_bar @ s.H, v.H @ v_bar, s.H @ s_bar, given[0], given[2])
        of_s = given[1] + _turning(terms, s).conj()
        return given[0], _nan_if_tangent_is_skew(terms, of_s), given[2]


def _turning(terms: _Terms, s: DistMatrix) -> DistMatrix:
    """What Sbar lacks: (L + R) / (s_j - s_i) + (L - R) / (s_j + s_i), of the skew parts.

    A phase on the diagonal goes to U, as in `gesvd`.
    """
    (left, right), counts = terms.skew_parts(), lax.stop_gradient(terms).is_skew()
    values, is_diagonal = (
        s.map(jnp.real).where(s.past_diagonal == 0).sum(0),
        left.past_diagonal == 0,
    )
    of_column, of_row = left.for_columns(values, 1), left.for_rows(values, 1)
    gaps = jnp.where(counts & ~is_diagonal, of_column - of_row, 1)
    is_blurred = counts & ~is_diagonal & (jnp.abs(gaps) * tolerance(gaps) < rounding_of(values))
    apart = (left.local + right.local) / gaps + (left.local - right.local) / (of_column + of_row)
    found = jnp.where(is_diagonal, left.local / of_column, apart)
    return left.of(jnp.where(counts, found, 0) + nan_if(is_blurred, found))


@jax.custom_jvp
def _nan_if_tangent_is_skew(terms: _Terms, x: DistMatrix) -> DistMatrix:
    """For a second derivative in forward mode, whose tangents do not turn the bases either."""
    return x


@_nan_if_tangent_is_skew.defjvp
def _(primals: tuple[_Terms, DistMatrix], tangents: tuple[_Terms, DistMatrix]) -> tuple:
    varying = vary(tangents, varying_axes(tangents))
    return _nan_if_tangent_is_skew(*primals), linear_map(_Check(), (), (), varying)[1]


class _Check:
    def apply(self, fixed: object, moving: object, x: tuple[_Terms, DistMatrix]) -> tuple:
        terms, tangent = x
        is_skew = pmax(jnp.int32(terms.is_skew().any()), tangent.grid.axes) > 0
        return terms, tangent.map(lambda values: values + nan_if(is_skew, values))

    def transpose(self, fixed: object, moving: object, x: tuple) -> tuple:
        return x
