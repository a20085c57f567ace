"""The divided differences of f between all eigenvalues, from those between neighbours."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxmg._drivers.eigen.basis import is_off_diagonal, is_significant, nan_where, width_of_pairs
from jaxmg._drivers.functions.spectral_function import largest
from jaxmg._matrix import DistMatrix


class Profile(NamedTuple):
    """What the derivatives in A need of f, at each eigenvalue.

    A *run* is a stretch of neighbours between which the quotient would lose digits. Within one, the
    integral of the slope takes the place of the values of f.
    """

    runs: Array  # a label
    slopes: Array
    integral: Array
    remainder: Array  # what rounding took from the integral
    has_kink: Array  # and is repeated there
    resolution: Array  # over a shorter gap, the slope is as good as constant

    @classmethod
    def blank(cls, values: Array) -> "Profile":
        def zeros(dtype: jax.typing.DTypeLike) -> Array:
            return jnp.zeros_like(values, dtype)

        numbers = zeros(values.dtype)
        real = jnp.finfo(values.dtype).dtype
        return cls(zeros(jnp.int32), numbers, numbers, numbers, zeros(bool), zeros(real))


def times_differences(
    m: DistMatrix, w: Array, values: Array, profile: Profile, widths: Array | None = None
) -> DistMatrix:
    """M_ij (f_i - f_j) / (w_i - w_j), with zeros on the diagonal."""
    i, j = Profile(*map(m.for_rows, profile)), Profile(*map(m.for_columns, profile))
    h, in_one_run = m.for_rows(w) - m.for_columns(w), i.runs == j.runs
    integral = (i.integral - j.integral) + (i.remainder - j.remainder)
    rise = jnp.where(in_one_run, integral, m.for_rows(values) - m.for_columns(values))
    counts = is_off_diagonal(m)
    # The resolution is only an estimate: f may be far steeper in a small part of the spectrum.
    bends = abs(i.slopes - j.slopes) > jnp.finfo(w.dtype).eps ** 0.5 * largest(profile.slopes)
    is_short = (in_one_run & (abs(h) <= jnp.where(bends, 0, j.resolution))) | ~counts
    differences = jnp.where(is_short, (i.slopes + j.slopes) / 2, rise / jnp.where(is_short, 1, h))

    def at_kinks(m: DistMatrix) -> Array:
        is_tied = abs(m.for_rows(w) - m.for_columns(w)) <= width_of_pairs(m, w, widths)
        return is_tied & (i.has_kink | j.has_kink) & is_significant(m.local, m)

    return m.of(jnp.where(counts, differences, 0) * m.values) + nan_where(m, at_kinks, at_kinks)
