"""The passes over an input, a factor or a result that screening and verification rest on."""

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxmg._core.loops import BLOCKS_PER_SIDE, over_strips, rarely, strip_width
from jaxmg._core.numerics import abs_squared, largest_part, matmul, normalizer, real_type
from jaxmg._core.probes import PROBES, probed_norm, probes
from jaxmg._core.slicing import indices, pad_to, window, with_window
from jaxmg._core.types import ArrayTuple
from jaxmg._kernels.dispatch import Spec, kernel, like

# ||A - A^H|| / ||A|| in the Frobenius norm. Products in TF32 or bfloat16 stay below it.
MAX_ASYMMETRY = 1e-2
_MOST_AT_ONCE = 64  # vectors; more go in strips, to spare a copy


def strip_height(vectors: Array) -> int:
    return strip_width(len(vectors)) if len(vectors) > _MOST_AT_ONCE else len(vectors)


def probes_of_type(
    dtype: DTypeLike, size: int, count: int = PROBES, first: Array | int = 0
) -> Array:
    """`probes` as a kernel. XLA would otherwise compile a copy of them into each use."""
    return probe_rows(jnp.zeros((), dtype), first, shape=(count, size))


@kernel(results=lambda kind, _, shape: [Spec(shape, kind.dtype)])
def probe_rows(kind: Array, first: Array | int, *, shape: tuple[int, int]) -> Array:
    """``kind`` only carries the type."""
    return probes(shape[1], shape[0], first).astype(kind.dtype)


@kernel(results=lambda rows, p, q: [*[Spec((), real_type(rows))] * 3, like(q), like(p)])
def survey_rows(rows: Array, p: Array, q: Array) -> ArrayTuple:
    """A scale and, of M = scale * rows, two sums over the entries and the rows M p and q^T M.

    The sums are of |m|^2 and of |Re m| + |Im m|. The probes, and the products, may be longer
    than M needs.
    """
    count, size = rows.shape
    height = strip_width(count)

    def strip_at(start: Array) -> Array:
        return window(rows, (start, 0), (height, size))

    def find_largest(start: Array, _: Array, largest: Array) -> Array:
        return jnp.maximum(largest, largest_part(strip_at(start)).max())

    zero = jnp.zeros((), real_type(rows))
    scale = normalizer(over_strips(count, height, find_largest, zero))

    def add(start: Array, fresh: Array, sums: ArrayTuple) -> ArrayTuple:
        squares, parts, right, left = sums
        strip, here = jnp.where(fresh[:, None], strip_at(start) * scale, 0), (0, start)
        product = window(right, here, (len(p), height)) + matmul(p[:, :size], strip.T)
        left += pad_to(matmul(window(q, here, (len(p), height)), strip), p.shape)
        squares += abs_squared(strip).sum()
        parts += (jnp.abs(strip.real) + jnp.abs(strip.imag)).sum()
        return squares, parts, with_window(right, here, product), left

    zeros: ArrayTuple = zero, zero, jnp.zeros_like(q), jnp.zeros_like(p)
    return scale, *over_strips(count, height, add, zeros)


@kernel(
    results=lambda v, u: [*[Spec((len(v), 1), real_type(v))] * 3, Spec((len(v), len(u)), v.dtype)],
    batches_in_lax=True,
)
def survey_vectors(v: Array, u: Array) -> ArrayTuple:
    """A scale for each row of v and, of the scaled row x, ||x||, ||x||_1 and the products u x."""
    (count, size), height = v.shape, strip_height(v)

    def add(start: Array, _: Array, sums: ArrayTuple) -> ArrayTuple:
        strip = window(v, (start, 0), (height, size))
        scale = normalizer(largest_part(strip).max(1, keepdims=True))
        strip *= scale
        squares, one_norm = (f(strip).sum(1, keepdims=True) for f in (abs_squared, jnp.abs))
        found = scale, jnp.sqrt(squares), one_norm, matmul(strip, u.T)
        return tuple(with_window(a, (start, 0), b) for a, b in zip(sums, found, strict=True))

    zeros = jnp.zeros((count, 1), real_type(v))
    return over_strips(count, height, add, (*[zeros] * 3, jnp.zeros((count, len(u)), u.dtype)))


@kernel(results=lambda right, _: [Spec((), real_type(right))] * 2 + [Spec((), bool)])
def compare_sides(right: Array, left: Array) -> ArrayTuple:
    """Estimates ||M - M^H|| from the rows M p and p^T M.

    It also estimates the norm of the rows whose asymmetry is large beside M p, and says if any is.
    """
    right, left = right[:PROBES], left[:PROBES].conj()
    gaps = largest_part(right - left)
    is_gross = gaps.sum(0) > MAX_ASYMMETRY * largest_part(right).sum(0)
    return probed_norm(right - left), probed_norm(jnp.where(is_gross, gaps, 0)), is_gross.any()


@kernel(results=lambda rows, scale, *_: [Spec((3,), scale.dtype)])
def survey_triangles(rows: Array, scale: Array, first: Array, count: Array) -> Array:
    """The non-zero entries below and above the diagonal, and the sum of their scaled squares.

    It reads ``count`` rows, and ``count`` is usually 0. The first is row ``first`` of the matrix.
    """
    height, size = strip_width(len(rows)), rows.shape[1]

    def add(start: Array, fresh: Array, sums: Array) -> Array:
        past = indices(size) - (first + start + indices(height))[:, None]
        strip = jnp.where(fresh[:, None] & (past != 0), window(rows, (start, 0), past.shape), 0)
        terms = (strip != 0) & (past < 0), (strip != 0) & (past > 0), abs_squared(strip * scale)
        return sums + jnp.stack(terms).sum((1, 2))

    with rarely():
        return over_strips(len(rows), height, add, jnp.zeros(3, scale.dtype), end=count)


@kernel(results=lambda rows, lengths, scale: [like(scale)])
def longest_head(rows: Array, lengths: Array, scale: Array) -> Array:
    """The largest squared norm of ``scale * rows[i, :lengths[i]]``. A NaN counts as infinite."""
    count, size = rows.shape
    height = strip_width(count, BLOCKS_PER_SIDE)

    def include(start: Array, _: Array, longest: Array) -> Array:
        counts = indices(size) < window(lengths, (start,), (height,))[:, None]
        squares = abs_squared(window(rows, (start, 0), (height, size)) * scale)
        sums = jnp.where(counts, squares, 0).sum(1)
        return jnp.maximum(longest, jnp.where(jnp.isnan(sums), jnp.inf, sums).max())

    return over_strips(count, height, include, jnp.zeros_like(scale))
