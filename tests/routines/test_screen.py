"""The pass over the input, and the reuse of plans between eager calls."""

import functools

import jax
import numpy as np
import pytest
import scipy.linalg
from jax.sharding import PartitionSpec as P

import jaxmg
from jaxmg._checks.fingerprint import fingerprint
from jaxmg._checks.screen import screen_hermitian
from jaxmg._core.probes import probes
from support.devices import each_backend, each_portable_form, line, per_device, place
from support.distributed import block_of_rows
from support.matrices import TYPES, gaussian, hermitian, positive_definite, tridiagonal
from support.selection import full


@each_portable_form
@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.usefixtures("inside_a_routine")
def test_the_survey_follows_a_growing_scale(kernels, dtype):
    size, info = 303, np.finfo(dtype)
    grades = np.geomspace(info.tiny**0.4, info.max**0.4, size)
    a = (np.outer(grades, grades) * gaussian((size, size), dtype)).astype(dtype)
    found = per_device(lambda rows: fingerprint(block_of_rows(rows, a.shape)), 3, P("x"), P())(a)
    scaled, p = a * float(found.scale), np.asarray(probes(size))
    assert 1 <= max(np.abs(scaled.real).max(), np.abs(scaled.imag).max()) < 2
    expected = np.linalg.norm(scaled), p @ scaled.T, p @ scaled
    for actual, desired in zip((found.norm, *found[3:]), expected, strict=True):
        np.testing.assert_allclose(actual, desired, rtol=0, atol=20 * info.eps * expected[0])
    assert 0.7 < found.mean_sum / np.abs(scaled).sum(0).mean() < 1 + 20 * info.eps


def rounded(x, bits):
    fractions, exponents = np.frexp(np.ascontiguousarray(x).view(x.real.dtype))
    return np.ldexp(np.round(fractions * 2**bits) / 2**bits, exponents).view(x.dtype)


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
    a = positive_definite(100, dtype)
    w, v = np.linalg.eigh(a)
    coarse = (8, 11) if dtype == "float32" else (24,)  # bfloat16 and TF32, or float32
    for bits in (*coarse, np.finfo(dtype).nmant):
        a_v = rounded(a, bits) @ rounded(v, bits)
        assert statuses(rounded(v, bits).conj().T @ rounded(a_v, bits), backend) == {0}
    noise = np.tri(100, k=-1, dtype=dtype)
    assert statuses(np.diag(w) + np.finfo(dtype).eps / 16 * noise, backend) == {0}
    sparse = tridiagonal(np.full(100, 4), np.ones(99)).astype(dtype)
    assert statuses(sparse + (1e-5 if dtype == "float32" else 1e-6) * noise, backend) == {0}


ORDER = 402
each_screened_type = pytest.mark.parametrize("dtype", ["complex64", "complex128", full("float32")])


@functools.cache
def _screen():
    def screen(rows):
        a = block_of_rows(rows, (rows.shape[1],) * 2)
        return screen_hermitian(a, fingerprint(a))

    return per_device(screen, 3, P("x"), P())


def refused(matrices, dtype):
    return [name for name, a in matrices.items() if _screen()(a.astype(dtype)) != 0]


@each_screened_type
@pytest.mark.usefixtures("inside_a_routine")
def test_a_small_part_that_is_not_hermitian_is_refused(dtype):
    x, eye = gaussian((ORDER, ORDER), dtype), np.eye(ORDER)
    h = (x + x.conj().T) * 2 / np.linalg.norm(x + x.conj().T, 2)
    u, v = (x[:, k : k + 1] / np.linalg.norm(x[:, k]) for k in (0, 1))
    matrices = {
        "one entry": h + 0.07 * np.outer(eye[7], eye[300]),
        "rank two": h + 0.1 * u @ v.conj().T,
    }
    if x.dtype.kind == "c":
        damping, chain = np.diag(np.arange(ORDER) % 2), np.eye(ORDER, k=1) + np.eye(ORDER, k=-1)
        matrices |= {
            "damping": h.real - 0.005j * damping,
            "weak damping": h - 5e-5j * damping,
            "on one site": h - 0.001j * np.diag(eye[-1]),
            "with gain": chain - 0.001j * (2 * damping - eye),
            "beside a shift": h + 3 * eye - 0.005j * damping,
            "of a diagonal matrix": np.diag(np.arange(ORDER)) - 0.005j * damping,
            "with gain, alone": eye - 0.02j * np.diag(np.r_[1, -1, np.zeros(ORDER - 2)]),
            "beneath noise": rounded(h + 1e-4 * x, 8) - 0.005j * damping,
            "of rank twenty": h
            - 0.015j / np.vdot(x[:, 0], x[:, 0]) * x[:, :20] @ x[:, :20].conj().T,
        }
    if np.finfo(dtype).bits == 64:
        matrices["noise"] = h + 3e-6 * x
    assert refused(matrices, dtype) == list(matrices)


@each_screened_type
@pytest.mark.usefixtures("inside_a_routine")
def test_the_noise_of_products_and_inverses_passes(dtype):
    is_wide = np.finfo(dtype).bits == 64
    x, eye = gaussian((ORDER, ORDER), dtype), np.eye(ORDER, dtype=dtype)
    q, w = np.linalg.qr(x)[0], x[0].real
    factors = {
        "dense": q,
        "graded": x * np.geomspace(1, 1e-30, ORDER, dtype=w.dtype)[:, None] ** 0.5,
        "banded": np.triu(np.tril(x, 1), -1),
        "of rank two": x * (np.arange(ORDER) < 2),
        "diagonal": np.diag(x[1]),
        "nearly diagonal": np.diag(x[1] / abs(x[1])) + 1e-4 * x,
    }
    matrices = {}
    for bits in (24,) if is_wide else (8, 11):
        for name, y in factors.items():
            matrices[name, bits] = rounded(y * w, bits) @ rounded(y, bits).conj().T
        matrices["an update", bits] = eye + matrices["of rank two", bits] / ORDER
        matrices["rounded at the end", bits] = rounded((q * w) @ q.conj().T, bits)
    least = 1e-10 if is_wide else 1e-4
    for spectrum in (np.geomspace(least, 1, ORDER), np.r_[least, np.ones(ORDER - 1)]):
        a = ((q * spectrum) @ q.conj().T).astype(dtype)
        matrices["inverse", spectrum[1]] = scipy.linalg.solve(
            (a + a.conj().T) / 2, eye, assume_a="gen"
        )
    assert refused(matrices, dtype) == []


def test_a_32_bit_matrix_keeps_its_allowance_beside_a_64_bit_b():
    a = positive_definite(20) * (1 + 1e-3 * gaussian((20, 20)))
    narrow = a.astype("float32")
    assert jaxmg.potrs(narrow, a[0], return_status=True)[1] == 0
    assert jaxmg.potrs(a, narrow[0], return_status=True)[1] == jaxmg.Status.NOT_HERMITIAN


@pytest.mark.full
def test_a_32_bit_factor_excuses_no_more_asymmetry():
    a, how = positive_definite(20), {"factor_dtype": "float32", "return_status": True}
    assert jaxmg.potrs(a, a[0], **how)[1] == 0
    noisy = a * (1 + 1e-3 * gaussian(a.shape))
    assert jaxmg.potrs(noisy, a[0], **how)[1] == jaxmg.Status.NOT_HERMITIAN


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
