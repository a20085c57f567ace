"""Marks a device's program, so that on CPUs it is lowered with its collectives in one order.

The mark is a call primitive. Like ``jit``, it stays around whatever JAX makes of the program: a
batch, a tangent program or a backward pass. So the order is added last, and no rule knows of it.
`ordering` imports this only for the versions of JAX that need it.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import Array
from jax.extend import core, linear_util
from jax.extend.mlir import ir
from jax.interpreters import ad, mlir
from jax.interpreters import partial_eval as pe

from jaxmg._core.types import Arrays, Cotangents, Operand, Result, Tangents
from jaxmg._launch.workarounds.token_chain import Values, order_last_call

_NAME = "jaxmg_ordered"


def call_in_order(function: Callable[..., Result], *arrays: object) -> Result:
    jaxpr, results = jax.make_jaxpr(function, return_shape=True)(*arrays)
    found = _bind(jaxpr, jax.tree.leaves(arrays))
    return jax.tree.unflatten(jax.tree.structure(results), found)


def _lower(context: mlir.LoweringRuleContext, *operands: ir.Value, **params: Any) -> Values:
    return mlir.core_call_lowering(context, *operands, name=_NAME, call_jaxpr=params["call_jaxpr"])


def _lower_for_cpus(context: Any, *operands: ir.Value, **params: object) -> Values:
    results = _lower(context, *operands, **params)
    # The sizes that an export leaves open are found later, and not through calls that we add.
    if context.dim_var_values:
        return results
    axes = context.module_context.axis_context
    is_manual = set(axes.manual_axes) == set(axes.mesh.axis_names)
    return order_last_call(context.module_context, is_manual)


def _transpose(
    _: object, jaxpr: core.Jaxpr, arrays: Sequence[Operand], cotangents: Tangents, __: object
) -> Cotangents:
    """The backward pass, under the same mark."""
    linear = [ad.is_undefined_primal(x) for x in arrays]
    used = [not isinstance(cotangent, ad.Zero) for cotangent in cotangents]
    if not any(used):
        return [None] * len(arrays)

    def transposed(given: Arrays, cotangents: Arrays) -> Arrays:
        def function(*own: Array) -> Arrays:
            fixed, moving = iter(given), iter(own)
            merged = (next(moving if is_linear else fixed) for is_linear in linear)
            results = jax.core.eval_jaxpr(jaxpr, (), *merged)
            return list(itertools.compress(results, used))

        types = (x.aval for x in itertools.compress(arrays, linear))
        return jax.linear_transpose(function, *types)(cotangents)

    known = [x for x in arrays if not ad.is_undefined_primal(x)]
    operands = known, list(itertools.compress(cotangents, used))
    found = iter(_bind(jax.make_jaxpr(transposed)(*operands), jax.tree.leaves(operands)))
    return [next(found) if is_linear else None for is_linear in linear]


if hasattr(core, "create_call_primitive"):
    _primitive = core.create_call_primitive(_NAME)

    def _bind(jaxpr: core.ClosedJaxpr, arrays: Arrays) -> Arrays:
        return _primitive.bind(*arrays, call_jaxpr=jaxpr)

else:  # JAX 0.10
    _primitive = core.CallPrimitive(_NAME)
    _primitive.def_impl(core.call_impl)
    ad.primitive_transposes[_primitive] = _transpose
    _like, _remat_rules = core.primitives.call_p, pe.partial_eval_jaxpr_custom_rules
    pe.dce_rules[_primitive], _remat_rules[_primitive] = pe.dce_rules[_like], _remat_rules[_like]

    def _bind(jaxpr: core.ClosedJaxpr, arrays: Arrays) -> Arrays:
        function = functools.partial(jax.core.eval_jaxpr, jaxpr.jaxpr, jaxpr.consts)
        wrapped = linear_util.wrap_init(function, debug_info=jaxpr.jaxpr.debug_info)
        return _primitive.bind(*arrays, subfuns=(wrapped,))


mlir.register_lowering(_primitive, _lower)
mlir.register_lowering(_primitive, _lower_for_cpus, platform="cpu")
