"""Bulge chasing, and applying its reflectors.

With band width b, sweep s clears column s of the band and chases the bulge that this makes off
the end. Its step t is a reflector on the b rows from s + 1 + t b. The reflectors of one step of b
consecutive sweeps (a *group*) are stored as a b x b block, one to a row, with tau in place of
the leading 1.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxmg._core.integers import ceil_div
from jaxmg._core.loops import count_up
from jaxmg._core.numerics import adjoint, einsum, matmul
from jaxmg._core.slicing import indices, pad_to, window, with_window
from jaxmg._core.varying import fori_loop
from jaxmg._core.workarounds.lapack import in_one_thread
from jaxmg._kernels.dispatch import kernel
from jaxmg._kernels.householder import compact_factor, gram, reflector

_MOST_PHASES, _SHORTEST_FRONT = 4, 32


class _Chase(NamedTuple):
    band: Array
    blocks: list[Array]  # in `_parts`
    v: Array  # the next reflector of each sweep in the wavefront
    tau: Array


@kernel(updates=2, attributes=("size",))
def chase_bulges(
    band: Array, blocks: Array, first_block: Array, *, size: int
) -> tuple[Array, Array]:
    """Reduces a Hermitian band matrix of order ``size`` to a real tridiagonal one.

    ``band[j, k]`` is A[j + k, j]. It has 2 b + 1 columns, to hold the bulges, and at least b
    rows of zeros at the end. Step t of group g goes to ``blocks[first_block[g] + t]``, or
    nowhere if ``first_block[g]`` is negative. The matrix has a norm of O(1).

    A sweep may run two steps behind the one before it. So while sweep s takes its steps 0 and
    1, sweep s - m takes 2 m and 2 m + 1: a wavefront of windows that lie 2 b - 1 columns apart.
    """
    b = blocks.shape[-1]
    longest = len(first_block) // 2 + 1

    def advance(s: Array, half: Array, state: _Chase) -> _Chase:
        band, blocks, v, tau = state
        front = len(v)
        behind, span = indices(front), (front * (2 * b - 1), 2 * b + 1)
        sweep, step = s - behind, 2 * behind + half
        first = first_block.take(sweep // b, mode="clip")
        kept = (sweep >= 0) & (first >= 0) & (sweep + 1 + step * b < size)
        slot = jnp.where(kept, first + step, len(blocks[0]))
        pairs = zip(blocks, _parts(_with_first(v, tau)), strict=True)
        blocks = [part.at[slot, sweep % b].set(new, mode="drop") for part, new in pairs]

        corner = (s + 1 + half * b, 0)
        columns = window(band, corner, span).reshape(front, -1)
        # Band storage read with one entry fewer to a column is dense storage.
        dense = columns[:, : 2 * b * b].reshape(front, b, 2 * b).mT
        dense, v, tau = _chase_step(dense, v, tau, sweep >= 0)
        columns = with_window(columns, (0, 0), dense.mT.reshape(front, -1))
        return _Chase(with_window(band, corner, columns.reshape(span)), blocks, v, tau)

    def start_sweep(s: Array, state: _Chase) -> _Chase:
        band, blocks, v, tau = state
        new_v, new_tau, beta = reflector(window(band, (s, 1), (1, b)))
        band = with_window(band, (s, 1), pad_to(beta[None].astype(band.dtype), (1, b)))
        v, tau = jnp.concatenate([new_v, v[:-1]]), jnp.concatenate([new_tau, tau[:-1]])
        return count_up(2, functools.partial(advance, s), _Chase(band, blocks, v, tau))

    roomy = pad_to(band, (len(band) + longest * (2 * b - 1), 2 * b + 1))
    v, tau = jnp.zeros((longest, b), band.dtype), jnp.zeros(longest, band.dtype)
    # The front shortens as the sweeps start further down, so it is cut between a few phases.
    phases = min(_MOST_PHASES, ceil_div(longest, _SHORTEST_FRONT))
    sweeps = ceil_div(len(first_block) * b, phases)
    parts = _parts(blocks)
    for first in range(0, phases * sweeps, sweeps):
        front = ceil_div(len(first_block) * b - first, 2 * b - 1) + 1
        bounds = jnp.int32(first), jnp.int32(min(first + sweeps, size - 1))
        state = _Chase(roomy, parts, v[:front], tau[:front])
        roomy, parts, v, tau = fori_loop(*bounds, start_sweep, state)
    return roomy[: len(band)], jax.lax.complex(*parts) if len(parts) == 2 else parts[0]


def _parts(x: Array) -> list[Array]:
    """On GPUs, XLA would scatter complex128 entries in a loop of one index a trip."""
    return [x.real, x.imag] if x.dtype == jnp.complex128 else [x]


def _with_first(rows: Array, first: Array | int) -> Array:
    return jnp.where(indices(rows.shape[-1]) == 0, jnp.asarray(first)[..., None], rows)


def _chase_step(dense: Array, v: Array, tau: Array, started: Array) -> tuple[Array, Array, Array]:
    """Applies H to windows [D; E] of 2 b x b entries, and makes the next reflector from E."""
    b = v.shape[-1]
    stored, bulge = dense[:, :b], dense[:, b:]
    below = indices(b)[:, None] - indices(b)

    # D <- H^H D H = D - v w^H - w v^H, where w = y - conj(tau) (v^H y) v / 2 and y = tau D v.
    full = jnp.where(below > 0, stored, jnp.where(below < 0, adjoint(stored), stored.real))
    y = tau[:, None] * _times(full, v)
    w = y - (tau.conj() * (v.conj() * y).sum(-1) / 2)[:, None] * v
    stored = jnp.where(below >= 0, full - _outer(v, w) - _outer(w, v), stored)

    # E <- G^H E H, where G clears the first column of E H.
    bulge = bulge - _outer(tau[:, None] * _times(bulge, v), v)
    v, tau, beta = reflector(bulge[:, :, 0])
    bulge = bulge - _outer(v, tau[:, None] * _times(adjoint(bulge), v))
    bulge = _with_first(bulge, pad_to(beta[:, None].astype(v.dtype), v.shape))

    dense = jnp.where(started[:, None, None], jnp.concatenate([stored, bulge], 1), dense)
    return dense, v, tau


def _times(matrices: Array, vectors: Array) -> Array:
    return (matrices * vectors[:, None, :]).sum(-1)


def _outer(x: Array, y: Array) -> Array:
    return x[:, :, None] * y[:, None, :].conj()


@kernel(updates=1)
def apply_groups(x: Array, blocks: Array, first: Array | int) -> Array:
    """X <- Q X, where Q is the product of the reflectors of consecutive groups from ``first``.

    ``x[p, i, l]`` is entry i of the vector in lane l of panel p. ``blocks[k, t]`` is step t of
    group ``first + k``; group g has g steps fewer than there is room for.
    """

    def apply(k: Array, x: Array) -> Array:
        last = len(blocks) - 1 - k
        return _apply_group(x, blocks[last], first + last)

    return count_up(len(blocks), apply, x)


def _apply_group(x: Array, blocks: Array, group: Array) -> Array:
    """Step t + 1 of a sweep overlaps step t of later sweeps only, so Q = ... Q_1 Q_0."""
    steps, b, _ = blocks.shape
    # Reflectors taken together form a parallelogram, whose zeros a product multiplies too. Half
    # a block at a time wastes half as many flops; the later half acts first.
    count, rows = b // 2, b + b // 2 - 1
    halves = blocks.reshape(steps, 2, count, b)[:, ::-1].reshape(2 * steps, count, b)
    # Shift reflector j down by j rows.
    v = pad_to(_with_first(halves, 1), (2 * steps, count, rows + 1)).reshape(2 * steps, -1)
    v = v[:, : count * rows].reshape(2 * steps, count, rows)
    factors = jax.vmap(functools.partial(in_one_thread, compact_factor, count**3))
    vt = matmul(factors(gram(v), halves[:, :, 0]), v)

    def apply_half(k: Array, x: Array) -> Array:
        corner = (0, (group + k // 2) * b + (1 - k % 2) * count + 1, 0)
        part = window(x, corner, (len(x), rows, x.shape[2]))
        projection = einsum("ji,pil->jpl", v[k].conj(), part)
        return with_window(x, corner, part - einsum("ji,jpl->pil", vt[k], projection))

    return count_up(2 * (steps - group), apply_half, x)
