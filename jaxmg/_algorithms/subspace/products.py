"""Products of the user's matrix with a strip of vectors. The matrix is neither moved nor copied."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmg._core.collectives import psum
from jaxmg._core.loops import over_strips, rarely, strip_width
from jaxmg._core.numerics import matmul, real_type
from jaxmg._core.scaling import ldexp, roomy_exponent
from jaxmg._core.slicing import window, with_window
from jaxmg._core.varying import cond
from jaxmg._core.workarounds.narrow_product import matmul_transposed
from jaxmg._matrix import Dimension, DistMatrix


class Multiplier(NamedTuple):
    """Stands for 2^power A, whose entries are O(1). It is in blocks."""

    matrix: DistMatrix
    power: Array
    is_lopsided: Array | None = None  # if so, it stands for the Hermitian part of that

    @property
    def H(self) -> "Multiplier":
        return self._replace(matrix=self.matrix.H)

    def times(self, x: Array, source: Dimension, target: Dimension) -> Array:
        """For vectors that are split as ``source``, their images, split as ``target``."""

        def product(a: DistMatrix, in_pieces: bool) -> Array:
            own = realigned(x.conj() if a.is_conjugated else x, source, a.columns)
            terms = (_scaled_in_pieces if in_pieces else _scaled_after)(a, self.power, own)
            images = psum(terms, a.grid.own_row)
            return realigned(images.conj() if a.is_conjugated else images, a.rows, target)

        def with_care() -> Array:
            with rarely():
                found = product(self.matrix, in_pieces=True)
                if self.is_lopsided is None:
                    return found
                return (found + product(self.matrix.H, in_pieces=True)) / 2

        needs_care = jnp.abs(self.power) > roomy_exponent(x.dtype)
        if self.is_lopsided is not None:
            needs_care |= self.is_lopsided
        return cond(needs_care, with_care, lambda: product(self.matrix, in_pieces=False))


def realigned(x: Array, source: Dimension, target: Dimension) -> Array:
    return x if source.splits_like(target) else target.part_of(source.whole(x))


def _scaled_after(a: DistMatrix, power: Array, x: Array) -> Array:
    terms = matmul_transposed(x, a.local) if a.distribution.row_major else matmul(x, a.local)
    return terms * ldexp(jnp.ones((), real_type(x)), power)


def _scaled_in_pieces(a: DistMatrix, power: Array, x: Array) -> Array:
    """Near the ends of the range, a product would overflow, or take subnormal entries for zero."""
    (count, length), height = a.local.shape, strip_width(len(a.local))

    def add(start: Array, fresh: Array, terms: Array) -> Array:
        piece = ldexp(window(a.local, (start, 0), (height, length)), power)
        if a.distribution.row_major:
            return with_window(terms, (0, start), matmul_transposed(x, piece))
        return terms + matmul(jnp.where(fresh, window(x, (0, start), (len(x), height)), 0), piece)

    return over_strips(count, height, add, jnp.zeros((len(x), a.local.shape[a.row_axis]), x.dtype))
