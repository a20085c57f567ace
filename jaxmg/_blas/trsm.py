"""Solves with a triangle of a distributed matrix, a tile of unknowns at a time."""

import jax.numpy as jnp
from jax import Array

from jaxmg._core.collectives import broadcast, position, psum
from jaxmg._core.integers import ceil_div
from jaxmg._core.loops import count_up
from jaxmg._core.numerics import adjoint
from jaxmg._core.progress import stage
from jaxmg._core.slicing import Offset, window, with_window
from jaxmg._core.types import Pair
from jaxmg._core.workarounds.schedule import together
from jaxmg._kernels.dense import Triangle
from jaxmg._kernels.factorize import substitute
from jaxmg._kernels.products import add_product
from jaxmg._kernels.window import Window
from jaxmg._matrix import Dimension, DistMatrix, panels


def trsm(t: DistMatrix, x: DistMatrix, triangle: Triangle) -> DistMatrix:
    """op(T)^-1 X. The tiles of T come to X."""

    def step(start: Array, tile: Window, x: DistMatrix) -> DistMatrix:
        return x.of(solve_tile(Window(x.local), tile, start, triangle, t.rows))

    part: panels.Part = "lower" if triangle.lower else "upper"
    return panels.over_fetched_tiles("triangular solve", t, step, x, triangle.goes_forward, part)


@stage("substitution")
def trsv(t: DistMatrix, vectors: Array, triangle: Triangle) -> Array:
    """op(T)^-1 x for a few replicated vectors. T stays, and a tile's worth of each moves in a step.

    A column of T contributes to many unknowns, so the devices of a grid row keep partial sums of
    x, and add up those that the owner is about to need. In the adjoint a column gives one unknown,
    so they keep equal copies, and the owner broadcasts what it found.
    """
    rows, own_row, tiles = t.rows, t.grid.own_row, ceil_div(t.rows.size, t.rows.tile)
    x = rows.part_of(vectors)

    def start_of(k: Offset) -> Array:
        return jnp.int32(k if triangle.goes_forward else tiles - 1 - k) * rows.tile

    def place_of(start: Array) -> Array:
        """The local offset of a tile's unknowns. That of a ragged tile is lowered to fit."""
        return jnp.minimum(rows.before(start), x.shape[1] - rows.tile)

    def part_at(start: Array, x: Array) -> Array:
        return window(x, (0, place_of(start)), (len(x), rows.tile))

    def with_total(start: Array, total: Array, x: Array) -> Array:
        return with_window(x, (0, place_of(start)), jnp.where(t.columns.owns(start), total, 0))

    def solved(start: Array, x: Array, reach: slice = slice(None)) -> Array:
        panel = t[reach, start : start + rows.tile]
        return solve_tile(Window(x)[reach, :], panel, start, triangle, rows)

    def solve_and_broadcast(k: Array, x: Array) -> Array:
        start = start_of(k)
        x = solved(start, x)
        found = broadcast(part_at(start, x), t.columns.owner(start), own_row)
        return with_window(x, (0, place_of(start)), found)

    def add_up(k: Array, x: Array) -> Array:
        start = start_of(k)
        return solved(start, with_total(start, psum(part_at(start, x), own_row), x))

    def add_up_ahead(k: Array, carried: Pair) -> Pair:
        """The next tile's sums travel while the owner of this one updates the unknowns beyond."""
        start, following = start_of(k), start_of(jnp.minimum(k + 1, tiles - 1))
        if triangle.lower:
            near, far = slice(following + rows.tile), slice(following + rows.tile, None)
        else:
            near, far = slice(following, None), slice(following)
        total, x = carried
        x = solved(start, with_total(start, total, x), near)
        sums, found, x = together(part_at(following, x), part_at(start, x), x)
        unknowns = Window(found)[start - place_of(start) :, :]
        x = add_product(Window(x)[far, :], t[far, start : start + rows.tile], unknowns, sign=-1)
        return together(psum(sums, own_row), x)

    if triangle.adjoint:
        return rows.whole(count_up(tiles, solve_and_broadcast, x))
    own = jnp.where(position(own_row) == 0, x, 0)
    if rows.parts == 1 and panels.sends_ahead(t.grid.columns):
        _, own = count_up(tiles, add_up_ahead, (part_at(start_of(0), x), own))
    else:
        own = count_up(tiles, add_up, own)
    return rows.whole(psum(own, own_row))


def solve_tile(
    x: Window, panel: Window, start: Array, triangle: Triangle, rows: Dimension
) -> Array:
    """Finds the unknowns of the tile at ``start``, from the columns of T there.

    Those are a triangle D, and a rectangle R below it, or above it in an upper T.
    """
    end, how = start + rows.tile, triangle._asdict()
    if rows.parts == 1:
        both = slice(start, None) if triangle.lower else slice(end)
        return substitute(x[both, :], panel[both, :], width=rows.tile, **how)
    d, r = rows.span(start, end), rows.span(end) if triangle.lower else rows.span(None, start)

    def with_d_solved(array: Array) -> Array:
        return substitute(x.of(array)[d, :], panel[d, :], width=rows.tile, **how)

    def in_d(array: Array) -> Window:
        """The window of D, in an array that has a row for each unknown of the tile."""
        return x.of(array)[0 : panel.clipped().cols, :]

    if triangle.adjoint:
        # x_D <- D^-H (x_D - R^H x_R)
        zeros = jnp.zeros((len(x.array), rows.tile), x.array.dtype)
        sums = add_product(in_d(zeros), panel[r, :], x[r, :], sign=-1, adjoint_left=True)
        return with_d_solved(x[d, :].clipped().write(0, -x.left, psum(sums, rows.among), add=True))

    # x_D <- D^-1 x_D
    solved = with_d_solved(x.array)

    def send(first: Array, count: int) -> Array:
        piece = window(solved, (first, rows.to_local(start)), (count, rows.tile))
        return broadcast(piece, rows.owner(start), rows.among)

    # x_R <- x_R - R x_D
    found = in_d(panels.across_columns(send, x, rows.tile))
    return add_product(x.of(solved)[r, :], panel[r, :], found, sign=-1)


def solve_below_diagonal(a: DistMatrix, start: Array) -> DistMatrix:
    """A21 <- A21 L11^-H in the tile of columns at ``start``, whose diagonal block holds L11."""
    rows, tile = a.rows, panels.own_tile(a, start)
    below = rows.span(start + rows.tile, jnp.where(a.columns.owns(start), rows.size, 0))
    return panels.with_own_tile(
        a, start, solve_on_right(tile, below, panels.fetch_corner(tile, start, rows))
    )


def solve_on_right(panel: Array, rows: slice, lower: Array) -> Array:
    """X <- X L^-H in some rows of a panel, for an L that this device has whole."""
    how = Triangle(lower=True)._asdict()
    transposed = Window(adjoint(panel))[:, rows]
    return adjoint(substitute(transposed, Window(lower), width=len(lower), **how))
