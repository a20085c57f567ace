"""The names under which XLA knows the native kernels. Registering them needs no GPU."""

import contextlib
import functools

import jax
import jaxlib.lapack
import numpy as np

from jaxmg._core.extension import extension
from jaxmg._kernels import blas_threads


def find(form: str, kernel: str) -> str | None:
    """The registered target of a kernel, or None if it has no such native form."""
    target = _target(form, kernel)
    return target if form != "lax" and target in _registered(form) else None


def prepare_cpus() -> None:
    """Lets an executable that another process compiled run here. It starts no backend.

    Whatever keeps the extension from loading is raised by the first call that needs it.
    """
    with contextlib.suppress(ImportError, RuntimeError):
        _registered("cpu")
        # The local backend calls jaxlib's LAPACK, which JAX links only once it lowers such a call.
        jaxlib.lapack.prepare_lapack_call("potrf_ffi", np.float32)


def handlers(form: str) -> dict[str, object]:
    """The capsules of the "cpu" or the "cuda" form, by target."""
    if form == "cpu":
        capsules = extension().cpu.handlers()
    else:
        capsules = extension().cuda.waiting_handlers() | extension().cuda.launching_handlers()
    return {_target(form, kernel): capsule for kernel, capsule in capsules.items()}


def waiting_targets() -> frozenset[str]:
    """The CUDA handlers that wait for their descriptor, or for the host. The others never wait."""
    return frozenset(_target("cuda", kernel) for kernel in extension().cuda.waiting_handlers())


def _target(form: str, kernel: str) -> str:
    return f"jaxmg_{form}_{kernel}"


@functools.cache
def _registered(form: str) -> frozenset[str]:
    extension().cpu.load_lapack()  # GPUs leave their small Schur forms to the host
    if form == "cpu":
        extension().cpu.control_blas_threads(*blas_threads.addresses())
    capsules = handlers(form)
    for target, capsule in capsules.items():
        jax.ffi.register_ffi_target(target, capsule, platform="cpu" if form == "cpu" else "CUDA")
    return frozenset(capsules)
