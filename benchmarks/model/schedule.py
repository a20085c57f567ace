"""Turns a compiled program into the steps of one device, in the order that XLA has scheduled.

It follows the index arithmetic, which gives the trips of the loops and the handlers' descriptors.
Where the data choose a branch it takes the longer one, and where they may end a loop early it goes
on to the loop's other limit. Loops for extreme input take the trips that their names give.

A course overrides that. For the scope of a loop, it lists the trips of each run. For that of a
conditional, it lists whether each run takes the longer branch.
"""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from hlo.control import DEVICE, UNKNOWN, Term, conjuncts, term_of
from hlo.count import HANDLER_PREFIX
from hlo.parse import Computation, Instruction, parse
from hlo.trips import Values, value_of
from model import links
from model.prices import Prices, UnpricedError
from model.steps import Collective, Done, Step, Work
from model.tariff import Tariff

Action = Callable[[Values, list[Step]], None]  # appends the steps of one instruction
Counts = dict[str, Iterator[int]]  # what is left of a course
Known = list[np.ndarray | None]  # the arrays of a tuple

REST = "the rest"
_FREE = {
    *("parameter", "constant", "tuple", "get-tuple-element", "bitcast"),
    *("copy-done", "fusion-done"),
    *("after-all", "opt-barrier", "add-dependency", "AllocateBuffer"),
}
_NOT_A_STAGE = re.compile(
    r"\w+\(.*|shard_map|cond|branch_\d+_fun|while|body|closed_call|rarely|usually_once"
    r"|QDWH|steps_with_\w+|subspace_iteration|rounds"
)
# The last merge is done strip by strip, outside its stage, as the vectors are needed.
_STAGE_OF = dict.fromkeys(("merge strip", "merge columns"), "divide and conquer")
_MOST_TRIPS = 2**17
# For a large matrix of random entries, whose condition number is near its order.
_TRIPS_OF_QDWH = {"steps_with_QR": 1, "steps_with_Cholesky": 3}


class Schedule:
    def __init__(
        self,
        text: str,
        devices: int,
        sets: Sequence[Prices],
        course: Mapping[str, Sequence[int]] | None = None,
    ) -> None:
        self._course, self._counts = course or {}, Counts()
        self._entry = _Block(Tariff(devices, sets), self._counts, parse(text), REST)

    def steps(self, device: int) -> list[Step]:
        steps: list[Step] = []
        self._counts.update({scope: iter(counts) for scope, counts in self._course.items()})
        with np.errstate(all="ignore"):  # a select also computes the side that it drops
            self._entry.run(np.array(device, np.uint32), [None] * len(self._entry.inputs), steps)
        if left := [scope for scope, counts in self._counts.items() if list(counts)]:
            raise UnpricedError(f"The program does not follow the course of {', '.join(left)}.")
        return steps


