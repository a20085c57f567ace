"""Householder QR, with a tree for each panel (TSQR; Demmel et al., SIAM J. Sci. Comput. 34, 2012).

A block of rows, read a column to a row, is part of the transpose. So all here works on S = A^H,
whose columns are the rows of A: S = L Q^H for L = R^H. On a grid of one row, every device then has
its share of each panel, however narrow A is.
"""

import itertools
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmg._core.collectives import gather, position, psum
from jaxmg._core.integers import ceil_div
from jaxmg._core.loops import count_up, in_steps
from jaxmg._core.numerics import adjoint, matmul
from jaxmg._core.slicing import indices, pad_to, window, with_window
from jaxmg._kernels.dense import Triangle
from jaxmg._kernels.householder import factor_any_panel, unpack
from jaxmg._kernels.moves import take_columns
from jaxmg._kernels.products import add_product
from jaxmg._kernels.window import Window
from jaxmg._matrix import Dimension, DistMatrix
from jaxmg._matrix.panels import fetch_corner, store_rows


class Reflectors(NamedTuple):
    """Q, as a product of I - V T V^H, with one for each panel."""

    packed: DistMatrix  # L, and V^H above its diagonal
    t: Array  # [panel, column, row], replicated


def geqrf(s: DistMatrix, depth: int | None = None) -> Reflectors:
    """Factors A = S^H in place.

    From the row ``depth`` on, A is a triangle whose entries may be tiny. Its zeros are skipped. It
    has its own leaves in the tree, so that the rounding of the large rows does not reach it.
    """
    tile, rows_of_a = s.rows.tile, s.columns

    def step(k: Array, state: Reflectors) -> Reflectors:
        start, rest = k * tile, (k + 1) * tile
        stop = None if depth is None else rest + depth
        bounds = (rest, None) if depth is None else (rest, depth, stop)
        # A[start:, start:rest] = (I - V T V^H) R
        panel, t = _factor_tall_panel(_fetch_panel(state.packed, start), start, bounds, rows_of_a)
        s = store_rows(state.packed, start, adjoint(panel))
        # A[start:, rest:] <- (I - V T^H V^H) A[start:, rest:]
        s = _reflect(s, s[rest:, start:stop], unpack(panel, start, s.own_columns), t)
        return Reflectors(s, with_window(state.t, (k, 0, 0), t[None]))

    panels = ceil_div(min(s.rows.size, s.columns.size), tile)
    t = jnp.zeros((panels, tile, tile), s.local.dtype)
    return in_steps("QR", panels, step, Reflectors(s, t))


def from_scalars(s: DistMatrix, tau: Array) -> Reflectors:
    """From LAPACK's form, which has only the diagonal ``tau`` of each T."""
    tile = s.rows.tile
    panels, upper = ceil_div(len(tau), tile), Triangle(lower=False, unit_diagonal=True)
    tau = pad_to(tau, (panels * tile,))

    def step(k: Array, t: Array) -> Array:
        v = unpack(_fetch_panel(s, k * tile), k * tile, s.own_columns)
        own, overlaps = (
            window(tau, (k * tile,), (tile,)),
            psum(matmul(v, adjoint(v)), s.grid.own_row),
        )
        # T = (I + diag(tau) U)^-1 diag(tau), where U is V^H V above its diagonal.
        return with_window(t, (k, 0, 0), upper.solve(overlaps * own, jnp.diag(own))[None])

    return Reflectors(s, count_up(panels, step, jnp.zeros((panels, tile, tile), s.dtype)))


def apply_q(
    q: Reflectors, x: DistMatrix, undo: bool, is_upper: bool = False, in_order: bool = False
) -> DistMatrix:
    """From B^H to (Q B)^H, or (Q^H B)^H if ``undo``. If B ``is_upper``, its zeros are spared.

    ``in_order`` undoes one reflector at a time, as LAPACK does if they are few. Each then rounds in
    proportion to what the earlier ones have left of B. So a large mean of B, which a column of ones
    removes, costs the other coefficients no digits.
    """
    panels, tile, _ = q.t.shape

    def step(k: Array, x: DistMatrix) -> DistMatrix:
        k = k if undo else panels - 1 - k
        start, t = k * tile, window(q.t, (k, 0, 0), (1, tile, tile))[0]
        v = unpack(_fetch_panel(q.packed, start), start, x.own_columns)
        if undo and in_order and tile > 1:
            return _reflect_one_at_a_time(x, v, jnp.diag(t))
        return _reflect(x, x[start if is_upper else 0 :, start:], v, t if undo else adjoint(t))

    return in_steps("apply Q", panels, step, x)


