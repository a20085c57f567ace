"""A v = w B v within the directions in which B is not small: canonical orthogonalisation.

For B = U diag(s) U^H, X = U diag(s)^(-1/2) has zeros in the place of the dropped directions. The
problem is that of X^H A X, with v = X y.
"""

import functools

import jax
import jax.numpy as jnp

from jaxmg._checks.screen import Survey, survey
from jaxmg._core.numerics import abs_squared, standard_promotion, typical_rounding
from jaxmg._core.slicing import indices
from jaxmg._core.status import first_failure, flag
from jaxmg._core.workarounds.schedule import written_over
from jaxmg._drivers.determined.clusters import rounding_of, tolerance
from jaxmg._drivers.eigen.pairs import (
    Eigenpairs,
    Solution,
    Wanted,
    differentiate,
    for_user,
    hermitian_tangent,
    spreads_of_pencil,
)
from jaxmg._drivers.eigen.syevd import diagonalise, keeps_vectors_in_a_block
from jaxmg._drivers.factor import as_rows
from jaxmg._drivers.functions import funm
from jaxmg._drivers.guard import guarded
from jaxmg._drivers.matmul import Use, multiply_rows
from jaxmg._drivers.products import (
    adjoint_times,
    hermitian_part,
    own_entries,
    past_diagonal,
    times,
    whole_rows,
)
from jaxmg._planning.plan import Plan

_Solved = tuple[Solution, jax.Array]  # with the rows of y, whose memory the result may take


def sygvd(plan: Plan, a: jax.Array, b: jax.Array, _: tuple, wanted: Wanted, cutoff: float) -> tuple:
    """As `syevd`. The cutoff is an input too, so that several processes compare theirs."""
    spectrum = funm.decompose(plan, b)
    return _sygvd(plan, wanted, cutoff, a.astype(plan.dtype), *spectrum)[:3]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2))
def _sygvd(
    plan: Plan,
    wanted: Wanted,
    cutoff: float,
    a: jax.Array,
    s: jax.Array,
    of_b: jax.Array,
    basis: jax.Array,
) -> Eigenpairs:
    def solve(a: jax.Array, s: jax.Array, of_b: jax.Array, basis: jax.Array) -> Eigenpairs:
        def compute(a: jax.Array, of_a: Survey, _: jax.Array) -> tuple[_Solved, jax.Array]:
            u = funm.stored_rows(plan, basis)
            found, y = _solve(plan, wanted, a, u, s, _is_kept(s, cutoff))
            found = _with_spreads(plan, wanted, found, of_a, s) if wanted.vectors else found
            # If no eigenvalue of B is positive, neither is its first entry.
            return (found, y), first_failure(of_b, flag(s[-1] <= 0, 1), found.status)

        (found, y), status = guarded(plan, a, compute, None, hermitian=True)
        pairs = for_user(plan, wanted, found._replace(status=status))
        if wanted.vectors and keeps_vectors_in_a_block(plan):
            return pairs._replace(block=written_over(y, pairs.block))
        return pairs

    return plan.opaque(solve)(a, s, of_b, basis)


def _with_spreads(
    plan: Plan, wanted: Wanted, found: Solution, of_a: Survey, s: jax.Array
) -> Solution:
    subset, w = wanted.subset, found.spectrum
    lengths = whole_rows(jnp.sqrt(abs_squared(found.vectors).sum(1)), len(subset), plan.axes)
    norms = of_a.norm / of_a.scale, s[-1] * jnp.linalg.norm(s / s[-1])
    spreads = spreads_of_pencil(norms, w[subset.start : subset.stop], lengths, 0, len(w))
    return found._replace(spreads=jnp.maximum(spreads, rounding_of(w) / 8))


def _is_kept(s: jax.Array, cutoff: float) -> jax.Array:
    """Below the rounding of B, a direction would be noise, and its pair could be the lowest."""
    return (s >= max(cutoff, typical_rounding(len(s), s.dtype)) * s[-1]) & (s > 0)


def _solve(
    plan: Plan, wanted: Wanted, a: jax.Array, u: jax.Array, s: jax.Array, is_kept: jax.Array
) -> _Solved:
    """``u`` has this device's rows of U^H."""
    layout, axes, square = plan.layout, plan.axes, Use((plan.layout.size,) * 2)
    x = u * own_entries(jnp.where(is_kept, s, jnp.inf) ** -0.5, axes)
    x = x.conj() if plan.matrix.transposed else x  # columns of A are rows of its conjugate

    first, half = multiply_rows(plan, x, a, square, square)
    second, c = multiply_rows(plan, half, x, square, square.H)

    # The dropped directions are coupled to no other. A value above all others puts them last.
    surveyed = survey(c, axes)
    above = jnp.where(surveyed.norm > 0, 2 * surveyed.norm / surveyed.scale, 1)
    is_dropped = own_entries(~is_kept, axes) & (past_diagonal(len(c), layout.size, axes) == 0)
    w, y, solved, _ = diagonalise(plan, wanted, jnp.where(is_dropped, above, c), is_own=True)

    v, status = y, first_failure(first, second, solved)
    is_last, subset = indices(layout.size) >= is_kept.sum(), wanted.subset
    if wanted.vectors:
        kept = jnp.where(own_entries(~is_last[subset.start : subset.stop], axes), y, 0)
        third, v = multiply_rows(plan, kept, x, Use((len(subset), layout.size)), square)
        status = first_failure(status, third)
    return Solution(jnp.where(is_last, jnp.inf, w), v, status), y


@functools.partial(_sygvd.defjvp, symbolic_zeros=True)
@standard_promotion()
def _(plan: Plan, wanted: Wanted, cutoff: float, primals: tuple, tangents: tuple) -> tuple:
    """The kept directions turn with B. For their projector P, dA gains dP A + A dP."""
    (a, s, _, basis), axes = primals, plan.axes
    da, m = hermitian_tangent(plan, tangents[0]), funm.tangent_in_basis(plan, tangents[-1])
    db = dp = None
    if m is not None:
        u, kept = funm.rows_of_basis(plan, s, basis), _is_kept(s, cutoff).astype(s.dtype)
        steps, gaps = own_entries(kept, axes) - kept, own_entries(s, axes) - s
        is_blurred = jnp.abs(gaps) * tolerance(s) <= rounding_of(s)  # the cutoff is in a cluster
        is_blurred &= 2 * jnp.abs(gaps) < jnp.maximum(own_entries(s, axes), s)
        differences = steps / jnp.where(steps == 0, 1, jnp.where(is_blurred, jnp.nan, gaps))
        db, dp = (adjoint_times(u, times(x, u, axes), axes) for x in (m, differences * m))
        turned = 2 * hermitian_part(times(dp, as_rows(plan, a), axes), axes)
        da = turned if da is None else da + turned
    return differentiate(plan, wanted, lambda x: _sygvd(plan, x, cutoff, *primals), da, db, dp)
