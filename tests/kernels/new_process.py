"""Checks that need GPUs with no handles or modules yet. Usage: new_process.py making|failing"""

import collections
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import jaxmg
from jaxmg._kernels import platforms
from jaxmg._kernels.choice import as_on_gpus
from jaxmg._kernels.cuda import readiness
from jaxmg._kernels.factorize import swap_rows
from jaxmg._kernels.forms import Choice, chosen
from jaxmg._kernels.window import Window

sys.path.insert(0, str(Path(__file__).parents[1]))
from cuda_double import double
from support import ratios
from support.devices import line, place
from support.matrices import gaussian, positive_definite

MAKERS = (
    "cublasCreate_v2",
    "cusolverDnCreate",
    "cuEventCreate",
    "cuMemAllocHost_v2",
    "cuModuleLoadData",
)
LOADERS = ("cuCtxGetDevice", "cuDeviceGetAttribute", "cuModuleGetFunction")
OCCUPANCY = "cuOccupancyMaxActiveBlocksPerMultiprocessor"


def made_in(calls):
    return collections.Counter(call for call in calls if call[0] in MAKERS)


def run(function, *arguments):
    """The results, and what was made while tracing. Running must make nothing."""
    lowered, results = [], []
    tracing = double.calls_made_by(lambda: lowered.append(jax.jit(function).lower(*arguments)))
    compiled = lowered[0].compile()
    running = double.calls_made_by(lambda: results.append(jax.device_get(compiled(*arguments))))
    assert {device for _, device in running} == {0, 1}
    assert not {name for name, _ in running} & {*MAKERS, *LOADERS}
    return results[0], made_in(tracing)


def making():
    a, b = positive_definite(12, "float32"), gaussian((12,), "complex64")
    sharded, how = place(a, line(2), P("x")), {"T_A": 3, "backend": "xla"}
    x, made = run(lambda a: jaxmg.gesv(a, b.real, **how), sharded)
    assert made == {(name, device): 1 for name in MAKERS for device in (0, 1)}
    ratios.assert_solution(a, x, b.real)

    x, made = run(lambda a: jaxmg.potrf(a, **how).solve(b), sharded)
    assert made == {("cuModuleLoadData", device): 1 for device in (0, 1)}
    ratios.assert_solution(a, x, b)


def failing():
    a, swaps = np.eye(2, dtype="float32"), np.ones(1, "int32")

    @jax.jit
    def swap(a):
        with chosen(Choice(platforms.CUDA, "cuda")):
            return swap_rows(Window(a), swaps)

    with pytest.raises(RuntimeError, match="built no kernels of this type for sm_90"):
        jax.device_get(jax.jit(swap, out_shardings=jax.NamedSharding(last_device(), P()))(a))
    for name in ("cuInit", "cuDeviceGetCount", "cuDeviceGet", "nvrtcVersion"):
        with double.fault(name, 2), pytest.raises(RuntimeError, match=f"{name} failed"):
            readiness._install(a.dtype)
    readiness._install(a.dtype)
    # What was made before a failure is kept, so these come in the order of the calls.
    for name in (*MAKERS, *LOADERS, OCCUPANCY):
        with double.fault(name, 2), pytest.raises(RuntimeError, match=f"{name} failed"):
            jax.device_get(swap(a))
    np.testing.assert_array_equal(swap(a), a[::-1])


def last_device():
    """A call on it leaves the first one without handles."""
    return jax.sharding.Mesh(jax.devices()[-1:], ("x",))


if __name__ == "__main__":
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2)
    double.install()
    with as_on_gpus(True), jaxmg.kernel_form("native"):
        {"making": making, "failing": failing}[sys.argv[1]]()
    double.assert_clean()
    print("passed")
