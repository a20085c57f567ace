"""Loads the CUDA driver, and the cuBLAS, cuSOLVER and NVRTC of JAX's plugin, on first use."""

import threading
from typing import NamedTuple

from jaxmg._core.extension import extension
from jaxmg._core.nvidia import LibraryError, library_path
from jaxmg._kernels import targets


class Paths(NamedTuple):
    driver: str
    blas: str
    solver: str
    compiler: str


_lock = threading.Lock()
_loaded: Paths | None = None


def load(paths: Paths | None = None) -> Paths:
    """Makes the handlers able to run, and returns the libraries that they use.

    Tests pass the ``paths`` of a double. A process can load only one set.
    """
    global _loaded
    with _lock:
        if _loaded is None:
            paths = paths or find()
            extension().cuda.load(paths.driver, paths.blas, paths.solver)
            _loaded = paths
        elif paths not in (None, _loaded):
            raise LibraryError(f"cannot load {paths.blas}: {_loaded.blas} is already in use")
        return _loaded


def find() -> Paths:
    """The driver is the system's; no wheel has it."""
    return Paths("libcuda.so.1", *map(library_path, ("cublas", "cusolver", "nvrtc")))


def handlers() -> dict[str, object]:
    return targets.handlers("cuda")
