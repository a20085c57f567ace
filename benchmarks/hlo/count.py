"""Prices a program in what keeps a GPU waiting: launches, host syncs and large copies."""

import collections
import re
from collections.abc import Iterator
from typing import NamedTuple

from hlo.control import Block, Loop, control_flow
from hlo.parse import Computation, Instruction, parse
from hlo.trips import Runs, follow

HANDLER_PREFIX = "jaxmg_cuda_"

# These only name buffers, or pass control to other computations.
_FREE = {
    *("parameter", "constant", "tuple", "get-tuple-element", "bitcast", "while", "conditional"),
    *("after-all", "opt-barrier", "add-dependency", "AllocateBuffer"),
}
_PRODUCTS = ("__cublas$gemm", "__cublas$lt$matmul")
_IN_PLACE = ("dynamic-update-slice", "scatter")


class Cost(NamedTuple):
    launches: int
    handler_calls: int
    syncs: int


class Copy(NamedTuple):
    instruction: Instruction
    bytes: int
    times: int


class Site(NamedTuple):
    """A loop's body or a branch, and where it stands in the program."""

    computation: Computation
    instruction: Instruction  # the loop or conditional that runs it
    caller: Computation
    depth: int
    in_loop: bool

    @property
    def is_loop(self) -> bool:
        return self.instruction.opcode == "while"

    @property
    def tests(self) -> list[Computation]:
        """The condition, if it is a loop."""
        return self.instruction.callees[:1] if self.is_loop else []


class Audit:
    """What each of ``devices`` does in a program. The handlers in ``waiting`` sync once a call."""

    def __init__(self, text: str, devices: int, waiting: frozenset[str] = frozenset()) -> None:
        entry = control_flow(parse(text))
        self._entry, self._sites = entry.computation, list(_sites(entry))
        self._own = {self._entry: _cost(self._entry, waiting)}
        for site in self._sites:
            self._own[site.computation] = _cost(site.computation, waiting)
            for test in site.tests:  # the host waits for the predicate
                cost = _cost(test, waiting)
                self._own[test] = cost._replace(syncs=cost.syncs + 1)
        self.runs = [follow(entry, d, lambda c: sum(self._own[c])) for d in range(devices)]

    def cost(self, device: int) -> Cost:
        return self._sum(self.runs[device].times)

    def _sum(self, times: dict[Computation, int]) -> Cost:
        rows = ([n * figure for figure in self._own[each]] for each, n in times.items())
        return Cost(*map(sum, zip(*rows, strict=True)))

    @property
    def worst(self) -> Cost:
        """Each figure for the device where it is highest."""
        return Cost(*map(max, zip(*map(self.cost, range(len(self.runs))), strict=True)))

    @property
    def busiest(self) -> int:
        return max(range(len(self.runs)), key=lambda device: sum(self.cost(device)))

    @property
    def assumed(self) -> list[Instruction]:
        """The loops that only the data end."""
        found = set().union(*(runs.assumed for runs in self.runs))
        return [site.instruction for site in self._sites if site.instruction in found]

    def _most_runs(self, computation: Computation) -> int:
        return max(runs.times[computation] for runs in self.runs)

    def copies_in_loops(self, smallest: float) -> list[Copy]:
        """What writes a new array of at least so many bytes, other than a library call."""
        return [
            Copy(instruction, size, self._most_runs(site.computation))
            for site in self._sites
            if site.in_loop and self._most_runs(site.computation)
            for instruction in site.computation.inlined()
            if (size := _bytes_copied(instruction)) >= smallest
        ]

    def serial_scatters(self) -> list[tuple[Instruction, int]]:
        """Scatters that became a loop over their indices and run repeatedly, with all trips."""
        return [
            (site.instruction, self._most_runs(site.computation))
            for site in self._sites
            if site.is_loop
            and site.instruction.attribute("op_name").rpartition("/")[2].startswith("scatter")
            and self._most_runs(site.caller) > 1
        ]

    def tree(self, device: int) -> Iterator[str]:
        """A line for each loop and branch: what it does itself in all runs, and then in one."""
        runs = self.runs[device]

        def line(title: str, depth: int, *own: Computation) -> str:
            launches, handler_calls, syncs = self._sum({each: runs.times[each] for each in own})
            kinds = collections.Counter(_launches(own[0])).most_common()
            return (
                f"{runs.times[own[0]]:10,}{launches:11,}{handler_calls:10,}{syncs:9,}  "
                f"{'  ' * depth}{title}: {', '.join(f'{n} {kind}' for kind, n in kinds)}"
            )

        yield f"{'runs':>10}{'launches':>11}{'handlers':>10}{'syncs':>9}  on device {device}"
        yield line("entry", 0, self._entry)
        for site in self._sites:
            yield line(_title(site, runs), site.depth, site.computation, *site.tests)


