"""Triangular systems."""

import jax
import numpy as np
import pytest
from jax.scipy.linalg import solve_triangular
from jax.sharding import PartitionSpec as P

import jaxmg
from support import ratios
from support.devices import in_each_form, line, on_grid
from support.matrices import gaussian, positive_definite_systems
from support.twins import assert_close, assert_same_derivatives

SIZE = 50
OPS = {"N": lambda x: x, "T": lambda x: x.T, "C": lambda x: x.conj().T}


def dense(dtype, size=SIZE):
    """Both of its triangles are well conditioned, also with ones on the diagonal."""
    return (gaussian((size, size), dtype) / size + 2 * np.eye(size)).astype(dtype)


@in_each_form(
    ("shape", "spec", "lower", "trans", "unit", "count", "dtype"),
    ((2, 3), P("x"), True, "N", False, 70, "complex128"),
    ((1, 4), P("x"), False, "T", True, 3, "complex64"),
    ((4, 1), P(None, "x"), False, "C", False, 70, "complex128"),
    ((2, 2), P("x"), False, "N", True, 3, "float32"),
    ((4, 2), P(None, "x"), True, "T", False, 3, "float64"),
)
def test_it_reads_one_triangle(kernels, shape, spec, lower, trans, unit, count, dtype):
    is_read = np.tri(SIZE, k=-unit, dtype=bool)
    is_read, b = is_read if lower else is_read.T, gaussian((SIZE, count), dtype)
    t = np.where(is_read, dense(dtype), np.eye(SIZE, dtype=dtype))
    how = on_grid(shape, T_A=3, in_specs=spec, lower=lower, trans=trans, unit_diagonal=unit)
    ratios.assert_solution(OPS[trans](t), jaxmg.trsm(np.where(is_read, t, np.nan), b, **how), b)


@pytest.mark.full
@pytest.mark.every_pair
@pytest.mark.parametrize("backend", ["xla", "local"])
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_conditions_and_scales(backend, dtype, subtests):
    info = np.finfo(dtype)
    families = {name: np.tril(a) for name, a in positive_definite_systems(SIZE, dtype).items()}
    for scale in (info.tiny * 8, info.max / 8):
        families[f"times {scale}"] = np.tril(dense(dtype)) * scale
    for name, t in families.items():
        with subtests.test(name):
            b = t @ (gaussian((SIZE, 2), dtype) / 2)
            ratios.assert_solution(t, jaxmg.trsm(t, b, 4, line(3), backend=backend), b)


@pytest.mark.parametrize("backend", ["xla", "local"])
def test_failures_give_nan_and_a_status(backend):
    for entries, value, expected in [(([7, 30], [7, 30]), 0, 8), ((9, 2), np.inf, -1)]:
        t = dense("float32")
        t[entries] = value
        b = np.ones((SIZE, 2), "float32")
        x, status = jaxmg.trsm(t, b, 4, line(3), return_status=True, backend=backend)
        assert status == expected
        assert np.isnan(x).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spec", "options"),
    [
        (P("x"), {"lower": True, "trans": "C"}),
        (P(None, "x"), {"lower": False, "trans": "T", "unit_diagonal": True}),
    ],
)
def test_derivatives(spec, options):
    how = on_grid((2, 2), T_A=2, in_specs=spec)
    assert_same_derivatives(
        lambda t, b: jaxmg.trsm(t, b, **how, **options),
        lambda t, b: solve_triangular(t, b, **options),
        dense("complex128", 13),
        gaussian((13, 2), "complex128"),
    )


def test_a_batch_and_an_empty_system():
    t, b = np.tril(np.stack([dense("float64"), dense("float64").T])), gaussian((SIZE, 2))
    assert_close(jax.jit(jaxmg.trsm)(t, b), np.linalg.solve(t, b))
    assert jaxmg.trsm(np.ones((0, 0)), np.ones(0), mesh=line(2)).shape == (0,)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"t": np.ones((3, 4))}, "t must be a square matrix"),
        ({"b": np.ones(4)}, r"b must have shape \(3,\)"),
        ({"trans": "H"}, "trans must be 'N', 'T' or 'C'"),
        ({"backend": "cusolvermg"}, "no such routine"),
    ],
)
def test_misuse(arguments, message):
    with pytest.raises(ValueError, match=message):
        jaxmg.trsm(**{"t": np.eye(3), "b": np.ones(3), "mesh": line(2), **arguments})
