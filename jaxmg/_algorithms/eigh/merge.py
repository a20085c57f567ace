"""One level of divide and conquer: the eigenproblems diag(d) + z z^T = U diag(w) U^T.

Deflation here needs no sorting and no chain of rotations. An entry with a negligible z keeps
its value and vector. The others are rounded to a grid of about eps, so that any two are equal
or safely apart. Equal ones form a cluster: a reflector moves the cluster's z to its first
entry, the *leader*, and leaves the rest as eigenvectors. Each leader's slot then takes the
root of the secular equation that lies next above it.
"""

import jax.numpy as jnp
from jax import Array

from jaxmg._core.collectives import Axes, gather, position
from jaxmg._core.slicing import table_of
from jaxmg._kernels.merge import Merge, deflate, exact_z, merged_spectra
from jaxmg._kernels.secular import secular_roots


def merge_pairs(halves: Array, couplings: Array, parts: int, axes: Axes) -> tuple[Array, Merge]:
    """Joins blocks 2 k and 2 k + 1, which were torn apart at the entry ``couplings[k]``.

    A merge needs only a block's eigenvalues and the first and last row of its eigenvectors. This
    takes and gives those as a table. The devices share the slots, and all get the same bits.
    """
    part, count = position(axes), 2 * len(halves) // parts

    def joined(table: Array) -> Array:
        return gather(table, axes).reshape(-1, *table.shape[1:])

    deflated = deflate(halves, couplings, part, count=count)
    poles, weights, below, is_root, mirror, direction = deflated
    origin, offset = secular_roots(poles, weights, below, is_root)
    origin, offset = jnp.where(is_root, origin, below), jnp.where(is_root, offset, 0)
    roots = joined(table_of(is_root, origin, offset, mirror))
    merge = Merge(poles, roots, joined(exact_z(poles, roots, direction, part)))
    return joined(merged_spectra(merge, halves, part, count=count)), merge
