"""Helpers for the tile size, which run nothing."""

import jax
from jax.typing import DTypeLike

from jaxmg._api.records import ROUTINES
from jaxmg._backends.choice import require_name
from jaxmg._core.arguments import floating_type, require_integer
from jaxmg._matrix import Distribution, GridShape
from jaxmg._planning import Routine
from jaxmg._planning.grid_shape import require_grid, setting_of
from jaxmg._planning.planner import choose_storage
from jaxmg._planning.time_model import Setting


def calculate_padding(shard_size: int, T_A: int) -> int:
    """The number of rows that a shard of ``shard_size`` rows lacks to hold whole tiles.

    The routines pad by themselves; this tells how much memory a tile size wastes.
    """
    return -require_integer("shard_size", shard_size, 0) % require_integer("T_A", T_A, 1)


def choose_tile_size(
    N: int,
    ndev: int,
    routine: str = "syevd",
    dtype: DTypeLike = "float64",
    *,
    platform: str | None = None,
    backend: str = "auto",
    grid: GridShape | None = None,
    M: int | None = None,
) -> int:
    """A good tile size ``T_A`` for a matrix of order ``N`` on ``ndev`` devices. It runs nothing.

    It weighs the speed of the products and the latency of a step against load balance and
    padding, and prefers a tile that divides the shard. It is within the limits of the backend.
    On GPUs it is a multiple of 32, unless a shard has fewer rows than that.
    The constants for GPUs are unmeasured; `tune_tile_size` measures.

    Args:
        N: The order of the matrix.
        ndev: The number of devices that share it.
        routine: ``"syevd"``, ``"sygvd"``, ``"eigsh"``, ``"funm"``, ``"potrf"``, ``"potrs"``,
            ``"potri"``, ``"getrf"``, ``"gesv"``, ``"schur"``, ``"hessenberg"``, ``"geev"``,
            ``"expm"``, ``"solve_sylvester"``, ``"geqrf"``, ``"gels"``, ``"polar"``, ``"gesvd"`` or
            ``"svds"``.
        dtype: The type of the matrix.
        platform: ``"cpu"``, ``"gpu"`` or ``"tpu"``. The default is JAX's default platform.
        backend, grid: As in `syevd`, for a matrix that is split by rows.
        M: The number of rows, for the last five routines, if it is not N.
    """
    record = require_routine(routine)
    return foresee(N, ndev, record, dtype, None, platform, backend, grid, M)[0].flat.tile


def foresee(
    N: int,
    ndev: int,
    routine: Routine,
    dtype: DTypeLike,
    T_A: int | None,
    platform: str | None,
    backend: str,
    grid: GridShape | None,
    M: int | None = None,
) -> tuple[Distribution, Setting]:
    """Checks a helper's arguments, and makes the choices that a call would make."""
    size, parts = require_integer("N", N, 0), require_integer("ndev", ndev, 1)
    require_name(backend)
    tile = None if T_A is None else require_integer("T_A", T_A, 1)
    dtype, platform = floating_type("the matrix", dtype), resolve_platform(platform, backend)
    setting = setting_of(routine, dtype, platform, backend, parts)
    grid = require_grid(grid, parts, backend)
    rows = size if M is None else require_integer("M", M, 0)
    if routine.is_square and rows != size:
        raise ValueError(f"{routine.name} takes a square matrix, but M is {M} and N is {N}.")
    if not routine.is_square:
        if backend == "cusolvermg":
            raise ValueError(f"cuSolverMg has no {routine.name}. Use backend='xla'.")
        # The model of memory is for a tall matrix, within a host.
        grid = (grid if rows >= size else grid[::-1]) if grid else (parts, 1)
        size, rows = sorted((rows, size))
    return choose_storage((rows, size), parts, tile, grid, setting), setting


def require_routine(routine: str) -> Routine:
    if not isinstance(routine, str) or routine not in ROUTINES:
        raise ValueError(f"routine must be one of {tuple(ROUTINES)}, got {routine!r}.")
    return ROUTINES[routine]


def resolve_platform(platform: str | None, backend: str) -> str:
    if platform is None:
        return "gpu" if backend == "cusolvermg" else jax.default_backend()
    if platform not in ("cpu", "gpu", "cuda", "rocm", "tpu"):
        raise ValueError(f"platform must be 'cpu', 'gpu' or 'tpu', got {platform!r}.")
    return "gpu" if platform in ("cuda", "rocm") else platform
