"""The derivatives of A = Z T Z^H, for a Schur or a Hessenberg form T.

With dZ = Z W for a skew-Hermitian W, and M = Z^H dA Z, we have dT = M + T W - W T. The zeros of dT
determine W below its diagonal.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmg._algorithms.general.interleaved import interleaved
from jaxmg._algorithms.general.schur import Schur, diagonal_of, diagonals_of
from jaxmg._algorithms.general.sylvester import solve_sylvester
from jaxmg._checks.columns import largest_exponent
from jaxmg._core.numerics import matmul, standard_promotion, typical_rounding
from jaxmg._core.slicing import indices
from jaxmg._drivers.driver import Changes, as_opaque
from jaxmg._drivers.general.panels import panel_width
from jaxmg._drivers.general.simple import Separation, differentiable_if
from jaxmg._kernels.schur.pairs import following
from jaxmg._matrix import DistMatrix
from jaxmg._planning import Plan


def d_schur(plan: Plan, found: Schur, a: DistMatrix, da: DistMatrix, **_: bool) -> Changes:
    """NaN unless all eigenvalues are simple. The phases of complex Schur vectors stand still."""
    if plan.is_empty:
        return {"t": found.t, "z": found.z}
    power = -largest_exponent(found.t)
    t, z = plan.for_products(found.t).ldexp(power), plan.for_products(found.z)
    m = z.H @ da.times_two_to(power) @ z
    fixed = interleaved(lax.stop_gradient(t).where(found.status == 0))
    by_vectors = functools.partial(Separation.by_vectors, width=panel_width(plan))
    separation = as_opaque(plan, by_vectors)(fixed, lax.stop_gradient(z))
    exists = separation.moves_schur_vectors.all()
    t = t.map(functools.partial(differentiable_if, separation.has_second_derivatives.all()))
    main, below, above = middle = diagonals_of(t)
    block = indices(len(main)) - middle.ends_pair
    is_below = t.for_rows(block) > t.for_columns(block)

    def commutator(x: DistMatrix) -> DistMatrix:
        x = x.where(is_below)
        return (t @ x - x @ t).where(is_below)

    def solve(is_transposed: bool, _: Callable, c: DistMatrix) -> DistMatrix:
        function = functools.partial(_solve_commutator, plan, is_transposed)
        return as_opaque(plan, function)(fixed, block, c)

    solves = (functools.partial(solve, is_transposed) for is_transposed in (False, True))
    lower = lax.custom_linear_solve(commutator, -m.where(is_below), *solves)
    w = lower - lower.H
    if t.dtype.kind != "c":
        # A rotation within each 2 x 2 block keeps its diagonal entries equal, unless it is normal.
        coupling = t * lower.T
        d_main = diagonal_of(m) + coupling.sum(1) - coupling.sum(0)
        lever = jnp.where(middle.begins_pair, below + above, 1)
        exists &= (jnp.abs(lever) > jnp.finfo(t.dtype).eps ** 0.5 * jnp.abs(below)).all()
        angle = jnp.where(middle.begins_pair, (following(d_main) - d_main) / (2 * lever), 0)
        rotations = t.of(jnp.where(t.past_diagonal == -1, t.for_columns(angle), 0))
        w = w + rotations - rotations.T
    w = w * jnp.where(exists, 1, jnp.nan).astype(w.dtype)
    return {"t": (m + t @ w - w @ t).where(~is_below).times_two_to(-power), "z": z @ w}


def _solve_commutator(
    plan: Plan, is_transposed: bool, t: DistMatrix, block: Array, c: DistMatrix
) -> DistMatrix:
    """T X - X T = C below the diagonal blocks. The transposed problem is that of X^T above them."""

    def is_wanted(row: Array, column: Array) -> Array:
        of_row, of_column = (block.take(x, mode="clip") for x in (row, column))
        return of_row < of_column if is_transposed else of_row > of_column

    given = interleaved(-c.T if is_transposed else c)
    x = solve_sylvester(t, -t, given, panel_width(plan), is_wanted)
    return (x.T if is_transposed else x).to(c.distribution)


def d_hessenberg(plan: Plan, found: Any, a: DistMatrix, da: DistMatrix) -> Changes:
    """NaN if an entry below the diagonal is zero, since the rest of Q is then arbitrary."""
    if plan.is_empty:
        return {"h": found.h, "q": found.q}
    power = -largest_exponent(found.h)
    h, q = found.h.to(found.h.distribution.in_rows).ldexp(power), plan.for_products(found.q)
    m = (q.H @ da.times_two_to(power) @ q).to(h.distribution)
    size, own, below = h.rows.size, h.own_rows, diagonal_of(h.T, 1).real
    # The last column of a real Q follows from the others.
    is_needed = indices(size) < size - (1 if h.dtype.kind == "c" else 2)
    below = jnp.where(is_needed, below, 1)
    below = jnp.where(jnp.abs(below) > typical_rounding(size, h.dtype), below, jnp.nan)

    @jax.checkpoint  # or the backward pass would keep every column of H on every device
    @standard_promotion()
    def step(lower: Array, given: tuple[Array, Array]) -> tuple[Array, None]:
        """Column j of dH gives column j + 1 of W, from its diagonal down."""
        j, of_m = given
        of_w, of_h = (h.rows.whole(x[None])[0] for x in (lower[j], h.local[:, j]))
        x = (of_m + matmul(h.local, of_w) - matmul(of_h, lower)) / below[j]
        x = jnp.where(own > j + 1, x, jnp.where(own == j + 1, (x - x.conj()) / 2, 0))
        return lower.at[j + 1].set(x), None

    zeros = 0 * m.local.T  # JAX can only transpose a scan that starts from a tangent
    lower = h.of(lax.scan(step, zeros, (indices(size - 1), m.local.T[:-1]))[0].T)
    w = lower - lower.tril(-1).H
    return {"h": (m + h @ w - w @ h).triu(-1).times_two_to(-power), "q": q @ w}
