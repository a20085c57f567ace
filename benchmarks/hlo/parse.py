"""Turns the text of an optimised HLO module into a graph."""

import dataclasses
import math
import re
import sys
from collections.abc import Iterator
from typing import NamedTuple

import jax

_HEADER = re.compile(r"(ENTRY )?%(\S+) .*\{$")
_INSTRUCTION = re.compile(r"\s+(ROOT )?%(\S+) = (.*?) ([a-z][\w\-]*)\(([^)]*)\)(.*)")
_ARRAY = re.compile(r"(\w+)\[([\d,]*)\](?:\{([\d,]*))?")
_NAME = re.compile(r"%([\w.\-]+)")
# In this order, a conditional's branches match its operands, and a loop's body comes last.
_CALLEES = "calls to_apply true_computation false_computation branch_computations condition body"


class Array(NamedTuple):
    type: str
    dims: tuple[int, ...]
    minor_to_major: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.dims)

    @property
    def bytes(self) -> int:
        bits = re.search(r"\d+", self.type)
        return self.size * (int(bits[0]) if bits else 8) // 8


@dataclasses.dataclass(eq=False, repr=False)
class Instruction:
    name: str
    opcode: str
    arrays: list[Array]  # of its result, with tuples flattened
    is_tuple: bool
    arguments: str  # what stands in its brackets: operands, a literal or a parameter's number
    attributes: str
    operands: list["Instruction"]
    callees: list["Computation"]

    def attribute(self, key: str) -> str:
        """Its value without quotes or braces, or "" if there is none."""
        found = re.search(rf'\b{key}=(?:"([^"]*)"|\{{([^}}]*)\}}|([^,\s]+))', self.attributes)
        return "".join(found.groups("")) if found else ""

    def integers(self, key: str) -> tuple[int, ...]:
        return _integers(self.attribute(key))

    @property
    def known_trips(self) -> int | None:
        """The trip count of a loop, if XLA knows it."""
        found = re.search(r'"known_trip_count":\{(?:"n":"(\d+)")?', self.attributes)
        return int(found[1] or 0) if found else None

    @property
    def usual_trips(self) -> int | None:
        """The trips on ordinary input, of a loop that `jaxmg._core.loops` has named."""
        return {"rarely": 0, "usually_once": 1}.get(self.loop_scope)

    @property
    def loop_scope(self) -> str:
        """The innermost named scope around a loop or a conditional."""
        return re.sub(r"/(while|cond)$", "", self.attribute("op_name")).rpartition("/")[2]

    @property
    def label(self) -> str:
        """Its name, and the innermost jitted function that it comes from."""
        functions = re.findall(r"jit\((\w+)\)", self.attribute("op_name"))
        return f"{self.name} in {functions[-1]}" if functions else self.name


@dataclasses.dataclass(eq=False, repr=False)
class Computation:
    instructions: list[Instruction]  # each after its operands
    root: Instruction

    @property
    def is_rare(self) -> bool:
        """Of a branch: it has a fixed loop for extreme input, so ordinary input takes another."""
        return any(each.known_trips and each.usual_trips == 0 for each in self.inlined())

    def inlined(self) -> Iterator[Instruction]:
        """Its instructions, with those of the callee in place of a plain or asynchronous call."""
        for instruction in self.instructions:
            if instruction.opcode in ("call", "async-start"):
                yield from instruction.callees[0].inlined()
            else:
                yield instruction


def text_with_constants(program: jax.stages.Compiled) -> str:
    """As ``program.as_text()``, which leaves out constants of more than 10 entries."""
    (module,) = program.runtime_executable().hlo_modules()
    options = sys.modules[type(module).__module__].HloPrintOptions()  # it moved in JAX 0.11
    options.print_large_constants, options.print_operand_shape = True, False
    return module.to_string(options)


def parse(text: str) -> Computation:
    """The entry of a module, as ``Compiled.as_text`` prints it."""
    computations: dict[str, Computation] = {}
    lines = iter(text.splitlines())
    for line in lines:
        if header := _HEADER.match(line):
            computations[header[2]] = _computation(lines, computations)
            if header[1]:
                return computations[header[2]]
    raise ValueError("The text has no ENTRY computation.")


def _computation(lines: Iterator[str], earlier: dict[str, Computation]) -> Computation:
    named: dict[str, Instruction] = {}
    for line in lines:
        if line.startswith("}"):
            break
        if not (found := _INSTRUCTION.match(line)):
            raise ValueError(f"Not an HLO instruction: {line[:200]}")
        is_root, name, shape, opcode, arguments, attributes = found.groups()
        arrays = [Array(t, _integers(d), _integers(order)) for t, d, order in _ARRAY.findall(shape)]
        operands = [named[operand] for operand in _NAME.findall(arguments)]
        named[name] = new = Instruction(
            name, opcode, arrays, shape.startswith("("), arguments, attributes, operands, []
        )
        if "%" in attributes:
            callees = " ".join(map(new.attribute, _CALLEES.split()))
            new.callees = [earlier[callee] for callee in _NAME.findall(callees)]
        if is_root:
            root = new
    return Computation(list(named.values()), root)


def _integers(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"-?\d+", text)))