def orgqr(q: Reflectors, depth: int) -> DistMatrix:
    """The adjoint of the thin Q, in the place of the reflectors that `geqrf` found at ``depth``."""
    panels, tile, _ = q.t.shape

    def step(k: Array, x: DistMatrix) -> DistMatrix:
        k = panels - 1 - k
        start, t = k * tile, window(q.t, (k, 0, 0), (1, tile, tile))[0]
        v, column = unpack(_fetch_panel(x, start), start, x.own_columns), start + indices(tile)
        # The panel becomes columns of the identity. The ones come from V, so XLA reads V first.
        is_diagonal = (x.own_columns[:, None] == column) & (column < x.rows.size)
        x = store_rows(x, start, jnp.where(is_diagonal, v.T, 0))
        return _reflect(x, x[start:, start : start + tile + depth], v, adjoint(t))

    return in_steps("form Q", panels, step, q.packed)


def _fetch_panel(s: DistMatrix, start: Array) -> Array:
    """This device's rows of a tile of the columns of A."""
    first = jnp.where(s.rows.owns(start), s.rows.to_local(start), s.local.shape[1])
    return psum(take_columns(s.local, first + indices(s.rows.tile)), s.rows.among).conj()


def _reflect(x: DistMatrix, part: Window, v: Array, t: Array) -> DistMatrix:
    """X <- X - (X V) T V^H, in a part of X."""
    rows, reflectors = slice(part.top, part.bottom), Window(v)[part.left : part.right, :]
    zeros = Window(jnp.zeros((len(t), x.local.shape[1]), t.dtype))[rows, :]
    weights = matmul(t, psum(add_product(zeros, part, reflectors), x.grid.own_row))
    return x.of(add_product(part, zeros.of(weights), reflectors, sign=-1, adjoint_right=True))


def _reflect_one_at_a_time(x: DistMatrix, v: Array, tau: Array) -> DistMatrix:
    def reflect(j: Array, rows: Array) -> Array:
        one = window(v, (j, 0), (1, v.shape[1])).T
        return rows - one.conj() * (tau[j] * psum((one * rows).sum(0), x.grid.own_row))

    return x.of(count_up(len(v), reflect, x.local))


def _factor_tall_panel(
    panel: Array, start: Array, bounds: tuple[Array | int | None, ...], rows: Dimension
) -> tuple[Array, Array]:
    """As the kernel `factor_panel`, for the rows from ``start`` of a panel that devices share.

    A *leaf* is what a device has between two ``bounds``, below the top block. Each is factored as
    Q_p R_p. All then factor [top; R_1; R_2; ...], whose reflectors are [V_0; V_1; V_2; ...].
    A reflector commutes with a change of orthonormal basis below its pivot. So the panel has that R
    and T, and the reflectors [V_0; Q_1 V_1; Q_2 V_2; ...].
    """
    tile = len(panel)
    if rows.parts == 1:
        return factor_any_panel(Window(panel)[rows.span(start, bounds[-1]), :], tile)
    leaves = [Window(panel)[rows.span(*ends), :].clipped() for ends in itertools.pairwise(bounds)]
    heads, factors = [], []
    for leaf in leaves:
        panel, t = factor_any_panel(leaf.of(panel), tile)
        heads.append(leaf.of(panel).read(0, 0, tile, tile))
        factors.append(t)

    triangles = gather(jnp.tril(jnp.stack(heads)), rows.among).transpose(2, 1, 0, 3)
    stack = jnp.concatenate([fetch_corner(panel, start, rows), triangles.reshape(tile, -1)], 1)
    stack, t = factor_any_panel(Window(stack), tile)

    for k, (leaf, head, own_t) in enumerate(zip(leaves, heads, factors, strict=True)):
        v = window(stack, (0, (1 + k * rows.parts + position(rows.among)) * tile), (tile, tile))
        panel = _expand(leaf.of(panel), matmul(matmul(v, adjoint(unpack(head, 0))), own_t), v)
    top = Window(panel)[rows.span(start, start + tile), :].clipped()
    return top.write(0, 0, stack[:, :tile]), t


def _expand(leaf: Window, weights: Array, v: Array) -> Array:
    """Q_p V_p = [V_p; 0] - Y T_p Y^H [V_p; 0], in the place of the reflectors Y of Q_p."""
    index, y = indices(leaf.array.shape[1]), leaf.of(unpack(leaf.array, leaf.top))
    cleared = jnp.where((leaf.top <= index) & (index < leaf.bottom), 0, leaf.array)
    return add_product(leaf.of(leaf.of(cleared).write(0, 0, v)), y, Window(weights), sign=-1)
