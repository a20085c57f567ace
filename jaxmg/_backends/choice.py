"""The rule that picks a backend."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxmg._backends import cusolvermg, gpu, local, xla
from jaxmg._backends.protocol import Backend
from jaxmg._kernels.choice import as_on_gpus, uses_cuda_forms
from jaxmg._matrix import GridShape, Layout, Placement

BACKENDS: dict[str, Backend] = {"cusolvermg": cusolvermg, "xla": xla, "local": local}
NAMES = ("auto", *BACKENDS)

# Up to this order, splitting the matrix is slower than solving it on every device.
# The figures for CPUs come from benchmarks/crossover.py; that for GPUs is a guess.
_LARGEST_LOCAL_ORDER_ON_CPUS = {"syevd": 128, "potrf": 128, "getrf": 256, None: 256}
_LARGEST_LOCAL_ORDER = 2048

# From this order on, or this shorter side, our kernels beat cuSOLVER on one GPU. An H100 took
# 0.32 s against 0.64 and 0.12 s against 0.45 there. Half that order is a tie for syevd.
_SMALLEST_SYEVD_ON_ONE_GPU = 8192
_SMALLEST_SVD_ON_ONE_GPU = 2048
# From this release on, cuSOLVER's syevd has two stages, like ours. Nobody has timed both.
_CUSOLVER_WITH_TWO_STAGES = (12, 3, 4)
_SHARE_OF_THE_POOL = 0.9  # that local may need; the rest is for gaps and for the user's arrays

# Indices are 32-bit, in LAPACK too, and padding needs some room.
_LARGEST_ORDER = 2**30
# LAPACK's syevd counts its workspace of 2 N^2 + 6 N + 1 in a 32-bit integer.
_LARGEST_ORDER_OF_LAPACKS_SYEVD = 32766
_LARGEST_ORDER_OF_CUDA_12S_SYEVD, _CUSOLVER_OF_CUDA_13 = 32768, (12,)


class Problem(NamedTuple):
    factorisation: str | None
    is_svd: bool
    layout: Layout  # of the longer side, with the tile that cuSolverMg would get
    short: int  # the shorter side
    dtype: np.dtype
    grid: GridShape | None
    local_bytes: int  # that the local backend would need on a GPU


class Pick(NamedTuple):
    backend: str
    reason: str  # a clause that can follow "since"


def require_name(backend: object) -> None:
    if not isinstance(backend, str) or backend not in NAMES:
        raise ValueError(f"backend must be one of {', '.join(map(repr, NAMES))}, got {backend!r}.")


def platform_for(placement: Placement) -> str:
    """The platform whose rules apply to the choice."""
    return "gpu" if as_on_gpus.value else placement.platform


def largest_local_order(factorisation: str | None, platform: str) -> int:
    """The largest order for which ``"auto"`` picks ``local`` on several devices."""
    on_cpus = _LARGEST_LOCAL_ORDER_ON_CPUS[factorisation]
    return on_cpus if platform == "cpu" else _LARGEST_LOCAL_ORDER


def select(backend: str, problem: Problem, placement: Placement) -> Pick:
    """The backend that runs a call. On GPUs, ``"auto"`` may run the self-test of the CUDA forms.

    A backend that the user named never falls back to another, and a ``grid`` is never ignored.
    """
    require_name(backend)
    routine, layout, platform = problem.factorisation, problem.layout, platform_for(placement)
    if backend == "cusolvermg" and (reason := cusolvermg.obstacle(placement, layout, routine)):
        raise ValueError(f"backend='cusolvermg' cannot run: {reason}")
    if layout.size > _LARGEST_ORDER:
        raise ValueError(f"a has order {layout.size}, and 32-bit indices allow {_LARGEST_ORDER}.")
    if backend == "local" and (reason := _refusal_by_local(problem, platform, placement)):
        raise ValueError(
            f"backend='local' cannot run: {reason}, got {layout.size}. Use backend='xla'."
        )
    if backend != "auto":
        return Pick(backend, "it was named")

    has_kernels = functools.partial(uses_cuda_forms, placement.mesh, problem.dtype)
    pick = first_choice(problem, platform, has_kernels, placement)
    if pick.backend == "local" or platform != "gpu" or has_kernels():
        return pick
    has_one_row = problem.grid is None or problem.grid[0] == 1
    if has_one_row and cusolvermg.suits(placement, layout, problem.dtype, routine):
        return Pick("cusolvermg", "our CUDA kernels are not available, and cuSolverMg suits")
    return Pick("xla", f"{pick.reason}; in its lax form, without our CUDA kernels")


def first_choice(
    problem: Problem,
    platform: str,
    has_kernels: Callable[[], bool],
    placement: Placement | None = None,
) -> Pick:
    """``local`` or ``xla``. Without a placement, it is for the devices of this machine.

    ``has_kernels`` is called only if the choice depends on it, since it may build and test kernels.
    """
    if problem.layout.parts > 1:
        largest = largest_local_order(problem.factorisation, platform)
        if problem.grid is not None:
            return Pick("xla", "a grid was named")
        if problem.layout.size <= largest:
            return Pick("local", f"splitting does not pay up to N = {largest}")
        return Pick("xla", "the devices share the work")
    if refusal := _refusal_by_local(problem, platform, placement):
        return Pick("xla", refusal)
    if platform != "gpu":
        return Pick("local", "there is one device")
    return _on_one_gpu(problem, gpu.describe(placement), has_kernels)


def _on_one_gpu(problem: Problem, card: gpu.Gpu, has_kernels: Callable[[], bool]) -> Pick:
    if problem.local_bytes > _SHARE_OF_THE_POOL * card.pool:
        return Pick("xla", f"local would not fit in XLA's pool of {card.pool / 1e9:.0f} GB")
    is_syevd = problem.factorisation == "syevd"
    if is_syevd and problem.short > _LARGEST_ORDER_OF_CUDA_12S_SYEVD and not card.cusolver:
        return Pick("xla", "cuSOLVER may be that of CUDA 12, which would refuse")
    if not (is_syevd or problem.is_svd):
        return Pick("local", "there is one GPU, and the matrix fits")
    smallest = _SMALLEST_SYEVD_ON_ONE_GPU if is_syevd else _SMALLEST_SVD_ON_ONE_GPU
    if problem.short < smallest:
        return Pick("local", f"our CUDA kernels are only known to be faster from N = {smallest} on")
    # Our algorithms spend more flops to move fewer bytes. In 32 bits, every card has the flops.
    if np.finfo(problem.dtype).bits == 64 and not card.has_fast_float64:
        return Pick("local", "this GPU is not known to be fast in float64")
    if is_syevd and card.cusolver and card.cusolver >= _CUSOLVER_WITH_TWO_STAGES:
        return Pick("local", "this cuSOLVER has a two-stage eigensolver too")
    if not has_kernels():
        return Pick("local", "our CUDA kernels are not available")
    return Pick("xla", f"our CUDA kernels were faster on an H100 from N = {smallest} on")


def _refusal_by_local(problem: Problem, platform: str, placement: Placement | None) -> str | None:
    size = problem.layout.size
    if problem.factorisation != "syevd":
        return None
    if platform == "cpu" and size > _LARGEST_ORDER_OF_LAPACKS_SYEVD:
        return f"LAPACK's syevd takes N up to {_LARGEST_ORDER_OF_LAPACKS_SYEVD}"
    if platform == "gpu" and size > _LARGEST_ORDER_OF_CUDA_12S_SYEVD:
        version = gpu.describe(placement).cusolver
        if version and version < _CUSOLVER_OF_CUDA_13:
            return f"CUDA 12's syevd takes N up to {_LARGEST_ORDER_OF_CUDA_12S_SYEVD}"
    return None