def coarse_products(entry: Computation) -> Iterator[Instruction]:
    """Those of 32-bit numbers that a GPU may round to fewer bits."""
    for each in entry.instructions:
        is_product = each.opcode == "dot" or each.attribute("custom_call_target") in _PRODUCTS
        if is_product and each.arrays[0].type in ("f32", "c64"):
            precisions = re.search(r"operand_precision\W+(\w+)\W+(\w+)", each.attributes.lower())
            if not precisions or set(precisions.groups()) != {"highest"}:
                yield each
        for callee in each.callees:
            yield from coarse_products(callee)


def _sites(block: Block, depth: int = 1, in_loop: bool = False) -> Iterator[Site]:
    for child in block.children:
        looped = in_loop or isinstance(child, Loop)
        for inner in [child.body] if isinstance(child, Loop) else child.branches:
            yield Site(inner.computation, child.instruction, block.computation, depth, looped)
            yield from _sites(inner, depth + 1, looped)


def _title(site: Site, runs: Runs) -> str:
    instruction = site.instruction
    if not site.is_loop:
        return f"branch {instruction.callees.index(site.computation)} of {instruction.label}"
    if instruction.known_trips is not None:
        return f"{instruction.label}, {instruction.known_trips} trips"
    mean = runs.times[site.computation] / max(1, runs.times[site.caller])
    how = "assumed" if instruction in runs.assumed else "on average, unknown to XLA"
    return f"{instruction.label}, {mean:.1f} trips {how}"


def _kind(instruction: Instruction) -> str:
    if instruction.opcode == "custom-call":
        return instruction.attribute("custom_call_target")
    if instruction.opcode == "fusion":  # which may wrap a library call, to slice its operands
        inner = instruction.callees[0].instructions
        return next((_kind(each) for each in inner if each.opcode == "custom-call"), "fusion")
    return instruction.opcode.removesuffix("-start")


def _launches(computation: Computation) -> Iterator[str]:
    kinds = map(_kind, computation.inlined())
    return (kind for kind in kinds if kind not in _FREE and not kind.endswith("-done"))


def _cost(computation: Computation, waiting: frozenset[str]) -> Cost:
    kinds = list(_launches(computation))
    handler_calls = sum(kind.startswith(HANDLER_PREFIX) for kind in kinds)
    syncs = sum(kind in waiting or "cusolver" in kind for kind in kinds)
    syncs += sum(each.opcode == "conditional" for each in computation.inlined())
    return Cost(len(kinds) - handler_calls, handler_calls, syncs)


def _bytes_copied(instruction: Instruction) -> int:
    """The largest array that a copy or a fusion writes whole."""
    kind = _kind(instruction)
    if kind not in ("copy", "transpose", "fusion"):
        return 0
    root = instruction.callees[0].root if kind == "fusion" else instruction
    sizes = [0]
    for result in root.operands if root.opcode == "tuple" else [root]:
        while result.opcode == "bitcast":
            (result,) = result.operands
        if result.opcode not in (*_IN_PLACE, "dot"):
            sizes += [array.bytes for array in result.arrays]
    return max(sizes)
