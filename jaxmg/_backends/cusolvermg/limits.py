"""Where cuSolverMg can run, and where ``backend="auto"`` trusts it."""

import math

import jax
import numpy as np
from jax.sharding import Mesh
from jax.typing import DTypeLike

from jaxmg._backends.cusolvermg import library
from jaxmg._core.platform import platform_of
from jaxmg._matrix import Layout, Placement

MAX_DEVICES = 32
MAX_ORDER = 2**31 - 1
# By routine. A factorisation stands also for the solves and the inverse that follow it.
MAX_TILE = {"syevd": 1024, "potrf": math.inf, "getrf": 512}
# Tiles of other sizes are reported to fail.
TILE_MULTIPLE = 32

_NO_GPU = (
    "the mesh has no GPU, only CPUs. Use backend='xla', or a mesh of CUDA devices. Nor can the "
    "work be staged on a GPU"
)


def obstacle(placement: Placement, layout: Layout, routine: str | None) -> str | None:
    """Why this backend cannot run ``routine`` here, with a remedy, or None if it can."""
    if reason := _exceeded_limit(placement, layout, routine):
        return reason
    staged = placement.platform == "cpu"
    try:
        library.load()
        if staged and library.device_count() == 0:
            return f"{_NO_GPU}: CUDA finds none."
    except (ImportError, library.LibraryError) as error:
        return f"{_NO_GPU}: {error}" if staged else str(error)
    return None


def suits(placement: Placement, layout: Layout, dtype: DTypeLike, routine: str | None) -> bool:
    """Whether ``"auto"`` picks this backend for ``routine``, where our CUDA kernels cannot run."""
    return (
        placement.platform == "gpu"
        and placement.parts >= 2
        and _exceeded_limit(placement, layout, routine) is None
        and layout.tile % TILE_MULTIPLE == 0
        # In 32-bit types, Syevd is reported to give wrong eigenvectors, and Getrf to fail.
        and (routine == "potrf" or np.finfo(dtype).bits == 64)
        and _runs_on_peers(placement)
        and (routine != "syevd" or _syevd_bytes(layout, dtype) <= _memory_limit(placement))
    )


def _runs_on_peers(placement: Placement) -> bool:
    """Whether the runtime works, and the GPUs are peers: XLA maps its pool only for those."""
    try:
        present = range(library.device_count())
        gpus = [_cuda_ordinal(device) for device in _devices(placement)]
        return all(gpu in present for gpu in gpus) and library.are_peers(gpus)
    except (ImportError, library.LibraryError):
        return False


def _devices(placement: Placement) -> list[jax.Device]:
    """The mesh's devices. An abstract mesh may stand for any device of this process."""
    mesh = placement.mesh
    return list(mesh.devices.flat) if isinstance(mesh, Mesh) else jax.local_devices()


def _cuda_ordinal(device: jax.Device) -> int:
    """CUDA's number for a device, or -1 if it is no GPU of this machine's."""
    ordinal = getattr(device, "local_hardware_id", None)  # a compile-only device has none
    return ordinal if device.platform == "gpu" and ordinal is not None else -1


def _exceeded_limit(placement: Placement, layout: Layout, routine: str | None) -> str | None:
    if routine is None:
        return "the library has no such routine. Use backend='xla'."
    if (platform := platform_of(placement.mesh)) not in ("cpu", "cuda"):
        return f"it needs CUDA devices, got a mesh on {platform}. Use backend='xla'."
    if not placement.single_process:
        return "it works within one process, and the mesh spans several. Use backend='xla'."
    if placement.parts > MAX_DEVICES:
        return f"it takes at most {MAX_DEVICES} devices, got {placement.parts}. Use backend='xla'."
    if layout.size > MAX_ORDER:
        return f"it takes N up to {MAX_ORDER}, got {layout.size}. Use backend='xla'."
    if layout.tile > (most := MAX_TILE[routine]):
        return f"its {routine} takes T_A up to {most}, got {layout.tile}. Try T_A=256 or T_A=512."
    return None


def _syevd_bytes(layout: Layout, dtype: DTypeLike) -> float:
    """What a call holds on each device. The shards are the input, its copy and the result."""
    entries = workspace_entries("syevd", layout, 0) + 3 * layout.capacity * layout.size
    return entries * np.dtype(dtype).itemsize


def workspace_entries(routine: str, layout: Layout, count: int) -> float:
    """An estimate of the scratch memory on each device, with ``count`` right-hand sides.

    Syevd's is reported as 3.5, 2.3 and 2.0 N² on 1, 2 and 4 GPUs; 2 + 1.5 / parts covers these.
    The rest are guesses: N² for Potri, which is said to need much, and else a few tiles. We add
    a spare tile and a batch of right-hand sides. NVIDIA's samples show a floor of about 2²¹.
    """
    squares = 2 + 1.5 / layout.parts if routine == "syevd" else routine == "potri"
    return (squares * layout.size + 4 * layout.tile + min(count, 1024)) * layout.size + 2**21


def _memory_limit(placement: Placement) -> int:
    """The smallest of XLA's memory pools on the mesh, or 0 if that is unknown.

    What is free at the moment does not count: a traced program runs many times.
    """
    return min((d.memory_stats() or {}).get("bytes_limit", 0) for d in _devices(placement))
