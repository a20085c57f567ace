"""Stage 1: from a dense Hermitian matrix to a band matrix, B = Q1^H A Q1."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxmg._backends.xla.kernels.hermitian import hermitian_product, reflect_both_sides
from jaxmg._backends.xla.kernels.householder import factor_panel, unpack
from jaxmg._backends.xla.panels import fetch_panel, store_panel
from jaxmg._collectives import Axes, position, psum
from jaxmg._layout import Layout, ceil_div, round_up
from jaxmg._redistribute import cyclic_indices, to_cyclic
from jaxmg._strips import count_up, filled, indices, window, with_window
from jaxmg._varying import cond


class Panels(NamedTuple):
    """Q1, as a product of reflectors. Reflector j starts in row j + ``band_width``."""

    packed: jax.Array  # in cyclic layout, below the band of column j
    tau: jax.Array  # replicated
    band_width: int


def choose_band_width(layout: Layout) -> int:
    """Wide for fast products, but a fraction of a shard, since a panel is replicated.

    The native kernels need a multiple of 4.
    """
    return next((width for width in (64, 32, 16, 8) if 4 * width <= layout.block), 4)


def padded_length(size: int, band_width: int) -> int:
    """Whole panels and one more, so that no window reaches past the end of a column."""
    return round_up(size, band_width) + band_width


def reduce_to_band(rows: jax.Array, b: int, layout: Layout, axes: Axes) -> tuple[jax.Array, Panels]:
    """From this device's block of columns: the replicated ``band[j, k]`` = B[j + k, j], and Q1."""
    length = padded_length(layout.size, b)
    columns = cyclic_indices(layout, axes)

    def no_part(panel: jax.Array, _: jax.Array) -> tuple[jax.Array, jax.Array]:
        return jnp.zeros_like(panel), jnp.zeros_like(panel[:, :b])

    def reduce_panel(k: jax.Array, state: tuple) -> tuple:
        a, band, tau = state
        first, start = k * b, (k + 1) * b
        # A[start:, first:start] = Q R, on one device, since several might round unalike.
        panel = fetch_panel(a, first, b, layout, axes)
        is_root = position(axes) == k % layout.parts
        panel, t = psum(cond(is_root, factor_panel, no_part, panel, start), axes)
        a = store_panel(a, first, panel, layout, axes)
        # A[start:, start:] <- Q^H A[start:, start:] Q
        v = unpack(panel, start)
        y = psum(hermitian_product(a, v, columns, start), axes)
        a = reflect_both_sides(a, v, t, y, columns, start)

        near_diagonal = window(panel, (0, first), (b, 2 * b))
        diagonals = near_diagonal[indices(b)[:, None], indices(b)[:, None] + indices(b + 1)]
        return a, with_window(band, (first, 0), diagonals), with_window(tau, (first,), jnp.diag(t))

    zeros = filled(jnp.zeros((), rows.dtype), count=layout.capacity, length=length)
    a = to_cyclic(with_window(zeros, (0, 0), rows), layout, axes)
    empty = jnp.zeros((length, b + 1), a.dtype), jnp.zeros(length, a.dtype)
    a, band, tau = count_up(ceil_div(layout.size, b), reduce_panel, (a, *empty))
    return band, Panels(a, tau, b)
