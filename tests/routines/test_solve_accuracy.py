"""The accuracy of the solves on every backend. `make gpu-test` runs this file on real hardware."""

import jax
import numpy as np
import pytest

import jaxmg
from jaxmg import Status
from support import ratios
from support.devices import (
    assert_replicated,
    each_backend,
    each_backend_and_form,
    line,
)
from support.matrices import (
    gaussian,
    general,
    general_systems,
    positive_definite,
    positive_definite_systems,
)
from support.selection import full

pytestmark = pytest.mark.usefixtures("kernels")
SIZE, TILE, DEVICES = 100, 7, 3
NARROW, WIDE = 3, 70
# In this order, CI gives xla a complex and a 32-bit type, and cusolvermg a real one.
each_type = pytest.mark.parametrize("dtype", ["complex128", "float64", "complex64", "float32"])
each_shape = pytest.mark.parametrize(
    ("size", "tile", "devices", "dtype", "counts"),
    [
        (0, 4, 2, "float64", [2]),
        full(1, 1, 1, "complex64", [1]),
        full(1, 4, 4, "float64", [WIDE]),
        full(2, 1, 2, "complex128", [0, 1]),
        (3, 2, 8, "float32", [WIDE]),  # fewer rows than devices
        (39, 4, 8, "complex128", [NARROW, 78]),
        full(39, 1, 2, "float32", [NARROW]),
        full(39, 16, 1, "float64", [WIDE]),
        full(100, 2000, 4, "complex64", [NARROW]),  # a tile above N, and above cuSolverMg's limit
        (610, 48, 2, "float64", [1, 300]),  # several blocks in every kernel
    ],
    ids=str,
)


def right_hand_sides(a, count):
    """In the range of ``a``, so that the solution neither overflows nor underflows."""
    return a @ gaussian((len(a), count), a.dtype, seed=3)


def assert_logarithm(computed, a):
    """Its error is that of a's entries, times the condition number."""
    wide = a.astype(np.result_type(a, "float64"))
    expected = np.linalg.slogdet(wide).logabsdet
    condition = np.linalg.cond(wide) if a.size else 0
    assert abs(float(computed) - expected) <= 4 * np.finfo(a.dtype).eps * (
        len(a) * condition + abs(expected)
    )


# A factor and all its methods are one program, which compiles faster than one for each.
one_program = jax.jit(static_argnames=("tile", "devices", "backend"))


@one_program
def cholesky_methods(a, sides, tile, devices, backend):
    factor = jaxmg.potrf(a, tile, line(devices), backend=backend)
    solutions = [factor.solve(b) for b in sides]
    return factor.status, factor.lower(), factor.inverse(), factor.logdet(), solutions


@one_program
def lu_methods(a, sides, tile, devices, backend):
    factor = jaxmg.getrf(a, tile, line(devices), backend=backend)
    solutions = {op: [factor.solve(b, op) for b in each] for op, each in sides.items()}
    return factor.status, factor.slogdet()[1], solutions


def assert_cholesky(a, tile, devices, backend, counts):
    sides = [right_hand_sides(a, count) for count in counts]
    status, lower, inverse, logdet, solutions = jax.device_get(
        cholesky_methods(a, sides, tile, devices, backend)
    )
    assert status == 0
    assert not np.triu(lower, 1).any()
    assert ratios.cholesky(a, lower) < ratios.SOLVE_LIMIT
    np.testing.assert_array_equal(inverse, inverse.conj().T)
    assert ratios.inverse(a, inverse) < ratios.SOLVE_LIMIT
    assert_logarithm(logdet, a)
    for x, b in zip(solutions, sides, strict=True):
        ratios.assert_solution(a, x, b)


def assert_lu(a, tile, devices, backend, counts):
    matrices = {"N": a, "C": a.conj().T}
    sides = {op: [right_hand_sides(m, count) for count in counts] for op, m in matrices.items()}
    status, logdet, solutions = jax.device_get(lu_methods(a, sides, tile, devices, backend))
    assert status == 0
    assert_logarithm(logdet, a)
    for op, matrix in matrices.items():
        for x, b in zip(solutions[op], sides[op], strict=True):
            ratios.assert_solution(matrix, x, b)


@pytest.mark.every_value
@each_type
@each_backend
def test_cholesky_families(backend, dtype, subtests):
    for name, a in positive_definite_systems(SIZE, dtype).items():
        with subtests.test(name):
            assert_cholesky(a, TILE, DEVICES, backend, [NARROW, WIDE])


@pytest.mark.every_value
@each_type
@each_backend
def test_lu_families(backend, dtype, subtests):
    for name, a in general_systems(SIZE, dtype).items():
        with subtests.test(name):
            assert_lu(a, TILE, DEVICES, backend, [NARROW, WIDE])


@pytest.mark.every_value
@each_shape
@pytest.mark.parametrize(
    ("backend", "kernels"),  # cusolvermg's handlers have a test of shapes of their own
    [("xla", "native"), full("xla", "cuda"), full("xla", "lax"), full("cusolvermg", None)],
    indirect=["kernels"],
)
def test_shapes(backend, size, tile, devices, dtype, counts):
    assert_cholesky(positive_definite(size, dtype), tile, devices, backend, counts)
    assert_lu(general(size, dtype), tile, devices, backend, counts)


