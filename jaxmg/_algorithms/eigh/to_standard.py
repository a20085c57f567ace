"""From A v = w B v to the standard problem of C = L^-1 A L^-H, for B = L L^H.

It works on one triangle, and so takes the N^3 flops of one triangular solve. It is the blocked
algorithm of LAPACK's sygst, but each panel's solve with the rest of L is spread over the later
steps, so that a step needs only the tile of L that has been broadcast.
"""

import jax.numpy as jnp
from jax import Array

from jaxmg._blas.herk import herk
from jaxmg._blas.trsm import solve_on_right, solve_tile
from jaxmg._core.numerics import adjoint
from jaxmg._core.slicing import indices, pad_to, window, with_window
from jaxmg._kernels.dense import Triangle
from jaxmg._kernels.products import add_product
from jaxmg._kernels.window import Window
from jaxmg._matrix import DistMatrix, panels


def sygst(a: DistMatrix, factor: DistMatrix) -> DistMatrix:
    """The lower triangle of C in the place of that of A, which may have more rows of padding."""
    rows, tile, height = factor.rows, factor.rows.tile, a.local.shape[1]
    length = max(height, rows.capacity)  # of a panel, in whole tiles

    def step(start: Array, of_l: Window, a: DistMatrix) -> DistMatrix:
        end, below = start + tile, rows.span(start + tile)
        # [A10; A20] <- [L11 0; L21 I]^-1 [A10; A20]
        a = a.of(solve_tile(a[:, :start], of_l, start, Triangle(lower=True), rows))

        l1, a1 = (pad_to(x, (tile, length)) for x in (of_l.array, panels.fetch_tile(a, start)))
        l11, a11 = (panels.fetch_corner(x, start, rows) for x in (l1, a1))
        c11, l11 = _both_sides(a11, l11, count=rows.size - start)

        # W = A21 L11^-H - L21 C11 / 2
        zeros = Window(jnp.zeros_like(l1))[below, :]
        half = add_product(zeros, Window(l1)[below, :], Window(c11 / 2))
        w = solve_on_right(a1, below, l11) - half

        # [A11; A21] <- [C11; W - L21 C11 / 2]
        corner, a1 = (0, rows.to_local(start)), w - half
        diagonal_block = jnp.where(rows.owns(start), c11, window(a1, corner, c11.shape))
        a1 = with_window(a1, corner, diagonal_block)
        kept = jnp.where(a.columns.owns(start), a1[:, :height], panels.own_tile(a, start))
        a = panels.with_own_tile(a, start, kept)

        # A22 <- A22 - W L21^H - L21 W^H. It comes last, so that the next tile travels beside it.
        left, right = (Window(jnp.concatenate(pair)[:, :height]) for pair in ((w, l1), (l1, w)))
        return herk(a, a[end:, end:], left, right, width=2 * tile, sign=-1)

    return a.of(
        panels.over_fetched_tiles("to standard form", factor, step, factor.of(a.local)).local
    )


def _both_sides(a11: Array, l11: Array, count: Array) -> tuple[Array, Array]:
    """L11^-1 A11 L11^-H, whole; and L11 with the identity past its first ``count`` columns."""
    index = indices(len(a11))
    below, is_real = index - index[:, None], (index < count) & (index < count)[:, None]
    l11 = jnp.where(is_real & (below >= 0), l11, below == 0)

    def mirrored(x: Array) -> Array:
        hermitian = jnp.where(below > 0, x, jnp.where(below < 0, adjoint(x), x.real))
        return jnp.where(is_real, hermitian, 0)

    everything = slice(None)
    half = solve_on_right(mirrored(a11), everything, l11)
    c = solve_on_right(adjoint(half), everything, l11)
    # For an ill-conditioned L, the mean of the triangles is backward stable, but neither alone is.
    return mirrored(c / 2 + adjoint(c) / 2), l11
