"""Finds where f(A) has no derivative, because of what f does at a repeated eigenvalue.

Any basis of a repeated eigenvalue's space serves, so f must not tell two tied eigenvalues apart:
neither its values nor its Jacobian J may change if they swap places. Each pair of tied neighbours
is tried at its centre, where an f that picks by index fails, and at some distances from it. The
asymmetry of a smooth f changes with the distance, and that of a kink or a jump stays as it is.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxmg._core.probes import probes
from jaxmg._core.slicing import indices
from jaxmg._drivers.determined.clusters import cluster_width, margin
from jaxmg._drivers.functions.spectral_function import (
    SpectralFunction,
    finite_or_zero,
    for_each,
    is_elementwise,
    largest,
)

_DISTANCES = (0, 1, 1.5, 2)
_LEAST_DISTANCE = 4  # in roundings of w, which may have put both on one side of a kink


class Ties(NamedTuple):
    is_broken: Array  # f(A) has a derivative in no direction that can be told
    has_kink: Array  # for each eigenvalue: none in the directions that move its cluster


def width_of_gaps(w: Array, widths: Array | None) -> Array:
    """Within which neighbours are tied. The values of a pencil have ``widths`` of their own."""
    return cluster_width(w) if widths is None else jnp.maximum(widths[:-1], widths[1:])


def examine_ties(f: SpectralFunction, w: Array, widths: Array | None) -> Ties:
    sides, points, directions = _trials(w, widths, is_elementwise(f.jaxpr))
    flat = (x.reshape(-1, len(w)) for x in (points, directions))
    values, changes = (x.reshape(points.shape) for x in for_each(f.along, *flat))
    return _verdict(w, sides, directions, values[0], changes)


@jax.jit(static_argnums=2)
def _trials(w: Array, widths: Array | None, is_diagonal: bool) -> tuple[Array, Array, Array]:
    """``sides[round]``, and the points and directions, both ``[direction, distance, round]``.

    Pairs that start at an even index make one round, and the others a second. ``sides`` is -1 for
    the first of a tied pair, 1 for the second and else 0. One direction shows a Jacobian that
    ``is_diagonal``.
    """
    info, parities = jnp.finfo(w.dtype), indices(len(w)) % 2 == indices(2)[:, None]
    is_first = jnp.pad(jnp.diff(w) <= width_of_gaps(w, widths), (0, 1)) & parities
    sides = jnp.roll(is_first, 1, -1).astype(w.dtype) - is_first
    half_gap = (_swapped(w, sides) - w) / 2
    norm = jnp.where(w.any(), abs(w).max(), info.tiny**0.25)
    least = _LEAST_DISTANCE * info.eps * norm
    if widths is not None:
        roundings = jnp.maximum(widths, _swapped(widths, sides)) / margin(w)
        least = jnp.maximum(least, _LEAST_DISTANCE * roundings)
    reach = abs(half_gap) + least
    centres = jnp.where(sides > 0, _swapped(w + half_gap, sides), w + half_gap)
    points = jnp.stack([centres + distance * reach * sides for distance in _DISTANCES])

    weights = probes(len(w), 1).astype(w.dtype)
    weights = jnp.where(sides > 0, _swapped(weights, sides), weights)
    directions = [weights] if is_diagonal else [weights, sides, weights * sides]
    points, stacked = jnp.broadcast_arrays(points, jnp.stack(directions)[:, None])
    return sides, points, stacked


@jax.jit
def _verdict(w: Array, sides: Array, directions: Array, values: Array, changes: Array) -> Ties:
    digits = jnp.finfo(w.dtype).eps ** 0.5
    jumps = _persists(abs(values - _swapped(values, sides)), digits * largest(values))
    mean_slope = largest(values[0] - values[0, :, :1]) / abs(w).max()
    least = digits * jnp.maximum(largest(changes), finite_or_zero(mean_slope))

    # J maps a direction that is alike on each pair to one that is.
    asymmetry = abs(changes[0] - _swapped(changes[0], sides))
    if len(changes) == 1:
        return Ties(jumps.any(), _persists(asymmetry, least).any(0))
    # And it maps a direction that splits one pair to a multiple of itself.
    weights, (_, split, weighted_split) = directions[0], changes
    leaks = abs(split + _swapped(split, sides)) + abs(weighted_split - weights * split)
    is_kinked = _persists((asymmetry + leaks).max(-1), least)
    return Ties(jumps.any() | is_kinked.any(), jnp.zeros_like(w, bool))


def _persists(asymmetry: Array, least: Array) -> Array:
    """Whether the asymmetry stays at all distances. A NaN, from outside f's domain, is ignored."""
    at_centre, near, farther = asymmetry[0], asymmetry[1], asymmetry[2:]
    # One farther point would not do: the asymmetry can be the same on both sides of a pole.
    return (at_centre > least) | ((near > least) & (abs(farther - near) < near / 3).all(0))


def _swapped(x: Array, sides: Array) -> Array:
    return jnp.where(sides < 0, jnp.roll(x, -1, -1), jnp.where(sides > 0, jnp.roll(x, 1, -1), x))
