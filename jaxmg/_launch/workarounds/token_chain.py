"""Orders the collectives of a lowered CPU program by data, through a chain of tokens.

XLA's CPU runtime starts an operation as soon as its buffers are ready, so two devices may take two
independent ones in opposite orders. It keeps the collectives of one block in order. But before JAX
0.12.1 it does so only loosely for a loop or a branch that holds some, and in a program that it has
loaded from a cache not at all. Two collectives then meet as one, and the process crashes.

So where a block has such a loop or branch, each of its steps that communicates moves into a call
that XLA may not inline. That call reads a token and writes the next, and the runtime waits for a
call as a whole. An optimisation barrier would not do, since XLA removes it before it schedules.
The operations that only prepare a step move with it, or XLA would make their results far too early.

XLA cannot partition such a call. So where some axes of the mesh are not Manual, the step moves into
a branch that the token always selects, which may cost copies. A step that is itself a branch moves
into such a branch on any mesh, since that takes less memory than a call.
"""

import enum
import itertools
from collections.abc import Iterator, Sequence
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

Values = Sequence[ir.Value]


class _Traffic(enum.IntEnum):
    """What an operation holds, once XLA has inlined what it may."""

    NONE = 0
    COLLECTIVES = 1
    NESTED_COLLECTIVES = 2


def order_last_call(module: mlir.ModuleContext, is_manual: bool) -> Values:
    """Orders all that the call before the insertion point runs, and gives the results to use.

    The call then stays whole too, since XLA adds collectives that move its operands and results.
    """
    operations = [view.operation for view in ir.InsertionPoint.current.block.operations]
    call = next(x for x in reversed(operations) if x.name == "func.call")
    results = list(call.results)
    if _Chain(module, is_manual).order(call) == _Traffic.NESTED_COLLECTIVES:
        if not is_manual:
            return _in_a_branch([call], _token_before(call), results)[1:]
        _forbid_inlining(call)
    return results


class _Chain:
    def __init__(self, module: mlir.ModuleContext, is_manual: bool) -> None:
        self._symbols, self._module_end = module.symbol_table, module.ip
        self._is_manual = is_manual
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
        if any(_STEP in x.attributes for x in operations):
            return _Traffic.NESTED_COLLECTIVES  # a function that an earlier call shares
        steps = {x: traffic for x in operations if (traffic := self.order(x))}
        if _Traffic.NESTED_COLLECTIVES in steps.values() and len(steps) > 1:
            unused = _unused(operations)  # a token would keep XLA from dropping them
            self._link(operations, [step for step in steps if step not in unused])
        return max(steps.values(), default=_Traffic.NONE)

    def _link(self, operations: list[ir.Operation], steps: list[ir.Operation]) -> None:
        if len(steps) < 2:
            return
        token, start = _token_before(steps[0]), 0
        for step in steps:
            end = operations.index(step, start)
            group, start = _with_preparations(step, operations[start:end]), end + 1
            results = [result for result in step.results if any(True for _ in result.uses)]
            # XLA lends the memory of the program's results first to values outside any call.
            takes_call = self._is_manual and step.name != "stablehlo.case"
            with step.location:
                token = (self._outline if takes_call else _in_a_branch)(group, token, results)[0]

    def _outline(self, group: list[ir.Operation], token: ir.Value, results: Values) -> Values:
        """Replaces a step by a call that takes a token. Gives the next token and the results.

        The step is the last operation of its ``group``.
        """
        step, uses = group[-1], list(_uses_of_outer_values(group))
        outer = dict.fromkeys(user.operands[i] for user, i in uses)
        operands = [value for value in outer if not _is_constant(value)]
        signature = tuple([x.type for x in (token, *values)] for values in (operands, results))
        builders: Any = func  # its stubs lack the constructors that MLIR writes by hand
        function = builders.FuncOp(_STEP, signature, visibility="private", ip=self._module_end)
        self._symbols.insert(function)  # which makes its name unique
        call = builders.CallOp(function, [token, *operands], ip=ir.InsertionPoint(step))
        _forbid_inlining(call.operation)
        _take_over(results, call.operation)

        body = function.add_entry_block()
        with ir.InsertionPoint(body):
            # XLA needs to see constants, for instance to count the trips of a loop.
            inner = {value: _copy_of(value) for value in outer if _is_constant(value)}
            inner |= zip(operands, body.arguments[1:], strict=True)
            end = func.ReturnOp([stablehlo.negate(body.arguments[0]), *results])
        for operation in group:
            operation.move_before(end)
        for user, i in uses:
            user.operands[i] = inner[user.operands[i]]
        return list(call.results)


