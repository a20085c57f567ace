"""Rolled loops. Most pass over a shard in strips, so that temporaries stay a small part of it."""

from collections.abc import Callable
from contextlib import AbstractContextManager

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmg._core.integers import ceil_div, round_up
from jaxmg._core.progress import report, stage
from jaxmg._core.slicing import Offset, indices
from jaxmg._core.types import Pair, State
from jaxmg._core.varying import vary, with_varying_result

# The lax kernels cut each side of a shard into this many. Blocks that straddle the diagonal or
# the edge of a window waste about 3 / BLOCKS_PER_SIDE of the flops.
BLOCKS_PER_SIDE = 16
_STRIPS_PER_SHARD = 32
_MIN_WIDTH = 8


def strip_width(size: int, strips: int = _STRIPS_PER_SHARD) -> int:
    return min(size, max(_MIN_WIDTH, ceil_div(size, strips)))


def over_strips(
    size: int,
    width: int,
    step: Callable[[Array, Array, State], State],
    state: State,
    begin: Offset = 0,
    end: Offset | None = None,
) -> State:
    """Folds ``step(start, fresh, state)`` over strips that cover ``range(begin, end)``.

    Every strip has the same ``width`` and lies within ``range(size)``, so the last one may
    overlap the one before. ``fresh`` marks its indices that are wanted and not yet seen.
    ``begin`` and ``end`` may be traced.
    """
    if size == 0:
        return state
    if size == width and end is None and isinstance(begin, int) and begin == 0:
        return step(jnp.int32(0), jnp.ones(size, bool), state)
    end = size if end is None else end

    def visit(k: Array, state: State) -> State:
        wanted = begin + k * width
        start = jnp.minimum(wanted, size - width)
        index = start + indices(width)
        return vary(step(start, (index >= wanted) & (index < end), state))

    return lax.fori_loop(*_bounds(ceil_div(end - begin, width)), visit, vary(state))


def over_blocks(
    extent: Offset, width: int, step: Callable[[Array, State], State], state: State
) -> State:
    """Folds ``step(start, state)`` over ``range(0, extent, width)``. The extent may be traced."""
    bounds = _bounds(ceil_div(extent, width))
    return lax.fori_loop(*bounds, lambda k, state: vary(step(k * width, state)), vary(state))


def tabulate(rows_for: Callable[[Array], Array], count: int) -> Array:
    """``rows_for(indices(count))``, a strip of the indices at a time."""
    width = strip_width(count, BLOCKS_PER_SIDE)
    strips = jnp.minimum(indices(round_up(count, width)), count - 1).reshape(-1, width)
    rows = lax.map(rows_for, strips)
    return rows.reshape(-1, *rows.shape[2:])[:count]


def count_up(count: Offset, step: Callable[[Array, State], State], state: State) -> State:
    """Folds ``step(k, state)`` over ``range(count)``."""
    return lax.fori_loop(*_bounds(count), with_varying_result(step), vary(state))


def _bounds(count: Offset) -> Pair:
    """They make the counter an int32, whether or not 64-bit types are enabled."""
    return vary((jnp.int32(0), jnp.int32(count)))


def in_steps(name: str, count: int, step: Callable[[Array, State], State], state: State) -> State:
    """`count_up`, as a stage with a name and a bar."""

    def reported(k: Array, state: State) -> State:
        state = step(k, state)
        report(name, k + 1, count)
        return vary(state)

    with stage(name):
        return lax.fori_loop(*_bounds(count), reported, vary(state))


def rarely() -> AbstractContextManager:
    """Names loops that take no trip on ordinary input, for profiles and for counts of launches."""
    return jax.named_scope("rarely")


def usually_once() -> AbstractContextManager:
    """As `rarely`, for a loop that takes one trip."""
    return jax.named_scope("usually_once")
