"""Keeps ``custom_jvp`` rules where JAX before 0.12 would drop them.

For a reverse-mode derivative of ``scan``, JAX partially evaluates the body to hoist what does not
change. That replaces each ``custom_jvp`` call of a changing value by the function that it wraps,
and so a second derivative finds no rule. Here such a call is kept whole, as in JAX 0.12.
"""

import functools
from collections.abc import Callable

import jax
from jax.extend.core import jaxpr_as_fun

from jaxmg._core.types import Result

_JAX_DROPS_RULES = jax.__version_info__ < (0, 12)
if _JAX_DROPS_RULES:
    from jaxmg._core.workarounds.lasting_calls import with_lasting_calls


def with_lasting_rules(function: Callable[..., Result]) -> Callable[..., Result]:
    """``function`` of arrays, whose rules last, as do those that the rules call in turn."""
    if not _JAX_DROPS_RULES:
        return function

    @functools.wraps(function)
    def call(*arrays: object) -> Result:
        # A new function each time, or JAX would remember the trace of an earlier context.
        jaxpr, results = jax.make_jaxpr(functools.partial(function), return_shape=True)(*arrays)
        found = jaxpr_as_fun(with_lasting_calls(jaxpr))(*jax.tree.leaves(arrays))
        return jax.tree.unflatten(jax.tree.structure(results), found)

    return call
