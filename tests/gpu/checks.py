"""The checks on hardware, by name. They need no pytest.

Usage: python -m gpu.checks gpu|staged|double CHECK...

A check takes a `Rig`, and returns a line of report or fails. Those of `TYPED` are named as in
'default: syevd [float64]'.
"""

import contextlib
import itertools
import sys
from functools import partial

import jax
import numpy as np

from gpu import (
    forms,
    kernel_checks,
    routine_checks,
    sanitizer_checks,
    setup_checks,
    solve_checks,
    syevd_checks,
    xla_checks,
)
from gpu.rig import TYPES, Rig, verdict
from gpu.rows import NotApplicable, serve
from processes.launch import assert_all_agree
from stages import STAGES


def errors_of_random_problems(rig, size, dtype, **options):
    return [
        *syevd_checks.errors_of_random_problem(rig, size, dtype, **options),
        *solve_checks.errors_of_random_problem(rig, size, dtype, **options),
    ]


def sweep_cusolvermg(rig):
    errors, shapes = [], [(3, 1), (39, 4), (100, 7)]
    for devices, dtype, (size, tile) in itertools.product(rig.device_lists(), TYPES, shapes):
        errors += errors_of_random_problems(rig, size, dtype, devices=devices, tile=tile)
    return verdict(errors)


def process_per_gpu(rig):
    if rig.hardware == "double":
        raise NotApplicable("tests/processes runs this on CPUs")
    if len(rig.devices) == 1:
        raise NotApplicable("it needs several GPUs")
    assert_all_agree(len(rig.devices), "gpu")
    return f"{len(rig.devices)} processes agree"


def typed(titles, dtype):
    return [f"{title} [{np.dtype(dtype)}]" for title in titles]


def split(key):
    """The title and the type, which is empty if there is none."""
    title, _, dtype = key.removesuffix("]").partition(" [")
    return title, dtype


def calls(how, names, **options):
    check = routine_checks.DENSE
    return {f"{how}: {name}": partial(routine, check=check[name], **options) for name in names}


routine = routine_checks.routine
DEFAULT_CALLS = {
    f"default: {name}": partial(routine, check=check, size=routine_checks.DEFAULT_SIZES[name])
    for name, check in (routine_checks.DENSE | routine_checks.CHAINS).items()
}
XLA_CALLS = calls("xla", routine_checks.DENSE, backend="xla", form="native")
# Up to order 1024, JAX's own choice is Jacobi's method, whose error is beyond our limits.
SMALL_SVD = calls("local", ["gesvd"], backend="local", size=512)
TALL = {
    "xla: gels of nearly constant columns": partial(
        routine,
        check=routine_checks.gels_of_nearly_constant_columns,
        size=routine_checks.TALL,
        backend="xla",
        form="native",
    )
}
KERNEL_LIBRARIES, MG_LIBRARY = "libraries of the kernels", "libraries of cusolvermg"
LIBRARIES = {
    KERNEL_LIBRARIES: setup_checks.kernel_libraries,
    MG_LIBRARY: setup_checks.cusolvermg_library,
}
BUILD = {"NVRTC build": setup_checks.nvrtc_build}
SELF_TESTS = {
    f"self-test: {name}": partial(setup_checks.one_self_test, name=name)
    for name in setup_checks.SELF_TESTS
}
# These types differ most in how the kernels use registers and shared memory.
SANITIZED = [*typed(SELF_TESTS, "float64"), *typed(SELF_TESTS, "complex128")]
SANITIZERS = {
    f"compute-sanitizer: {tool}": partial(sanitizer_checks.sanitize, tool=tool, keys=SANITIZED)
    for tool in sanitizer_checks.TOOLS
}
LARGE_KERNELS = {
    "large: panel QR": partial(kernel_checks.panel_qr, rows=32768),
    "large: panel QR, taller than the grid": partial(kernel_checks.panel_qr, rows=200000),
    "large: wide panel QR": partial(kernel_checks.panel_qr, rows=16384, width=200),
    "large: solves with many vectors": kernel_checks.many_vectors,
    "large: bulge chase": kernel_checks.chase,
    "large: back through the sweeps": kernel_checks.way_back,
    "large: row swaps": kernel_checks.row_swaps,
    "large: secular roots": kernel_checks.roots,
    "large: staircases": kernel_checks.staircases,
    "large: bad Cholesky pivots": kernel_checks.bad_pivots,
}
EIGENSOLVER = {f"stage: {title}": partial(xla_checks.stage, title=title) for title in STAGES}
DEFECTS = {
    "syevd: repeated float32": syevd_checks.repeated_float32,
    "syevd: mixed types": syevd_checks.mixed_types,
    "syevd: odd tiles": syevd_checks.odd_tiles,
    "syevd: dirty workspace": syevd_checks.dirty_workspace,
    "syevd: several handles": syevd_checks.live_handles,
    "syevd: unfinished input": syevd_checks.unfinished_input,
    "syevd: NaN and Inf": syevd_checks.non_finite_input,
    "solves: mixed types": solve_checks.mixed_types,
    "solves: 32-bit Getrf": solve_checks.getrf_in_32_bits,
    "solves: odd tiles": solve_checks.odd_tiles,
    "solves: wide B": solve_checks.wide_right_hand_sides,
    "solves: several handles": solve_checks.live_handles,
    "solves: unfinished input": solve_checks.unfinished_input,
    "solves: bad input": solve_checks.bad_input,
    "potri: both triangles": solve_checks.inverse,
}
# These stand in for the tests that need pytest.
SWEEP = "short sweep, cusolvermg"
IN_LAX_FORMS = ("potrs", "gesv", "syevd")
LAX_CALLS = calls("lax forms", IN_LAX_FORMS, backend="xla", form="lax", size=1000)
PROCESSES = "xla: a process per GPU"
TYPED = DEFAULT_CALLS | XLA_CALLS | LAX_CALLS | SMALL_SVD | TALL
TYPED |= BUILD | SELF_TESTS | LARGE_KERNELS | EIGENSOLVER
PLAIN = {"machine": setup_checks.machine, PROCESSES: process_per_gpu, SWEEP: sweep_cusolvermg}
PLAIN |= LIBRARIES | SANITIZERS | DEFECTS


def run(key, hardware):
    rig = Rig(hardware, jax.devices("cuda" if hardware == "gpu" else "cpu"))
    title, dtype = split(key)
    with forms.doubles() if hardware == "double" else contextlib.nullcontext():
        return TYPED[title](rig, dtype=np.dtype(dtype)) if dtype else PLAIN[title](rig)


if __name__ == "__main__":
    hardware, *keys = sys.argv[1:]
    jax.config.update("jax_enable_x64", True)
    serve(keys, partial(run, hardware=hardware))
