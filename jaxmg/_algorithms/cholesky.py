"""The right-looking Cholesky factorisation, a tile of columns at a time."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxmg._algorithms.elimination import Progress, eliminate, first_put_off
from jaxmg._algorithms.panels import own_columns, send_panel, sent_panel
from jaxmg._core.collectives import Axes, psum
from jaxmg._kernels.factorize import cholesky_panel
from jaxmg._kernels.forms import constants
from jaxmg._kernels.products import update_staircase
from jaxmg._kernels.window import Staircase
from jaxmg._matrix.layout import Layout
from jaxmg._matrix.redistribute import cyclic_indices, to_cyclic


def potrf(columns: jax.Array, layout: Layout, axes: Axes) -> tuple[jax.Array, jax.Array]:
    """A = L L^H, and the order of the first minor that is not positive definite, or 0."""
    own, size, tile = cyclic_indices(layout, axes), layout.size, layout.tile

    def update(a: jax.Array, panels: jax.Array, start: Any, first: Any, stop: Any) -> jax.Array:
        """A22 <- A22 - L21 L21^H for the panel at ``start``, in the columns first:stop."""
        panel, end = sent_panel(panels, start), start + tile
        a22 = Staircase(own_columns(a, first, stop, layout, axes)[end:, :], own)
        return update_staircase(a22, panel[end:, :], panel, own, width=tile, sign=-1)

    def advance(state: Progress) -> Progress:
        start, end = state.start, state.start + tile
        # [A11; A21] = [L11; L21] L11^H
        panel = own_columns(state.a, start, end, layout, axes)[start:, :]
        a, info = cholesky_panel(panel, width=tile)
        info, panels = psum(info, axes), send_panel(a, state.panels, start, layout, axes)
        a = update(a, panels, start - tile, state.put_off, size)

        # A device has m^2 / (2 parts) entries in the last m columns of a triangle.
        entries = constants().cholesky_panel_cost * tile * (size - end).astype(jnp.float32)
        put_off = first_put_off(
            jnp.sqrt(layout.parts * entries).astype(jnp.int32), end, layout, axes
        )
        a = update(a, panels, start, end, put_off)
        return Progress(end, a, panels, (), put_off, jnp.where(info > 0, start + info, 0))

    done = eliminate(advance, to_cyclic(columns, layout, axes, triangle=True), (), layout)
    return done.a, done.info
