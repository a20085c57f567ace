"""The two halves of a step of the Cholesky factorisation, and a step of the inverse."""

import jax
import jax.numpy as jnp
from jax import lax

from jaxmg._backends.xla.kernels.hermitian import subtract_from_triangle
from jaxmg._backends.xla.panels import sent_panel
from jaxmg._dense import cholesky
from jaxmg._dispatch import kernel
from jaxmg._strips import indices, window, with_window
from jaxmg._varying import cond


@kernel(in_place=(0,))
def cholesky_panel(
    a: jax.Array, row: jax.Array, start: jax.Array, is_owner: jax.Array, *, tile: int
) -> tuple[jax.Array, jax.Array]:
    """A11 = L11 L11^H and L21 = A21 L11^-H, for the tile at ``start`` and ``row`` of ``a``.

    Only the tile's owner works. It also returns the failing minor within the tile; the others 0.
    """
    size, index = a.shape[1], start + indices(tile)

    def factor(columns: jax.Array) -> tuple[jax.Array, jax.Array]:
        corner = columns.take(index, axis=1, mode="fill", fill_value=0)
        real, below = (index < size)[:, None], indices(size) >= start + tile
        lower, info = cholesky(jnp.where(real, corner, jnp.eye(tile, dtype=a.dtype)).T)
        panel = lax.linalg.triangular_solve(lower.conj(), columns, left_side=True, lower=True)
        panel = jnp.where(below, panel, 0)
        return panel.at[:, index].set(jnp.where(real, lower.T, 0), mode="drop"), info

    def skip(columns: jax.Array) -> tuple[jax.Array, jax.Array]:
        return columns, jnp.int32(0)

    columns, info = cond(is_owner, factor, skip, window(a, (row, 0), (tile, size)))
    return with_window(a, (row, 0), columns), info


@kernel(in_place=(0,))
def cholesky_update(
    a: jax.Array,
    panels: jax.Array,
    columns: jax.Array,
    start: jax.Array,
    first: jax.Array,
    stop: jax.Array,
) -> jax.Array:
    """A22 <- A22 - L21 L21^H for the panel at ``start``, in the columns first:stop of A."""
    panel = sent_panel(panels, start)
    first = jnp.maximum(first, start + len(panel))
    return subtract_from_triangle(a, panel, panel, columns, first, stop)


@kernel(in_place=(0,))
def add_outer_product(
    a: jax.Array, panel: jax.Array, columns: jax.Array, end: jax.Array
) -> jax.Array:
    """A <- A + Z Z^H on the lower triangle, for columns Z that are zero from row ``end`` on."""
    return subtract_from_triangle(a, -panel, panel, columns, jnp.int32(0), end, end)
