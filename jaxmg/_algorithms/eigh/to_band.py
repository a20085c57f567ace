"""Stage 1: from a dense Hermitian matrix to a band matrix, B = Q1^H A Q1.

Each panel is factored, and its reflectors are applied from both sides (Bischof, Lang and Sun, ACM
TOMS 26, 2000). The update of the rest of the matrix may be delayed for several panels, to make it
one product of high rank (Wang et al., SC'25). Meanwhile A is the stored matrix less
``left right^H``.

It reads the lower triangle. On GPUs that have whole columns it keeps the upper one too, so that A V
is a single product.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmg._blas.herk import herk
from jaxmg._blas.reflectors import extend_update, gemm_with_hermitian, hemm
from jaxmg._core.collectives import broadcast, position, psum
from jaxmg._core.integers import ceil_div, divide, round_up
from jaxmg._core.loops import count_up, in_steps
from jaxmg._core.slicing import indices, pad_to, with_window
from jaxmg._kernels.forms import constants
from jaxmg._kernels.householder import factor_panel, unpack
from jaxmg._kernels.moves import zeros_after
from jaxmg._kernels.platforms import Platform
from jaxmg._kernels.products import add_product, mirror_lower
from jaxmg._kernels.window import Window
from jaxmg._matrix import DistMatrix, Distribution, Layout
from jaxmg._matrix.panels import fetch_columns, fetch_rows, on_whole_columns, store_columns
from jaxmg._matrix.redistribute import mirror, redistribute

_FEWEST_DELAYED_COLUMNS = 64


class Panels(NamedTuple):
    """Q1, as a product of reflectors. Reflector j starts in row j + ``band_width``."""

    reflectors: DistMatrix  # below the band of column j
    tau: Array  # replicated
    band_width: int


class _Reduction(NamedTuple):
    a: DistMatrix
    left: Array  # [V W] of each delayed panel
    right: Array  # [W V]
    band: Array
    tau: Array


def choose_band_width(layout: Layout) -> int:
    """Wide for fast products, but a fraction of a shard, since a panel is replicated."""
    widths = constants().band_widths
    return next((width for width in widths if 4 * width <= layout.block), widths[-1])


def delayed_columns(layout: Layout, platform: Platform) -> int:
    """How many columns share an update. Its replicated factors take a quarter of a large shard."""
    return min(platform.delayed_columns, max(layout.block // 16, _FEWEST_DELAYED_COLUMNS))


def padded_length(size: int, band_width: int) -> int:
    """Whole panels and one more, so that no window reaches past the end of a column."""
    return round_up(size, band_width) + band_width


def distribute_padded(a: DistMatrix, b: int, square: Distribution) -> DistMatrix:
    """A in these tiles, with the rows of zeros that `reduce_to_band` needs."""
    size, tile = square.columns.size, square.columns.tile
    padded = Distribution.of((padded_length(size, b), size), (tile, tile), square.grid)
    zeros = zeros_after(padded.packed_shape, a.local[0, 0])
    return DistMatrix(redistribute(a, square.padded_to(padded.local_shape), zeros).local, padded)


def reduce_to_band(a: DistMatrix, b: int) -> tuple[Array, Panels]:
    """The replicated ``band[j, k]`` = B[j + k, j], and Q1."""
    rows = a.rows
    delayed = max(1, delayed_columns(a.distribution.flat, constants()) // b)  # panels
    updates, rank = ceil_div(a.columns.size, delayed * b), 2 * delayed * b
    is_full = constants().keeps_both_triangles and rows.parts == 1
    panels_have_one_owner = a.columns.parts == 1 or a.columns.tile % b == 0
    factor = _factor_on_owner if is_full and panels_have_one_owner else _factor_shared_panel

    def reduce_panel(first: Array, pending: Array, state: _Reduction) -> _Reduction:
        def updated(stale: Window) -> Array:
            """A[first:, first:start] <- A[first:, first:start] - left right[first:start]^H"""
            if delayed == 1:
                return stale.array
            left = Window(state.left)[rows.span(first), :pending]
            right = fetch_rows(state.right, first, b, rows)[:, :pending]
            right = right[: right.top + stale.cols, :]  # the last panel may be narrow
            return add_product(stale, left, right, sign=-1, adjoint_right=True)

        # A[start:, first:start] = Q R
        start = first + b
        stored, panel, t = factor(state.a, first, b, updated)

        # A[start:, start:] <- Q^H A[start:, start:] Q
        v = unpack(panel, start, stored.own_rows)
        y = (gemm_with_hermitian if is_full else hemm)(stored, v, start)
        extended = extend_update(state.left, state.right, pending, (v, t), y, start, rows)

        near_diagonal = rows.fetch(panel, first + indices(2 * b))
        band = with_window(state.band, (first, 0), from_diagonal(near_diagonal, b + 1))
        tau = with_window(state.tau, (first,), from_diagonal(t, 1)[:, 0])
        return _Reduction(stored, *extended, band, tau)

    def reduce_and_update(k: Array, state: _Reduction) -> _Reduction:
        # The last few panels may lie past the end, where all windows are empty.
        first, start = k * delayed * b, (k + 1) * delayed * b
        state = count_up(delayed, lambda j, x: reduce_panel(first + j * b, 2 * j * b, x), state)
        return state._replace(a=_updated(state, start, is_full))

    reduced, shape = updates * delayed * b + b, (rank, a.local.shape[1])
    shapes = shape, shape, (reduced, b + 1), (reduced,)
    a = mirror(a) if is_full else a
    state = _Reduction(a, *(zeros_after(each, a.local) for each in shapes))
    state = in_steps("dense to band", updates, reduce_and_update, state)
    return state.band[: rows.size], Panels(state.a, state.tau[: rows.size], b)


def _factor_on_owner(
    a: DistMatrix, first: Array, b: int, updated: Callable[[Window], Array]
) -> tuple[DistMatrix, Array, Array]:
    """A with the panel at ``first`` factored in place; that panel; and its T.

    One device has the whole panel. T is broadcast in the panel's last b rows, which are padding.
    """
    start, padding = first + b, a.rows.size - b
    a = a.of(updated(a[first:, first:start]))
    local, t = factor_panel(a[start:, first:start], width=b)
    own = a.columns.take(local, first + indices(b), axis=0)
    if a.grid.size == 1:
        return a.of(local), own, t
    message = psum(jnp.concatenate([own[:, :padding], t], 1), a.grid.own_row)
    return a.of(local), pad_to(message[:, :padding], own.shape), message[:, padding:]


def _factor_shared_panel(
    a: DistMatrix, first: Array, b: int, updated: Callable[[Window], Array]
) -> tuple[DistMatrix, Array, Array]:
    """As `_factor_on_owner`, for any distribution.

    Grid columns might round differently, so only one factors a panel. That role rotates.
    """
    rows, own_row = a.rows, a.grid.own_row
    start, root = first + b, divide(divide(first, b)[0], a.grid.columns)[1]
    is_root = position(own_row) == root
    width = jnp.where(is_root, b, 0)

    def factor(whole: Array) -> tuple[Array, Array]:
        return factor_panel(Window(whole)[start : rows.size, :width], width=b)

    panel = updated(Window(fetch_columns(a, first, b))[rows.span(first), :width])
    panel, t = broadcast(on_whole_columns(factor, panel, start, is_root, rows), root, own_row)
    return store_columns(a, first, panel), panel, t


def _updated(state: _Reduction, start: Array, is_full: bool) -> DistMatrix:
    """A[start:, start:] <- A[start:, start:] - left right^H

    One device mirrors the lower triangle. Several compute both, which is faster than sending one.
    """
    a, factors = state.a, (Window(state.left), Window(state.right))
    mirrors = is_full and a.grid.size == 1
    rest, computes_both = a[start:, start:], is_full and not mirrors
    a = herk(a, rest, *factors, width=len(state.left), sign=-1, both_triangles=computes_both)
    return a.of(mirror_lower(a[start : a.columns.size, start:])) if mirrors else a


def from_diagonal(x: Array, count: int) -> Array:
    """``x[j, j : j + count]`` for each j, by reading x with one entry more to a row."""
    height, width = x.shape
    return pad_to(x.ravel(), (x.size + height,)).reshape(height, width + 1)[:, :count]
