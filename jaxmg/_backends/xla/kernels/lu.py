"""The two halves of a step of the LU factorisation."""

import jax
import jax.numpy as jnp
from jax import lax

from jaxmg._backends.xla.panels import sent_panel
from jaxmg._dense import Triangle, first_zero
from jaxmg._dispatch import kernel
from jaxmg._numerics import matmul
from jaxmg._strips import BLOCKS_PER_SIDE, indices, over_strips, strip_width, window, with_window
from jaxmg._varying import cond


@kernel(in_place=(0,))
def lu_panel(
    a: jax.Array, row: jax.Array, start: jax.Array, is_owner: jax.Array, *, tile: int
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """P [A11; A21] = [L11; L21] U11, for the tile at ``start`` and ``row`` of ``a``.

    Only the tile's owner works. It also returns the first zero pivot within the tile, and the row
    that each of the tile's rows was swapped with; the others return zeros.
    """
    size, index = a.shape[1], start + indices(tile)

    def factor(columns: jax.Array) -> tuple[jax.Array, ...]:
        active, real = indices(size) >= start, index < size
        # The zeros that take the place of the finished rows can never be chosen as pivots.
        packed, swaps, _ = lax.linalg.lu(jnp.roll(jnp.where(active, columns, 0), -start, 1).T)
        panel = jnp.where(active & real[:, None], jnp.roll(packed.T, start, 1), 0)
        swaps = jnp.where(real & (start + swaps < size), start + swaps, index)
        info = first_zero(jnp.where(real, jnp.diag(packed), 1))
        return jnp.where(active, panel, columns), info, swaps

    def skip(columns: jax.Array) -> tuple[jax.Array, ...]:
        return columns, jnp.int32(0), jnp.zeros_like(index)

    columns, info, swaps = cond(is_owner, factor, skip, window(a, (row, 0), (tile, size)))
    return with_window(a, (row, 0), columns), info, swaps


@kernel(in_place=(0,))
def lu_update(
    a: jax.Array,
    panels: jax.Array,
    columns: jax.Array,
    start: jax.Array,
    first: jax.Array,
    stop: jax.Array,
    pivots: jax.Array,
) -> jax.Array:
    """Applies the panel at ``start`` to the columns first:stop of A.

    All outside the panel get its row swaps. Past it, U12 = L11^-1 A12 and A22 <- A22 - L21 U12.
    """
    panel = sent_panel(panels, start)
    swaps, end = window(pivots, (start,), (len(panel),)), start + len(panel)
    wanted = (columns >= first) & (columns < stop)
    rows = [(columns < bound).sum(dtype=jnp.int32) for bound in (jnp.maximum(first, end), stop)]

    def apply(a: jax.Array) -> jax.Array:
        a = _swap_rows(a, swaps, start, wanted & ((columns < start) | (columns >= end)))
        return _eliminate(a, panel, start, *rows)

    # This also makes the swaps wait for the panel, or XLA would copy a while that is being sent.
    return cond(first < stop, apply, lambda a: a, a)


def _swap_rows(a: jax.Array, swaps: jax.Array, start: jax.Array, wanted: jax.Array) -> jax.Array:
    """Swaps row start + i with row swaps[i], in turn, in the wanted columns."""
    touched = jnp.concatenate([start + indices(len(swaps)), swaps])
    permutation = lax.linalg.lu_pivots_to_permutation(swaps - start, a.shape[1])
    source = start + permutation[touched - start]
    before, after = (a.take(rows, axis=1, mode="clip") for rows in (touched, source))
    return a.at[:, touched].set(jnp.where(wanted[:, None], after, before), mode="drop")


def _eliminate(
    a: jax.Array, panel: jax.Array, start: jax.Array, begin: jax.Array, end: jax.Array
) -> jax.Array:
    """Eliminates the panel from the columns that are kept in a[begin:end]."""
    (count, size), tile = a.shape, len(panel)
    height, width = strip_width(count, BLOCKS_PER_SIDE), strip_width(size, BLOCKS_PER_SIDE)
    l11 = window(panel, (0, start), (tile, tile))

    def eliminate(row: jax.Array, fresh_columns: jax.Array, a: jax.Array) -> jax.Array:
        a12, fresh_columns = window(a, (row, start), (height, tile)), fresh_columns[:, None]
        u12 = Triangle(lower=True, unit_diagonal=True).solve(l11, a12)

        def subtract(at: jax.Array, fresh: jax.Array, a: jax.Array) -> jax.Array:
            update = matmul(u12, window(panel, (0, at), (tile, width)))
            block = window(a, (row, at), (height, width))
            return with_window(a, (row, at), block - jnp.where(fresh_columns & fresh, update, 0))

        a = with_window(a, (row, start), jnp.where(fresh_columns, u12, a12))
        return over_strips(size, width, subtract, a, start + tile)

    return over_strips(count, height, eliminate, a, begin, end)
