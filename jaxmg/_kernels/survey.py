"""The passes over the input and over a factor that screening and verification rest on."""

import jax
import jax.numpy as jnp

from jaxmg._core.numerics import abs_squared, largest_part, matmul, normalizer, real_type
from jaxmg._core.strips import (
    BLOCKS_PER_SIDE,
    indices,
    over_strips,
    pad_to,
    strip_width,
    window,
    with_window,
)
from jaxmg._kernels.dispatch import Spec, kernel, like


@kernel(results=lambda rows, p, q: [*[Spec((), real_type(rows))] * 3, like(q), like(p)])
def survey_rows(rows: jax.Array, p: jax.Array, q: jax.Array) -> tuple[jax.Array, ...]:
    """A scale and, of M = scale * rows, two sums over the entries and the rows M p and q^T M.

    The sums are of |m|^2 and of |Re m| + |Im m|. The probes, and the products, may be longer
    than M needs.
    """
    count, size = rows.shape
    height = strip_width(count)

    def strip_at(start: jax.Array) -> jax.Array:
        return window(rows, (start, 0), (height, size))

    def find_largest(start: jax.Array, _: jax.Array, largest: jax.Array) -> jax.Array:
        return jnp.maximum(largest, largest_part(strip_at(start)).max())

    zero = jnp.zeros((), real_type(rows))
    scale = normalizer(over_strips(count, height, find_largest, zero))

    def add(start: jax.Array, fresh: jax.Array, sums: tuple) -> tuple:
        squares, parts, right, left = sums
        strip, here = jnp.where(fresh[:, None], strip_at(start) * scale, 0), (0, start)
        product = window(right, here, (len(p), height)) + matmul(p[:, :size], strip.T)
        left += pad_to(matmul(window(q, here, (len(p), height)), strip), p.shape)
        squares += abs_squared(strip).sum()
        parts += (jnp.abs(strip.real) + jnp.abs(strip.imag)).sum()
        return squares, parts, with_window(right, here, product), left

    zeros = zero, zero, jnp.zeros_like(q), jnp.zeros_like(p)
    return scale, *over_strips(count, height, add, zeros)


@kernel(results=lambda rows, lengths, scale: [like(scale)])
def longest_head(rows: jax.Array, lengths: jax.Array, scale: jax.Array) -> jax.Array:
    """The largest squared norm of ``scale * rows[i, :lengths[i]]``. A NaN counts as infinite."""
    count, size = rows.shape
    height = strip_width(count, BLOCKS_PER_SIDE)

    def include(start: jax.Array, _: jax.Array, longest: jax.Array) -> jax.Array:
        counts = indices(size) < window(lengths, (start,), (height,))[:, None]
        squares = abs_squared(window(rows, (start, 0), (height, size)) * scale)
        sums = jnp.where(counts, squares, 0).sum(1)
        return jnp.maximum(longest, jnp.where(jnp.isnan(sums), jnp.inf, sums).max())

    return over_strips(count, height, include, jnp.zeros_like(scale))
