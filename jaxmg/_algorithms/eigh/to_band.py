"""Stage 1: from a dense Hermitian matrix to a band matrix, B = Q1^H A Q1.

The update of the rest of the matrix may be delayed for several panels, to make it one product of
high rank (Wang et al., SC'25). Meanwhile A is the stored matrix less ``left right^H``.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxmg._algorithms.panels import fetch_panel, own_columns, store_panel
from jaxmg._core.collectives import Axes, broadcast, position, psum
from jaxmg._core.integers import ceil_div, round_up
from jaxmg._core.strips import count_up, indices, window, with_window
from jaxmg._kernels.forms import constants
from jaxmg._kernels.householder import delay_reflection, factor_panel, unpack
from jaxmg._kernels.moves import blank, filled
from jaxmg._kernels.platforms import Platform
from jaxmg._kernels.products import multiply_staircase, subtract_product, update_staircase
from jaxmg._kernels.window import Staircase, Window
from jaxmg._matrix.layout import Layout
from jaxmg._matrix.redistribute import cyclic_indices, to_cyclic

_FEWEST_DELAYED_COLUMNS = 64


class Panels(NamedTuple):
    """Q1, as a product of reflectors. Reflector j starts in row j + ``band_width``."""

    packed: jax.Array  # in cyclic layout, below the band of column j
    tau: jax.Array  # replicated
    band_width: int


class _Reduction(NamedTuple):
    a: jax.Array
    left: jax.Array  # [V W] of each delayed panel
    right: jax.Array  # [W V]
    band: jax.Array
    tau: jax.Array


def choose_band_width(layout: Layout) -> int:
    """Wide for fast products, but a fraction of a shard, since a panel is replicated."""
    widths = constants().band_widths
    return next((width for width in widths if 4 * width <= layout.block), widths[-1])


def delayed_columns(layout: Layout, platform: Platform) -> int:
    """How many share an update. What they leave to it is replicated: up to half a large shard."""
    return min(platform.delayed_columns, max(layout.block // 8, _FEWEST_DELAYED_COLUMNS))


def padded_length(size: int, band_width: int) -> int:
    """Whole panels and one more, so that no window reaches past the end of a column."""
    return round_up(size, band_width) + band_width


def reduce_to_band(rows: jax.Array, b: int, layout: Layout, axes: Axes) -> tuple[jax.Array, Panels]:
    """From this device's block of columns: the replicated ``band[j, k]`` = B[j + k, j], and Q1."""
    length = padded_length(layout.size, b)
    delayed = max(1, delayed_columns(layout, constants()) // b)  # panels
    own, updates = cyclic_indices(layout, axes), ceil_div(layout.size, delayed * b)

    def reduce_panel(first: jax.Array, pending: jax.Array, state: _Reduction) -> _Reduction:
        start, root = first + b, first // b % layout.parts
        left, right = Window(state.left), Window(state.right)
        # A[start:, first:start] = Q R, on one device, since several might round unalike.
        panel = fetch_panel(state.a, first, b, layout, axes)
        width = jnp.where(position(axes) == root, b, 0)
        if delayed > 1:
            stale = Window(panel)[first:, :width]
            panel = subtract_product(stale, left[first:, :pending], right[first:start, :pending])
        panel, t = broadcast(factor_panel(Window(panel)[start:, :width], width=b), root, axes)
        a = store_panel(state.a, first, panel, layout, axes)

        # A[start:, start:] <- Q^H A[start:, start:] Q
        v = unpack(panel, start)
        y = _hermitian_product(a, v, start, layout, axes)
        left, right = (each[start:, : pending + 2 * b] for each in (left, right))
        extended = delay_reflection(left, right, Window(v)[start:, :], Window(y)[start:, :], t)

        near_diagonal = window(panel, (0, first), (b, 2 * b))
        diagonals = near_diagonal[indices(b)[:, None], indices(b)[:, None] + indices(b + 1)]
        band = with_window(state.band, (first, 0), diagonals)
        return _Reduction(a, *extended, band, with_window(state.tau, (first,), jnp.diag(t)))

    def reduce_and_update(k: jax.Array, state: _Reduction) -> _Reduction:
        # The last few panels may lie past the end, where all windows are empty.
        first, start = k * delayed * b, (k + 1) * delayed * b
        state = count_up(delayed, lambda j, x: reduce_panel(first + j * b, 2 * j * b, x), state)
        rest = Staircase(own_columns(state.a, start, layout.size, layout, axes)[start:, :], own)
        factors = Window(state.left)[start:, :], Window(state.right)
        return state._replace(a=update_staircase(rest, *factors, own, width=rank, sign=-1))

    zeros = filled(jnp.zeros((), rows.dtype), count=layout.capacity, length=length)
    a = to_cyclic(with_window(zeros, (0, 0), rows), layout, axes)
    rank, reduced = 2 * delayed * b, updates * delayed * b + b
    band, tau = jnp.zeros((reduced, b + 1), a.dtype), jnp.zeros(reduced, a.dtype)
    state = _Reduction(a, blank((rank, length), a), blank((rank, length), a), band, tau)
    state = count_up(updates, reduce_and_update, state)
    return state.band[:length], Panels(state.a, state.tau[:length], b)


def _hermitian_product(
    a: jax.Array, v: jax.Array, start: jax.Array, layout: Layout, axes: Axes
) -> jax.Array:
    """A V = L V + (D + L^H) V for A[start:, start:], whose strict lower triangle is L."""
    own, rest = cyclic_indices(layout, axes), own_columns(a, start, layout.size, layout, axes)
    own_v = v.take(own, axis=1, mode="fill", fill_value=0)
    lower, vectors = Staircase(rest[start:, :], own + 1), Window(own_v)[rest.left : rest.right, :]
    down, across = multiply_staircase(lower, vectors, Window(v)[start:, :])
    across += a.at[indices(len(a)), own].get(mode="clip").real * own_v

    index = indices(v.shape[1])
    local = jnp.where(layout.owner(index) == position(axes), layout.to_local(index), len(a))
    return psum(down + across.take(local, axis=1, mode="fill", fill_value=0), axes)
