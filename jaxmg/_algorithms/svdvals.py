"""The singular values alone of a square matrix.

A is reduced to an upper band matrix B. The Jordan-Wielandt matrix [0 B^H; B 0] has the eigenvalues
s and -s. With its two halves interleaved it is a band matrix too (Golub and Kahan, SIAM J. Numer.
Anal. 2, 1965), which the later stages of the eigensolver take.
"""

import jax.numpy as jnp
from jax import Array, lax

from jaxmg._algorithms.eigh import band_eigenvalues
from jaxmg._algorithms.eigh.to_band import choose_band_width, padded_length
from jaxmg._algorithms.to_upper_band import reduce_to_upper_band
from jaxmg._checks.fingerprint import fingerprint
from jaxmg._checks.screen import Scaled
from jaxmg._checks.singular import verdict_on_band, verdict_on_pairs
from jaxmg._core.probes import probes
from jaxmg._core.scaling import ldexp
from jaxmg._core.slicing import pad_to
from jaxmg._core.status import first_failure
from jaxmg._matrix import Distribution, Layout
from jaxmg._matrix.redistribute import redistribute


def svdvals(a: Scaled, storage: Distribution) -> tuple[Array, Array]:
    """The values, which descend, and the status."""
    size, axes = storage.columns.size, storage.grid.axes
    # A^T and conj(A) have the same values, so the matrix is taken as it lies in memory.
    given = a.matrix.of(ldexp(a.matrix.local, a.power)).column_major
    of_a, p = fingerprint(given), probes(size).astype(given.dtype)
    unit = given.of(jnp.where(of_a.finite_status == 0, given.local * of_a.scale, 0))

    b = choose_band_width(storage.flat) // 2  # interleaving doubles it
    band, p, images = reduce_to_upper_band(redistribute(unit, storage), b, p, of_a.times_probes)
    of_band = verdict_on_band(band, p, images, of_a.norm, axes)

    doubled = Layout(2 * size, 1, storage.grid.size)
    w, status = band_eigenvalues(_jordan_wielandt(band), doubled, axes)
    s = (w[::-1] - w)[:size] / 2  # unlike the upper half of w, this is never negative
    return s / of_a.scale, first_failure(status, of_band, verdict_on_pairs(w, of_a.norm, axes))


def _jordan_wielandt(band: Array) -> Array:
    """Its lower band. Column j of B has the index 2 j in it, and row i has 2 i + 1."""
    size, width = len(band), 2 * (band.shape[1] - 1)
    zero = band.dtype.type(0)
    even = lax.pad(band[:, :1], zero, [(0, 0, 0), (1, width - 1, 0)])
    odd = lax.pad(band[:, 1:].conj(), zero, [(0, 0, 0), (1, 1, 1)])
    interleaved = jnp.stack([even, odd], 1).reshape(2 * size, width + 1)
    return pad_to(interleaved, (padded_length(2 * size, width), width + 1))
