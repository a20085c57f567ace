"""Clusters of eigenvalues or singular values that are equal within rounding, and their bases."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxmg._core.collectives import pmax, psum
from jaxmg._core.linear_map import linear_map
from jaxmg._core.loops import over_strips, strip_width
from jaxmg._core.numerics import abs_squared, error_in_eps
from jaxmg._core.probes import probes
from jaxmg._core.slicing import indices, window, with_window
from jaxmg._core.types import Pair
from jaxmg._core.varying import uniformly_varying, vary, varying_axes
from jaxmg._matrix import DistMatrix, Distribution

_MARGIN_IN_32_BITS = 32
_LEAST_EXPOSURE = 1 / 4


def cluster_width(spectrum: Array) -> Array:
    """How far rounding may spread equal eigenvalues of a standard problem."""
    return margin(spectrum) * rounding_of(spectrum)


def rounding_of(spectrum: Array) -> Array:
    return jnp.finfo(spectrum.dtype).eps * largest_of(spectrum)


def largest_of(spectrum: Array) -> Array:
    return jnp.abs(finite(spectrum)).max(initial=0)


def margin(spectrum: Array) -> float:
    """The width of a cluster over the typical rounding. 32-bit types have no digits for much."""
    is_wide = jnp.finfo(spectrum.dtype).bits == 64
    return 4 * error_in_eps(len(spectrum)) if is_wide else _MARGIN_IN_32_BITS


def tolerance(x: Array) -> float:
    """A derivative whose relative error may be above this is NaN."""
    return float(jnp.finfo(x.dtype).eps) ** (1 / 3)


def finite(w: Array) -> Array:
    """A dropped pair has the value +inf, and a zero vector, so any value may stand for it."""
    return jnp.where(jnp.isinf(w), 0, w)


class Spacing(NamedTuple):
    """Some consecutive values of a sorted spectrum."""

    values: Array
    gaps: Array  # before each, and after the last; inf where there is no neighbour
    roundings: Array  # the typical error of each
    widths: Array  # within which another value counts as equal to each
    scale: Array  # the largest magnitude in the spectrum, or 1 if that is 0

    @classmethod
    def of(cls, spectrum: Array, subset: range, widths: Array) -> "Spacing":
        values, largest = spectrum[subset.start : subset.stop], largest_of(spectrum)
        gaps = jnp.abs(jnp.diff(jnp.pad(spectrum, 1, constant_values=jnp.inf)))
        gaps = jnp.where(jnp.isnan(gaps), jnp.inf, gaps)[subset.start : subset.stop + 1]
        widths = jnp.broadcast_to(widths, values.shape)
        scale = jnp.where(largest > 0, largest, 1)
        return cls(values, gaps, widths / margin(spectrum), widths, scale)

    @property
    def exposures(self) -> Array:
        """The share of the rounding that moves each value and its vector. Small ones get less."""
        return jnp.clip(jnp.abs(self.values) / self.scale, _LEAST_EXPOSURE, 1)

    def narrowed(self) -> "Spacing":
        """For a decaying spectrum in a 32-bit type. What may be zeros still forms one cluster."""
        if jnp.finfo(self.values.dtype).bits == 64:
            return self
        may_be_zero = jnp.abs(self.values) <= self.widths
        return self._replace(widths=self.widths * jnp.where(may_be_zero, 1, self.exposures))

    @property
    def links(self) -> Array:
        """For each gap, whether it lies within a cluster."""
        return self.gaps <= jnp.maximum(*on_both_sides(self.widths))

    @property
    def cuts_cluster(self) -> Array:
        return self.links[0] | self.links[-1]

    @property
    def clusters(self) -> Array:
        """For each value, the index of the first in its cluster.

        A long chain of close values is broken up, so that no cluster is more than a width across.
        """
        index, starts_chain = indices(len(self.values)), ~self.links[:-1]
        first = lax.cummax(jnp.where(starts_chain, index, 0))
        steps = jnp.abs(self.values - self.values[first]) // self.widths[first]
        starts = starts_chain | (steps > jnp.roll(steps, 1))
        return lax.cummax(jnp.where(starts, index, 0))


def on_both_sides(x: Array, outside: float = 0) -> Pair:
    """For each gap, the entry of ``x`` before it and that after it."""
    padded = jnp.pad(x, 1, constant_values=outside)
    return padded[:-1], padded[1:]


def over_clusters(x: Array, clusters: Array) -> Array:
    """Each column becomes the sum of those in its cluster."""
    return jnp.zeros_like(x).at[..., clusters].add(x)[..., clusters]


def at_rows(vector: Array, rows: Array) -> Array:
    """Its entries at a column of indices, and zeros past its end."""
    return vector.take(rows, mode="fill", fill_value=0)


class Pairs(NamedTuple):
    """Some rows of a table of all values (i) against the wanted ones (j)."""

    gaps: Array  # which a rule divides by
    counts: Array  # neither padding nor a dropped pair
    is_diagonal: Array
    is_equal: Array
    roundings: Array
    widths: Array

    @classmethod
    def of(cls, every: Spacing, wanted: Spacing, first: int, rows: Array) -> "Pairs":
        """``first`` is the index of the first wanted value, and ``rows`` a column of indices."""
        u, w = at_rows(every.values, rows), wanted.values
        gaps = finite(w) - finite(u)
        counts = (rows < len(every.values)) & ~jnp.isinf(u) & ~jnp.isinf(w)
        widths = jnp.maximum(at_rows(every.widths, rows), wanted.widths)
        roundings = jnp.sqrt(at_rows(every.roundings, rows)) * jnp.sqrt(wanted.roundings)
        is_diagonal = rows == first + indices(len(w))
        return cls(gaps, counts, is_diagonal, jnp.abs(gaps) <= widths, roundings, widths)

    @property
    def is_distinct(self) -> Array:
        return self.counts & ~self.is_equal

    def is_near(self, growth: ArrayLike = 1) -> Array:
        """Where ``growth`` times the mixing of distinct vectors by rounding is not tolerable."""
        is_blurred = jnp.abs(self.gaps) * tolerance(self.gaps) < growth * self.roundings
        return self.is_distinct & is_blurred

    def divisors(self, scale: ArrayLike) -> Array:
        """The gaps, with something of their unit in the place of those that are none."""
        return jnp.where(self.is_distinct, self.gaps, scale)


def generic_weights(count: int, dtype: jnp.dtype) -> Array:
    """A fixed vector without structure. For two entries, its reflector is far from a swap."""
    index, (first, second) = indices(count), probes(count, 2)
    weights = jnp.sign(first) * jnp.where(index % 2 == 0, 1, 0.29) * (1 + 0.06 * second)
    if jnp.issubdtype(dtype, jnp.complexfloating):
        weights = weights * jnp.exp(1j * (index + 0.3 * first))
    return weights.astype(dtype)


def in_generic_bases(v: DistMatrix, clusters: Array, is_nested: bool = False) -> DistMatrix:
    """Reflects the columns of each cluster among themselves, and leaves the others as they are.

    In a basis that shares the structure of the loss, as the unit vectors may, the cotangent need
    not show that the loss tells a cluster's vectors apart. In a generic one it does. A nested
    rule takes other reflectors, since the rule that it serves would undo the same ones.
    """
    z = generic_weights(len(clusters) + 1, v.dtype)
    z, v = z[1:] if is_nested else z[:-1], v.to(Distribution.blocks(v.shape, v.grid))
    return linear_map(_Reflection(), (z, clusters), (), vary(v, varying_axes((v, clusters))))


class _Reflection:
    """V (I - 2 z z^H / ||z||^2) on each cluster. It works in place, by strips of rows."""

    @staticmethod
    @uniformly_varying
    def apply(fixed: Pair, moving: object, v: DistMatrix) -> DistMatrix:
        (z, clusters), (count, width) = fixed, v.local.shape
        has_company = over_clusters(jnp.ones_like(clusters), clusters) > 1
        factors = 2 * z.conj() / over_clusters(abs_squared(z), clusters)
        height, own_clusters = strip_width(count), v.for_columns(clusters)[0]

        def reflect(start: Array, fresh: Array, rows: Array) -> Array:
            strip = window(rows, (start, 0), (height, width))
            zeros = jnp.zeros((height, len(z)), z.dtype)
            sums = psum(zeros.at[:, own_clusters].add(strip * v.for_columns(z)), v.grid.own_row)
            reflected = strip - sums[:, own_clusters] * v.for_columns(factors)
            is_changed = fresh[:, None] & v.for_columns(has_company)
            return with_window(rows, (start, 0), jnp.where(is_changed, reflected, strip))

        # All the devices of a grid row must take the same number of trips.
        sharing_rows = () if v.grid.columns == 1 else v.grid.axes
        trips = count * pmax(jnp.int32(has_company.any()), sharing_rows)
        return v.of(over_strips(count, height, reflect, v.local, end=trips))

    def transpose(self, fixed: Pair, moving: object, v: DistMatrix) -> DistMatrix:
        return linear_map(self, (fixed[0].conj(), fixed[1]), moving, v)
