"""The exponential, Sylvester's equation, and the square root and functions of general matrices."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg

import jaxmg
from jaxmg import Status
from jaxmg._api import mirrors
from support.devices import AUTO, in_each_form, line, on_grid
from support.general_matrices import assert_sylvester, general_eigenproblems, jordan, lindbladian
from support.matrices import TYPES, gaussian, unitary
from support.selection import full
from support.twins import assert_close, assert_same_derivatives

pytestmark = [
    pytest.mark.usefixtures("implicit_promotion"),
    pytest.mark.filterwarnings("ignore::jaxmg.GatherWarning"),
]
SIZE, GRIDS = 39, [(1, 1), (1, 3), (1, 4), (2, 2)]
EVERY_SITE = [(dtype, shape) for dtype in TYPES for shape in GRIDS]


def expm(a, shape=(1, 3), **options):
    return jaxmg.expm(a, 5, **on_grid(shape), **options)


def relative_error(found, expected):
    return np.linalg.norm(found - expected, 1) / np.linalg.norm(expected, 1)


@in_each_form(("dtype", "shape"), ("float32", (1, 3)), outside_ci=EVERY_SITE, gpu_forms=())
def test_exponentials_of_the_families(kernels, dtype, shape):
    for name, a in general_eigenproblems(SIZE, dtype).items():
        if name == "near overflow":
            continue
        wide = a.astype(np.result_type(a, "float64"))
        if name == "graded by a similarity":  # SciPy loses digits on it
            grades = np.geomspace(1, np.finfo(dtype).eps, SIZE)
            expected = grades[:, None] * scipy.linalg.expm(wide / grades[:, None] * grades) / grades
        elif name == "ones":  # and on this one
            expected = np.eye(SIZE) + np.expm1(SIZE) / SIZE * wide
        else:
            expected = scipy.linalg.expm(wide)
        assert relative_error(expm(a, shape), expected) < 10 * SIZE * np.finfo(dtype).eps, name


def test_a_stiff_exponential_keeps_its_slow_modes():
    """Squaring the approximant itself 20 times would leave no digit of them."""
    slow = gaussian((SIZE - 1, SIZE - 1)) / 9
    a = scipy.linalg.block_diag(slow, -1e7).astype("float32")
    assert relative_error(np.asarray(expm(a))[:-1, :-1], scipy.linalg.expm(slow)) < 1e-5


def test_the_diagonal_of_a_triangles_exponential_is_exact():
    rates = np.linspace(-80, 80, SIZE, dtype="float32")
    for a in (np.diag(rates) + np.eye(SIZE, k=k, dtype="float32") for k in (-1, 1)):
        np.testing.assert_allclose(np.diag(expm(a)), np.exp(rates), rtol=1e-6)


def test_an_exponential_fails_only_if_it_must():
    a, largest = gaussian((SIZE, SIZE), "float32"), np.finfo("float32").max
    for given, expected in [
        (100 * a, Status.VERIFICATION_FAILED),
        (a * (largest / 9), Status.VERIFICATION_FAILED),
        (np.diag(np.full(SIZE, 89, "float32")), Status.VERIFICATION_FAILED),
        (np.where(a == a.max(), np.nan, a), Status.NON_FINITE),
        (np.where(a == a.max(), -np.inf, a), Status.NON_FINITE),
    ]:
        found, status = expm(given, return_status=True)
        assert status == expected
        assert np.isnan(found).all()
    found, status = expm(a - np.diag(np.full(SIZE, largest / 2)), return_status=True)
    assert status == 0
    assert not np.any(found)
    with pytest.raises(ValueError, match="square"):
        expm(a[1:])


@pytest.mark.full
@pytest.mark.parametrize("dtype", ["complex128", "float64"])
def test_the_derivative_of_an_exponential_is_jaxs(dtype):
    a = (jordan(12) * 3 + gaussian((12, 12), dtype) / 9).astype(dtype)
    assert_same_derivatives(functools.partial(expm, shape=(2, 2)), jax.scipy.linalg.expm, a)


@pytest.mark.full
def test_the_second_derivative_at_a_large_nilpotent_matrix():
    a, direction = 30 * np.eye(6, k=1, dtype="float32"), gaussian((6, 6), "float32")
    found = jax.jacfwd(jax.jacfwd(lambda t: jaxmg.expm(a + t * direction)))(np.float32(0))
    stacked = np.kron(np.eye(3), a) + np.kron(np.eye(3, k=1), direction)
    assert relative_error(found, 2 * scipy.linalg.expm(stacked)[:6, -6:]) < 1e-5


def sylvester(a, b, c, shape=(1, 3)):
    return jaxmg.solve_sylvester(a, b, c, 5, **on_grid(shape), return_status=True)


@in_each_form(("dtype", "shape"), ("float64", (1, 3)), outside_ci=EVERY_SITE, gpu_forms=())
def test_sylvesters_equation_for_the_families(kernels, dtype, shape):
    for name, a in general_eigenproblems(SIZE, dtype).items():
        print(name)
        largest = float(np.abs(a).max()) or 1
        norm = (np.linalg.norm(a / largest, 2) or 1) * largest
        b = ((gaussian((14, 14), dtype, 1) / 9 + 2 * np.eye(14)) * norm).astype(dtype)
        c = (gaussian((SIZE, 14), dtype, 2) * largest).astype(dtype)
        assert_sylvester(a, b, c, sylvester(a, b, c, shape)[0])


def test_a_singular_or_spoilt_equation_has_a_status():
    a, c, q = gaussian((SIZE, SIZE)), gaussian((SIZE, 14)), unitary(SIZE, "float64")
    shared = q @ scipy.linalg.block_diag(a[:14, :14], np.eye(SIZE - 14)) @ q.T
    spoilt = np.where(c == c.max(), np.inf, c)
    for arguments, expected in [
        ((shared, -a[:14, :14], c), Status.SINGULAR),
        ((0 * a, 0 * a[:14, :14], c), Status.SINGULAR),
        ((np.eye(SIZE), -np.eye(14), 0 * c), Status.SINGULAR),
        ((q @ jordan(SIZE, 1, 3) @ q.T, -np.eye(14), c), Status.SINGULAR),
        ((q @ jordan(SIZE, 1) @ q.T, -jordan(14, 1), c), Status.SINGULAR),
        ((jordan(SIZE, 1e-13), 0 * a[:14, :14], c), Status.SINGULAR),
        ((a * 1e-300, 1e-299 * np.eye(14), c * 1e300), Status.VERIFICATION_FAILED),
        ((a, np.nan * c[:14], c), Status.NON_FINITE),
        ((a, np.eye(14), spoilt), Status.NON_FINITE),
    ]:
        x, status = sylvester(*arguments)
        assert status == expected
        assert np.isnan(x).all()
    for exact in (np.diag(np.geomspace(1, 1e20, SIZE)), np.eye(SIZE) + 20 * np.eye(SIZE, k=1)):
        expected = scipy.linalg.solve_triangular(exact + np.eye(SIZE), c)
        np.testing.assert_allclose(sylvester(exact, np.eye(14), c)[0], expected, rtol=1e-12)
    x, status = sylvester(a, 20 * np.eye(14), 0 * c)
    assert status == 0
    assert not np.any(x)
    for shapes in [(a, a, c), (a[1:], c[:14], c), (a, c[:14], c[0])]:
        with pytest.raises(ValueError, match="must have the shapes"):
            sylvester(*shapes)


@pytest.mark.slow
def test_the_derivative_of_sylvesters_solution_is_that_of_a_linear_solve():
    def by_kronecker(a, b, c):
        system = jnp.kron(a, np.eye(len(b))) + jnp.kron(np.eye(len(a)), b.T)
        return jnp.linalg.solve(system, c.ravel()).reshape(c.shape)

    a, b, c = gaussian((4, 4)), lindbladian(3) - 6 * np.eye(9), gaussian((4, 9), "complex128")
    assert_same_derivatives(lambda *x: sylvester(*x, (2, 2))[0], by_kronecker, a, b, c)


def rotated(t, dtype):
    q = unitary(len(t), dtype)
    return (q @ t @ q.conj().T).astype(dtype)


@pytest.mark.parametrize("dtype", ["float64", full("complex64")])
def test_the_square_root(dtype):
    def sqrtm(a):
        return np.asarray(mirrors.square_root(a.astype(dtype), line(3, AUTO), "xla"))

    eps, ramp, random = np.finfo(dtype).eps, np.arange(SIZE), gaussian((SIZE, SIZE), dtype)
    singular = rotated(np.diag(ramp // 20), dtype)
    for a in (random, 2 * random, rotated(jordan(SIZE, 2), dtype), singular, random * 1e-30):
        root = sqrtm(a)
        assert relative_error(root @ root, a) < 30 * SIZE * eps
        assert np.linalg.eigvals(root).real.min() > -10 * eps**0.5 * np.abs(root).max()
    np.testing.assert_allclose(sqrtm(np.diag(ramp - 9.0)), np.diag(np.sqrt(ramp - 9 + 0j)), 4 * eps)
    assert not sqrtm(0 * random).any()
    assert np.isnan(sqrtm(jordan(SIZE, 0, 2))).all()
    assert np.isnan(sqrtm(scipy.linalg.block_diag([[0, 1e-3], [0, 0]], np.eye(SIZE - 2)))).all()
    for x in (np.ones((SIZE, 1)), np.sign(gaussian((SIZE, 2), seed=1)), random[ramp // 3].real):
        u, s, _ = np.linalg.svd(x.astype(float), full_matrices=False)
        assert relative_error(sqrtm(x @ x.T), u * s @ u.T) < 30 * eps**0.5


@pytest.mark.slow
def test_the_root_of_a_singular_matrix_has_no_derivative():
    slope = jax.jit(jax.grad(lambda a: jaxmg.scipy.linalg.sqrtm(a).real.sum()))
    for seed in range(12):
        left, right = np.random.default_rng(seed).integers(-3, 4, (2, 30, 29))
        assert np.isnan(slope(1.0 * left @ right.T)).all()
    assert_close(slope(4 * np.eye(30)), np.full((30, 30), 0.25))


@pytest.mark.slow
def test_a_function_is_right_or_nan():
    def exponential(a):
        return mirrors.general_function(a, jnp.exp, line(3, AUTO), "xla")

    v, families = (
        np.eye(SIZE) + unitary(SIZE, "float64") / 2,
        general_eigenproblems(SIZE, "float64"),
    )
    repeated = v * (np.arange(SIZE) % 3) @ np.linalg.inv(v)
    for a in [repeated, *map(families.get, ("random", "identity", "rank one", "unitary"))]:
        found, error = exponential(a)
        assert_close(found, scipy.linalg.expm(a) + 0j)
        assert error < 1e-12
    for name in ("Jordan", "nilpotent", "Jordan, rotated"):
        found, error = exponential(families[name])
        assert np.isnan(found).all()
        assert error == 1
