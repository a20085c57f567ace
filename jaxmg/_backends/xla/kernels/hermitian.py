"""Products with, and updates of, one device's columns of a Hermitian matrix.

Row l of ``a`` is column ``columns[l]`` of the matrix, with ``columns`` ascending. Only the lower
triangle of the trailing matrix A[start:, start:] counts; above its diagonal is scratch.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxmg._dispatch import kernel
from jaxmg._numerics import adjoint, matmul
from jaxmg._strips import BLOCKS_PER_SIDE, indices, over_strips, strip_width, window, with_window


def _block_shape(a: jax.Array) -> tuple[int, int]:
    """Along a column the blocks are finer, since a triangle has only half the length to waste."""
    return strip_width(a.shape[0], BLOCKS_PER_SIDE), strip_width(a.shape[1], 2 * BLOCKS_PER_SIDE)


def _over_triangle(
    a: jax.Array, columns: jax.Array, bounds: tuple, step: Callable, state: jax.Array
) -> jax.Array:
    """Folds ``step(corner, block's columns, fresh mask, state)`` over A[start:end, start:stop]."""
    (count, length), (start, stop, end) = a.shape, bounds
    height, width = _block_shape(a)

    def down(first: jax.Array, fresh_columns: jax.Array, state: jax.Array) -> jax.Array:
        index = window(columns, (first,), (height,))

        def visit(at: jax.Array, fresh: jax.Array, state: jax.Array) -> jax.Array:
            return step((first, at), index, fresh_columns[:, None] & fresh, state)

        return over_strips(length, width, visit, state, jnp.clip(index[0], start, length), end)

    first, last = ((columns < bound).sum(dtype=jnp.int32) for bound in (start, stop))
    return over_strips(count, height, down, state, first, last)


@kernel()
def hermitian_product(
    a: jax.Array, v: jax.Array, columns: jax.Array, start: jax.Array
) -> jax.Array:
    """This device's term of A V = L V + L^H V, where L is the triangle with half its diagonal."""
    shape = _block_shape(a)

    def step(corner: tuple, index: jax.Array, fresh: jax.Array, y: jax.Array) -> jax.Array:
        block = window(a, corner, shape)
        below = corner[1] + indices(shape[1]) - index[:, None]
        lower = jnp.where(fresh & (below >= 0), jnp.where(below == 0, block.real / 2, block), 0)
        rows = ((0, corner[1]), (len(v), shape[1]))
        y = with_window(y, rows[0], window(y, *rows) + matmul(v.take(index, 1, mode="clip"), lower))
        mirrored = matmul(window(v, *rows), adjoint(lower))
        return y.at[:, index].add(mirrored, mode="drop", unique_indices=True)

    return _over_triangle(a, columns, (start, a.shape[1], None), step, jnp.zeros_like(v))


@kernel(in_place=(0,))
def reflect_both_sides(
    a: jax.Array, v: jax.Array, t: jax.Array, y: jax.Array, columns: jax.Array, start: jax.Array
) -> jax.Array:
    """A <- Q^H A Q for Q = I - V T V^H, given Y = A V."""
    # Q^H A Q = A - V W^H - W V^H, where W = Z - V (T^H V^H Z) / 2 and Z = Y T.
    z = matmul(t, y)
    w = z - matmul(matmul(matmul(z, adjoint(v)), adjoint(t)), v) / 2
    left, right = jnp.concatenate([v, w]), jnp.concatenate([w, v])
    return subtract_from_triangle(a, left, right, columns, start, a.shape[1])


def subtract_from_triangle(
    a: jax.Array,
    left: jax.Array,
    right: jax.Array,
    columns: jax.Array,
    start: jax.Array,
    stop: Any,
    end: Any = None,
) -> jax.Array:
    """A <- A - left right^H, on the lower triangle of A[start:end, start:stop]."""
    shape = _block_shape(a)

    def step(corner: tuple, index: jax.Array, fresh: jax.Array, a: jax.Array) -> jax.Array:
        update = matmul(
            adjoint(right.take(index, 1, mode="fill", fill_value=0)),
            window(left, (0, corner[1]), (len(left), shape[1])),
        )
        return with_window(a, corner, window(a, corner, shape) - jnp.where(fresh, update, 0))

    return _over_triangle(a, columns, (start, stop, end), step, a)
