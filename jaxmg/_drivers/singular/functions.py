"""F(A) = U g(s) V^H, for g = 1 or 1 / s on the singular values that are kept, and 0 on the rest.

These are the polar factor and the adjoint of the pseudo-inverse. Both are smooth at repeated
values, where U and V are not. So dF has two forms: a cheap one in the singular vectors, and one
without them, which serves only to be differentiated again.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero

from jaxmg._core.linear_map import linear_map
from jaxmg._core.numerics import standard_promotion
from jaxmg._core.varying import vary, varying_axes
from jaxmg._drivers.determined.clusters import rounding_of, tolerance
from jaxmg._drivers.eigen import syevd as eigh
from jaxmg._drivers.eigen.pairs import Wanted
from jaxmg._drivers.factor import no_tangent
from jaxmg._drivers.matmul import Use, multiply_rows
from jaxmg._drivers.products import (
    adjoint_times,
    hermitian_part,
    own_entries,
    times,
    without_padding,
)
from jaxmg._drivers.rectangular import RectangularPlan
from jaxmg._drivers.singular import decompose as svd_steps
from jaxmg._drivers.singular.decompose import Factors
from jaxmg._drivers.singular.derivatives import Svd, adjoint_of_square, is_zero, split


class Truncation(NamedTuple):
    svd: Svd  # a constant
    is_kept: jax.Array
    is_smooth: jax.Array  # whether F has a derivative

    @classmethod
    def of(cls, svd: Svd, rcond: jax.Array) -> "Truncation":
        """It has none if rounding could swap a kept value with a dropped one of its own size."""
        s = svd.s
        is_kept = (s >= rcond * s[0]) & (s > 0)
        least = jnp.where(is_kept, s, jnp.inf).min()
        gap = least - jnp.where(is_kept, -jnp.inf, s).max()
        is_blurred = (gap * tolerance(s) <= rounding_of(s)) & (2 * gap < least)
        # At the zero matrix, any change is kept.
        return cls(svd, is_kept, ~is_blurred & (s[0] > 0))

    def g(self, inverts: bool) -> jax.Array:
        s = self.svd.s
        return _over(jnp.ones_like(s), s if inverts else 1, self.is_kept)


def _over(numerator: Any, denominator: Any, counts: jax.Array) -> jax.Array:
    """The quotient where it ``counts``, and else zero."""
    return jnp.where(counts, numerator / jnp.where(counts, denominator, 1), 0)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def function_of(plan: RectangularPlan, inverts: bool, a: jax.Array, kept: Truncation) -> jax.Array:
    """This device's rows of F(A). Only the rule needs ``a``."""

    def multiply(kept: Truncation) -> jax.Array:
        right = own_entries(kept.g(inverts), plan.axes) * kept.svd.vh
        return multiply_rows(plan, kept.svd.u, right, Use(plan.shape), Use((plan.short,) * 2))[1]

    return plan.opaque(multiply)(kept)


@functools.partial(function_of.defjvp, symbolic_zeros=True)
@standard_promotion()
def _(plan: RectangularPlan, inverts: bool, primals: tuple, tangents: tuple) -> tuple:
    a, kept = primals
    return function_of(plan, inverts, a, kept), _change(plan, inverts, a, kept, tangents[0])


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def solve(
    plan: RectangularPlan, adjoint: bool, a: jax.Array, kept: Truncation, b: jax.Array
) -> jax.Array:
    """Z b, or Z^H b, for Z = U diag(1 / s) V^H. Only the rule needs ``a``."""

    def multiply(kept: Truncation, b: jax.Array) -> jax.Array:
        def product(matrix: jax.Array, use: Use, x: jax.Array) -> jax.Array:
            return multiply_rows(plan, matrix, x, use, Use((use.result_shape[1], b.shape[1])))[1]

        (u, _, vh), g = kept.svd, own_entries(kept.g(True), plan.axes)
        tall, square = Use(plan.shape), Use((plan.short,) * 2)
        if adjoint:
            return product(vh, square.H, g * product(u, tall.H, b))
        return product(u, tall, g * product(vh, square, b))

    return plan.opaque(multiply)(kept, b)


