"""Solves with the triangles of a factor, and the inverse that they give."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from jaxmg._blas.herk import herk
from jaxmg._blas.trsm import trsm, trsv
from jaxmg._core.integers import round_up
from jaxmg._core.strips import pad_to, strip_width
from jaxmg._kernels.dense import Triangle
from jaxmg._kernels.window import Window
from jaxmg._matrix.distribution import Distribution
from jaxmg._matrix.matrix import DistMatrix
from jaxmg._matrix.panels import over_fetched_tiles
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
    size, tile, rows = factor.rows.size, factor.rows.tile, factor.own_rows
    identity = (factor.own_columns[:, None] == rows) & (rows < size)
    z = factor.of(identity.astype(factor.local.dtype))
    z = trsm(factor, z, Triangle(lower=True, adjoint=True), is_upper=True)

    def add_tile(start: jax.Array, panel: Window, x: DistMatrix) -> DistMatrix:
        # X <- X + Z Z^H, for columns of Z that are zero from row `end` on.
        end = start + tile
        return herk(x, x[:end, :end], panel, panel, width=tile, sign=1)

    return over_fetched_tiles("inverse", z, add_tile, z.of(jnp.zeros_like(z.local)))
