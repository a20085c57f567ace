"""The pass over the input, and the reuse of plans between eager calls."""

import jax
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import jaxmg
from jaxmg._core.probes import probes
from jaxmg._routines.screen import survey
from support.devices import each_backend, each_portable_form, line, per_device, place
from support.matrices import TYPES, gaussian, hermitian, positive_definite, tridiagonal


@each_portable_form
@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.usefixtures("inside_a_routine")
def test_the_survey_follows_a_growing_scale(kernels, dtype):
    size, info = 303, np.finfo(dtype)
    grades = np.geomspace(info.tiny**0.4, info.max**0.4, size)
    a = (np.outer(grades, grades) * gaussian((size, size), dtype)).astype(dtype)
    found = per_device(lambda rows: survey(rows, ("x",)), 3, P("x"), P())(a)
    scaled, p = a * float(found.scale), np.asarray(probes(size))
    assert 1 <= max(np.abs(scaled.real).max(), np.abs(scaled.imag).max()) < 2
    expected = np.linalg.norm(scaled), p @ scaled.T, p @ scaled
    for actual, desired in zip((found.norm, *found[3:]), expected, strict=True):
        np.testing.assert_allclose(actual, desired, rtol=0, atol=20 * info.eps * expected[0])
    assert 0.7 < found.mean_sum / np.abs(scaled).sum(0).mean() < 1 + 20 * info.eps


def statuses(a, backend):
    how = {"T_A": 7, "mesh": line(3), "backend": backend}
    return {int(jaxmg.syevd(a, return_status=True, **how)[-1]), int(jaxmg.potrf(a, **how).status)}


@pytest.mark.every_value
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@each_backend
def test_a_large_diagonal_does_not_hide_a_missing_triangle(backend, kernels, dtype):
    size, huge = 100, 1e-3 / np.finfo(dtype).eps
    corner = np.diag(np.r_[1000.0, np.full(size - 1, 2)])
    corner[-2, -1] = corner[-1, -2] = 1
    chains = [tridiagonal(np.full(size, shift), np.ones(size - 1)) for shift in (200, huge)]
    dense = hermitian(size, dtype) + 1e4 * np.eye(size)
    by_blocks = dense * np.kron(np.tri(4), np.ones((25, 25)))
    penalised = [
        a + np.diag(penalty * np.eye(size)[0])
        for a in (corner, dense - 9970 * np.eye(size))
        for penalty in (1e6, 1e30)
    ]
    whole = corner, *chains, dense, *penalised
    halves = [half(a) for a in whole for half in (np.tril, np.triu)]
    for a in (*halves, by_blocks):
        assert statuses(a.astype(dtype), backend) == {jaxmg.Status.NOT_HERMITIAN}


@pytest.mark.every_value
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@each_backend
def test_a_nearly_diagonal_product_passes_with_its_noise(backend, kernels, dtype):
    def rounded(x, bits):
        fractions, exponents = np.frexp(x.copy().view(x.real.dtype))
        return np.ldexp(np.round(fractions * 2**bits) / 2**bits, exponents).view(x.dtype)

    a = positive_definite(100, dtype)
    w, v = np.linalg.eigh(a)
    for bits in (8, 11, np.finfo(dtype).nmant):  # bfloat16, TF32 and the type's own
        a_v = rounded(a, bits) @ rounded(v, bits)
        assert statuses(rounded(v, bits).conj().T @ rounded(a_v, bits), backend) == {0}
    noise = np.tri(100, k=-1, dtype=dtype)
    assert statuses(np.diag(w) + np.finfo(dtype).eps / 16 * noise, backend) == {0}
    sparse = tridiagonal(np.full(100, 4), np.ones(99)).astype(dtype)
    assert statuses(sparse + 1e-5 * noise, backend) == {0}


@pytest.mark.parametrize("solve", [jaxmg.potrs, jaxmg.gesv])
def test_a_repeated_eager_call_traces_nothing_and_follows_its_arguments(solve):
    a, b = place(positive_definite(8), line(2), P("x")), np.ones(8)
    x = solve(a, b)
    with jax.no_tracing():
        np.testing.assert_array_equal(solve(a, 2 * b), 2 * np.asarray(x))
    assert len(solve(place(a, line(4), P("x")), b).devices()) == 4
    with jax.enable_x64(False):
        assert solve(np.eye(8), b).dtype == "float32"
    assert solve(np.eye(8), b).dtype == "float64"
    solve(a, b, 2)
    with pytest.raises(TypeError, match="T_A"):
        solve(a, b, 2.0)
