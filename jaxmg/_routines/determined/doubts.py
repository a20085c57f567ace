"""Reverse mode: the error of a gradient, beside its size.

Cotangents are in the unit of the largest, and gaps in that of the spectrum, so no square overflows.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxmg._core.collectives import pmax, psum
from jaxmg._core.numerics import abs_squared
from jaxmg._routines.clusters import Pairs, tolerance
from jaxmg._routines.determined.changes import (
    LEAST_SHARE,
    Changes,
    Setting,
    Spectra,
    among_all,
    as_rows,
    between_distinct,
    largest_entry,
    sum_of_squares,
)
from jaxmg._routines.determined.slopes import doubts_of_values
from jaxmg._routines.products import transposed


class _Squares(NamedTuple):
    """The squared norms of the doubts and of the entries of K."""

    doubt: Any = 0
    gradient: Any = 0

    @classmethod
    def of(cls, doubts: jax.Array, entries: jax.Array) -> "_Squares":
        return cls(sum_of_squares(doubts), sum_of_squares(entries))

    def plus(self, other: "_Squares") -> "_Squares":
        return _Squares(self.doubt + other.doubt, self.gradient + other.gradient)


def judged(
    setting: Setting, spectra: Spectra, cotangents: Changes, is_tangent: bool = False
) -> tuple[Changes, jax.Array]:
    """The cotangents for the rule, and whether the gradient is in doubt.

    ``is_tangent`` says that they are the tangents of cotangents, along a change of the matrix.
    """
    axes, values, squares = setting.axes, cotangents.values, _Squares()
    is_alone = jnp.ones(spectra.wanted.values.shape, bool)  # the loss ignores the value's vectors
    unit = pmax(largest_entry(cotangents), axes)
    unit = jnp.where(unit > 0, unit, 1)
    if cotangents.over_gaps is not None:
        matrices = jax.tree.leaves(cotangents._replace(values=None))
        is_used = functools.reduce(jnp.logical_or, ((x != 0).any(0) for x in matrices))
        is_alone = pmax(is_used.astype(jnp.int32), axes) == 0
        cotangents, squares = _of_vectors(setting, spectra, cotangents, unit)
    if values is not None:
        doubts = doubts_of_values(setting, spectra, values, is_alone, is_tangent)
        squares = squares.plus(_Squares.of(doubts / unit, values / unit))
    return cotangents, squares.doubt > tolerance(unit) ** 2 * squares.gradient


class _Sizes(NamedTuple):
    """Of the vectors' cotangents, which their rounding is in proportion to."""

    noise: jax.Array  # for each pair, in C - C^H
    lengths: jax.Array  # for each pair, the sum of the norms of its two
    longest: jax.Array


def _of_vectors(
    setting: Setting, spectra: Spectra, cotangents: Changes, unit: jax.Array
) -> tuple[Changes, _Squares]:
    axes, wanted = setting.axes, spectra.wanted
    tables = {"over_gaps": spectra.pairs(setting.first, axes)}
    if cotangents.over_sums is not None:
        tables["over_sums"] = spectra.sums(wanted.values, axes, setting.is_nested)

    # The rule has divided C by the gaps, and the cotangent of U by s.
    cs = {
        name: getattr(cotangents, name) / unit * (pairs.divisors(wanted.scale) / wanted.scale)
        for name, pairs in tables.items()
    }
    inside = sum(abs_squared(c).sum(0) for c in cs.values())
    outside = 0 if cotangents.outside is None else abs_squared(cotangents.outside / unit).sum(0)
    inside, outside = psum((inside, outside + jnp.zeros_like(inside)), axes)
    lengths = jnp.sqrt(inside + outside * _divisors_outside(setting, spectra) ** 2)

    adjoints = {name: _adjoint(setting, spectra, c) for name, c in cs.items()}
    of_pairs = lengths + as_rows(setting, spectra, lengths)
    typical = of_pairs / len(among_all(setting, spectra, lengths)) ** 0.5
    magnitudes = sum(map(jnp.abs, (*cs.values(), *adjoints.values())), typical)
    sizes = _Sizes(jnp.finfo(unit.dtype).eps * magnitudes, of_pairs, lengths.max())

    squares, found = _Squares(), between_distinct(setting, spectra, cotangents)
    for name, pairs in tables.items():
        skew = jnp.abs(cs[name] - adjoints[name]) / 2
        if name == "over_gaps":  # the phase of a vector is a convention
            pairs = pairs._replace(counts=pairs.counts & ~pairs.is_diagonal)
        if cotangents.values is None and not setting.is_differentiated:
            # If the loss ignores the values, a skew part within rounding is no difference of f(w)
            # that has been lost. So a projector's gradient is accurate at any gap.
            is_zero = pairs.is_near(64) & (skew <= 4 * sizes.noise)
            pairs = pairs._replace(counts=pairs.counts & ~is_zero)
            found = found._replace(**{name: jnp.where(is_zero, 0, getattr(found, name))})
        squares = squares.plus(_of_pairs(setting, spectra, pairs, skew, sizes))

    squares = psum(squares, axes).plus(_Squares(0, sum_of_squares(LEAST_SHARE * lengths)))
    if cotangents.outside is not None:
        squares = squares.plus(_of_outside(setting, spectra, jnp.sqrt(outside), sizes))
    return found, squares


