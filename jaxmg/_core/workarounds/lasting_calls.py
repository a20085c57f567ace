"""Rewrites a jaxpr so that partial evaluation keeps its ``custom_jvp`` calls whole.

It knows how JAX 0.10 and 0.11 represent those calls. `lasting_rules` imports it for them only.
"""

import weakref
from collections.abc import Iterable
from typing import Any

import jax
from jax.extend import linear_util
from jax.extend.core import ClosedJaxpr, Effects, Jaxpr, JaxprEqn
from jax.extend.core.primitives import custom_jvp_call_p

from jaxmg._core.types import Arrays


class _LastingCall(type(custom_jvp_call_p)):  # type: ignore[misc]
    """It compares equal to JAX's primitive, and so shares its entries in the tables of rules."""

    def __eq__(self, other: object) -> bool:
        return other is self or other is custom_jvp_call_p

    def __hash__(self) -> int:
        return hash(custom_jvp_call_p)

    def abstract_eval(self, *_: object, call_jaxpr: Any, **__: object) -> tuple[list, Effects]:
        return call_jaxpr.out_avals, call_jaxpr.effects

    def bind_with_trace(self, trace: Any, arrays: Arrays, types: list, params: dict, /) -> Arrays:
        """With an unknown operand, partial evaluation stages the call as for any primitive."""
        evaluates_partially = type(trace).__name__ == "JaxprTrace"
        if not evaluates_partially or all(trace.to_jaxpr_tracer(x).is_known() for x in arrays):
            return super().bind_with_trace(trace, arrays, types, params)
        closed = jax.make_jaxpr(lambda *x: self.bind(*x, **params))(*types)
        (call,) = closed.jaxpr.eqns
        variables = *closed.jaxpr.constvars, *closed.jaxpr.invars
        values = dict(zip(variables, (*closed.consts, *arrays), strict=True))
        return trace.default_process_primitive(self, [values[x] for x in call.invars], call.params)


_lasting_call = _LastingCall(custom_jvp_call_p.name)

# JAX lowers and differentiates a jaxpr once for all its uses, if they stay the same object.
_rewritten = weakref.WeakKeyDictionary[Jaxpr | ClosedJaxpr, Jaxpr | ClosedJaxpr | None]()


def with_lasting_calls(value: object) -> Any:
    """A jaxpr, or any parameter of an equation. It is ``value`` itself if nothing has to change."""
    if isinstance(value, tuple):
        parts = [*map(with_lasting_calls, value)]
        return value if _are_same(parts, value) else getattr(value, "_make", tuple)(parts)
    if not isinstance(value, Jaxpr | ClosedJaxpr):
        return value
    if value not in _rewritten:
        _rewritten[value] = _changed_jaxpr(value)
    return _rewritten[value] or value


def _changed_jaxpr(jaxpr: Jaxpr | ClosedJaxpr) -> Jaxpr | ClosedJaxpr | None:
    """The rewritten jaxpr, or None if it holds no rule to keep."""
    if not isinstance(jaxpr, Jaxpr):  # until JAX 0.11, a closed jaxpr has a class of its own
        inner = with_lasting_calls(jaxpr.jaxpr)
        return None if inner is jaxpr.jaxpr else jaxpr.replace(jaxpr=inner)
    equations = [*map(_lasting_equation, jaxpr.eqns)]
    return None if _are_same(equations, jaxpr.eqns) else jaxpr.replace(eqns=equations)


def _lasting_equation(equation: JaxprEqn) -> JaxprEqn:
    if equation.primitive is _lasting_call:
        return equation
    if equation.primitive is custom_jvp_call_p:
        rule = equation.params["jvp_jaxpr_fun"]

        def lasting_rule(*zeros: bool) -> tuple[object, ...]:
            jaxpr, *others = rule.call_wrapped(*zeros)
            return with_lasting_calls(jaxpr), *others

        wrapped = linear_util.wrap_init(lasting_rule, debug_info=rule.debug_info)
        parameters = equation.params | {"jvp_jaxpr_fun": wrapped}
        return equation.replace(primitive=_lasting_call, params=parameters)
    parameters = {name: with_lasting_calls(value) for name, value in equation.params.items()}
    is_same = _are_same(parameters.values(), equation.params.values())
    return equation if is_same else equation.replace(params=parameters)


def _are_same(first: Iterable[object], second: Iterable[object]) -> bool:
    return all(x is y for x, y in zip(first, second, strict=True))
