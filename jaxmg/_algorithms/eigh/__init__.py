"""The two-stage eigensolver: A = Q1 B Q1^H, B = Q2 T Q2^H, T = Z diag(w) Z^T, V = Q1 Q2 Z.

Going through a band matrix B makes nearly all the work matrix products. Only B, T and one panel
at a time are replicated; Q1, Q2 and Z stay distributed. The first stage runs on the grid. In the
later ones each device has whole vectors, or rows of all of them, so they see the devices as a line.
"""

import jax
import jax.numpy as jnp

from jaxmg._algorithms.eigh.back_transform import apply_band_reflectors, apply_sweeps
from jaxmg._algorithms.eigh.divide_conquer import solve_tridiagonal
from jaxmg._algorithms.eigh.to_band import choose_band_width, distribute_padded, reduce_to_band
from jaxmg._algorithms.eigh.to_tridiagonal import reduce_to_tridiagonal
from jaxmg._core.collectives import Axes, pmax, psum
from jaxmg._core.numerics import any_of
from jaxmg._core.status import Status, first_failure, flag
from jaxmg._matrix.distribution import Distribution
from jaxmg._matrix.matrix import DistMatrix


def syevd(
    block: jax.Array, distribution: Distribution, wanted: range
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """`diagonalise`, from this device's block of columns."""
    return diagonalise(distribute(block, distribution), wanted)


def distribute(block: jax.Array, square: Distribution) -> DistMatrix:
    """The matrix of this device's block of columns, with the padding that `diagonalise` needs."""
    return distribute_padded(block, choose_band_width(square.flat), square)


def diagonalise(a: DistMatrix, wanted: range) -> tuple[jax.Array, jax.Array, jax.Array]:
    """All values, this device's block of the wanted vectors, and the status.

    It reads the lower triangle of a matrix of norm O(1).
    """
    layout, axes = a.distribution.flat, a.grid.axes
    if layout.size == 1:  # nothing to reduce, and XLA's simplifier aborts on the general program
        return psum(a.local[0, :1].real, axes), jnp.ones_like(a.local[:1, :1]), jnp.int32(0)
    band, panels = reduce_to_band(a, choose_band_width(layout))
    diagonal, subdiagonal, sweeps = reduce_to_tridiagonal(band, layout, axes, bool(wanted))
    # Each device chased the bulges itself, and their reflectors fit together only if they all
    # rounded alike.
    diagonal, subdiagonal, differ = _agreed(diagonal, subdiagonal, axes)
    values, z = solve_tridiagonal(diagonal, subdiagonal, layout, axes, wanted)
    status = first_failure(
        flag(jnp.isnan(values[0]), Status.NO_CONVERGENCE), flag(differ, Status.VERIFICATION_FAILED)
    )
    if z is None:
        return values, panels.reflectors.packed[: layout.block, : layout.size], status
    x = apply_sweeps(z, sweeps, layout, axes)
    return values, apply_band_reflectors(x, panels), status


def _agreed(d: jax.Array, e: jax.Array, axes: Axes) -> tuple[jax.Array, jax.Array, jax.Array]:
    """One copy of T's diagonals for all the devices, and whether theirs differed."""
    highest, negated = jnp.split(pmax(jnp.concatenate([d, e, -d, -e]), axes), 2)
    return highest[: len(d)], highest[len(d) :], any_of(highest != -negated)
