"""Plays the steps of all devices against each other, and says where their time goes.

A device has one stream for its work and one for its collectives. A collective begins when every
member has started it and ended the one before. So a device that is late, as the owner of a panel
is, holds up the others just as far as the program makes them wait for it.
"""

import collections
import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from model.links import Team
from model.prices import HIDDEN_SHARE
from model.steps import Account, Collective, Step, Work

SENDING, IDLE = "sending", "idle until others come"


class Outcome(NamedTuple):
    seconds: np.ndarray  # until the last device ends
    parts: dict[Account, np.ndarray]  # the mean of the devices
    cublas_calls: int  # of the device that makes the most


@dataclasses.dataclass(eq=False)
class _Transfer:
    """One run of a collective in one team."""

    seconds: np.ndarray
    missing: int  # members
    ready: np.ndarray | float = 0.0  # when the last of the others came
    earlier: set["_Transfer"] = dataclasses.field(default_factory=set)  # on the members' streams
    end: np.ndarray | None = None

    def settle(self) -> bool:
        """Finds its end, if that is determined yet."""
        if self.end is None and not self.missing and all(x.settle() for x in self.earlier):
            for transfer in self.earlier:
                self.ready = np.maximum(self.ready, transfer.end)
            self.end = self.ready + self.seconds
        return self.end is not None


def play(devices: Sequence[Sequence[Step]]) -> Outcome:
    parts: dict[Account, np.ndarray] = collections.defaultdict(float)
    transfers: dict[tuple[Collective, Team, int], _Transfer] = {}
    ends = []

    def run(device: int) -> Iterator[_Transfer]:
        """Yields each transfer whose end it needs to know, and goes on once that is settled."""
        now, worked, last, under_way = 0.0, 0.0, None, {}
        runs = collections.Counter[Collective]()
        for step in devices[device]:
            if isinstance(step, Work):
                now, worked = now + step.seconds, worked + step.seconds
                parts[step.account] += step.seconds
            elif isinstance(step, Collective):
                team = step.teams[device]
                runs[step] += 1
                new = _Transfer(step.seconds[team], len(team))
                transfer = transfers.setdefault((step, team, runs[step]), new)
                transfer.missing -= 1
                transfer.ready = np.maximum(transfer.ready, now)
                transfer.earlier.update([last] if last else [])
                last, under_way[step] = transfer, (transfer, worked)
            else:
                transfer, worked_before = under_way.pop(step.collective)
                yield transfer
                idle = np.maximum(transfer.ready - now, 0)
                passed = np.minimum(np.maximum(now - transfer.ready, 0), transfer.seconds)
                hidden = np.minimum(passed, worked - worked_before)
                sending = transfer.seconds - passed + HIDDEN_SHARE * hidden
                parts[step.collective.stage, IDLE, step.collective.title] += idle
                parts[step.collective.stage, SENDING, step.collective.title] += sending
                now = now + idle + sending
        ends.append(now)

    _to_the_end([run(device) for device in range(len(devices))])
    calls = (sum(x.cublas_calls for x in steps if isinstance(x, Work)) for steps in devices)
    means = {key: total / len(devices) for key, total in parts.items()}
    return Outcome(np.max(ends, axis=0), means, max(calls))


def _to_the_end(runs: list[Iterator[_Transfer]]) -> None:
    awaited = {run: transfer for run in runs if (transfer := next(run, None))}
    while awaited:
        free = [run for run, transfer in awaited.items() if transfer.settle()]
        if not free:
            raise RuntimeError("The devices wait for each other in different collectives.")
        for run in free:
            del awaited[run]
            if transfer := next(run, None):
                awaited[run] = transfer
