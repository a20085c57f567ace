"""The largest singular triplets of a matrix that is not wide, without rules."""

import functools
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmg._algorithms.subspace.convergence import Tolerance
from jaxmg._algorithms.subspace.iteration import lowest_pairs
from jaxmg._algorithms.subspace.operators import Gram
from jaxmg._algorithms.subspace.products import Multiplier, realigned
from jaxmg._algorithms.subspace.sizes import Sizes, sizes_for
from jaxmg._checks import partial
from jaxmg._checks.residuals import verdict
from jaxmg._checks.screen import Screened
from jaxmg._core.progress import stage
from jaxmg._core.slicing import resized
from jaxmg._core.status import first_failure
from jaxmg._drivers.driver import Screen, driver
from jaxmg._drivers.partial.fallback import one_at_a_time, or_else
from jaxmg._drivers.singular import decompose
from jaxmg._matrix import DistMatrix
from jaxmg._planning import Plan


class Request(NamedTuple):
    rank: int
    fallback: bool
    starts_left: bool  # the start is a guess of U, and not of V


class Triplets(NamedTuple):
    """The vectors are in blocks of rows."""

    u: DistMatrix
    s: Array  # with the first discarded value last, or 0
    v: DistMatrix
    status: Array


def largest_triplets(
    plan: Plan, a: DistMatrix, start: DistMatrix | None, tol: Array, request: Request
) -> Triplets:
    """Within an opaque driver. A ``tol`` of 0 asks for the accuracy of the dense routine."""
    sizes = sizes_for(a.columns.size, request.rank, plan.layout.parts, request.fallback)
    if sizes is None:
        return _dense(plan, a, request.rank)
    iterate = functools.partial(_iterated, plan, sizes=sizes, starts_left=request.starts_left)
    if not request.fallback:
        return one_at_a_time(plan, iterate)(a, start, tol)
    return or_else(plan, iterate, lambda a, *_: _dense(plan, a, request.rank))(a, start, tol)


def _dense(plan: Plan, a: DistMatrix, count: int) -> Triplets:
    u, s, vh, status = decompose.svd(plan, a, vectors=True)
    assert u is not None
    assert vh is not None
    u, v = (x.to(x.distribution.in_rows).select_columns(0, count) for x in (u, vh.H))
    return Triplets(u.without_padding(), resized(s, (count + 1,)), v.without_padding(), status)


@driver(screen=[Screen(is_square=False)], scales="s", results=["u", "s", "v"])
def _iterated(
    plan: Plan, a: Screened, start: DistMatrix | None, tol: Array, sizes: Sizes, starts_left: bool
) -> Triplets:
    gram, k = Gram(Multiplier(a.matrix, a.power)), sizes.wanted
    left, right, guesses = gram.left_space, gram.space, None
    if start is not None:
        space = left if starts_left else right
        guesses = space.usable(space.as_block(start))
        guesses = gram.to_right(guesses, sizes.strip) if starts_left else guesses
    found = lowest_pairs(gram, sizes, guesses, Tolerance(tol, jnp.zeros_like(tol)), a.status)

    ritz = found.ritz
    assert ritz.left is not None
    s, (v, u) = ritz.left.values, right.with_fixed_phases(ritz.vectors[:k], ritz.left.vectors[:k])
    u_and_v = left.as_matrix(u), right.as_matrix(v)
    with stage("verify"):
        of_a = a.fingerprint._replace(
            times_probes=realigned(a.fingerprint.times_probes, a.matrix.rows, left.entries),
            probes_times=realigned(a.fingerprint.probes_times, a.matrix.columns, right.entries),
        )
        excess = partial.triplets(of_a, u_and_v[0], s[:k], u_and_v[1], found.limit)
    return Triplets(
        u_and_v[0], s[: k + 1], u_and_v[1], first_failure(found.status, verdict(excess))
    )
