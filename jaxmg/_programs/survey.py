"""Finds the linear algebra of a program, and says what becomes of each operation."""

import collections
import dataclasses
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
from jax.extend import source_info_util
from jax.extend.core import Jaxpr, JaxprEqn

from jaxmg._backends.choice import largest_local_order, platform_for
from jaxmg._launch.whole_function import by_rows
from jaxmg._matrix import AnyMesh
from jaxmg._programs import jaxprs, libraries, rules
from jaxmg._programs.rules import Rule

ONE_DEVICE, _IN_SHARD_MAP = "there is one device", "it is inside shard_map"
_FOLDER_OF_JAX = os.path.dirname(jax.__file__) + os.sep
_FOLDER_OF_JAXMG = os.path.dirname(os.path.dirname(__file__)) + os.sep


class Choice(NamedTuple):
    rule: Rule
    reason: str | None  # why the operation stays JAX's
    is_gathered: bool = False

    @property
    def is_distributed(self) -> bool:
        return self.reason is None


class Operation(NamedTuple):
    source: str
    name: str
    shapes: str
    choice: Choice

    @property
    def outcome(self) -> str:
        if self.choice.is_distributed:
            return "distributed"
        return f"{'whole' if self.choice.is_gathered else 'left to JAX'}: {self.choice.reason}"

    @property
    def warning(self) -> str:
        place = f" at {self.source}" if self.source else ""
        return (
            f"JAX's {self.name} of {self.shapes}{place} is not distributed, since "
            f"{self.choice.reason}. So each device may hold a whole matrix."
        )


@dataclasses.dataclass(frozen=True)
class Policy:
    mesh: AnyMesh
    min_size: int | None

    def least_size(self, factorisation: str | None = None) -> int:
        return self.min_size or self.size_for_auto(factorisation)

    def size_for_auto(self, factorisation: str | None) -> int:
        """The least that the backend "auto" distributes."""
        return largest_local_order(factorisation, platform_for(by_rows(self.mesh))) + 1

    def choose(self, equation: JaxprEqn) -> Choice | None:
        """None if the equation is no linear algebra, or is to be taken apart."""
        if rule := rules.rule_for_primitive(equation):
            return self._choose_by(rule, equation)
        if rule := rules.rule_for_function(equation):
            choice = self._choose_by(rule, equation)
            return choice if choice.is_distributed and rules.is_jaxs_function(equation) else None
        return None

    def _choose_by(self, rule: Rule, equation: JaxprEqn) -> Choice:
        sides, least = sum(rules.shapes_of(equation), ()), self.least_size(rule.factorisation)
        if not all(isinstance(side, int) for side in sides):
            return Choice(rule, "its size is symbolic")
        if 0 in sides or rule.size(equation) < least:
            return Choice(rule, f"its size is below {least}")
        if self.mesh.size <= 1:
            return Choice(rule, ONE_DEVICE)
        if self.mesh.manual_axes:
            return Choice(rule, _IN_SHARD_MAP)
        obstacle = rules.obstacle(rule, equation)
        return Choice(rule, obstacle, is_gathered=obstacle is not None)

    def operations(
        self, jaxpr: Jaxpr, used: Sequence[bool] | None = None, caller: str | None = None
    ) -> Iterator[Operation]:
        """``caller`` is the line that called into JAX, whose cached equations may name another."""
        for equation, flags in jaxprs.with_uses(jaxpr, used):
            if choice := self.choose(equation):
                shapes = ", ".join(_name_of_type(x.aval) for x in equation.invars)
                yield Operation(
                    _source_of(equation, caller), rules.name_of(equation), shapes, choice
                )
            elif libraries.is_lineax_solve(equation):
                yield from self.operations(libraries.body_of_lineax_solve(equation).jaxpr)
            elif not jaxprs.is_ours(equation):
                for inner in jaxprs.inner_jaxprs(equation):
                    is_jaxs = (inner.debug_info.func_filename or "").startswith(_FOLDER_OF_JAX)
                    own_caller = _source_of(equation, caller) if is_jaxs else None
                    found = self.operations(inner, jaxprs.used_within(equation, flags), own_caller)
                    yield from (_within(equation, operation) for operation in found)


def _within(equation: JaxprEqn, operation: Operation) -> Operation:
    """What becomes of an operation that the equation holds."""
    choice, primitive = operation.choice, equation.primitive
    if primitive in jaxprs.NESTING | jaxprs.WITH_CUSTOM_RULES:
        return operation
    if primitive.name == "shard_map":
        choice = Choice(choice.rule, _IN_SHARD_MAP)
    elif choice.is_distributed:
        choice = Choice(choice.rule, f"it is inside {primitive.name}", is_gathered=True)
    return operation._replace(choice=choice)


def _source_of(equation: JaxprEqn, caller: str | None) -> str:
    source = source_info_util.summarize(equation.source_info) if caller is None else caller
    return "" if source.startswith(_FOLDER_OF_JAXMG) else source


def _name_of_type(aval: Any) -> str:
    return f"{aval.dtype.name}[{','.join(map(str, aval.shape))}]"


def table(operations: Iterable[Operation]) -> str:
    """Equal rows are counted."""
    counts = collections.Counter((x.source, x.name, x.shapes, x.outcome) for x in operations)
    if not counts:
        return "The program has none of JAX's dense linear algebra."
    rows = [("Source", "Operation", "Operands", "Count", "Outcome")]
    rows += [(*row[:-1], str(count), row[-1]) for row, count in counts.items()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