def _adjoint(setting: Setting, spectra: Spectra, c: jax.Array) -> jax.Array:
    square = among_all(setting, spectra, c)
    adjoint = transposed(square, square.shape[1], setting.axes).conj()
    return adjoint[:, setting.first : setting.first + c.shape[1]]


def _of_pairs(
    setting: Setting, spectra: Spectra, pairs: Pairs, skew: jax.Array, sizes: _Sizes
) -> _Squares:
    """This device's part. ``skew`` is |C - C^H| / 2."""
    wanted, eps = spectra.wanted, jnp.finfo(skew.dtype).eps
    gaps, share = jnp.abs(pairs.gaps) / wanted.scale, _share(skew, sizes.longest)
    entries = skew / gaps
    if setting.is_differentiated:
        doubts = sizes.noise / 2 / gaps / gaps
        entries *= 1 + share * LEAST_SHARE / gaps
    else:
        errors_of_gaps = (share * pairs.roundings + eps * jnp.abs(wanted.values)) / wanted.scale
        doubts = (sizes.noise / 2 + entries * errors_of_gaps) / gaps
    tells_apart = pairs.counts & pairs.is_equal & (skew > eps**0.5 * sizes.lengths)
    in_clusters = jnp.where(tells_apart, skew / (pairs.widths / wanted.scale), 0)
    is_distinct = pairs.is_distinct
    return _Squares.of(
        jnp.where(is_distinct, doubts, in_clusters), jnp.where(is_distinct, entries, 0)
    )


def _divisors_outside(setting: Setting, spectra: Spectra) -> jax.Array:
    wanted = spectra.wanted
    if spectra.is_zero is None:
        return jnp.zeros_like(wanted.values)
    return jnp.where(spectra.is_zero & (not setting.is_nested), 1, wanted.values / wanted.scale)


def _of_outside(setting: Setting, spectra: Spectra, entries: jax.Array, sizes: _Sizes) -> _Squares:
    """As for a pair of each value with a zero, one of those of the left null space beyond U."""
    wanted, eps = spectra.wanted, jnp.finfo(entries.dtype).eps
    is_equal = jnp.logical_and(spectra.is_zero, not setting.is_nested)
    gaps = _divisors_outside(setting, spectra)
    share = _share(entries * gaps, sizes.longest)
    errors_of_gaps = eps if setting.is_differentiated else share * wanted.roundings / wanted.scale
    at_zeros = jnp.where(entries > 0, entries / (wanted.widths / wanted.scale), 0)
    doubts = jnp.where(is_equal, at_zeros, entries * errors_of_gaps / gaps)
    return _Squares.of(doubts, jnp.where(is_equal, 0, entries))


def _share(skew: jax.Array, longest: jax.Array) -> jax.Array:
    """How far the loss tells two vectors apart, from 0 to 1. It is as uncertain as their mixing.

    For a smooth function of the matrix, this falls with the gap.
    """
    return jnp.minimum(skew / jnp.where(longest > 0, longest * LEAST_SHARE, 1), 1)
