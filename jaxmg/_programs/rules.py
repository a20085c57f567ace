"""Which operations have a replacement, and whether one of them is to get it."""

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import JaxprEqn
from jax.extend.core.primitives import jit_p

from jaxmg._core.arguments import SUPPORTED_TYPES
from jaxmg._core.types import Arrays
from jaxmg._planning.planner import MOST_NEARLY_SQUARE
from jaxmg._programs import factorisations, products


def _longest_side(equation: JaxprEqn) -> int:
    return max(shapes_of(equation)[0][-2:])


def _size_of_solve(equation: JaxprEqn) -> int:
    """JAX would gather a large B even beside a small triangle."""
    a, b = shapes_of(equation)
    return max(a[-1], math.isqrt(math.prod(b[-2:])))


def _size_of_product(equation: JaxprEqn) -> int:
    """The shorter side of the largest of its three matrices."""
    a, b = (x.aval for x in equation.invars)
    return sorted(products.sides(a, b, equation.params["dimension_numbers"]))[1]


def _no_obstacle(_: JaxprEqn) -> None:
    return None


def _obstacle_to_product(equation: JaxprEqn) -> str | None:
    names_algorithm = isinstance(
        equation.params["precision"], lax.DotAlgorithm | lax.DotAlgorithmPreset
    )
    return "it names its algorithm" if names_algorithm else None


def _obstacle_to_lu(equation: JaxprEqn) -> str | None:
    short, long = sorted(shapes_of(equation)[0][-2:])
    return "it is far from square" if long > MOST_NEARLY_SQUARE * short else None


def _obstacle_to_svd(equation: JaxprEqn) -> str | None:
    every = 0, min(shapes_of(equation)[0][-2:])
    return None if equation.params["subset_by_index"] in (None, every) else "it takes a subset"


def _obstacle_to_qr(equation: JaxprEqn) -> str | None:
    return "it pivots" if equation.params["pivoting"] else None


class Rule(NamedTuple):
    replacement: Callable[..., Arrays] | None = None
    factorisation: str | None = None  # which sets the size from which "auto" distributes
    size: Callable[[JaxprEqn], int] = _longest_side
    obstacle: Callable[[JaxprEqn], str | None] = _no_obstacle
    # Otherwise JAX's own rules give the derivatives and the batches, and those are distributed.
    has_own_derivative: bool = False


# By name, since JAX exports only some of them.
_PRIMITIVES = {
    "cholesky": Rule(factorisations.cholesky, "potrf"),
    "dot_general": Rule(products.dot_general, None, _size_of_product, _obstacle_to_product),
    "eigh": Rule(factorisations.eigh, "syevd", has_own_derivative=True),
    "geqrf": Rule(factorisations.geqrf),
    "householder_product": Rule(factorisations.householder_product),
    "lu": Rule(factorisations.lu, "getrf", obstacle=_obstacle_to_lu),
    "ormqr": Rule(factorisations.ormqr),
    "qr": Rule(factorisations.qr, obstacle=_obstacle_to_qr, has_own_derivative=True),
    "svd": Rule(factorisations.svd, obstacle=_obstacle_to_svd, has_own_derivative=True),
    "triangular_solve": Rule(factorisations.triangular_solve, size=_size_of_solve),
    **dict.fromkeys(("eig", "schur", "hessenberg", "tridiagonal", "geqp3"), Rule()),
    **dict.fromkeys(("cholesky_update", "symmetric_product"), Rule()),
}
_FUNCTIONS = {
    name: Rule(getattr(factorisations, name), "getrf", has_own_derivative=True)
    for name in ("det", "slogdet", "solve")
} | {"rsf2csf": Rule()}  # a loop over the diagonal, in which XLA gathers


def shapes_of(equation: JaxprEqn) -> list[tuple[int, ...]]:
    return [getattr(x.aval, "shape", ()) for x in equation.invars]


def name_of(equation: JaxprEqn) -> str:
    return equation.params["name"] if equation.primitive is jit_p else equation.primitive.name


def parameters_of(equation: JaxprEqn) -> dict[str, Any]:
    """Those that its replacement gets."""
    return {} if equation.primitive is jit_p else equation.params


def rule_for_primitive(equation: JaxprEqn) -> Rule | None:
    return _PRIMITIVES.get(equation.primitive.name)


def rule_for_function(equation: JaxprEqn) -> Rule | None:
    """For a call that seems to be of a function of `jax.numpy.linalg`, with one matrix."""
    shapes = shapes_of(equation)
    if (
        equation.primitive is not jit_p
        or not shapes
        or not len(shapes[0]) == max(map(len, shapes)) == 2
    ):
        return None
    return _FUNCTIONS.get(name_of(equation))


def is_jaxs_function(equation: JaxprEqn) -> bool:
    """A name proves nothing: a user's function, a tangent or a transpose may have it too."""
    types = [x.aval for x in equation.invars]
    try:
        with equation.ctx.manager:
            (call,) = jax.make_jaxpr(getattr(jnp.linalg, name_of(equation)))(*types).eqns
    except (TypeError, ValueError):  # it does not take such arguments
        return False
    own, given = (x.params["jaxpr"] for x in (call, equation))
    return own is given or str(own) == str(given)


def obstacle(rule: Rule, equation: JaxprEqn) -> str | None:
    """Why a large operation has to stay JAX's."""
    if rule.replacement is None:
        return "jaxmg has no such routine"
    if unknown := set(parameters_of(equation)) ^ _options_of(rule.replacement):
        return f"this JAX has changed its option {min(unknown)}"
    types: Sequence[Any] = [x.aval for x in (*equation.invars, equation.outvars[0])]
    if others := {x.dtype.name for x in types}.difference(SUPPORTED_TYPES):
        return f"it is in {min(others)}"
    return rule.obstacle(equation)


@functools.cache
def _options_of(replacement: Callable) -> set[str]:
    parameters = inspect.signature(replacement).parameters.values()
    return {x.name for x in parameters if x.kind == x.KEYWORD_ONLY}
