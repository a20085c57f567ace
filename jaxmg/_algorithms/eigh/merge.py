"""One level of divide and conquer: the eigenproblems diag(d) + z z^T = U diag(w) U^T.

Deflation here needs no sorting and no chain of rotations. An entry with a negligible z keeps
its value and vector. The others are rounded to a grid of about eps, so that any two are equal
or safely apart. Equal ones form a cluster: a reflector moves the cluster's z to its first
member, the *leader*, and leaves the rest as eigenvectors. Each leader's slot then takes the
root of the secular equation that lies next above it.

Arrays are indexed [pair, slot]. The matrix has a norm below 2, so tolerances are absolute.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxmg._core.collectives import Axes, gather, position
from jaxmg._core.integers import ceil_div
from jaxmg._core.strips import indices, strip_width
from jaxmg._kernels.secular import secular_roots

# The pole of an entry whose z is negligible: far from every root, so nothing divides by zero.
_FAR_POLE = 32.0


class Spectra(NamedTuple):
    """What a merge needs of each block: its eigenvalues, and two rows of its eigenvectors."""

    values: jax.Array
    first_row: jax.Array
    last_row: jax.Array


class Merge(NamedTuple):
    """U, in O(N) numbers."""

    poles: jax.Array
    is_root: jax.Array
    origin: jax.Array  # a root is origin + offset, which keeps its distance to a pole accurate
    offset: jax.Array
    z: jax.Array  # the z for which the computed roots are exact
    mirror: jax.Array  # a cluster's reflector is I - mirror mirror^T
    inverse_norm: jax.Array

    def columns(self, slots: jax.Array) -> jax.Array:
        """Some columns of U, indexed [pair, column, row]."""

        def of_column(array: jax.Array) -> jax.Array:
            return array[:, slots, None]

        poles, z, mirror = self.poles[:, None], self.z[:, None], self.mirror[:, None]
        of_root = z / (poles - of_column(self.origin) - of_column(self.offset))
        identity = (slots[:, None] == indices(poles.shape[-1])).astype(z.dtype)
        same_cluster = poles == of_column(self.poles)
        deflated = identity - jnp.where(same_cluster, mirror * of_column(self.mirror), 0)
        return jnp.where(of_column(self.is_root), of_root * of_column(self.inverse_norm), deflated)


def merge_pairs(
    halves: Spectra, couplings: jax.Array, parts: int, axes: Axes
) -> tuple[Spectra, Merge]:
    """Joins blocks 2 k and 2 k + 1, which were torn apart at the entry ``couplings[k]``."""
    d = halves.values.reshape(len(couplings), -1)
    rho = jnp.abs(couplings)[:, None]
    sign = jnp.where(couplings < 0, -1, 1).astype(d.dtype)[:, None]
    z = jnp.sqrt(rho) * jnp.concatenate([halves.last_row[::2], sign * halves.first_row[1::2]], 1)

    grid = jnp.finfo(d.dtype).eps / 2
    active = jnp.abs(z) * jnp.sqrt(2 * rho) > grid
    z = jnp.where(active, z, 0)
    poles = jnp.where(active, jnp.round(d / grid) * grid, _FAR_POLE)

    def for_slots(compute: Callable[[jax.Array], tuple]) -> tuple[jax.Array, ...]:
        return _share_slots(compute, d.shape[1], parts, axes)

    def solve(slots: jax.Array) -> tuple:
        same_cluster = poles[:, None] == poles[:, slots, None]
        leader = jnp.argmax(same_cluster, -1)
        is_root = active[:, slots] & (leader == slots)
        weight = jnp.where(same_cluster, z[:, None] ** 2, 0).sum(-1)
        origin, offset = secular_roots(poles, z**2, poles[:, slots], is_root)
        return is_root.astype(d.dtype), weight, jnp.take_along_axis(z, leader, 1), origin, offset

    is_root, weight, leading_z, origin, offset = for_slots(solve)
    is_root = is_root > 0
    norm = jnp.sqrt(jnp.where(active, weight, 1))
    direction, leading = z / norm, leading_z / norm
    mirror = (direction + is_root * jnp.sign(leading)) / jnp.sqrt(1 + jnp.abs(leading))

    def exact_weight(slots: jax.Array) -> tuple:
        # Loewner's formula, z_i^2 = prod_j (w_j - d_i) / prod_{j != i} (d_j - d_i). With this z
        # the vectors are orthogonal however close the roots are.
        pole = poles[:, slots, None]
        gaps = poles[:, None] - pole
        ratios = (origin[:, None] - pole + offset[:, None]) / jnp.where(gaps == 0, 1, gaps)
        return (jnp.where(is_root[:, None], ratios, 1).prod(-1),)

    exact_z = jnp.where(active, direction * jnp.sqrt(jnp.abs(for_slots(exact_weight)[0])), 0)
    unscaled = Merge(poles, is_root, origin, offset, exact_z, mirror, jnp.ones_like(d))

    def norm_and_edges(slots: jax.Array) -> tuple:
        u = unscaled.columns(slots)
        upper, lower = jnp.split(u, 2, -1)
        first = (upper * halves.first_row[::2, None]).sum(-1)
        last = (lower * halves.last_row[1::2, None]).sum(-1)
        inverse_norm = 1 / jnp.sqrt((u * u).sum(-1))
        return inverse_norm, first * inverse_norm, last * inverse_norm

    inverse_norm, first_row, last_row = for_slots(norm_and_edges)
    values = jnp.where(is_root, origin + offset, jnp.where(active, poles, d))
    return Spectra(values, first_row, last_row), unscaled._replace(inverse_norm=inverse_norm)


def _share_slots(
    compute: Callable[[jax.Array], tuple], count: int, parts: int, axes: Axes
) -> tuple[jax.Array, ...]:
    """``compute(slots)`` for all slots, shared among the devices, which all get the same bits."""
    each = count // parts
    width = strip_width(each, 16)
    strips = ceil_div(each, width)
    mine = jnp.minimum(position(axes) * each + indices(strips * width), count - 1)
    results = lax.map(lambda slots: jnp.stack(compute(slots)).T, mine.reshape(strips, width))
    results = results.reshape(strips * width, *results.shape[2:])[:each]
    return jnp.unstack(gather(results, axes).reshape(count, *results.shape[1:]).T)
