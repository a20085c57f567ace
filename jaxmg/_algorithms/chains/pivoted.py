"""Gaussian elimination with partial pivoting, operation for operation that of LAPACK's gtsv.

It is sequential: one device after another eliminates its rows, and hands on the one row that still
waits for its pivot. So row i of the upper factor is finished, and stored, with row i + 1 of A. A
row of the identity stands before the first row.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxmg._algorithms.chains.relay import relay
from jaxmg._core.collectives import Axes, pmax
from jaxmg._core.status import Status, flag
from jaxmg._core.types import ArrayTuple, Pair
from jaxmg._kernels.dispatch import Spec, kernel, like

SINGULAR = 1


class Rows(NamedTuple):
    """A device's rows of some tridiagonal matrices, [system, row]."""

    dl: Array
    d: Array
    du: Array
    links: Array  # [system, 2], which stand in for dl[:, 0] and du[:, -1] without a copy

    def diagonals(self) -> tuple[Array, Array, Array]:
        first, last = jnp.unstack(self.links, axis=1)
        return self.dl.at[:, 0].set(first), self.d, self.du.at[:, -1].set(last)


def solve_by_pivoting(b: Array, rows: Rows, axes: Axes) -> Pair:
    """x like b, [system, row, column], and each system's status."""
    start = jnp.zeros((len(b), 2 + b.shape[2]), b.dtype).at[:, 0].set(1)
    unset = jnp.zeros((*rows.d.shape, 3), b.dtype), jnp.zeros_like(b)
    last, upper, y = relay(lambda row, *_: eliminate_rows(row, b, rows), start, unset, axes)

    last_upper = jnp.pad(last[:, None, :1], ((0, 0), (0, 0), (0, 2)))
    beyond = jnp.zeros((len(b), 2, b.shape[2]), b.dtype)
    pair, _ = substitute_rows(beyond, last[:, None, 2:], last_upper)
    pair, x = relay(lambda s, y: substitute_rows(s, y, upper), pair, (y,), axes, reverse=True)

    # What is not finite spreads to the first unknowns.
    failed = ~jnp.isfinite(pair).all((1, 2))
    singular = (upper[..., 0] == 0).any(1) | (last[:, 0] == 0)
    cause = jnp.where(singular, jnp.int32(SINGULAR), jnp.int32(Status.VERIFICATION_FAILED))
    return x, pmax(flag(failed, cause), axes)


def sum_of_parts(x: Array) -> Array:
    return jnp.abs(x.real) + jnp.abs(x.imag) if jnp.iscomplexobj(x) else jnp.abs(x)


def _times(a: Array, b: Array) -> Array:
    """A rounded product. The ``where`` keeps XLA from fusing the product with a later sum."""
    if jnp.iscomplexobj(a):
        real = _times(a.real, b.real) - _times(a.imag, b.imag)
        return lax.complex(real, _times(a.real, b.imag) + _times(a.imag, b.real))
    return jnp.where(jnp.isfinite(a * b), a * b, jnp.nan)


def _over(a: Array, b: Array) -> Array:
    """a / b, by Smith's rule as in Fortran, but NaN and not zero if that overflows."""
    if not jnp.iscomplexobj(a):
        return a / b
    rotates = jnp.abs(b.real) < jnp.abs(b.imag)
    a, b = (jnp.where(rotates, lax.complex(x.imag, -x.real), x) for x in (a, b))  # by -i
    ratio = b.imag / b.real
    divisor = _times(b.imag, ratio) + b.real
    divisor = jnp.where(jnp.isfinite(divisor), divisor, jnp.nan)
    real, imag = _times(a.imag, ratio) + a.real, a.imag - _times(a.real, ratio)
    return lax.complex(real / divisor, imag / divisor)


def _results_of_elimination(_: Array, b: Array, rows: Rows) -> list[Spec]:
    return [Spec((*rows.d.shape, 3), b.dtype), like(b)]


@kernel(updates=1, results=_results_of_elimination)
def eliminate_rows(waiting: Array, b: Array, rows: Rows) -> tuple[Array, ...]:
    """The next row that waits, and the upper factor's three diagonals with its right-hand sides.

    A waiting row is stored as its two entries of the matrix, followed by its right-hand sides.
    """

    def step(waiting: Array, fresh: Array) -> Pair:
        waiting = jnp.concatenate([waiting[:, :2], zero, waiting[:, 2:]], 1)
        swap = sum_of_parts(fresh[:, :1]) > sum_of_parts(waiting[:, :1])
        top, other = jnp.where(swap, fresh, waiting), jnp.where(swap, waiting, fresh)
        return other[:, 1:] - _times(_over(other[:, :1], top[:, :1]), top[:, 1:]), top

    zero = jnp.zeros_like(waiting[:, :1])
    fresh = jnp.concatenate([jnp.stack(rows.diagonals(), -1), b], -1)
    waiting, done = lax.scan(step, waiting, fresh.swapaxes(0, 1))
    return waiting, *jnp.split(done.swapaxes(0, 1), [3], -1)


@kernel(updates=2)
def substitute_rows(pair: Array, y: Array, upper: Array) -> Pair:
    """Takes the pair x[n - 1], x[n] as [system, 2, column]. Gives the pair x[-1], x[0], and x."""

    def step(pair: Array, row: ArrayTuple) -> Pair:
        y, entries = row
        pivot, terms = entries[:, :1], _times(entries[:, 1:, None], pair)
        found = _over(y - terms[:, 0] - terms[:, 1], pivot)
        found = jnp.where(jnp.isfinite(pivot), found, jnp.nan)
        return jnp.stack([found, pair[:, 0]], 1), pair[:, 0]

    pair, x = lax.scan(step, pair, (y.swapaxes(0, 1), upper.swapaxes(0, 1)), reverse=True)
    return pair, x.swapaxes(0, 1)
