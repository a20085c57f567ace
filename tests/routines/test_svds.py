"""A few singular triplets, by iteration. Its guard and its starts are tested with `eigsh`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmg
from jaxmg import Status
from jaxmg._algorithms.subspace import iteration
from support import ratios
from support.devices import AUTO, line, on_grid, release_programs
from support.matrices import gaussian, rectangles, with_singular_values
from support.selection import full
from support.twins import assert_close

WIDE, RANK = (100, 130), 7


def iterate(a, k=RANK, grid=(2, 1), fallback=False, **options):
    how = on_grid(grid, fallback=fallback, return_status=True, **options)
    return jax.device_get(jaxmg.svds(a, k, **how))


def from_start(a, start=None, tol=None):
    """One program serves every test of a wide matrix."""
    start = np.zeros((WIDE[1], RANK), "complex128") if start is None else start
    return iterate(a.astype("complex128"), start=start, tol=tol)


@pytest.mark.parametrize(
    ("dtype", "shape", "k", "grid", "fallback"),
    [
        ("float32", (150, 100), 10, (2, 2), False),
        full("float64", (130, 130), 1, (3, 1), True),
        *(
            full(dtype, shape, k, (2, 1), fallback)
            for dtype in ("float32", "float64", "complex64", "complex128")
            for shape, k, fallback in [
                ((200, 260), 7, True),
                ((300, 100), 1, False),
                ((39, 20), 2, True),
            ]
        ),
    ],
)
def test_families(dtype, shape, k, grid, fallback, subtests):
    for name, a in rectangles(shape, dtype).items():
        with subtests.test(name):
            ratios.assert_largest_triplets(a, *iterate(a, k, grid, fallback)[:3])


def test_wide_families(subtests):
    for name, a in rectangles(WIDE, "complex128").items():
        with subtests.test(name):
            ratios.assert_largest_triplets(a, *from_start(a)[:3])


def test_values_whose_squares_would_be_lost():
    graded = np.r_[np.geomspace(1, 1e-12, RANK), np.full(93, 1e-14)]
    for values in (graded, np.r_[1, np.linspace(1e-10, 0, 99)]):
        s = from_start(with_singular_values(WIDE, values, "complex128"))[1]
        np.testing.assert_allclose(s, values[:RANK], rtol=1e-14, atol=1e-15)


def test_a_start_changes_only_the_time(subtests):
    a = with_singular_values(WIDE, 0.95 ** np.arange(100), "complex128")
    v, cold = np.linalg.svd(a)[2].conj().T, from_start(a)
    for name, start in {
        "exact, with other phases": 1j * v[:, :RANK],
        "all but the largest": v[:, 1 : RANK + 1],
        "in the null space": v[:, -RANK:],
        "NaN": np.full_like(v[:, :RANK], np.nan),
    }.items():
        with subtests.test(name):
            assert_close(from_start(a, start), cold)


def test_the_tolerance_bounds_the_residuals():
    a = gaussian(WIDE, "complex128")
    u, s, vh, _ = from_start(a, tol=1e-4)
    residuals = a @ vh.conj().T - u * s, a.conj().T @ u - vh.conj().T * s
    assert 1e-10 < max(np.linalg.norm(r, axis=0).max() for r in residuals) / s[0] <= 1e-4


def test_bad_matrices_get_a_status():
    for entry, expected in [(np.inf, Status.NON_FINITE), (1e307, Status.VERIFICATION_FAILED)]:
        *results, status = from_start(np.full(WIDE, entry))
        assert status == expected
        assert all(np.isnan(result).all() for result in results)


@pytest.mark.slow
def test_a_wrong_iteration_is_caught(monkeypatch):
    def with_a_wrong_sign(operator, *arguments):
        found = iteration.lowest_pairs(operator, *arguments)
        return found._replace(ritz=found.ritz._replace(vectors=-found.ritz.vectors))

    monkeypatch.setattr("jaxmg._drivers.partial.triplets.lowest_pairs", with_a_wrong_sign)
    status = iterate(gaussian((40, 33)), 1)[-1]
    release_programs()
    assert status == Status.VERIFICATION_FAILED


@pytest.mark.full
def test_a_million_rows_with_a_large_mean():
    a = (1000 + gaussian((10**6, 32))).astype("float32")
    u, s, _, status = iterate(a, 1)
    assert status == 0
    assert s[0] == pytest.approx(np.linalg.norm(a.astype("float64"), 2), rel=2e-6)
    assert np.linalg.norm(u.astype("float64")) == pytest.approx(1, rel=2e-6)


SHAPE, KEPT = (40, 50), 4
WEIGHTS, DIRECTION = (gaussian(SHAPE, "complex128", seed) for seed in (7, 5))
DECAYING, WHOLE = 0.8 ** np.arange(40), np.ones((KEPT, KEPT))
WITH_A_TRIPLET = DECAYING[[0, 1, 1, 1, *range(4, 40)]]


def _loss(truncated):
    return jnp.sin((WEIGHTS * truncated).sum().real)


@jax.jit
@functools.partial(jax.grad, has_aux=True)
def _gradient(a, mask):
    how = on_grid((2, 1), mesh=line(2, AUTO), fallback=False, return_status=True)
    u, s, vh, status = jaxmg.svds(a, KEPT, diagonal=False, **how)
    return _loss(u @ (s * mask) @ vh), status


@pytest.mark.usefixtures("implicit_promotion")
@pytest.mark.parametrize(
    ("values", "mask", "step", "error"),
    [
        pytest.param(DECAYING, WHOLE, 1e-6, 1e-6, id="distinct"),
        pytest.param(WITH_A_TRIPLET, WHOLE, 1e-6, 1e-6, id="a whole triplet"),
        pytest.param(DECAYING, np.diag([1.0, 2, 3, 4]), 1e-6, 1e-6, id="a loss of the bases"),
        pytest.param(1e-3 ** np.arange(40), WHOLE, 1e-11, 1e-3, id="down to 1e-9"),
    ],
)
def test_the_gradient_of_a_truncation(values, mask, step, error):
    def in_lapack(a):
        u, s, vh = np.linalg.svd(a, full_matrices=False)
        return float(_loss(u[:, :KEPT] @ (np.diag(s[:KEPT]) * mask) @ vh[:KEPT]))

    a = with_singular_values(SHAPE, values, "complex128")
    ends = [in_lapack(a + k * step * DIRECTION) for k in (-2, -1, 1, 2)]
    found, status = _gradient(a, mask)
    assert status == 0
    expected = np.dot([1, -8, 8, -1], ends) / (12 * step)
    assert np.sum(found * DIRECTION).real == pytest.approx(expected, rel=error)


@pytest.mark.usefixtures("implicit_promotion")
@pytest.mark.parametrize(
    ("values", "mask", "expected"),
    [
        pytest.param(
            DECAYING[[0, 1, 2, 2, 2, *range(5, 40)]], WHOLE, Status.NO_DERIVATIVE, id="cut"
        ),
        pytest.param(WITH_A_TRIPLET, np.eye(KEPT), 0, id="a loss of a triplet's basis"),
    ],
)
def test_a_gradient_that_is_not_determined(values, mask, expected):
    found, status = _gradient(with_singular_values(SHAPE, values, "complex128"), mask)
    assert status == expected
    assert np.isnan(found).all()


def test_wrong_arguments():
    a = np.ones((8, 5))
    with pytest.raises(ValueError, match="k can be at most 5"):
        jaxmg.svds(a, 6)
    with pytest.raises(ValueError, match=r"shape of V, \(\.\.\., 5, 2\)"):
        jaxmg.svds(a, 2, start=np.ones((2, 5)))
    with pytest.raises(ValueError, match="tol must be a positive"):
        jaxmg.svds(a, 2, tol=0.0)


def test_no_triplet_at_all():
    u, s, vh, status = iterate(np.ones((8, 6)), 0)
    assert (u.shape, s.shape, vh.shape, status) == ((8, 0), (0,), (0, 6), 0)
