"""Orders the collectives of a lowered CPU program by data, through a chain of tokens.

XLA's CPU runtime starts an operation as soon as its buffers are ready, so two devices may take two
independent ones in opposite orders. It keeps the collectives of one block in order. But before JAX
0.12.1 it does so only loosely for a loop or a branch that holds some, and in a program that it has
loaded from a cache not at all. Two collectives then meet as one, and the process crashes.

So where a block has such a loop or branch, each of its steps that communicates moves into a call
that XLA may not inline. That call reads a token and writes the next, and the runtime waits for a
call as a whole. An optimisation barrier would not do, since XLA removes it before it schedules.
"""

import enum
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import func, stablehlo
from jax.interpreters import mlir

_COLLECTIVES = {
    f"stablehlo.{name}"
    for name in ("all_gather", "all_reduce", "all_to_all", "collective_permute", "reduce_scatter")
}
_MAKE_CONSTANTS = {
    f"stablehlo.{name}" for name in ("constant", "iota", "convert", "broadcast_in_dim")
}
_STEP = "jaxmg_step"


class _Traffic(enum.IntEnum):
    """What an operation holds, once XLA has inlined what it may."""

    NONE = 0
    COLLECTIVES = 1
    NESTED_COLLECTIVES = 2


def order_last_call(module: mlir.ModuleContext) -> None:
    """Orders all that the call before the insertion point runs.

    The call then stays whole too, since XLA adds collectives that move its operands and results.
    """
    operations = [view.operation for view in ir.InsertionPoint.current.block.operations]
    call = next(x for x in reversed(operations) if x.name == "func.call")
    if _Chain(module).order(call) == _Traffic.NESTED_COLLECTIVES:
        _forbid_inlining(call)


class _Chain:
    def __init__(self, module: mlir.ModuleContext) -> None:
        self._symbols, self._module_end = module.symbol_table, module.ip
        self._functions: dict[str, _Traffic] = {}

    def order(self, operation: ir.Operation) -> _Traffic:
        """Orders what is inside an operation, and says what that is."""
        if operation.name in _COLLECTIVES:
            return _Traffic.COLLECTIVES
        if operation.name == "func.call":
            return self._order_function(_callee(operation))
        inside = [self._order_block(block) for block in _blocks(operation)]
        return _Traffic.NESTED_COLLECTIVES if any(inside) else _Traffic.NONE

    def _order_function(self, name: str) -> _Traffic:
        if name not in self._functions:
            (body,) = _blocks(self._symbols[name].operation)
            self._functions[name] = self._order_block(body)
        return self._functions[name]

    def _order_block(self, block: ir.Block) -> _Traffic:
        operations = [view.operation for view in block.operations]
        if any(x.name == "func.call" and _callee(x).startswith(_STEP) for x in operations):
            return _Traffic.NESTED_COLLECTIVES  # a function that an earlier call shares
        steps = {x: traffic for x in operations if (traffic := self.order(x))}
        if _Traffic.NESTED_COLLECTIVES in steps.values() and len(steps) > 1:
            unused = _unused(operations)  # a token would keep XLA from dropping them
            self._link([step for step in steps if step not in unused])
        return max(steps.values(), default=_Traffic.NONE)

    def _link(self, steps: list[ir.Operation]) -> None:
        if len(steps) < 2:
            return
        with ir.InsertionPoint(steps[0]):
            token = mlir.ir_constant(np.int32(0))
        for step in steps:
            with step.location:
                token = self._outline(step, token)

    def _outline(self, step: ir.Operation, token: ir.Value) -> ir.Value:
        """Replaces a step by a call that also takes a token, and gives the token that it makes."""
        uses = list(_uses_of_outer_values(step))
        outer = dict.fromkeys(user.operands[i] for user, i in uses)
        operands = [value for value in outer if not _is_constant(value)]
        results = [result for result in step.results if any(True for _ in result.uses)]
        signature = [[x.type for x in (token, *values)] for values in (operands, results)]
        builders: Any = func  # its stubs lack the constructors that MLIR writes by hand
        function = builders.FuncOp(
            _STEP, tuple(signature), visibility="private", ip=self._module_end
        )
        self._symbols.insert(function)  # which makes its name unique
        call = builders.CallOp(function, [token, *operands], ip=ir.InsertionPoint(step))
        _forbid_inlining(call.operation)
        for old, new in zip(results, call.results[1:], strict=True):
            old.replace_all_uses_with(new)

        body = function.add_entry_block()
        with ir.InsertionPoint(body):
            # XLA needs to see constants, for instance to count the trips of a loop.
            inner = {value: _copy_of(value) for value in outer if _is_constant(value)}
            inner |= zip(operands, body.arguments[1:], strict=True)
            end = func.ReturnOp([stablehlo.not_(body.arguments[0]), *results])
        step.move_before(end)
        for user, i in uses:
            user.operands[i] = inner[user.operands[i]]
        return call.results[0]


def _blocks(operation: ir.Operation) -> list[ir.Block]:
    return [block for region in operation.regions for block in region.blocks]


def _callee(call: ir.Operation) -> str:
    return ir.FlatSymbolRefAttr(call.attributes["callee"]).value


def _forbid_inlining(call: ir.Operation) -> None:
    attributes = ir.DictAttr.get({"inlineable": ir.StringAttr.get("false")})
    call.attributes["mhlo.frontend_attributes"] = attributes


def _unused(operations: list[ir.Operation]) -> set[ir.Operation]:
    """Those of a block that its results do not need."""
    unused: set[ir.Operation] = set()
    for operation in reversed(operations):
        users = (use.owner.operation for result in operation.results for use in result.uses)
        if len(operation.results) and all(user in unused for user in users):
            unused.add(operation)
    return unused


def _uses_of_outer_values(step: ir.Operation) -> Iterator[tuple[ir.Operation, int]]:
    """Each as a user and its operand's position. Regions use outer values without passing them."""
    own: set[ir.Value] = set()

    def visit(operation: ir.Operation) -> Iterator[tuple[ir.Operation, int]]:
        yield from ((operation, i) for i, x in enumerate(operation.operands) if x not in own)
        own.update(operation.results)
        for block in _blocks(operation):
            own.update(block.arguments)
            yield from itertools.chain(*(visit(view.operation) for view in block.operations))

    return visit(step)


def _is_constant(value: ir.Value) -> bool:
    if isinstance(value.owner, ir.Block):
        return False
    maker = value.owner.operation
    return maker.name in _MAKE_CONSTANTS and all(map(_is_constant, maker.operands))


def _copy_of(constant: Any) -> ir.Value:
    """At the insertion point."""
    maker = constant.owner.operation
    operands = [_copy_of(x) for x in maker.operands]
    copy = maker.clone()
    for i, operand in enumerate(operands):
        copy.operands[i] = operand
    return copy.result
