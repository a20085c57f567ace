"""Solves with the triangles of a factor, and the inverse that they give."""

import functools
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from jaxmg._algorithms.pivoting import Pivots
from jaxmg._blas.herk import herk
from jaxmg._blas.trsm import solve_tile, trsm, trsv
from jaxmg._core.integers import round_up
from jaxmg._core.loops import strip_width
from jaxmg._core.slicing import indices, pad_to
from jaxmg._kernels.dense import Triangle
from jaxmg._kernels.moves import zeros_after
from jaxmg._kernels.window import Window
from jaxmg._matrix import DistMatrix, Distribution
from jaxmg._matrix.panels import adjoint_tile_pieces, over_fetched_tiles
from jaxmg._matrix.redistribute import flatten, spread

UNIT_LOWER, UPPER = Triangle(lower=True, unit_diagonal=True), Triangle(lower=False)
LOWER, LOWER_ADJOINT = Triangle(lower=True), Triangle(lower=True, adjoint=True)


def substitute(factor: DistMatrix, b: DistMatrix, triangles: Sequence[Triangle]) -> DistMatrix:
    """Replicated vectors come to the factor. Otherwise its tiles come to them."""
    x, grid, rows = b.local, factor.grid, factor.rows
    if not b.grid.axes:
        for triangle in triangles:
            x = trsv(factor, x, triangle)
        return b.of(x)
    # The order of the vectors is of no account, so their blocks may pass for tiles.
    tile = strip_width(len(x)) if grid.rows > 1 else len(x)
    shape = rows.size, grid.size * round_up(len(x), tile)
    distribution = Distribution.of(shape, (rows.tile, tile), grid)
    vectors = spread(pad_to(x, distribution.packed_shape), distribution)
    for triangle in triangles:
        vectors = trsm(factor, vectors, triangle)
    return b.of(flatten(vectors).local[: len(x)])


def potrs(factor: DistMatrix, b: DistMatrix) -> DistMatrix:
    return substitute(factor, b, [LOWER, LOWER_ADJOINT])


def getrs(factor: DistMatrix, pivots: Pivots, b: DistMatrix) -> DistMatrix:
    return substitute(factor, pivots.apply(b), [UNIT_LOWER, UPPER])


def potri(factor: DistMatrix) -> DistMatrix:
    """The lower triangle of Z Z^H for Z = L^-H.

    Two solves would be as fast, but half of their result, mirrored, has a large residual. On such
    residuals see Du Croz and Higham, IMA J. Numer. Anal. 12, 1992.
    """
    tile = factor.rows.tile

    def solve(start: Array, panel: Window, z: DistMatrix) -> DistMatrix:
        # L^H Z = I. Both are upper triangles, so this takes the N^3 / 3 flops of trtri.
        return z.of(solve_tile(z[:, start:], panel, start, UPPER, factor.rows))

    backwards = functools.partial(over_fetched_tiles, forward=False, pieces_of=adjoint_tile_pieces)
    z = backwards("triangular solve", factor, solve, _identity(factor), part="upper")

    def add_tile(start: Array, panel: Window, x: DistMatrix) -> DistMatrix:
        # X <- X + Z Z^H, for columns of Z that are zero from row `end` on.
        end = start + tile
        return herk(x, x[:end, :end], panel, panel, width=tile, sign=1)

    x = z.of(zeros_after(z.local.shape, z.local))
    return over_fetched_tiles("inverse", z, add_tile, x, part="upper")


def _identity(like: DistMatrix) -> DistMatrix:
    own, zeros = like.own_columns, zeros_after(like.local.shape, like.local)
    is_here = like.rows.owns(own) & (own < like.rows.size)
    if zeros.dtype == jnp.complex128:  # on GPUs, XLA would scatter these one a trip
        return like.of(((own[:, None] == like.own_rows) & is_here[:, None]).astype(zeros.dtype))
    row = jnp.where(is_here, like.rows.to_local(own), zeros.shape[1])
    return like.of(zeros.at[indices(len(own)), row].set(1, mode="drop"))
