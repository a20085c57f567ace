"""Products of a distributed triangle with a few replicated vectors."""

import jax
import jax.numpy as jnp

from jaxmg._core.collectives import psum
from jaxmg._kernels.products import multiply_staircase
from jaxmg._kernels.window import Staircase, Window
from jaxmg._matrix.matrix import DistMatrix


def lower_adjoint_times(a: DistMatrix, vectors: jax.Array) -> jax.Array:
    """L^H x, for the lower triangle L of A."""
    part = a[:, :]
    x = vectors.take(a.own_rows, 1, mode="fill", fill_value=0)
    unused = jnp.zeros((len(x), len(a.local)), x.dtype)
    _, across = multiply_staircase(
        Staircase(part, a.rows.before(a.own_columns)),
        Window(unused)[part.left : part.right, :],
        Window(x)[part.top : part.bottom, :],
    )
    return a.columns.whole(psum(across, a.grid.own_column))
