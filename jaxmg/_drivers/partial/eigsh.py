"""A few eigenpairs of A v = w B v, with their derivatives. Without a factor, B is the identity."""

import functools
from typing import NamedTuple, cast

import jax.numpy as jnp
from jax import Array

from jaxmg._algorithms.subspace.discarded import solve_outside
from jaxmg._algorithms.subspace.sizes import Sizes, sizes_for
from jaxmg._checks.fingerprint import fingerprint
from jaxmg._checks.screen import screen_finite
from jaxmg._core.scaling import ldexp
from jaxmg._core.status import first_failure, nan_unless_ok
from jaxmg._core.varying import cond
from jaxmg._drivers import cholesky
from jaxmg._drivers.determined.changes import Alarms
from jaxmg._drivers.determined.clusters import Spacing
from jaxmg._drivers.driver import Changes, driver
from jaxmg._drivers.eigen.pairs import Eigenpairs, Wanted, differentiate
from jaxmg._drivers.factor import LocalFactor, matrix_of
from jaxmg._drivers.partial.eigenpairs import dense_pairs, end_pairs, reduction_of
from jaxmg._drivers.partial.fallback import status_of_cut
from jaxmg._drivers.partial.small import diagonal_matrix, hermitian_solve, plan_within
from jaxmg._matrix import DistMatrix, Tangent
from jaxmg._matrix.matrix import total
from jaxmg._planning import Plan


class _Request(NamedTuple):
    wanted: Wanted
    sizes: Sizes
    fallback: bool


class _Subspace(NamedTuple):
    """A Q = B Q H with Q^H B Q = I. H is diagonal, but its tangent is not."""

    q: DistMatrix
    h: DistMatrix
    spacing: Spacing
    status: Array


def eigsh(
    plan: Plan,
    a: DistMatrix,
    b: LocalFactor | None,
    start: DistMatrix | None,
    tol: Array,
    wanted: Wanted,
    fallback: bool,
) -> Eigenpairs:
    """The ``wanted`` pairs lie at one end of the spectrum."""
    sizes = sizes_for(a.rows.size, len(wanted.subset), plan.layout.parts, fallback)
    if sizes is None:
        return dense_pairs(plan, a, b, wanted)
    return _pairs(plan, a, b, start, tol, request=_Request(wanted, sizes, fallback))


def _jvp(
    plan: Plan,
    a: DistMatrix,
    b: LocalFactor | None,
    start: DistMatrix | None,
    tol: Array,
    da: Tangent,
    db: LocalFactor | None,
    *_: object,
    request: _Request,
) -> tuple[Eigenpairs, Changes]:
    """V = Q Y, for the eigenvectors Y of H. It ignores ``tol``, whose error a gap would magnify."""
    if da is None and db is None:
        return _pairs(plan, a, b, start, tol, request=request), {}
    found = _subspace(plan, a, b, start, request=request)
    moved = _d_subspace(plan, found, a, b, start, da, db, None, request=request)
    small = plan_within(plan, request.sizes.wanted)
    status, every = (
        first_failure(found.status, status_of_cut(found.spacing)),
        Wanted(range(small.shape[0])),
    )
    pairs, changes = _d_diagonalised(
        small, found.h, found.spacing, status, moved["h"], wanted=every
    )
    assert pairs.v is not None
    v = (found.q @ pairs.v).to(a.distribution.resized(found.q.shape))
    dv = moved["q"] @ pairs.v + found.q @ cast(DistMatrix, changes["v"])
    return pairs._replace(v=v), {**changes, "v": dv}


@driver(jvp=_jvp)
def _pairs(
    plan: Plan,
    a: DistMatrix,
    b: LocalFactor | None,
    start: DistMatrix | None,
    tol: Array,
    request: _Request,
) -> Eigenpairs:
    return end_pairs(plan, a, b, start, tol, *request)


def _d_diagonalised(
    plan: Plan,
    h: DistMatrix,
    spacing: Spacing,
    status: Array,
    dh: DistMatrix,
    *_: object,
    wanted: Wanted,
) -> tuple[Eigenpairs, Changes]:
    solve = functools.partial(_diagonalised, plan, h, spacing, status)
    return differentiate(plan, wanted, lambda x: solve(wanted=x), dh)


@driver(jvp=_d_diagonalised)
def _diagonalised(
    plan: Plan, h: DistMatrix, spacing: Spacing, status: Array, wanted: Wanted
) -> Eigenpairs:
    """The pairs of H, which is diagonal already."""
    w, identity = spacing.values, DistMatrix.identity(h.distribution, h.dtype)
    return Eigenpairs(w, identity, status, spacing, Alarms.silent(w))


