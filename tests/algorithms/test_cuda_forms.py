"""Whole routines through the CUDA forms. test_grids.py adds other grids and methods."""

import re
import runpy

import jax
import numpy as np
import pytest

import jaxmg
from support import ratios
from support.devices import ROOT, line
from support.kernels import imaginary_gpu
from support.matrices import (
    eigenproblems,
    gaussian,
    general_systems,
    hermitian,
    positive_definite_systems,
)
from support.selection import full

pytestmark = [
    pytest.mark.parametrize("kernels", ["cuda"], indirect=True),
    pytest.mark.usefixtures("kernels"),
]
SIZE, TILE = 100, 7
slow = pytest.mark.slow


def solved(routine, *arrays, devices, tile=TILE):
    *results, status = routine(*arrays, tile, line(devices), backend="xla", return_status=True)
    assert status == 0
    return jax.device_get(results)


@pytest.mark.full  # CI has the demo's Hamiltonian, and the families on a grid
@pytest.mark.parametrize("devices", [4, 1])
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
def test_families(dtype, devices, subtests):
    for name, a in eigenproblems(SIZE, dtype).items():
        with subtests.test(f"syevd: {name}"):
            ratios.assert_eigenpairs(a, *solved(jaxmg.syevd, a, devices=devices))
    for solve, systems in ((jaxmg.potrs, positive_definite_systems), (jaxmg.gesv, general_systems)):
        for name, a in systems(SIZE, dtype).items():
            with subtests.test(f"{solve.__name__}: {name}"):
                b = a @ gaussian((SIZE, 3), dtype, seed=3)
                ratios.assert_solution(a, *solved(solve, a, b, devices=devices), b)


@pytest.mark.parametrize(
    ("sites", "devices", "ground_state"),
    [
        (10, 3, -4.5154463545),
        *(full(12, devices, -5.3873909174) for devices in (1, 3, 4)),
    ],
)
def test_the_hamiltonian_of_the_demo(sites, devices, ground_state):
    h = runpy.run_path(str(ROOT / "examples" / "heisenberg.py"))["hamiltonian"](sites)
    w, v = solved(jaxmg.syevd, h, devices=devices, tile=32)
    ratios.assert_eigenpairs(h, w, v)
    assert abs(w[0] - ground_state) < 1e-10


@slow
def test_a_delay_of_many_panels_with_several_levels_of_merges():
    a = hermitian(2100, "float32")  # 8 panels to an update, which leaves 6 past the end
    w, v = solved(jaxmg.syevd, a, devices=1, tile=128)
    ratios.assert_eigenpairs(a, w, v)
    np.testing.assert_allclose(w, np.linalg.eigvalsh(a.astype("float64")), atol=1e-5 * w[-1])


@slow
@pytest.mark.parametrize("dtype", ["float32", full("float64")])
def test_least_squares_if_cublas_adds_term_by_term(dtype):
    """Nearly constant columns round one way, and in one long sum that would add up."""
    a = 1 + gaussian((131072, 24), dtype) / 1000
    a[:, 0] = 1
    with imaginary_gpu(one_accumulator=1):
        [x] = solved(jaxmg.gels, a, a[:, 3], devices=1, tile=None)
    np.testing.assert_allclose(x, np.eye(24)[3], atol=1e5 * np.finfo(dtype).eps)


@pytest.mark.every_value
@pytest.mark.parametrize(
    ("routine", "hot"),
    [
        (jaxmg.potrs, {"cholesky_panel", "update_staircase", "substitute"}),
        (jaxmg.gesv, {"lu_panel", "swap_rows", "substitute"}),
    ],
)
def test_the_solves_use_them_by_default(routine, hot):
    a = positive_definite_systems(SIZE, "complex64")["condition 2"]
    with jaxmg.kernel_form("auto"):
        lowered = jax.jit(lambda a: routine(a, a[0], TILE, line(3), backend="xla")).lower(a)
    assert set(re.findall(r"custom_call @jaxmg_(\w+)", lowered.as_text())) == {
        f"cuda_{name}" for name in hot
    }
    ratios.assert_solution(a, lowered.compile()(a), a[0])


@slow
def test_an_exported_program_needs_no_handler_unless_they_are_forced():
    a = positive_definite_systems(SIZE, "float32")["condition 2"]
    solve = jax.jit(lambda a: jaxmg.gesv(a, a[0], TILE, line(1), backend="xla"))
    with pytest.raises(ValueError, match="jaxmg_cuda_lu_panel"):
        jax.export.export(solve)(a)
    with jaxmg.kernel_form("auto"):
        exported = jax.export.export(solve)(a)
    ratios.assert_solution(a, exported.call(a), a[0])
