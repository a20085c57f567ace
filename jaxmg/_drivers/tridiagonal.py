"""The status and the derivative of a tridiagonal solve."""

import jax.numpy as jnp
from jax import Array, lax

from jaxmg._algorithms.chains.pivoted import Rows
from jaxmg._algorithms.chains.tridiagonal import solve_shared, solve_whole
from jaxmg._core.collectives import Axes, neighbours, pmin, position
from jaxmg._core.status import Status, nan_unless_ok
from jaxmg._core.varying import uniformly_varying


def tridiagonal_solve(
    dl: Array, d: Array, du: Array, b: Array, *, native: bool, axes: Axes
) -> tuple[Array, Array]:
    """x and each system's status. Each derivative is one more solve."""
    (*batch, length), shape = d.shape, b.shape
    dl, d, du = (x.reshape(-1, length) for x in (dl, d, du))
    b, constants = b.reshape(*d.shape, -1), lax.stop_gradient((dl, d, du))
    parts = lax.axis_size(axes)

    @uniformly_varying
    def solve(b: Array, *diagonals: Array) -> tuple[Array, Array]:
        rows = _linked(*diagonals, axes=axes)
        x, status = solve_whole(b, rows) if parts == 1 else solve_shared(b, rows, native, axes)
        return nan_unless_ok(status[:, None, None], x), status

    def solve_transposed(_: object, b: Array) -> tuple[Array, Array]:
        dl, d, du = constants
        return solve(b, neighbours(du, 1, -1, axes), d, neighbours(dl, 1, 1, axes))

    def multiply(x: Array) -> Array:
        before, after = (neighbours(x, 1, step, axes) for step in (-1, 1))
        return dl[..., None] * before + d[..., None] * x + du[..., None] * after

    solvers = (lambda _, b: solve(b, *constants)), solve_transposed
    x, status = lax.custom_linear_solve(multiply, b, *solvers, has_aux=True)
    read = *_linked(*constants, axes=axes).diagonals(), lax.stop_gradient(b)
    finite = jnp.stack([jnp.isfinite(v).all(range(1, v.ndim)) for v in read]).all(0)
    everywhere = pmin(jnp.stack([finite.astype(jnp.int32), status]), axes)
    status = jnp.where(everywhere[0], everywhere[1], jnp.int32(Status.NON_FINITE))
    return x.reshape(shape), status.reshape(batch)


def _linked(dl: Array, d: Array, du: Array, *, axes: Axes) -> Rows:
    """The rows, without the two entries that lie outside the matrix."""
    is_end = jnp.stack([position(axes) == 0, position(axes) == lax.axis_size(axes) - 1])
    return Rows(dl, d, du, jnp.where(is_end, 0, jnp.stack([dl[:, 0], du[:, -1]], 1)))
