"""A linear map that brings its own transpose and its own derivative.

JAX gets reverse mode by transposing a forward rule, and second derivatives by differentiating it.
A rule that must look at the cotangent, or whose formula has no derivative, can allow neither.
"""

import dataclasses
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir

from jaxmg._core.numerics import standard_promotion
from jaxmg._core.varying import vary, varying_axes


class LinearRule(Protocol):
    """A map of ``x`` that depends on ``fixed`` and ``moving``. It must close over no array.

    All three are pytrees, but only ``moving`` has a tangent. None stands for zero. Unless
    ``moving`` is empty, a method ``tangent(fixed, moving, x, d_moving, dx)`` gives the result's.
    """

    def apply(self, fixed: Any, moving: Any, x: Any) -> Any:
        """The result. JAX never transposes or differentiates this."""

    def transpose(self, fixed: Any, moving: Any, cotangent: Any) -> Any:
        """The cotangent of ``x``."""


def linear_map(rule: LinearRule, fixed: Any, moving: Any, x: Any) -> Any:
    arrays, inputs = jax.tree.flatten((fixed, moving, x))
    with standard_promotion():
        jaxpr, result = jax.make_jaxpr(rule.apply, return_shape=True)(fixed, moving, x)
    call = _Call(rule, inputs, jax.tree.structure(result))
    return call.output.unflatten(_primitive.bind(*arrays, jaxpr=jaxpr, call=call))


@dataclasses.dataclass(frozen=True, eq=False)
class _Call:
    rule: Any
    inputs: Any  # the structure of (fixed, moving, x)
    output: Any

    def __repr__(self) -> str:
        return type(self.rule).__name__


@dataclasses.dataclass(frozen=True, eq=False)
class _Batched:
    """A rule under ``vmap``. ``x`` and the result have the batch first."""

    rule: Any
    of_fixed: Any  # the batch axes
    of_moving: Any

    def apply(self, *arguments: Any) -> Any:
        return jax.vmap(self.rule.apply, (self.of_fixed, self.of_moving, 0))(*arguments)

    def transpose(self, *arguments: Any) -> Any:
        return jax.vmap(self.rule.transpose, (self.of_fixed, self.of_moving, 0))(*arguments)

    def tangent(self, *arguments: Any) -> Any:
        axes = self.of_fixed, self.of_moving, 0, self.of_moving, 0
        return jax.vmap(self.rule.tangent, axes)(*arguments)


_primitive = Primitive("jaxmg_linear_map")
_primitive.multiple_results = True


def _run(*arrays: Any, jaxpr: Any, call: _Call) -> Any:
    return jaxpr_as_fun(jaxpr)(*arrays)


def _jvp(arrays: Any, tangents: Any, *, jaxpr: Any, call: _Call) -> tuple[list[Any], list[Any]]:
    fixed, moving, x = call.inputs.unflatten(arrays)
    _, d_moving, dx = call.inputs.unflatten(tangents)
    moves = not all(isinstance(each, ad.Zero) for each in _leaves(d_moving))
    dx = jax.tree.map(ad.instantiate_zeros, dx, is_leaf=_is_zero)
    with standard_promotion():
        if moves:
            d_moving = jax.tree.map(ad.instantiate_zeros, d_moving, is_leaf=_is_zero)
            dy = call.rule.tangent(fixed, moving, x, d_moving, dx)
        else:
            dy = linear_map(call.rule, fixed, moving, dx)
    return _primitive.bind(*arrays, jaxpr=jaxpr, call=call), jax.tree.leaves(dy)


def _transpose(cotangents: Any, *arrays: Any, jaxpr: Any, call: _Call) -> list[Any]:
    if all(map(_is_zero, cotangents)):
        return [None] * len(arrays)
    fixed, moving, _ = call.inputs.unflatten(arrays)
    cotangent = call.output.unflatten([None if _is_zero(each) else each for each in cotangents])
    with standard_promotion():
        found = call.rule.transpose(fixed, moving, cotangent)
    # The positions of x's arrays, in its structure, pick their cotangents from what was found.
    positions, results = call.inputs.unflatten(range(len(arrays)))[2], [None] * len(arrays)
    for position, result in zip(_leaves(positions), _leaves(found), strict=True):
        if position is not None and ad.is_undefined_primal(arrays[position]):
            results[position] = result
    return results


def _batch(arrays: Any, axes: Any, *, jaxpr: Any, call: _Call) -> tuple[list[Any], list[int]]:
    size = next(x.shape[axis] for x, axis in zip(arrays, axes, strict=True) if axis is not None)

    def batch_first(x: jax.Array, axis: int | None) -> jax.Array:
        return jnp.broadcast_to(x, (size, *x.shape)) if axis is None else jnp.moveaxis(x, axis, 0)

    fixed, moving, x = call.inputs.unflatten(arrays)
    of_fixed, of_moving, of_x = call.inputs.unflatten(axes)
    x = vary(jax.tree.map(batch_first, x, of_x), varying_axes(arrays))
    found = jax.tree.leaves(linear_map(_Batched(call.rule, of_fixed, of_moving), fixed, moving, x))
    return found, [0] * len(found)


def _is_zero(x: Any) -> bool:
    return isinstance(x, ad.Zero)


def _leaves(tree: Any) -> list[Any]:
    """With None and symbolic zeros."""
    return jax.tree.leaves(tree, is_leaf=lambda x: x is None or _is_zero(x))


_primitive.def_impl(_run)
_primitive.def_effectful_abstract_eval(lambda *_, jaxpr, call: (jaxpr.out_avals, jaxpr.effects))
mlir.register_lowering(_primitive, mlir.lower_fun(_run))
batching.primitive_batchers[_primitive] = _batch
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
