"""Chebyshev-filtered subspace iteration (Zhou, Saad, Tiago and Chelikowsky, J. Comput. Phys. 219).

A round filters the block, makes it orthonormal, and takes its Ritz pairs. From those,
`convergence` says how far it has come, and `strategy` what the next round is to do.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmg._algorithms.subspace import convergence, guard, lanczos, strategy
from jaxmg._algorithms.subspace.chebyshev import filtered
from jaxmg._algorithms.subspace.convergence import Evidence, Limits, Tolerance
from jaxmg._algorithms.subspace.lanczos import Extent
from jaxmg._algorithms.subspace.operators import Operator, Ritz
from jaxmg._algorithms.subspace.sizes import Sizes
from jaxmg._algorithms.subspace.strategy import Round
from jaxmg._core.collectives import broadcast
from jaxmg._core.loops import count_up
from jaxmg._core.numerics import abs_squared
from jaxmg._core.progress import report, stage
from jaxmg._core.slicing import indices, window, with_window
from jaxmg._core.status import Status, flag
from jaxmg._core.varying import cond, while_loop

_STAGE = "subspace iteration"
_MOST_ROUNDS = 64


class Found(NamedTuple):
    ritz: Ritz  # of the whole block
    norm: Array  # of the matrix, from below
    limit: Array  # which no wanted residual exceeds
    status: Array


class _State(NamedTuple):
    seen: Evidence
    plan: Round
    rounds: Array
    products: Array


@stage(_STAGE)
def lowest_pairs(
    operator: Operator, sizes: Sizes, start: Array | None, tolerance: Tolerance, status: Array
) -> Found:
    """``start`` is a block of guesses, which may be zero or dependent. A bad status ends it."""
    is_given = None if start is None else operator.space.lengths(start) > 0

    def goes_on(state: _State) -> Array:
        has_time = (state.rounds < _MOST_ROUNDS) & (state.products < sizes.budget)
        return has_time & (state.plan.has_converged + state.plan.has_failed == 0) & (status == 0)

    def one_round(state: _State) -> _State:
        seen, products = _improved(operator, sizes, state, is_given)
        now = convergence.standing(operator, sizes, tolerance, seen, state.plan.locked)
        plan = strategy.next_round(sizes, seen, now, state.plan)
        # Hosts may round a logarithm differently, and all must take the same steps.
        plan = broadcast(plan, 0, operator.space.axes)
        report(_STAGE, jnp.minimum(state.rounds + 1, _MOST_ROUNDS - 1), _MOST_ROUNDS)
        return _State(seen, plan, state.rounds + 1, products)

    block = operator.space.random(sizes.block, 0, operator.dtype)
    if start is not None and is_given is not None:
        block = block.at[: len(start)].set(jnp.where(is_given[:, None], start, block[: len(start)]))
    seen, plan, _, _ = while_loop(goes_on, one_round, _first_state(operator, sizes, block))
    report(_STAGE, _MOST_ROUNDS, _MOST_ROUNDS, after=seen.norm)
    limits = Limits.of(operator, tolerance, seen.norm)
    limit = jnp.maximum(limits.target, limits.rounding)
    return Found(seen.ritz, seen.norm, limit, flag(plan.has_converged == 0, Status.NO_CONVERGENCE))


def _first_state(operator: Operator, sizes: Sizes, block: Array) -> _State:
    real = jnp.finfo(operator.dtype).dtype
    zero, unknown = jnp.zeros((), real), jnp.full(sizes.block, jnp.inf, real)
    zeros = jnp.zeros_like(unknown)
    ritz = Ritz(zeros, block, unknown, zeros, operator.room_for_left(sizes.block))
    filters = guard.Filters.none(_MOST_ROUNDS, real)
    seen = Evidence(ritz, unknown, zeros, zero, Extent(zero, zero), filters, -unknown[0])
    return _State(seen, Round.first(sizes, real), jnp.int32(0), jnp.int32(0))


def _improved(
    operator: Operator, sizes: Sizes, state: _State, is_given: Array | None
) -> tuple[Evidence, Array]:
    """The evidence after one more round, and the count of all products."""
    space, old, seed = operator.space, state.seen, 4 * state.rounds
    block, degrees = _filtered_block(operator, sizes, state, seed + 1)
    basis = space.orthonormal(block, seed + 2)
    ritz = operator.ritz(basis, sizes.strip, seed + 3)
    extent = _extent(operator, sizes, ritz, state, seed + 4)

    ends = jnp.stack([ritz.values[0], ritz.values[-1], extent.low, extent.high])
    norm = jnp.maximum(old.norm, operator.magnitudes(ends).max())
    of_spares = degrees[sizes.wanted // sizes.strip :].min()
    filters = old.filters.forgotten_if(state.plan.renews_spares > 0)
    filters = filters.with_filter(state.rounds, state.plan.interval, of_spares)
    of_each, interval = jnp.repeat(degrees, sizes.strip), state.plan.interval
    gains = interval.gains(of_each, ritz.values) - interval.gains(of_each, ritz.values[-1])

    before = old.ritz.values[sizes.wanted - 1]
    highest_given = jnp.where(state.plan.renews_spares, before, old.highest_given)
    if is_given is not None:  # the first round shows which Ritz vectors are made of the start
        shares = (abs_squared(space.inner(ritz.vectors, basis[: sizes.wanted])) * is_given).sum(1)
        of_start = jnp.where(shares > 1 / 4, ritz.values, -jnp.inf).max()
        highest_given = jnp.where(state.rounds == 0, of_start, highest_given)
    products = state.products + sizes.strip * degrees.sum(dtype=jnp.int32) + sizes.block
    return Evidence(ritz, old.ritz.residuals, gains, norm, extent, filters, highest_given), products


def _filtered_block(
    operator: Operator, sizes: Sizes, state: _State, seed: Array
) -> tuple[Array, Array]:
    """With its degrees. A strip stays outside the locked vectors and the strips before it."""
    plan, basis = state.plan, state.seen.ritz.vectors
    is_renewed = (plan.renews_spares > 0) & (indices(sizes.block) >= sizes.wanted)
    random = operator.space.random(sizes.block, seed, basis.dtype)

    def filter_strip(k: Array, carried: tuple[Array, Array]) -> tuple[Array, Array]:
        (block, degrees), start = carried, k * sizes.strip
        old = window(block, (start, 0), (sizes.strip, block.shape[1]))
        is_active = (start + indices(sizes.strip) >= plan.locked)[:, None]
        active, deflated = jnp.where(is_active, old, 0), jnp.maximum(start, plan.locked)
        new, degree = filtered(operator, active, plan.interval, degrees[k], basis, deflated)
        block = with_window(block, (start, 0), jnp.where(is_active, new, old))
        return block, degrees.at[k].set(degree)

    block = jnp.where(is_renewed[:, None], random, basis)
    return count_up(sizes.strips, filter_strip, (block, plan.degrees))


def _extent(operator: Operator, sizes: Sizes, ritz: Ritz, state: _State, seed: Array) -> Extent:
    """It is estimated anew if its margin dwarfs all that lies above the wanted values.

    That happens in a decaying spectrum. The far values made the margin, and those of their vectors
    that have *settled*, with a residual far below their depth, can then be left out.
    """
    if operator.upper_bound is not None:
        bound = jnp.full_like(state.seen.norm, operator.upper_bound)
        return Extent(bound, bound)
    old, is_first = state.seen.extent, state.rounds == 0
    depths = old.high - ritz.values
    settled = jnp.cumprod(ritz.residuals < depths / 10).sum(dtype=jnp.int32)
    is_wide = 2 * old.margin > depths[sizes.wanted - 1]
    would_shrink = 2 * depths[jnp.minimum(settled, sizes.block - 1)] < old.high - old.low
    choice = jnp.int32(is_first | (is_wide & would_shrink)), jnp.where(is_first, 0, settled)
    is_due, deflated = broadcast(choice, 0, operator.space.axes)
    return cond(
        is_due > 0, lambda: lanczos.extent(operator, ritz.vectors, deflated, seed), lambda: old
    )