class _Block:
    """A computation that the host steps through: the entry, a branch, or part of a loop."""

    def __init__(
        self, tariff: Tariff, counts: Counts, computation: Computation, stage: str
    ) -> None:
        self._tariff, self._counts, self._actions = tariff, counts, list[Action]()
        self._collectives: dict[Instruction, Collective] = {}
        parameters = [x for x in computation.instructions if x.opcode == "parameter"]
        parameters.sort(key=lambda parameter: int(parameter.arguments))
        arguments = [_variables(parameter) for parameter in parameters]
        self.inputs = _flat(tuple(arguments))
        self.result = self._add_all(computation, arguments, stage)

    def run(self, device: np.ndarray, inputs: Known, steps: list[Step]) -> Values:
        values = dict(zip(self.inputs, inputs, strict=True)) | {DEVICE: device}
        for action in self._actions:
            action(values, steps)
        return values

    def _add_all(self, computation: Computation, arguments: Sequence[Any], outer: str) -> Any:
        terms: dict[Instruction, Any] = {}
        for each in computation.instructions:
            operands = [terms[operand] for operand in each.operands]
            stage = _stage(each) if outer == REST else outer
            if each.opcode in ("while", "conditional"):
                terms[each] = _variables(each)
                control = self._loop if each.opcode == "while" else self._choice
                self._actions.append(control(each, operands, _flat(terms[each]), stage))
            elif each.opcode == "call" or _wraps_a_library_call(each):
                terms[each] = self._add_all(each.callees[0], operands, stage)
            else:
                terms[each] = term_of(each, operands, arguments, [])
                self._add(each, operands, stage)
        return terms[computation.root]

    def _add(self, instruction: Instruction, operands: list[Any], stage: str) -> None:
        opcode, target = instruction.opcode, instruction.attribute("custom_call_target")
        inner = instruction.callees[0].root if opcode == "async-start" else instruction
        if opcode in _FREE or target in _FREE:
            return
        if target.startswith(HANDLER_PREFIX):
            self._actions.append(self._handler(instruction, operands[-1], stage))
        elif inner.opcode.removesuffix("-start") in links.KINDS:
            collective = self._collectives[instruction] = self._tariff.collective(inner, stage)
            is_async = opcode.endswith("-start")
            self._add_steps(*([collective] if is_async else [collective, Done(collective)]))
        elif opcode.endswith("-done"):
            self._add_steps(Done(self._collectives[instruction.operands[0]]))
        else:
            self._add_steps(self._tariff.kernel(instruction, stage))

    def _add_steps(self, *fixed: Step) -> None:
        self._actions.append(lambda _, steps: steps.extend(fixed))

    def _handler(self, instruction: Instruction, last_operand: Term, stage: str) -> Action:
        steps_for, last = (
            self._tariff.handler(instruction, stage),
            instruction.operands[-1].arrays[0],
        )
        has_descriptor = last.type == "s32" and len(last.dims) == 1

        def call(values: Values, steps: list[Step]) -> None:
            descriptor = value_of(last_operand, values) if has_descriptor else np.zeros(0)
            if descriptor is None:
                raise UnpricedError(f"The data decide the windows of {instruction.label}.")
            steps += steps_for(descriptor.astype(np.int32).tobytes())

        return call

    def _callees(self, instruction: Instruction, stage: str) -> list["_Block"]:
        return [_Block(self._tariff, self._counts, each, stage) for each in instruction.callees]

    def _next_count(self, scope: str, default: int | None) -> int | None:
        return next(self._counts[scope]) if scope in self._counts else default

    def _loop(self, loop: Instruction, operands: list[Any], ends: list[Term], stage: str) -> Action:
        condition, body = self._callees(loop, stage)
        tests, wait = list(conjuncts(condition.result)), self._tariff.wait(stage)
        first, following = _flat(operands[0]), _flat(body.result)
        known, scope = loop.known_trips, loop.loop_scope
        usual = _TRIPS_OF_QDWH.get(scope, loop.usual_trips)

        def goes_on(
            trip: int, trips: int | None, device: np.ndarray, state: Known, steps: list[Step]
        ) -> bool:
            if known is not None:
                return trip < known
            values = condition.run(device, state, steps)
            steps.append(wait)
            if trips is not None:
                return trip < trips
            decided = [x for test in tests if (x := value_of(test, values)) is not None]
            if not decided or trip == _MOST_TRIPS:
                raise UnpricedError(f"Only the data end {loop.label}.")
            return all(decided)

        def run(values: Values, steps: list[Step]) -> None:
            state, trips = _known(first, ends, values), self._next_count(scope, usual)
            for trip in itertools.count():
                if not goes_on(trip, trips, values[DEVICE], state, steps):
                    break
                state = _known(following, ends, body.run(values[DEVICE], state, steps))
            values.update(zip(ends, state, strict=True))

        return run

    def _choice(
        self, choice: Instruction, operands: list[Any], ends: list[Term], stage: str
    ) -> Action:
        branches = self._callees(choice, stage)
        wait, scope = self._tariff.wait(stage), choice.loop_scope
        usual = [i for i, callee in enumerate(choice.callees) if not callee.is_rare]

        def follow(index: int, values: Values) -> tuple[list[Step], Known]:
            branch, steps = branches[index], list[Step]()
            inputs = _known(_flat(operands[1 + index]), branch.inputs, values)
            inner = branch.run(values[DEVICE], inputs, steps)
            return steps, _known(_flat(branch.result), ends, inner)

        def run(values: Values, steps: list[Step]) -> None:
            index, last = value_of(operands[0], values), len(branches) - 1
            if index is None:
                options = [follow(i, values) for i in usual or range(len(branches))]
                pick = max if self._next_count(scope, 1) else min
                taken, results = pick(options, key=lambda option: _seconds_alone(option[0]))
            elif index.dtype == bool:
                taken, results = follow(0 if index else 1, values)
            else:
                taken, results = follow(int(index) if 0 <= index < last else last, values)
            steps += [wait, *taken]
            values.update(zip(ends, results, strict=True))

        return run


def _variables(instruction: Instruction) -> Any:
    """Terms for its arrays. Only integers and scalars can take part in index arithmetic."""
    terms = tuple(
        UNKNOWN if array.type[0] in "fc" and array.dims else Term("variable")
        for array in instruction.arrays
    )
    return terms if instruction.is_tuple else terms[0]


def _flat(terms: Any) -> list[Term]:
    return [x for part in terms for x in _flat(part)] if isinstance(terms, tuple) else [terms]


def _known(terms: list[Term], variables: list[Term], values: Values) -> Known:
    """The values that these variables get."""
    if terms == [UNKNOWN]:  # a whole tuple
        return [None] * len(variables)
    pairs = zip(terms, variables, strict=True)
    return [None if variable is UNKNOWN else value_of(term, values) for term, variable in pairs]


def _stage(instruction: Instruction) -> str:
    """The outermost scope that the library has named."""
    scopes = instruction.attribute("op_name").split("/")[:-1]
    named = (scope.replace("_", " ") for scope in scopes if not _NOT_A_STAGE.fullmatch(scope))
    name = next(named, REST)
    return _STAGE_OF.get(name, name)


def _wraps_a_library_call(instruction: Instruction) -> bool:
    """XLA makes such a fusion to slice the operands. The slices are priced as copies."""
    inner = instruction.callees[0].instructions if instruction.opcode == "fusion" else []
    return any(each.opcode == "custom-call" for each in inner)


def _seconds_alone(steps: list[Step]) -> float:
    return np.sum([step.seconds for step in steps if isinstance(step, Work)])