def _d_subspace(
    plan: Plan,
    found: _Subspace,
    a: DistMatrix,
    b: LocalFactor | None,
    start: DistMatrix | None,
    da: Tangent,
    db: LocalFactor | None,
    _: object,
    request: _Request,
) -> dict[str, DistMatrix]:
    """For R = dA Q - dB Q H: dH is the Hermitian part of Q^H R, and dQ = X - Q Q^H dB Q / 2.

    X lies in the discarded space, where it solves A X - B X H = -R.
    """
    q, h, scale = found.q, found.h, found.spacing.scale
    db_q = db and matrix_of(db) @ q
    r = total([da and (da @ q + da.H @ q) / 2, db_q and -(db_q @ h)]).to(q.distribution)
    r *= nan_unless_ok(status_of_cut(found.spacing), jnp.float32(1))
    inside = q.H @ r

    def multiply(x: DistMatrix) -> DistMatrix:
        """That equation. Within the subspace it is ``scale`` times the identity."""
        lower = b and cholesky.lower(plan, b).x
        b_x, b_q = (lower @ (lower.H @ y) if lower else y for y in (x, q))
        images = (a @ x + a.H @ x) / 2 - b_x @ h
        return (images + b_q @ (b_q.H @ x * scale - q.H @ images)).to(x.distribution)

    invert = functools.partial(_inverse_times, plan, request)
    solved = hermitian_solve(plan, multiply, invert, (a, b, q, found.spacing), r)
    x = q @ (inside / scale) - solved  # which cancels the part within the subspace
    return {"q": total([x, db_q and -(q @ (q.H @ db_q)) / 2]), "h": inside.hermitian_part()}


@driver(results=["q", "h"], tangent=_d_subspace)
def _subspace(
    plan: Plan, a: DistMatrix, b: LocalFactor | None, start: DistMatrix | None, request: _Request
) -> _Subspace:
    pairs = end_pairs(plan, a, b, start, jnp.zeros((), jnp.finfo(a.dtype).dtype), *request)
    assert pairs.v is not None
    q = plan.for_products(pairs.v.without_padding())
    spacing = pairs.spacing._replace(values=pairs.w)  # which are NaN after a failure
    return _Subspace(q, diagonal_matrix(plan, pairs.w), spacing, pairs.status)


_Point = tuple[DistMatrix, LocalFactor | None, DistMatrix, Spacing]  # A, B, Q and the values


def _inverse_times(plan: Plan, request: _Request, point: _Point, r: DistMatrix) -> DistMatrix:
    """Undoes the ``multiply`` of `_d_subspace`."""
    _, _, q, spacing = point
    outside = _by_iteration(plan, request, point, r)
    if request.fallback:
        has_stalled = (screen_finite(outside) != 0) & (screen_finite(r) + screen_finite(q) == 0)
        dense = functools.partial(_by_all_pairs, plan, request.wanted, point, r)
        outside = cond(has_stalled, lambda _: dense(), lambda x: x, outside)
    return outside + q @ (q.H @ r / spacing.scale)


def _by_iteration(plan: Plan, request: _Request, point: _Point, r: DistMatrix) -> DistMatrix:
    a, b, q, spacing = point
    problem = reduction_of(plan, a, fingerprint(a), b, request.wanted)
    space, sign = problem.space, problem.sign
    basis = problem.to_standard(ldexp(space.as_block(q), problem.exponent_of_root))
    shifts = sign * ldexp(spacing.values, -problem.power_of_values)
    powers = space.exponents(space.as_block(r))
    given = problem.residuals_to_standard(ldexp(space.as_block(r), -powers))
    y = solve_outside(
        problem.operator, basis, shifts, given, problem.strip, request.sizes.steps_of_solve
    )
    x = ldexp(sign * problem.from_standard(y), powers + problem.a.power)
    return space.as_matrix(x).to(r.distribution)


def _by_all_pairs(plan: Plan, wanted: Wanted, point: _Point, r: DistMatrix) -> DistMatrix:
    """x_j is the sum of u_i u_i^H r_j / (w_i - w_j) over the discarded pairs."""
    a, b, _, spacing = point
    every = dense_pairs(plan, a, b, Wanted(range(a.rows.size)))
    assert every.v is not None
    u = every.v.without_padding()
    parts = u.H @ r
    gaps = parts.for_rows(every.w) - parts.for_columns(spacing.values)
    is_kept = (wanted.subset.start <= parts.row_index) & (parts.row_index < wanted.subset.stop)
    weights = parts.of(parts.local / gaps).where(parts.is_inside & ~is_kept)
    return (u @ weights).to(r.distribution)
