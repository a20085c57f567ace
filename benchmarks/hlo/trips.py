"""Counts how often one device runs each loop body and branch, exactly or from above.

It follows the index arithmetic, and knows no data. Where the data choose a branch it takes the
costlier one, and where they may end a loop early it goes on to the loop's other limit.
Loops and branches for extreme input are the exception: names say how often they usually run.
"""

import collections
import dataclasses
from collections.abc import Callable

import numpy as np

from hlo.control import DEVICE, Block, Choice, Loop, Term
from hlo.parse import Computation, Instruction

# For a loop that only the data end. No bisection of 32-bit integers takes more.
ASSUMED_TRIPS = 32

Values = dict[Term, np.ndarray | None]  # None stands for unknown


@dataclasses.dataclass
class Runs:
    """How often each block and each loop's condition ran, and where `ASSUMED_TRIPS` was used."""

    times: collections.Counter[Computation] = dataclasses.field(default_factory=collections.Counter)
    assumed: set[Instruction] = dataclasses.field(default_factory=set)


def follow(entry: Block, device: int, cost: Callable[[Computation], int]) -> Runs:
    """``cost`` prices one run of a computation, without the loops and branches within it."""
    walk = _Walk(cost)
    with np.errstate(all="ignore"):  # a select also computes the side that it drops
        walk.block(entry, {DEVICE: np.array(device, np.uint32)}, 1)
    return walk.runs


def value_of(term: Term, values: Values) -> np.ndarray | None:
    if term.operation is None:
        return values.get(term, term.value)
    if term not in values:
        operands = []
        for operand in term.operands:
            value = value_of(operand, values) if operand.value is None else operand.value
            if value is None:
                values[term] = None
                return None
            operands.append(value)
        values[term] = term.operation(*operands)
    return values[term]


class _Walk:
    def __init__(self, cost: Callable[[Computation], int]) -> None:
        self.cost, self.runs = cost, Runs()

    def block(self, block: Block, values: Values, repeats: int) -> None:
        self.runs.times[block.computation] += repeats
        for child in block.children:
            if isinstance(child, Loop):
                self.loop(child, values, repeats)
            else:
                self.choice(child, values, repeats)

    def choice(self, choice: Choice, values: Values, repeats: int) -> None:
        if (index := value_of(choice.taken, values)) is not None:
            self.block(choice.branches[index], values, repeats)
            return
        usual = [x for x in choice.branches if not x.computation.is_rare] or choice.branches
        walks = [_Walk(self.cost) for _ in usual]
        for walk, branch in zip(walks, usual, strict=True):
            walk.block(branch, values, repeats)
            self.runs.assumed |= walk.runs.assumed
        self.runs.times.update(max(walks, key=_Walk.total).runs.times)

    def total(self) -> int:
        return sum(times * self.cost(each) for each, times in self.runs.times.items())

    def loop(self, loop: Loop, outer: Values, repeats: int) -> None:
        state = {variable: value_of(term, outer) for variable, term in loop.first.items()}
        state[DEVICE] = outer[DEVICE]
        known = loop.instruction.known_trips
        trips = loop.instruction.usual_trips if known is None else known
        trips = _counted_trips(loop, state) if trips is None else trips
        if trips is not None and loop.body.variables.isdisjoint(loop.following):
            if trips:  # they are all alike
                self.block(loop.body, state, repeats * trips)
        else:
            trips = self.step_through(loop, state, trips, repeats)
        if known is None:
            self.runs.times[loop.instruction.callees[0]] += repeats * (trips + 1)

    def step_through(self, loop: Loop, state: Values, trips: int | None, repeats: int) -> int:
        done = undecided = 0
        while done != trips:
            values = dict(state)
            if trips is None:
                tests = [value_of(test, values) for test in loop.tests]
                decided = [test for test in tests if test is not None]
                if not all(decided):
                    break
                # A test of values that never change cannot end the loop later either.
                undecided += not any(
                    value is not None and not test.variables.isdisjoint(loop.following)
                    for test, value in zip(loop.tests, tests, strict=True)
                )
                if undecided > ASSUMED_TRIPS:
                    self.runs.assumed.add(loop.instruction)
                    break
            self.block(loop.body, values, repeats)
            state = state | {v: value_of(term, values) for v, term in loop.following.items()}
            done += 1
        return done


def _counted_trips(loop: Loop, state: Values) -> int | None:
    """The trips of ``for (i = begin; i < end; ++i)``, if the loop is that and both are known."""
    if len(loop.tests) != 1 or loop.tests[0].opcode != "LT":
        return None
    counter, limit = loop.tests[0].operands
    step = loop.following.get(counter)
    if step is None or step.opcode != "add" or not limit.variables.isdisjoint(loop.following):
        return None
    if step.operands[0] is not counter or step.operands[1].value != 1:
        return None
    begin, end = state[counter], value_of(limit, dict(state))
    return None if begin is None or end is None else max(0, int(end) - int(begin))
