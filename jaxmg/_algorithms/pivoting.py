"""Elimination with partial pivoting, repeated in another order of the columns if entries grow.

On a few matrices, such as Wilkinson's and some from boundary-value problems, partial pivoting
doubles the entries at each step. That needs the columns in just their order, so a shuffle ends it.
Unlike iterative refinement, this mends the factor itself, and later solves have no need of A.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmg._blas.norms import longest_column_of_upper
from jaxmg._checks.screen import Scaled
from jaxmg._core.loops import usually_once
from jaxmg._core.numerics import error_in_eps, normalizer
from jaxmg._core.probes import scrambled
from jaxmg._core.scaling import rescaled
from jaxmg._core.slicing import indices
from jaxmg._core.varying import while_loop
from jaxmg._kernels.moves import swaps_to_permutation, zeros_after
from jaxmg._matrix import DistMatrix, Distribution
from jaxmg._matrix.redistribute import permute_columns, redistribute

_MOST_ATTEMPTS = 3


def most_growth(size: int) -> float:
    """The norm of a column of U, over that of A in the Frobenius norm.

    A residual is about eps ||x|| times that of the longest column, so this is a sixth of what
    verification allows. It is 10 at N = 2048, where orthogonal matrices reach 1 to 3.4.
    """
    return error_in_eps(size) / 6


class Pivots(NamedTuple):
    swaps: Array  # i was swapped with swaps[i], in turn
    permutation: Array  # what those swaps come to

    @classmethod
    def of(cls, swaps: Array) -> "Pivots":
        return cls(swaps, swaps_to_permutation(swaps))

    @property
    def inverse(self) -> Array:
        index = indices(len(self.swaps))
        return index.at[self.permutation].set(index, unique_indices=True)

    def apply(self, b: DistMatrix) -> DistMatrix:
        """P B, for a B of whole, contiguous columns."""
        return b.of(b.local[:, self.permutation])

    def undo(self, b: DistMatrix) -> DistMatrix:
        return b.of(b.local[:, self.inverse])

    @property
    def signs(self) -> Array:
        """Their product is the permutation's determinant."""
        return jnp.where(self.swaps == indices(len(self.swaps)), 1, -1)


class Elimination(NamedTuple):
    """A[rows.permutation][:, columns.permutation] = L U"""

    packed: DistMatrix
    rows: Pivots
    columns: Pivots
    info: Array  # the position of the first zero pivot, or 0


class _Attempt(NamedTuple):
    number: Array
    is_needed: Array
    last: Elimination


def eliminate(
    getrf: Callable[[DistMatrix, Distribution], tuple[DistMatrix, Array, Array]],
    a: Scaled,
    target: Distribution,
    storage: Distribution,
    wanted: Array,
    may_shuffle: bool,
) -> Elimination:
    """Factors 2^power A. Unless that is ``wanted``, this gives scratch.

    ``getrf`` takes a matrix in the ``target`` distribution, and leaves the factor in ``storage``.
    Factoring A^T would spare rows their transposition, but would pivot on columns.
    """
    size = storage.columns.size
    index, most = indices(size), _MOST_ATTEMPTS if may_shuffle else 1

    def attempt(state: _Attempt) -> _Attempt:
        is_shuffled = state.number > 0
        # The swaps of Fisher and Yates. Every term depends on the attempt: XLA would hoist any
        # other, and with more than eight first steps a small call goes to CPU threads, and waits.
        reach = jnp.maximum(is_shuffled * size - index, 1).astype(jnp.uint32)
        ahead = scrambled(index + state.number * size) % reach
        order = Pivots.of(index + ahead.astype(jnp.int32))

        copy = redistribute(a.matrix, target, into=state.last.packed.packed)
        copy = copy.of(rescaled(copy.local, a.power))
        factor, swaps, info = getrf(permute_columns(copy, order.permutation, is_shuffled), storage)
        scale = normalizer(a.norm)
        longest = longest_column_of_upper(factor, scale)
        has_grown = (info == 0) & (longest > (most_growth(size) * (scale * a.norm)) ** 2)
        found = Elimination(factor, Pivots.of(swaps), order, info)
        return _Attempt(state.number + 1, has_grown, found)

    unmoved, shape = Pivots(index, index), storage.local_shape
    if size == 0:
        return Elimination(DistMatrix(a.matrix.local, storage), unmoved, unmoved, jnp.int32(0))
    room = DistMatrix(zeros_after(shape, a.norm.astype(a.matrix.dtype)), storage)
    first = _Attempt(jnp.int32(0), wanted, Elimination(room, unmoved, unmoved, jnp.int32(0)))
    with usually_once():
        return while_loop(lambda x: (x.number < most) & x.is_needed, attempt, first).last
