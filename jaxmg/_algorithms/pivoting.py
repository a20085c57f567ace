"""Elimination with partial pivoting, repeated in another order of the columns if entries grow.

On a few matrices, such as Wilkinson's and some from boundary-value problems, partial pivoting
doubles the entries at each step. That needs the columns in just their order, so a shuffle ends it.
Unlike iterative refinement, this mends the factor itself, and later solves have no need of A.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxmg._backends.protocol import TakesTiles
from jaxmg._blas.norms import longest_column_of_upper
from jaxmg._core.loops import over_strips, strip_width, usually_once
from jaxmg._core.numerics import error_in_eps, normalizer
from jaxmg._core.probes import scrambled
from jaxmg._core.scaling import rescaled
from jaxmg._core.slicing import indices, pad_to, with_window
from jaxmg._core.varying import while_loop
from jaxmg._kernels.moves import swaps_to_permutation, take_columns, zeros_after
from jaxmg._matrix.redistribute import permute_rows, transpose
from jaxmg._planning.plan import Plan

_MOST_ATTEMPTS = 3


def most_growth(size: int) -> float:
    """The norm of a column of U, over that of A in the Frobenius norm.

    A residual is about eps ||x|| times that of the longest column, so this is a sixth of what
    verification allows. It is 10 at N = 2048, where orthogonal matrices reach 1 to 3.4.
    """
    return error_in_eps(size) / 6


class Pivots(NamedTuple):
    swaps: jax.Array  # i was swapped with swaps[i], in turn
    permutation: jax.Array  # what those swaps come to

    @classmethod
    def of(cls, swaps: jax.Array) -> "Pivots":
        return cls(swaps, swaps_to_permutation(swaps))

    @property
    def inverse(self) -> jax.Array:
        index = indices(len(self.swaps))
        return index.at[self.permutation].set(index, unique_indices=True)

    @property
    def signs(self) -> jax.Array:
        """Their product is the permutation's determinant."""
        return jnp.where(self.swaps == indices(len(self.swaps)), 1, -1)


class Elimination(NamedTuple):
    """A[rows.permutation][:, columns.permutation] = L U"""

    packed: jax.Array
    rows: Pivots
    columns: Pivots
    info: jax.Array  # the position of the first zero pivot, or 0


def eliminate(
    plan: Plan,
    block: jax.Array,
    power: jax.Array,
    norm: jax.Array,
    wanted: jax.Array,
    may_shuffle: bool,
) -> Elimination:
    """Factors 2^power A, which has that ``norm``. Unless it is ``wanted``, this gives scratch."""
    layout, axes = plan.layout, plan.axes
    shape, index = plan.distribution.packed_shape, indices(layout.size)
    as_given = block.T if plan.matrix.transposed else block  # outside the loop, this is no copy

    def factored(order: jax.Array, is_shuffled: jax.Array, room: jax.Array) -> tuple:
        """Factoring A^T would spare the exchange of a transpose, but would pivot on columns."""
        backend, distribution = plan.module, plan.distribution
        # A plain transpose would be hoisted, and kept.
        if plan.matrix.transposed or layout.parts == 1:
            columns = _own_columns(as_given, into=room)
        elif isinstance(backend, TakesTiles):  # then one exchange does it all
            tiles = transpose(as_given, layout.blocks, layout, axes, into=room, dealt=order)
            return backend.getrf_of_tiles(rescaled(tiles, power), distribution)
        else:
            columns = transpose(as_given, layout.blocks, layout, axes, into=room)
        columns = permute_rows(rescaled(columns, power), order, is_shuffled, layout, axes)
        return backend.getrf(columns, distribution)

    def attempt(state: tuple) -> tuple:
        done, _, last = state
        # The swaps of Fisher and Yates. Every term depends on the attempt: XLA would hoist any
        # other, and with more than eight first steps a small call goes to CPU threads, and waits.
        reach = jnp.maximum((done > 0) * layout.size - index, 1).astype(jnp.uint32)
        ahead = scrambled(index + done * layout.size) % reach
        order = Pivots.of(index + ahead.astype(jnp.int32))

        factor, swaps, info = factored(order.permutation, done > 0, last.packed)
        scale = normalizer(norm)
        longest = longest_column_of_upper(factor, scale)
        has_grown = (info == 0) & (longest > (most_growth(layout.size) * (scale * norm)) ** 2)
        return done + 1, has_grown, Elimination(factor.packed, Pivots.of(swaps), order, info)

    start = zeros_after(shape, norm.astype(block.dtype)) if layout.size else pad_to(block, shape)
    none = Elimination(start, Pivots(index, index), Pivots(index, index), jnp.int32(0))
    if layout.size == 0:
        return none
    with usually_once():
        state, most = (jnp.int32(0), wanted, none), _MOST_ATTEMPTS if may_shuffle else 1
        return while_loop(lambda state: (state[0] < most) & state[1], attempt, state)[2]


def _own_columns(array: jax.Array, into: jax.Array) -> jax.Array:
    """``array.T``, padded, in the memory of ``into``. XLA's own would be one more copy to keep."""
    height = strip_width(len(into))

    def step(start: jax.Array, _: jax.Array, into: jax.Array) -> jax.Array:
        return with_window(into, (start, 0), take_columns(array, start + indices(height)))

    return over_strips(len(into), height, step, into)
