"""Finds collectives of a compiled CPU program that no data keeps in order."""

import functools
import itertools

from hlo.parse import parse

_COLLECTIVES = ("all-reduce", "all-gather", "all-to-all", "reduce-scatter", "collective-")
_NO_WORK = ("parameter", "tuple", "get-tuple-element", "bitcast")


def races(compiled):
    """Pairs of steps that communicate and may run in either order, by name.

    XLA keeps two bare collectives of one computation in order, so they do not count.
    """
    return list(_races(parse(compiled.as_text())))


def _races(computation):
    steps = [x for x in computation.instructions if _communicates(x)]
    waits_for = _predecessors(computation)
    for first, second in itertools.combinations(steps, 2):
        if first not in waits_for[second] and not (_is_bare(first) and _is_bare(second)):
            yield _name(first), _name(second)
    for step in steps:
        for callee in step.callees:
            yield from _races(callee)


def _predecessors(computation):
    """What each instruction waits for. A call waits only for the operands that it reads."""
    found = {}
    for instruction in computation.instructions:
        operands = instruction.operands
        if instruction.opcode == "call":
            operands = [operands[i] for i in _parameters_read(instruction.callees[0])]
        found[instruction] = set(operands).union(*(found[x] for x in operands))
    return found


def _parameters_read(computation):
    waits_for = _predecessors(computation)
    read = set().union(*(waits_for[x] for x in waits_for if x.opcode not in _NO_WORK))
    return [int(x.arguments) for x in read if x.opcode == "parameter"]


def _is_bare(instruction):
    return instruction.opcode.startswith(_COLLECTIVES)


@functools.lru_cache(maxsize=10_000)
def _communicates(instruction):
    inside = (x for callee in instruction.callees for x in callee.instructions)
    return _is_bare(instruction) or any(map(_communicates, inside))


def _name(instruction):
    return f"{instruction.name} ({instruction.attribute('op_name')})"
