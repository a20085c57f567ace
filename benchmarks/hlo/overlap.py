"""Finds what runs between the start of a collective and its end, in the compiled schedule."""

from collections.abc import Iterator
from typing import NamedTuple

from hlo.parse import Computation, Instruction

_COLLECTIVES = ("all-reduce", "all-gather", "all-to-all", "reduce-scatter", "collective-")
_XLA_LIBRARY_CALLS = ("cublas", "cusolver")


class Flight(NamedTuple):
    """A collective, and the custom calls that are queued while it is under way."""

    collective: Instruction
    beside: list[str]
    computation: Computation  # that starts it

    @property
    def bytes(self) -> int:
        return sum(array.bytes for x in self.collective.operands for array in x.arrays)

    def library_calls(self, handlers: frozenset[str]) -> list[str]:
        """Those of ``handlers``, and XLA's and JAX's own calls of cuBLAS and cuSOLVER."""
        return [x for x in self.beside if x in handlers or any(s in x for s in _XLA_LIBRARY_CALLS)]


def flights(computation: Computation) -> Iterator[Flight]:
    """Those in loops and branches too. A compiled program's text is in the order of its run."""
    order = computation.instructions
    for first, instruction in enumerate(order):
        if collective := _collective(instruction):
            between = order[first + 1 : _end(order, first)]
            beside = [call for each in between for call in _custom_calls(each)]
            yield Flight(collective, beside, computation)
        else:
            for callee in instruction.callees:
                yield from flights(callee)


def panels_of(stage: str, entry: Computation) -> Iterator[list[Flight]]:
    """For each loop of a stage, the large collectives that its body starts itself."""
    for instruction in entry.instructions:
        is_loop = instruction.opcode == "while"
        if is_loop and instruction.attribute("op_name").endswith(f"/{stage}/while"):
            body = instruction.callees[-1]
            own = [flight for flight in flights(body) if flight.computation is body]
            yield [flight for flight in own if all(2 * flight.bytes > x.bytes for x in own)]
        else:
            for callee in instruction.callees:
                yield from panels_of(stage, callee)


def _collective(instruction: Instruction) -> Instruction | None:
    """The one that an instruction starts."""
    if instruction.opcode == "async-start":
        return _collective(instruction.callees[0].root)
    is_one = instruction.opcode.startswith(_COLLECTIVES) and "-done" not in instruction.opcode
    return instruction if is_one else None


def _end(order: list[Instruction], first: int) -> int:
    start = order[first]
    if not start.opcode.endswith("-start"):
        return first
    (done,) = (x for x in order if x.opcode.endswith("-done") and start in x.operands)
    return order.index(done)


def _custom_calls(instruction: Instruction) -> Iterator[str]:
    if instruction.opcode == "custom-call":
        yield instruction.attribute("custom_call_target")
    for callee in instruction.callees:
        for each in callee.instructions:
            yield from _custom_calls(each)
