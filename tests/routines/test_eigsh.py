"""A few eigenpairs, by iteration. Without a fallback, a test proves the iteration itself."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg

import jaxmg
from jaxmg import Status
from jaxmg._algorithms.subspace import iteration
from support import ratios
from support.devices import AUTO, line, on_grid, release_programs
from support.matrices import (
    eigenproblems,
    gaussian,
    hermitian,
    positive_definite,
    rotated,
    unitary,
)
from support.selection import full
from support.twins import assert_close, generalised_in_jax, hermitian_part

SIZE, COUNT = 200, 7
EVEN = np.linspace(0, 1, SIZE)
BASIS = unitary(SIZE, "float64")  # the eigenvectors of `rotated`
# Their lowest values lie far closer together than any filter can tell, but not within rounding.
STALLING = {"graded to 1e-30 with noise"}


def iterate(a, k=COUNT, grid=(1, 2), fallback=False, **options):
    how = on_grid(grid, fallback=fallback, return_status=True, **options)
    return jax.device_get(jaxmg.eigsh(a, k, **how))


def from_start(a, start, tol=None):
    """One program serves every test that passes float64."""
    return iterate(a, start=start, tol=tol)


def assert_failed(w, v, status, expected):
    assert status == expected
    assert np.isnan(w).all()
    assert np.isnan(v).all()


@pytest.mark.parametrize(
    ("dtype", "k", "which", "grid", "fallback"),
    [
        ("float32", 1, "SA", (2, 2), True),
        full("complex128", 7, "LA", (1, 3), True),
        full("complex64", SIZE // 10, "LA", (3, 1), False),
        *(
            full(dtype, k, which, (1, 2), True)
            for dtype in ("float32", "float64", "complex64", "complex128")
            for k, which in [(1, "LA"), (7, "SA"), (SIZE // 10, "SA")]
        ),
    ],
)
def test_families(dtype, k, which, grid, fallback, subtests):
    for name, a in eigenproblems(SIZE, dtype).items():
        with subtests.test(name):
            w, v, _ = iterate(a, k, grid, fallback, which=which)
            ratios.assert_some_eigenpairs(a, w, v, 0 if which == "SA" else SIZE - k)


def test_families_without_a_fallback(subtests):
    for name, a in eigenproblems(SIZE, "float64").items():
        with subtests.test(name):
            w, v, status = from_start(a, np.zeros((SIZE, COUNT)))
            if name in STALLING:
                assert_failed(w, v, status, Status.NO_CONVERGENCE)
            else:
                ratios.assert_some_eigenpairs(a, w, v)


def test_the_dense_routine_answers_after_a_stall():
    a = rotated(np.geomspace(1e-14, 1, SIZE), "complex128")
    w, v, _ = iterate(-a, COUNT, (1, 3), fallback=True, which="LA")
    ratios.assert_some_eigenpairs(-a, w, v, SIZE - COUNT)


def test_no_start_hides_a_pair(subtests):
    close = np.r_[EVEN[:6], EVEN[7] - 1e-11, EVEN[7:]]
    wide = np.r_[0.2, np.full(60, 0.25), EVEN[61:]]
    far = np.r_[-1e7, -0.1, EVEN[2:]]
    for name, (spectrum, given) in {
        "all but the lowest": (EVEN, np.r_[1:8]),
        "all but the highest wanted": (EVEN, np.r_[:6, 7]),
        "all but one that is close to the next": (close, np.r_[:6, 7]),
        "the next ones": (EVEN, np.r_[7:14]),
        "some wanted ones and the top": (EVEN, np.r_[:2, 3:6, 198, 199]),
        "the top": (EVEN, np.r_[193:200]),
        "within a multiplet wider than the block": (wide, np.r_[1:8]),
        "all but two far ones": (far, np.r_[2:9]),
    }.items():
        for form, a, basis in [
            ("rotated", rotated(spectrum, "float64"), BASIS),
            ("diagonal", np.diag(spectrum), np.eye(SIZE)),
        ]:
            with subtests.test(f"{name}, {form}"):
                w, v, _ = from_start(a, basis[:, given])
                ratios.assert_some_eigenpairs(a, w, v)


def test_a_start_changes_only_the_time(subtests):
    a, exact = rotated(EVEN, "float64"), BASIS[:, :COUNT]
    cold = from_start(a, 0 * exact)
    for name, start in {
        "exact, with other signs": -exact,
        "nearby": exact + 1e-5 * gaussian(exact.shape),
        "NaN and Inf": exact * np.array([1, np.nan, 1, np.inf, 1, 1, 1]),
        "dependent": exact[:, [0, 0, 1, 1, 1, 2, 2]],
        "ones": np.ones_like(exact),
        "of extreme sizes": exact * np.geomspace(1e-310, 1e300, COUNT),
    }.items():
        with subtests.test(name):
            assert_close(from_start(a, start), cold)


def test_flat_spectra_and_cut_clusters(subtests):
    for name, spectrum in {
        "cut": np.r_[EVEN[:5], np.full(5, EVEN[5]), EVEN[10:]],
        "cut within a cluster wider than the block": np.r_[-0.1, np.zeros(80), EVEN[81:]],
        "cut within such a cluster, next to a gap": np.r_[-1.05, -np.ones(99), np.zeros(100)],
        "flat but for rounding": 1 + 1e-15 * EVEN,
        "a small spread": 1e9 + EVEN,
        "decaying": -(0.5 ** np.arange(SIZE)),
    }.items():
        with subtests.test(name):
            a = rotated(spectrum, "float64")
            w, v, _ = from_start(a, np.zeros((SIZE, COUNT)))
            ratios.assert_some_eigenpairs(a, w, v)


@pytest.mark.parametrize("tol", [1e-2, 1e-5, 1e-9])
def test_the_tolerance_bounds_the_residuals_and_saves_work(tol):
    a = rotated(EVEN, "float64")
    w, v, _ = from_start(a, np.zeros((SIZE, COUNT)), tol)
    assert 1e-6 * tol < np.linalg.norm(a @ v - v * w, axis=0).max() <= tol
    assert np.abs(w - EVEN[:COUNT]).max() <= tol


def test_a_loose_tolerance_hides_no_pair():
    """A random vector is within it already, since it holds so little of the lowest."""
    spectrum = np.r_[-1, np.zeros(SIZE - 1)]
    w, _, _ = from_start(rotated(spectrum, "float64"), np.zeros((SIZE, COUNT)), 0.6)
    assert np.abs(w - spectrum[:COUNT]).max() <= 0.6


def test_slow_progress_is_not_taken_for_rounding():
    """Beside the outlier, a random vector of the others has a residual of about 60 eps."""
    a = rotated(np.r_[EVEN[:-1], 2e13], "float64")
    assert_failed(*from_start(a, np.zeros((SIZE, COUNT))), Status.NO_CONVERGENCE)


def test_the_hermitian_part_of_a_noisy_matrix():
    a = rotated(EVEN, "float64") + 1e-9 * gaussian((SIZE, SIZE))
    w, v, _ = from_start(a, np.zeros((SIZE, COUNT)))
    ratios.assert_some_eigenpairs((a + a.T) / 2, w, v)


def test_bad_matrices_get_a_status():
    a, start = rotated(EVEN, "float64"), BASIS[:, :COUNT]
    assert_failed(*from_start(np.where(a == a[5, 3], np.nan, a), start), Status.NON_FINITE)
    assert_failed(*from_start(np.tril(a), start), Status.NOT_HERMITIAN)
    huge = np.full((SIZE, SIZE), -1e307)
    assert_failed(*from_start(huge, start), Status.VERIFICATION_FAILED)


@pytest.mark.slow
def test_a_wrong_iteration_is_caught(monkeypatch):
    def off_by_a_little(operator, *arguments):
        found = iteration.lowest_pairs(operator, *arguments)
        return found._replace(ritz=found.ritz._replace(values=found.ritz.values * (1 + 1e-8)))

    monkeypatch.setattr("jaxmg._drivers.partial.eigenpairs.lowest_pairs", off_by_a_little)
    found = iterate(hermitian(33), 1)
    release_programs()
    assert_failed(*found, Status.VERIFICATION_FAILED)


@pytest.mark.slow
def test_several_strips():
    a = rotated(np.linspace(0, 1, 300) ** (2 / 3), "float32").astype("float32")
    start = np.linalg.eigh(a)[1][:, 1:41]
    w, v, _ = iterate(a, 40, (1, 4), start=start)
    ratios.assert_some_eigenpairs(a, w, v)


@pytest.mark.parametrize(
    ("dtype", "which", "grid"), [("complex128", "SA", (2, 2)), full("float32", "LA", (1, 3))]
)
def test_the_generalised_problem(dtype, which, grid, subtests):
    size, extreme = 70, float(np.finfo(dtype).max) ** 0.8
    a, b = hermitian(size, dtype), positive_definite(size, dtype, seed=1)
    first, start = 0 if which == "SA" else size - 4, gaussian((size, 4), dtype)
    solve = functools.partial(iterate, k=4, grid=grid, which=which, start=start)
    for of_a, of_b in [(1, 1), (extreme, extreme), (1 / extreme, 1 / extreme), (1, extreme)]:
        with subtests.test(f"scaled by {of_a} and {of_b}"):
            w, v, _ = solve(a * of_a, b=b * of_b)
            ratios.assert_some_eigenpairs(a * of_a, w, v, first, b * of_b)

    w, v, _ = solve(a, b=b, tol=1e-3)
    residuals = np.linalg.norm(a @ v - b @ v * w, axis=0) / np.linalg.norm(v, axis=0)
    assert residuals.max() <= 1e-3 * np.linalg.norm(a, 2)
    assert_failed(*solve(a, b=-b), 1)


def _projector_loss(w, v):
    """It depends on no basis of a cluster."""
    weights = hermitian(len(v), v.dtype, seed=3)
    return jnp.sin((v.conj() * (weights @ v)).sum().real) + (w**2).sum()


def test_the_gradient_at_clusters_and_at_a_cut():
    size, spectrum = 48, np.linspace(1, 3, 48)
    how = on_grid((1, 2), mesh=line(2, AUTO), fallback=False, return_status=True)

    @jax.jit
    @functools.partial(jax.grad, has_aux=True)
    def gradient(a):
        w, v, status = jaxmg.eigsh(a, 4, tol=1e-3, **how)
        return _projector_loss(w, v), status

    def in_lapack(a):
        return float(_projector_loss(*scipy.linalg.eigh(a, subset_by_index=(0, 3))))

    direction, step = hermitian(size, seed=5), 1e-6
    for values in (spectrum, spectrum[[0, 1, 1, 1, *range(4, size)]]):
        a = rotated(values, "float64")
        ends = [in_lapack(a + k * step * direction) for k in (-2, -1, 1, 2)]
        found, status = gradient(a)
        assert status == 0
        assert np.sum(found * direction) == pytest.approx(np.dot([1, -8, 8, -1], ends) / 12 / step)
    for gap in (0, 1e-12):
        found, status = gradient(
            rotated(np.r_[spectrum[:4], spectrum[3] + gap, spectrum[5:]], "f8")
        )
        assert status == Status.NO_DERIVATIVE
        assert np.isnan(found).all()


@pytest.mark.full
@pytest.mark.usefixtures("implicit_promotion")
def test_the_gradient_of_the_generalised_problem():
    size, dtype = 40, "complex128"
    a, b = hermitian(size, dtype) / 10, 37 * positive_definite(size, dtype, seed=1)

    def loss(w, v):
        return (jnp.abs(v) ** 2 * w * gaussian(v.shape)).sum()

    def ours(a, b):
        how = on_grid((2, 2), mesh=line(4, AUTO), fallback=False)
        return loss(*jaxmg.eigsh(a, 3, b=b, which="LA", **how))

    def in_jax(a, b):
        w, v = generalised_in_jax(hermitian_part(a), hermitian_part(b))
        return loss(w[-3:], v[:, -3:])

    gradient, expected = (jax.jit(jax.grad(f, (0, 1))) for f in (ours, in_jax))
    assert_close(gradient(a, b), expected(a, b))
    # With A and B scaled alike, w stays, and the loss is inverse to the scale.
    found = gradient(1e-150 * a, 1e-150 * b)
    assert_close([1e-300 * np.asarray(x) for x in found], list(expected(a, b)))


@pytest.mark.full
def test_the_dense_routine_takes_over_the_solve_of_a_gradient():
    a, weights = rotated(np.geomspace(1e-6, 1, 128), "float64"), hermitian(128)

    def loss(v):
        return (v * (weights @ v)).sum()

    how = on_grid((1, 2), mesh=line(2, AUTO))
    ours = jax.jit(jax.grad(lambda a: loss(jaxmg.eigsh(a, 2, **how)[1])))
    expected = jax.jit(jax.grad(lambda a: loss(jnp.linalg.eigh(a)[1][:, :2])))(a)
    assert np.abs(ours(a) - expected).max() < 1e-7 * np.abs(expected).max()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"k": 9}, ValueError, "k can be at most 8"),
        ({"k": -1}, ValueError, "k must be an integer of at least 0"),
        ({"k": 1.5}, TypeError, "k must be an integer"),
        ({"which": "LM"}, ValueError, "use svds"),
        ({"start": np.ones((2, 8))}, ValueError, r"shape of V, \(\.\.\., 8, 2\)"),
        ({"start": np.ones(8)}, ValueError, "shape of V"),
        ({"start": np.ones((8, 2), complex)}, TypeError, "start must be real"),
        *(({"tol": tol}, ValueError, "tol must be a positive") for tol in (0, -1e-3, np.nan)),
        ({"tol": "1e-3"}, TypeError, "tol must be a positive"),
    ],
)
def test_wrong_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        jaxmg.eigsh(np.eye(8), **{"k": 2, **arguments})


def test_no_pair_at_all():
    w, v, status = iterate(hermitian(8), 0, start=np.ones((8, 0)))
    assert (w.shape, v.shape, status) == ((0,), (8, 0), 0)
