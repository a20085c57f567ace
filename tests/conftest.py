import gc
import itertools
import os
from pathlib import Path

import jax
import pytest

from cusolvermg import double
from jaxmg._dispatch import lax_forms
from support.devices import FAST_COMPILER


def pytest_addoption(parser):
    parser.addoption(
        "--hardware",
        choices=("double", "gpu", "staged"),
        default="double",
        help="double: 8 CPU devices and the test double of cuSolverMg. gpu: the GPUs present. "
        "staged: 4 CPU devices, as logical devices of the real cuSolverMg.",
    )


def pytest_configure(config):
    hardware = config.getoption("hardware")
    gc.set_threshold(100_000)  # tracing makes many small objects
    jax.config.update("jax_enable_x64", True)
    if hardware == "gpu":
        jax.devices("cuda")  # raises if there is none
        return
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 4 if hardware == "staged" else 8)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XLA_FLAGS", f"{FAST_COMPILER} {os.environ.get('XLA_FLAGS', '')}")
        jax.devices()
    if hardware == "double":
        double.install()


@pytest.fixture(autouse=True)
def _double_saw_no_violation(request):
    yield
    if request.config.getoption("hardware") == "double":
        double.assert_clean()


_finished_tests = itertools.count(1)


@pytest.fixture(autouse=True)
def _release_programs():
    """Compiled programs take memory mappings, and XLA crashes when Linux's 65530 run out."""
    yield
    if (
        next(_finished_tests) % 10 == 0
        and Path("/proc/self/maps").read_bytes().count(b"\n") > 30000
    ):
        jax.clear_caches()
        gc.collect()


@pytest.fixture
def kernels(request):
    """Parametrised with "native" or "lax", runs the xla backend on that form of its kernels."""
    if request.param == "native" and jax.default_backend() != "cpu":
        pytest.skip("the native kernels are for CPUs")
    with lax_forms(request.param == "lax"):
        yield request.param
