"""The steps of the Cholesky and LU factorisations, and of triangular solves."""

import jax.numpy as jnp
from jax import Array, lax

from jaxmg._core import numerics
from jaxmg._core.loops import BLOCKS_PER_SIDE, over_blocks, strip_width
from jaxmg._core.numerics import matmul
from jaxmg._core.slicing import indices
from jaxmg._core.varying import cond
from jaxmg._kernels.dense import Triangle, cholesky, first_zero
from jaxmg._kernels.dispatch import Spec, kernel
from jaxmg._kernels.window import Window, is_occupied

_FEWEST_VECTORS_AT_ONCE = 64
_INFO = Spec((), jnp.int32)


@kernel(updates=1, results=lambda a, width: [_INFO])
def cholesky_panel(a: Window, *, width: int) -> tuple[Array, Array]:
    """[A11; A21] = [L11; L21] L11^H, and the order of the minor that fails, or 0.

    A11 is square. What lies above its diagonal is scratch.
    """
    real = indices(width) < a.cols

    def factor(columns: Array) -> tuple[Array, Array]:
        lower, info = cholesky(_or_identity(columns[:, :width], real).T)
        panel = lax.linalg.triangular_solve(lower.conj(), columns, left_side=True, lower=True)
        corner = jnp.where(real, lower.T, panel[:, :width])
        return jnp.concatenate([corner, panel[:, width:]], 1), info

    def skip(columns: Array) -> tuple[Array, Array]:
        return columns, jnp.int32(0)

    columns, info = cond(is_occupied(a), factor, skip, whole_panel(a, width))
    return a.write(0, 0, columns), info


@kernel(updates=1, results=lambda a, width: [Spec((width,), jnp.int32), _INFO])
def lu_panel(a: Window, *, width: int) -> tuple[Array, Array, Array]:
    """P A = L U, the row that each row was swapped with, and the first zero pivot.

    Rows and the pivot count from 1, within the window, and are 0 where there is none.
    """
    real = indices(width) < jnp.minimum(a.rows, a.cols)

    def factor(columns: Array) -> tuple[Array, ...]:
        # The rows of zeros below the window can never be better pivots than its own.
        packed, swaps, _ = lax.linalg.lu(columns.T)
        info = first_zero(jnp.where(real, jnp.diag(packed), 1))
        return packed.T, jnp.where(real, swaps + 1, 0), info

    def skip(columns: Array) -> tuple[Array, ...]:
        return columns, jnp.zeros(width, jnp.int32), jnp.int32(0)

    columns, swaps, info = cond(is_occupied(a), factor, skip, whole_panel(a, width))
    return a.write(0, 0, columns), swaps, info


@kernel(updates=1)
def swap_rows(a: Window, swaps: Array) -> Array:
    """Swaps the window's row i with its row ``swaps[i]``, in order, if it has both."""
    (cols, rows), own = a.array.shape, indices(len(swaps))
    swaps = jnp.where((own < a.rows) & (swaps >= 0) & (swaps < a.rows), swaps, own)
    sources = lax.linalg.lu_pivots_to_permutation(swaps, max(rows, len(swaps)))
    if a.array.dtype != jnp.complex128:
        touched = jnp.concatenate([own, swaps])
        old_and_new = touched, sources[touched]
        before, after = (a.array.take(a.top + x, 1, mode="clip") for x in old_and_new)
        wanted = (a.left <= indices(cols)) & (indices(cols) < a.right)
        swapped = jnp.where(wanted[:, None], after, before)
        return a.array.at[:, a.top + touched].set(swapped, mode="drop")

    # On GPUs, XLA would scatter entries of this size in a loop of one row a trip.
    width = strip_width(cols, BLOCKS_PER_SIDE)

    def permute(col: Array, array: Array) -> Array:
        strip = a.of(array).read(0, col, rows, width)
        return a.of(array).write(0, col, strip.take(sources[:rows], 1, mode="clip"))

    return over_blocks(a.cols, width, permute, a.array)


@kernel(updates=1, attributes=("lower", "adjoint", "unit_diagonal"))
def substitute(
    x: Window, panel: Window, *, width: int, lower: bool, adjoint: bool, unit_diagonal: bool
) -> Array:
    """Finds one unknown of each vector for each column of a panel, which has the vectors' rows.

    The panel is a triangle D above a rectangle R, or below it if not ``lower``. This does
    x_D <- D^-1 x_D and x_R <- x_R - R x_D, or, for the adjoint, x_D <- D^-H (x_D - R^H x_R).
    """
    vectors, rows = x.array.shape
    at_once = min(vectors, max(_FEWEST_VECTORS_AT_ONCE, strip_width(vectors, BLOCKS_PER_SIDE)))
    height = strip_width(rows, BLOCKS_PER_SIDE)

    def split(whole: Window) -> tuple[Window, Window]:
        if lower:
            return whole[: whole.top + panel.cols, :], whole[whole.top + panel.cols :, :]
        return whole[whole.bottom - panel.cols :, :], whole[: whole.bottom - panel.cols, :]

    (d, r), (x_d, x_r) = split(panel), split(x)
    triangle = _or_identity(d.read(0, 0, width, width), indices(width) < panel.cols)

    def solve(col: Array, array: Array) -> Array:
        def gather(row: Array, unknowns: Array) -> Array:
            known = x_r.of(array).read(row, col, height, at_once)
            return unknowns - matmul(known, numerics.adjoint(r.read(row, 0, height, width)))

        unknowns = x_d.of(array).read(0, col, width, at_once)
        unknowns = over_blocks(r.rows, height, gather, unknowns) if adjoint else unknowns
        unknowns = Triangle(lower, adjoint, unit_diagonal).solve(triangle, unknowns)
        array = x_d.of(array).write(0, col, unknowns)

        def scatter(row: Array, array: Array) -> Array:
            update = matmul(unknowns, r.read(row, 0, height, width))
            return x_r.of(array).write(row, col, -update, add=True)

        return array if adjoint else over_blocks(r.rows, height, scatter, array)

    return over_blocks(jnp.where(is_occupied(panel), x.cols, 0), at_once, solve, x.array)


def whole_panel(a: Window, width: int) -> Array:
    """A window at the top of a block of zeros, which is at least as tall as it is wide."""
    return a.read(0, 0, max(a.array.shape[1], width), width)


def _or_identity(square: Array, real: Array) -> Array:
    return jnp.where(real[:, None] & real, square, jnp.eye(len(real), dtype=square.dtype))
