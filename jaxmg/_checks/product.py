"""Screens the factors of a product and verifies it, with one pass over each of the three matrices.

For different probes p and q, (q^T A) (B p) - q^T C p is about as large as ||A B - C||. The products
with the probes stay split as the matrices are, since a side may be far longer than a shard is wide.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxmg._core.collectives import Axes, joined, pmin, position, psum
from jaxmg._core.integers import round_up
from jaxmg._core.numerics import error_in_eps
from jaxmg._core.probes import norm_from_forms, probes
from jaxmg._core.scaling import exponent, ldexp
from jaxmg._core.status import Status, flag
from jaxmg._kernels.survey import survey_rows

_SLACK = 4  # between a typical error and the limit
_SHORTEST_PARTIAL_SUM = 32  # that BLAS or XLA makes, by blocks or by the lanes of a register


class Vectors(NamedTuple):
    """This device's part of a vector for each probe."""

    part: jax.Array
    size: int
    split: Axes

    @classmethod
    def of_probes(cls, length: int, size: int, split: Axes, dtype: jnp.dtype) -> "Vectors":
        return cls(probes(length, first=position(split) * length).astype(dtype), size, split)

    def times(self, other: "Vectors") -> jax.Array:
        """x^T y, for each x of these and each y of the others."""
        if self.split != other.split:
            return self._whole().times(other._whole())
        # XLA adds up a reduction as a tree, where a matrix product might add one term at a time.
        return psum((self.part[:, None] * other.part).sum(-1), self.split)

    def _whole(self) -> "Vectors":
        if not self.split:
            return self
        whole = joined(self.part, self.split, axis=1)
        return Vectors(whole[:, : self.size], self.size, ())


class Sketch(NamedTuple):
    """What a pass leaves of M = scale A, as a `Survey` does of a square matrix."""

    scale: jax.Array
    norm: jax.Array
    times_probes: Vectors  # M p
    probes_times: Vectors  # p^T M

    @classmethod
    def of(cls, block: jax.Array, shape: tuple[int, int], splits: tuple[Axes, Axes]) -> "Sketch":
        """From this device's block of a matrix whose rows and columns ``splits`` cut."""
        (height, width), (row_axes, column_axes) = block.shape, splits
        q, p = (
            # The native form reads four at a time.
            probes(round_up(length, 4), first=position(split) * length).astype(block.dtype)
            for length, split in zip(block.shape, splits, strict=True)
        )
        own_scale, squares, _, right, left = survey_rows(block, p, q)
        scale = pmin(own_scale, row_axes + column_axes)
        ratio = scale / own_scale
        return cls(
            scale,
            jnp.sqrt(psum(squares * ratio**2, row_axes + column_axes)),
            Vectors(psum(right[:, :height] * ratio, column_axes), shape[0], row_axes),
            Vectors(psum(left[:, :width] * ratio, row_axes), shape[1], column_axes),
        )

    @property
    def T(self) -> "Sketch":
        return self._replace(times_probes=self.probes_times, probes_times=self.times_probes)

    def conj(self) -> "Sketch":
        right, left = (x._replace(part=x.part.conj()) for x in self[2:])
        return self._replace(times_probes=right, probes_times=left)

    @property
    def largest_exponent(self) -> jax.Array:
        return -exponent(self.scale)

    @property
    def finite_status(self) -> jax.Array:
        return flag(~jnp.isfinite(self.norm), Status.NON_FINITE)


def verdict_on_product(a: Sketch, b: Sketch, c: Sketch, panel_width: int) -> jax.Array:
    """The status of A B = C. All norms are Frobenius norms, and K is the number of terms.

    No order of summation leaves an error above K eps ||A|| ||B|| / 2, but that can exceed ||C||.
    Roundings of independent signs reach only sqrt(K) eps ||A|| ||B||. Those of equal terms add up:
    to K eps ||C|| if the terms have one sign, and else to the number of partial sums times
    eps ||A|| ||B||.
    """
    of_c = c.times_probes
    rows, terms, columns = of_c.size, b.times_probes.size, c.probes_times.size
    info, both = jnp.finfo(c.norm.dtype), a.largest_exponent + b.largest_exponent
    q = Vectors.of_probes(of_c.part.shape[1], rows, of_c.split, of_c.part.dtype)
    found, norm = (ldexp(x, c.largest_exponent - both) for x in (q.times(of_c), c.norm))
    error = norm_from_forms(a.probes_times.times(b.times_probes) - found)

    norms, partial_sums = a.norm * b.norm, terms / min(panel_width, _SHORTEST_PARTIAL_SUM)
    typical = _SLACK * error_in_eps(max(rows, terms, columns))  # the passes have long sums too
    coherent = jnp.minimum(partial_sums * norms + terms * norm, terms * norms)
    # The passes take subnormal entries of any of the three for zero.
    flushed = (terms * max(rows, columns)) ** 0.5 * (
        info.tiny * a.scale * b.norm + info.tiny * b.scale * a.norm
    ) + ldexp(jnp.asarray(terms * (rows * columns) ** 0.5, info.dtype), info.minexp - both)
    limit = float(info.eps) * (typical * norms + coherent) + _SLACK * flushed
    return flag(~(jnp.isfinite(c.norm) & (error <= limit)), Status.VERIFICATION_FAILED)
