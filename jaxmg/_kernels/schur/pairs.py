"""The 2 x 2 blocks of a real Schur form, each of which holds a pair of complex eigenvalues."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmg._core.numerics import abs_squared, largest_part, normalizer
from jaxmg._core.slicing import indices, resized


def complex_type(x: Array) -> np.dtype:
    return np.promote_types(x.dtype, np.complex64)


def following(vector: Array) -> Array:
    """Entry i + 1 in the place of entry i, and a zero at the end."""
    return resized(vector[1:], vector.shape)


def preceding(vector: Array) -> Array:
    """Entry i - 1 in the place of entry i, and a zero at the start."""
    return jnp.pad(vector, (1, 0))[:-1]


class Diagonals(NamedTuple):
    """The three middle diagonals of a square matrix T. Those beside the main one end in a zero."""

    main: Array
    below: Array  # T[i + 1, i]
    above: Array  # T[i, i + 1]

    @classmethod
    def of(cls, t: Array) -> "Diagonals":
        return cls(*(resized(jnp.diagonal(t, k), (len(t),)) for k in (0, -1, 1)))

    @property
    def begins_pair(self) -> Array:
        return self.below != 0

    @property
    def ends_pair(self) -> Array:
        return preceding(self.begins_pair)

    @property
    def eigenvalues(self) -> Array:
        """Of a Schur form as LAPACK leaves it. Of a pair, the one above the real axis is first."""
        if jnp.iscomplexobj(self.main):
            return self.main
        imaginary = jnp.sqrt(jnp.abs(self.below)) * jnp.sqrt(jnp.abs(self.above))
        return lax.complex(self.main, imaginary - preceding(imaginary))


class Rotations(NamedTuple):
    """A unitary Q with blocks of order 1 and 2 on its diagonal."""

    diagonal: Array
    partner: Array  # the other row in the block of column j
    beside: Array  # Q[partner[j], j]

    @classmethod
    def of(cls, begins: Array, x: Array, y: Array) -> "Rotations":
        """Where a block ``begins``, its first column is the unit vector along (x, y)."""
        x, y = jnp.where(begins, x, 1), jnp.where(begins, y, 0)
        scale = normalizer(jnp.maximum(largest_part(x), largest_part(y)))
        length = jnp.sqrt(abs_squared(x * scale) + abs_squared(y * scale))
        x, y, ends = x * scale / length, y * scale / length, preceding(begins)
        return cls(
            jnp.where(ends, preceding(x).conj(), x),
            indices(len(x)) + begins - ends,
            jnp.where(ends, -preceding(y).conj(), y),
        )

    @classmethod
    def to_triangle(cls, t: Diagonals) -> "Rotations":
        """Those for which Q^H T Q is triangular. Each block starts with an eigenvector of T's."""
        entries = jnp.stack([t.main / 2 - following(t.main) / 2, t.below, t.above])
        entries = jnp.where(t.begins_pair, entries, 1).astype(complex_type(entries))
        half_gap, below, above = entries * normalizer(largest_part(entries).max(0))
        root = jnp.sqrt(half_gap**2 + below * above)
        # The root must not cancel the gap. If either sign will do, the upper eigenvalue is first.
        alignment = (root * half_gap.conj()).real
        root = jnp.where(jnp.where(alignment == 0, root.imag, alignment) < 0, -root, root)
        return cls.of(t.begins_pair, half_gap + root, below)

    def conj(self) -> "Rotations":
        return Rotations(self.diagonal.conj(), self.partner, self.beside.conj())

    @property
    def H(self) -> "Rotations":
        return Rotations(self.diagonal, self.partner, self.beside[self.partner]).conj()

    def on_right(self, x: Array) -> Array:
        """X Q"""
        return x * self.diagonal + x[..., self.partner] * self.beside

    def adjoint_on_left(self, x: Array) -> Array:
        """Q^H X"""
        return self.conj().on_right(x.T).T


class Triangularised(NamedTuple):
    """A small quasi-triangular matrix, as Q T Q^H with a complex triangle T."""

    t: Array
    q: Rotations

    @classmethod
    def of(cls, block: Array) -> "Triangularised":
        q = Rotations.to_triangle(Diagonals.of(block))
        return cls(jnp.triu(q.adjoint_on_left(q.on_right(block))), q)


def as_type(x: Array, dtype: jnp.dtype) -> Array:
    """A complex array, or its real part if the type is real."""
    return x if jnp.issubdtype(dtype, jnp.complexfloating) else x.real
