"""The accuracy of syevd on every backend. `make gpu-test` runs this file on real hardware."""

import jax
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import jaxmg
from support import ratios
from support.devices import (
    assert_replicated,
    each_backend,
    each_distributed_backend,
    line,
)
from support.matrices import TYPES, eigenproblems, hermitian, rotated
from support.selection import full

pytestmark = pytest.mark.usefixtures("kernels")


def solve(a, tile, devices, backend, **options):
    mesh = line(devices)
    *results, status = jaxmg.syevd(
        a, tile, mesh, P("x", None), return_status=True, backend=backend, **options
    )
    assert_replicated(results[0], mesh)
    assert_replicated(status, mesh)
    return *jax.device_get(results), int(status)


def assert_solves(a, tile, devices, backend):
    w, v, status = solve(a, tile, devices, backend)
    assert status == 0
    ratios.assert_eigenpairs(a, w, v)


@pytest.mark.every_value
@pytest.mark.quick
@pytest.mark.parametrize("dtype", TYPES)
@each_backend
def test_families(backend, dtype, subtests):
    for name, a in eigenproblems(100, dtype).items():
        with subtests.test(name):
            assert_solves(a, 7, 3, backend)


@pytest.mark.every_pair
@pytest.mark.parametrize(
    ("size", "tile", "devices", "dtype"),
    [
        (0, 4, 2, "float64"),
        (1, 1, 1, "complex64"),
        (1, 4, 4, "float64"),
        (2, 1, 2, "complex128"),
        (3, 2, 8, "float32"),  # fewer rows than devices
        (39, 4, 8, "complex128"),
        full(39, 1, 2, "float32"),
        full(39, 16, 1, "float64"),
        full(100, 2000, 4, "complex64"),  # a tile above N, and above cuSolverMg's limit
        (530, 48, 2, "float64"),  # the full band width
    ],
)
@each_distributed_backend
def test_shapes(backend, size, tile, devices, dtype):
    assert_solves(hermitian(size, dtype), tile, devices, backend)
    for a in eigenproblems(size, dtype).values() if 0 < size < 100 else ():
        assert_solves(a, tile, devices, backend)


@pytest.mark.every_pair
@pytest.mark.parametrize("dtype", ["float64", "complex64"])
@each_backend
def test_values_only(backend, dtype):
    for a in eigenproblems(50, dtype).values():
        w, status = solve(a, 4, 4, backend, return_eigenvectors=False)
        assert status == 0
        ratios.assert_eigenvalues(a, w)


@pytest.mark.every_pair
@pytest.mark.parametrize("extreme", [0.0, 1e300, -1e300])
@each_backend
def test_padding_never_shows(backend, extreme):
    spectrum = np.where(np.arange(100) < 40, extreme, np.linspace(1, 2, 100))
    assert_solves(rotated(spectrum, "float64"), 7, 3, backend)


@pytest.mark.every_value
@each_distributed_backend
def test_nearly_constant_reflectors_stay_orthogonal(backend):
    for a in (0.3 * (512 * np.eye(512) - 1), np.eye(512) + 0.1):
        assert_solves(a.astype("float32"), 64, 2, backend)


def assert_fails(a, backend, expected):
    w, v, status = solve(a, 7, 3, backend)
    assert status == expected
    assert np.isnan(w).all()
    assert np.isnan(v).all()


@pytest.mark.every_pair
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@each_backend
def test_non_finite_input(backend, dtype):
    values = [np.nan, np.inf, -np.inf] + [complex(0, np.nan)] * (dtype == "complex128")
    for value in values:
        for entry in [(0, 0), (99, 99), (99, 0), (0, 99), (33, 34)]:
            a = hermitian(100, dtype)
            a[entry] = value
            assert_fails(a, backend, jaxmg.Status.NON_FINITE)


@pytest.mark.every_value
@each_backend
def test_an_eigenvalue_that_overflows(backend):
    assert_fails(np.full((100, 100), 1e38, "float32"), backend, jaxmg.Status.VERIFICATION_FAILED)


@pytest.mark.every_pair
@pytest.mark.parametrize("scale", [1, 1e-290, 1e290])
@each_backend
def test_input_that_is_not_hermitian(backend, scale):
    a = hermitian(100, "complex128")
    one_entry = a.copy()
    one_entry[97, 2] += 0.03 * np.linalg.norm(a)
    for bad in (np.tril(a), np.triu(a), np.tril(a) + np.tril(a, -1).T, 1j * a, one_entry):
        assert_fails(bad * scale, backend, jaxmg.Status.NOT_HERMITIAN)


@pytest.mark.one_case
@each_backend
def test_slight_asymmetry_gives_the_result_of_a_hermitian_matrix_nearby(backend):
    a = hermitian(100, "complex128") + 2e-6j * hermitian(100, "complex128", seed=1)
    w, v, status = solve(a, 7, 3, backend)
    assert status == 0
    assert ratios.orthogonality(v) < ratios.EIGEN_LIMIT
    assert np.linalg.norm(a - (v * w) @ v.conj().T) <= np.linalg.norm(a - a.conj().T)
