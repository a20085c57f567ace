"""Factors as plain arrays, and the methods that give matrices or products."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from jax.sharding import PartitionSpec as P

import jaxmg
from jaxmg import CholeskyFactor, LUFactor, Status
from support import ratios
from support.devices import AUTO, line, on_grid
from support.matrices import (
    gaussian,
    general,
    general_systems,
    positive_definite,
    positive_definite_systems,
)
from support.twins import assert_close, assert_same_derivatives

slow = pytest.mark.slow
placements = pytest.mark.parametrize(
    "how",
    [
        {"backend": "local"},
        {"backend": "xla", "mesh": line(4), "T_A": 3, "grid": (2, 2)},
        pytest.param(
            {"backend": "cusolvermg", "mesh": line(3), "in_specs": P(None, "x")}, marks=slow
        ),
    ],
    ids=lambda how: how["backend"],
)


@pytest.mark.every_value
@placements
def test_from_lower(how, subtests):
    for name, a in positive_definite_systems(25, "complex64").items():
        with subtests.test(name):
            lower = np.linalg.cholesky(a.astype("complex128")).astype(a.dtype)
            factor = CholeskyFactor.from_lower(np.where(np.tri(25), lower, np.nan), **how)
            b = a @ gaussian((25,), a.dtype) / 8
            ratios.assert_solution(a, np.asarray(factor.solve(b)), b)
            np.testing.assert_allclose(factor.lower(), lower, atol=1e-7 * abs(lower).max())
    lower[4, 4] *= -1
    assert CholeskyFactor.from_lower(lower, **how).status == 5


@pytest.mark.one_case
@slow
@placements
def test_from_and_to_scipys_lu(how, subtests):
    for name, a in general_systems(25, "complex128").items():
        with subtests.test(name):
            factor, b = LUFactor.from_packed(*scipy.linalg.lu_factor(a), **how), a[:, 0]
            ratios.assert_solution(a.T, np.asarray(factor.solve(b, "T")), b)
    a = gaussian((25, 25), "complex128")
    factor = jaxmg.getrf(a, **how)
    assert_close(factor.packed(), scipy.linalg.lu_factor(a))
    assert ratios.inverse(a, np.asarray(factor.inverse())) < ratios.SOLVE_LIMIT
    assert LUFactor.from_packed(a, np.arange(1, 26), **how).status == Status.VERIFICATION_FAILED


def test_a_singular_matrix_has_whole_factors():
    a = gaussian((12, 12)) * (np.arange(12) != 2)
    lu, pivots, status = jaxmg.getrf(a, **on_grid((1, 3), T_A=2)).packed(return_status=True)
    assert status == 3
    assert_close((lu, pivots), jax.scipy.linalg.lu_factor(a))


def test_shuffled_columns_need_a_third_array():
    a, b = 2 * np.eye(70) - np.tri(70), gaussian((70,))
    a[:, -1] = 1
    factor = jaxmg.getrf(a)
    lu, _, status = factor.packed(return_status=True)
    assert status == Status.COLUMNS_SHUFFLED
    assert np.isnan(lu).all()
    lu, pivots, columns = factor.packed(with_columns=True)
    ratios.assert_solution(a, LUFactor.from_packed(lu, pivots, columns=columns).solve(b), b)


@pytest.mark.full
def test_a_factor_saved_with_orbax_on_four_devices_solves_on_three(tmp_path):
    import orbax.checkpoint as ocp

    a, b, how = positive_definite(24), gaussian((24,)), {"T_A": 2, "backend": "xla"}
    saved = {"l": jaxmg.potrf(a, mesh=line(4), **how).lower()}
    saved["lu"], saved["pivots"] = jaxmg.getrf(a, mesh=line(4), **how).packed()
    rows = jax.NamedSharding(line(3), P("x"))
    like = {
        name: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=rows) for name, x in saved.items()
    }
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "factors", saved)
        checkpointer.wait_until_finished()
        found = checkpointer.restore(tmp_path / "factors", like)
    for factor in (
        CholeskyFactor.from_lower(found["l"], **how),
        LUFactor.from_packed(found["lu"], found["pivots"], **how),
    ):
        x = factor.solve(b)
        assert len(x.devices()) == 3
        ratios.assert_solution(a, x, b)


@pytest.mark.full
@pytest.mark.parametrize("backend", ["cusolvermg", "local"])
@pytest.mark.parametrize("kind", ["cholesky", "lu"])
def test_derivatives(backend, kind):
    how = {"T_A": 2, "mesh": line(3, AUTO), "in_specs": P(None, "x"), "backend": backend}
    pivots = np.array([3, 1, 6, 4, 4, 6, 6], "int32")

    def of_cholesky(a, b):
        factor = jaxmg.potrf(a, **how)
        again = CholeskyFactor.from_lower(a.real.astype(a.dtype), **how)
        return factor.multiply(b), factor.multiply(b[:, 0], adjoint=True), again.solve(b)

    def cholesky_in_jax(a, b):
        lower, real = jnp.linalg.cholesky(a), a.real.astype(a.dtype)
        return lower @ b, lower.conj().T @ b[:, 0], jax.scipy.linalg.cho_solve((real, True), b)

    def of_lu(a, b):
        factor = jaxmg.getrf(a, **how)
        return factor.inverse(), factor.packed()[0], LUFactor.from_packed(a, pivots, **how).solve(b)

    def lu_in_jax(a, b):
        linalg = jax.scipy.linalg
        return linalg.inv(a), linalg.lu_factor(a)[0], linalg.lu_solve((a, pivots), b)

    pair, make = (
        ((of_lu, lu_in_jax), general)
        if kind == "lu"
        else ((of_cholesky, cholesky_in_jax), positive_definite)
    )
    assert_same_derivatives(*pair, make(7, "complex128"), gaussian((7, 2), "complex128"))


def test_an_empty_factor_and_misuse():
    empty = np.ones((0, 0))
    assert CholeskyFactor.from_lower(empty).multiply(np.ones(0)).shape == (0,)
    factor = LUFactor.from_packed(*jaxmg.getrf(empty).packed())
    assert (factor.inverse().shape, factor.rcond()) == ((0, 0), 1)
    with pytest.raises(ValueError, match=r"pivots must be integers of shape \(..., 3\)"):
        LUFactor.from_packed(np.eye(3), np.ones(3))


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_a_factor_whose_matrix_lies_beyond_the_range(scale):
    a, x = positive_definite(6), gaussian((6,))
    factor = CholeskyFactor.from_lower(np.float32(scale * np.linalg.cholesky(a)))
    assert 0.9 < float(factor.rcond()) * np.linalg.cond(a, 1) < 4
    found = factor.solve(np.float32(scale * a @ x))
    np.testing.assert_allclose(np.float64(found) * scale, x, atol=1e-3)
    further = np.float32(scale**1.4 * np.linalg.cholesky(a))
    assert CholeskyFactor.from_lower(further).status == Status.VERIFICATION_FAILED
