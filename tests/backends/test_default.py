"""With no backend named, GPUs run the CUDA forms, here behind their double."""

import functools
import runpy

import jax
import numpy as np
import pytest

import jaxmg
from cuda_double import double
from jaxmg._backends import choice, gpu
from support import ratios
from support.devices import ROOT, line
from support.matrices import (
    eigenproblems,
    gaussian,
    general_systems,
    hermitian,
    positive_definite_systems,
    rectangles,
)
from support.selection import full, slow

SIZE, TILE = 70, 8


@pytest.fixture(autouse=True)
def _small_matrices_count_as_large(imaginary_gpus, monkeypatch):
    for name in ("_LARGEST_LOCAL_ORDER", "_SMALLEST_SYEVD_ON_ONE_GPU", "_SMALLEST_SVD_ON_ONE_GPU"):
        monkeypatch.setattr(choice, name, 16)


def by_default(routine, *arrays, devices, work, tile=TILE):
    """The results of a call in which each device did all of this ``work``, as the double counts."""
    mesh = line(devices) if devices > 1 else None

    def call(*arrays):
        return routine(*arrays, tile, mesh, return_status=True)

    def counts():
        return [double.count(name, device) for name in work for device in range(devices)]

    jax.eval_shape(call, *arrays)  # the self-test must not count
    before = counts()
    *results, status = jax.device_get(jax.block_until_ready(call(*arrays)))
    assert status == 0
    assert all(now > then for now, then in zip(counts(), before, strict=True))
    return results


EIGENSOLVER = ("ChaseBulges", "gemm flops")


@pytest.mark.parametrize(
    ("devices", "dtype"), [slow(1, "float32"), full(3, "complex64"), full(4, "float64")]
)
@pytest.mark.filterwarnings("ignore::jaxmg.GatherWarning")
def test_syevd(devices, dtype, subtests):
    for name, a in eigenproblems(SIZE, dtype).items():
        with subtests.test(name):
            found = by_default(jaxmg.syevd, a, devices=devices, work=EIGENSOLVER)
            ratios.assert_eigenpairs(a, *found)


@pytest.mark.slow
def test_sygvd_on_one_gpu_reuses_a_factor_of_local():
    """L L^H rounds to a singular matrix, so it could not be factored again."""
    a, lower = hermitian(SIZE, "float64"), np.eye(SIZE)
    lower[1, :2] = 1, 1e-9
    factor = jaxmg.CholeskyFactor.from_lower(lower)
    call = functools.partial(jaxmg.sygvd, return_eigenvectors=False)
    [w] = by_default(
        lambda a, *how, **more: call(a, factor, *how, **more), a, devices=1, work=EIGENSOLVER
    )
    inverse = np.linalg.inv(lower)
    expected = np.linalg.eigvalsh(inverse @ a @ inverse.T)
    np.testing.assert_allclose(w, expected, atol=1e-13 * abs(expected).max())


@pytest.mark.parametrize("devices", [full(1), full(3), full(4)])
def test_the_ground_state_of_the_demos_hamiltonian(devices):
    h = runpy.run_path(str(ROOT / "examples" / "heisenberg.py"))["hamiltonian"](10)
    w, v = by_default(jaxmg.syevd, h, devices=devices, work=EIGENSOLVER, tile=None)
    ratios.assert_eigenpairs(h, w, v)
    assert abs(w[0] + 4.5154463545) < 1e-10


@pytest.mark.parametrize(
    ("devices", "dtype"), [full(1, "float64"), slow(3, "float32"), full(4, "complex128")]
)
@pytest.mark.parametrize(
    ("solve", "systems", "work"),
    [
        (jaxmg.potrs, positive_definite_systems, "potrf flops"),
        full(jaxmg.gesv, general_systems, "getrf flops"),
    ],
)
def test_solves(solve, systems, work, devices, dtype, subtests, monkeypatch):
    monkeypatch.setattr(gpu, "describe", lambda _: gpu.Gpu(pool=1))  # else one GPU gets local
    for name, a in systems(SIZE, dtype).items():
        with subtests.test(name):
            b = a @ gaussian((SIZE, 3), dtype, seed=3)
            ratios.assert_solution(a, *by_default(solve, a, b, devices=devices, work=[work]), b)


@pytest.mark.parametrize(
    ("devices", "dtype", "shape"),
    [
        slow(1, "float32", (40, 40)),
        full(1, "complex128", (40, SIZE)),
        full(3, "complex64", (40, 40)),
        full(4, "float64", (SIZE, 40)),
    ],
)
@pytest.mark.filterwarnings("ignore::jaxmg.GatherWarning")
def test_gesvd(devices, dtype, shape, subtests):
    work = (*EIGENSOLVER, "potrf flops")  # of QDWH
    for name, a in rectangles(shape, dtype).items():
        with subtests.test(name):
            u, s, vh = by_default(jaxmg.gesvd, a, devices=devices, work=work)
            ratios.assert_singular_values(a, s)
            ratios.assert_factors(a, u, vh, s)
