"""When the QR algorithm may split a Hessenberg matrix, and what it does if it stalls."""

import jax.numpy as jnp
from jax import Array

from jaxmg._core.numerics import largest_part
from jaxmg._core.slicing import Offset, indices
from jaxmg._kernels.schur.pairs import Diagonals, following, preceding

STALLS_BEFORE_A_KICK = 6  # sweeps without a new eigenvalue


def least_entry(dtype: jnp.dtype) -> float:
    """Below this, in a matrix of norm O(1), a bulge could underflow on its way."""
    info = jnp.finfo(dtype)
    return float(info.tiny / info.eps) ** 0.5


def top_of_block(h: Diagonals, end: Offset, stalls: Array) -> Array:
    """The last row before ``end`` whose entry below the diagonal is negligible, or 0.

    The test is that of Ahues and Tisseur (LAPACK Working Note 122), which spares small eigenvalues.
    After many ``stalls``, it is enough to be below the rounding of the largest entry.
    """
    eps, next_main = jnp.finfo(h.main.dtype).eps, following(h.main)
    main, below, above = map(largest_part, h)
    near = main + following(main)
    near = jnp.where(near == 0, preceding(below) + following(below), near)
    moves_little = below * above <= eps * following(main) * largest_part(h.main - next_main)
    relaxed = jnp.where(stalls > 2 * STALLS_BEFORE_A_KICK, eps, least_entry(h.main.dtype))
    is_negligible = ((below <= eps * near) & moves_little) | (below <= relaxed)
    row = indices(len(main)) + 1
    return jnp.where(is_negligible & (row < end), row, 0).max()


def kicked(shifts: Array, h: Diagonals, end: Offset, stalls: Array) -> Array:
    """The pairs of ``shifts`` or, every few ``stalls``, LAPACK's exceptional ones."""
    row = end - 1 - 2 * indices(len(shifts))
    size = sum(jnp.abs(h.below.take(row - k, mode="clip")) for k in (1, 2))
    centre, spread = h.main.take(row, mode="clip") + 0.75 * size, 0.4375**0.5 * 1j * size
    exceptional = jnp.stack([centre + spread, centre - spread], 1)
    return jnp.where((stalls > 0) & (stalls % STALLS_BEFORE_A_KICK == 0), exceptional, shifts)
