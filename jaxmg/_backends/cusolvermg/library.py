"""Finds and loads the CUDA runtime and cuSolverMg, and registers the handlers, on first use."""

import contextlib
import ctypes
import dataclasses
import importlib.util
import threading
from pathlib import Path
from typing import NamedTuple

import jax

from jaxmg._extension import extension


class Paths(NamedTuple):
    runtime: str
    solver: str


class LibraryError(RuntimeError):
    """The libraries cannot be used. The message gives the cause and a remedy."""


@dataclasses.dataclass(frozen=True)
class _Release:
    plugin: str  # the module with which JAX uses this release of CUDA
    sonames: Paths
    dependencies: tuple[str, ...]  # of cuSolverMg, in the order to load them


_RELEASES = (
    _Release(
        "jax_cuda13_plugin",
        Paths("libcudart.so.13", "libcusolverMg.so.12"),
        ("libnvJitLink.so.13", "libcublasLt.so.13", "libcublas.so.13"),
    ),
    _Release(
        "jax_cuda12_plugin",
        Paths("libcudart.so.12", "libcusolverMg.so.11"),
        ("libnvJitLink.so.12", "libcublasLt.so.12", "libcublas.so.12"),
    ),
)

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
        raise LibraryError(f"CUDA finds no GPU: {error}. backend='xla' needs none.") from error


def _load(paths: Paths | None) -> Paths:
    native = extension().mg
    try:
        paths = paths or _ask_pathfinder() or _search()
        native.load(*paths)
    except (OSError, RuntimeError) as error:
        raise LibraryError(
            f"cuSolverMg does not load: {error}. Install jaxmg with its extra for your CUDA, as in "
            "`pip install '.[cuda13]'` or `pip install '.[cuda12]'`, or use backend='xla'."
        ) from error
    for name, handlers in native.handlers().items():
        for platform, handler in handlers.items():
            jax.ffi.register_ffi_target(target(name), handler, platform=platform)
    return paths


def _ask_pathfinder() -> Paths | None:
    """NVIDIA's own search, which also knows conda and toolkits, if it is there and succeeds."""
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        found = [load_nvidia_dynamic_lib(name).abs_path for name in ("cudart", "cusolverMg")]
    except (ImportError, RuntimeError):
        return None
    return Paths(*found) if all(found) else None


def _search() -> Paths:
    """Looks in NVIDIA's wheels and on the loader's path, first for the CUDA that JAX uses."""
    errors = []
    for release in sorted(_RELEASES, key=lambda r: importlib.util.find_spec(r.plugin) is None):
        for soname in release.dependencies:  # some wheels do not record where these are
            with contextlib.suppress(OSError):
                ctypes.CDLL(_in_wheels(soname))
        paths = Paths(*map(_in_wheels, release.sonames))
        try:
            ctypes.CDLL(paths.solver)
            ctypes.CDLL(paths.runtime)
        except OSError as error:
            errors.append(str(error))
        else:
            return paths
    raise OSError("; ".join(errors))


def _in_wheels(soname: str) -> str:
    """The path of a library in NVIDIA's wheels, or else the bare name for the system's loader."""
    package = importlib.util.find_spec("nvidia")
    folders = (package and package.submodule_search_locations) or ()
    matches = (path for folder in folders for path in Path(folder).glob(f"*/lib/{soname}"))
    return str(next(matches, soname))
