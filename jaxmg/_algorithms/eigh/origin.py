"""Wanted pairs whose place in the spectrum is not known until its values are.

Their range is then counted from an *origin*. It goes on from the highest pair to the lowest, so its
vectors are always distinct ones, and can be verified as any others are.
"""

from collections.abc import Callable

from jax import Array

from jaxmg._core.slicing import indices
from jaxmg._matrix import DistMatrix

Origin = Callable[[Array], Array]  # from the ascending eigenvalues to an index


def rolled(x: Array, first: Array, count: int | None = None) -> Array:
    """``count`` entries of the last axis, by default all, from ``first`` on and round its end."""
    size = x.shape[-1]
    index = (first + indices(size if count is None else count)) % max(size, 1)
    return x.take(index, -1, mode="clip")


def rolled_columns(a: DistMatrix, first: Array, count: int) -> DistMatrix:
    """The same for the columns of a matrix. The result is in blocks of rows."""
    rows = a.to(a.distribution.in_rows)
    local = rolled(rows.local[:, : a.columns.size], first, count)
    return DistMatrix(local, rows.distribution.resized((a.rows.size, count)))
