"""A linear map that brings its own transpose and its own derivative.

JAX gets reverse mode by transposing a forward rule, and second derivatives by differentiating it.
Neither works for a rule that must look at the cotangent, or whose formula has no derivative.
"""

import dataclasses
import itertools
from typing import Any, Protocol, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import ClosedJaxpr, JaxprEqn, Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir, partial_eval
from jax.tree_util import PyTreeDef

from jaxmg._core.numerics import standard_promotion
from jaxmg._core.types import Arrays, BatchAxes, Cotangents, Operand, Tangents, Tree
from jaxmg._core.varying import vary, varying_axes

Fixed = TypeVar("Fixed", contravariant=True)
Moving = TypeVar("Moving", contravariant=True)


class LinearRule(Protocol[Fixed, Moving, Tree]):
    """A map of ``x`` that depends on ``fixed`` and ``moving``. It must close over no array.

    All three are pytrees, and None stands for zero. ``fixed`` has no tangent. Unless ``moving`` is
    empty, a method ``tangent(fixed, moving, x, d_moving, dx)`` must give the result's tangent.
    """

    def apply(self, fixed: Fixed, moving: Moving, x: Tree) -> Tree:
        """The result. JAX never transposes or differentiates this."""

    def transpose(self, fixed: Fixed, moving: Moving, cotangent: Tree) -> Tree:
        """The cotangent of ``x``."""


def linear_map(
    rule: LinearRule[Fixed, Moving, Tree], fixed: Fixed, moving: Moving, x: Tree
) -> Tree:
    arrays, inputs = jax.tree.flatten((fixed, moving, x))
    with standard_promotion():
        jaxpr, result = jax.make_jaxpr(rule.apply, return_shape=True)(fixed, moving, x)
    call = _Call(rule, inputs, jax.tree.structure(result))
    return call.output.unflatten(_primitive.bind(*arrays, jaxpr=jaxpr, call=call))


@dataclasses.dataclass(frozen=True, eq=False)
class _Call:
    rule: Any  # a `LinearRule`, which may have the method `tangent`
    inputs: PyTreeDef  # the structure of (fixed, moving, x)
    output: PyTreeDef

    def __repr__(self) -> str:
        return type(self.rule).__name__


@dataclasses.dataclass(frozen=True, eq=False)
class _Batched:
    """A rule under ``vmap``. ``x`` and the result have the batch first."""

    rule: Any
    of_fixed: object  # the batch axes
    of_moving: object

    def apply(self, *arguments: object) -> object:
        return jax.vmap(self.rule.apply, (self.of_fixed, self.of_moving, 0))(*arguments)

    def transpose(self, *arguments: object) -> object:
        return jax.vmap(self.rule.transpose, (self.of_fixed, self.of_moving, 0))(*arguments)

    def tangent(self, *arguments: object) -> object:
        axes = self.of_fixed, self.of_moving, 0, self.of_moving, 0
        return jax.vmap(self.rule.tangent, axes)(*arguments)


_primitive = Primitive("jaxmg_linear_map")
_primitive.multiple_results = True


def _run(*arrays: Array, jaxpr: ClosedJaxpr, call: _Call) -> list[Array]:
    return jaxpr_as_fun(jaxpr)(*arrays)


def _jvp(
    arrays: Arrays, tangents: Tangents, *, jaxpr: ClosedJaxpr, call: _Call
) -> tuple[Arrays, Arrays]:
    fixed, moving, x = call.inputs.unflatten(arrays)
    _, d_moving, dx = call.inputs.unflatten(tangents)
    moves = not all(map(_is_zero, jax.tree.leaves(d_moving, is_leaf=_is_zero)))
    dx = jax.tree.map(ad.instantiate_zeros, dx, is_leaf=_is_zero)
    with standard_promotion():
        if moves:
            d_moving = jax.tree.map(ad.instantiate_zeros, d_moving, is_leaf=_is_zero)
            dy = call.rule.tangent(fixed, moving, x, d_moving, dx)
        else:
            dy = linear_map(call.rule, fixed, moving, dx)
    return _primitive.bind(*arrays, jaxpr=jaxpr, call=call), _picked(call.output, dy)


