"""Products of windows, and of staircases: one device's part of a triangle."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from jaxmg._core.integers import ceil_div, round_up
from jaxmg._core.loops import BLOCKS_PER_SIDE, over_blocks, strip_width
from jaxmg._core.numerics import adjoint, matmul
from jaxmg._core.slicing import Offset, indices, pad_to
from jaxmg._core.types import Pair, State
from jaxmg._kernels.dispatch import kernel, like
from jaxmg._kernels.window import Staircase, Window, is_occupied

_LONGEST_SUM = 1024
_SHORT_SUM = 128  # for a result with no longer side, whose parts take no more room than a factor


@kernel(updates=1, attributes=("sign", "adjoint_left", "adjoint_right"))
def add_product(
    c: Window,
    left: Window,
    right: Window,
    *,
    sign: int = 1,
    adjoint_left: bool = False,
    adjoint_right: bool = False,
) -> Array:
    """C <- C + sign op(left) op(right). An empty factor counts as zero, whatever its shape.

    Each form cuts a long sum into short ones, and adds those up as a tree if C is small.
    """

    def read(factor: Window, is_adjoint: bool, row: Offset, col: Offset, *shape: int) -> Array:
        if is_adjoint:
            return adjoint(factor.read(col, row, *shape[::-1]))
        return factor.read(row, col, *shape)

    most_terms = min(left.array.shape[adjoint_left], right.array.shape[not adjoint_right])
    height, width, depth = _block_sides(*c.array.shape[::-1], most_terms)
    terms = left.rows if adjoint_left else left.cols

    def add_block(row: Array, col: Array, array: Array) -> Array:
        def add(k: Array, total: Array) -> Array:
            return total + matmul_in_short_sums(
                read(right, adjoint_right, k, col, depth, width),
                read(left, adjoint_left, row, k, height, depth),
            )

        zeros = jnp.zeros((width, height), array.dtype)
        is_one_block = depth == most_terms
        total = add(jnp.int32(0), zeros) if is_one_block else over_blocks(terms, depth, add, zeros)
        return c.of(array).write(row, col, total if sign > 0 else -total, add=True)

    def down(col: Array, array: Array) -> Array:
        return over_blocks(c.rows, height, lambda row, array: add_block(row, col, array), array)

    return over_blocks(jnp.where(is_occupied(left), c.cols, 0), width, down, c.array)


@kernel(updates=1)
def transform_rows(x: Window, u: Array) -> Array:
    """X <- U^H X. U is square, and only as many of its rows and columns count as X has rows."""
    width = strip_width(len(x.array), BLOCKS_PER_SIDE)

    def transform(col: Array, array: Array) -> Array:
        old = x.of(array).read(0, col, len(u), width)
        return x.of(array).write(0, col, matmul(old, adjoint(u)))

    return over_blocks(x.cols, width, transform, x.array)


def matmul_in_short_sums(a: Array, b: Array, fewest_parts: int = 1) -> Array:
    """a @ b. A library may add one term at a time, and then rounding errors of one sign add up."""
    is_narrow = max(len(a), b.shape[1]) <= _SHORT_SUM
    parts = max(fewest_parts, ceil_div(len(b), _SHORT_SUM if is_narrow else _LONGEST_SUM))
    if parts <= 1:
        return matmul(a, b)
    terms = round_up(len(b), parts)
    a, b = pad_to(a, (len(a), terms)), pad_to(b, (terms, b.shape[1]))
    a_parts = a.reshape(len(a), parts, -1).swapaxes(0, 1)
    return matmul(a_parts, b.reshape(parts, -1, b.shape[1])).sum(0)


def _block_sides(*sides: int) -> list[int]:
    """The sides of a panel stay whole."""
    longest = max(sides)
    return [x if 4 * x <= longest else strip_width(x, BLOCKS_PER_SIDE) for x in sides]


def subtract_by_strips(c: Window, left: Window, weights: Array) -> Array:
    """C <- C - left weights, in ``lax``."""
    height = strip_width(c.array.shape[1], BLOCKS_PER_SIDE)

    def subtract(row: Array, array: Array) -> Array:
        update = matmul(weights, left.read(row, 0, height, weights.shape[1]))
        return c.of(array).write(row, 0, -update, add=True)

    return over_blocks(jnp.where(c.cols > 0, c.rows, 0), height, subtract, c.array)


def project_by_strips(x: Window, v: Window) -> Array:
    """V^H X, in ``lax``. Short sums keep rounding errors of one sign from adding up."""
    height = strip_width(x.array.shape[1], BLOCKS_PER_SIDE)

    def add(row: Array, total: Array) -> Array:
        x_part, v_part = (each.read(row, 0, height, len(each.array)) for each in (x, v))
        return total + matmul(x_part, adjoint(v_part))

    return over_blocks(x.rows, height, add, jnp.zeros((len(x.array), len(v.array)), x.array.dtype))


@kernel(updates=1, attributes=("sign",))
def update_staircase(
    a: Staircase, left: Window, right: Window, picks: Array, *, width: int, sign: int
) -> Array:
    """A <- A + sign left R^H. The window's entries above the staircase are scratch.

    For column j of the whole array, R has row ``picks[j]`` of ``right``, or zeros if it has none.
    """
    height, count = _block_shape(a)

    def update(row: Array, col: Array, array: Array) -> Array:
        wanted = picks.take(a.window.left + col + indices(count), mode="clip")
        wanted = jnp.where((wanted >= 0) & (wanted < right.rows), right.top + wanted, 2**30)
        rows = right.of(right.array.take(wanted, 1, mode="fill", fill_value=0))[0:count, :]
        picked = rows.read(0, 0, count, width)
        product = matmul(adjoint(picked), left.read(row, 0, height, width))
        return a.window.of(array).write(row, col, product if sign > 0 else -product, add=True)

    return _over_staircase(a, update, a.window.array)


@kernel(results=lambda a, x, y: [like(y.array), like(x.array)])
def multiply_staircase(a: Staircase, x: Window, y: Window) -> Pair:
    """A X in the place of Y and A^H Y in the place of X, each in an array of zeros."""
    (height, count), vectors = _block_shape(a), len(x.array)

    def multiply(row: Array, col: Array, sums: Pair) -> Pair:
        a_x, adjoint_y = sums
        tops = a.tops.take(a.window.left + col + indices(count), mode="clip")
        counts = a.window.top + row + indices(height) >= tops[:, None]
        block = jnp.where(counts, a.window.read(row, col, height, count), 0)
        down = matmul(x.read(col, 0, count, vectors), block)
        across = matmul(y.read(row, 0, height, vectors), adjoint(block))
        a_x = y.of(a_x).write(row, 0, down, add=True)
        return a_x, x.of(adjoint_y).write(col, 0, across, add=True)

    return _over_staircase(a, multiply, (jnp.zeros_like(y.array), jnp.zeros_like(x.array)))


@kernel(updates=1)
def mirror_lower(a: Window) -> Array:
    """Makes a square window Hermitian, from its lower triangle."""
    side = strip_width(min(a.array.shape), BLOCKS_PER_SIDE)

    def mirror(row: Array, col: Array, array: Array) -> Array:
        old, opposite = (a.of(array).read(*at, side, side) for at in ((row, col), (col, row)))
        below = row + indices(side) - (col + indices(side))[:, None]
        return a.of(array).write(row, col, hermitian_entries(below, old, adjoint(opposite)))

    def down(col: Array, array: Array) -> Array:
        return over_blocks(col + 1, side, lambda row, array: mirror(row, col, array), array)

    return over_blocks(a.cols, side, down, a.array)


def hermitian_entries(below: Array, stored: Array, mirrored: Array) -> Array:
    """Entries of a Hermitian matrix, from its ``stored`` lower triangle. ``below`` is i - j."""
    return jnp.where(below > 0, stored, jnp.where(below < 0, mirrored, stored.real))


def _block_shape(a: Staircase) -> tuple[int, int]:
    """Along a column the blocks are finer, since a triangle has only half the length to waste."""
    cols, rows = a.window.array.shape
    return strip_width(rows, 2 * BLOCKS_PER_SIDE), strip_width(cols, BLOCKS_PER_SIDE)


def _over_staircase(
    a: Staircase, step: Callable[[Array, Array, State], State], state: State
) -> State:
    """Folds ``step(row, col, state)`` over the corners of blocks that cover the staircase."""
    height, count = _block_shape(a)

    def down(col: Array, state: State) -> State:
        top = jnp.maximum(a.tops[a.window.left + col] - a.window.top, 0)
        rows = a.window.rows - top
        return over_blocks(rows, height, lambda row, state: step(top + row, col, state), state)

    return over_blocks(a.window.cols, count, down, state)
