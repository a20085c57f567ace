"""Solves with a triangle of a factor in the cyclic layout, and the inverse that they give."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxmg._algorithms.panels import own_columns
from jaxmg._core.collectives import Axes, broadcast, position, psum
from jaxmg._core.integers import ceil_div
from jaxmg._core.strips import count_up, indices, window, with_window
from jaxmg._kernels import factorize
from jaxmg._kernels.dense import Triangle
from jaxmg._kernels.products import update_staircase
from jaxmg._kernels.window import Staircase, Window
from jaxmg._matrix.layout import Layout
from jaxmg._matrix.redistribute import cyclic_indices


def substitute(
    factor: jax.Array,
    x: jax.Array,
    triangle: Triangle,
    replicated: bool,
    layout: Layout,
    axes: Axes,
) -> jax.Array:
    """Solves for each row of ``x``. Unless they are ``replicated``, each device has its own."""
    if replicated:
        return _at_the_factor(factor, x, triangle, layout, axes)
    return _at_the_vectors(factor, x, lambda _: len(x), triangle, layout, axes)


def potri(factor: jax.Array, layout: Layout, axes: Axes) -> jax.Array:
    """The lower triangle of Z Z^H for Z = L^-H, in the cyclic layout.

    Two solves would be as fast, but half of their result, mirrored, has a large residual.
    """
    own, size = cyclic_indices(layout, axes), layout.size

    # Column j of Z is zero below row j. Its columns are stored last to first, so that those that a
    # tile of L reaches come first.
    def reached(start: jax.Array) -> jax.Array:
        return layout.capacity - layout.count_below(position(axes), start)

    identity = (own[::-1, None] == indices(size)).astype(factor.dtype)
    z = _at_the_vectors(factor, identity, reached, Triangle(True, adjoint=True), layout, axes)

    def add_tile(k: jax.Array, x: jax.Array) -> jax.Array:
        start = k * layout.tile
        row = layout.capacity - layout.tile - layout.to_local(start)
        panel = broadcast(window(z, (row, 0), (layout.tile, size)), layout.owner(start), axes)
        # X <- X + Z Z^H, for columns of Z that are zero from row `end` on.
        end, z_part = start + layout.tile, Window(panel)
        corner = Staircase(own_columns(x, 0, end, layout, axes)[:end, :], own)
        return update_staircase(corner, z_part[:end, :], z_part, own, width=layout.tile, sign=1)

    return count_up(ceil_div(size, layout.tile), add_tile, jnp.zeros_like(z))


def _over_tiles(step: Callable, x: jax.Array, triangle: Triangle, layout: Layout) -> jax.Array:
    """Folds ``step(start, x)`` over the tiles, in the order in which their unknowns are found."""
    tiles, forward = ceil_div(layout.size, layout.tile), triangle.lower != triangle.adjoint
    return count_up(tiles, lambda k, x: step((k if forward else tiles - 1 - k) * layout.tile, x), x)


def _substitute(
    x: Window, columns: Window, start: jax.Array, triangle: Triangle, layout: Layout
) -> jax.Array:
    """Finds the unknowns of the tile at ``start``, from the factor's columns there."""
    rows = slice(start, None) if triangle.lower else slice(start + layout.tile)
    return factorize.substitute(
        x[rows, :], columns[rows, :], width=layout.tile, **triangle._asdict()
    )


def _at_the_vectors(
    factor: jax.Array, x: jax.Array, count: Callable, triangle: Triangle, layout: Layout, axes: Axes
) -> jax.Array:
    """Each tile goes to all devices, which apply it to their first ``count(start)`` vectors."""

    def step(start: jax.Array, x: jax.Array) -> jax.Array:
        tile = window(factor, (layout.to_local(start), 0), (layout.tile, layout.size))
        tile = broadcast(tile, layout.owner(start), axes)
        columns = Window(tile)[:, : layout.size - start]
        return _substitute(Window(x)[:, : count(start)], columns, start, triangle, layout)

    return _over_tiles(step, x, triangle, layout)


def _at_the_factor(
    factor: jax.Array, x: jax.Array, triangle: Triangle, layout: Layout, axes: Axes
) -> jax.Array:
    """Each tile stays with its owner; only a tile's worth of each vector moves in a step.

    A column of the factor contributes to many unknowns, so the devices keep partial sums of x,
    and add up those that the owner is about to need. In the adjoint it is a row that gives one
    unknown, so x stays replicated and the owner announces what it found.
    """

    def step(start: jax.Array, x: jax.Array) -> jax.Array:
        owner = layout.owner(start)
        is_owner = owner == position(axes)
        corner, shape = (0, jnp.minimum(start, layout.size - layout.tile)), (len(x), layout.tile)
        if not triangle.adjoint:
            total = psum(window(x, corner, shape), axes)
            x = with_window(x, corner, jnp.where(is_owner, total, 0))
        columns = own_columns(factor, start, start + layout.tile, layout, axes)
        x = _substitute(Window(x), columns, start, triangle, layout)
        if triangle.adjoint:
            x = with_window(x, corner, broadcast(window(x, corner, shape), owner, axes))
        return x

    if triangle.adjoint:
        return _over_tiles(step, x, triangle, layout)
    return psum(_over_tiles(step, jnp.where(position(axes) == 0, x, 0), triangle, layout), axes)
