"""One step of a triangular solve."""

import jax
import jax.numpy as jnp

from jaxmg import _numerics
from jaxmg._dense import Triangle
from jaxmg._dispatch import kernel
from jaxmg._numerics import matmul
from jaxmg._strips import BLOCKS_PER_SIDE, indices, over_strips, strip_width, window, with_window

_FEWEST_VECTORS_AT_ONCE = 64


@kernel(in_place=(0,))
def substitute_tile(
    x: jax.Array,
    a: jax.Array,
    row: jax.Array,
    start: jax.Array,
    count: jax.Array,
    *,
    tile: int,
    lower: bool,
    adjoint: bool,
    unit_diagonal: bool,
) -> jax.Array:
    """Finds a tile of unknowns, from ``start``, in the first ``count`` vectors.

    The factor's columns from ``start`` are at ``row`` of ``a``. With D their diagonal block and R
    the rest of the triangle, it does x_D <- D^-1 x_D and x_R <- x_R - R x_D, or, for the adjoint,
    x_D <- D^-H (x_D - R^H x_R).
    """
    vectors, size = x.shape
    height = min(vectors, max(_FEWEST_VECTORS_AT_ONCE, strip_width(vectors, BLOCKS_PER_SIDE)))
    width = strip_width(size, BLOCKS_PER_SIDE)
    rest = (start + tile, size) if lower else (0, start)

    # The window of a ragged last tile begins early. What it takes in too much counts as identity.
    corner = jnp.minimum(start, size - tile)
    real = corner + indices(tile) >= start

    def columns(at: jax.Array, length: int) -> jax.Array:
        return jnp.roll(window(a, (row, at), (tile, length)), start - corner, 0)

    def r_block(at: jax.Array, fresh: jax.Array) -> jax.Array:
        return jnp.where(real[:, None] & fresh, columns(at, width), 0)

    d = jnp.where(real[:, None] & real, columns(corner, tile), jnp.eye(tile, dtype=a.dtype))

    def solve(first: jax.Array, wanted: jax.Array, x: jax.Array) -> jax.Array:
        def gather(at: jax.Array, fresh: jax.Array, x_d: jax.Array) -> jax.Array:
            x_r = window(x, (first, at), (height, width))
            return x_d - matmul(x_r, _numerics.adjoint(r_block(at, fresh)))

        given = window(x, (first, corner), (height, tile))
        x_d = over_strips(size, width, gather, given, *rest) if adjoint else given
        x_d = Triangle(lower, adjoint, unit_diagonal).solve(d, x_d)
        x = with_window(x, (first, corner), jnp.where(wanted[:, None], x_d, given))

        def scatter(at: jax.Array, fresh: jax.Array, x: jax.Array) -> jax.Array:
            update = jnp.where(wanted[:, None], matmul(x_d, r_block(at, fresh)), 0)
            return with_window(x, (first, at), window(x, (first, at), (height, width)) - update)

        return x if adjoint else over_strips(size, width, scatter, x, *rest)

    return over_strips(vectors, height, solve, x, 0, count)
