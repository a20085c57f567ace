"""Makes priced steps of single instructions, with all the sets of prices at once."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hlo.count import HANDLER_PREFIX
from hlo.parse import Instruction
from model import fusions, handlers, links
from model.dry_run import Handler
from model.prices import Prices
from model.steps import Collective, Work


class Tariff:
    def __init__(self, devices: int, sets: Sequence[Prices]) -> None:
        self._devices, self._sets = devices, sets

    def wait(self, stage: str) -> Work:
        return Work((stage, "waits for the host"), self._each(lambda prices: prices.wait))

    def kernel(self, instruction: Instruction, stage: str) -> Work:
        """One of XLA's, or its call of a library."""
        account = stage, "XLA's kernels", _title(instruction)
        is_cublas = "cublas" in instruction.attribute("custom_call_target")
        return Work(account, self._each(fusions.seconds, instruction), int(is_cublas))

    def collective(self, instruction: Instruction, stage: str) -> Collective:
        teams = links.teams(instruction, self._devices)
        seconds = {team: self._each(links.seconds, instruction, team) for team in teams}
        by_device = {device: team for team in teams for device in team}
        return Collective(stage, _title(instruction), by_device, seconds)

    def handler(self, instruction: Instruction, stage: str) -> Callable[[bytes], list[Work]]:
        """Its steps, as a function of the bytes of its descriptor."""
        handler, wait = Handler(instruction, self._sets[0].multiprocessors), self.wait(stage)
        account = stage, instruction.attribute("custom_call_target").removeprefix(HANDLER_PREFIX)
        first = instruction.operands[0].arrays[0]

        @functools.cache
        def steps(contents: bytes) -> list[Work]:
            descriptor = np.frombuffer(contents, np.int32)
            calls, bounds = handler.calls(descriptor), descriptor[:4].tolist()
            work = [x for x in calls if x.name != "wait" and not handlers.is_bookkeeping(x)]
            seconds = self._each(
                lambda prices: sum(handlers.seconds(prices, x, first, bounds) for x in work)
            )
            cublas_calls = sum(call.name.startswith("cublas") for call in work)
            waits = sum(call.name == "wait" for call in calls)
            seconds = seconds + self._each(handlers.on_the_host, account[1], first, bounds)
            return [*[wait] * waits, Work(account, seconds, cublas_calls)]

        return steps

    def _each(self, seconds: Callable[..., float], *arguments: Any) -> np.ndarray:
        return np.array([seconds(prices, *arguments) for prices in self._sets])


def _title(instruction: Instruction) -> str:
    return f"{instruction.name} {list(instruction.arrays[0].dims)}"
