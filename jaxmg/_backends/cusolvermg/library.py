"""Finds and loads the CUDA runtime and cuSolverMg, and registers the handlers, on first use."""

import itertools
import threading
from collections.abc import Iterable
from typing import NamedTuple

import jax

from jaxmg._core.extension import extension
from jaxmg._core.nvidia import LibraryError, library_path


class Paths(NamedTuple):
    runtime: str
    solver: str


_lock = threading.Lock()
_loaded: Paths | None = None


def target(name: str) -> str:
    """The name under which XLA knows a handler."""
    return f"jaxmg_cusolvermg_{name}"


def load(paths: Paths | None = None) -> Paths:
    """Makes the handlers ready to run and returns the libraries that they use.

    Tests pass the ``paths`` of a stand-in. A process can load only one pair.
    """
    global _loaded
    with _lock:
        if _loaded is None:
            _loaded = _load(paths)
        elif paths not in (None, _loaded):
            raise LibraryError(f"cannot load {paths.solver}: {_loaded.solver} is already in use.")
        return _loaded


def device_count() -> int:
    """The number of GPUs that the CUDA runtime sees."""
    load()
    try:
        return extension().mg.device_count()
    except RuntimeError as error:
        raise LibraryError(f"CUDA finds no GPU: {error}.") from error


def are_peers(gpus: Iterable[int]) -> bool:
    """Whether each of these CUDA devices can access the memory of all the others."""
    load()
    try:
        return all(extension().mg.can_access_peer(*two) for two in itertools.permutations(gpus, 2))
    except RuntimeError as error:
        raise LibraryError(f"CUDA cannot tell which GPUs are peers: {error}.") from error


def _load(paths: Paths | None) -> Paths:
    native = extension().mg
    try:
        paths = paths or Paths(library_path("cudart"), library_path("cusolverMg"))
        native.load(*paths)
    except RuntimeError as error:
        raise LibraryError(
            f"cuSolverMg does not load: {error}. Install jaxmg with its extra for your CUDA, as in "
            "`pip install '.[cuda13]'` or `pip install '.[cuda12]'`, or use backend='xla'."
        ) from error
    for name, handlers in native.handlers().items():
        for platform, handler in handlers.items():
            jax.ffi.register_ffi_target(target(name), handler, platform=platform)
    return paths