@functools.partial(solve.defjvp, symbolic_zeros=True)
@standard_promotion()
def _(plan: RectangularPlan, adjoint: bool, primals: tuple, tangents: tuple) -> tuple:
    (a, kept, b), (da, _, db), axes = primals, tangents, plan.axes
    x, product, terms = solve(plan, adjoint, *primals), adjoint_times if adjoint else times, []
    if not isinstance(db, SymbolicZero):
        terms.append(product(function_of(plan, True, a, kept), db, axes))
    if not isinstance(da, SymbolicZero):
        terms.append(product(_change(plan, True, a, kept, da), b, axes))
    return x, sum(terms) if terms else no_tangent(x)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def polar(plan: RectangularPlan, rows: jax.Array) -> Factors:
    """Without truncation, which needs no singular vectors."""
    return plan.opaque(lambda rows: svd_steps.decompose(plan, rows, "polar"))(rows)


@functools.partial(polar.defjvp, symbolic_zeros=True)
@standard_promotion()
def _(plan: RectangularPlan, primals: tuple, tangents: tuple) -> tuple[Factors, Factors]:
    """H gives the singular vectors, and is the Hermitian part of F^H A."""
    [a], [da], axes, found = primals, tangents, plan.axes, polar(plan, *primals)
    f, h = lax.stop_gradient((found.left, found.right))
    s, _, v = eigh.syevd(plan.square, h, Wanted(range(plan.short)))
    s, v = jnp.abs(s), without_padding(v, plan.short, axes)
    svd = Svd(times(f, v, axes), s, adjoint_of_square(plan, v))
    df = _change(plan, False, a, Truncation(svd, s > 0, ~is_zero(s).any()), da)
    dh = hermitian_part(adjoint_times(df, a, axes) + adjoint_times(found.left, da, axes), axes)
    return found, Factors(no_tangent(found.status), df, None, dh)


def _change(
    plan: RectangularPlan, inverts: bool, a: jax.Array, kept: Truncation, da: jax.Array
) -> jax.Array:
    da = vary(da, varying_axes((a, kept)))
    return linear_map(_Change(plan, inverts), kept, a, da)


@dataclasses.dataclass(frozen=True)
class _Change:
    """From dA to dF, or the transpose of that."""

    plan: RectangularPlan
    inverts: bool
    is_transposed: bool = False

    def apply(self, kept: Truncation, a: jax.Array, x: jax.Array) -> jax.Array:
        """Without the branch, XLA's CPU schedule holds the products' results from the start."""
        change = functools.partial(_in_bases, self.plan, self.inverts, kept)
        return lax.cond(kept.is_smooth, lambda: self._directed(change, x), lambda: x * jnp.nan)

    def transpose(self, kept: Truncation, a: jax.Array, x: jax.Array) -> jax.Array:
        other = dataclasses.replace(self, is_transposed=not self.is_transposed)
        return linear_map(other, kept, a, x)

    def tangent(self, kept: Truncation, a: jax.Array, x: Any, da: Any, dx: Any) -> jax.Array:
        formula = _of_pseudo_inverse if self.inverts else _of_polar_factor

        def change(a: jax.Array) -> jax.Array:
            return self._directed(functools.partial(formula, self.plan, a, kept), x)

        return linear_map(self, kept, a, dx) + jax.jvp(change, (a,), (da,))[1]

    def _directed(self, change: Callable[[jax.Array], jax.Array], x: jax.Array) -> jax.Array:
        """The map is self-adjoint, as F is the gradient of a sum of functions of s."""
        return change(x.conj()).conj() if self.is_transposed else change(x)


def _in_bases(plan: RectangularPlan, inverts: bool, kept: Truncation, da: jax.Array) -> jax.Array:
    """dF = (U K + (dA V - U M) g / s) V^H.

    K is the Hermitian part of M times (g_i - g_j) / (s_i - s_j), plus the skew-Hermitian part times
    (g_i + g_j) / (s_i + s_j). Between two kept values the first is 0 or -g_i g_j, at any gap.
    """
    (u, s, vh), g, axes = kept.svd, kept.g(inverts), plan.axes
    own_s, own_g, own_kept = (own_entries(x, axes) for x in (s, g, kept.is_kept))
    across = _over(own_g - g, own_s - s, own_kept != kept.is_kept)
    of_hermitian = across - own_g * g if inverts else across
    of_skew = _over(own_g + g, own_s + s, own_kept | kept.is_kept)
    hermitian, skew, outside = split(plan, u, times(da, adjoint_of_square(plan, vh), axes))
    df = times(u, of_hermitian * hermitian + of_skew * skew, axes)
    df = df if outside is None else df + outside * _over(g, s, kept.is_kept)
    return times(df, vh, axes)


# The same without singular vectors. They appear only in solvers, which JAX does not differentiate.


