"""The steps of a merge in divide and conquer; `_algorithms/eigh/merge.py` has the method.

Part p of the devices works on ``count`` slots of each pair, from ``p * count`` on. It leaves a
*table*, indexed [slot, pair, field], so that gathering the parts only joins them. Other arrays are
indexed [pair, slot]. The matrix has a norm below 2, so tolerances are absolute.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxmg._core.loops import tabulate
from jaxmg._core.slicing import fields_of, indices, table_of
from jaxmg._core.types import ArrayTuple
from jaxmg._kernels.dispatch import Spec, kernel

# The pole of an entry whose z is negligible: far from every root, so nothing divides by zero.
_FAR_POLE = 32.0


class Merge(NamedTuple):
    """The matrix U of a merge, up to the lengths of its columns, in O(N) numbers."""

    poles: Array
    # A table of four fields: 1 for a root and 0 for a deflated slot; an origin and an offset,
    # whose sum is the value and which keep its distance to a pole accurate; and the vector m of
    # the clusters' reflectors, I - m m^T.
    roots: Array
    z: Array  # a table of the z for which the computed roots are exact


def _deflated(halves: Array, couplings: Array, _: Array, *, count: int) -> list[Spec]:
    whole, own = (Spec((len(couplings), n), halves.dtype) for n in (2 * len(halves), count))
    return [whole, whole, own, Spec(own.shape, bool), own, own]


@kernel(results=_deflated)
def deflate(halves: Array, couplings: Array, part: Array, *, count: int) -> ArrayTuple:
    """From a table of values and first and last rows, the secular equations of the pairs.

    Returns all poles and weights. For its own slots, it returns the value without a root, whether
    there is a root, the reflector, and z over the norm of its cluster's z.
    """
    values, first_row, last_row = fields_of(halves)[:3]
    d, rho = values.reshape(len(couplings), -1), jnp.abs(couplings)[:, None]
    sign = jnp.where(couplings < 0, -1, 1).astype(d.dtype)[:, None]
    z = jnp.sqrt(rho) * jnp.concatenate([last_row[::2], sign * first_row[1::2]], 1)

    grid = jnp.finfo(d.dtype).eps / 2
    active = jnp.abs(z) * jnp.sqrt(2 * rho) > grid
    z = jnp.where(active, z, 0)
    poles = jnp.where(active, jnp.round(d / grid) * grid, _FAR_POLE)

    def of_clusters(own: Array) -> Array:
        slots = part * count + own
        same_cluster = poles[:, None] == poles[:, slots, None]
        leader = jnp.argmax(same_cluster, -1)
        weight = jnp.where(same_cluster, z[:, None] ** 2, 0).sum(-1)
        return table_of(leader == slots, weight, jnp.take_along_axis(z, leader, 1))

    leads, weight, leading_z = fields_of(tabulate(of_clusters, count))
    slots = part * count + indices(count)
    is_root, norm = active[:, slots] & (leads > 0), jnp.sqrt(jnp.where(active[:, slots], weight, 1))
    direction, leading = z[:, slots] / norm, leading_z / norm
    mirror = (direction + is_root * jnp.sign(leading)) / jnp.sqrt(1 + jnp.abs(leading))
    return poles, z**2, jnp.where(active, poles, d)[:, slots], is_root, mirror, direction


@kernel(results=lambda _, __, direction, ___: [Spec((*direction.shape[::-1], 1), direction.dtype)])
def exact_z(poles: Array, roots: Array, direction: Array, part: Array) -> Array:
    """Loewner's formula, z_i^2 = prod_j (w_j - d_i) / prod_{j != i} (d_j - d_i), as a table.

    With this z the vectors are orthogonal however close the roots are.
    """
    (is_root, origin, offset, _), count = fields_of(roots), direction.shape[1]

    def of_slots(own: Array) -> Array:
        pole, unit = poles[:, part * count + own, None], direction[:, own]
        gaps = poles[:, None] - pole
        ratios = (origin[:, None] - pole + offset[:, None]) / jnp.where(gaps == 0, 1, gaps)
        weight = _product(jnp.where(is_root[:, None] > 0, ratios, 1))
        return table_of(jnp.where(unit != 0, unit * jnp.sqrt(jnp.abs(weight)), 0))

    return tabulate(of_slots, count)


def _product(factors: Array) -> Array:
    """Along a last axis of even length, as one reduction of both its halves.

    For a reduction of one array, XLA's GPU autotuner tries kernels that take minutes to compile.
    """
    one, last = factors.dtype.type(1), (factors.ndim - 1,)
    halves = tuple(jnp.split(factors, 2, -1))
    first, second = lax.reduce(halves, (one, one), lambda a, b: (a[0] * b[0], a[1] * b[1]), last)
    return first * second


@kernel(results=lambda merge, *_, count: [Spec((count, len(merge.poles), 4), merge.z.dtype)])
def merged_spectra(merge: Merge, halves: Array, part: Array, *, count: int) -> Array:
    """A table of the values, the first and last rows of the vectors, and the scales of U."""
    _, first_row, last_row = fields_of(halves)[:3]
    _, origin, offset, _ = fields_of(merge.roots)

    def of_slots(own: Array) -> Array:
        slots = part * count + own
        u = _unscaled_columns(merge, slots)
        upper, lower = jnp.split(u, 2, -1)
        first = (upper * first_row[::2, None]).sum(-1)
        last = (lower * last_row[1::2, None]).sum(-1)
        scale = 1 / jnp.sqrt((u * u).sum(-1))
        return table_of((origin + offset)[:, slots], first * scale, last * scale, scale)

    return tabulate(of_slots, count)


def _some_columns(merge: Merge, *_: Array, count: int) -> list[Spec]:
    pairs, order = merge.poles.shape
    return [Spec((pairs, count, order), merge.z.dtype)]


@kernel(results=_some_columns)
def merge_columns(merge: Merge, spectra: Array, slots: Array, start: Array, *, count: int) -> Array:
    """The columns ``slots[start:start + count]`` of U, indexed [pair, column, row]."""
    slots = slots[start + indices(count)]
    is_root, scale = fields_of(merge.roots)[0] > 0, fields_of(spectra)[3]
    return _unscaled_columns(merge, slots) * jnp.where(is_root, scale, 1)[:, slots, None]


def _unscaled_columns(merge: Merge, slots: Array) -> Array:
    def of_column(array: Array) -> Array:
        return array[:, slots, None]

    (is_root, origin, offset, mirror), [z] = fields_of(merge.roots), fields_of(merge.z)
    poles = merge.poles[:, None]
    of_root = z[:, None] / (poles - of_column(origin) - of_column(offset))
    identity = (slots[:, None] == indices(poles.shape[-1])).astype(z.dtype)
    same_cluster = poles == of_column(merge.poles)
    deflated = identity - jnp.where(same_cluster, mirror[:, None] * of_column(mirror), 0)
    return jnp.where(of_column(is_root) > 0, of_root, deflated)
