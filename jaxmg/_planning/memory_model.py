"""How much memory a routine needs on each device, from its footprint. It is a model."""

import math

import jax
import numpy as np

from jaxmg._algorithms.eigh.divide_conquer import leaves_and_order
from jaxmg._backends.choice import BACKENDS
from jaxmg._backends.protocol import Library
from jaxmg._core.integers import ceil_div
from jaxmg._kernels.platforms import CUDA
from jaxmg._matrix import Distribution, Layout
from jaxmg._planning.arg_spec import MOST_NARROW
from jaxmg._planning.cost_model import Routine
from jaxmg._planning.time_model import Setting

# Replicated, of a tile's columns each. On GPUs that is for the lax forms, which any call may fall
# back to; it leaves room for the scratch memory of the CUDA forms.
_PANELS_ON_CPUS, _PANELS_ON_GPUS = 4, 6
_BLAS_WORKSPACE_BYTES = 32 * 2**20  # in csrc/cuda/queue.cc; XLA's plan does not show it
# In csrc/cuda/provider.h: the terms of a partial sum, and the entries of a handler's batches,
# of which each is at most a quarter of the next.
_LONGEST_SUM, _MOST_PARTIAL_SUMS = 1024, 2**26 // 3
_WORKSPACE_OF_A_LEAF = 4.2  # in leaves: what CUDA 12's cuSOLVER asks for at order 1024
_COPIES_OF_B = 3
_PROBE_COLUMNS = 28  # copies of the probes, and indices, which count beside a narrow matrix
# From JAX 0.12.2, XLA's GPU compiler keeps work arrays out of the results' memory.
_REUSES_RESULTS_ON_GPUS = jax.__version_info__ < (0, 12, 2)


def bytes_needed(distribution: Distribution, setting: Setting, count: int) -> int:
    """With ``count`` right-hand sides, and the input and results included."""
    footprint, layout, width = setting.routine.footprint, distribution.flat, distribution.rows.size
    if not BACKENDS[setting.backend].IS_DISTRIBUTED:
        return bytes_for_local(setting, layout.size, width, count, layout.parts)
    count = _count_that_matters(setting.routine, count)
    needed = _bytes_with_results_reused(distribution, setting, count)
    sums = setting.dtype.itemsize * _partial_sums(layout, setting, count)
    needed += max(sums, _bytes_for_leaves(Layout.fitted(width, width, layout.parts), setting))
    if layout.size % layout.parts:  # an input is copied, to clear its padding
        needed += setting.dtype.itemsize * layout.block * width
    if setting.platform == "gpu" and not _REUSES_RESULTS_ON_GPUS:
        columns = footprint.more_without_reuse * width + count
    elif setting.platform != "cpu" and layout.capacity != layout.block:
        columns = footprint.more_if_padded * width
    else:
        return needed
    return needed + math.ceil(setting.dtype.itemsize * columns * layout.capacity)


def bytes_for_local(setting: Setting, long: int, short: int, count: int, parts: int = 1) -> int:
    """`bytes_needed` on the local backend, for a matrix with these sides. 0 if it has no model."""
    footprint, on_gpus = setting.routine.footprint, setting.platform == "gpu"
    if "local" not in footprint.shards:
        return 0
    count = _count_that_matters(setting.routine, count)
    columns = footprint.shards["local"] * short + _COPIES_OF_B * count
    squares = footprint.local_workspace + footprint.more_for_local_on_gpus * on_gpus
    if on_gpus and not _REUSES_RESULTS_ON_GPUS:
        columns += footprint.more_without_reuse * short + count
    if footprint.of_short_side is None:
        columns += ceil_div(long, parts)  # the input
    else:
        columns += short + _PROBE_COLUMNS
    scratch = bytes_for_blas(setting.platform)
    return math.ceil(setting.dtype.itemsize * (columns * long + squares * short**2) + scratch)


def bytes_for_blas(platform: str) -> int:
    return _BLAS_WORKSPACE_BYTES if platform == "gpu" else 0


def _partial_sums(layout: Layout, setting: Setting, count: int) -> int:
    """The entries that the CUDA forms keep for products of a panel with a device's vectors."""
    if setting.platform != "gpu" or not BACKENDS[setting.backend].USES_CUDA_FORMS:
        return 0
    is_solve = setting.routine.factorisation in ("potrf", "getrf")
    vectors = ceil_div(count, layout.parts) if is_solve else layout.capacity
    panel = max(layout.tile, CUDA.reflectors_at_once)
    return min(_MOST_PARTIAL_SUMS, layout.size // _LONGEST_SUM * panel * vectors)


def _bytes_for_leaves(layout: Layout, setting: Setting) -> int:
    """cuSOLVER's workspace for a device's leaves of divide and conquer, as one real batch."""
    diagonalises = setting.routine.factorisation == "syevd" or setting.routine.is_svd
    if not (diagonalises and setting.platform == "gpu" and setting.backend == "xla"):
        return 0
    leaves, order = leaves_and_order(layout, CUDA)
    entries = ceil_div(leaves, layout.parts) * (order // leaves) ** 2
    return math.ceil(_WORKSPACE_OF_A_LEAF * entries * np.finfo(setting.dtype).dtype.itemsize)


def _count_that_matters(routine: Routine, count: int) -> int:
    """The footprint of an eigenproblem has its ``b`` already."""
    return count if routine.takes_b and routine.factorisation != "syevd" else 0


def _bytes_with_results_reused(distribution: Distribution, setting: Setting, count: int) -> int:
    routine, dtype, platform = setting.routine, setting.dtype, setting.platform
    backend, footprint, layout = BACKENDS[setting.backend], routine.footprint, distribution.flat
    shards, size = footprint.shards[setting.backend], layout.size
    if footprint.of_short_side is not None:
        entries = _entries_for_rectangle(distribution, setting, count)
        return math.ceil(dtype.itemsize * entries + bytes_for_blas(platform))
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
    scratch = bytes_for_blas(platform)
    return math.ceil(dtype.itemsize * columns * distribution.packed_shape[1] + scratch)


def bytes_for_gradient(distribution: Distribution, setting: Setting, count: int) -> int:
    """What a backward pass adds to `bytes_needed`."""
    layout, width = distribution.flat, distribution.rows.size
    rows = layout.capacity if BACKENDS[setting.backend].IS_DISTRIBUTED else layout.size
    count = _count_that_matters(setting.routine, count)
    entries = rows * (setting.routine.gradient_shards * width + _COPIES_OF_B * count)
    return math.ceil(setting.dtype.itemsize * entries)


def _entries_for_rectangle(distribution: Distribution, setting: Setting, count: int) -> float:
    """The distribution's columns are the longer side."""
    footprint, layout, short = setting.routine.footprint, distribution.flat, distribution.rows.size
    shards, parts = 1 + footprint.shards[setting.backend], layout.parts
    # The steps on a square matrix reuse what the steps on the long one leave.
    of_long = layout.capacity * distribution.packed_shape[1]
    squares = (footprint.of_short_side or 0) + footprint.more_if_oblong * (layout.size > short)
    of_short = (1 + squares - shards) * short**2 / parts
    panels = columns_of_panels(layout, setting.platform) * distribution.grid.rows
    beside = layout.capacity * (panels + (_COPIES_OF_B + 1) * count + _PROBE_COLUMNS)
    panels = 3 * layout.tile * (short + parts * layout.tile)
    return shards * of_long + max(of_short, 0) + beside + panels


def columns_of_panels(layout: Layout, platform: str) -> float:
    return (_PANELS_ON_CPUS if platform == "cpu" else _PANELS_ON_GPUS) * layout.tile
