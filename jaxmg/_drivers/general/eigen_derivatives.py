"""The derivatives of the simple eigenvalues of a general matrix, and of their vectors.

They come from the Schur form and not from V^-1, so they hold even if other eigenvalues are defective.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxmg._algorithms.general.eigenvectors import solve_shifted
from jaxmg._algorithms.general.interleaved import interleaved
from jaxmg._algorithms.general.schur import to_complex
from jaxmg._core.collectives import pmax, pmin
from jaxmg._core.linear_map import linear_map
from jaxmg._core.status import nan_unless_ok
from jaxmg._drivers.driver import Changes, as_opaque
from jaxmg._drivers.general.panels import panel_width
from jaxmg._matrix import DistMatrix
from jaxmg._planning import Plan


class Balanced(NamedTuple):
    """2^power D^-1 A D = Z T Z^H, for D = diag(2^exponents)."""

    t: DistMatrix
    z: DistMatrix
    exponents: Array
    power: Array
    is_simple: Array  # by eigenvalue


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


@dataclasses.dataclass(frozen=True)
class _NanUnlessSimple:
    """A `LinearRule` for the last axis. In reverse, what the loss does not use spoils nothing."""

    def apply(self, is_simple: Array, _: None, x: Array) -> Array:
        return nan_unless_ok(jnp.int32(~is_simple), x)

    def transpose(self, is_simple: Array, _: None, cotangent: Array) -> Array:
        return cotangent * nan_unless_ok(~is_simple & (cotangent != 0), jnp.ones_like(cotangent))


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
    balanced, is_simple = lax.stop_gradient(balanced), balanced.is_simple & (status == 0)
    # Zeros stand in for the other vectors, whose own tangents are NaN.
    u, v, w = u.where(is_simple), v.where(is_simple), jnp.where(is_simple, w, 0)
    moved = (da @ v).to(v.distribution)
    dw = (u.conj() * moved).sum(0) / jnp.where(is_simple, (u.conj() * v).sum(0), 1)

    def where_simple(x: Array) -> Array:
        return linear_map(_NanUnlessSimple(), is_simple, None, x)

    changes: dict[str, object] = {"w": where_simple(dw)}
    if right:
        dv = _d_vectors(plan, balanced, a, w, v, v * dw - moved, is_adjoint=False)
        changes["right"] = dv.map(where_simple)
    if left:
        du = _d_vectors(plan, balanced, a.H, w.conj(), u, u * dw.conj() - da.H @ u, is_adjoint=True)
        changes["left"] = du.map(where_simple)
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
    pivots = jnp.where(balanced.is_simple, v.where(is_pivot).sum(0).real, 1)
    stretch, phase = (v.conj() * x).sum(0).real, x.where(is_pivot).sum(0).imag / pivots
    return x - v * lax.complex(stretch, phase)


def _solve(plan: Plan, is_adjoint: bool, balanced: Balanced, b: DistMatrix) -> DistMatrix:
    """Column j solves (A - w_j) x = b_j, or the adjoint of that. It is zero unless w_j is simple."""
    t, z, exponents, power, is_simple = balanced
    if t.dtype.kind != "c":
        t, z = to_complex(t, z)
    exponents = (-exponents if is_adjoint else exponents)[:, None]
    y = z.H @ b.where(is_simple).ldexp(power // 2 - exponents)
    y = solve_shifted(
        interleaved(t), y.to(y.distribution.in_columns), panel_width(plan), is_adjoint
    )
    return (z @ y).to(b.distribution).ldexp(power - power // 2 + exponents)
