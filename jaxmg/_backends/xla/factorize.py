"""Right-looking Cholesky and LU factorisations, a tile of columns at a time.

The owner of a tile factors it, pivoting over whole columns, and sends it to all. Each device
then updates its own columns.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxmg._backends.xla.kernels.cholesky import cholesky_panel, cholesky_update
from jaxmg._backends.xla.kernels.lu import lu_panel, lu_update
from jaxmg._collectives import Axes, position, psum
from jaxmg._layout import Layout, round_up
from jaxmg._redistribute import cyclic_indices, to_cyclic
from jaxmg._strips import blank, indices, with_window
from jaxmg._varying import while_loop


def potrf(columns: jax.Array, layout: Layout, axes: Axes) -> tuple[jax.Array, jax.Array]:
    """A = L L^H, and the order of the first minor that is not positive definite, or 0."""
    own, size, tile = cyclic_indices(layout, axes), jnp.int32(layout.size), layout.tile

    def step(start: jax.Array, is_owner: jax.Array, state: tuple) -> tuple[tuple, jax.Array]:
        a, previous = state
        # A22 <- A22 - L21 L21^H, for the previous tile. The owner of this one looks ahead: it puts
        # off its last columns, so that the others need not wait for it.
        first = jnp.where(start == 0, size, start)
        stop = jnp.where(is_owner, jnp.maximum(_put_off_from(start, layout), first), size)
        a = cholesky_update(a, previous, own, first, stop)
        # A11 = L11 L11^H and L21 = A21 L11^-H
        a, *sent = cholesky_panel(a, layout.to_local(start), start, is_owner, tile=tile)
        panel, info = psum(sent, axes)
        a = cholesky_update(a, previous, own, jnp.where(info == 0, stop, size), size)
        return (a, panel), info

    a = to_cyclic(columns, layout, axes)
    (a, _), info = _until_failure(step, (a, blank((tile, layout.size), a)), layout, axes)
    return a, info


def _put_off_from(start: jax.Array, layout: Layout) -> jax.Array:
    """The column from which one device's update takes half as long as the panel at ``start``.

    It has m^2 / (2 parts) entries in the last m columns. A panel costs as much as updating
    1.5 times its own entries.
    """
    height = layout.size - start
    m = jnp.sqrt(1.5 * layout.parts * layout.tile * height.astype(jnp.float32)).astype(jnp.int32)
    return start + jnp.maximum(height - m, layout.tile)


def getrf(columns: jax.Array, layout: Layout, axes: Axes) -> tuple[jax.Array, jax.Array, jax.Array]:
    """P A = L U, the row swaps that make P, and the position of the first zero pivot, or 0."""
    own = cyclic_indices(layout, axes)

    def step(start: jax.Array, is_owner: jax.Array, state: tuple) -> tuple[tuple, jax.Array]:
        a, pivots = state
        # P [A11; A21] = [L11; L21] U11
        a, *sent = lu_panel(a, layout.to_local(start), start, is_owner, tile=layout.tile)
        panel, swaps, info = psum(sent, axes)
        # Swap the rows of all other columns. U12 = L11^-1 A12 and A22 <- A22 - L21 U12.
        return (lu_update(a, panel, swaps, own, start), with_window(pivots, (start,), swaps)), info

    state = to_cyclic(columns, layout, axes), indices(round_up(layout.size, layout.tile))
    (a, pivots), info = _until_failure(step, state, layout, axes)
    return a, pivots[: layout.size], info


def _until_failure(step: Callable, state: Any, layout: Layout, axes: Axes) -> tuple[Any, jax.Array]:
    """Folds ``step(start, is_owner, state) -> state, info`` over the tiles.

    ``info`` counts within the tile. All devices have the same, so they leave the loop together.
    """

    def advance(loop: tuple) -> tuple:
        start, state, _ = loop
        state, info = step(start, layout.owner(start) == position(axes), state)
        return start + layout.tile, state, jnp.where(info > 0, start + info, 0)

    def unfinished(loop: tuple) -> jax.Array:
        start, _, info = loop
        return (start < layout.size) & (info == 0)

    return while_loop(unfinished, advance, (jnp.int32(0), state, jnp.int32(0)))[1:]
