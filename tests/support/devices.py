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
GPU_FORMS = ("cuda", "lax")
STRICT_PROMOTION = {"jax_numpy_rank_promotion": "raise", "jax_numpy_dtype_promotion": "strict"}

# Compiling is most of the tests' time.
FAST_COMPILER = "--xla_backend_optimization_level=0"
if jax.__version_info__ < (0, 11):
    FAST_COMPILER += " --xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"


def _backends(*names, gpu_forms):
    """xla comes in each form of the kernels, and those for GPUs get the mark ``gpu_forms``."""
    cases = [
        pytest.param("xla", "native", id="xla-native"),
        *(pytest.param(name, None, id=name) for name in names),
        *(pytest.param("xla", form, id=f"xla-{form}", marks=gpu_forms) for form in GPU_FORMS),
    ]
    return pytest.mark.parametrize(("backend", "kernels"), cases, indirect=["kernels"])


def in_each_form(names, *rows, outside_ci=(), gpu_forms=GPU_FORMS):
    """Parametrises a test of a routine on xla with these rows, and with the form of the kernels.

    The kernels' own tests prove the forms, and those for GPUs share most of their constants. So CI
    gives only the first row to the first form of ``gpu_forms``, and any second row to the second.
    `make test` runs the first row, in the CPU form.
    """

    def marks(index, form):
        if index >= len(rows):
            return pytest.mark.full
        if form == "native":
            return pytest.mark.slow if index else ()
        return pytest.mark.slow if (index, form) in enumerate(gpu_forms) else pytest.mark.full

    cases = [
        pytest.param(form, *row, marks=marks(index, form))
        for index, row in enumerate([*rows, *outside_ci])
        for form in ("native", *GPU_FORMS)
    ]
    return pytest.mark.parametrize(("kernels", *names), cases, indirect=["kernels"], ids=_name_of)


def _name_of(value):
    return getattr(value, "__name__", str(value))


each_distributed_backend = _backends("cusolvermg", gpu_forms=pytest.mark.full)
each_backend = _backends("cusolvermg", "local", gpu_forms=pytest.mark.full)
# For what the form of the kernels can change though each kernel is right.
each_backend_and_form = _backends("cusolvermg", "local", gpu_forms=pytest.mark.slow)
# For code that has no CUDA form.
each_portable_form = pytest.mark.parametrize(
    "kernels", ["native", pytest.param("lax", marks=pytest.mark.slow)], indirect=True
)
each_kernel_form = pytest.mark.parametrize(
    "kernels",
    ["native", *(pytest.param(form, marks=pytest.mark.slow) for form in GPU_FORMS)],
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


def release_programs():
    jax.clear_caches()
    gc.collect()


def release_programs_if_many():
    """Compiled programs take memory mappings, and XLA crashes when Linux's 65530 run out."""
    if Path("/proc/self/maps").read_bytes().count(b"\n") > 30000:
        release_programs()


def run_python(*arguments, cwd=None):
    """What a new Python process prints. Any warning fails it."""
    command = [sys.executable, "-P", "-W", "error", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, cwd=cwd)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
