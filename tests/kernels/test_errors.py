"""Failures within the CUDA handlers: each is reported, and none lasts or hangs."""

import functools
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import jaxmg
from cuda_double import double
from jaxmg._core.extension import extension
from jaxmg._kernels import targets
from jaxmg._kernels.choice import kernels_for
from jaxmg._kernels.cuda import build, library
from jaxmg._kernels.dispatch import Spec, like
from jaxmg._kernels.factorize import cholesky_panel, lu_panel, substitute
from jaxmg._kernels.householder import factor_panel
from jaxmg._kernels.products import add_product
from jaxmg._kernels.schur.deflate import deflate_window
from jaxmg._kernels.window import Window
from support.devices import line, place, run_python
from support.matrices import hermitian, positive_definite

# JAX raises the second if an execution fails on its fast path.
FAILED = (RuntimeError, ValueError)
PANEL = positive_definite(8, "float32")[:4]
DEFAULT_TIMEOUT = 1800


@pytest.fixture(autouse=True)
def _cuda_forms(imaginary_gpus):
    with jaxmg.kernel_form("native"), kernels_for(line(1), PANEL.dtype):
        yield


@jax.jit
def cholesky(a):
    return cholesky_panel(Window(a), width=4)


@jax.jit
def lu(a):
    return lu_panel(Window(a), width=4)


@jax.jit
def qr(a):
    return factor_panel(Window(a), width=4)


@jax.jit
def solve(a):
    return substitute(Window(a), Window(a), width=4, lower=True, adjoint=False, unit_diagonal=True)


@jax.jit
def project(a):
    return add_product(Window(a)[:4, :], Window(a), Window(a), adjoint_left=True)


@jax.jit
def not_in_place(a):
    call = jax.ffi.ffi_call(targets.find("cuda", "swap_rows"), like(a))
    return call(a, np.ones(1, "int32"), np.array([0, 8, 0, 4], "int32"))


@jax.jit
def on_the_host(a):
    return deflate_window(jnp.triu(a[:4, :4], -1).T, 4, 0)


CALLERS = {
    "cuCtxGetCurrent": cholesky,
    "cuMemcpyDtoHAsync_v2": cholesky,
    "cuMemcpyHtoDAsync_v2": on_the_host,
    "cuEventRecord": cholesky,
    "cuEventQuery": cholesky,
    "cuMemcpyDtoDAsync_v2": not_in_place,
    "cuMemsetD8Async": qr,
    "cuLaunchKernel": cholesky,
    "cuLaunchCooperativeKernel": qr,
    "cublasSetStream_v2": solve,
    "cublasSetWorkspace_v2": solve,
    "cublasSgemm_v2": solve,
    "cublasSgemmStridedBatched": project,
    "cublasStrsm_v2": solve,
    "cusolverDnSetStream": cholesky,
    "cusolverDnSpotrf_bufferSize": cholesky,
    "cusolverDnSpotrf": cholesky,
    "cusolverDnSgetrf_bufferSize": lu,
    "cusolverDnSgetrf": lu,
}


def run(function):
    return jax.device_get(function(PANEL))


def assert_fails_once(function, failure, message):
    expected = run(function)
    with failure, pytest.raises(FAILED, match=f"jaxmg's CUDA kernel: {message}"):
        run(function)
    np.testing.assert_equal(run(function), expected)


@pytest.mark.parametrize("name", CALLERS)
def test_a_status_becomes_an_error_that_names_its_function(name):
    assert_fails_once(CALLERS[name], double.fault(name, 7), f"{name} failed with status 7")


def test_that_covers_every_function_that_these_handlers_call():
    calls = double.calls_made_by(lambda: [*map(run, set(CALLERS.values()))])
    assert {name for name, _ in calls} - {"scratch", *double.KERNELS} == set(CALLERS)


def test_so_does_a_status_while_a_gpu_is_made_ready():
    assert run_python(Path(__file__).with_name("new_process.py"), "failing") == "passed\n"


@pytest.mark.parametrize(
    "step",
    ["CreateProgram", "GetProgramLogSize", "GetProgramLog", "GetCUBINSize", "GetCUBIN"],
)
def test_so_does_a_status_of_nvrtc(step):
    compiler = extension().cuda.Compiler(library.load().compiler)
    with double.fault(f"nvrtc{step}", 1), pytest.raises(RuntimeError, match=f"nvrtc{step} failed"):
        compiler.compile(build.options(PANEL.dtype, 90))
    assert double.count("live programs") == 0


