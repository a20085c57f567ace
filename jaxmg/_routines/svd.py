"""The singular value and the polar decomposition, least squares by them, and their derivatives.

All rules start from M = U^H dA V, in its Hermitian and its skew-Hermitian part.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from jaxmg._core.numerics import standard_promotion
from jaxmg._core.status import first_failure
from jaxmg._matrix.view import View
from jaxmg._routines import eigh, svd_steps
from jaxmg._routines.eigenpairs import Wanted, cluster_width
from jaxmg._routines.matmul import Use, multiply_rows, product_of_rows
from jaxmg._routines.products import (
    adjoint_times,
    hermitian_part,
    own_entries,
    times,
    transposed,
    whole_rows,
    without_padding,
)
from jaxmg._routines.qr import GEQRF, on_vectors
from jaxmg._routines.record import Footprint
from jaxmg._routines.rectangular import RectangularPlan, block_from, rows_from
from jaxmg._routines.shard import block_diagonal, no_tangent
from jaxmg._routines.svd_steps import Factors

_FOOTPRINT = Footprint({"xla": 2.4, "local": 4.1}, lambda *_: 0, 7, of_short_side=7)
POLAR, GESVD = (
    dataclasses.replace(
        GEQRF, name=name, speed=GEQRF.speed._replace(flops=flops), footprint=_FOOTPRINT
    )
    for name, flops in (("polar", 23), ("gesvd", 32))
)
GELS_BY_SVD = dataclasses.replace(GESVD, name="gels", takes_b=True, if_given_b="")


def gesvd(plan: RectangularPlan, block: jax.Array, views: tuple[View, View] | None) -> tuple:
    """The status, s, and the blocks of V^H and of U if they have ``views``."""
    if plan.layout.size == 0:
        matrices = (jnp.zeros(view.shape, plan.dtype) for view in views or (View((0,)),) * 2)
        return jnp.int32(0), jnp.zeros(0, jnp.finfo(plan.dtype).dtype), *reversed([*matrices])
    status, u, s, vh = _svd(plan, bool(views), _rows(plan, block))
    if not views:
        return status, s, None, None
    # A^T = U s V^H is A = (V^H)^T s U^T.
    u, vh = (vh, u) if plan.is_flipped else (u, vh)
    u, vh = (
        block_from(plan, x, view, plan.is_flipped) for x, view in zip((u, vh), views, strict=True)
    )
    return status, s, vh, u


def polar(plan: RectangularPlan, block: jax.Array, of_h: View) -> tuple:
    """The status, and the blocks of H and of U."""
    if plan.layout.size == 0:
        return jnp.int32(0), jnp.zeros(of_h.shape, plan.dtype), block.astype(plan.dtype)
    rows = _rows(plan, block)
    status, u, _, h = _polar(plan, rows)
    if plan.is_flipped:  # H has the longer side
        use = Use(plan.shape)
        multiplied, h = product_of_rows(plan, u.conj(), rows, use, use._replace(transposed=True))
        status, h = first_failure(status, multiplied), 2 * hermitian_part(h / 2, plan.axes)
    return status, block_from(plan, h, of_h), block_from(plan, u, plan.matrix, plan.is_flipped)


def gels(
    plan: RectangularPlan, block: jax.Array, b: jax.Array, views: tuple[View, View], rcond: float
) -> tuple:
    """x and the status, without the singular values below ``rcond`` times the largest."""
    if plan.layout.size == 0:
        return on_vectors(plan, lambda b: b, jnp.int32(0), b, views)
    rows = _rows(plan, block)
    status, u, s, vh = _svd(plan, True, rows)

    def solve(b: jax.Array) -> jax.Array:
        if not plan.is_flipped:
            return _truncated(plan, rcond, rows, _Svd(u, s, vh), b)
        return _truncated(plan, rcond, rows, _Svd(u, s, vh), b.conj()).conj()

    return on_vectors(plan, solve, status, b, views)


def _rows(plan: RectangularPlan, block: jax.Array) -> jax.Array:
    return rows_from(plan, block.astype(plan.dtype), plan.matrix, plan.is_flipped)


class _Svd(NamedTuple):
    """This device's rows of U and of V^H, and all of s."""

    u: jax.Array
    s: jax.Array
    vh: jax.Array

    def split(self, plan: RectangularPlan, da: jax.Array) -> tuple[jax.Array, ...]:
        """The two parts of M, and dA V - U M, which lies outside the range of A."""
        axes = plan.axes
        da_v = times(da, transposed(self.vh, plan.short, axes).conj(), axes)
        m = adjoint_times(self.u, da_v, axes)
        outside = da_v - times(self.u, m, axes) if plan.shape[0] > plan.short else 0 * da_v
        hermitian = hermitian_part(m, axes)
        return hermitian, m - hermitian, outside

    def change(self, plan: RectangularPlan, da: jax.Array, g: jax.Array, *quotients: Any) -> Any:
        """Of U diag(g(s)) V^H, given (g_i - g_j) / (s_i - s_j) and (g_i + g_j) / (s_i + s_j)."""
        hermitian, skew, outside = self.split(plan, da)
        inside = times(self.u, quotients[0] * hermitian + quotients[1] * skew, plan.axes)
        return times(inside + outside * _over(g, self.s), self.vh, plan.axes)