def _of_pseudo_inverse(
    plan: RectangularPlan, a: jax.Array, kept: Truncation, da: jax.Array
) -> jax.Array:
    """Golub and Pereyra's, for the change E of the kept part and its projectors P = Z A^H and Q.

    dZ = -Z E^H Z + (I - P) E Z^H Z + Z Z^H E (I - Q)
    """
    product, adjoint_product = _products(plan)
    z, q = function_of(plan, True, a, kept), _projector(plan, a, kept)
    e = product(da, q) + product(a, _change_of_projector(plan, a, kept, da))
    z_e, tall = adjoint_product(z, e), product(e, adjoint_product(z, z))
    square = z_e - product(z_e, q) - adjoint_product(e, z) - adjoint_product(a, tall)
    return tall + product(z, square)


def _of_polar_factor(
    plan: RectangularPlan, a: jax.Array, kept: Truncation, da: jax.Array
) -> jax.Array:
    """With H = F^H A, dF H + F H F^H dF = E - F E^H F for the change E of the kept part.

    dF is zero from the right null space to the left one, where the operator gets the identity.
    """
    (product, adjoint_product), (u, s, vh) = _products(plan), kept.svd
    f, q = function_of(plan, False, a, kept), _projector(plan, a, kept)
    e = product(da, q) + product(a, _change_of_projector(plan, a, kept, da))
    h, scale = adjoint_product(f, a), s.max()

    def operator(x: jax.Array) -> jax.Array:
        null = scale * (x - product(x, q))
        inside = product(h, adjoint_product(f, x)) - adjoint_product(f, null)
        return product(x, h) + product(f, inside) + null

    def solver(r: jax.Array) -> jax.Array:
        r = product(r, adjoint_of_square(plan, vh))
        c, divisors = adjoint_product(u, r), jnp.where(kept.is_kept, s, scale)
        sums = own_entries(s, plan.axes) + jnp.where(kept.is_kept, s, 0)
        inside = jnp.where(own_entries(kept.is_kept, plan.axes), c, 0)
        inside = inside / jnp.where(sums > 0, sums, 1) - inside / divisors
        return product(product(u, inside) + r / divisors, vh)

    return _solved(operator, solver, e - product(f, adjoint_product(e, f)))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _projector(plan: RectangularPlan, a: jax.Array, kept: Truncation) -> jax.Array:
    """Q, on the right singular vectors that are kept."""
    vh = kept.svd.vh
    return adjoint_times(vh, jnp.where(own_entries(kept.is_kept, plan.axes), vh, 0), plan.axes)


@functools.partial(_projector.defjvp, symbolic_zeros=True)
@standard_promotion()
def _(plan: RectangularPlan, primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    a, kept = primals
    return _projector(plan, a, kept), _change_of_projector(plan, a, kept, tangents[0])


def _change_of_projector(
    plan: RectangularPlan, a: jax.Array, kept: Truncation, da: jax.Array
) -> jax.Array:
    """dQ = T + T^H, where T = (I - Q) T Q solves T G - G T = (I - Q) dG Q for G = A^H A.

    On the other blocks of T, the operator is the identity.
    """
    (product, adjoint_product), (_, s, vh), axes = _products(plan), kept.svd, plan.axes
    scale, q = s.max(), _projector(plan, a, kept)
    a, da, s = a / scale, da / scale, s / scale
    gram = adjoint_product(a, a)

    def block(x: jax.Array) -> jax.Array:
        x = product(x, q)
        return x - product(q, x)

    def operator(t: jax.Array) -> jax.Array:
        return block(product(t, gram) - product(gram, t) - t) + t

    def solver(r: jax.Array) -> jax.Array:
        own_s, is_across = own_entries(s, axes), ~own_entries(kept.is_kept, axes) & kept.is_kept
        r = product(vh, product(r, adjoint_of_square(plan, vh)))
        r /= jnp.where(is_across, (s - own_s) * (s + own_s), 1)
        return adjoint_product(vh, product(r, vh))

    d_gram = 2 * hermitian_part(adjoint_product(a, da), axes)
    return 2 * hermitian_part(_solved(operator, solver, block(d_gram)), axes)


def _products(plan: RectangularPlan) -> tuple[Callable, ...]:
    """A X and A^H X"""
    return tuple(functools.partial(each, axes=plan.axes) for each in (times, adjoint_times))


def _solved(operator: Callable, solver: Callable, r: jax.Array) -> jax.Array:
    """For a self-adjoint operator."""
    return lax.custom_linear_solve(
        operator, r, lambda _, r: solver(r), lambda _, r: solver(r.conj()).conj()
    )
