"""A v = w B v within the directions in which B is not small: canonical orthogonalisation.

For B = U diag(s) U^H, X = U diag(s)^(-1/2) has zeros in the place of the dropped directions. The
problem is that of X^H A X, with v = X y.
"""

import jax.numpy as jnp
from jax import Array

from jaxmg._checks.eigenpairs import spreads_of_pencil
from jaxmg._checks.fingerprint import Fingerprint, fingerprint
from jaxmg._checks.screen import Screened
from jaxmg._core.numerics import abs_squared, typical_rounding
from jaxmg._core.scaling import ldexp
from jaxmg._core.slicing import indices
from jaxmg._core.status import Status, first_failure, flag, nan_unless_ok
from jaxmg._core.workarounds.schedule import written_over
from jaxmg._drivers.determined.clusters import rounding_of, tolerance
from jaxmg._drivers.driver import Changes, Screen, driver
from jaxmg._drivers.eigen.basis import Decomposition, adjoint_of_vectors, decompose
from jaxmg._drivers.eigen.interval import Bound, Interval, interval_of
from jaxmg._drivers.eigen.pairs import (
    Eigenpairs,
    Solution,
    Wanted,
    differentiate,
    for_user,
    with_all_slots,
)
from jaxmg._drivers.eigen.syevd import diagonalise_own, keeps_vectors_in_a_block
from jaxmg._drivers.factor import symmetrised
from jaxmg._drivers.matmul import product
from jaxmg._matrix import DistMatrix, Tangent
from jaxmg._matrix.matrix import total
from jaxmg._planning import Plan


@driver(donates_to="v")
def sygvd(
    plan: Plan,
    a: DistMatrix,
    b: DistMatrix,
    _: tuple[Array],
    *bounds: Bound,
    wanted: Wanted,
    cutoff: float,
) -> Eigenpairs:
    """The cutoff is an input too, so that several processes compare theirs."""
    of_b, interval = decompose(plan, b), interval_of(plan, bounds)
    return with_all_slots(_sygvd(plan, a, of_b, interval, wanted=wanted, cutoff=cutoff), wanted)


def _jvp(
    plan: Plan,
    a: DistMatrix,
    of_b: Decomposition,
    interval: Interval | None,
    da: Tangent,
    moved: Decomposition | None,
    _: None,
    wanted: Wanted,
    cutoff: float,
) -> tuple[Eigenpairs, Changes]:
    """The kept directions rotate with B. For their projector P, dA gains dP A + A dP."""
    da, db, dp = da and symmetrised(plan, da), None, None
    if moved is not None:
        s, m = of_b.w, plan.for_products(moved.basis)
        uh = adjoint_of_vectors(plan, s, of_b.basis, None)
        kept = _is_kept(s, cutoff).astype(s.dtype)
        steps, gaps = m.for_rows(kept) - m.for_columns(kept), m.for_rows(s) - m.for_columns(s)
        is_blurred = jnp.abs(gaps) * tolerance(s) <= rounding_of(s)  # the cutoff is in a cluster
        is_blurred &= 2 * jnp.abs(gaps) < jnp.maximum(m.for_rows(s), m.for_columns(s))
        differences = steps / jnp.where(steps == 0, 1, jnp.where(is_blurred, jnp.nan, gaps))
        db, dp = (uh.H @ (x @ uh) for x in (m, m.of(differences * m.local)))
        da = total([da, (dp @ a).hermitian_part() * 2])

    def solve(wanted: Wanted) -> Eigenpairs:
        within = interval if wanted.by_value else None
        return _sygvd(plan, a, of_b, within, wanted=wanted, cutoff=cutoff)

    return differentiate(plan, wanted, solve, da, db, dp)


@driver(screen=[Screen(is_hermitian=True)], results=["w"], jvp=_jvp)
def _sygvd(
    plan: Plan,
    a: Screened,
    of_b: Decomposition,
    interval: Interval | None,
    wanted: Wanted,
    cutoff: float,
) -> Eigenpairs:
    s, is_kept = of_b.w, _is_kept(of_b.w, cutoff)
    rows = of_b.basis.distribution.in_rows
    xh = of_b.basis.to(rows) * jnp.where(is_kept, s, jnp.inf)[:, None] ** -0.5
    half = product(plan, xh, a.matrix, target=rows)
    c = product(plan, half.x, xh.H, target=rows)
    found = diagonalise_own(plan, _with_dropped_last(c.x, is_kept), interval, wanted=wanted)

    kept, y = is_kept.sum(dtype=jnp.int32), found.v
    is_last = indices(len(s)) >= kept
    span = found.span and found.span._replace(stop=jnp.minimum(found.span.stop, kept))
    spectrum = jnp.where(is_last, jnp.inf, ldexp(found.spectrum, found.power))
    overflows = wanted.among(jnp.isinf(spectrum) & ~is_last, span).any()
    not_positive = flag(s[-1] <= 0, 1)  # if no eigenvalue of B is, neither is its first entry
    status = first_failure(of_b.status, not_positive, half.status, c.status, found.status)
    status = first_failure(status, flag(overflows, Status.VERIFICATION_FAILED))
    found = Solution(spectrum, y, status, jnp.int32(0), span=span)
    if y is None or not wanted.vectors:
        return for_user(found, wanted, a.matrix.distribution)

    is_used = wanted.among(~is_last, span)
    v = product(plan, xh.H, y.where(y.for_columns(is_used)), target=y.distribution)
    spreads = _spreads(a.fingerprint, s, wanted.among(spectrum, span, jnp.inf), v.x, spectrum)
    found = found._replace(v=v.x, status=first_failure(status, v.status), spreads=spreads)
    pairs = for_user(found, wanted, a.matrix.distribution)
    assert pairs.v is not None
    # The decorator would spoil V after it is written over Y, and XLA would then not reuse Y.
    spoilt = nan_unless_ok(first_failure(a.status, pairs.status), pairs.v.local)
    reused = written_over(y.local, spoilt) if keeps_vectors_in_a_block(plan) else spoilt
    return pairs._replace(v=pairs.v.of(reused))


def _is_kept(s: Array, cutoff: float) -> Array:
    """Below the rounding of B, a direction would be noise, and its pair could be the lowest."""
    return (s >= max(cutoff, typical_rounding(len(s), s.dtype)) * s[-1]) & (s > 0)


def _with_dropped_last(c: DistMatrix, is_kept: Array) -> DistMatrix:
    """The dropped directions are coupled to no other. A value above all others puts them last."""
    of_c = fingerprint(c)
    above = jnp.where(of_c.norm > 0, 2 * of_c.norm / of_c.scale, 1)
    return c.where(~(c.for_rows(~is_kept) & (c.past_diagonal == 0)), above)


def _spreads(of_a: Fingerprint, s: Array, w: Array, v: DistMatrix, spectrum: Array) -> Array:
    lengths = jnp.sqrt(v.map(abs_squared).sum(0))
    norms = of_a.norm / of_a.scale, s[-1] * jnp.linalg.norm(s / s[-1])
    return jnp.maximum(spreads_of_pencil(norms, w, lengths, 0, len(s)), rounding_of(spectrum) / 8)
