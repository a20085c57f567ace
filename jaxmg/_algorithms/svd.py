"""The polar and the singular value decomposition of a square matrix.

QDWH gives A = W H, and the eigensolver gives H = V diag(s) V^H (Nakatsukasa and Higham, SIAM J.
Sci. Comput. 35, 2013). Between the stages, each device has whole rows of A and of W. The values
alone need neither, and are left to `svdvals`.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxmg._algorithms.eigh import Spectrum, syevd
from jaxmg._algorithms.polar import unitary_factor
from jaxmg._algorithms.svdvals import svdvals
from jaxmg._blas.gemm import gemm
from jaxmg._checks.fingerprint import fingerprint
from jaxmg._checks.screen import Scaled
from jaxmg._core.collectives import psum
from jaxmg._core.loops import over_strips
from jaxmg._core.numerics import abs_squared
from jaxmg._core.scaling import ldexp
from jaxmg._core.slicing import window
from jaxmg._core.status import Status, first_failure, flag
from jaxmg._core.workarounds.schedule import after, together
from jaxmg._kernels.moves import zeros_after
from jaxmg._matrix import DistMatrix, Distribution
from jaxmg._matrix.redistribute import redistribute


class Polar(NamedTuple):
    u: DistMatrix
    h: DistMatrix
    status: Array


class Svd(NamedTuple):
    """The values alone have no matrices."""

    u: DistMatrix | None
    s: Array
    vh: DistMatrix | None
    status: Array


def polar(a: Scaled, storage: Distribution) -> Polar:
    w, h = _polar(a, storage, storage.in_rows)
    return Polar(w, h.hermitian_part(), jnp.int32(0))


def gesvd(a: Scaled, storage: Distribution, vectors: bool) -> Svd:
    if not vectors:
        s, status = svdvals(a, storage)
        return Svd(None, _floored(s), None, status)
    # The caller's check of A = U diag(s) V^H covers every stage.
    w, h = _polar(a, storage, storage.flattened, nearly=True)
    s, v, status = _descending_pairs(h, storage)
    # XLA would finish s last, and what it keeps for that would split the eigensolver's free memory.
    v, s = together(v.without_padding(), s)
    u = gemm(w, v, w.distribution)
    # W was only nearly unitary, which has stretched each value as it has its vector.
    lengths = jnp.sqrt(psum(_column_squares(u.local), u.grid.axes))
    return Svd(u / lengths, lax.cummin(s / lengths), v.H, status)


def _polar(
    a: Scaled, storage: Distribution, of_h: Distribution, nearly: bool = False
) -> tuple[DistMatrix, DistMatrix]:
    """W, and H = W^H A."""
    rows = a.matrix
    if not rows.distribution.has_whole_rows:
        rows = redistribute(rows, storage.flattened.T)
    w = unitary_factor(a._replace(matrix=rows), storage, nearly)
    power = after(w.local, a.power)  # so that the scaled copy is not held during the iteration
    return w, gemm(w.H, rows.of(ldexp(rows.values, power)), of_h)


def _descending_pairs(h: DistMatrix, storage: Distribution) -> Spectrum:
    """Those of a positive semidefinite H. The values of -H ascend as those of H descend."""
    of_h = fingerprint(h)
    minus_h = h.of(jnp.where(of_h.finite_status == 0, h.local * -of_h.scale, 0))
    w, v, status = syevd(minus_h, storage, range(h.rows.size))
    failed = flag(of_h.finite_status != 0, Status.VERIFICATION_FAILED)
    return Spectrum(_floored(0 - w) / of_h.scale, v, first_failure(status, failed))


def _floored(s: Array) -> Array:
    """A value below the rounding error may come out zero or negative, so it gets a tiny floor.

    Each has a floor of its own, since a second derivative is NaN at equal values.
    """
    floors = jnp.finfo(s.dtype).eps ** 2 * jnp.linspace(1, 0, len(s), endpoint=False, dtype=s.dtype)
    return jnp.maximum(s, floors * jnp.abs(s[0]))


def _column_squares(rows: Array) -> Array:
    """In short sums, since the rounding errors of equal terms add up."""
    count, width = rows.shape
    height = min(count, math.isqrt(count) + 1)

    def add(start: Array, fresh: Array, sums: Array) -> Array:
        strip = window(rows, (start, 0), (height, width))
        return sums + jnp.where(fresh[:, None], abs_squared(strip), 0).sum(0)

    return over_strips(count, height, add, zeros_after((width,), rows[0, 0].real))