@pytest.mark.parametrize(
    ("name", "status"), [("cuLaunchKernel", 2), ("cublasStrsm_v2", 3), ("cusolverDnSpotrf", 2)]
)
def test_a_lack_of_memory_comes_with_advice(name, status):
    assert_fails_once(cholesky, double.fault(name, status), f"{name}.*Leave more GPU memory")


@pytest.mark.parametrize(("function", "after"), [(cholesky, 0), (cholesky, 1), (lu, 0), (qr, 1)])
def test_xla_may_have_no_scratch(function, after):
    assert_fails_once(function, double.fault("scratch", 1, after), "XLA has no room for")


def test_the_wait_for_a_stream_ends(request):
    set_timeout = extension().cuda.set_stream_timeout
    request.addfinalizer(functools.partial(set_timeout, DEFAULT_TIMEOUT))
    expected = run(cholesky)
    set_timeout(0.05)
    with double.settings(never_ready=1), pytest.raises(FAILED, match=r"not ended in 0\.05 s"):
        run(cholesky)
    set_timeout(DEFAULT_TIMEOUT)
    np.testing.assert_equal(run(cholesky), expected)


def test_a_stalled_block_gives_nan_and_a_status_on_all_devices():
    a = place(hermitian(70, "float32"), line(2), P("x"))
    syevd = jax.jit(lambda a: jaxmg.syevd(a, 32, backend="xla", return_status=True))
    compiled = syevd.lower(a).compile()
    with double.settings(stalled_block=1):
        w, v, status = jax.block_until_ready(compiled(a))
    assert all(shard.data < 0 for shard in status.addressable_shards)
    assert all(np.isnan(shard.data).all() for x in (w, v) for shard in x.addressable_shards)
    assert compiled(a)[2] == 0


def floats(*shape):
    return Spec(shape, "float32")


def integers(*shape):
    return Spec(shape, "int32")


A, BOUNDS, HALVES = floats(4, 8), integers(4), Spec((4, 8), "float16")
CHASE = floats(64, 65), floats(1, 32, 32)
NARROW_CHASE = floats(64, 33), floats(1, 16, 16)
REFUSALS = [
    ("cholesky_panel", [A, integers(3)], [A, integers()], "descriptor has the wrong length"),
    ("cholesky_panel", [A, BOUNDS], [floats(4, 9), integers()], "differ in shape"),
    ("cholesky_panel", [A, BOUNDS], [Spec((4, 8), "float64"), integers()], "another type"),
    ("cholesky_panel", [HALVES, BOUNDS], [HALVES, integers()], "does not support this type"),
    ("cholesky_panel", [A, BOUNDS], [A, integers(2)], "wrong length"),
    ("swap_rows", [A, integers(2), integers(3)], [A], "wrong length"),
    ("factor_panel", [A, BOUNDS], [A, floats(33, 33)], "at most 32 columns"),
    ("chase_bulges", [*NARROW_CHASE, integers(2)], NARROW_CHASE, "must be 32 wide"),
    ("chase_bulges", [floats(40, 65), CHASE[1], integers(1)], CHASE, "no room for the bulges"),
    ("chase_bulges", [*CHASE, integers(2)], CHASE, "wrong length"),
    ("apply_groups", [floats(1, 64, 32), floats(9, 1, 32, 32), integers(1)], [A], "more groups"),
    ("apply_groups", [floats(1, 63, 32), floats(1, 1, 32, 32), integers(1)], [A], "too short"),
    ("apply_groups", [A, floats(1, 1, 32, 32), integers(1)], [A], "too few axes"),
    ("merge_strip", [*[floats(1, 4, 8)] * 3, integers(1)], [A], "do not fit the merge"),
    ("secular_roots", [A, floats(4, 7), A, Spec((4, 8), "bool")], [A, A], "differ in shape"),
]


@pytest.mark.parametrize(("kernel", "operands", "results", "message"), REFUSALS)
def test_wrong_shapes_are_refused(kernel, operands, results, message):
    call = jax.ffi.ffi_call(targets.find("cuda", kernel), results)
    options = {"size": np.int32(32)} if kernel == "chase_bulges" else {}
    with pytest.raises(FAILED, match=message):
        jax.device_get(call(*(np.zeros(x.shape, x.dtype) for x in operands), **options))
