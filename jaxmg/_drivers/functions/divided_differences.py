"""The divided differences of f between all eigenvalues, from those between neighbours."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxmg._core.collectives import Axes, pmax
from jaxmg._drivers.determined.clusters import cluster_width
from jaxmg._drivers.functions.spectral_function import largest
from jaxmg._drivers.products import own_entries, own_indices, past_diagonal


class Profile(NamedTuple):
    """What the derivatives in A need of f, at each eigenvalue.

    A *run* is a stretch of neighbours between which the quotient would lose digits. Within one, the
    integral of the slope takes the place of the values of f.
    """

    runs: jax.Array  # a label
    slopes: jax.Array
    integral: jax.Array
    remainder: jax.Array  # what rounding took from the integral
    has_kink: jax.Array  # and is repeated there
    resolution: jax.Array  # over a shorter gap, the slope is as good as constant

    @classmethod
    def blank(cls, values: jax.Array) -> "Profile":
        def zeros(dtype: jax.typing.DTypeLike) -> jax.Array:
            return jnp.zeros_like(values, dtype)

        numbers = zeros(values.dtype)
        real = jnp.finfo(values.dtype).dtype
        return cls(zeros(jnp.int32), numbers, numbers, numbers, zeros(bool), zeros(real))


def times_differences(
    m: jax.Array, w: jax.Array, values: jax.Array, profile: Profile, axes: Axes
) -> jax.Array:
    """This device's rows of M_ij (f_i - f_j) / (w_i - w_j), with zeros on the diagonal."""
    i, j = Profile(*(own_entries(x, axes) for x in profile)), profile
    h, in_one_run = own_entries(w, axes) - w, i.runs == j.runs
    integral = (i.integral - j.integral) + (i.remainder - j.remainder)
    rise = jnp.where(in_one_run, integral, own_entries(values, axes) - values)
    counts = is_off_diagonal(len(m), len(w), axes)
    # The resolution is only an estimate: f may be far steeper in a small part of the spectrum.
    bends = abs(i.slopes - j.slopes) > jnp.finfo(w.dtype).eps ** 0.5 * largest(j.slopes)
    is_short = (in_one_run & (abs(h) <= jnp.where(bends, 0, j.resolution))) | ~counts
    differences = jnp.where(is_short, (i.slopes + j.slopes) / 2, rise / jnp.where(is_short, 1, h))

    def at_kinks(m: jax.Array) -> jax.Array:
        is_tied = abs(own_entries(w, axes) - w) <= cluster_width(w)
        return is_tied & (i.has_kink | j.has_kink) & is_significant(m, m, axes)

    return jnp.where(counts, differences, 0) * m + nan_where(m, at_kinks, at_kinks)


def is_off_diagonal(count: int, size: int, axes: Axes) -> jax.Array:
    """For each entry of a block of ``count`` rows. None of the padding is."""
    return (past_diagonal(count, size, axes) != 0) & (own_indices(count, axes) < size)


def is_significant(x: jax.Array, m: jax.Array, axes: Axes) -> jax.Array:
    """Where x is more than the rounding of a computed matrix, of which ``m`` has some rows."""
    return abs(x) > jnp.finfo(m.dtype).eps ** 0.5 * pmax(abs(m).max(initial=0), axes)


def nan_where(m: jax.Array, forwards: Callable, backwards: Callable) -> jax.Array:
    """Zero, but NaN where ``forwards(m)`` holds. Its transpose asks ``backwards`` of a cotangent.

    JAX transposes only linear functions, and takes a solve for one.
    """

    def solve_for(holds: Callable) -> Callable:
        return lambda _, x: jnp.where(holds(x), jnp.nan, jnp.zeros_like(x))

    return lax.custom_linear_solve(lambda x: x, m, solve_for(forwards), solve_for(backwards))