@pytest.mark.every_value
@pytest.mark.parametrize("count", [NARROW, WIDE])
@each_backend
def test_triangular_and_transposed_solves(backend, count):
    a, b = positive_definite(SIZE, "complex128"), gaussian((SIZE, count), "complex128")
    factor, lower = jaxmg.potrf(a, TILE, line(DEVICES), backend=backend), np.linalg.cholesky(a)
    ratios.assert_solution(lower, factor.solve_triangular(b), b)
    ratios.assert_solution(lower.conj().T, factor.solve_triangular(b, adjoint=True), b)
    a = general(SIZE, "complex128")
    ratios.assert_solution(
        a.T, jaxmg.getrf(a, TILE, line(DEVICES), backend=backend).solve(b, "T"), b
    )


@pytest.mark.every_value
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@each_backend
def test_the_sign_of_the_determinant(backend, dtype):
    for seed in range(6):
        a = gaussian((SIZE, SIZE), dtype, seed)
        sign, _ = jaxmg.getrf(a, TILE, line(DEVICES), backend=backend).slogdet()
        assert_replicated(sign, line(DEVICES))
        np.testing.assert_allclose(sign, np.linalg.slogdet(a).sign, rtol=1e-11, strict=True)


@pytest.mark.slow
@pytest.mark.one_case
@each_backend
def test_a_determinant_that_underflows_and_a_known_float32_answer(backend):
    options = {"T_A": 64, "mesh": line(4), "backend": backend}
    identity, ones = np.eye(1000, dtype="float32"), np.ones(1000, "float32")
    x, logdet = jaxmg.potrs(1e-3 * identity, ones, return_logdet=True, **options)
    np.testing.assert_allclose(logdet, -6907.755, rtol=1e-6)
    np.testing.assert_allclose(x, 1000, rtol=1e-6)
    # TF32 would leave errors of 1e-3, which the ratios' factor of N hides.
    for solve, make in ((jaxmg.potrs, positive_definite), (jaxmg.gesv, general)):
        a = make(1000, "float32", 2)
        assert np.linalg.norm(solve(a, a @ ones, **options) - ones) < 2e-5 * np.linalg.norm(ones)


def failure(routine, a, backend, b=None):
    """The status of a solve whose results must all be NaN."""
    b = np.ones((SIZE, NARROW), a.dtype) if b is None else b
    extra = {"return_logdet": True} if routine is jaxmg.potrs else {}
    mesh = line(DEVICES)
    *results, status = routine(a, b, TILE, mesh, return_status=True, backend=backend, **extra)
    assert_replicated(status, mesh)
    assert all(np.isnan(result).all() for result in jax.device_get(results))
    return int(status)


@pytest.mark.every_value
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@each_backend_and_form
def test_a_bad_pivot_is_reported_by_its_position(backend, dtype):
    for k in (0, SIZE // 2, SIZE - 1):
        for routine, make in ((jaxmg.potrs, positive_definite), (jaxmg.gesv, general)):
            a = make(SIZE, dtype)
            for row in (k, -1):  # a later one must not hide it
                a[row] = a[:, row] = 0
                assert failure(routine, a, backend) == k + 1
        a = np.eye(SIZE, dtype=dtype)
        a[k, k] = -1
        assert failure(jaxmg.potrs, a, backend) == k + 1
        a = general(SIZE, dtype)
        a[k] = 0
        assert failure(jaxmg.gesv, a, backend) == SIZE


@pytest.mark.one_case
@each_backend
def test_bad_input(backend):
    a = positive_definite(SIZE)
    assert failure(jaxmg.potrs, np.tril(a), backend) == Status.NOT_HERMITIAN
    for routine in (jaxmg.potrs, jaxmg.gesv):
        for value, entry in ((np.nan, (0, -1)), (np.inf, (-1, 0)), (-np.inf, (50, 50))):
            bad = a.copy()
            bad[entry] = value
            assert failure(routine, bad, backend) == Status.NON_FINITE
        for count in (NARROW, WIDE):
            b = np.ones((SIZE, count))
            assert failure(routine, 1e-300 * a, backend, 1e300 * b) == Status.VERIFICATION_FAILED
            b[-1, -1] = np.nan
            assert failure(routine, a, backend, b) == Status.NON_FINITE


@pytest.mark.one_case
@each_backend
def test_every_method_of_a_failed_factor_gives_nan(backend):
    a, b = -positive_definite(SIZE), np.ones((SIZE, NARROW))
    chol = jaxmg.potrf(a, TILE, line(DEVICES), backend=backend)
    lu = jaxmg.getrf(0 * a, TILE, line(DEVICES), backend=backend)
    inverse, status = chol.inverse(return_status=True)
    assert status == chol.status == lu.status == 1
    results = inverse, chol.lower(), chol.solve_triangular(b), lu.solve(b, "C")
    assert all(np.isnan(result).all() for result in results)


@pytest.mark.every_value
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@each_backend
def test_the_determinant_of_a_singular_matrix_is_zero(backend, dtype):
    a = np.eye(SIZE, dtype=dtype)
    a[:2, :2] = [[1, 2], [2, 4]]
    factor = jaxmg.getrf(a, TILE, line(DEVICES), backend=backend)
    assert (factor.status, *factor.slogdet()) == (2, 0, -np.inf)
    a[-1, -1] = np.nan
    assert np.isnan(jaxmg.getrf(a, TILE, line(DEVICES), backend=backend).slogdet()).all()
