"""A 64-bit system with a 32-bit factor."""

import functools

import jax
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import jaxmg
from support import ratios
from support.devices import AUTO, each_backend, line
from support.matrices import gaussian, general_systems, positive_definite, positive_definite_systems
from support.twins import assert_same_derivatives

MIXED = {"factor_dtype": "float32"}


def finished_lu_bars(capsys):
    return sum("LU: 100%" in bar for bar in capsys.readouterr().err.split("\n"))


@pytest.mark.every_value
@each_backend
@pytest.mark.parametrize(
    ("solve", "families", "dtype", "spec"),
    [
        (jaxmg.potrs, positive_definite_systems, "float64", P("x")),
        (jaxmg.gesv, general_systems, "complex128", P(None, "x")),
    ],
    ids=["potrs", "gesv"],
)
def test_families(backend, kernels, solve, families, dtype, spec, subtests):
    grades = np.geomspace(1e-50, 1e50, 39)
    systems = families(39, dtype) | {
        "condition 1e12": positive_definite(39, dtype, 1e12),
        "beyond float32": positive_definite(39, dtype) * np.outer(grades, grades),
    }
    for name, a in systems.items():
        with subtests.test(name):
            b = a @ gaussian((39, 3), dtype) * [1 / 8, 0, 1e-9]
            x = np.asarray(solve(a, b, 4, line(3), spec, backend=backend, **MIXED))
            assert ratios.solution(a, x, b) < 1


@pytest.mark.slow
def test_64_bits_are_used_only_where_refinement_fails(capsys):
    def factorisations(a):
        with jaxmg.progress():
            _, rcond = jaxmg.gesv(a, a[0], 4, line(2), backend="xla", return_rcond=True, **MIXED)
        assert 0.9 < float(rcond) * np.linalg.cond(a / a.max(), 1) < 4
        return finished_lu_bars(capsys)

    easy, hard = positive_definite(20, condition=1e4), positive_definite(20, condition=1e12)
    assert [factorisations(a) for a in (easy, easy * 1e200, easy * 1e-200, hard)] == [1, 1, 1, 2]


@pytest.mark.slow
def test_refinement_ends_in_all_of_many_rows(capsys):
    """Among so many, some row's terms nearly cancel in every probe."""
    a, b = gaussian((1024, 1024)), gaussian((1024, 64))
    with jaxmg.progress():
        x = np.asarray(jaxmg.gesv(a, b, mesh=line(2), backend="xla", **MIXED))
    assert ratios.solution(a, x, b) < 1
    assert finished_lu_bars(capsys) == 1


@pytest.mark.parametrize("solve", [jaxmg.potrs, jaxmg.gesv], ids=["potrs", "gesv"])
def test_one_huge_entry_does_not_end_the_refinement(solve):
    a, b = positive_definite(16, condition=1e4), gaussian((16,))
    a[0, 0] = 1e10  # a boundary condition, as a penalty
    np.testing.assert_allclose(solve(a, b, **MIXED), np.linalg.solve(a, b), rtol=1e-9)


def test_failures_have_the_status_of_a_64_bit_solve():
    a = np.stack([np.eye(4), np.diag([1, 1, -1, 1]), np.tri(4), np.eye(4) * np.nan])
    x, status = jaxmg.potrs(a, np.ones(4), return_status=True, **MIXED)
    assert status.tolist() == [0, 3, -2, -1]
    np.testing.assert_array_equal(x, np.ones((4, 4)) * [[1], [np.nan], [np.nan], [np.nan]])


@pytest.mark.full
def test_derivatives_inside_shard_map():
    def solve(a, b, **how):
        call = functools.partial(jaxmg.potrs, in_specs=P("x"), backend="cusolvermg", **how)
        return jax.shard_map(call, mesh=line(2, AUTO), in_specs=(P("x"), P()), out_specs=P())(a, b)

    a, b = positive_definite(8), gaussian((8,))
    ratios.assert_solution(a, jax.jit(functools.partial(solve, **MIXED))(a, b), b)
    assert_same_derivatives(functools.partial(solve, **MIXED), solve, a, b)


def test_types():
    a = np.eye(2, dtype="float32")
    assert jaxmg.gesv(a, a, **MIXED).dtype == "float32"
    for factor_dtype, message in (("bfloat16", "must be 'float32'"), ("float64", "has 32 bits")):
        with pytest.raises(ValueError, match=message):
            jaxmg.gesv(a, a, factor_dtype=factor_dtype)
