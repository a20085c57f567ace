"""Makes a square matrix generic, as QDWH needs: A -> A W + E, for a unitary W and a tiny E.

QDWH's steps are backward stable if their QR pivots on columns (Nakatsukasa and Higham, SIAM J.
Matrix Anal. Appl. 33, 2012), which would take a message for each column. Without that, a column
that depends on the few before it is the danger. W leaves none if its square submatrices are as far
from singular as those of a random orthogonal matrix. It has two rounds, which each device applies
to its own rows. Each shuffles the columns, rotates them in pairs, and takes a Hartley transform.

A random matrix, too, has a block that is t times nearer to singular with a chance of about 1 / t.
So there is another W for each ``seed``.

With only signs between them, two transforms have large blocks that are singular to working
precision. With a shuffle and signs, a small W would have exact zeros.

QDWH keeps a zero singular value at zero. E is noise of the size of A's rounding, which leaves none.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxmg._checks.screen import Scaled
from jaxmg._core.collectives import position
from jaxmg._core.loops import over_strips, strip_width
from jaxmg._core.numerics import real_type
from jaxmg._core.probes import scrambled
from jaxmg._core.scaling import ldexp
from jaxmg._core.slicing import indices, window, with_window
from jaxmg._kernels.moves import zeros_after
from jaxmg._matrix import DistMatrix

_ROUNDS = 2


class _Rotations(NamedTuple):
    """An orthogonal map, whose column j is cos[j] x[:, first[j]] + sin[j] x[:, second[j]]."""

    first: Array
    second: Array
    cos: Array
    sin: Array

    @classmethod
    def of_round(cls, number: Array, size: int, dtype: jnp.dtype) -> "_Rotations":
        """After the shuffle, column j is paired with column size - 1 - j."""
        column = indices(size)
        partner = size - 1 - column
        order = lax.sort_key_val(scrambled(2 * number * size + column), column)[1]
        bits = scrambled((2 * number + 1) * size + jnp.minimum(column, partner))
        angle = bits.astype(dtype) * (2 * jnp.pi / 2.0**32) * jnp.sign(partner - column)
        return cls(order, order[::-1], jnp.cos(angle), jnp.sin(angle))

    def inverse(self) -> "_Rotations":
        size = len(self.first)
        place = lax.sort_key_val(self.first, indices(size))[1]
        return _Rotations(place, size - 1 - place, self.cos[place], -self.sin[place])

    def of(self, rows: Array) -> Array:
        first, second = (rows.take(x, axis=1, mode="clip") for x in (self.first, self.second))
        return self.cos * first + self.sin * second


def randomized(a: Scaled, seed: Array) -> DistMatrix:
    """2^power A W + E, for a matrix of whole, contiguous rows."""
    rows, norm, size = a.matrix, a.norm, a.matrix.columns.size
    level = jnp.where(norm > 0, norm * jnp.finfo(norm.dtype).eps / size, 1)
    rounds = _rounds(rows.local, seed)

    def mix(strip: Array, start: Array) -> Array:
        strip = ldexp(strip, a.power)
        for rotations in rounds:
            strip = _hartley(rotations.of(strip))
        row = rows.rows.to_global(position(rows.rows.among), start + indices(len(strip)))[:, None]
        bits = scrambled(scrambled(row) + indices(size).astype(jnp.uint32))
        return jnp.where(row < size, strip + level * (bits.astype(norm.dtype) / 2.0**31 - 1), 0)

    return rows.of(_by_strips(mix, rows.local))


def derandomized(rows: Array, seed: Array) -> Array:
    """U W^H"""
    inverses = [rotations.inverse() for rotations in reversed(_rounds(rows, seed))]

    def unmix(strip: Array, _: Array) -> Array:
        for rotations in inverses:
            strip = rotations.of(_hartley(strip))
        return strip

    return _by_strips(unmix, rows)


def _by_strips(function: Callable[[Array, Array], Array], rows: Array) -> Array:
    shape = strip_width(len(rows)), rows.shape[1]

    def step(start: Array, _: Array, out: Array) -> Array:
        return with_window(out, (start, 0), function(window(rows, (start, 0), shape), start))

    return over_strips(len(rows), shape[0], step, zeros_after(rows.shape, rows[0, 0]))


def _rounds(rows: Array, seed: Array) -> list[_Rotations]:
    size, dtype = rows.shape[1], real_type(rows)
    return [_Rotations.of_round(seed * _ROUNDS + k, size, dtype) for k in range(_ROUNDS)]


def _hartley(rows: Array) -> Array:
    """The transform is real and orthogonal, and its own inverse."""
    if jnp.iscomplexobj(rows):
        return lax.complex(_hartley(rows.real), _hartley(rows.imag))
    spectrum = jnp.fft.fft(rows, norm="ortho")
    return spectrum.real - spectrum.imag
