"""Stages 4 and 5: the back-transformation V = Q1 Q2 Z.

Each device transforms its own whole vectors, as the reflectors are passed round.
"""

import jax.numpy as jnp
from jax import Array

from jaxmg._algorithms.eigh.divide_conquer import SplitVectors
from jaxmg._algorithms.eigh.to_band import Panels, padded_length
from jaxmg._algorithms.eigh.to_tridiagonal import fetch_groups
from jaxmg._core.collectives import Axes
from jaxmg._core.integers import ceil_div
from jaxmg._core.loops import over_strips
from jaxmg._core.slicing import indices, pad_to, window, with_window
from jaxmg._kernels.bulge import apply_groups
from jaxmg._kernels.forms import constants
from jaxmg._kernels.householder import apply_reflectors, unpack
from jaxmg._kernels.moves import zeros_after
from jaxmg._kernels.window import Window
from jaxmg._matrix import Layout
from jaxmg._matrix.panels import fetch_columns, over_fetched
from jaxmg._matrix.redistribute import flatten

_STRIPS = 32  # in which the vectors change their layout


def apply_sweeps(z: SplitVectors, sweeps: Array, layout: Layout, axes: Axes) -> Array:
    """This device's block of the vectors Q2 Z."""
    b = sweeps.shape[-1]
    groups, length = ceil_div(layout.size, b), padded_length(layout.size, b)
    at_once = min(groups, constants().groups_at_once)
    count = ceil_div(groups, at_once)

    def fetch(k: Array) -> Array:
        return fetch_groups(sweeps, (count - 1 - k) * at_once, at_once, layout, axes)

    def step(k: Array, blocks: Array, x: Array) -> Array:
        return apply_groups(x, blocks, (count - 1 - k) * at_once)

    x = _interleaved(z, length, sweeps.dtype, layout, axes)
    x = over_fetched("back through the sweeps", count, fetch, step, x, layout.parts)
    return _separated(x, z.block(layout), layout.size)


def _interleaved(
    z: SplitVectors, length: int, dtype: jnp.dtype, layout: Layout, axes: Axes
) -> Array:
    """This device's block of Z, in the layout that `apply_groups` works on."""
    lanes = constants().lanes[dtype.itemsize // 8]
    count = ceil_div(z.block(layout), lanes)
    at_once = ceil_div(count, _STRIPS)

    def step(first: Array, _: Array, x: Array) -> Array:
        vectors = z.fetch(first * lanes, at_once * lanes, layout, axes).astype(dtype)
        strip = pad_to(vectors, (len(vectors), length)).reshape(at_once, lanes, length)
        return with_window(x, (first, 0), strip.mT.reshape(at_once, -1))

    # With three axes, XLA would keep the strips' order in memory, and transpose a copy of it all.
    zeros = zeros_after((count, length * lanes), z.z[0, 0].astype(dtype))
    return over_strips(count, at_once, step, zeros).reshape(count, length, lanes)


def _separated(x: Array, count: int, size: int) -> Array:
    """Undoes `_interleaved`. On GPUs, a transposition and then a slice would take two copies."""
    lanes = x.shape[-1]
    whole, rest = divmod(count, lanes)
    at_once, flat = ceil_div(whole, _STRIPS), x.reshape(len(x), -1)

    def step(first: Array, _: Array, vectors: Array) -> Array:
        strip = window(flat, (first, 0), (at_once, size * lanes)).reshape(at_once, size, lanes)
        return with_window(vectors, (first * lanes, 0), strip.mT.reshape(-1, size))

    vectors = over_strips(whole, at_once, step, zeros_after((count, size), x))
    return with_window(vectors, (whole * lanes, 0), x[-1, :size, :rest].T) if rest else vectors


def apply_band_reflectors(x: Array, panels: Panels) -> Array:
    """Q1 X, for this device's block of vectors."""
    b, packed = panels.band_width, flatten(panels.reflectors)
    layout = packed.columns
    width = max(b, min(constants().reflectors_at_once, layout.block // 4))
    count = max(0, ceil_div(layout.size - b, width))

    def fetch(k: Array) -> Array:
        return fetch_columns(packed, (count - 1 - k) * width, width)

    def step(k: Array, columns: Array, x: Array) -> Array:
        first = (count - 1 - k) * width
        v = unpack(columns, first + b)
        tau = jnp.take(panels.tau, first + indices(width), mode="fill", fill_value=0)
        below = Window(x)[first + b :, :]
        return apply_reflectors(below, Window(v)[first + b : layout.size, :], tau)

    return over_fetched("back through the panels", count, fetch, step, x, layout.parts)
