import contextlib
import gc
import itertools
import os
import tempfile

import jax
import numpy as np
import pytest

import jaxmg
from cuda_double import double as cuda_double
from cusolvermg import double
from jaxmg._core.numerics import standard_promotion
from jaxmg._kernels.choice import as_on_gpus, assumed_overlap, kernels_for
from support import compilations, selection
from support.devices import FAST_COMPILER, STRICT_PROMOTION, line, release_programs_if_many


def pytest_addoption(parser):
    parser.addoption(
        "--hardware",
        choices=("double", "gpu", "staged"),
        default="double",
        help="double: 8 CPU devices and the test double of cuSolverMg. gpu: the GPUs present. "
        "staged: 4 CPU devices, as logical devices of the real cuSolverMg.",
    )
    parser.addoption("--full", action="store_true", help="also run the cases that CI leaves out")
    parser.addoption(
        "--record-compilations",
        action="store_true",
        help="write down how many programs each file compiles, in place of checking it",
    )


def pytest_configure(config):
    hardware = config.getoption("hardware")
    _keep_built_kernels_apart(config)
    _set_in_every_process(config, STRICT_PROMOTION)  # as in JAX's own tests
    _set_in_every_process(config, {"jax_traceback_in_locations_limit": 0})  # they slow the lowering
    _count_compilations(config)
    gc.set_threshold(1_000_000)  # tracing makes many small objects
    jax.config.update("jax_enable_x64", True)
    if hardware == "gpu":
        jax.devices("cuda")  # raises if there is none
        return
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 4 if hardware == "staged" else 8)
    _set_variable(config, "XLA_FLAGS", f"{FAST_COMPILER} {os.environ.get('XLA_FLAGS', '')}")
    jax.devices()
    if hardware == "double":
        double.install()


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(config, items):
    selection.put_longest_files_first(items)
    selection.mark_cases(items)
    if not config.getoption("full"):
        selection.leave_out_full_cases(config, items)


def pytest_collection_finish():
    gc.freeze()  # so that later collections skip all that has been imported


def _count_compilations(config):
    """The recorded numbers are those of CI's cases and examples, on the doubles."""
    records = config.getoption("record_compilations")
    runs_more = config.getoption("full") or "JAXMG_TEST_LENGTH" in os.environ
    checks = not (records or runs_more) and config.getoption("hardware") == "double"
    recorded = compilations.read_record() if checks else None
    config.pluginmanager.register(compilations.Counter(recorded))
    if not hasattr(config, "workerinput"):  # as the workers of pytest-xdist have
        config.pluginmanager.register(compilations.Report(records))


def _keep_built_kernels_apart(config):
    """The user's cache is left alone."""
    folder = tempfile.TemporaryDirectory(prefix="jaxmg-")
    config.add_cleanup(folder.cleanup)
    _set_variable(config, "JAXMG_CACHE_DIR", folder.name)


def _set_in_every_process(config, jax_options):
    for name, value in jax_options.items():
        jax.config.update(name, value)
        _set_variable(config, name.upper(), str(value))


def _set_variable(config, name, value):
    """Until pytest ends. The processes that tests start inherit it."""
    patch = pytest.MonkeyPatch()
    patch.setenv(name, value)
    config.add_cleanup(patch.undo)


@pytest.fixture
def implicit_promotion(monkeypatch):
    """JAX's defaults, for a test whose own code mixes types or ranks, and for its processes."""
    for name in STRICT_PROMOTION:
        monkeypatch.delenv(name.upper())
    with standard_promotion():
        yield


@pytest.fixture
def inside_a_routine():
    """For a test that calls private stages, which the routines trace with standard promotion."""
    with standard_promotion():
        yield


@pytest.fixture(autouse=True)
def _doubles_saw_no_violation(request):
    yield
    if cuda_double.functions.cache_info().currsize:  # it is built only for the tests that need it
        cuda_double.assert_clean()
    if request.config.getoption("hardware") == "double":
        double.assert_clean()


_finished_tests = itertools.count(1)


@pytest.fixture(autouse=True)
def _release_programs():
    yield
    if next(_finished_tests) % 10 == 0:
        release_programs_if_many()


@pytest.fixture
def kernels(request):
    """Parametrised with a form of the kernels, runs the xla backend on it.

    "native" is the CPU form. "cuda" and "lax" have the constants of GPUs; without a GPU, the CUDA
    form runs behind its double. There "lax" sends panels ahead, and "cuda" does not, since the
    double loads its modules lazily.
    """
    form, on_gpus = request.param, jax.default_backend() != "cpu"
    if form == "native" and on_gpus:
        pytest.skip("this form is for CPUs")
    if form == "cuda" and not on_gpus:
        cuda_double.install()
    with contextlib.ExitStack() as contexts:
        if form in ("cuda", "lax"):
            contexts.enter_context(as_on_gpus(True))
            contexts.enter_context(jaxmg.kernel_form("lax" if form == "lax" else "native"))
        if form == "lax" and not on_gpus:
            contexts.enter_context(assumed_overlap(True))
        yield form


@pytest.fixture
def imaginary_gpus():
    """CPU devices count as GPUs, behind the CUDA double. The form of the kernels is not forced."""
    if jax.default_backend() != "cpu":
        pytest.skip("this process uses the real CUDA, not the test double")
    cuda_double.install()
    with as_on_gpus(True):
        yield


@pytest.fixture
def bare_kernels(kernels, inside_a_routine):
    """As `kernels`, for tests that call stages or kernels themselves, and not a routine."""
    with contextlib.ExitStack() as contexts:
        for dtype in ("complex64", "complex128"):  # each brings its real type
            contexts.enter_context(kernels_for(line(4), np.dtype(dtype)))
        yield kernels
