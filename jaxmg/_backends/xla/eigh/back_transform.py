"""Stages 4 and 5: V = Q1 Q2 Z.

Each device transforms its own whole vectors, as the reflectors are passed round.
"""

import jax
import jax.numpy as jnp

from jaxmg._backends.xla.eigh.divide_conquer import SplitVectors
from jaxmg._backends.xla.eigh.to_band import Panels, padded_length
from jaxmg._backends.xla.eigh.to_tridiagonal import fetch_group
from jaxmg._backends.xla.kernels.bulge import LANE_BYTES, apply_group
from jaxmg._backends.xla.kernels.householder import apply_reflectors, unpack
from jaxmg._backends.xla.panels import fetch_panel
from jaxmg._collectives import Axes
from jaxmg._layout import Layout, ceil_div
from jaxmg._strips import blank, count_up, indices, over_strips, pad_to, with_window

_MAX_REFLECTORS_AT_ONCE = 256


def apply_sweeps(z: SplitVectors, sweeps: jax.Array, layout: Layout, axes: Axes) -> jax.Array:
    """This device's block of the vectors Q2 Z."""
    b = sweeps.shape[-1]
    groups, length = ceil_div(layout.size, b), padded_length(layout.size, b)

    def step(k: jax.Array, x: jax.Array) -> jax.Array:
        group = groups - 1 - k
        return apply_group(x, fetch_group(sweeps, group, layout, axes), group)

    x = count_up(groups, step, _interleaved(z, length, sweeps.dtype, layout, axes))
    return x.mT.reshape(-1, length)[: layout.block, : layout.size]


def _interleaved(
    z: SplitVectors, length: int, dtype: jnp.dtype, layout: Layout, axes: Axes
) -> jax.Array:
    """This device's block of Z, in the layout that `apply_group` works on."""
    lanes = LANE_BYTES // dtype.itemsize
    count = ceil_div(layout.block, lanes)
    at_once = ceil_div(count, 32)

    def step(first: jax.Array, _: jax.Array, x: jax.Array) -> jax.Array:
        vectors = z.fetch(first * lanes, at_once * lanes, layout, axes).astype(dtype)
        strip = pad_to(vectors, (len(vectors), length)).reshape(at_once, lanes, length)
        return with_window(x, (first, 0, 0), strip.mT)

    return over_strips(count, at_once, step, blank((count, length, lanes), z.z[0, 0].astype(dtype)))


def apply_band_reflectors(x: jax.Array, panels: Panels, layout: Layout, axes: Axes) -> jax.Array:
    """Q1 X, for this device's block of vectors."""
    b = panels.band_width
    width = max(b, min(_MAX_REFLECTORS_AT_ONCE, layout.block // 4))
    count = max(0, ceil_div(layout.size - b, width))

    def step(k: jax.Array, x: jax.Array) -> jax.Array:
        first = (count - 1 - k) * width
        v = unpack(fetch_panel(panels.packed, first, width, layout, axes), first + b)
        tau = jnp.take(panels.tau, first + indices(width), mode="fill", fill_value=0)
        return apply_reflectors(x, v[:, : layout.size], tau, first + b)

    return count_up(count, step, x)