def _token_before(step: ir.Operation) -> ir.Value:
    with ir.InsertionPoint(step):
        return stablehlo.OptimizationBarrierOp([mlir.ir_constant(np.int32(0))]).results[0]


def _with_preparations(step: ir.Operation, earlier: list[ir.Operation]) -> list[ir.Operation]:
    """The ``earlier`` operations that only the step needs, followed by the step."""
    group, inside = [step], set(_nested(step))
    for operation in reversed(earlier):
        users = [use.owner.operation for result in operation.results for use in result.uses]
        if users and all(user in inside for user in users):
            group.append(operation)
            inside.update(_nested(operation))
    return group[::-1]


def _nested(operation: ir.Operation) -> Iterator[ir.Operation]:
    """An operation, and all that are inside it."""
    yield operation
    for block in _blocks(operation):
        for view in block.operations:
            yield from _nested(view.operation)


def _in_a_branch(group: list[ir.Operation], token: ir.Value, results: Values) -> Values:
    """As `_Chain._outline`. Each token is 0, but XLA cannot know that."""
    types = [x.type for x in (token, *results)]
    case = stablehlo.CaseOp(types, token, num_branches=2, ip=ir.InsertionPoint(group[-1]))
    _take_over(results, case.operation)
    taken, other = (region.blocks.append() for region in case.regions)
    with ir.InsertionPoint(taken):
        end = stablehlo.ReturnOp([mlir.ir_constant(np.int32(0)), *results])
    for operation in group:
        operation.move_before(end)
    with ir.InsertionPoint(other):
        stablehlo.ReturnOp([mlir.ir_constant(np.int32(1)), *map(_zeros_like, results)])
    return list(case.results)


def _zeros_like(value: ir.Value) -> ir.Value:
    if not isinstance(value.type, ir.RankedTensorType):
        return stablehlo.create_token()
    scalar = ir.RankedTensorType.get((), value.type.element_type)
    zero = stablehlo.convert(scalar, mlir.ir_constant(np.int32(0)))
    return stablehlo.broadcast_in_dim(value.type, zero, [])


def _take_over(results: Values, link: ir.Operation) -> None:
    """Marks a link of the chain, and has it stand for the results of its step."""
    link.attributes[_STEP] = ir.UnitAttr.get()
    for old, new in zip(results, link.results[1:], strict=True):
        old.replace_all_uses_with(new)


def _blocks(operation: ir.Operation) -> list[ir.Block]:
    return [block for region in operation.regions for block in region.blocks]


def _callee(call: ir.Operation) -> str:
    return ir.FlatSymbolRefAttr(call.attributes["callee"]).value


def _forbid_inlining(call: ir.Operation) -> None:
    attributes = ir.DictAttr.get({"inlineable": ir.StringAttr.get("false")})
    call.attributes["mhlo.frontend_attributes"] = attributes


def _unused(operations: list[ir.Operation]) -> set[ir.Operation]:
    """The operations of a block that its results do not need."""
    unused: set[ir.Operation] = set()
    for operation in reversed(operations):
        users = (use.owner.operation for result in operation.results for use in result.uses)
        if len(operation.results) and all(user in unused for user in users):
            unused.add(operation)
    return unused


def _uses_of_outer_values(group: list[ir.Operation]) -> Iterator[tuple[ir.Operation, int]]:
    """Yields each user and its operand's position. It looks into regions, which capture values."""
    own: set[ir.Value] = set()
    for operation in itertools.chain.from_iterable(map(_nested, group)):
        yield from ((operation, i) for i, x in enumerate(operation.operands) if x not in own)
        own.update(operation.results)
        for block in _blocks(operation):
            own.update(block.arguments)


def _is_constant(value: ir.Value) -> bool:
    if isinstance(value.owner, ir.Block):
        return False
    maker = value.owner.operation
    return maker.name in _MAKE_CONSTANTS and all(map(_is_constant, maker.operands))


def _copy_of(constant: Any) -> ir.Value:
    """Builds the same constant again, at the insertion point."""
    maker = constant.owner.operation
    operands = [_copy_of(x) for x in maker.operands]
    copy = maker.clone()
    for i, operand in enumerate(operands):
        copy.operands[i] = operand
    return copy.result
