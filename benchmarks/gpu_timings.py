"""Measures rows of on_gpus.py, in float64. Matrices are made and checked on the devices.

Usage: python gpu_timings.py gpu|double 'KIND/N/NAME[/CONTENDER]'...

A row's report is its seconds, and then any remarks.
"""

import contextlib
import functools
import statistics
import sys
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxmg
from gpu import forms
from gpu.rows import serve
from jaxmg._matrix.layout import Layout
from kernel_loads import LOADS
from problems import PROBLEMS, by_rows, compiled, timed, use_cpu_devices, verify_eigenpairs
from stages import STAGES, run_stages

LONG_SECONDS = 10  # beside this, what a first call spends on loading kernels is small
MOST_CALLS, MOST_BYTES = 16, 2**32  # of a kernel that are queued at once


def matrix(routine: str, size: int) -> jax.Array:
    """Like those of problems.py, which take the host longer to make than a GPU to solve."""

    def make(key: jax.Array) -> jax.Array:
        a = jax.random.uniform(key, (size, size), "float64", -0.5, 0.5)
        if routine == "gesv":
            return a
        return a + a.T + (size * jnp.eye(size) if routine == "potrs" else 0)

    return jax.jit(make, out_shardings=by_rows())(jax.random.key(0)).block_until_ready()


def verify(routine: str, a: jax.Array, results: Any) -> None:
    if routine == "syevd":
        verify_eigenpairs(a, results)
        return
    residual, scale = (
        jnp.linalg.norm(a @ results - 1),
        jnp.linalg.norm(a) * jnp.linalg.norm(results),
    )
    error = float(residual / scale) / (len(a) ** 0.5 * np.finfo(a.dtype).eps)
    assert error < 30, f"the backward error is {error:.2g} sqrt(N) eps"


def warm_timed(program: Callable, *arguments: Any) -> tuple[float, Any]:
    seconds, results = timed(program, *arguments)
    if seconds > LONG_SECONDS:
        return seconds, results
    del results
    again, results = timed(program, *arguments)
    return min(seconds, again), results


def whole(size: int, routine: str, contender: str) -> str:
    problem, a = PROBLEMS[routine], matrix(routine, size)
    if contender == "jnp.linalg":
        program, remark = compiled(problem.in_jax, a), ""
    else:
        parts = jax.device_count()
        tile = jaxmg.choose_tile_size(size, parts, routine, platform="gpu", backend=contender)
        with forms.as_gpus_run() if contender == "xla" else contextlib.nullcontext():
            program = compiled(problem.ours, a, T_A=tile, backend=contender)
        remark = f"T_A = {tile}"
    seconds, results = warm_timed(program, a)
    verify(routine, a, results)
    return f"{seconds:.4g} {remark}"


def stage(size: int, title: str) -> str:
    """A process takes the stages in order. The last one checks them all."""
    with forms.as_gpus_run():
        seconds, results = next(_stages(size))
    if title == STAGES[-1]:
        _stages.cache_clear()
        verify_eigenpairs(matrix("syevd", size), (results[0], results[1].T))
    return f"{seconds:.4g}"


@functools.cache
def _stages(size: int) -> Iterator[tuple[float, Any]]:
    parts = jax.device_count()
    tile = jaxmg.choose_tile_size(size, parts, platform="gpu", backend="xla")
    return run_stages(matrix("syevd", size), Layout.fitted(size, tile, parts), warm_timed)


def kernel(size: int, name: str) -> str:
    """Several calls are queued, each with its own copy of what it overwrites."""
    load = LOADS[name](size)
    overwritten, others = load.arguments[: load.updates], load.arguments[load.updates :]
    with forms.untested_cuda("float64"):
        function = jax.jit(load.function, donate_argnums=range(load.updates))
        program = function.lower(*load.arguments).compile()

    def mean_time(calls: int) -> float:
        copies = jax.block_until_ready([jax.tree.map(jnp.copy, overwritten) for _ in range(calls)])
        seconds, results = timed(lambda: [program(*own, *others) for own in copies])
        assert all(jnp.isfinite(x).all() for x in jax.tree.leaves(results[0])), "NaN or Inf"
        return seconds / calls

    mean_time(1)
    room = MOST_BYTES // max(x.nbytes for x in load.arguments)
    calls = max(1, min(MOST_CALLS, room, int(0.1 / mean_time(1))))
    seconds = statistics.median(mean_time(calls) for _ in range(3))
    rates = ((load.flops / 1e12, "Tflop/s"), (load.traffic / 1e9, "GB/s"))
    cells = (f"{work / seconds:9.4g} {unit:7}" if work else "" for work, unit in rates)
    return f"{seconds:.4g} {load.shape:28}" + "".join(f"{cell:18}" for cell in cells)


def run(key: str, hardware: str) -> str:
    with forms.doubles() if hardware == "double" else contextlib.nullcontext():
        devices = jax.devices("cuda" if hardware == "gpu" else "cpu")
        if key == "machine":
            return f"{len(devices)} x {devices[0].device_kind}, JAX {jax.__version__}"
        kind, size, *names = key.split("/")
        size = int(size) if kind == "kernel" else int(size) - int(size) % len(devices)
        return {"whole": whole, "stage": stage, "kernel": kernel}[kind](size, *names)


if __name__ == "__main__":
    hardware, *keys = sys.argv[1:]
    jax.config.update("jax_enable_x64", True)
    if hardware == "double":
        use_cpu_devices(2)
    serve(keys, functools.partial(run, hardware=hardware))
