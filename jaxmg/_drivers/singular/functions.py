"""F(A) = U g(s) V^H, for g = 1 or 1 / s on the singular values that are kept, and 0 on the rest.

These are the polar factor and the adjoint of the pseudo-inverse. Both are smooth at repeated
values, where U and V are not. So dF has two forms: a cheap one in the singular vectors, and one
without them, which serves only to be differentiated again.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmg._algorithms.svd import Polar
from jaxmg._core.linear_map import linear_map
from jaxmg._core.varying import vary, varying_axes
from jaxmg._drivers.determined.clusters import rounding_of, tolerance
from jaxmg._drivers.driver import Changes, driver
from jaxmg._drivers.eigen.pairs import Wanted
from jaxmg._drivers.eigen.syevd import syevd
from jaxmg._drivers.matmul import mixed_product, product
from jaxmg._drivers.singular import decompose
from jaxmg._drivers.singular.derivatives import Factors, Parts, is_zero
from jaxmg._matrix import DistMatrix, MatrixFunction, Tangent
from jaxmg._matrix.matrix import total
from jaxmg._planning import Plan


class Truncation(NamedTuple):
    svd: Factors  # a constant
    is_kept: Array
    is_smooth: Array  # whether F has a derivative

    @classmethod
    def of(cls, svd: Factors, rcond: Array) -> "Truncation":
        """It has none if rounding could swap a kept value with a dropped one of its own size."""
        s = svd.s
        is_kept = (s >= rcond * s[0]) & (s > 0)
        least = jnp.where(is_kept, s, jnp.inf).min()
        gap = least - jnp.where(is_kept, -jnp.inf, s).max()
        is_blurred = (gap * tolerance(s) <= rounding_of(s)) & (2 * gap < least)
        # At the zero matrix, any change is kept.
        return cls(svd, is_kept, ~is_blurred & (s[0] > 0))

    def g(self, inverts: bool) -> Array:
        s = self.svd.s
        return _over(jnp.ones_like(s), s if inverts else 1, self.is_kept)


def _over(numerator: Array, denominator: Array | int, counts: Array) -> Array:
    """The quotient where it ``counts``, and else zero."""
    return jnp.where(counts, numerator / jnp.where(counts, denominator, 1), 0)


@driver(tangent=lambda plan, f, a, kept, da, _, inverts: da and _change(plan, inverts, a, kept, da))
def function_of(plan: Plan, a: DistMatrix, kept: Truncation, inverts: bool) -> DistMatrix:
    """F(A). Only the rule needs the entries of ``a``."""
    u, _, vh = kept.svd
    return product(plan, u, vh * kept.g(inverts)[:, None], target=u.distribution).x


def _d_solve(
    plan: Plan,
    x: DistMatrix,
    a: DistMatrix,
    kept: Truncation,
    b: DistMatrix,
    da: Tangent,
    _: object,
    db: Tangent,
    adjoint: bool,
) -> Tangent:
    def times(z: DistMatrix, x: DistMatrix) -> DistMatrix:
        return (z.H if adjoint else z) @ x

    by_b = db and times(function_of(plan, a, kept, inverts=True), db)
    by_a = da and times(_change(plan, True, a, kept, da), b)
    return total([by_b, by_a]) if by_a or by_b else None


@driver(tangent=_d_solve)
def solve(plan: Plan, a: DistMatrix, kept: Truncation, b: DistMatrix, adjoint: bool) -> DistMatrix:
    """Z B, or Z^H B, for Z = U diag(1 / s) V^H. Only the rule needs ``a``."""

    def times(m: DistMatrix, x: DistMatrix) -> DistMatrix:
        return mixed_product(plan, m, x, b.distribution.resized((m.rows.size, b.columns.size))).x

    (u, _, vh), g = kept.svd, kept.g(True)[:, None]
    return times(vh.H, times(u.H, b) * g) if adjoint else times(u, times(vh, b) * g)


def _d_polar(plan: Plan, found: Polar, a: DistMatrix, da: DistMatrix) -> Changes:
    """H gives the singular vectors, and is the Hermitian part of F^H A."""
    f, h = lax.stop_gradient((found.u, found.h))
    pairs = syevd(plan, h, wanted=Wanted(range(h.rows.size)))
    assert pairs.v is not None
    s, v = jnp.abs(pairs.w), pairs.v.without_padding()
    df = _change(plan, False, a, Truncation(Factors(f @ v, s, v.H), s > 0, ~is_zero(s).any()), da)
    return {"u": df, "h": (df.H @ a + found.u.H @ da).hermitian_part()}


@driver(tangent=_d_polar)
def polar(plan: Plan, a: DistMatrix) -> Polar:
    """Without truncation, which needs no singular vectors."""
    return decompose.polar(plan, a)


def _change(
    plan: Plan, inverts: bool, a: DistMatrix, kept: Truncation, da: DistMatrix
) -> DistMatrix:
    da = vary(plan.for_products(da), varying_axes((a, kept)))
    return linear_map(_Change(plan, inverts), kept, a, da)


@dataclasses.dataclass(frozen=True)
class _Change:
    """From dA to dF, or the transpose of that."""

    plan: Plan
    inverts: bool
    is_transposed: bool = False

    def apply(self, kept: Truncation, a: DistMatrix, x: DistMatrix) -> DistMatrix:
        """Without the branch, XLA's CPU schedule holds the products' results from the start."""
        change = functools.partial(_in_bases, self.inverts, kept)
        return lax.cond(kept.is_smooth, lambda: self._directed(change, x), lambda: x * jnp.nan)

    def transpose(self, kept: Truncation, a: DistMatrix, x: DistMatrix) -> DistMatrix:
        other = dataclasses.replace(self, is_transposed=not self.is_transposed)
        return linear_map(other, kept, a, x)

    def tangent(
        self, kept: Truncation, a: DistMatrix, x: DistMatrix, da: DistMatrix, dx: DistMatrix
    ) -> DistMatrix:
        formula = _of_pseudo_inverse if self.inverts else _of_polar_factor

        def change(a: DistMatrix) -> DistMatrix:
            return self._directed(functools.partial(formula, self.plan, a, kept), x)

        return linear_map(self, kept, a, dx) + jax.jvp(change, (a,), (da,))[1]

    def _directed(self, change: MatrixFunction, x: DistMatrix) -> DistMatrix:
        """The map is self-adjoint, as F is the gradient of a sum of functions of s."""
        return (change(x.conj()).conj() if self.is_transposed else change(x)).to(x.distribution)


def _in_bases(inverts: bool, kept: Truncation, da: DistMatrix) -> DistMatrix:
    """dF = (U K + (dA V - U M) g / s) V^H.

    K is the Hermitian part of M times (g_i - g_j) / (s_i - s_j), plus the skew-Hermitian part times
    (g_i + g_j) / (s_i + s_j). Between two kept values the first is 0 or -g_i g_j, at any gap.
    """
    (u, s, vh), g = kept.svd, kept.g(inverts)
    hermitian, skew, outside = Parts.of(u, da @ vh.H)
    s_i, g_i, kept_i = (skew.for_rows(x) for x in (s, g, kept.is_kept))
    s_j, g_j, kept_j = (skew.for_columns(x) for x in (s, g, kept.is_kept))
    across = _over(g_i - g_j, s_i - s_j, kept_i != kept_j)
    of_hermitian = across - g_i * g_j if inverts else across
    of_skew = _over(g_i + g_j, s_i + s_j, kept_i | kept_j)
    k = skew.of(of_hermitian * hermitian.local + of_skew * skew.local)
    return total([u @ k, outside and outside * _over(g, s, kept.is_kept)]) @ vh


# The same without singular vectors. They appear only in solvers, which JAX does not differentiate.


def _of_pseudo_inverse(plan: Plan, a: DistMatrix, kept: Truncation, da: DistMatrix) -> DistMatrix:
    """Golub and Pereyra's, for the change E of the kept part and its projectors P = Z A^H and Q.

    dZ = -Z E^H Z + (I - P) E Z^H Z + Z Z^H E (I - Q)
    """
    z, q = function_of(plan, a, kept, inverts=True), _projector(plan, a, kept)
    e = da @ q + a @ _change_of_projector(plan, q, a, kept, da)
    z_e, tall = z.H @ e, e @ (z.H @ z)
    return tall + z @ (z_e - z_e @ q - e.H @ z - a.H @ tall)


def _of_polar_factor(plan: Plan, a: DistMatrix, kept: Truncation, da: DistMatrix) -> DistMatrix:
    """With H = F^H A, dF H + F H F^H dF = E - F E^H F for the change E of the kept part.

    dF is zero from the right null space to the left one, where the operator gets the identity.
    """
    f, q = function_of(plan, a, kept, inverts=False), _projector(plan, a, kept)
    e = da @ q + a @ _change_of_projector(plan, q, a, kept, da)
    (u, s, vh), h = kept.svd, f.H @ a

    def operator(x: DistMatrix) -> DistMatrix:
        null = (x - x @ q) * s.max()
        return x @ h + f @ (h @ (f.H @ x) - f.H @ null) + null

    def solver(r: DistMatrix) -> DistMatrix:
        r, divisors = r @ vh.H, jnp.where(kept.is_kept, s, s.max())
        c = u.H @ r
        c = c.where(c.for_rows(kept.is_kept))
        sums = c.for_rows(s) + c.for_columns(jnp.where(kept.is_kept, s, 0))
        inside = c.of(c.local / jnp.where(sums > 0, sums, 1)) - c / divisors
        return (u @ inside + r / divisors) @ vh

    return _solved(operator, solver, e - f @ (e.H @ f))


def _change_of_projector(
    plan: Plan, q: DistMatrix, a: DistMatrix, kept: Truncation, da: Tangent, *_: object
) -> DistMatrix:
    """dQ = T + T^H, where T = (I - Q) T Q solves T G - G T = (I - Q) dG Q for G = A^H A.

    On the other blocks of T, the operator is the identity.
    """
    assert da is not None
    vh, scale = kept.svd.vh, kept.svd.s.max()
    a, da, s = a / scale, da / scale, kept.svd.s / scale
    gram = a.H @ a

    def block(x: DistMatrix) -> DistMatrix:
        x = x @ q
        return x - q @ x

    def operator(t: DistMatrix) -> DistMatrix:
        return block(t @ gram - gram @ t - t) + t

    def solver(r: DistMatrix) -> DistMatrix:
        r = vh @ (r @ vh.H)
        s_i, s_j = r.for_rows(s), r.for_columns(s)
        is_across = ~r.for_rows(kept.is_kept) & r.for_columns(kept.is_kept)
        return vh.H @ (r.of(r.local / jnp.where(is_across, (s_j - s_i) * (s_j + s_i), 1)) @ vh)

    d_gram = (a.H @ da).hermitian_part() * 2
    return _solved(operator, solver, block(d_gram)).hermitian_part() * 2


@driver(tangent=_change_of_projector)
def _projector(plan: Plan, a: DistMatrix, kept: Truncation) -> DistMatrix:
    """Q, on the right singular vectors that are kept."""
    vh = kept.svd.vh
    return vh.H @ vh.where(vh.for_rows(kept.is_kept))


def _solved(operator: Callable, solver: Callable, r: DistMatrix) -> DistMatrix:
    """For a self-adjoint operator."""
    blocks = r.distribution
    return lax.custom_linear_solve(
        lambda x: operator(x).to(blocks),
        r,
        lambda _, r: solver(r).to(blocks),
        lambda _, r: solver(r.conj()).conj().to(blocks),
    )
