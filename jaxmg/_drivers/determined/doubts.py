"""Reverse mode: the error of a gradient, beside its size.

Cotangents are in the unit of the largest, and gaps in that of the spectrum, so no square overflows.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxmg._core.collectives import pmax, position, psum
from jaxmg._core.loops import over_strips, strip_width
from jaxmg._core.slicing import indices, window, with_window
from jaxmg._core.types import Pair, State
from jaxmg._core.varying import uniformly_varying
from jaxmg._core.workarounds.schedule import together
from jaxmg._drivers.determined import changes
from jaxmg._drivers.determined.changes import Setting, Spectra, Terms
from jaxmg._drivers.determined.clusters import Pairs, at_rows, tolerance
from jaxmg._drivers.determined.slopes import doubts_of_values
from jaxmg._matrix import DistMatrix, Distribution


class _Squares(NamedTuple):
    """The squared norms of the doubts and of the entries of K."""

    doubt: Array | float = 0
    gradient: Array | float = 0

    @classmethod
    def of(cls, doubts: Array, entries: Array) -> "_Squares":
        return cls(changes.sum_of_squares(doubts), changes.sum_of_squares(entries))

    def plus(self, other: "_Squares") -> "_Squares":
        return _Squares(self.doubt + other.doubt, self.gradient + other.gradient)


def judged(
    setting: Setting, spectra: Spectra, cotangents: Terms, is_tangent: bool = False
) -> tuple[Terms, Array]:
    """The cotangents for the rule, and whether the gradient is in doubt.

    ``is_tangent`` says that they are the tangents of cotangents, along a change of the matrix.
    """
    return uniformly_varying(functools.partial(_judged, setting, is_tangent))(spectra, cotangents)


def _judged(
    setting: Setting, is_tangent: bool, spectra: Spectra, cotangents: Terms
) -> tuple[Terms, Array]:
    slopes, squares = cotangents.values, _Squares()
    peaks = lengths = jnp.zeros_like(spectra.wanted.values)
    if cotangents.over_gaps is not None:
        peaks, lengths, outside = _of_columns(setting, spectra, cotangents)
    unit = (peaks if slopes is None else jnp.maximum(peaks, jnp.abs(slopes))).max()
    unit = jnp.where(unit > 0, unit, 1)
    if cotangents.over_gaps is not None:
        cotangents, squares = _of_vectors(setting, spectra, cotangents, lengths / unit, unit)
    if cotangents.outside is not None:
        squares = squares.plus(_of_outside(setting, spectra, outside / unit, lengths.max() / unit))
    if slopes is not None:
        squares = squares.plus(_Squares(0, changes.sum_of_squares(slopes / unit)))
        typical = unit * jnp.sqrt(squares.gradient) / len(slopes)
        doubts = doubts_of_values(setting, spectra, slopes, peaks == 0, typical, is_tangent)
        squares = squares.plus(_Squares(changes.sum_of_squares(doubts / unit), 0))
    return cotangents, jnp.greater(squares.doubt, tolerance(unit) ** 2 * squares.gradient)


def _tables(spectra: Spectra) -> dict[str, Callable[..., Pairs]]:
    """By the name of the cotangent that the rule has divided by their gaps."""
    with_sums = {} if spectra.is_zero is None else {"over_sums": spectra.sums}
    return {"over_gaps": spectra.pairs, **with_sums}


def _by_strips(setting: Setting, x: Array, step: Callable[..., State], state: State) -> State:
    """Folds ``step(start, rows, fresh, state)``. XLA would store a dozen tables the size of x."""
    height, first = strip_width(len(x)), position(setting.axes) * len(x)

    def visit(start: Array, fresh: Array, state: State) -> State:
        return step(start, (first + start + indices(height))[:, None], fresh[:, None], state)

    return over_strips(len(x), height, visit, state)


def _strip(x: Array, start: Array) -> Array:
    return window(x, (start, 0), (strip_width(len(x)), x.shape[1]))


def _divisors(spectra: Spectra, pairs: Pairs) -> Array:
    return jnp.where(pairs.is_distinct, jnp.abs(pairs.gaps) / spectra.wanted.scale, 1)


def _counts_as_zero(setting: Setting, spectra: Spectra) -> Array:
    assert spectra.is_zero is not None
    return spectra.is_zero & (not setting.is_nested)


def _divisors_outside(setting: Setting, spectra: Spectra) -> Array:
    relative = spectra.wanted.values / spectra.wanted.scale
    return jnp.where(_counts_as_zero(setting, spectra), 1, relative)


def _of_columns(
    setting: Setting, spectra: Spectra, cotangents: Terms
) -> tuple[Array, Array, Array]:
    """The largest entry of each, about the norm of its vectors' cotangents, and that outside U."""

    def measured(x: Array, table: Callable[..., Pairs] | None) -> Pair:
        def add(start: Array, rows: Array, fresh: Array, state: Pair) -> Pair:
            sizes = jnp.where(fresh, jnp.abs(_strip(x, start)), 0)
            of_c = sizes if table is None else sizes * _divisors(spectra, table(setting, rows))
            largest = jnp.stack([sizes.max(0), of_c.max(0)])
            return jnp.maximum(state[0], largest), state[1] + of_c.sum(0)

        zeros = jnp.zeros_like(spectra.wanted.values)
        largest, total = _by_strips(setting, x, add, (jnp.stack([zeros, zeros]), zeros))
        (peaks, greatest), count = pmax(largest, axes), len(x) * lax.axis_size(axes)
        return peaks, jnp.maximum(greatest, psum(total, axes) / count**0.5)

    axes, outside = setting.axes, jnp.zeros_like(spectra.wanted.values)
    found = [measured(getattr(cotangents, name), x) for name, x in _tables(spectra).items()]
    if cotangents.outside is not None:
        peaks, outside = measured(cotangents.outside, None)
        found.append((peaks, outside * _divisors_outside(setting, spectra)))
    peaks, lengths = (functools.reduce(jnp.maximum, each) for each in zip(*found, strict=True))
    return peaks, lengths, outside


