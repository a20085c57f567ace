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
from jaxmg._core.scaling import scaled
from jaxmg._core.status import first_failure
from jaxmg._matrix.view import View
from jaxmg._routines import eigh, svd_steps
from jaxmg._routines.eigenpairs import Wanted, cluster_width, rounding_of
from jaxmg._routines.matmul import Use, multiply_rows, product_of_rows
from jaxmg._routines.products import (
    adjoint_times,
    hermitian_part,
    own_entries,
    past_diagonal,
    times,
    transposed,
    whole_diagonal,
    without_padding,
)
from jaxmg._routines.qr import GEQRF, complete_qr, on_vectors, powers_for_columns
from jaxmg._routines.record import Footprint, Routine
from jaxmg._routines.rectangular import RectangularPlan, block_from, rows_from
from jaxmg._routines.shard import no_tangent
from jaxmg._routines.svd_steps import Factors

_SMALLEST_GAP = 8  # in eps times the largest value, as for eigenvalues

_FOOTPRINT = Footprint(
    {"xla": 3.0, "local": 4.1},
    lambda *_: 0,
    7,
    of_short_side=6,
    more_if_oblong=1,
    more_without_reuse=1,
    more_if_padded=1,
)
POLAR = Routine("polar", None, GEQRF.speed._replace(flops=23), _FOOTPRINT, 10, is_svd=True)
GESVD = Routine("gesvd", None, GEQRF.speed._replace(flops=32), _FOOTPRINT, 7, is_svd=True)
GELS_BY_SVD = dataclasses.replace(GESVD, name="gels", takes_b=True, if_given_b="")


def gesvd(plan: RectangularPlan, block: jax.Array, views: tuple[View, View] | None) -> tuple:
    """The status, s, and the blocks of V^H and of U if they have ``views``, which may be square."""
    if plan.layout.size == 0:
        shapes: Any = [view.shape for view in views] if views else [(0, 0)] * 2
        matrices = (jnp.eye(rows, columns, dtype=plan.dtype) for rows, columns in shapes)
        return jnp.int32(0), jnp.zeros(0, jnp.finfo(plan.dtype).dtype), *reversed([*matrices])
    status, u, s, vh = _svd(plan, bool(views), _rows(plan, block))
    if not views:
        return status, s, None, None
    if views[plan.is_flipped].shape == (plan.shape[0],) * 2 != plan.shape:
        u = jnp.concatenate([u, complete_qr(plan, u, by_columns=False)[0][:, plan.short :]], 1)
    # A^T = U s V^H is A = (V^H)^T s U^T.
    u, vh = (vh, u) if plan.is_flipped else (u, vh)
    u, vh = (
        block_from(plan, x, view, plan.is_flipped) for x, view in zip((u, vh), views, strict=True)
    )
    return status, s, vh, u


def polar(plan: RectangularPlan, block: jax.Array, of_h: View, on_left: bool = False) -> tuple:
    """The status, and the blocks of H and of U, for A = U H or, ``on_left``, A = H U."""
    if plan.layout.size == 0:
        return jnp.int32(0), jnp.zeros(of_h.shape, plan.dtype), block.astype(plan.dtype)
    status, u, _, h = _polar(plan, _rows(plan, block))
    if plan.is_flipped != on_left:  # H has the longer side
        (rows, power), use = _normalised(plan, block), Use(plan.shape)
        multiplied, h = product_of_rows(plan, rows, u, use, use.H)
        status, h = first_failure(status, multiplied), scaled(hermitian_part(h, plan.axes), -power)
    h = block_from(plan, h.conj() if plan.is_flipped else h, of_h)
    return status, h, block_from(plan, u, plan.matrix, plan.is_flipped)


def gels(
    plan: RectangularPlan, block: jax.Array, b: jax.Array, rcond: tuple, views: tuple[View, View]
) -> tuple:
    """x, the status and s. Singular values below ``rcond`` times the largest are dropped."""
    if plan.layout.size == 0:
        none = jnp.zeros(0, jnp.finfo(plan.dtype).dtype)
        return *on_vectors(plan, lambda b: b, jnp.int32(0), b, views), none
    rows, power = _normalised(plan, block)
    status, u, s, vh = _svd(plan, True, rows)

    def solve(b: jax.Array) -> jax.Array:
        of_b, b = powers_for_columns(plan, b), b.conj() if plan.is_flipped else b
        x = _truncated(plan, not plan.is_flipped, rows, _Svd(u, s, vh), scaled(b, of_b), *rcond)
        return scaled(x.conj() if plan.is_flipped else x, power - of_b)

    return *on_vectors(plan, solve, status, b, views), scaled(s, -power)


def pseudo_inverse(plan: RectangularPlan, block: jax.Array, rcond: tuple, view: View) -> tuple:
    if plan.layout.size == 0:
        return (jnp.zeros(view.shape, plan.dtype),)
    rows, power = _normalised(plan, block)
    _, *svd = _svd(plan, True, rows)
    past = past_diagonal(plan.square.layout.block, plan.short, plan.axes)
    z = _truncated(plan, False, rows, _Svd(*svd), (past == 0).astype(plan.dtype), *rcond)
    return (block_from(plan, scaled(z.conj(), power), view, not plan.is_flipped),)


