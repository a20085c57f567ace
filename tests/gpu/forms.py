"""Contexts that select a form of the kernels, on GPUs or on CPU devices behind the double."""

import contextlib
import os

import jax
import numpy as np

import jaxmg
from jaxmg._core.extension import extension
from jaxmg._kernels import platforms
from jaxmg._kernels.choice import as_on_gpus
from jaxmg._kernels.cuda import readiness
from jaxmg._kernels.cuda.build import type_index
from jaxmg._kernels.forms import Choice, chosen


def platform():
    return "cpu" if jax.default_backend() == "cpu" else "cuda"


@contextlib.contextmanager
def as_gpus_run(form="native"):
    """For routines. If the native forms cannot run they raise, and do not fall back."""
    with as_on_gpus(platform() == "cpu"), jaxmg.kernel_form(form):
        yield


def install(dtype):
    """Builds and loads our kernels of a type, and those of its real type."""
    for each in (np.dtype(dtype), np.finfo(dtype).dtype):
        readiness._install(each)


def untested_cuda(dtype):
    """For single kernels on one device. One that fails the self-test does not stop the others."""
    install(dtype)
    return chosen(Choice(platforms.CUDA, "cuda", platform()))


@contextlib.contextmanager
def without_tensor_cores(dtype):
    allow, index = extension().cuda.allow_tensor_cores, type_index(np.dtype(dtype))
    allow(index, False)
    try:
        yield
    finally:
        allow(index, True)


@contextlib.contextmanager
def doubles():
    """Installs both test doubles, and fails if either sees its contract violated."""
    from cuda_double import double as cuda
    from cusolvermg import double as cusolvermg

    cuda.install()
    cusolvermg.install()
    yield
    cuda.assert_clean()
    cusolvermg.assert_clean()


def with_memory_fraction(fraction):
    """This process's environment, with a limit on JAX's share of each GPU. It has two names."""
    others = {name: x for name, x in os.environ.items() if not name.endswith("CLIENT_MEM_FRACTION")}
    return others | {"XLA_CLIENT_MEM_FRACTION": f"{fraction:.3f}"}


def rehearsal_variables(devices):
    """For a process that runs on the doubles, where compiling is most of the time."""
    flags = "--xla_backend_optimization_level=0"
    if jax.__version_info__ < (0, 11):
        flags += " --xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
    return {
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": str(devices),
        "JAX_TRACEBACK_IN_LOCATIONS_LIMIT": "0",
        "OPENBLAS_NUM_THREADS": "1",
        "XLA_FLAGS": f"{flags} {os.environ.get('XLA_FLAGS', '')}",
    }
