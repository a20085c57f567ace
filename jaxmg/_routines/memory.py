"""How much memory a routine needs on each device, from its footprint. It is a model."""

import math

from jaxmg._backends.choice import BACKENDS
from jaxmg._backends.protocol import Library
from jaxmg._core.integers import ceil_div
from jaxmg._matrix.distribution import Distribution
from jaxmg._matrix.layout import Layout
from jaxmg._matrix.view import MOST_NARROW
from jaxmg._routines.cost import Setting

# Replicated, of a tile's columns each. On GPUs that is for the lax forms, which any call may fall
# back to; it leaves room for the scratch memory of the CUDA forms.
_PANELS_ON_CPUS, _PANELS_ON_GPUS = 4, 6
_BLAS_WORKSPACE_BYTES = 32 * 2**20  # in csrc/cuda/queue.cc; XLA's plan does not show it
_COPIES_OF_B = 3


def bytes_needed(distribution: Distribution, setting: Setting, count: int) -> int:
    """With ``count`` right-hand sides, and the input and results included."""
    routine, dtype, platform, name, _ = setting
    backend, footprint, layout = BACKENDS[name], routine.footprint, distribution.flat
    shards, size = footprint.shards[name], layout.size
    if not backend.IS_DISTRIBUTED:
        columns = layout.block + (shards + footprint.local_workspace) * size + _COPIES_OF_B * count
        return math.ceil(dtype.itemsize * columns * size)
    own_count = count if count <= MOST_NARROW else ceil_div(count, layout.parts)
    columns = layout.block + shards * layout.capacity + _COPIES_OF_B * own_count
    if isinstance(backend, Library):
        columns += own_count  # XLA scales b once for the ticket and once for the solver
        stage = "syevd" if routine.factorisation == "syevd" else routine.name
        scratch = dtype.itemsize * backend.workspace_entries(stage, layout, count)
        return math.ceil(dtype.itemsize * columns * size + scratch)
    columns += footprint.more_columns(layout, platform)
    if distribution.grid.rows > 1:
        columns += footprint.more_on_a_grid * layout.capacity
    scratch = _BLAS_WORKSPACE_BYTES if platform == "gpu" else 0
    return math.ceil(dtype.itemsize * columns * distribution.packed_shape[1] + scratch)


def columns_of_panels(layout: Layout, platform: str) -> float:
    return (_PANELS_ON_CPUS if platform == "cpu" else _PANELS_ON_GPUS) * layout.tile
