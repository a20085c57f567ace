"""The generalised eigenproblem."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from jax.sharding import PartitionSpec as P

import jaxmg
from cusolvermg import double
from jaxmg._algorithms.eigh import to_standard
from support import ratios
from support.adverse import nearly_constant
from support.devices import AUTO, each_backend, in_each_form, line, on_grid, place
from support.matrices import eigenproblems, gaussian, hermitian, positive_definite, rotated, unitary
from support.selection import full
from support.twins import assert_close, assert_same_derivatives, generalised_in_jax, hermitian_part

slow = pytest.mark.slow
LIBRARY = {"T_A": 4, "mesh": line(3, AUTO), "backend": "cusolvermg"}


@pytest.mark.every_value
@each_backend
@pytest.mark.parametrize(
    ("dtype", "spec"),
    [
        ("float32", P(None, "x")),
        ("complex128", P("x")),
        pytest.param("float64", P("x"), marks=slow),
        full("complex64", P(None, "x")),
    ],
)
def test_families(backend, kernels, dtype, spec, subtests):
    b, info = positive_definite(39, dtype, 4), np.finfo(dtype)
    pencils = {name: (a, b) for name, a in eigenproblems(39, dtype).items()}
    for scale in (info.tiny / info.eps, info.max / 1000):
        pencils[f"both times {scale}"] = hermitian(39, dtype) * scale, b * scale
        pencils[f"b times {scale}"] = hermitian(39, dtype), b * scale
    for name, (a, b) in pencils.items():
        with subtests.test(name):
            ratios.assert_some_eigenpairs(
                a, *jaxmg.sygvd(a, b, 4, line(3), spec, backend=backend), b=b
            )


@pytest.mark.full
@in_each_form(
    ("shape", "size", "tile"),
    ((2, 3), 50, 3),
    ((1, 1), 39, 16),
    outside_ci=[((4, 1), 39, 7), ((2, 2), 3, 1)],
    gpu_forms=[],  # it has no kernel beyond those of Cholesky and the eigensolver
)
def test_a_subset_on_a_grid(kernels, shape, size, tile):
    a, b = hermitian(size, "complex128"), positive_definite(size, "complex128")
    w, v = jaxmg.sygvd(a, b, **on_grid(shape, T_A=tile), subset_by_index=(1, size // 2 + 2))
    ratios.assert_some_eigenpairs(a, w, v, 1, b)


@pytest.mark.one_case
@pytest.mark.parametrize("cutoff", [None, 1e-9])
@pytest.mark.parametrize("size", [0, 1, pytest.param(2, marks=slow)])
def test_tiny_orders(size, cutoff):
    a, b = hermitian(size), 3 * np.eye(size)
    w, v = jaxmg.sygvd(a, b, mesh=line(4), backend="xla", cutoff=cutoff)
    np.testing.assert_allclose(3 * np.asarray(v) @ np.asarray(v).T, np.eye(size), atol=1e-14)
    np.testing.assert_allclose(w, np.linalg.eigvalsh(a) / 3, atol=1e-14)


@pytest.mark.one_case
@pytest.mark.parametrize("backend", ["xla", "cusolvermg", "local"])
def test_what_lapack_answers_is_not_refused(backend, subtests):
    how = {"T_A": 4, "mesh": line(3), "in_specs": P(None, "x"), "backend": backend}
    grades, a = np.geomspace(1e-8, 1, 39), hermitian(39, "float32")
    metrics = {
        "condition 1e6": positive_definite(39, "float32", 1e6),
        "graded": (np.outer(grades, grades) * positive_definite(39)).astype("float32"),
        **nearly_constant(39, "float32"),
    }
    for name, b in metrics.items():
        for matrix in (a, b, b @ a @ b):
            with subtests.test(name):
                w, expected = jaxmg.sygvd(matrix, b, **how)[0], scipy.linalg.eigvalsh(matrix, b)
                assert np.abs(np.asarray(w) - expected).max() < 0.2 * np.abs(expected).max()


@pytest.mark.full
def test_a_factor_is_reused_or_else_multiplied_out():
    a, b = hermitian(39, "complex128"), positive_definite(39)
    factor = jaxmg.potrf(b, **LIBRARY)
    solve = jax.jit(lambda a, factor: jaxmg.sygvd(a, factor, backend="cusolvermg"))
    assert "potrf" not in solve.lower(a, factor).as_text()
    ratios.assert_some_eigenpairs(a, *solve(a, factor), b=b)
    for how in ({"backend": "local"}, {"backend": "cusolvermg", "T_A": 5}):
        ratios.assert_some_eigenpairs(a, *jaxmg.sygvd(a, factor, **how), b=b)
        assert jaxmg.sygvd(a, jaxmg.potrf(-b, **LIBRARY), return_status=True, **how)[-1] == 1


@pytest.mark.one_case
@slow
@pytest.mark.parametrize("backend", ["cusolvermg", "local"])
def test_each_member_fails_alone(backend):
    a, b = np.stack([hermitian(12)] * 5), np.stack([np.eye(12)] * 5)
    b[1, 7, 7], b[2, 3, 3], a[3, 0, 1], a[4] = -1, np.nan, np.inf, np.triu(a[4])
    w, v, status = jaxmg.sygvd(a, b, 2, line(3), backend=backend, return_status=True)
    assert status.tolist() == [0, 8, -1, -1, -2]
    ratios.assert_some_eigenpairs(a[0], np.asarray(w)[0], np.asarray(v)[0])
    assert all(np.isnan(np.asarray(x)[1:]).all() for x in (w, v))


@slow
@pytest.mark.parametrize(
    ("corrupted", "vectors"), [("vectors", True), ("values", False), ("potrf", False)]
)
def test_a_wrong_stage_of_the_library_is_caught(corrupted, vectors):
    a, b = hermitian(39, "float32"), positive_definite(39, "float32")
    with double.corrupting(corrupted):
        results = jaxmg.sygvd(a, b, return_eigenvectors=vectors, return_status=True, **LIBRARY)
        assert results[-1] == jaxmg.Status.VERIFICATION_FAILED


def test_a_wrong_reduction_is_caught_without_vectors(monkeypatch):
    def wrong(a, factor, right=to_standard.sygst):
        return a.of(right(a, factor).local.at[0, -1].add(1e-6))

    monkeypatch.setattr(to_standard, "sygst", wrong)
    how = {"return_eigenvectors": False, "return_status": True, **LIBRARY}
    status = jaxmg.sygvd(hermitian(17), positive_definite(17), **how)[-1]
    assert status == jaxmg.Status.VERIFICATION_FAILED


def nearly_dependent(size, dtype):
    """Three directions are negligible, one of them negative; the others come in equal pairs."""
    kept = np.repeat(np.geomspace(1e-2, 1, size), 2)[-(size - 3) :]
    return rotated(np.r_[-1e-9, 0, 1e-8, kept], dtype).astype(dtype)


@pytest.mark.slow
@pytest.mark.every_value
@pytest.mark.parametrize(
    ("backend", "dtype", "spec"),
    [
        full("local", "complex128", None),
        full("cusolvermg", "float32", P("x")),
        ("xla", "complex128", P(None, "x")),
    ],
)
def test_cutoff(backend, dtype, spec):
    a, b, kept = hermitian(20, dtype), nearly_dependent(20, dtype), unitary(20, dtype)[:, 3:]
    how = {"T_A": 3, "mesh": line(3), "in_specs": spec, "backend": backend, "cutoff": 1e-4}
    w, v = jax.device_get(jaxmg.sygvd(a, b, **how))
    assert w[17:].tolist() == [np.inf] * 3
    assert not v[:, 17:].any()
    expected, y = scipy.linalg.eigh(*(kept.conj().T @ x @ kept for x in (a, b)))
    tolerance = 2000 * np.finfo(dtype).eps
    np.testing.assert_allclose(w[:17], expected, atol=tolerance * abs(expected).max())
    np.testing.assert_allclose(abs((kept @ y).conj().T @ b @ v[:, :17]), np.eye(17), atol=tolerance)
    failures = [(a, -np.eye(20, dtype=dtype)), (a, b * np.nan), (np.tril(a), b)]
    assert [jaxmg.sygvd(*x, return_status=True, **how)[-1] for x in failures] == [1, -1, -2]


def density_and_values(w, v):
    return w, v @ v.conj().T


@pytest.mark.slow
@pytest.mark.parametrize(("backend", "spec"), [("cusolvermg", P(None, "x")), full("local", None)])
def test_the_derivative_with_a_cutoff_follows_the_kept_directions(backend, spec):
    """B need not be small there, and has repeated eigenvalues among those that it keeps."""
    a, b = (
        hermitian(9, "complex128"),
        rotated(np.r_[0.01, 0.02, 0.5, 0.5, 1, 1, 1, 2, 3], "complex128"),
    )
    how = {**LIBRARY, "backend": backend, "in_specs": spec, "subset_by_index": (0, 3)}
    da, db, h = hermitian(9, "complex128", 1), hermitian(9, "complex128", 2), 1e-6

    @jax.jit
    def solve(a, b):
        return density_and_values(*jaxmg.sygvd(a, b, cutoff=0.05, **how))

    tangents = jax.jvp(solve, (a, b), (da, db))[1]
    ends = solve(a + h * da, b + h * db), solve(a - h * da, b - h * db)
    for tangent, after, before in zip(tangents, *ends, strict=True):
        np.testing.assert_allclose(tangent, (after - before) / (2 * h), atol=1e-6)


@pytest.mark.full
def test_the_derivative_of_a_density_through_a_factor():
    def ours(a, b):
        factor = jaxmg.potrf(b, backend="local")
        return density_and_values(*jaxmg.sygvd(a, factor, subset_by_index=(0, 3), backend="local"))

    def theirs(a, b):
        return density_and_values(*(x[..., :3] for x in generalised_in_jax(a, b)))

    assert_same_derivatives(
        ours, theirs, hermitian(8, "complex128"), positive_definite(8, "complex128")
    )


@slow
def test_equal_eigenvalues_keep_the_vectors_normalised():
    def loss(b, inverse):
        return (inverse(b) * gaussian(b.shape)).sum()

    def by_vectors(b):
        return density_and_values(*jaxmg.sygvd(2 * jax.lax.stop_gradient(b), b))[1]

    gradient, b = jax.grad(loss), positive_definite(9)
    assert_close(gradient(b, by_vectors), gradient(b, lambda b: jnp.linalg.inv(hermitian_part(b))))


def density_gradient(a, b, count, solve):
    def loss(a):
        _, v, *status = solve(a, b)
        return (v[:, :count] @ v[:, :count].T * gaussian(a.shape, a.dtype)).sum(), status

    return jax.grad(loss, has_aux=True)(a)


@pytest.mark.slow
@pytest.mark.parametrize("cutoff", [1e-12, full(None)])
def test_clusters_are_seen_through_an_ill_conditioned_b(cutoff):
    def lowest(count):
        how = {"subset_by_index": (0, count), "cutoff": cutoff, "return_status": True}
        return density_gradient(a, b, count, lambda a, b: jaxmg.sygvd(a, b, **how))

    b, w = positive_definite(12, condition=1e6), np.r_[-2, -1, -1, -1, 1:9]
    root = np.linalg.cholesky(b) @ unitary(12, "float64", 5)
    a, v = (root * w) @ root.T, np.linalg.inv(root).T
    assert lowest(2)[1] == [jaxmg.Status.NO_DERIVATIVE]
    weights = v[:, 4:].T @ hermitian_part(gaussian(a.shape)) @ v[:, :4] / (w[:4] - w[4:, None])
    expected = 2 * hermitian_part(v[:, 4:] @ weights @ v[:, :4].T)
    np.testing.assert_allclose(lowest(4)[0], expected, atol=1e-8 * abs(expected).max())


@slow
def test_one_huge_eigenvalue_merges_no_others():
    a = (np.diag(np.arange(1, 13) / 4) + hermitian(12) / 100).astype("float32")
    b = np.diag(np.r_[1e-6, np.ones(11)]).astype("float32")
    found, expected = (density_gradient(a, b, 3, f)[0] for f in (jaxmg.sygvd, generalised_in_jax))
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_a_cutoff_below_rounding_keeps_no_noise():
    x = gaussian((12, 6), "float32")
    w, _ = jaxmg.sygvd(x * np.arange(1, 7, dtype="float32") @ x.T, x @ x.T, cutoff=1e-8)
    np.testing.assert_allclose(w, [*range(1, 7), *[np.inf] * 6], rtol=1e-4)


def test_donation_takes_only_a():
    a, b = (place(x, line(3), P("x")) for x in (hermitian(12), positive_definite(12)))
    results = jaxmg.sygvd(a, b, 2, backend="cusolvermg", donate=True)
    assert a.is_deleted()
    ratios.assert_some_eigenpairs(hermitian(12), *results, b=np.asarray(b))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"b": np.eye(4)}, ValueError, "b must have the shape of a"),
        ({"b": np.ones(3)}, ValueError, "b must have the shape of a"),
        ({"a": np.ones((2, 3, 3)), "b": np.ones((3, 3, 3))}, ValueError, "do not broadcast"),
        ({"b": lambda: jaxmg.potrf(np.eye(4))}, ValueError, "a has order 3"),
        ({"b": lambda: jaxmg.getrf(np.eye(3))}, TypeError, "Use potrf"),
        ({"cutoff": 1}, ValueError, "relative to the largest"),
        ({"cutoff": np.nan}, ValueError, "from 0 to below 1"),
        ({"cutoff": "1e-8"}, TypeError, "must be a number"),
    ],
)
def test_misuse(arguments, error, message):
    given = {name: x() if callable(x) else x for name, x in arguments.items()}
    with pytest.raises(error, match=message):
        jaxmg.sygvd(**{"a": np.eye(3), "b": np.eye(3), **given})


@pytest.mark.parametrize("backend", ["local", "xla"])
def test_hydrogen_in_a_nearly_dependent_gaussian_basis(backend):
    """The overlap has a condition number of 3e10."""
    exponents = 0.02 * 1.4 ** np.arange(20)
    sums, norms = exponents + exponents[:, None], np.outer(*[(2 * exponents / np.pi) ** 0.75] * 2)
    s = norms * (np.pi / sums) ** 1.5
    h = 3 * np.outer(exponents, exponents) / sums * s - 2 * np.pi / sums * norms
    w, v = jax.device_get(jaxmg.sygvd(h, s, mesh=line(2), backend=backend))
    expected_w, expected_v = scipy.linalg.eigh(h, s)
    assert abs(w[0] - expected_w[0]) < 1e-11
    assert np.abs(np.abs(v[:, 0]) - np.abs(expected_v[:, 0])).max() < 1e-6
