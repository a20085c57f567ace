"""The steps by which a GPU gets ready: the libraries, NVRTC's build, and the self-test."""

import time
from pathlib import Path
from unittest import mock

import jax
import numpy as np

from gpu import forms
from jaxmg._backends.cusolvermg import library as cusolvermg
from jaxmg._core.extension import extension
from jaxmg._kernels.cuda import build, library, self_test

SELF_TESTS = tuple(self_test._CHECKS)


def machine(rig):
    if rig.hardware == "double":
        return f"{len(rig.devices)} x the test doubles. This was a rehearsal, NOT a GPU run."
    kinds = ", ".join(sorted({device.device_kind for device in rig.devices}))
    limit = min((device.memory_stats() or {}).get("bytes_limit", 0) for device in rig.devices)
    memory = f" with {limit / 2**30:.0f} GiB for JAX" if limit else ""  # some allocators hide it
    return f"{len(rig.devices)} x {kinds}{memory}, JAX {jax.__version__}"


def cusolvermg_library(rig):
    return _short(cusolvermg.load().solver)


def kernel_libraries(rig):
    return " ".join(dict.fromkeys(map(_short, library.load())))


def _short(path):
    """The folders tell a wheel from a toolkit."""
    return str(Path(*Path(path).parts[-3:]))


def nvrtc_build(rig, dtype):
    compiler, start = library.load().compiler, time.monotonic()
    architectures = extension().cuda.architectures()
    assert architectures, "the driver shows no GPU"
    for architecture in architectures:
        assert build.image(compiler, np.dtype(dtype), architecture), "the image is empty"
    return f"{' '.join(f'sm_{each}' for each in architectures)} in {time.monotonic() - start:.0f} s"


def one_self_test(rig, name, dtype):
    forms.install(dtype)
    remarks = []
    with mock.patch.dict(self_test._CHECKS, {name: self_test._CHECKS[name]}, clear=True):
        failure = self_test.failure(
            rig.devices[:1], forms.platform(), np.dtype(dtype), remarks.append
        )
    assert failure is None, failure
    assert not remarks, remarks[0]
    return "agrees with NumPy"
