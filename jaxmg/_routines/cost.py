"""How much slower than its flops a routine runs with a given tile size. It is a model."""

from typing import NamedTuple

import numpy as np

from jaxmg._matrix.layout import Layout

# Each routine is as fast as its factorisation.
FACTORISATIONS = {
    "syevd": "syevd",
    **dict.fromkeys(("potrf", "potrs", "potri"), "potrf"),
    **dict.fromkeys(("getrf", "gesv"), "getrf"),
}
_FLOPS = {"syevd": 20 / 3, "potrf": 1 / 3, "getrf": 2 / 3}  # over N^3


class _Costs(NamedTuple):
    half_speed_tile: float  # the tile at which float64 products run at half their best rate
    idle_tiles: float  # the others wait for a panel's owner as if the shard had this many more
    flops_per_step: float  # that a device could do in the latency of a step
    worth_of_a_shard: float = 1  # the slowdown that it is worth not to pad, and so copy, the input


# Fitted to benchmarks/tiles.py. The eigensolver of xla has a band width of its own.
_ON_CPUS = {
    "syevd": _Costs(1, 0.24, 0),
    "potrf": _Costs(9, 1.0, 2.5e6),
    "getrf": _Costs(9, 0.8, 2.5e6),
}
# Unmeasured. They put the best tile near NVIDIA's advice of 256 to 512.
_IN_CUSOLVERMG = {
    "syevd": _Costs(30, 2, 0),
    "potrf": _Costs(64, 2, 1e8),
    "getrf": _Costs(64, 2, 1e8),
}
# Unmeasured. A step of a solve waits about ten times for the host, for 0.1 ms of an H100 in all.
# They put the tile at 512 for 4096 columns a device, and near 1024 for more.
_ON_GPUS = _IN_CUSOLVERMG | dict.fromkeys(("potrf", "getrf"), _Costs(128, 2, 5e9, 1.2))

_COPY = 0.03  # a shard that needs padding is copied, and cannot be worked on in place
_RAGGED = 0.02  # a tile that does not fill vector registers


def slowdown(layout: Layout, routine: str, dtype: np.dtype, platform: str, backend: str) -> float:
    """The time of a call over that of its flops at the best rate."""
    size, tile, block = max(layout.size, 1), layout.tile, max(layout.block, 1)
    routine = FACTORISATIONS[routine]
    if backend == "cusolvermg":
        costs = _IN_CUSOLVERMG[routine]
    elif platform == "cpu" or (routine == "syevd" and backend == "xla"):
        costs = _ON_CPUS[routine]
    else:
        costs = _ON_GPUS[routine]
    # A complex entry takes four times the flops for twice the bytes; a short one half the time.
    weight = (4 if dtype.kind == "c" else 1) * np.finfo(dtype).bits / 64
    half_speed_tile = costs.half_speed_tile / (2 if dtype.kind == "c" else 1)
    flops_per_tile = weight * _FLOPS[routine] * size * block * tile
    padding = max(layout.capacity - block, 0) / block
    return (costs.worth_of_a_shard if padding else 1) * (
        1
        + half_speed_tile / tile
        + costs.flops_per_step / flops_per_tile
        + costs.idle_tiles * tile / block
        + (_COPY + padding) * (padding > 0)
        + _RAGGED * (tile % 8 != 0)
    )
