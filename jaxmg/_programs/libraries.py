"""What lineax and Equinox, on which optimistix and diffrax build, hide from a jaxpr."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr, JaxprEqn

from jaxmg._core.types import Arrays
from jaxmg._programs.jaxprs import function_of


def is_lineax_solve(equation: JaxprEqn) -> bool:
    """lineax hides its solvers in a primitive, which Equinox wraps in another for each ``vmap``."""
    primitive, parameters = equation.primitive, equation.params
    while primitive.name == "vprim" and {"prim", "params"} <= set(parameters):
        primitive, parameters = parameters["prim"], dict(parameters["params"])
    return primitive.name == "linear_solve" and "treedef" in parameters


def body_of_lineax_solve(equation: JaxprEqn) -> ClosedJaxpr:
    """lineax compiles its primitive by tracing this same function."""
    implementation = functools.partial(equation.primitive.impl, **equation.params)
    with equation.ctx.manager:
        return jax.make_jaxpr(implementation)(*(x.aval for x in equation.invars))


def is_error_callback(equation: JaxprEqn) -> bool:
    """Whether it is one of the two in which Equinox's ``error_if`` raises."""
    function = _function_of_callback(equation)
    is_equinox = getattr(function, "__module__", None) == "equinox._errors"
    return is_equinox and getattr(function, "__name__", None) in ("raises", "tpu_msg")


def raise_without_results(equation: JaxprEqn, *arrays: Array) -> Arrays:
    """The first callback never returns, so the second never runs.

    Yet one device would reserve all their results, which can be the whole state of a solver.
    """
    if getattr(_function_of_callback(equation), "__name__", None) != "raises":
        return arrays[: len(equation.outvars)]
    scalar = jax.core.ShapedArray((), np.dtype("float32"))
    (never,) = function_of(equation, result_avals=(scalar,))(*arrays)
    return [jnp.full(x.shape, never, x.dtype) for x in equation.params["result_avals"]]


def _function_of_callback(equation: JaxprEqn) -> object:
    return getattr(equation.params.get("callback"), "callback_func", None)
