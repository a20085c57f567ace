"""From a square matrix to an upper band matrix with the same singular values, B = Q^H A Z.

Reflectors from the left clear a panel of columns. Then reflectors from the right clear a panel of
rows, which is the same step on A^H (Grosser and Lang, Parallel Comput. 25, 1999). Several panels
share one update of the rest of the matrix. Meanwhile A is the stored matrix less ``left right^H``.

The panels are replicated. Q and Z are applied to a few vectors, and are not kept.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmg._algorithms.eigh.to_band import delayed_columns, from_diagonal
from jaxmg._blas.reflectors import own_projection
from jaxmg._core.collectives import Axes, broadcast, position, psum
from jaxmg._core.integers import ceil_div
from jaxmg._core.loops import count_up, in_steps
from jaxmg._core.numerics import adjoint, matmul
from jaxmg._core.slicing import indices, with_window
from jaxmg._kernels.forms import constants
from jaxmg._kernels.householder import factor_panel, unpack
from jaxmg._kernels.moves import take_columns, zeros_after
from jaxmg._kernels.products import add_product, matmul_in_short_sums
from jaxmg._kernels.window import Window
from jaxmg._matrix import DistMatrix
from jaxmg._matrix.panels import fetch_columns


class UpperBand(NamedTuple):
    """B, and the vectors x and y in its bases: if y = A x went in, y = B x comes out."""

    band: Array  # band[i, k] = B[i, i + k]
    x: Array
    y: Array


class _Side(NamedTuple):
    """Whole vectors, with an entry for each row of A, or for each column."""

    delayed: Array  # ``left``, or ``right``
    carried: Array  # y, or x


class _Reduction(NamedTuple):
    a: DistMatrix
    left: _Side
    right: _Side
    band: Array


def reduce_to_upper_band(a: DistMatrix, b: int, x: Array, y: Array) -> UpperBand:
    """With b diagonals above the main one. A is in tiles, and its largest entries are O(1)."""
    size = a.rows.size
    panels = max(1, delayed_columns(a.distribution.flat, constants()) // b)  # to an update
    updates = ceil_div(size, panels * b)

    def reduce_panels(first: Array, pending: Array, state: _Reduction) -> _Reduction:
        a, left, right, band = state
        left, right, upper = _clear_columns(a, left, right, first, first, pending, b)
        right, left, lower = _clear_columns(a.H, right, left, first, first + b, pending + b, b)
        rows = jnp.concatenate([upper, adjoint(lower)], 1)
        return _Reduction(a, left, right, with_window(band, (first, 0), from_diagonal(rows, b + 1)))

    def reduce_and_update(k: Array, state: _Reduction) -> _Reduction:
        # The last few panels may lie past the end, where all windows are empty.
        first, start = k * panels * b, (k + 1) * panels * b
        state = count_up(panels, lambda j, x: reduce_panels(first + j * b, 2 * j * b, x), state)
        return state._replace(a=_updated(state, start))

    left, right = (_Side(zeros_after((2 * panels * b, size), a.local), each) for each in (y, x))
    state = _Reduction(a, left, right, zeros_after((updates * panels * b, b + 1), a.local))
    state = in_steps("dense to band", updates, reduce_and_update, state)
    return UpperBand(state.band[:size], state.right.carried, state.left.carried)


def _clear_columns(
    a: DistMatrix, left: _Side, right: _Side, first: Array, top: Array, pending: Array, b: int
) -> tuple[_Side, _Side, Array]:
    """A[top:, first:] <- Q^H A[top:, first:], where Q R is its first b columns. It also gives R.

    That subtracts V W^H, for Q = I - V T V^H and W = A^H V T. So V and W join the ``pending``
    columns of ``left`` and ``right``.
    """
    rest = first + b
    old_left = Window(left.delayed)[top:, :pending]
    old_right = Window(right.delayed)[:, :pending]

    # A[top:, first:rest] = Q R
    stale = Window(_whole_columns(a, first, b))[top:, : a.columns.size - first]
    panel = add_product(stale, old_left, old_right[first:rest, :], sign=-1, adjoint_right=True)
    panel, t = _factor_on_one_device(stale.of(panel), a.grid.axes)
    v, r = Window(unpack(panel, top))[top:, :], stale.of(panel).clipped().read(0, 0, b, b).T

    # W = (S^H V - right left^H V) T, for the stored S
    with_v = with_window(left.delayed, (pending, 0), v.array)  # first, or XLA would copy the array
    stale = Window(_adjoint_times(a, v, rest))[rest:, :]
    overlap = Window(own_projection(old_left.of(with_v), v))[:pending, :]
    w = matmul(t, add_product(stale, old_right[rest:, :], overlap, sign=-1))

    # Y <- Y - V T^H V^H Y
    weights = matmul(matmul_in_short_sums(left.carried, adjoint(v.array)), adjoint(t))
    reflected = left.carried - matmul(weights, v.array)

    with_w = with_window(right.delayed, (pending, 0), w)
    return _Side(with_v, reflected), _Side(with_w, right.carried), r


def _whole_columns(a: DistMatrix, first: Array, count: int) -> Array:
    """Consecutive columns of the stored matrix or of its adjoint, on every device."""
    if not a.distribution.row_major:
        return a.rows.whole(fetch_columns(a, first, count))
    wanted, nowhere = first + indices(count), a.local.shape[1]
    own = jnp.where(a.columns.owns(wanted), a.columns.to_local(wanted), nowhere)
    return a.rows.whole(psum(take_columns(a.local, own), a.columns.among)).conj()


def _factor_on_one_device(panel: Window, axes: Axes) -> tuple[Array, Array]:
    """`factor_panel` for all, since devices that round differently may find other reflectors."""
    own = panel[:, : jnp.where(position(axes) == 0, panel.right, 0)]
    return broadcast(factor_panel(own, width=len(panel.array)), 0, axes)


def _adjoint_times(a: DistMatrix, v: Window, first: Array) -> Array:
    """A[v.top:, first:]^H V on every device, where A is the stored matrix or its adjoint.

    It is found as the adjoint of V^H A, for which the kernel takes its shortest sums.
    """
    is_adjoint = a.distribution.row_major
    stored = a.H[first:, v.top :] if is_adjoint else a[v.top :, first:]
    own_v = Window(a.rows.part_of(v.array))[a.rows.span(v.top), :]
    zeros = Window(jnp.zeros((len(a.own_columns), len(v.array)), a.dtype))[:, a.columns.span(first)]
    own = add_product(zeros, own_v, stored, adjoint_left=True, adjoint_right=is_adjoint)
    return a.columns.whole(psum(adjoint(own), a.rows.among))


def _updated(state: _Reduction, start: Array) -> DistMatrix:
    """A[start:, start:] <- A[start:, start:] - left right^H"""
    a = state.a
    left = Window(a.rows.part_of(state.left.delayed))[a.rows.span(start), :]
    right = Window(a.columns.part_of(state.right.delayed))[a.columns.span(start), :]
    return a.of(add_product(a[start:, start:], left, right, sign=-1, adjoint_right=True))
