"""The two-stage eigensolver: A = Q1 B Q1^H, B = Q2 T Q2^H, T = Z diag(w) Z^T, V = Q1 Q2 Z.

Going through a band matrix B makes nearly all the work matrix products. Only B, T and one panel
at a time are replicated; Q1, Q2 and Z stay distributed. The first stage runs on the grid. In the
later ones each device has whole vectors, or rows of all of them, so they see the devices as a line.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmg._algorithms.eigh import to_standard
from jaxmg._algorithms.eigh.back_transform import apply_band_reflectors, apply_sweeps
from jaxmg._algorithms.eigh.divide_conquer import SplitVectors, solve_tridiagonal
from jaxmg._algorithms.eigh.origin import Origin
from jaxmg._algorithms.eigh.to_band import choose_band_width, distribute_padded, reduce_to_band
from jaxmg._algorithms.eigh.to_tridiagonal import reduce_to_tridiagonal
from jaxmg._core.collectives import Axes, pmax, psum
from jaxmg._core.numerics import any_of
from jaxmg._core.slicing import resized
from jaxmg._core.status import Status, first_failure, flag
from jaxmg._matrix import DistMatrix, Distribution, Layout


class Spectrum(NamedTuple):
    values: Array  # all of them, ascending
    vectors: DistMatrix  # the wanted ones, in columns; if none is, a square of scratch
    status: Array


def of_vectors(square: Distribution, wanted: range) -> Distribution:
    """The distribution of `Spectrum.vectors`. Their padding may hold anything."""
    size = square.columns.size
    return Distribution.blocks((size, len(wanted) or size), square.grid.as_row, row_major=False)


def syevd(
    a: DistMatrix, storage: Distribution, wanted: range, origin: Origin | None = None
) -> Spectrum:
    """`diagonalise`, from any distribution."""
    padded = distribute_padded(a, choose_band_width(storage.flat), storage)
    return diagonalise(padded, wanted, origin)


def sygst(a: DistMatrix, factor: DistMatrix) -> DistMatrix:
    """The lower triangle of L^-1 A L^-H, with the padding that `diagonalise` needs."""
    storage = factor.distribution
    return to_standard.sygst(distribute_padded(a, choose_band_width(storage.flat), storage), factor)


def diagonalise(a: DistMatrix, wanted: range, origin: Origin | None = None) -> Spectrum:
    """It reads the lower triangle of a matrix of norm O(1)."""
    layout, axes = a.distribution.flat, a.grid.axes
    target = of_vectors(a.distribution, wanted)
    if layout.size == 1:  # nothing to reduce, and XLA's simplifier aborts on the general program
        one = DistMatrix(jnp.ones_like(a.local[:1, :1]), target)
        return Spectrum(psum(a.local[0, :1].real, axes), one, jnp.int32(0))
    band, panels = reduce_to_band(a, choose_band_width(layout))
    values, z, sweeps, status = _solve_band(band, layout, axes, wanted, origin)
    if z is None:
        vectors = panels.reflectors.packed
    else:
        vectors = apply_band_reflectors(apply_sweeps(z, sweeps, layout, axes), panels)
    return Spectrum(values, DistMatrix(resized(vectors, target.local_shape), target), status)


def band_eigenvalues(band: Array, layout: Layout, axes: Axes) -> tuple[Array, Array]:
    """Those of a band as `reduce_to_band` gives it, ascending, and the status."""
    values, _, _, status = _solve_band(band, layout, axes, range(0))
    return values, status


def _solve_band(
    band: Array, layout: Layout, axes: Axes, wanted: range, origin: Origin | None = None
) -> tuple[Array, SplitVectors | None, Array, Array]:
    """The eigenvalues of B, the ``wanted`` columns of Z, Q2 and the status."""
    diagonal, subdiagonal, sweeps = reduce_to_tridiagonal(band, layout, axes, bool(wanted))
    # Each device chased the bulges itself, and their reflectors fit together only if they all
    # rounded alike.
    diagonal, subdiagonal, differ = _agreed(diagonal, subdiagonal, axes)
    values, z = solve_tridiagonal(diagonal, subdiagonal, layout, axes, wanted, origin)
    failed = flag(jnp.isnan(values[0]), Status.NO_CONVERGENCE)
    return values, z, sweeps, first_failure(failed, flag(differ, Status.VERIFICATION_FAILED))


def _agreed(d: Array, e: Array, axes: Axes) -> tuple[Array, Array, Array]:
    """One copy of T's diagonals for all the devices, and whether theirs differed."""
    highest, negated = jnp.split(pmax(jnp.concatenate([d, e, -d, -e]), axes), 2)
    return highest[: len(d)], highest[len(d) :], any_of(highest != -negated)
