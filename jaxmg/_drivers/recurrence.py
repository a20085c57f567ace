"""The derivative of a linear recurrence."""

import functools

from jax import Array, lax

from jaxmg._algorithms.chains.steps import run_shared
from jaxmg._core.collectives import Axes, neighbours
from jaxmg._core.varying import uniformly_varying


def linear_recurrence(a: Array, b: Array, axes: Axes, native: bool, reverse: bool) -> Array:
    """A recurrence is a bidiagonal solve, so each derivative is one more solve."""
    shape = b.shape
    a, b = a.reshape(len(b), -1), b.reshape(len(b), -1)
    constant = lax.stop_gradient(a)

    def solve(transposed: bool, _: object, b: Array) -> Array:
        how = {"reverse": reverse != transposed, "transposed": transposed}
        return uniformly_varying(lambda a, b: run_shared(a, b, axes, native, **how))(constant, b)

    def multiply(x: Array) -> Array:
        return x - a * neighbours(x, 0, 1 if reverse else -1, axes)

    solvers = (functools.partial(solve, transposed) for transposed in (False, True))
    return lax.custom_linear_solve(multiply, b, *solvers).reshape(shape)
