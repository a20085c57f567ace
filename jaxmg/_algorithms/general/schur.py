"""The Schur form A = Z T Z^H, and the complex one that follows from a real one."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmg._algorithms.general.balance import permuted
from jaxmg._algorithms.general.qr_algorithm import Similarity, qr_algorithm
from jaxmg._algorithms.general.to_hessenberg import to_hessenberg
from jaxmg._kernels.schur.pairs import Diagonals, Rotations
from jaxmg._matrix import DistMatrix


class Schur(NamedTuple):
    t: DistMatrix
    z: DistMatrix
    status: Array


def schur(a: DistMatrix, order: Array, width: int, vectors: Array | None = None) -> Schur:
    """For an interleaved A with entries of O(1), which is first put in that ``order``.

    Z is in whole rows. With a few real ``vectors``, one to a row, their products with Z replace it.
    """
    if vectors is None:
        rows = DistMatrix.zeros(a.distribution.in_rows, a.dtype)
        rows = rows.of((rows.row_index == order).astype(a.dtype))
    else:
        rows = DistMatrix.replicated(vectors[:, order], a.grid)
    packed, _, x = to_hessenberg(permuted(a, order), rows.T, width)
    (t, x), status = qr_algorithm(Similarity(packed.triu(-1), x))
    return Schur(t, x.T.map(jnp.conj), status)


def diagonal_of(t: DistMatrix, offset: int = 0) -> Array:
    """By rows, in any distribution. It takes a pass over T, but JAX can differentiate it."""
    return t.where(t.past_diagonal == offset).sum(1)


def diagonals_of(t: DistMatrix) -> Diagonals:
    return Diagonals(diagonal_of(t), diagonal_of(t.T, 1), diagonal_of(t, 1))


def to_complex(t: DistMatrix, z: DistMatrix) -> tuple[DistMatrix, DistMatrix]:
    """Q^H T Q and Z Q, for the rotations Q that make each 2 x 2 block of T triangular."""
    q = Rotations.to_triangle(diagonals_of(t))

    def times(a: DistMatrix, q: Rotations) -> DistMatrix:
        return a.to(a.distribution.in_rows).map(q.on_right)

    return times(times(t, q).T, q.conj()).T.triu(), times(z, q)


def block_edges(ends_pair: Array, width: int) -> Array:
    """Where blocks of ``width`` rows start, and the last one ends. None parts a pair."""
    size = len(ends_pair)
    even = jnp.minimum(jnp.arange(0, size + width, width, dtype=jnp.int32), size)
    return even + ends_pair.take(even, mode="fill", fill_value=False)