def _of_vectors(
    setting: Setting, spectra: Spectra, cotangents: Terms, lengths: Array, unit: Array
) -> tuple[Terms, _Squares]:
    eps, all_lengths = jnp.finfo(unit.dtype).eps, changes.among_all(setting, spectra, lengths)

    def add(
        name: str,
        adjoints: Array,
        start: Array,
        rows: Array,
        fresh: Array,
        state: tuple[Array, _Squares],
    ) -> tuple[Array, _Squares]:
        (whole, squares), pairs = state, _tables(spectra)[name](setting, rows)
        x, adjoint = _strip(whole, start), _strip(adjoints, start)
        factors, both = _divisors(spectra, pairs) / unit, lengths + at_rows(all_lengths, rows)
        is_invariant = jnp.zeros_like(pairs.counts)
        if name == "over_gaps":  # a gap has a sign, and the phase of a vector is a convention
            adjoint = jnp.where(pairs.is_distinct, -adjoint, adjoint)
            is_invariant = pairs.is_diagonal
        skew = jnp.abs(x - adjoint) * factors / 2
        noise = eps * ((jnp.abs(x) + jnp.abs(adjoint)) * factors + both / len(all_lengths) ** 0.5)
        is_invariant |= pairs.is_equal & (skew <= eps**0.5 * both)
        if cotangents.values is None and not setting.is_differentiated:
            # If the loss ignores the values, a skew part within rounding is no difference of f(w)
            # that has been lost. So a projector's gradient is accurate at any gap.
            is_invariant |= pairs.is_near(64) & (skew <= 4 * noise)
            x = jnp.where(fresh & is_invariant, 0, x)
        pairs = pairs._replace(counts=pairs.counts & fresh & ~is_invariant)
        squares = squares.plus(_of_pairs(setting, spectra, pairs, skew, noise, lengths.max()))
        return with_window(whole, (start, 0), x), squares

    squares = _Squares(*(jnp.zeros_like(unit),) * 2)
    for name in _tables(spectra):
        x = getattr(cotangents, name)
        x, squares = together(x, squares)  # one exchange at a time
        step = functools.partial(add, name, _adjoint(setting, spectra, x))
        x, squares = _by_strips(setting, x, step, (x, squares))
        cotangents = cotangents._replace(**{name: x})
    least = _Squares(0, changes.sum_of_squares(changes.LEAST_SHARE * lengths))
    return changes.between_distinct(setting, spectra, cotangents), psum(squares, setting.axes).plus(
        least
    )


def _adjoint(setting: Setting, spectra: Spectra, x: Array) -> Array:
    square = changes.among_all(setting, spectra, x)
    rows = Distribution.blocks((square.shape[1],) * 2, setting.grid.as_column)
    adjoint = DistMatrix(square, rows).H.to(rows).local
    return adjoint[:, setting.first : setting.first + x.shape[1]]


def _of_pairs(
    setting: Setting, spectra: Spectra, pairs: Pairs, skew: Array, noise: Array, longest: Array
) -> _Squares:
    """This device's part. ``skew`` is |C - C^H| / 2, and ``noise`` the rounding of C - C^H."""
    wanted, eps = spectra.wanted, jnp.finfo(skew.dtype).eps
    gaps, share = _divisors(spectra, pairs), _share(skew, longest)
    entries = skew / gaps
    if setting.is_differentiated:
        doubts = noise / 2 / gaps / gaps
        entries *= 1 + share * changes.LEAST_SHARE / gaps
    else:
        errors_of_gaps = (share * pairs.roundings + eps * jnp.abs(wanted.values)) / wanted.scale
        doubts = (noise / 2 + entries * errors_of_gaps) / gaps
    doubts = jnp.where(pairs.is_equal, skew / (pairs.widths / wanted.scale), doubts)
    return _Squares.of(jnp.where(pairs.counts, doubts, 0), jnp.where(pairs.is_distinct, entries, 0))


def _of_outside(setting: Setting, spectra: Spectra, entries: Array, longest: Array) -> _Squares:
    """As for a pair of each value with a zero, one of those of the left null space beyond U."""
    wanted, eps = spectra.wanted, jnp.finfo(entries.dtype).eps
    is_equal = _counts_as_zero(setting, spectra)
    gaps = _divisors_outside(setting, spectra)
    share = _share(entries * gaps, longest)
    errors_of_gaps = eps if setting.is_differentiated else share * wanted.roundings / wanted.scale
    at_zeros = jnp.where(entries > 0, entries / (wanted.widths / wanted.scale), 0)
    doubts = jnp.where(is_equal, at_zeros, entries * errors_of_gaps / gaps)
    return _Squares.of(doubts, jnp.where(is_equal, 0, entries))


def _share(skew: Array, longest: Array) -> Array:
    """How far the loss tells two vectors apart, from 0 to 1. It is as uncertain as their mixing.

    For a smooth function of the matrix, this falls with the gap.
    """
    return jnp.minimum(skew / jnp.where(longest > 0, longest * changes.LEAST_SHARE, 1), 1)
