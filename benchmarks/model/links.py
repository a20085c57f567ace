"""Who takes part in a collective, and its seconds once they have all come."""

import collections
import re

import numpy as np

from hlo.parse import Instruction
from model.prices import GPUS_PER_HOST, Prices, UnpricedError

Team = tuple[int, ...]

KINDS = {"all-reduce", "all-gather", "reduce-scatter", "all-to-all", "collective-permute"}


def teams(instruction: Instruction, devices: int) -> list[Team]:
    """XLA prints them as lists, as a transposed range, or as the axis of the mesh."""
    text = instruction.attributes.partition("replica_groups=")[2]
    if listed := re.match(r"\{(\{[\d,{}]+\})\}", text):
        return [tuple(map(int, x.split(","))) for x in re.findall(r"[\d,]+(?=\})", listed[1])]
    if ranged := re.match(r"\[\d+,(\d+)\]<=\[([\d,]+)\](?:T\(([\d,]+)\))?", text):
        size, shape, order = (x and list(map(int, x.split(","))) for x in ranged.groups())
        members = np.arange(devices).reshape(shape).transpose(order).reshape(-1, *size)
        return list(map(tuple, members.tolist()))
    if not text or re.match(rf"\{{\}}|mesh\['(\w+)'={devices}\] \{{'\1'\}}", text):
        return [tuple(range(devices))]
    raise UnpricedError(f"{instruction.label} has an unknown form of groups: {text[:100]}")


def seconds(prices: Prices, instruction: Instruction, team: Team) -> float:
    given = sum(array.bytes for operand in instruction.operands for array in operand.arrays)
    on_hosts = collections.Counter(device // GPUS_PER_HOST for device in team)
    hosts, cards = len(on_hosts), min(on_hosts.values())
    leaving = 1 - 1 / hosts  # the share of a message that is for other hosts

    def all_reduce(size: float) -> float:
        if hosts == 1:
            return size / prices.host_bytes
        through_cards = 2 * leaving * size / (cards * prices.network_card_bytes)
        return max(size / prices.hosts_bytes, through_cards)

    def directly(share_leaving: float) -> float:
        return max(given / prices.host_bytes, given * share_leaving / prices.network_card_bytes)

    # An all-reduce is a reduce-scatter and then an all-gather.
    transfers = {
        "all-reduce": all_reduce(given),
        "reduce-scatter": all_reduce(given) / 2,
        "all-gather": all_reduce(given * len(team)) / 2,
        "all-to-all": directly(leaving),
        "collective-permute": directly(hosts > 1),
    }
    latency = prices.collective * (1 if hosts == 1 else 2)
    return latency + transfers[instruction.opcode.removesuffix("-start")]
