"""Norms of distributed matrices."""

import jax.numpy as jnp
from jax import Array

from jaxmg._core.collectives import pmax, psum
from jaxmg._kernels.survey import longest_head
from jaxmg._matrix import DistMatrix


def longest_column_of_upper(a: DistMatrix, scale: Array) -> Array:
    """The largest squared norm of a column in the upper triangle of ``scale`` A.

    On a grid of several rows this is a bound from above, within a factor of their number.
    """
    own = a.own_columns
    lengths = jnp.where(own < a.columns.size, a.rows.before(own + 1), 0)
    return pmax(psum(longest_head(a.local, lengths, scale), a.grid.own_column), a.grid.axes)
