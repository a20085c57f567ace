"""Forward mode: which tangents are not determined."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxmg._core.collectives import Axes, pmax, psum
from jaxmg._core.types import Pair
from jaxmg._drivers.determined.changes import (
    Alarms,
    Setting,
    Spectra,
    Terms,
    among_all,
    nan_if,
    sum_of_squares,
)
from jaxmg._drivers.determined.clusters import Pairs, at_rows, over_clusters, tolerance
from jaxmg._matrix import DistMatrix


def alarmed(vectors: DistMatrix, alarm: Array) -> DistMatrix:
    """The vectors, with a tangent that is NaN in the columns where that of ``alarm`` is."""
    return vectors.of(_with_tangent_of(vectors.values, vectors.for_columns(alarm)))


@jax.custom_jvp
def _with_tangent_of(values: Array, alarm: Array) -> Array:
    return values


@_with_tangent_of.defjvp
def _(primals: Pair, tangents: Pair) -> Pair:
    return _with_tangent_of(*primals), tangents[0] + tangents[1].astype(tangents[0].dtype)


def with_alarm(tangent: DistMatrix, alarm: Array) -> DistMatrix:
    """The tangent of some vectors, with the NaN of their alarm's."""
    return tangent.of(tangent.values + tangent.for_columns(alarm))


def raised_alarms(setting: Setting, spectra: Spectra, changes: Terms) -> Alarms:
    """A cluster's vectors keep a tangent if M is a multiple of the identity on it."""
    axes, m, is_zero = setting.axes, changes.over_gaps, spectra.is_zero
    assert m is not None
    rows = spectra.own_rows(setting)
    pairs, clusters = spectra.pairs(setting), spectra.wanted.clusters
    matrices = jax.tree.leaves(changes._replace(values=None))
    largest = pmax(jnp.stack([jnp.abs(x).max() for x in matrices]).max(), axes)
    negligible = jnp.finfo(m.dtype).eps ** 0.5 * largest

    def in_any_row(flags: Array) -> Array:
        return over_clusters(pmax(flags.any(0).astype(jnp.int32), axes), clusters) > 0

    diagonal = psum(jnp.where(pairs.is_diagonal, m.real, 0).sum(0), axes)
    unlike = jnp.abs(diagonal - at_rows(among_all(setting, spectra, diagonal), rows))
    others = pairs.counts & ~pairs.is_diagonal
    splits = others & pairs.is_equal & (jnp.maximum(jnp.abs(m), unlike) > negligible)
    blurs = pairs.is_near() & (m != 0)
    if setting.is_differentiated:
        blurs = pairs.is_near(spectra.wanted.scale / jnp.abs(pairs.gaps))
    are_zero = False if is_zero is None else at_rows(is_zero, rows) & is_zero
    of_values = in_any_row(splits | jnp.where(are_zero, False, blurs))
    if setting.is_nested and not setting.is_differentiated:
        blurs &= _blur_counts(axes, pairs, m / jnp.where(largest > 0, largest, 1))
    if is_zero is None:
        right = in_any_row(splits | blurs) if setting.is_nested else of_values
        return Alarms(*(nan_if(x, m) for x in (of_values, right, right)))

    # U and V need not turn alike in the null space, and U can leave it.
    negligible = 0 * negligible if setting.is_nested else negligible
    skew = jnp.zeros_like(m) if changes.over_sums is None else changes.over_sums
    leaves_zero = are_zero & (jnp.maximum(jnp.abs(m), jnp.abs(skew)) > negligible)
    right = left = in_any_row(splits | blurs | (leaves_zero & others))
    if changes.outside is not None:
        left |= in_any_row(is_zero & (jnp.abs(changes.outside) > negligible))
        if setting.is_differentiated:
            left |= spectra.wanted.values * tolerance(m) < spectra.wanted.roundings
    left |= in_any_row(leaves_zero) & has_free_null_vectors(is_zero, changes.outside is not None, m)
    right, left = (x | (is_zero & (x & is_zero).any()) for x in (right, left))
    return Alarms(*(nan_if(x, m) for x in (of_values, right, left)))


def _blur_counts(axes: Axes, pairs: Pairs, m: Array) -> Array:
    """Whether the entries of M that small gaps blur add up to much beside all of it.

    That is the test for a nested rule. The rule that it serves has a stricter one for the vectors
    that the loss uses, and only sums over the others.
    """
    sizes = jnp.where(pairs.is_distinct, jnp.abs(m), 0)
    errors = sizes * pairs.roundings / pairs.divisors(1)
    error, size = psum((sum_of_squares(errors), sum_of_squares(sizes)), axes)
    return error > tolerance(m) ** 2 * size


def has_free_null_vectors(is_zero: Array, is_tall: bool, like: Array) -> Array:
    """Whether V leaves more than a sign of the columns of U for zero singular values open."""
    return is_zero.sum() > (0 if is_tall or jnp.iscomplexobj(like) else 1)
