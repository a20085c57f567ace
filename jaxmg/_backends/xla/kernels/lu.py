"""The two halves of a step of the LU factorisation."""

import jax
import jax.numpy as jnp
from jax import lax

from jaxmg._dense import Triangle, first_zero
from jaxmg._dispatch import kernel
from jaxmg._numerics import matmul
from jaxmg._strips import BLOCKS_PER_SIDE, indices, over_strips, strip_width, window, with_window
from jaxmg._varying import cond


@kernel(in_place=(0,))
def lu_panel(
    a: jax.Array, row: jax.Array, start: jax.Array, is_owner: jax.Array, *, tile: int
) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
    """The owner factors the columns from ``start``, which it keeps from ``row`` of ``a``.

    Also returns those columns from the diagonal block down, the row that each of the tile's rows
    was swapped with, and the first zero pivot within the tile. All are zero on other devices.
    """
    size, index = a.shape[1], start + indices(tile)

    def factor(columns: jax.Array) -> tuple[jax.Array, ...]:
        active, real = indices(size) >= start, index < size
        # The zeros that take the place of the finished rows can never be chosen as pivots.
        packed, swaps, _ = lax.linalg.lu(jnp.roll(jnp.where(active, columns, 0), -start, 1).T)
        panel = jnp.where(active & real[:, None], jnp.roll(packed.T, start, 1), 0)
        swaps = jnp.where(real & (start + swaps < size), start + swaps, index)
        info = first_zero(jnp.where(real, jnp.diag(packed), 1))
        return jnp.where(active, panel, columns), panel, swaps, info

    def skip(columns: jax.Array) -> tuple[jax.Array, ...]:
        return columns, jnp.zeros_like(columns), jnp.zeros_like(index), jnp.int32(0)

    columns, panel, swaps, info = cond(is_owner, factor, skip, window(a, (row, 0), (tile, size)))
    return with_window(a, (row, 0), columns), panel, swaps, info


@kernel(in_place=(0,))
def lu_update(
    a: jax.Array, panel: jax.Array, swaps: jax.Array, columns: jax.Array, start: jax.Array
) -> jax.Array:
    """Swaps the rows of all columns outside the panel, and eliminates it from the later ones."""
    (count, size), tile = a.shape, len(panel)
    end = start + tile
    touched = jnp.concatenate([start + indices(tile), swaps])
    source = start + lax.linalg.lu_pivots_to_permutation(swaps - start, size)[touched - start]
    in_panel = ((columns >= start) & (columns < end))[:, None]
    before, after = (a.take(rows, axis=1, mode="clip") for rows in (touched, source))
    a = a.at[:, touched].set(jnp.where(in_panel, before, after), mode="drop")

    height, width = strip_width(count, BLOCKS_PER_SIDE), strip_width(size, BLOCKS_PER_SIDE)
    l11 = window(panel, (0, start), (tile, tile))

    def eliminate(first: jax.Array, fresh_columns: jax.Array, a: jax.Array) -> jax.Array:
        a12, fresh_columns = window(a, (first, start), (height, tile)), fresh_columns[:, None]
        u12 = Triangle(lower=True, unit_diagonal=True).solve(l11, a12)

        def subtract(at: jax.Array, fresh: jax.Array, a: jax.Array) -> jax.Array:
            update = matmul(u12, window(panel, (0, at), (tile, width)))
            block = window(a, (first, at), (height, width))
            return with_window(a, (first, at), block - jnp.where(fresh_columns & fresh, update, 0))

        a = with_window(a, (first, start), jnp.where(fresh_columns, u12, a12))
        return over_strips(size, width, subtract, a, end)

    first, last = ((columns < bound).sum(dtype=jnp.int32) for bound in (end, size))
    return over_strips(count, height, eliminate, a, first, last)
