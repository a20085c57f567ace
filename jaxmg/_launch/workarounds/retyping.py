"""Runs on Auto axes a jaxpr that was traced on Explicit ones.

``auto_axes`` converts only the arguments of a function, and not the arrays that it closes over.
Tracing makes those arguments, but also writes the Explicit axes into each equation.
"""

import functools
from typing import Any

import jax
from jax import Array
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal
from jax.extend.core.primitives import jit_p

from jaxmg._core.types import Arrays


def without_explicit_axes(jaxpr: Jaxpr, constants: Arrays, *arrays: Array) -> Arrays:
    """As ``eval_jaxpr``, in the present context mesh."""
    values = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*constants, *arrays), strict=True))

    def value_of(x: Any) -> Any:
        return x.val if isinstance(x, Literal) else values[x]

    for equation in jaxpr.eqns:
        primitive, found = equation.primitive, list(map(value_of, equation.invars))
        if primitive is jit_p:
            inner = equation.params["jaxpr"]
            found = list(without_explicit_axes(inner.jaxpr, inner.consts, *found))
        elif primitive.name != "reshard":
            parameters = {name: _parameter(x) for name, x in equation.params.items()}
            result = primitive.bind(*found, **primitive.get_bind_params(parameters))
            found = result if primitive.multiple_results else [result]
        values.update(zip(equation.outvars, found, strict=True))
    return list(map(value_of, jaxpr.outvars))


def _parameter(value: Any) -> Any:
    if isinstance(value, jax.NamedSharding):
        return None
    if isinstance(value, ClosedJaxpr):
        types = (
            jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type) for x in value.in_avals
        )
        return jax.make_jaxpr(functools.partial(without_explicit_axes, value.jaxpr, value.consts))(
            *types
        )
    if type(value) is tuple:  # as the branches of a cond are
        return tuple(map(_parameter, value))
    return value
