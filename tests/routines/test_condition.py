"""Estimates of the condition number."""

import jax
import numpy as np
import pytest
import scipy.linalg
from jax.sharding import PartitionSpec as P

import jaxmg
from support.devices import each_backend, line
from support.matrices import gaussian, general_systems, positive_definite, positive_definite_systems


def assert_estimates(a, rcond):
    scaled = a.astype("complex128") / abs(a).max()
    assert rcond.dtype == np.finfo(a.dtype).dtype
    assert 0.7 < float(rcond) * np.linalg.cond(scaled, 1).real < 4


@pytest.mark.every_pair
@each_backend
@pytest.mark.parametrize(
    "spec", [P("x"), pytest.param(P(None, "x"), marks=pytest.mark.slow)], ids=str
)
@pytest.mark.parametrize(
    ("solve", "families", "dtype"),
    [
        (jaxmg.potrs, positive_definite_systems, "complex128"),
        (jaxmg.gesv, general_systems, "float32"),
    ],
    ids=["potrs", "gesv"],
)
def test_families(backend, kernels, spec, solve, families, dtype, subtests):
    how = {"return_rcond": True, "return_status": True, "backend": backend}
    for name, a in families(100, dtype).items():
        with subtests.test(name):
            _, rcond, status = solve(a, a[0], 7, line(3), spec, **how)
            assert status == 0
            assert_estimates(a, rcond)


def test_factors_and_their_plain_forms():
    a = positive_definite(300, condition=1e6)
    arrow = np.eye(300)
    arrow[:, 0] = 1
    factor = jaxmg.potrf(a)
    for each in (factor, jaxmg.CholeskyFactor.from_lower(factor.lower())):
        assert_estimates(a, each.rcond())
    for a in (arrow, arrow.T, gaussian((300, 300))):
        assert_estimates(a, jaxmg.getrf(a).rcond())
        assert_estimates(a, jaxmg.LUFactor.from_packed(*scipy.linalg.lu_factor(a)).rcond())


def test_a_nearly_singular_system_keeps_its_status_and_shows_in_rcond():
    a = np.arange(1.0, 10).reshape(3, 3) / 10
    _, rcond, status = jaxmg.gesv(a, np.eye(3)[0], return_rcond=True, return_status=True)
    assert status == 0
    assert rcond < 1e-15


def test_the_order_of_results_and_failures():
    how = {"return_logdet": True, "return_rcond": True, "return_status": True}
    _, logdet, rcond, status = jaxmg.potrs(
        np.stack([np.diag([1, np.e]), -np.eye(2)]), np.ones(2), **how
    )
    np.testing.assert_allclose([logdet, rcond, status], [[1, np.nan], [1 / np.e, np.nan], [0, 1]])
    failed = jaxmg.getrf(np.stack([np.zeros((2, 2)), np.full((2, 2), np.nan)]))
    np.testing.assert_array_equal(failed.rcond(), [0, np.nan])


def test_it_leaves_the_derivative_of_x_alone():
    a = positive_definite(5)
    gradient = jax.grad(
        lambda a: sum(x.sum() for x in jaxmg.gesv(a, np.ones(5), return_rcond=True))
    )
    np.testing.assert_allclose(gradient(a), jax.grad(lambda a: jaxmg.gesv(a, np.ones(5)).sum())(a))
