"""Reduces a program to its loops and conditionals, and the index arithmetic that steers them."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from hlo.operations import Operation, in_numpy
from hlo.parse import Computation, Instruction


@dataclasses.dataclass(eq=False, repr=False)
class Term:
    """An array, as a function of others. A variable has no operation, and gets its value."""

    opcode: str
    operation: Operation | None = None
    operands: Sequence["Term"] = ()
    value: np.ndarray | None = None  # of a constant
    variables: frozenset["Term"] = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        own = [self] if self.opcode == "variable" else []
        self.variables = frozenset(own).union(*(term.variables for term in self.operands))


UNKNOWN = Term("unknown")  # whatever depends on data, on other devices or on a library
DEVICE = Term("variable")


class Block(NamedTuple):
    """A computation that the host steps through: the entry, a loop's body or a branch."""

    computation: Computation
    children: list["Loop | Choice"]

    @property
    def variables(self) -> frozenset[Term]:
        """Those that steer it."""
        return frozenset().union(*(child.variables for child in self.children))


class Choice(NamedTuple):
    instruction: Instruction
    taken: Term  # the position of the branch
    branches: list[Block]

    @property
    def variables(self) -> frozenset[Term]:
        return self.taken.variables.union(*(branch.variables for branch in self.branches))


class Loop(NamedTuple):
    instruction: Instruction
    first: dict[Term, Term]  # the start of each of its variables that steers something
    following: dict[Term, Term]  # the next value of those that change
    tests: list[Term]  # it goes on while all of them hold, unless the data stop it sooner
    body: Block
    variables: frozenset[Term]  # those of the enclosing loops that steer it


def control_flow(entry: Computation) -> Block:
    block = Block(entry, [])
    parameters = [each for each in entry.instructions if each.opcode == "parameter"]
    _trace(entry, [UNKNOWN] * len(parameters), block.children)
    return block


def _trace(computation: Computation, arguments: Sequence[Any], children: list) -> Any:
    """Its result as a term or tuples of them. Its loops and conditionals go to ``children``."""
    results: dict[Instruction, Any] = {}
    for instruction in computation.instructions:
        operands = [results[operand] for operand in instruction.operands]
        results[instruction] = term_of(instruction, operands, arguments, children)
    return results[computation.root]


def term_of(
    instruction: Instruction, operands: list[Any], arguments: Sequence[Any], children: list
) -> Any:
    """As `_trace`, for one instruction of a computation that has these ``arguments``."""
    match instruction.opcode:
        case "parameter":
            return arguments[int(instruction.arguments)]
        case "partition-id":
            return DEVICE
        case "tuple":
            return tuple(operands)
        case "get-tuple-element":
            (whole,), (index,) = operands, instruction.integers("index")
            return UNKNOWN if whole is UNKNOWN else whole[index]
        case "copy" | "copy-start" | "copy-done" | "fusion-done" | "opt-barrier" | "add-dependency":
            return operands[0]
        case "fusion" | "fusion-start" | "call":
            return _trace(instruction.callees[0], operands, children)
        case "while":
            return _trace_loop(instruction, operands[0], children)
        case "conditional":
            return _trace_choice(instruction, operands, children)
    return _term(instruction, operands)


def _term(instruction: Instruction, operands: list[Term]) -> Term:
    # The known side of an "and" can still end a loop.
    if UNKNOWN in operands and (instruction.opcode != "and" or set(operands) == {UNKNOWN}):
        return UNKNOWN
    if (operation := in_numpy(instruction)) is None:
        return UNKNOWN
    if all(operand.value is not None for operand in operands):
        with np.errstate(all="ignore"):
            return Term("constant", value=operation(*(operand.value for operand in operands)))
    return Term(instruction.attribute("direction") or instruction.opcode, operation, operands)


def _trace_choice(instruction: Instruction, operands: list[Any], children: list) -> Any:
    index, *arguments = operands
    branches = [Block(computation, []) for computation in instruction.callees]
    results = [
        _trace(branch.computation, [argument], branch.children)
        for branch, argument in zip(branches, arguments, strict=True)
    ]

    def position(x: np.ndarray) -> np.ndarray:
        """True takes the first branch, and an index out of range the last."""
        taken = int(not x) if x.dtype == bool else int(x)
        return np.array(taken if 0 <= taken < len(branches) else len(branches) - 1)

    index = UNKNOWN if index is UNKNOWN else Term("position", position, [index])
    children.append(Choice(instruction, index, branches))

    def merged(*options: Any) -> Any:
        if UNKNOWN in options:
            return UNKNOWN
        if isinstance(options[0], tuple):
            return tuple(map(merged, *options))
        return Term("case", lambda taken, *values: values[taken], [index, *options])

    return merged(*results)


def _trace_loop(instruction: Instruction, start: Any, children: list) -> Any:
    condition, computation = instruction.callees
    first: dict[Term, Term] = {}

    def variable_for(term: Any) -> Any:
        if isinstance(term, tuple):
            return tuple(map(variable_for, term))
        if term is UNKNOWN:
            return UNKNOWN
        first[variable := Term("variable")] = term
        return variable

    state, body = variable_for(start), Block(computation, [])
    following = dict(_pairs(state, _trace(computation, [state], body.children)))
    tests = list(conjuncts(_trace(condition, [state], [])))

    # Most of the state is data, or indices into it, and need not be followed.
    steering = body.variables.union(*(test.variables for test in tests))
    while more := {v for s in steering & first.keys() for v in following[s].variables} - steering:
        steering |= more
    own = {variable: term for variable, term in first.items() if variable in steering}
    changing = {v: following[v] for v in own if following[v] is not v}
    outer = (steering - own.keys()).union(*(term.variables for term in own.values()))
    children.append(Loop(instruction, own, changing, tests, body, outer))

    def at_end(variable: Any) -> Any:
        """The data may end a loop at any trip, so only what it leaves alone is known."""
        if isinstance(variable, tuple):
            return tuple(map(at_end, variable))
        return first.get(variable, UNKNOWN) if following[variable] is variable else UNKNOWN

    return at_end(state)


def _pairs(state: Any, result: Any) -> Iterator[tuple[Term, Term]]:
    if isinstance(state, Term):
        yield state, result
        return
    for pair in zip(state, [UNKNOWN] * len(state) if result is UNKNOWN else result, strict=True):
        yield from _pairs(*pair)


def conjuncts(test: Term) -> Iterator[Term]:
    if test.opcode == "and":
        for operand in test.operands:
            yield from conjuncts(operand)
    elif test is not UNKNOWN:
        yield test
