"""What the choice of a backend needs to know of one GPU. Nothing here runs on it."""

import ctypes
import functools
import re
from typing import NamedTuple

import jax
from jax.sharding import Mesh

from jaxmg._core.nvidia import LibraryError, library_path
from jaxmg._core.platform import platform_of
from jaxmg._matrix import Placement

Version = tuple[int, ...]

# The cards with float64 tensor cores at full rate. Under jit a mesh shows only the name, and the
# compute capability would not tell an H100 from an H20.
_FAST_IN_FLOAT64 = re.compile(r"\b(A30|A100|A800|H100|H200|H800|GH200|B200|GB200)\b")


class Gpu(NamedTuple):
    """The defaults stand in where the GPU cannot be asked. They are those of an H100 of 80 GB."""

    has_fast_float64: bool = True
    pool: float = 64e9  # the bytes that XLA may allocate
    cusolver: Version | None = None


def describe(placement: Placement | None = None) -> Gpu:
    """A GPU of this placement, or without one, of this machine.

    All processes of a mesh must choose alike, so with several of them only the GPU's kind counts.
    """
    devices = [device for device in jax.local_devices() if device.platform == "gpu"]
    kind = devices[0].device_kind if devices else None
    if placement is not None:
        mesh = placement.mesh
        if (shown := mesh.abstract_mesh.abstract_device) and platform_of(mesh) != "cpu":
            kind = shown.device_kind
        if not placement.single_process:
            devices = []
        elif isinstance(mesh, Mesh):
            devices = [device for device in mesh.devices.flat if device in devices]
    is_fast = kind is None or bool(_FAST_IN_FLOAT64.search(kind))
    if not devices:
        return Gpu(is_fast)
    return Gpu(is_fast, min(map(_pool_of, devices)), cusolver_version())


def _pool_of(device: jax.Device) -> float:
    """The pool's limit, if one is reported. Free memory is no guide: a program runs many times."""
    return (device.memory_stats() or {}).get("bytes_limit") or Gpu().pool


@functools.cache
def cusolver_version() -> Version | None:
    """Major, minor and patch level of the library that JAX uses, if it loads."""
    try:
        get_property = ctypes.CDLL(library_path("cusolver")).cusolverGetProperty
    except LibraryError:
        return None
    parts = [ctypes.c_int() for _ in range(3)]  # in the order of libraryPropertyType
    statuses = [get_property(which, ctypes.byref(part)) for which, part in enumerate(parts)]
    return None if any(statuses) else tuple(part.value for part in parts)