def _normalised(plan: RectangularPlan, block: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The rows times 2^power, which makes them O(1), and that power."""
    rows = _rows(plan, block)
    [power] = powers_for_columns(plan, rows.reshape(-1, 1))
    return scaled(rows, power), power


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


@jax.custom_jvp
def _only_once_if_repeated(svd: _Svd) -> _Svd:
    """For a rule that uses the vectors: a second derivative is NaN where they have no first."""
    return svd


@_only_once_if_repeated.defjvp
@standard_promotion()
def _(primals: tuple, tangents: tuple) -> tuple[_Svd, _Svd]:
    [svd], [moved] = primals, tangents
    factor = jnp.where((jnp.abs(jnp.diff(svd.s)) <= cluster_width(svd.s)).any(), jnp.nan, 1)
    return _only_once_if_repeated(svd), moved._replace(vh=moved.vh * factor)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _svd(plan: RectangularPlan, vectors: bool, rows: jax.Array) -> Factors:
    return plan.opaque(
        lambda rows: svd_steps.decompose(plan, rows, "svd" if vectors else "values")
    )(rows)


@functools.partial(_svd.defjvp, symbolic_zeros=True)
@standard_promotion()
def _(plan: RectangularPlan, vectors: bool, primals: tuple, tangents: tuple) -> tuple:
    """ds = diag(M), dV = V (X - Y) and dU = U (X + Y) + (dA V - U M) / s.

    X is the Hermitian part of M over s_j - s_i, and zero between equal values, whose vectors have
    no derivative. Y is the skew-Hermitian part over s_j + s_i.
    """
    axes, (status, u, s, vh) = plan.axes, _svd(plan, True, *primals)
    hermitian, skew, outside = _Svd(u, s, vh).split(plan, *tangents)
    ds = whole_diagonal(hermitian, axes)
    if not vectors:
        return Factors(status, None, s, None), Factors(no_tangent(status), None, ds, None)
    own = own_entries(s, axes)
    x = hermitian * _over(1, s - own, jnp.abs(s - own) > _SMALLEST_GAP * rounding_of(s))
    y = skew * _over(1, s + own)
    du = times(u, x + y, axes) + outside * _over(1, s)
    return Factors(status, u, s, vh), Factors(no_tangent(status), du, ds, times(y - x, vh, axes))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _polar(plan: RectangularPlan, rows: jax.Array) -> Factors:
    return plan.opaque(lambda rows: svd_steps.decompose(plan, rows, "polar"))(rows)


@functools.partial(_polar.defjvp, symbolic_zeros=True)
@standard_promotion()
def _(plan: RectangularPlan, primals: tuple, tangents: tuple) -> tuple[Factors, Factors]:
    """The factor is U V^H, for g = 1; and H is the Hermitian part of its adjoint times A."""
    [a], [da], axes, found = primals, tangents, plan.axes, _polar(plan, *primals)
    s, _, v = eigh.syevd(plan.square, found.right, Wanted(range(plan.short)))
    s, v = jnp.abs(s), without_padding(v, plan.short, axes)
    svd = _Svd(times(found.left, v, axes), s, transposed(v, plan.short, axes).conj())
    svd, lacks_rank = _only_once_if_repeated(svd), s.min() <= _SMALLEST_GAP * rounding_of(s)
    du = svd.change(plan, da, jnp.ones_like(s), 0, _over(2, own_entries(svd.s, axes) + svd.s))
    du *= jnp.where(lacks_rank, jnp.nan, 1)
    dh = hermitian_part(adjoint_times(du, a, axes) + adjoint_times(found.left, da, axes), axes)
    return found, Factors(no_tangent(found.status), du, None, dh)


def _inverted(s: jax.Array, rcond: jax.Array) -> jax.Array:
    return _over(1, s, (s >= rcond * s[0]) & (s > 0))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _truncated(
    plan: RectangularPlan, adjoint: bool, a: jax.Array, svd: _Svd, b: jax.Array, rcond: jax.Array
) -> jax.Array:
    """Z b, or Z^H b, for Z = U diag(1 / s) V^H. Only the rule needs ``a``."""

    def solve(svd: _Svd, b: jax.Array, rcond: jax.Array) -> jax.Array:
        def product(matrix: jax.Array, use: Use, x: jax.Array) -> jax.Array:
            return multiply_rows(plan, matrix, x, use, Use((use.result_shape[1], b.shape[1])))[1]

        g, tall, square = (
            own_entries(_inverted(svd.s, rcond), plan.axes),
            Use(plan.shape),
            Use((plan.short,) * 2),
        )
        if adjoint:
            return product(svd.vh, square.H, g * product(svd.u, tall.H, b))
        return product(svd.u, tall, g * product(svd.vh, square, b))

    return plan.opaque(solve)(svd, b, rcond)


@functools.partial(_truncated.defjvp, symbolic_zeros=True)
@standard_promotion()
def _(plan: RectangularPlan, adjoint: bool, primals: tuple, tangents: tuple) -> tuple:
    """Between two values that are kept, the quotients are -g_i g_j and g_i g_j, at any gap."""
    (_, svd, b, rcond), (da, _, db, _), axes = primals, tangents, plan.axes
    x, svd, terms = _truncated(plan, adjoint, *primals), _only_once_if_repeated(svd), []
    s, g, product = svd.s, _inverted(svd.s, rcond), adjoint_times if adjoint else times
    if not isinstance(db, SymbolicZero):
        terms.append(product(times(svd.u * g, svd.vh, axes), db, axes))
    if not isinstance(da, SymbolicZero):
        own_s, own_g = own_entries(s, axes), own_entries(g, axes)
        both_kept = (own_g != 0) & (g != 0)
        of_hermitian = jnp.where(both_kept, -own_g * g, _over(own_g - g, own_s - s))
        dz = svd.change(plan, da, g, of_hermitian, _over(own_g + g, own_s + s))
        terms.append(product(dz, b, axes))
    return x, sum(terms) if terms else no_tangent(x)
