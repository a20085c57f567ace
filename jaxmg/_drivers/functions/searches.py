"""Gives NaN for the derivative of an f that finds a number by bisection, unless JAX's is right.

To JAX the result of a search is piecewise constant, so its derivative of f leaves out how that
result moves. The operations of f show whether it searches, and only then do finite differences test
that derivative. A search behind ``stop_gradient`` or a custom rule is the user's own choice.
"""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Jaxpr, Literal, Var, jaxprs_in_params

from jaxmg._core.numerics import standard_promotion
from jaxmg._core.probes import probes
from jaxmg._core.types import Arrays, Pair
from jaxmg._drivers.functions.spectral_function import for_whole_batch, largest, traced

_DECISIONS = frozenset({"lt", "le", "gt", "ge", "sign", "argmin", "argmax"})
_SEARCH = 8  # a search has this many decisions or more, each of which depends on the last
_UNMOVED = -1  # stands for the count of decisions of a value that depends on nothing that moves
_STEPS = 2.0**-7 / 3.0 ** np.arange(14)  # relative, since no scale of f is known
_DIRECTIONS = 4
_ROUNDING = 16  # of f, in eps


def with_searches_tried(f: Callable, w: Array, values: Array) -> Array:
    """The ``values`` of f for the batch ``w``, with a derivative that is right or NaN."""
    if values.size == 0:
        return values
    jaxpr, constants = traced(f, w)
    if not _searches(jaxpr, [isinstance(x, jax.core.Tracer) for x in (*constants, w)]):
        return values

    @jax.custom_jvp
    def tried(values: Array, *_: object) -> Array:
        return values

    @standard_promotion()
    def rule(primals: Arrays, tangents: Arrays) -> Pair:
        (values, *inputs), (df, *moves) = primals, tangents
        is_moved = [not isinstance(x, SymbolicZero) for x in moves]
        if _searches(jaxpr, is_moved):
            *constants, w = lax.stop_gradient(inputs)
            of_one = functools.partial(_nan_if_refuted, jaxpr, is_moved)
            values = lax.stop_gradient(values)
            factor = for_whole_batch(of_one, jnp.zeros_like, jaxpr, constants, values, w)
            # Reverse mode must lead the NaN to each input, also where JAX sees no dependence.
            sums = [x.sum().real for x in moves[:-1] if not isinstance(x, SymbolicZero)]
            sums += [moves[-1].sum(-1, keepdims=True)] if is_moved[-1] else []
            spoilt = factor * functools.reduce(jnp.add, sums).astype(w.dtype)
            df = spoilt if isinstance(df, SymbolicZero) else df + spoilt
        return tried(*primals), df

    tried.defjvp(rule, symbolic_zeros=True)
    return tried(values, *constants, w)


def _searches(jaxpr: Jaxpr, is_moved: Sequence[bool]) -> bool:
    return _decisions(jaxpr, [0 if moved else _UNMOVED for moved in is_moved])[0] >= _SEARCH


def _decisions(jaxpr: Jaxpr, of_inputs: Sequence[int]) -> list[int]:
    """For each result, the longest chain of decisions that leads to it from an input that moves."""
    inputs = [*jaxpr.constvars, *jaxpr.invars]
    counts = dict(zip(reversed(inputs), reversed(of_inputs), strict=False))

    def read(variables: Sequence[Var | Literal]) -> list[int]:
        return [_UNMOVED if isinstance(v, Literal) else counts.get(v, _UNMOVED) for v in variables]

    for equation in jaxpr.eqns:
        name, given, results = equation.primitive.name, read(equation.invars), equation.outvars
        most = max(given, default=_UNMOVED)
        if most == _UNMOVED or name == "stop_gradient":
            continue
        found = [most + (name in _DECISIONS)] * len(results)
        bodies = [*jaxprs_in_params(equation.params)]
        if name == "jit":
            found = _decisions(bodies[0], given)
        elif name in ("scan", "while"):
            body = equation.params["body_jaxpr"].jaxpr if name == "while" else bodies[0]
            found = [_decisions_of_loop(body, given)] * len(results)
        elif bodies and not name.startswith("custom_"):
            inner = [count for body in bodies for count in _decisions(body, given)]
            found = [max(most, *inner)] * len(results) if inner else found
        counts.update(zip(results, found, strict=True))
    return read(jaxpr.outvars)


def _decisions_of_loop(body: Jaxpr, of_inputs: Sequence[int]) -> int:
    """As if each result of a round fed each input of the next."""
    first = max(_decisions(body, of_inputs), default=_UNMOVED)
    second = max(_decisions(body, [first] * len(body.invars)), default=_UNMOVED)
    return _SEARCH if second > first else first


def _nan_if_refuted(
    jaxpr: Jaxpr, is_moved: Sequence[bool], constants: Arrays, values: Array, w: Array
) -> Array:
    """Zeros, or NaN if finite differences agree with each other and not with JAX."""
    inputs, steps, eps = [*constants, w], jnp.asarray(_STEPS, w.dtype), jnp.finfo(w.dtype).eps

    def at(direction: Array, step: Array) -> Array:
        *constants, w = (
            x + step.astype(x.dtype) * _directions(jnp.asarray(x))[direction] if moved else x
            for x, moved in zip(inputs, is_moved, strict=True)
        )
        return jax.core.eval_jaxpr(jaxpr, constants, w)[0]

    def is_refuted(direction: Array) -> Array:
        along, both_ways = functools.partial(at, direction), jnp.concatenate([steps, -steps])
        slope = jax.jvp(along, (jnp.zeros((), w.dtype),), (jnp.ones((), w.dtype),))[1]
        quotients = (lax.map(along, both_ways) - values) / both_ways[:, None]
        # Four at a time: to both sides, so that a kink misleads none, and with two lengths.
        quotients = quotients.reshape(2, len(steps), -1)
        quotients = jnp.concatenate([quotients[:, :-1], quotients[:, 1:]])
        mean = quotients.mean(0)
        spread = abs(quotients - mean).max((0, 2))
        rounding = (eps**0.5 + _ROUNDING * eps / steps[1:]) * (largest(values) + largest(slope))
        # Over too long a step, a steep but bounded f has quotients that are all near zero.
        is_short = 8 * steps[:-1] * largest(slope) < largest(values)
        counts = is_short | (8 * spread < abs(mean).max(1))
        return (counts & (abs(mean - slope).max(1) > 8 * spread + rounding)).any()

    try:
        fails = lax.map(is_refuted, jnp.arange(_DIRECTIONS)).any()
    except TypeError:  # f has a custom_vjp rule, and so no forward mode
        return jnp.zeros_like(values)
    return jnp.where(fails, jnp.nan, jnp.zeros_like(values))


def _directions(x: Array) -> Array:
    """Shifts and waves of several scales. Each has some scatter, which alone would average out."""
    scatter = probes(x.size, 1).astype(x.dtype).reshape(x.shape) / 2
    wave = jnp.cos(jnp.linspace(0, 5, x.size)).astype(x.dtype).reshape(x.shape) + scatter
    shift, norm = 1 + scatter, abs(x).max(initial=0)
    unit = jnp.maximum(norm, 1)
    return jnp.stack([unit * shift, unit * wave, norm * wave, x * shift])
