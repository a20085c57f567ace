"""Finds NVIDIA's libraries, in the release of CUDA that JAX uses."""

import ctypes
import importlib.util
from pathlib import Path

# The version in each library's file name, by release of CUDA.
_VERSIONS = {
    "cudart": {12: 12, 13: 13},
    "cublas": {12: 12, 13: 13},
    "nvrtc": {12: 12, 13: 13},
    "cusolver": {12: 11, 13: 12},
    "cusolverMg": {12: 11, 13: 12},
}


class LibraryError(RuntimeError):
    """A library cannot be used. The message gives the cause."""


def library_path(name: str) -> str:
    """Loads the library that cuda-pathfinder calls ``name``, and returns its path.

    If JAX has no CUDA plugin, any release will do.
    """
    release = _plugin_release()
    file = f"lib{name}.so" + (f".{_VERSIONS[name][release]}" if release else "")
    wheel = _in_wheels(file) if release else None
    try:
        # Pathfinder cannot be asked for a release. It takes what is loaded, or else the newest.
        path = wheel if wheel and release == 12 else _search(name, file, wheel)
        ctypes.CDLL(path)
    except ImportError as error:
        raise LibraryError(f"cuda-pathfinder, which finds {file}, is not installed") from error
    except (OSError, RuntimeError) as error:
        raise LibraryError(f"{file} does not load: {str(error).strip()}") from error
    if not _is_named(path, file):
        raise LibraryError(f"JAX uses CUDA {release}, which has {file}, but {path} was found")
    return path


def _search(name: str, file: str, wheel: str | None) -> str:
    """What cuda-pathfinder finds. The wheel serves if that is another release, or without it."""
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib
    except ImportError:
        if wheel:
            return wheel
        raise
    path = load_nvidia_dynamic_lib(name).abs_path
    if not path:
        raise OSError("cuda-pathfinder gives no path")
    return wheel if wheel and not _is_named(path, file) else path


def _is_named(path: str, file: str) -> bool:
    """A toolkit's file may be reached by a link that has no version in its name."""
    return any(found.name.startswith(file) for found in (Path(path), Path(path).resolve()))


def _plugin_release() -> int | None:
    """With both plugins installed, jaxlib takes its kernels from the newer."""
    return next((n for n in (13, 12) if importlib.util.find_spec(f"jax_cuda{n}_plugin")), None)


def _in_wheels(file: str) -> str | None:
    package = importlib.util.find_spec("nvidia")
    folders = (package and package.submodule_search_locations) or ()
    return next((str(path) for top in folders for path in Path(top).glob(f"*/lib/{file}")), None)
