"""Finds NVIDIA's libraries, in the release of CUDA that JAX uses."""

import contextlib
import ctypes
import importlib.resources
import importlib.util
from pathlib import Path

from cuda.pathfinder import load_nvidia_dynamic_lib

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
    try:
        path = _of_cuda_12_wheel(name, file) or load_nvidia_dynamic_lib(name).abs_path or file
        # Pathfinder cannot be asked for a release. JAX's plugin has loaded the right one, though,
        # so its name is enough.
        path = path if _is_named(path, file) else file
        ctypes.CDLL(path)
    except (OSError, RuntimeError) as error:
        need = f"JAX uses CUDA {release}, and its " if release else ""
        raise LibraryError(f"{need}{file} does not load: {str(error).strip()}") from error
    return path


def _of_cuda_12_wheel(name: str, file: str) -> str | None:
    """The plugin does not load cuSolverMg, and pathfinder would prefer that of a newer wheel."""
    if name == "cusolverMg" and _plugin_release() == 12:
        with contextlib.suppress(ImportError):
            return str(importlib.resources.files("nvidia.cusolver") / "lib" / file)
    return None


def _is_named(path: str, file: str) -> bool:
    """A toolkit's file may be reached by a link that has no version in its name."""
    return any(found.name.startswith(file) for found in (Path(path), Path(path).resolve()))


def _plugin_release() -> int | None:
    """With both plugins installed, jaxlib takes its kernels from the newer."""
    return next((n for n in (13, 12) if importlib.util.find_spec(f"jax_cuda{n}_plugin")), None)
