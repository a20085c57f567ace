"""How long a routine takes with a given tile size and grid. It is a model."""

import math
from typing import NamedTuple

import numpy as np

from jaxmg._matrix import Distribution
from jaxmg._planning.cost_model import Costs, Routine

# On an H100, products of rank 256 and 512 reach 47 and 50 Tflop/s, of about 57. A step of a solve
# waits up to ten times for the host, for 0.1 ms in all. These put the tile at 512 for 4096 columns
# a device, and at 1024 from about 8192.
SOLVE_ON_GPUS = Costs(64, 1.3, 5e9, 1.2)
# These put it near NVIDIA's advice of 256 to 512.
SOLVE_IN_LIBRARIES, SYEVD_IN_CUSOLVERMG = {"cusolvermg": Costs(64, 2, 1e8)}, Costs(30, 2, 0)
# The entries of a triangle over N^2, when its columns go in pieces of a quarter.
TRIANGLE = 5 / 8

_COPY = 0.03  # a shard that needs padding is copied, and cannot be worked on in place
_RAGGED = 0.02  # a tile that does not fill vector registers
_STEPS_ON_A_GRID = 2  # with several rows, a step has about twice the kernels and messages


class _Rates(NamedTuple):
    """Of one device. They are round figures, and none is measured."""

    flops: float  # in float64
    within_host: float  # bytes a second
    between_hosts: float
    has_own_card: bool  # for the network; if not, more devices of a host send no faster
    exposed: float  # the share of its time that a panel still costs if it can be sent ahead


_ON_CPUS = _Rates(70e9, 5e9, 1e9, has_own_card=False, exposed=1)
# Across hosts, each GPU is taken to have a process, so that it may send ahead.
_ON_GPUS = _Rates(30e12, 400e9, 25e9, has_own_card=True, exposed=0.5)


class Setting(NamedTuple):
    """All that the time depends on, but the distribution."""

    routine: Routine
    dtype: np.dtype
    platform: str
    backend: str
    per_host: int  # devices, which are consecutive in the mesh

    @property
    def flops(self) -> float:
        """Over N^3. A complex entry takes four times the flops; a short one half the time."""
        weight = (4 if self.dtype.kind == "c" else 1) * np.finfo(self.dtype).bits / 64
        return weight * self.routine.speed.flops


def slowdown(distribution: Distribution, setting: Setting) -> float:
    """The time of a call, if links took none, over that of its flops at the best rate."""
    layout, grid, speed = distribution.flat, distribution.grid, setting.routine.speed
    size, tile, block = max(layout.size, 1), layout.tile, max(layout.block, 1)
    usual = speed.on_cpus if setting.platform == "cpu" else speed.on_gpus
    costs = speed.by_backend.get(setting.backend, usual)
    half_speed_tile = costs.half_speed_tile / (2 if setting.dtype.kind == "c" else 1)
    flops_per_step = costs.flops_per_step * (_STEPS_ON_A_GRID if grid.rows > 1 else 1)
    sharers_of_a_panel = 1 if speed.traffic.gathered else grid.rows
    padding = max(layout.capacity - block, 0) / block
    return (costs.worth_of_a_shard if padding else 1) * (
        1
        + half_speed_tile / tile
        + flops_per_step / (setting.flops * size * block * tile)
        + costs.idle_tiles * tile / (block * sharers_of_a_panel)
        + (_COPY + padding) * (padding > 0)
        + _RAGGED * (tile % 8 != 0)
    )


def seconds(distribution: Distribution, setting: Setting) -> float:
    """Computing, and the sending that it does not hide."""
    grid, size, traffic = distribution.grid, distribution.rows.size, setting.routine.speed.traffic
    rates = _ON_CPUS if setting.platform == "cpu" else _ON_GPUS

    def to_gather(entries: float, team: int, stride: int, as_a_ring: bool = True) -> float:
        """Among ``team`` devices, ``stride`` apart. A sum or a broadcast takes two."""
        rate = rates.within_host
        if grid.size > setting.per_host and setting.per_host % (team * stride) != 0:
            # NCCL runs a ring through the card of each member that a host has.
            members = math.gcd(team, max(1, setting.per_host // stride))
            cards = members if as_a_ring and rates.has_own_card else 1
            rate = min(rate, cards * rates.between_hosts)
        return entries * size**2 * setting.dtype.itemsize * (1 - 1 / team) / rate

    along_rows = 2 * traffic.along_rows / grid.rows * (rates.exposed if traffic.goes_ahead else 1)
    down_columns = 2 * traffic.along_columns / grid.columns + traffic.gathered
    sending = (
        to_gather(along_rows, grid.columns, 1)
        + to_gather(down_columns, grid.rows, grid.columns)
        + to_gather(2 * traffic.to_all, grid.size, 1)
        # On the way in, a grid column trades its shards. Each device has only its own card for it.
        + to_gather(1 / grid.size, grid.rows, grid.columns, as_a_ring=False)
    )
    computing = setting.flops * size**3 / (grid.size * rates.flops)
    return computing * slowdown(distribution, setting) + sending