def _transpose(
    cotangents: Tangents, *arrays: Operand, jaxpr: ClosedJaxpr, call: _Call
) -> Cotangents:
    if all(map(_is_zero, cotangents)):
        return [None] * len(arrays)
    fixed, moving, _ = call.inputs.unflatten(arrays)
    cotangent = call.output.unflatten([None if _is_zero(each) else each for each in cotangents])
    with standard_promotion():
        found = call.rule.transpose(fixed, moving, cotangent)
    of_x = _picked(call.inputs.children()[2], found)
    results = [None] * (len(arrays) - len(of_x)) + of_x
    return [_for_operand(*each) for each in zip(arrays, results, strict=True)]


def _for_operand(operand: Operand, cotangent: Array | None) -> Array | None:
    """JAX 0.10 cannot transpose a scan whose cotangents are symbolic zeros, so zeros are arrays."""
    if not ad.is_undefined_primal(operand):
        return None
    return ad.instantiate_zeros(ad.Zero(operand.aval)) if cotangent is None else cotangent


def _prune(is_used: list[bool], *rest: JaxprEqn) -> tuple[list[bool], JaxprEqn | None]:
    """Drops the results that nothing uses, and the parts of ``x`` that only those need."""
    equation = rest[-1]  # what comes before it depends on the version of JAX
    if not any(is_used):
        return [False] * len(equation.invars), None
    closed, call = equation.params["jaxpr"], equation.params["call"]
    count = len(equation.invars) - call.inputs.children()[2].num_leaves
    stays = [k < count for k in range(len(equation.invars))]
    jaxpr, is_needed = partial_eval.dce_jaxpr(closed.jaxpr, is_used, instantiate=stays)
    call = _Call(call.rule, _pruned(call.inputs, is_needed), _pruned(call.output, is_used))
    return is_needed, equation.replace(
        invars=list(itertools.compress(equation.invars, is_needed)),
        outvars=list(itertools.compress(equation.outvars, is_used)),
        params={"jaxpr": ClosedJaxpr(jaxpr, closed.consts), "call": call},
        effects=jaxpr.effects,
    )


def _pruned(structure: PyTreeDef, stays: list[bool]) -> PyTreeDef:
    return jax.tree.structure(structure.unflatten([each or None for each in stays]))


def _picked(structure: PyTreeDef, tree: object) -> list[Array]:
    """What ``tree`` has for each leaf of ``structure``, which may be None. The rest is ignored."""
    marks = structure.unflatten([True] * structure.num_leaves)
    outline: Any = jax.tree.structure(marks, is_leaf=lambda x: x is None)
    return list(itertools.compress(outline.flatten_up_to(tree), outline.flatten_up_to(marks)))


def _batch(
    arrays: Arrays, axes: BatchAxes, *, jaxpr: ClosedJaxpr, call: _Call
) -> tuple[Arrays, list[int]]:
    size = next(x.shape[axis] for x, axis in zip(arrays, axes, strict=True) if axis is not None)

    def batch_first(x: Array, axis: int | None) -> Array:
        return jnp.broadcast_to(x, (size, *x.shape)) if axis is None else jnp.moveaxis(x, axis, 0)

    fixed, moving, x = call.inputs.unflatten(arrays)
    of_fixed, of_moving, of_x = call.inputs.unflatten(axes)
    x = vary(jax.tree.map(batch_first, x, of_x), varying_axes(arrays))
    found = linear_map(_Batched(call.rule, of_fixed, of_moving), fixed, moving, x)
    return _picked(call.output, found), [0] * call.output.num_leaves


def _is_zero(x: object) -> bool:
    return isinstance(x, ad.Zero)


_primitive.def_impl(_run)
_primitive.def_effectful_abstract_eval(lambda *_, jaxpr, call: (jaxpr.out_avals, jaxpr.effects))
mlir.register_lowering(_primitive, mlir.lower_fun(_run))
batching.primitive_batchers[_primitive] = _batch
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
partial_eval.dce_rules[_primitive] = _prune
