"""Meshes, backends and processes for tests to run on."""

import gc
import math
import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, Mesh
from jax.sharding import PartitionSpec as P

ROOT = Path(__file__).parents[2]
AUTO, EXPLICIT = AxisType.Auto, AxisType.Explicit
STRICT_PROMOTION = {"jax_numpy_rank_promotion": "raise", "jax_numpy_dtype_promotion": "strict"}

# Compiling is most of the tests' time. The examples and snippets keep the default compiler.
FAST_COMPILER = "--xla_backend_optimization_level=0"
if jax.__version_info__ < (0, 11):
    FAST_COMPILER += " --xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"

_DISTRIBUTED = [
    pytest.param("cusolvermg", None, id="cusolvermg"),
    pytest.param("xla", "native", id="xla-native"),
    pytest.param("xla", "cuda", id="xla-cuda", marks=pytest.mark.slow),
    pytest.param("xla", "lax", id="xla-lax", marks=pytest.mark.slow),
]
each_distributed_backend = pytest.mark.parametrize(
    ("backend", "kernels"), _DISTRIBUTED, indirect=["kernels"]
)
each_backend = pytest.mark.parametrize(
    ("backend", "kernels"),
    [*_DISTRIBUTED, pytest.param("local", None, id="local")],
    indirect=["kernels"],
)
# For code that has no CUDA form.
each_portable_form = pytest.mark.parametrize(
    "kernels", ["native", pytest.param("lax", marks=pytest.mark.slow)], indirect=True
)
each_kernel_form = pytest.mark.parametrize(
    "kernels",
    ["native", *(pytest.param(form, marks=pytest.mark.slow) for form in ("cuda", "lax"))],
    indirect=True,
)


def line(count, axis_type=EXPLICIT):
    """A mesh of ``count`` devices, or of all that there are if real hardware has fewer."""
    return grid((min(count, jax.device_count()),), (axis_type,))


def on_grid(shape, **options):
    """The arguments that arrange a line of devices as this grid. Too few of them skip the test."""
    if math.prod(shape) > jax.device_count():
        pytest.skip("too few devices")
    return {"mesh": line(math.prod(shape)), "grid": shape, "backend": "xla", **options}


def grid(shape, axis_types):
    devices = np.reshape(jax.devices()[: math.prod(shape)], shape)
    return Mesh(devices, ("x", "y")[: len(shape)], axis_types=axis_types)


def place(a, mesh, spec):
    return jax.device_put(a, jax.NamedSharding(mesh, spec))


def per_device(function, parts, in_specs, out_specs):
    """``function`` under jit and shard_map, over an axis "x" of ``parts`` devices."""
    mesh = line(parts, AUTO)
    return jax.jit(
        jax.shard_map(function, mesh=mesh, in_specs=in_specs, out_specs=out_specs, check_vma=False)
    )


def assert_sharded(array, mesh, spec):
    assert array.sharding.is_equivalent_to(jax.NamedSharding(mesh, spec), array.ndim)


def assert_replicated(array, mesh):
    """Every device of the mesh holds the whole array, with the same bits."""
    assert_sharded(array, mesh, P())
    assert len({np.asarray(shard.data).tobytes() for shard in array.addressable_shards}) == 1


def largest_buffer(compiled):
    """The number of entries in the largest array that one device's program mentions."""
    shapes = re.findall(r"\b[fc]\d+\[([\d,]+)\]", compiled.as_text())
    return max(math.prod(map(int, shape.split(","))) for shape in shapes)


def release_programs_if_many():
    """Compiled programs take memory mappings, and XLA crashes when Linux's 65530 run out."""
    if Path("/proc/self/maps").read_bytes().count(b"\n") > 30000:
        jax.clear_caches()
        gc.collect()


def run_python(*arguments, cwd=None):
    """What a new Python process prints. Any warning fails it."""
    command = [sys.executable, "-P", "-W", "error", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, cwd=cwd)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
