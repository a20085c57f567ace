"""Solves with the triangles of a factor, and the inverse that they give."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from jaxmg._blas.herk import herk
from jaxmg._blas.trsm import solve_tile, trsm, trsv
from jaxmg._core.integers import round_up
from jaxmg._core.loops import strip_width
from jaxmg._core.slicing import indices, pad_to
from jaxmg._kernels.dense import Triangle
from jaxmg._kernels.moves import zeros_after
from jaxmg._kernels.window import Window
from jaxmg._matrix.distribution import Distribution
from jaxmg._matrix.matrix import DistMatrix
from jaxmg._matrix.panels import adjoint_tile_pieces, over_fetched_tiles
from jaxmg._matrix.redistribute import flatten, spread


def substitute(
    factor: DistMatrix, x: jax.Array, triangles: Sequence[Triangle], replicated: bool
) -> jax.Array:
    """Solves for each row of ``x``. Unless they are ``replicated``, each device has its own."""
    if replicated:
        for triangle in triangles:
            x = trsv(factor, x, triangle)
        return x
    # The order of the vectors is of no account, so their blocks may pass for tiles.
    grid, rows = factor.grid, factor.rows
    tile = strip_width(len(x)) if grid.rows > 1 else len(x)
    shape = rows.size, grid.size * round_up(len(x), tile)
    distribution = Distribution.of(shape, (rows.tile, tile), grid)
    vectors = spread(pad_to(x, distribution.packed_shape), distribution)
    for triangle in triangles:
        vectors = trsm(factor, vectors, triangle)
    return flatten(vectors).local[: len(x)]


def potri(factor: DistMatrix) -> DistMatrix:
    """The lower triangle of Z Z^H for Z = L^-H.

    Two solves would be as fast, but half of their result, mirrored, has a large residual. On such
    residuals see Du Croz and Higham, IMA J. Numer. Anal. 12, 1992.
    """
    tile, upper = factor.rows.tile, Triangle(lower=False)

    def solve(start: jax.Array, panel: Window, z: DistMatrix) -> DistMatrix:
        # L^H Z = I. Both are upper triangles, so this takes the N^3 / 3 flops of trtri.
        return z.of(solve_tile(z[:, start:], panel, start, upper, factor.rows))

    z = _identity(factor)
    z = over_fetched_tiles(
        "triangular solve",
        factor,
        solve,
        z,
        forward=False,
        part="upper",
        pieces_of=adjoint_tile_pieces,
    )

    def add_tile(start: jax.Array, panel: Window, x: DistMatrix) -> DistMatrix:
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
