"""Products of matrices that are split into blocks of rows, for the derivative rules.

JAX can differentiate and transpose all of these. None holds more than a few blocks at a time,
forwards or backwards. Padding rows of the arguments must be zero, and those of the results are.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from jaxmg._core.collectives import Axes, joined, own_rows_of_sum, position, psum, resplit
from jaxmg._core.integers import ceil_div, round_up
from jaxmg._core.numerics import adjoint, matmul
from jaxmg._core.slicing import indices, pad_to
from jaxmg._core.varying import vary, varying_axes

_FEWEST_COLUMNS_AT_ONCE = 64


def transposed(rows: jax.Array, height: int, axes: Axes) -> jax.Array:
    """The transpose of a matrix of ``height`` rows, in one exchange."""
    if not axes:
        return rows.T
    padded = pad_to(rows, (len(rows), round_up(rows.shape[1], lax.axis_size(axes))))
    return resplit(padded, axes, split=1, join=0)[:height].T


def hermitian_part(rows: jax.Array, axes: Axes) -> jax.Array:
    return (rows + transposed(rows, rows.shape[1], axes).conj()) / 2


def times(a: jax.Array, x: jax.Array, axes: Axes) -> jax.Array:
    """A X"""
    if not axes:
        return matmul(a, x)
    return _by_strips(
        lambda a, strip: matmul(a, joined(strip, axes)[: a.shape[1]]),
        a,
        x,
        axes,
    )


def adjoint_times(a: jax.Array, x: jax.Array, axes: Axes) -> jax.Array:
    """A^H X"""
    if not axes:
        return matmul(adjoint(a), x)

    def product(a: jax.Array, strip: jax.Array) -> jax.Array:
        term = adjoint(matmul(adjoint(strip), a))
        term = pad_to(term, (round_up(len(term), lax.axis_size(axes)), strip.shape[1]))
        return own_rows_of_sum(term, axes)

    return _by_strips(product, a, x, axes)


def _by_strips(product: Callable, a: jax.Array, x: jax.Array, axes: Axes) -> jax.Array:
    """``product(a, strip)`` for strips of the columns of X, so narrow that they can be whole."""
    count = x.shape[1]
    width = max(min(_FEWEST_COLUMNS_AT_ONCE, len(a)), ceil_div(count, 4 * lax.axis_size(axes)))
    if count <= width:
        return product(a, x)
    strips = pad_to(x, (len(x), round_up(count, width))).reshape(len(x), -1, width).swapaxes(0, 1)
    # A backward pass gathers the strips again; kept, they would add up to the whole of X.
    again = jax.checkpoint(product, prevent_cse=False)
    products = lax.map(lambda strip: again(a, strip), strips)
    return products.swapaxes(0, 1).reshape(products.shape[1], -1)[:, :count]


def past_diagonal(count: int, size: int, axes: Axes) -> jax.Array:
    """For each entry of a block of ``count`` rows, how far it lies to the right of the diagonal."""
    return indices(size) - own_indices(count, axes)


def without_padding(rows: jax.Array, height: int, axes: Axes) -> jax.Array:
    """A matrix of ``height`` rows, with its padding rows made zero."""
    if len(rows) * lax.axis_size(axes) == height:
        return rows
    return jnp.where(own_indices(len(rows), axes) < height, rows, 0)


def own_indices(count: int, axes: Axes) -> jax.Array:
    """The global index of each row in a block of ``count``, as a column."""
    return (position(axes) * count + indices(count))[:, None]


def own_entries(vector: jax.Array, axes: Axes) -> jax.Array:
    """Those of a replicated vector that belong to this device's rows, as a column."""
    return own_rows(vector[:, None], axes)


def whole_rows(rows: jax.Array, height: int, axes: Axes) -> jax.Array:
    """All of a small matrix, or of a vector, on every device."""
    return joined(rows, axes)[:height] if axes else rows


def whole_diagonal(rows: jax.Array, axes: Axes) -> jax.Array:
    """The real part of a square matrix's diagonal, on every device."""
    on_diagonal = past_diagonal(len(rows), rows.shape[1], axes) == 0
    return vary(psum(jnp.where(on_diagonal, rows.real, 0).sum(0), axes), varying_axes(rows))


def own_rows(whole: jax.Array, axes: Axes) -> jax.Array:
    """Undoes `whole_rows`."""
    own = own_indices(ceil_div(len(whole), lax.axis_size(axes)), axes)[:, 0]
    return whole.take(own, 0, mode="fill", fill_value=0) if axes else whole
