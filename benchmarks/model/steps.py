"""What a device does, one step after another. Seconds are arrays, with an entry for each set."""

import dataclasses
from typing import NamedTuple

import numpy as np

from model.links import Team

# Where time is booked: the stage, the kind of work, and perhaps the instruction.
Account = tuple[str, ...]


@dataclasses.dataclass(eq=False)
class Work:
    """It keeps the device's own stream busy, or waiting for the host."""

    account: Account
    seconds: np.ndarray
    cublas_calls: int = 0


@dataclasses.dataclass(eq=False)
class Collective:
    """As a step, its start. The device goes on with its work until the `Done`."""

    stage: str
    title: str
    teams: dict[int, Team]  # by device
    seconds: dict[Team, np.ndarray]


class Done(NamedTuple):
    collective: Collective


Step = Work | Collective | Done
