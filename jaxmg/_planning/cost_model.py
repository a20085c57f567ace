"""What planning and the tile helpers need to know of a routine. Its module holds the record."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import NamedTuple

from jaxmg._matrix import Layout


class Costs(NamedTuple):
    """What makes a routine slower than its flops. `time_model.slowdown` weighs them."""

    half_speed_tile: float  # the tile at which float64 products run at half their best rate
    idle_tiles: float  # the others wait for a panel's owner as if the shard had this many more
    flops_per_step: float  # that a device could do in the latency of a step
    worth_of_a_shard: float = 1  # the slowdown that it is worth not to pad, and so copy, the input


class Traffic(NamedTuple):
    """The entries of all panels, over N^2. A device gets its part of those that cross the grid."""

    along_rows: float
    along_columns: float
    gathered: float = 0  # whole, within a grid column, while the others wait
    to_all: float = 0  # by the stages that see the devices as a line
    goes_ahead: bool = False  # whether GPUs send along the rows beside their updates


class Speed(NamedTuple):
    """The costs on CPUs are fitted to benchmarks/tiles.py. Those on GPUs are estimates."""

    flops: float  # over N^3
    on_cpus: Costs
    on_gpus: Costs  # for a backend that has no entry below
    by_backend: Mapping[str, Costs]
    traffic: Traffic


class Footprint(NamedTuple):
    """The memory of a call on each device, beyond its input and any right-hand sides."""

    shards: Mapping[str, float]  # by backend: results, copies and strips
    more_columns: Callable[[Layout, str], float]  # that our own algorithm holds, on a platform
    local_workspace: float = 0  # whole matrices that LAPACK allocates
    more_for_local_on_gpus: float = 0  # whole matrices
    more_on_a_grid: float = 0  # shards, if it has several rows
    # Only for a matrix of any shape, whose `shards` are for a long one: those for a square one.
    of_short_side: float | None = None
    more_if_oblong: float = 0  # shards of that square, if the matrix is first reduced to it
    # `shards` assumes that XLA reuses the results' memory for work arrays. On GPUs, add shards:
    more_without_reuse: float = 0  # if this version of XLA never does that
    more_if_padded: float = 0  # or else, if padding makes the work arrays too large to fit there

    def plus(self, **more: float) -> "Footprint":
        """With more shards on the backends that are named."""
        shards = {name: count + more.get(name, 0) for name, count in self.shards.items()}
        return self._replace(shards=shards)


@dataclasses.dataclass(frozen=True, eq=False)
class Routine:
    name: str
    factorisation: str | None  # the backend's function in which it spends its time, if any
    speed: Speed
    footprint: Footprint
    gradient_shards: float  # that a backward pass through all results adds
    takes_b: bool = False
    transposes_wide: bool = False  # it works on the transpose of a wide matrix
    is_svd: bool = False  # on one device, the local backend spends its time in JAX's SVD
    needs_kernels: bool = False  # JAX lacks it on some platform, so "local" runs our algorithm
    matrix_name: str = "a"
    if_given_b: str = ""  # advice for a user who passes an array in the place of T_A
    tile_place: str | None = None  # among the arguments, unless it follows ``a`` or ``b``
    with_fewer_vectors: "Callable[[float], Routine] | None" = None  # for that share of them

    @property
    def is_square(self) -> bool:
        """Whether it takes only square matrices."""
        return self.footprint.of_short_side is None
