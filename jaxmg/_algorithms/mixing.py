"""Makes a square matrix generic, as QDWH needs: A -> A W + E, for a fixed unitary W and a tiny E.

QDWH's steps are backward stable if their QR pivots on columns (Nakatsukasa and Higham, SIAM J.
Matrix Anal. Appl. 33, 2012), which would take a message for each column. Without that, a column
that depends on the few before it is the danger, and W leaves none. It is two rounds of scattered
signs and a Hartley transform, which each device applies to its own rows.

QDWH keeps a zero singular value at zero. E is noise of the size of A's rounding, which leaves none.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from jaxmg._core.collectives import Axes, position
from jaxmg._core.probes import probes, scrambled
from jaxmg._core.scaling import ldexp
from jaxmg._core.strips import indices, over_strips, strip_width, window, with_window
from jaxmg._kernels.moves import zeros_after

_ROUNDS = 2


def mixed(rows: jax.Array, power: jax.Array, norm: jax.Array, axes: Axes) -> jax.Array:
    """2^power A W + E, where 2^power A has that Frobenius ``norm``. Padding rows stay zero."""
    count, size = rows.shape
    level = jnp.where(norm > 0, norm * jnp.finfo(norm.dtype).eps / size, 1)

    def mix(strip: jax.Array, start: jax.Array) -> jax.Array:
        strip = ldexp(strip, power)
        for signs in _signs(size):
            strip = _hartley(strip * signs)
        row = (position(axes) * count + start + indices(len(strip)))[:, None]
        bits = scrambled(scrambled(row) + indices(size).astype(jnp.uint32))
        return jnp.where(row < size, strip + level * (bits.astype(norm.dtype) / 2.0**31 - 1), 0)

    return _by_strips(mix, rows)


def unmixed(rows: jax.Array) -> jax.Array:
    """U W^H"""

    def unmix(strip: jax.Array, _: jax.Array) -> jax.Array:
        for signs in _signs(rows.shape[1])[::-1]:
            strip = _hartley(strip) * signs
        return strip

    return _by_strips(unmix, rows)


def _by_strips(function: Callable[[jax.Array, jax.Array], jax.Array], rows: jax.Array) -> jax.Array:
    shape = strip_width(len(rows)), rows.shape[1]

    def step(start: jax.Array, _: jax.Array, out: jax.Array) -> jax.Array:
        return with_window(out, (start, 0), function(window(rows, (start, 0), shape), start))

    return over_strips(len(rows), shape[0], step, zeros_after(rows.shape, rows[0, 0]))


def _signs(size: int) -> jax.Array:
    return jnp.sign(probes(size, _ROUNDS))


def _hartley(rows: jax.Array) -> jax.Array:
    """The transform is real and orthogonal, and its own inverse."""
    if jnp.iscomplexobj(rows):
        return lax.complex(_hartley(rows.real), _hartley(rows.imag))
    spectrum = jnp.fft.fft(rows, norm="ortho")
    return spectrum.real - spectrum.imag
