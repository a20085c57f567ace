"""How much slower than its flops a routine runs with a given tile size. It is a model."""

import numpy as np

from jaxmg._matrix.layout import Layout
from jaxmg._routines.record import Costs, Routine

# A step of a solve waits about ten times for the host, for 0.1 ms of an H100 in all. These put
# the tile at 512 for 4096 columns a device, and near 1024 for more.
SOLVE_ON_GPUS = Costs(128, 2, 5e9, 1.2)
# These put it near NVIDIA's advice of 256 to 512.
SOLVE_IN_CUSOLVERMG, SYEVD_IN_CUSOLVERMG = Costs(64, 2, 1e8), Costs(30, 2, 0)

_COPY = 0.03  # a shard that needs padding is copied, and cannot be worked on in place
_RAGGED = 0.02  # a tile that does not fill vector registers


def slowdown(
    layout: Layout, routine: Routine, dtype: np.dtype, platform: str, backend: str
) -> float:
    """The time of a call over that of its flops at the best rate."""
    size, tile, block = max(layout.size, 1), layout.tile, max(layout.block, 1)
    speed = routine.speed
    costs = speed.by_backend.get(backend, speed.on_cpus if platform == "cpu" else speed.on_gpus)
    # A complex entry takes four times the flops for twice the bytes; a short one half the time.
    weight = (4 if dtype.kind == "c" else 1) * np.finfo(dtype).bits / 64
    half_speed_tile = costs.half_speed_tile / (2 if dtype.kind == "c" else 1)
    flops_per_tile = weight * speed.flops * size * block * tile
    padding = max(layout.capacity - block, 0) / block
    return (costs.worth_of_a_shard if padding else 1) * (
        1
        + half_speed_tile / tile
        + costs.flops_per_step / flops_per_tile
        + costs.idle_tiles * tile / block
        + (_COPY + padding) * (padding > 0)
        + _RAGGED * (tile % 8 != 0)
    )
