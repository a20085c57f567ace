"""Reverse mode: whether the *slopes*, the cotangent of the values, are those of a smooth loss."""

import jax.numpy as jnp
from jax import Array

from jaxmg._core.slicing import indices
from jaxmg._drivers.determined.changes import LEAST_SHARE, Setting, Spectra, sum_of_squares
from jaxmg._drivers.determined.clusters import Spacing, on_both_sides, over_clusters, tolerance

_STEEPEST_POWER = 4  # of the slope of a smooth function, such as log w or 1 / w, near w = 0


def doubts_of_values(
    setting: Setting,
    spectra: Spectra,
    slopes: Array,
    is_alone: Array,
    typical: Array,
    is_tangent: bool,
) -> Array:
    """One for each gap, and one for each zero singular value.

    ``is_alone`` marks the values whose vectors the loss ignores, and ``typical`` is an entry of K.
    """

    def as_sample(x: Array) -> Array:
        """It stands for entries of K that we cannot see, and may be small by chance."""
        return jnp.maximum(x, jnp.minimum(x / jnp.finfo(x.dtype).eps ** 0.25, typical))

    wanted = spectra.wanted
    before, after = on_both_sides(slopes)
    jumps, are_alone = jnp.abs(after - before), jnp.logical_and(*on_both_sides(is_alone, True))
    sizes = over_clusters(jnp.ones_like(slopes), wanted.clusters)
    roots = jnp.sqrt(jnp.maximum(*on_both_sides(sizes)))
    unseen = as_sample(jumps) * roots

    # A function of the values alone may be steep, but must have no kink.
    is_steep = _is_singular(wanted, slopes)
    if is_tangent:
        of_values = jnp.where(spectra.nested.links, unseen, 0)
    else:
        mixing = jnp.maximum(*on_both_sides(wanted.exposures * wanted.roundings)) / wanted.gaps
        of_values = jumps * jnp.where(wanted.links, roots, mixing)
        of_values = jnp.where(_is_smooth(wanted, slopes, is_steep), 0, of_values)
    doubts = jnp.where(are_alone, of_values, jnp.where(wanted.links, unseen, 0))
    if spectra.is_zero is None or setting.is_nested:
        return doubts

    # A singular value is an absolute value, so a smooth function has no slope at zero.
    is_flat = jnp.abs(slopes) <= wanted.values / wanted.scale / tolerance(slopes)
    is_excused = is_alone & (is_flat | is_steep | is_tangent)
    at_zeros = jnp.where(is_alone, slopes, as_sample(jnp.abs(slopes)))
    return jnp.concatenate([doubts, jnp.where(spectra.is_zero & ~is_excused, at_zeros, 0)])


def _is_singular(wanted: Spacing, slopes: Array) -> Array:
    """Whether the slope grows towards w = 0 as that of log w does, or faster."""
    terms, index = jnp.abs(slopes * wanted.values), indices(len(slopes))
    reference = jnp.where(index == jnp.abs(wanted.values).argmax(), terms, 0).sum()
    return (reference > 0) & (terms > reference / 2)


def _is_smooth(wanted: Spacing, slopes: Array, is_steep: Array) -> Array:
    """For each gap, whether it explains the change of slope across it.

    At a minimum of the loss the slopes are all rounding, and only their size tells them from those
    of a kink. Elsewhere they may follow a power of w, if that is more than rounding itself.
    """

    def growth(x: Array) -> Array:
        before, after = on_both_sides(x, jnp.nan)
        return jnp.abs(jnp.log(after / before))

    before, after = on_both_sides(slopes)
    is_tiny = jnp.abs(after - before) <= wanted.gaps / wanted.scale / tolerance(slopes)
    counts = jnp.logical_and(*on_both_sides(is_steep | (jnp.abs(wanted.values) > wanted.widths)))
    return is_tiny | (counts & (growth(slopes) <= _STEEPEST_POWER * growth(wanted.values)))


def curvature_is_lost(nested: Spacing, slopes: Array) -> Array:
    """Whether rounding swamps the quotients of the slopes by the gaps, which a Hessian holds."""
    slopes = slopes / jnp.maximum(jnp.abs(slopes).max(), jnp.finfo(slopes.dtype).tiny)
    (before, after), gaps = on_both_sides(slopes), nested.gaps / nested.scale
    gaps = jnp.where(nested.links, jnp.inf, gaps)
    rounding = jnp.finfo(slopes.dtype).eps * jnp.maximum(jnp.abs(before), jnp.abs(after))
    curvature = sum_of_squares((after - before) / gaps) + sum_of_squares(LEAST_SHARE * slopes)
    return sum_of_squares(rounding / gaps) > tolerance(slopes) ** 2 * curvature
