"""How much memory a routine needs on each device, from its footprint. It is a model."""

import math

import jax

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
_PROBE_COLUMNS = 28  # copies of the probes, and indices, which count beside a narrow matrix
# From JAX 0.12.2, XLA's GPU compiler keeps work arrays out of the results' memory.
_REUSES_RESULTS_ON_GPUS = jax.__version_info__ < (0, 12, 2)


def bytes_needed(distribution: Distribution, setting: Setting, count: int) -> int:
    """With ``count`` right-hand sides, and the input and results included."""
    needed, layout = _bytes_with_results_reused(distribution, setting, count), distribution.flat
    footprint, width = setting.routine.footprint, distribution.rows.size
    if setting.platform == "gpu" and not _REUSES_RESULTS_ON_GPUS:
        columns = footprint.more_without_reuse * width + count
    elif setting.platform != "cpu" and layout.capacity != layout.block:
        columns = footprint.more_if_padded * width
    else:
        return needed
    return needed + math.ceil(setting.dtype.itemsize * columns * layout.capacity)


def _bytes_with_results_reused(distribution: Distribution, setting: Setting, count: int) -> int:
    routine, dtype, platform, name, _ = setting
    backend, footprint, layout = BACKENDS[name], routine.footprint, distribution.flat
    shards, size = footprint.shards[name], layout.size
    if footprint.of_short_side is not None:
        entries = _entries_for_rectangle(distribution, setting, count)
        return math.ceil(dtype.itemsize * entries + _BLAS_WORKSPACE_BYTES * (platform == "gpu"))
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
    if platform == "gpu":
        columns += own_count  # XLA's GPU compiler keeps one more copy of b
    if distribution.grid.rows > 1:
        columns += footprint.more_on_a_grid * layout.capacity
    scratch = _BLAS_WORKSPACE_BYTES if platform == "gpu" else 0
    return math.ceil(dtype.itemsize * columns * distribution.packed_shape[1] + scratch)


def bytes_for_gradient(distribution: Distribution, setting: Setting, count: int) -> int:
    """What a backward pass adds to `bytes_needed`."""
    layout, width = distribution.flat, distribution.rows.size
    rows = layout.capacity if BACKENDS[setting.backend].IS_DISTRIBUTED else layout.size
    entries = rows * (setting.routine.gradient_shards * width + _COPIES_OF_B * count)
    return math.ceil(setting.dtype.itemsize * entries)


def _entries_for_rectangle(distribution: Distribution, setting: Setting, count: int) -> float:
    """The distribution's columns are the longer side."""
    footprint, layout, short = setting.routine.footprint, distribution.flat, distribution.rows.size
    shards, parts = 1 + footprint.shards[setting.backend], layout.parts
    if not BACKENDS[setting.backend].IS_DISTRIBUTED:
        squares = footprint.local_workspace * short**2
        return layout.size * (shards * short + _COPIES_OF_B * count + _PROBE_COLUMNS) + squares
    # The steps on a square matrix reuse what the steps on the long one leave.
    of_long = layout.capacity * distribution.packed_shape[1]
    of_short = (1 + (footprint.of_short_side or 0) - shards) * short**2 / parts
    panels = columns_of_panels(layout, setting.platform) * distribution.grid.rows
    beside = layout.capacity * (panels + (_COPIES_OF_B + 1) * count + _PROBE_COLUMNS)
    return (
        shards * of_long
        + max(of_short, 0)
        + beside
        + 3 * layout.tile * (short + parts * layout.tile)
    )


def columns_of_panels(layout: Layout, platform: str) -> float:
    return (_PANELS_ON_CPUS if platform == "cpu" else _PANELS_ON_GPUS) * layout.tile
