"""A primitive that runs a distributed program in the place of one of JAX's or of a library's.

Its derivative, its transpose and its batched form are those of the original, distributed in their
turn. So they follow the original's conventions, and a ``vmap`` over vectors still becomes one
operation on a matrix.
"""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import ClosedJaxpr, Effects, JaxprEqn, Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir

from jaxmg._core.types import Arrays, BatchAxes, Cotangents, Operand, Tangents
from jaxmg._drivers.batching import replaced
from jaxmg._programs.jaxprs import function_of


@dataclasses.dataclass(frozen=True, eq=False)
class Original:
    equation: JaxprEqn
    call: Callable[..., Any]  # ``call(f, *args)`` is ``f(*args)``, distributed

    @property
    def function(self) -> Callable[..., Arrays]:
        return function_of(self.equation)

    def __repr__(self) -> str:
        return self.equation.primitive.name


def stand_in(original: Original, distributed: Callable[..., Arrays], *arrays: Array) -> Arrays:
    return _primitive.bind(*arrays, original=original, jaxpr=jax.make_jaxpr(distributed)(*arrays))


def seeing_originals(policy: Callable) -> Callable:
    """A policy of ``remat``, such as ``dots_saveable``, that treats a stand-in as its original."""

    def decide(primitive: Primitive, *types: object, **parameters: Any) -> object:
        if primitive is _primitive:
            equation = parameters["original"].equation
            primitive, parameters = equation.primitive, equation.params
        return policy(primitive, *types, **parameters)

    return decide


def _result_types(*_: object, original: Original, jaxpr: ClosedJaxpr) -> tuple[list, Effects]:
    return [x.aval for x in original.equation.outvars], jaxpr.effects


def _run(*arrays: Array, original: Original, jaxpr: ClosedJaxpr) -> Arrays:
    return jaxpr_as_fun(jaxpr)(*arrays)


def _is_zero(tangent: Array | ad.Zero) -> bool:
    return isinstance(tangent, ad.Zero) or tangent.dtype == jax.dtypes.float0


def _jvp(
    arrays: Arrays, tangents: Tangents, *, original: Original, jaxpr: ClosedJaxpr
) -> tuple[Arrays, Tangents]:
    moving = [not _is_zero(tangent) for tangent in tangents]

    def jvp(arrays: Arrays, tangents: Arrays) -> tuple[Arrays, Tangents]:
        own = list(itertools.compress(arrays, moving))
        results, changes = jax.jvp(
            lambda *x: original.function(*replaced(arrays, moving, x)), own, tangents
        )
        return results, [
            ad.Zero(jax.typeof(x).to_tangent_aval()) if _is_zero(dx) else dx
            for x, dx in zip(results, changes, strict=True)
        ]

    return original.call(
        jvp, list(map(jnp.asarray, arrays)), list(itertools.compress(tangents, moving))
    )


def _transpose(
    cotangents: Tangents, *arrays: Operand, original: Original, jaxpr: ClosedJaxpr
) -> Cotangents:
    linear = list(map(ad.is_undefined_primal, arrays))
    used = [not _is_zero(cotangent) for cotangent in cotangents]
    if not any(used):
        return [None] * len(arrays)

    def transposed(arrays: Sequence[Operand], cotangents: Arrays) -> Arrays:
        def function(*own: Array) -> Arrays:
            return list(itertools.compress(original.function(*replaced(arrays, linear, own)), used))

        types = (x.aval for x in itertools.compress(arrays, linear))
        return jax.linear_transpose(function, *types)(cotangents)

    found = original.call(transposed, arrays, list(itertools.compress(cotangents, used)))
    return replaced([None] * len(arrays), linear, found)


def _batch(
    arrays: Arrays, axes: BatchAxes, *, original: Original, jaxpr: ClosedJaxpr
) -> tuple[Arrays, list[int]]:
    found = original.call(jax.vmap(original.function, tuple(axes)), *arrays)
    return found, [0] * len(found)


_primitive = Primitive("jaxmg_stand_in")
_primitive.multiple_results = True
_primitive.def_impl(_run)
_primitive.def_effectful_abstract_eval(_result_types)
mlir.register_lowering(_primitive, mlir.lower_fun(_run))
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _batch
