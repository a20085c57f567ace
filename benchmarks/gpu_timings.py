"""Measures rows of on_gpus.py, in float64 unless a key names a type.

Usage: python -m gpu_timings gpu|double 'KIND/N/NAME[/CONTENDER[/TYPE]]'...

A row's report is its seconds, and then any remarks.
"""

import contextlib
import functools
import statistics
import sys
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp

import jaxmg
import kernel_loads
import price_loads
import routine_timings
from gpu import forms, setup_checks
from gpu.rig import Rig
from gpu.rows import serve
from jaxmg._matrix.layout import Layout
from problems import timed
from routine_timings import Call
from stages import STAGES, run_stages

LOADS = kernel_loads.LOADS | price_loads.LOADS
PEERS = ("jnp.linalg", "cusolvermg")
MOST_CALLS, MOST_BYTES = 16, 2**32  # of a kernel that are queued at once


def call_of(key: str) -> Call:
    """The choice that a row of the kind "switch" is about is that on one GPU."""
    kind, size, routine, contender, *named = key.split("/")
    devices, dtype = jax.device_count() if kind == "whole" else 1, named[0] if named else "float64"
    return Call(routine, int(size) - int(size) % devices, dtype, contender, devices)


def batch_of(key: str) -> str:
    """Rows that share it are compiled side by side. A default call is alone, as a user's is."""
    kind, *_, last = key.split("/")
    if kind == "switch":
        return last
    return "ours" if last in ("xla", "local") else "peers" if last in PEERS else key


def whole(key: str, keys: list[str]) -> str:
    later = [each for each in keys[keys.index(key) + 1 :] if batch_of(each) == batch_of(key)]
    return routine_timings.measure(call_of(key), [call_of(each) for each in later])


def stage(size: int, title: str) -> str:
    """A process takes the stages in order, and each goes on from the one before."""
    with forms.as_gpus_run():
        return f"{next(seconds for done, seconds in _stages(size) if done == title):.4g}"


@functools.cache
def _stages(size: int) -> Iterator[tuple[str, float]]:
    """The last one checks them all."""
    parts = jax.device_count()
    size -= size % parts
    tile = jaxmg.choose_tile_size(size, parts, platform="gpu", backend="xla")
    make = routine_timings.maker(Call("syevd", size, "float64", "xla", parts))
    stages = run_stages(make(), Layout.fitted(size, tile, parts), routine_timings.warm_timed)
    for title in STAGES[:-1]:
        yield title, next(stages)[0]
    seconds, results = next(stages)
    stages.close()
    routine_timings.require_small(_error_of_rows(make(), *results))
    del results
    yield STAGES[-1], seconds


@jax.jit
def _error_of_rows(a: jax.Array, w: Any, rows: jax.Array) -> jax.Array:
    return routine_timings.error("syevd", a, (w, rows.T))


def kernel(size: int, name: str) -> str:
    load = LOADS[name](size)
    plain = forms.without_tensor_cores("float64")
    with contextlib.nullcontext() if load.may_use_tensor_cores else plain:
        return _timed_load(load)


def _timed_load(load: kernel_loads.Load) -> str:
    """Several calls are queued, each with its own copy of what it overwrites."""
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
    seconds = statistics.median(mean_time(calls) for _ in range(3)) / load.repeats
    rates = ((load.flops / 1e12, "Tflop/s"), (load.traffic / 1e9, "GB/s"))
    cells = (f"{work / seconds:9.4g} {unit:7}" if work else "" for work, unit in rates)
    return f"{seconds:.4g} {load.shape:28}" + "".join(f"{cell:18}" for cell in cells)


def run(key: str, keys: list[str], hardware: str) -> str:
    with forms.doubles() if hardware == "double" else contextlib.nullcontext():
        devices = jax.devices("cuda" if hardware == "gpu" else "cpu")
        if key == "machine":
            return setup_checks.machine(Rig(hardware, devices))
        kind, size, name, *_ = key.split("/")
        if kind == "stage":
            return stage(int(size), name)
        _stages.cache_clear()  # which holds large arrays, if the last stages were not chosen
        return whole(key, keys) if kind in ("whole", "switch") else kernel(int(size), name)


if __name__ == "__main__":
    hardware, *keys = sys.argv[1:]
    jax.config.update("jax_enable_x64", True)
    serve(keys, functools.partial(run, keys=keys, hardware=hardware))
