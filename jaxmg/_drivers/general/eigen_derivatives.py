"""The derivatives of the simple eigenvalues of a general matrix, and of their vectors.

They come from the Schur form and not from V^-1, so other eigenvalues may be defective.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxmg._algorithms.general.eigenvectors import solve_shifted
from jaxmg._algorithms.general.interleaved import interleaved
from jaxmg._algorithms.general.schur import to_complex
from jaxmg._core.collectives import pmax, pmin
from jaxmg._core.probes import probes
from jaxmg._drivers.driver import Changes, as_opaque
from jaxmg._drivers.general.panels import panel_width
from jaxmg._drivers.general.simple import Separation, differentiable_if, nan_unless
from jaxmg._matrix import DistMatrix
from jaxmg._planning import Plan


class Balanced(NamedTuple):
    """2^power D^-1 A D = Z T Z^H, for D = diag(2^exponents)."""

    t: DistMatrix
    z: DistMatrix
    exponents: Array
    power: Array
    separation: Separation


class Eigensystem(NamedTuple):
    """The vectors are in whole rows."""

    w: Array
    left: DistMatrix | None
    right: DistMatrix | None
    balanced: Balanced | None
    status: Array


def rows_of_largest(a: DistMatrix) -> Array:
    """For each column of a real matrix in whole rows, the first row of its largest entry."""
    largest, row = a.local.max(0), a.own_rows[a.local.argmax(0)]
    return pmin(jnp.where(largest == pmax(largest, a.grid.axes), row, a.rows.size), a.grid.axes)


def with_no_exact_zero(plan: Plan, found: Eigensystem) -> Eigensystem:
    """Adds less than rounding to the vectors that have no derivative.

    A gradient may ignore a vector only if its cotangent is zero. That of V f(w) V^-1 would also be
    zero if V were the identity and two eigenvalues equal, though that loss does depend on them.
    """
    if plan.is_empty:
        return found
    assert found.balanced is not None
    size, is_fixed = len(found.w), ~found.balanced.separation.moves_its_vectors
    noise = probes(size)[0] * (float(jnp.finfo(plan.dtype).eps) / size)

    def blurred(v: DistMatrix | None) -> DistMatrix | None:
        return v and v.of(v.local + jnp.where(is_fixed, v.for_rows(noise), 0))

    return found._replace(left=blurred(found.left), right=blurred(found.right))


def d_eigensystem(
    plan: Plan, found: Eigensystem, a: DistMatrix, da: DistMatrix, right: bool, left: bool
) -> Changes:
    """dw = u^H dA v / u^H v, and (A - w) dv = (dw - dA) v."""
    w, u, v, balanced, status = found
    if plan.is_empty:
        return {}
    assert u is not None
    assert v is not None
    assert balanced is not None
    balanced = lax.stop_gradient(balanced)
    separation = balanced.separation._replace(
        gaps=jnp.where(status == 0, balanced.separation.gaps, 0)
    )

    def usable(x: Array) -> Array:
        """Zeros stand in for what belongs to the other eigenvalues, whose own tangents are NaN."""
        x = differentiable_if(separation.has_second_derivatives, x)
        return jnp.where(separation.is_simple, x, 0)

    u, v, w = u.map(usable), v.map(usable), usable(w)
    moved = (da @ v).to(v.distribution)
    dw = (u.conj() * moved).sum(0) / jnp.where(separation.is_simple, (u.conj() * v).sum(0), 1)

    changes: dict[str, object] = {"w": nan_unless(separation.is_simple, dw)}
    if_accurate = functools.partial(nan_unless, separation.moves_its_vectors)
    if right:
        dv = _d_vectors(plan, balanced, a, w, v, v * dw - moved, is_adjoint=False)
        changes["right"] = dv.map(if_accurate)
    if left:
        du = _d_vectors(plan, balanced, a.H, w.conj(), u, u * dw.conj() - da.H @ u, is_adjoint=True)
        changes["left"] = du.map(if_accurate)
    return changes


def _d_vectors(
    plan: Plan,
    balanced: Balanced,
    a: DistMatrix,
    w: Array,
    v: DistMatrix,
    b: DistMatrix,
    is_adjoint: bool,
) -> DistMatrix:
    """The solutions of (A - w) dv = b that keep v of length 1, and its largest entry real.

    These systems are singular. But they have solutions, and so have those of every higher
    derivative. Any one will do, since the last step removes its part along v.
    """

    def shifted(x: DistMatrix) -> DistMatrix:
        return (a @ x).to(x.distribution) - x * w

    def solve(is_adjoint: bool, b: DistMatrix) -> DistMatrix:
        return as_opaque(plan, functools.partial(_solve, plan, is_adjoint))(balanced, b)

    def transposed(_: Callable, b: DistMatrix) -> DistMatrix:
        return solve(not is_adjoint, b.map(jnp.conj)).map(jnp.conj)

    x = lax.custom_linear_solve(shifted, b, lambda _, b: solve(is_adjoint, b), transposed)
    real_entries = lax.stop_gradient(v.where(v.local.imag == 0).map(jnp.real))
    is_pivot = v.row_index == rows_of_largest(real_entries)
    pivots = jnp.where(balanced.separation.is_simple, v.where(is_pivot).sum(0).real, 1)
    stretch, phase = (v.conj() * x).sum(0).real, x.where(is_pivot).sum(0).imag / pivots
    return x - v * lax.complex(stretch, phase)


def _solve(plan: Plan, is_adjoint: bool, balanced: Balanced, b: DistMatrix) -> DistMatrix:
    """Column j solves (A - w_j) x = b_j, or the adjoint. It is zero unless w_j is simple."""
    t, z, exponents, power, separation = balanced
    if t.dtype.kind != "c":
        t, z = to_complex(t, z)
    exponents = (-exponents if is_adjoint else exponents)[:, None]
    y = z.H @ b.where(separation.is_simple).ldexp(power // 2 - exponents)
    y = solve_shifted(
        interleaved(t), y.to(y.distribution.in_columns), panel_width(plan), is_adjoint
    )
    return (z @ y).to(b.distribution).ldexp(power - power // 2 + exponents)
