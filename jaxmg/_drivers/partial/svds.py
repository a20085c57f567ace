"""A few singular triplets, with their derivatives."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxmg._algorithms.subspace.blocks import Space
from jaxmg._algorithms.subspace.discarded import solve_outside
from jaxmg._algorithms.subspace.operators import Gram
from jaxmg._algorithms.subspace.products import Multiplier
from jaxmg._algorithms.subspace.sizes import MOST_STEPS_OF_SOLVE, widest_strip
from jaxmg._checks.columns import largest_exponent
from jaxmg._checks.screen import screen_finite
from jaxmg._core.scaling import ldexp
from jaxmg._core.status import first_failure, nan_unless_ok
from jaxmg._core.varying import vary, varying_axes
from jaxmg._drivers.determined.clusters import Spacing, margin, rounding_of
from jaxmg._drivers.driver import Changes, driver
from jaxmg._drivers.partial.fallback import status_of_cut
from jaxmg._drivers.partial.gauge import as_subspaces
from jaxmg._drivers.partial.small import diagonal_matrix, hermitian_solve, plan_within
from jaxmg._drivers.partial.triplets import Request, largest_triplets
from jaxmg._drivers.singular.decompose import upright
from jaxmg._drivers.singular.derivatives import Factors, with_derivatives
from jaxmg._matrix import DistMatrix, Tangent
from jaxmg._planning import Plan

_Pair = tuple[DistMatrix, DistMatrix]


class Truncation(NamedTuple):
    """A V = U S and A^H U = V S^H."""

    u: DistMatrix
    s: Array | DistMatrix  # the values, or the matrix S
    vh: DistMatrix
    status: Array


class _Kept(NamedTuple):
    """Likewise, with U and V in blocks of rows."""

    u: DistMatrix
    s: Any
    v: DistMatrix
    status: Array


class _Subspaces(NamedTuple):
    """S is diagonal, but its tangent is not."""

    u: DistMatrix
    s: DistMatrix
    v: DistMatrix
    values: Array
    status: Array
    status_of_cut: Array


def svds(
    plan: Plan,
    a: DistMatrix,
    start: DistMatrix | None,
    tol: Array,
    count: int,
    diagonal: bool,
    fallback: bool,
) -> Truncation:
    if count == 0:
        shapes = (a.rows.size, 0), (0, 0), (0, a.columns.size)
        u, s, vh = (DistMatrix.zeros(a.distribution.resized(x), a.dtype) for x in shapes)
        return Truncation(u, jnp.zeros(0, tol.dtype) if diagonal else s, vh, screen_finite(a))
    request = Request(count, fallback, starts_left=a.is_wide)
    truncate = functools.partial(_truncated, plan, request=request, diagonal=diagonal)
    if not a.is_wide:
        u, s, v, status = truncate(upright(a), start, tol)
        return Truncation(u, s, v.H, status)
    u, s, v, status = truncate(upright(a), start and start.conj(), tol)  # of A^T
    return Truncation(v.conj(), s if diagonal else s.T, u.T, status)


def _jvp(
    plan: Plan,
    a: DistMatrix,
    start: DistMatrix | None,
    tol: Array,
    da: Tangent,
    *_: object,
    request: Request,
    diagonal: bool,
) -> tuple[_Kept, Changes]:
    """It ignores ``tol``, whose error a gap would magnify."""
    if da is None:
        return _truncated(plan, a, start, tol, request=request, diagonal=diagonal), {}

    def truncation(a: DistMatrix) -> tuple[tuple, Array]:
        found = _subspaces(plan, a, start, request=request, diagonal=diagonal)
        u, v = found.u, found.v
        s: Array | DistMatrix = found.s
        if diagonal:
            identity = DistMatrix.identity(found.s.distribution, a.dtype)
            known = vary(Factors(identity, found.values, identity), varying_axes(s))
            small = with_derivatives(plan_within(plan, request.rank), found.s, known)
            u, s, v = u @ small.u, small.s, v @ small.vh.H
        u, v = (x.to(x.distribution.in_rows) for x in (u, v))
        return (u, s, v), first_failure(found.status, found.status_of_cut)

    (u, s, v), changes, status = jax.jvp(truncation, (a,), (da,), has_aux=True)
    return _Kept(u, s, v, status), dict(zip("usv", changes, strict=True))


@driver(jvp=_jvp)
def _truncated(
    plan: Plan,
    a: DistMatrix,
    start: DistMatrix | None,
    tol: Array,
    request: Request,
    diagonal: bool,
) -> _Kept:
    u, s, v, status = largest_triplets(plan, a, start, tol, request)
    return _Kept(u, s[:-1] if diagonal else diagonal_matrix(plan, s[:-1]), v, status)


def _d_subspaces(
    plan: Plan,
    found: _Subspaces,
    a: DistMatrix,
    start: DistMatrix | None,
    da: DistMatrix,
    _: object,
    request: Request,
    diagonal: bool,
) -> Changes:
    """dS = U^H dA V. dU = X and dV = Y lie in the discarded spaces, and there they solve

    X S - A Y = dA V and Y S^H - A^H X = dA^H U.
    """
    u, s, v, scale = found.u, found.s, found.v, found.values[0]
    da_v, adjoint_u = (da @ v).to(u.distribution), (da.H @ u).to(v.distribution)
    ds = (u.H @ da_v).to(s.distribution)

    def multiply(unknowns: _Pair) -> _Pair:
        """Those equations. Within the subspaces it is ``scale`` times the identity."""
        x, y = unknowns
        left, right = x @ s - a @ y, y @ s.H - a.H @ x
        left, right = left + u @ (u.H @ (x * scale - left)), right + v @ (v.H @ (y * scale - right))
        return left.to(x.distribution), right.to(y.distribution)

    given = da_v - u @ ds, adjoint_u - v @ ds.H
    if request.rank == a.rows.size:  # nothing is discarded
        du, dv = (x * 0 for x in given)
    else:
        invert = functools.partial(_inverse_times, plan)
        du, dv = hermitian_solve(plan, multiply, invert, (a, u, found.values, v), given)
    changes = (du, ds, dv) if diagonal else as_subspaces((u, s, v), (du, ds, dv))
    nan_if_cut = nan_unless_ok(found.status_of_cut, jnp.float32(1))
    return {name: x * nan_if_cut for name, x in zip("usv", changes, strict=True)}


@driver(results=["u", "s", "v"], tangent=_d_subspaces)
def _subspaces(
    plan: Plan, a: DistMatrix, start: DistMatrix | None, request: Request, diagonal: bool
) -> _Subspaces:
    exact = jnp.zeros((), jnp.finfo(a.dtype).dtype)
    u, s, v, status = largest_triplets(plan, a, start, exact, request)
    known = s[:-1] if request.rank == a.rows.size else s
    width = margin(jnp.zeros_like(s, shape=a.columns.size)) * rounding_of(s)
    of_cut = status_of_cut(Spacing.of(known, range(request.rank), width).narrowed())
    u, v = plan.for_products(u), plan.for_products(v)
    return _Subspaces(u, diagonal_matrix(plan, s[:-1]), v, s[:-1], status, of_cut)


def _inverse_times(
    plan: Plan, point: tuple[DistMatrix, DistMatrix, Array, DistMatrix], given: _Pair
) -> _Pair:
    """Undoes the ``multiply`` of `_d_subspaces`. With E and F for what it gave outside,

    (s^2 - A^H A) y = s f + A^H e and s x = e + A y, for each column.
    """
    a, u, s, v = point
    gram = Gram(Multiplier(a, -largest_exponent(a)))
    left, right, power = gram.left_space, gram.space, gram.a.power
    strip, values = widest_strip(right.size, plan.layout.parts), ldexp(s, power)[:, None]
    of_u, of_v = left.as_block(u), right.as_block(v)
    e, f = left.as_block(given[0]), right.as_block(given[1])
    powers = jnp.maximum(left.exponents(e), right.exponents(f))
    e, f = left.outside(of_u, ldexp(e, -powers)), ldexp(f, -powers)
    y = jnp.zeros_like(f)
    if len(s) < right.size:
        b = values * f + gram.to_right(e, strip)
        y = solve_outside(gram, of_v, -(values[:, 0] ** 2), b, strip, MOST_STEPS_OF_SOLVE)
    x = left.outside(of_u, e + gram.to_left(y, strip)) / values

    def with_inside(space: Space, block: Array, basis: DistMatrix, r: DistMatrix) -> DistMatrix:
        outside = space.as_matrix(ldexp(block, powers + power)).to(r.distribution)
        return outside + basis @ (basis.H @ r / s[0])

    return with_inside(left, x, u, given[0]), with_inside(right, y, v, given[1])
