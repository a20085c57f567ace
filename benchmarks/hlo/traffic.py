"""Counts the bytes that a device receives, if each collective runs on a ring."""

import re

from hlo.count import Audit
from hlo.parse import Instruction

# For a group of n devices, in units of what one of them contributes.
_RECEIVED = {
    "all-reduce": lambda n: 2 * (n - 1) / n,
    "all-gather": lambda n: n - 1,
    "all-to-all": lambda n: (n - 1) / n,
    "reduce-scatter": lambda n: (n - 1) / n,
    "collective-permute": lambda n: 1,
}


def most_received(audit: Audit) -> float:
    """By the device that receives the most."""
    devices, computations = len(audit.runs), set().union(*(runs.times for runs in audit.runs))
    once = {each: sum(_received(x, devices) for x in each.inlined()) for each in computations}
    return max(sum(once[each] * n for each, n in runs.times.items()) for runs in audit.runs)


def _received(instruction: Instruction, devices: int) -> float:
    kind = instruction.opcode.removesuffix("-start")
    if kind not in _RECEIVED:
        return 0
    contributed = sum(array.bytes for x in instruction.operands for array in x.arrays)
    return contributed * _RECEIVED[kind](_group_size(instruction, devices))


def _group_size(instruction: Instruction, devices: int) -> int:
    """XLA prints groups as lists, or as a shape whose last side is their size."""
    if listed := re.search(r"replica_groups=\{\{([\d,]+)\}", instruction.attributes):
        return listed[1].count(",") + 1
    if shaped := re.search(r"replica_groups=\[\d+,(\d+)\]", instruction.attributes):
        return int(shaped[1])
    if re.search(r"replica_groups=(?!\{\})", instruction.attributes):
        raise ValueError(f"Unknown form of groups: {instruction.attributes[:200]}")
    return devices
