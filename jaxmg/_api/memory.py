"""How much memory a call needs on each device, from a formula."""

import math

import numpy as np
from jax.typing import DTypeLike

from jaxmg._algorithms.eigh.divide_conquer import leaves_and_order
from jaxmg._algorithms.eigh.to_band import delayed_columns
from jaxmg._api.tiles import choose_tile_size, require_routine, resolve_platform
from jaxmg._backends import cusolvermg, is_too_small_to_split, require_name
from jaxmg._core.arguments import floating_type, require_integer
from jaxmg._core.integers import ceil_div
from jaxmg._kernels.platforms import CUDA
from jaxmg._launch.right_hand_side import MOST_NARROW
from jaxmg._matrix.layout import Layout
from jaxmg._routines.cost import FACTORISATIONS

# Shards that the compiled program holds beyond its input: results, copies and strips.
_SHARDS = {
    "xla": {"syevd": 4.2, "values": 1.25, "potrf": 1.1, "getrf": 1.15, "potri": 3.1},
    "cusolvermg": {"syevd": 3.2, "values": 2.2, "potrf": 1.15, "getrf": 1.15, "potri": 3.2},
    "local": {"syevd": 3.1, "values": 3.1, "potrf": 4.2, "getrf": 3.1, "potri": 5.2},
}
# Replicated, of a tile's columns each. On GPUs that is for the lax forms, which any call may fall
# back to; it leaves room for the scratch memory of the CUDA forms.
_PANELS_ON_CPUS, _PANELS_ON_GPUS = 4, 6
_EIGENSOLVER_COLUMNS = 700  # replicated: the band and its panels
# Scratch memory that XLA's plan does not show: csrc/cuda/queue.cc, and a run of a staircase.
_BLAS_WORKSPACE_BYTES, _CROSSED_ENTRIES = 32 * 2**20, 4096 * 1024
_UNSHARED_IN_SYEVD = 0.4  # shards
_COPIES_OF_B = 3
_LOCAL_EIGENSOLVER_WORKSPACE = 2  # whole matrices, as in LAPACK's syevd


def estimate_memory(
    N: int,
    ndev: int,
    routine: str = "syevd",
    dtype: DTypeLike = "float64",
    *,
    T_A: int | None = None,
    nrhs: int = 1,
    return_eigenvectors: bool = True,
    platform: str | None = None,
    backend: str = "auto",
) -> int:
    """The bytes that a call needs on each device, input and results included. It runs nothing.

    It errs on the high side. It is for a matrix split by rows and not donated, and counts no
    derivative. For cuSolverMg it includes the workspace, from figures that others have reported.

    Args:
        N, ndev, routine, dtype, platform: As in `choose_tile_size`.
        T_A: The tile size. The default is that of `choose_tile_size`.
        nrhs: The number of right-hand sides of ``potrs`` and ``gesv``.
        return_eigenvectors: As in `syevd`.
        backend: As in `syevd`. On GPUs, ``"auto"`` gives the more of what the two distributed
            backends need, except for ``syevd``, where it takes cuSolverMg only if that fits.
    """
    size, parts = require_integer("N", N, 0), require_integer("ndev", ndev, 1)
    require_routine(routine)
    require_name(backend)
    dtype, platform = floating_type("the matrix", dtype), resolve_platform(platform, backend)
    if T_A is None:
        T_A = choose_tile_size(size, parts, routine, dtype, platform=platform, backend=backend)
    layout = Layout.fitted(size, require_integer("T_A", T_A, 1), parts)
    count = require_integer("nrhs", nrhs, 0) * (routine in ("potrs", "gesv"))

    work = routine if routine == "potri" else FACTORISATIONS[routine]
    backends = [backend]
    if backend == "auto" and is_too_small_to_split(FACTORISATIONS[routine], platform, layout):
        backends = ["local"]
    elif backend == "auto":
        backends = ["xla", "cusolvermg"] if platform == "gpu" and work != "syevd" else ["xla"]
    if work == "syevd" and not return_eigenvectors:
        work = "values"
    return max(_bytes(name, platform, work, layout, count, dtype) for name in backends)


def _bytes(
    backend: str, platform: str, work: str, layout: Layout, count: int, dtype: np.dtype
) -> int:
    needed = dtype.itemsize * _entries(backend, platform, work, layout, count)
    if backend == "xla" and platform == "gpu":
        needed += _BLAS_WORKSPACE_BYTES
        if work in ("syevd", "values"):
            needed += dtype.itemsize * min(_CROSSED_ENTRIES, layout.capacity * layout.size)
    return math.ceil(needed)


def _entries(backend: str, platform: str, work: str, layout: Layout, count: int) -> float:
    size = layout.size
    if backend == "local":
        workspace = _LOCAL_EIGENSOLVER_WORKSPACE if work in ("syevd", "values") else 0
        matrices = _SHARDS[backend][work] + workspace
        return (layout.block + matrices * size + _COPIES_OF_B * count) * size
    columns = layout.block + _SHARDS[backend][work] * layout.capacity
    own_count = count if count <= MOST_NARROW else ceil_div(count, layout.parts)
    columns += _COPIES_OF_B * own_count
    if backend == "cusolvermg":  # XLA scales b once for the ticket and once for the solver
        return (columns + own_count) * size + cusolvermg.workspace_entries(work, layout, count)
    if platform != "cpu":
        columns += _more_columns_on_gpus(work, layout)
    if work in ("syevd", "values"):
        return (columns + _EIGENSOLVER_COLUMNS) * size
    panels = _PANELS_ON_CPUS if platform == "cpu" else _PANELS_ON_GPUS
    return (columns + panels * layout.tile) * size


def _more_columns_on_gpus(work: str, layout: Layout) -> float:
    """There XLA does not let an array that padding has made larger share the result's memory."""
    if work == "values":  # [V W] and [W V], which are gone before any vectors are made
        return 4 * delayed_columns(layout, CUDA)
    if work == "syevd" and layout.size:
        growth = (leaves_and_order(layout, CUDA)[1] / layout.size) ** 2 - 1
        return (_UNSHARED_IN_SYEVD + growth) * layout.capacity
    return layout.capacity if work == "potri" and layout.capacity != layout.block else 0
