"""Builds our own CUDA kernels with NVRTC, once for each type and GPU, and keeps them on disk."""

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

import numpy as np

from jaxmg._core.arguments import SUPPORTED_TYPES
from jaxmg._core.extension import extension

_DIGEST_BYTES = hashlib.sha256().digest_size


def type_index(dtype: np.dtype) -> int:
    """The extension knows a type by its place in BLAS's order."""
    return SUPPORTED_TYPES.index(dtype.name)


def options(dtype: np.dtype, architecture: int) -> list[str]:
    on_tensor_cores = extension().cuda.has_tensor_core_kernels(type_index(dtype), architecture)
    return [
        f"--gpu-architecture=sm_{architecture}",
        "--std=c++17",
        "--device-as-default-execution-space",  # for the headers that the host shares
        f"-DJAXMG_REAL={'float' if np.finfo(dtype).bits == 32 else 'double'}",
        f"-DJAXMG_COMPLEX={int(dtype.kind == 'c')}",
        f"-DJAXMG_TENSOR_CORES={int(on_tensor_cores)}",
    ]


def image(compiler_path: str, dtype: np.dtype, architecture: int) -> bytes:
    """The machine code. A cache that cannot be read or written only costs time."""
    native = extension().cuda
    compiler, flags = native.Compiler(compiler_path), options(dtype, architecture)
    key = repr((compiler_path, compiler.version(), flags, native.sources())).encode()
    name = f"{dtype}-sm_{architecture}-{hashlib.sha256(key).hexdigest()[:32]}"
    with contextlib.suppress(OSError):
        # The driver is not told an image's length, so a damaged one could crash it.
        stored = (cache_folder() / name).read_bytes()
        if stored == _sealed(stored[_DIGEST_BYTES:]):
            return stored[_DIGEST_BYTES:]

    built, _ = compiler.compile(flags)
    with contextlib.suppress(OSError):
        folder = cache_folder()
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as own:  # processes start together
            partial = Path(own, name)
            partial.write_bytes(_sealed(built))
            partial.replace(folder / name)
    return built


def cache_folder() -> Path:
    if folder := os.environ.get("JAXMG_CACHE_DIR"):
        return Path(folder)
    caches = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    if not caches.is_absolute():  # a container's user may have no home
        raise FileNotFoundError(caches)
    return caches / "jaxmg"


def _sealed(contents: bytes) -> bytes:
    return hashlib.sha256(contents).digest() + contents
