"""Aggressive early deflation (Braman, Byers and Mathias, SIAM J. Matrix Anal. Appl. 23, 2002).

The Schur form of a window at the end of a Hessenberg matrix turns the one entry on its left into a
column, the *spike*. An eigenvalue has converged if its entry of the spike is negligible. The native
forms call LAPACK's laqr3, which also reorders the eigenvalues, and so finds more of those.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmg._core.loops import count_up
from jaxmg._core.numerics import matmul
from jaxmg._core.slicing import Offset, indices
from jaxmg._core.types import ArrayTuple, Pair
from jaxmg._core.varying import cond, while_loop
from jaxmg._kernels.dispatch import Spec, kernel, like
from jaxmg._kernels.householder import reflector_from
from jaxmg._kernels.schur.chase import identity_within, move_bulges
from jaxmg._kernels.schur.pairs import (
    Diagonals,
    Rotations,
    as_type,
    complex_type,
    following,
    preceding,
)
from jaxmg._kernels.schur.shifts import kicked, least_entry, top_of_block

_MOST_STALLS = 300


def _results(window: Array, *_: object) -> list[Spec]:
    return [like(window), Spec((len(window),), complex_type(window)), Spec((), jnp.int32)]


@kernel(updates=1, results=_results)
def deflate_window(window: Array, size: Offset, has_spike: Offset) -> ArrayTuple:
    """U^H H U, U, the eigenvalues, and how many of them are now split off at the end.

    H is the Hessenberg matrix in the first ``size`` rows and columns, and U is zero beyond them. If
    it ``has_spike``, that is its first column, and the window proper starts at its second row.
    Only the eigenvalues that are not split off are given, each at its row.
    """
    h, u, failed = _schur(window.T, identity_within(window, size), has_spike, size)
    row, diagonals = indices(len(h)), Diagonals.of(h)
    diagonals = diagonals._replace(below=jnp.where(row < has_spike, 0, diagonals.below))
    values, spike = diagonals.eigenvalues, jnp.abs(h[:, 0]) * has_spike
    limit = jnp.maximum(jnp.finfo(h.dtype).eps * jnp.abs(values), least_entry(h.dtype))
    stays = (spike > limit) | (row < has_spike)
    stays |= preceding(stays & diagonals.begins_pair)
    end = jnp.maximum(jnp.where(stays, row + 1, 0).max(), failed)
    h = jnp.where((row >= end)[:, None] & (row < has_spike), 0, h)
    h, u = _to_hessenberg(h, u, end)
    return h.T, u.T, values, size - end


class _Iteration(NamedTuple):
    h: Array
    u: Array
    end: Array  # of the rows that have not converged
    stalls: Array


def _schur(h: Array, u: Array, first: Offset, size: Offset) -> ArrayTuple:
    """By double shifts, in the rows first:size. Also the end of the rows that did not converge."""
    row = indices(len(h))

    def step(state: _Iteration) -> _Iteration:
        h, u, end, stalls = state
        diagonals = Diagonals.of(h)
        top = jnp.maximum(top_of_block(diagonals, end, stalls), first)
        h = jnp.where((top > first) & (row == top)[:, None] & (row == top - 1), 0, h)

        def split_off(h: Array, u: Array) -> _Iteration:
            is_pair = (row == top) & (end - top == 2)
            return _Iteration(*_standardised(h, u, is_pair), top, jnp.int32(0))

        def sweep(h: Array, u: Array) -> _Iteration:
            shifts = kicked(_last_eigenvalues(diagonals, end)[None], diagonals, end, stalls)
            h, u = count_up(
                end - top - 1, lambda k, x: move_bulges(*x, shifts, top + k, top, end), (h, u)
            )
            return _Iteration(h, u, end, stalls + 1)

        return cond(end - top <= 2, split_off, sweep, h, u)

    start = _Iteration(h, u, jnp.int32(size), jnp.int32(0))
    h, u, end, _ = while_loop(lambda x: (x.end > first) & (x.stalls < _MOST_STALLS), step, start)
    return h, u, end


def _last_eigenvalues(h: Diagonals, end: Array) -> Array:
    """Those of the 2 x 2 block before ``end``. Two real ones give way to the one nearer its end."""
    a, d = h.main[end - 2], h.main[end - 1]
    product = (h.below[end - 2] * h.above[end - 2]).astype(complex_type(a))
    root = jnp.sqrt(((a - d) / 2) ** 2 + product)
    values = (a + d) / 2 + jnp.stack([root, -root])
    return jnp.where(values[0].imag == 0, values[jnp.abs(values - d).argmin()], values)


def _standardised(h: Array, u: Array, begins: Array) -> Pair:
    """Makes the 2 x 2 block that ``begins`` triangular, unless it has a conjugate pair.

    The block of such a pair gets equal entries on its diagonal.
    """
    row = indices(len(h))

    def rotated(h: Array, u: Array, q: Rotations) -> Pair:
        return as_type(q.adjoint_on_left(q.on_right(h)), h.dtype), as_type(q.on_right(u), h.dtype)

    if not jnp.iscomplexobj(h):
        main, below, above = Diagonals.of(h)
        angle = jnp.arctan2(following(main) - main, below + above) / 2
        h, u = rotated(h, u, Rotations.of(begins, jnp.cos(angle), jnp.sin(angle)))
        mean = jnp.where(begins, main + following(main), 0).sum() / 2
        h = jnp.where(jnp.diag(begins | preceding(begins)), mean, h)
        _, below, above = Diagonals.of(h)
        begins &= jnp.sign(below) * jnp.sign(above) >= 0
    block = Diagonals.of(h)
    h, u = rotated(h, u, Rotations.to_triangle(block._replace(below=begins * block.below)))
    return jnp.where(begins & (row[:, None] == row + 1), 0, h), u


def _to_hessenberg(h: Array, u: Array, end: Array) -> Pair:
    """For a matrix whose rows from ``end`` on are zero to the left of it."""
    row = indices(len(h))

    def step(j: Array, state: Pair) -> Pair:
        (h, u), (v, tau, _) = state, reflector_from(state[0][:, j], j + 1)
        h -= jnp.outer(tau.conj() * v, matmul(v.conj(), h))
        h = jnp.where((row > j + 1)[:, None] & (row == j), 0, h)
        h, u = (x - jnp.outer(matmul(x, v), tau * v.conj()) for x in (h, u))
        return h, u

    return count_up(jnp.maximum(end - 2, 0), step, (h, u))
