"""What `distribute` knows of the structure of a jaxpr."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from jax.extend.core import Jaxpr, JaxprEqn, Var, jaxprs_in_params, primitives

from jaxmg._core.types import Arrays

# These keep their meaning if their jaxprs are replaced by equivalent ones.
NESTING = {
    primitives.closed_call_p,
    primitives.cond_p,
    primitives.jit_p,
    primitives.linear_solve_p,
    primitives.remat_p,
    primitives.scan_p,
    primitives.while_p,
}
# These hold Python functions, which JAX traces only if it differentiates them.
WITH_CUSTOM_RULES = {primitives.custom_jvp_call_p, primitives.custom_vjp_call_p}


def is_ours(equation: JaxprEqn) -> bool:
    names = equation.primitive.name, str(equation.params.get("name"))
    return any(name.startswith("jaxmg_") for name in names)


def inner_jaxprs(equation: JaxprEqn) -> Iterator[Jaxpr]:
    """Those that run when the equation does."""
    if equation.primitive is primitives.linear_solve_p:  # the others are for derivatives
        return iter([equation.params["jaxprs"].solve.jaxpr])
    return jaxprs_in_params(equation.params)


def function_of(equation: JaxprEqn, **changes: object) -> Callable[..., Arrays]:
    """It gives a list of results. The ``changes`` replace some parameters."""
    primitive, parameters = equation.primitive, equation.params | changes

    def function(*arrays: object) -> Arrays:
        found = primitive.bind(*arrays, **primitive.get_bind_params(parameters))
        return list(found) if primitive.multiple_results else [found]

    return function


def with_uses(jaxpr: Jaxpr, used: Sequence[bool] | None) -> list[tuple[JaxprEqn, tuple[bool, ...]]]:
    """The equations that the ``used`` results or an effect need, and which of their results."""
    pairs = zip(jaxpr.outvars, used or [True] * len(jaxpr.outvars), strict=True)
    needed = {x for x, is_used in pairs if is_used and isinstance(x, Var)}
    found = []
    for equation in reversed(jaxpr.eqns):
        flags = tuple(x in needed for x in equation.outvars)
        if any(flags) or equation.effects:
            found.append((equation, flags))
            needed.update(x for x in equation.invars if isinstance(x, Var))
    return found[::-1]


def used_within(equation: JaxprEqn, used: tuple[bool, ...]) -> tuple[bool, ...] | None:
    """Which results of its jaxprs are used, if they are simply its own. A loop may need all."""
    gives_them = {primitives.cond_p, primitives.jit_p, primitives.remat_p}
    return used if equation.primitive in gives_them else None


def all_equations(jaxpr: Jaxpr, seen: set[Any] | None = None) -> Iterator[JaxprEqn]:
    """At any depth. A jaxpr that is called several times counts once."""
    seen = set() if seen is None else seen
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            if inner not in seen:
                seen.add(inner)
                yield from all_equations(inner, seen)
