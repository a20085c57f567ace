"""Which operations have a replacement, and whether one of them is to get it."""

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import jax.scipy.linalg
from jax import Array, lax
from jax.extend.core import JaxprEqn
from jax.extend.core.primitives import jit_p

from jaxmg._core.arguments import SUPPORTED_TYPES
from jaxmg._core.types import Arrays
from jaxmg._planning.planner import MOST_NEARLY_SQUARE
from jaxmg._programs import factorisations, general, products


def _longest_side(equation: JaxprEqn) -> int:
    return max(shapes_of(equation)[0][-2:])


def _order_of_squares(equation: JaxprEqn) -> int:
    return max(shape[-2] for shape in shapes_of(equation) if len(shape) >= 2)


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


def _obstacle_to_schur(equation: JaxprEqn) -> str | None:
    return "it sorts the eigenvalues" if equation.params["sort_eig_vals"] else None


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
    "eig": Rule(general.eig, has_own_derivative=True),
    "eigh": Rule(factorisations.eigh, "syevd", has_own_derivative=True),
    "geqrf": Rule(factorisations.geqrf),
    "hessenberg": Rule(general.hessenberg),
    "householder_product": Rule(factorisations.householder_product),
    "lu": Rule(factorisations.lu, "getrf", obstacle=_obstacle_to_lu),
    "ormqr": Rule(factorisations.ormqr),
    "qr": Rule(factorisations.qr, obstacle=_obstacle_to_qr, has_own_derivative=True),
    "schur": Rule(general.schur, obstacle=_obstacle_to_schur, has_own_derivative=True),
    "svd": Rule(factorisations.svd, obstacle=_obstacle_to_svd, has_own_derivative=True),
    "triangular_solve": Rule(factorisations.triangular_solve, size=_size_of_solve),
    **dict.fromkeys(("tridiagonal", "geqp3", "cholesky_update", "symmetric_product"), Rule()),
}


class _Function(NamedTuple):
    """One that JAX has jitted, and that is replaced whole."""

    replacement: Callable[..., Arrays]
    caller: Callable  # public, with the same operands; the function is among its equations
    factorisation: str | None = None
    takes_batches: bool = True


def _solve_sylvester(a: Array, b: Array, c: Array, *tol: Array) -> Array:
    return jax.scipy.linalg.solve_sylvester(a, b, c, **dict(zip(["tol"], tol, strict=False)))


_FUNCTIONS = {
    "det": _Function(factorisations.det, jnp.linalg.det, "getrf", takes_batches=False),
    "slogdet": _Function(factorisations.slogdet, jnp.linalg.slogdet, "getrf", takes_batches=False),
    "solve": _Function(factorisations.solve, jnp.linalg.solve, "getrf", takes_batches=False),
    "expm": _Function(general.expm, jax.scipy.linalg.expm, "getrf"),
    "rsf2csf": _Function(general.rsf2csf, jax.scipy.linalg.rsf2csf),
    "solve_sylvester": _Function(general.solve_sylvester, _solve_sylvester),
    "_sqrtm": _Function(general.sqrtm, jax.scipy.linalg.sqrtm),
    "_algorithm_11_1_1": _Function(
        general.function_of_triangle, lambda _, t: jax.scipy.linalg.funm(t, jnp.exp)
    ),
}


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
    """For a call that seems to be of one of JAX's functions."""
    shapes = shapes_of(equation)
    function = _FUNCTIONS.get(name_of(equation)) if equation.primitive is jit_p else None
    if function is None or not shapes or len(shapes[0]) < 2:
        return None
    if max(map(len, shapes)) > 2 and not function.takes_batches:
        return None
    replacement, _, factorisation, _ = function
    return Rule(replacement, factorisation, _order_of_squares, has_own_derivative=True)


def is_jaxs_function(equation: JaxprEqn) -> bool:
    """A name proves nothing: a user's function, a tangent or a transpose may have it too."""
    caller, ranks = _FUNCTIONS[name_of(equation)].caller, list(map(len, shapes_of(equation)))
    mapped = caller
    for level in range(3, max(ranks) + 1):
        mapped = jax.vmap(mapped, [0 if rank >= level else None for rank in ranks])
    return any(_is_made_by(function, equation) for function in {caller, mapped})


def _is_made_by(caller: Callable, equation: JaxprEqn) -> bool:
    try:
        with equation.ctx.manager:
            calls = jax.make_jaxpr(caller)(*(x.aval for x in equation.invars)).eqns
    except (TypeError, ValueError):  # it does not take such arguments
        return False
    namesakes = (x.params["jaxpr"] for x in calls if name_of(x) == name_of(equation))
    given = equation.params["jaxpr"]
    return any(own is given or str(own) == str(given) for own in namesakes)


def obstacle(rule: Rule, equation: JaxprEqn) -> str | None:
    """Why a large operation has to stay JAX's."""
    if rule.replacement is None:
        return "jaxmg has no such routine"
    given, options = set(parameters_of(equation)), _options_of(rule.replacement)
    if unknown := given - options.keys() or {x for x in options if options[x]} - given:
        return f"this JAX has changed its option {min(unknown)}"
    types: Sequence[Any] = [x.aval for x in (*equation.invars, equation.outvars[0])]
    if others := {x.dtype.name for x in types}.difference(SUPPORTED_TYPES):
        return f"it is in {min(others)}"
    return rule.obstacle(equation)


@functools.cache
def _options_of(replacement: Callable) -> dict[str, bool]:
    """Whether each is required. One that only later versions of JAX have is not."""
    parameters = inspect.signature(replacement).parameters.values()
    return {x.name: x.default is x.empty for x in parameters if x.kind == x.KEYWORD_ONLY}