def _over(numerator: Any, denominator: jax.Array, counts: jax.Array | None = None) -> jax.Array:
    """The quotient where it ``counts``, by default where it exists, and else zero."""
    counts = denominator != 0 if counts is None else counts
    return jnp.where(counts, numerator / jnp.where(counts, denominator, 1), 0)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _svd(plan: RectangularPlan, vectors: bool, rows: jax.Array) -> Factors:
    return plan.opaque(lambda rows: svd_steps.svd(plan, rows, vectors))(rows)


@functools.partial(_svd.defjvp, symbolic_zeros=True)
@standard_promotion()
def _(plan: RectangularPlan, vectors: bool, primals: tuple, tangents: tuple) -> tuple:
    """ds = diag(M), dV = V (X - Y) and dU = U (X + Y) + (dA V - U M) / s.

    X is the Hermitian part of M over s_j - s_i, and zero between equal values, whose vectors have
    no derivative. Y is the skew-Hermitian part over s_j + s_i.
    """
    axes, (status, u, s, vh) = plan.axes, _svd(plan, True, *primals)
    hermitian, skew, outside = _Svd(u, s, vh).split(plan, *tangents)
    ds = whole_rows(block_diagonal(hermitian, axes), plan.short, axes)
    if not vectors:
        return Factors(status, None, s, None), Factors(no_tangent(status), None, ds, None)
    own, width = own_entries(s, axes), cluster_width(s)
    x = hermitian * _over(1, s - own, jnp.abs(s - own) > width)
    y = skew * _over(1, s + own, s + own > width)
    du = times(u, x + y, axes) + outside * _over(1, s, s > width)
    return Factors(status, u, s, vh), Factors(no_tangent(status), du, ds, times(y - x, vh, axes))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _polar(plan: RectangularPlan, rows: jax.Array) -> Factors:
    return plan.opaque(functools.partial(svd_steps.polar, plan))(rows)


@functools.partial(_polar.defjvp, symbolic_zeros=True)
@standard_promotion()
def _(plan: RectangularPlan, primals: tuple, tangents: tuple) -> tuple[Factors, Factors]:
    """The factor is U V^H, for g = 1; and H is the Hermitian part of its adjoint times A."""
    [a], [da], axes, found = primals, tangents, plan.axes, _polar(plan, *primals)
    s, _, v = eigh.syevd(plan.square, found.right, Wanted(range(plan.short)))
    s, v = jnp.abs(s), without_padding(v, plan.short, axes)
    svd = _Svd(times(found.left, v, axes), s, transposed(v, plan.short, axes).conj())
    du = svd.change(plan, da, jnp.ones_like(s), 0, _over(2, own_entries(s, axes) + s))
    dh = hermitian_part(adjoint_times(du, a, axes) + adjoint_times(found.left, da, axes), axes)
    return found, Factors(no_tangent(found.status), du, None, dh)


def _inverted(s: jax.Array, rcond: float) -> jax.Array:
    return _over(1, s, (s >= rcond * s[0]) & (s > 0))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _truncated(
    plan: RectangularPlan, rcond: float, a: jax.Array, svd: _Svd, b: jax.Array
) -> jax.Array:
    """Z^H b, or Z b if flipped, for Z = U diag(1 / s) V^H. Only the rule needs ``a``."""

    def solve(svd: _Svd, b: jax.Array) -> jax.Array:
        first, second = (svd.u, Use(plan.shape)), (svd.vh, Use((plan.short,) * 2))
        (inner, of_inner), (outer, of_outer) = (
            (second, first) if plan.is_flipped else (first, second)
        )
        if not plan.is_flipped:
            of_inner, of_outer = of_inner.H, of_outer.H
        of_b, of_y = (Use((use.result_shape[1], b.shape[1])) for use in (of_inner, of_outer))
        y = multiply_rows(plan, inner, b, of_inner, of_b)[1]
        is_kept, own = (
            own_entries(_inverted(svd.s, rcond) != 0, plan.axes),
            own_entries(svd.s, plan.axes),
        )
        return multiply_rows(plan, outer, _over(y, own, is_kept), of_outer, of_y)[1]

    return plan.opaque(solve)(svd, b)


@functools.partial(_truncated.defjvp, symbolic_zeros=True)
@standard_promotion()
def _(plan: RectangularPlan, rcond: float, primals: tuple, tangents: tuple) -> tuple:
    """Between two values that are kept, the quotients are -g_i g_j and g_i g_j, at any gap."""
    (_, svd, b), (da, _, db), axes = primals, tangents, plan.axes
    s, g, product = svd.s, _inverted(svd.s, rcond), times if plan.is_flipped else adjoint_times
    terms = []
    if not isinstance(db, SymbolicZero):
        terms.append(product(times(svd.u * g, svd.vh, axes), db, axes))
    if not isinstance(da, SymbolicZero):
        own_s, own_g = own_entries(s, axes), own_entries(g, axes)
        both_kept = (own_g != 0) & (g != 0)
        of_hermitian = jnp.where(both_kept, -own_g * g, _over(own_g - g, own_s - s))
        dz = svd.change(plan, da, g, of_hermitian, _over(own_g + g, own_s + s))
        terms.append(product(dz, b, axes))
    return _truncated(plan, rcond, *primals), sum(terms)
