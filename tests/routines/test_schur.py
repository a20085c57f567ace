"""The Hessenberg and the Schur form, and the eigenpairs of general matrices."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from jax.sharding import PartitionSpec as P

import jaxmg
from jaxmg import Status
from jaxmg._algorithms.general import qr_algorithm
from support.devices import AUTO, in_each_form, largest_buffer, line, on_grid
from support.general_matrices import (
    assert_conjugate_pairs,
    assert_general_eigenpairs,
    assert_hessenberg,
    assert_schur,
    distance_of_spectra,
    general_eigenproblems,
    jordan,
)
from support.matrices import TYPES, gaussian, unitary
from support.selection import full
from support.twins import assert_close, assert_same_derivatives

pytestmark = [
    pytest.mark.usefixtures("implicit_promotion"),
    pytest.mark.filterwarnings("ignore::jaxmg.GatherWarning"),
]
SIZE, GRIDS = 39, [(1, 1), (1, 3), (1, 4), (2, 2)]
HOW = {"T_A": 5, "mesh": line(3), "backend": "xla"}
each_site = in_each_form(
    ("dtype", "shape"),
    ("float64", (1, 3)),
    ("complex64", (2, 2)),
    outside_ci=[(dtype, shape) for dtype in TYPES for shape in GRIDS],
    gpu_forms=["cuda"],
)


def families(size, dtype):
    for name, a in general_eigenproblems(size, dtype).items():
        print(name)
        yield a


@each_site
def test_eigenpairs_of_the_families(kernels, dtype, shape):
    for a in families(SIZE, dtype):
        w, u, v = jaxmg.geev(a, 5, left=True, **on_grid(shape))
        assert_general_eigenpairs(a, w, v)
        assert_general_eigenpairs(a.conj().T, w.conj(), u)
        if a.dtype.kind == "f":
            assert_conjugate_pairs(w, v)


@in_each_form(
    ("dtype", "shape"),
    ("float32", (1, 4)),
    outside_ci=[(dtype, shape) for dtype in TYPES for shape in GRIDS],
    gpu_forms=(),
)
def test_forms_of_the_families(kernels, dtype, shape):
    for a in families(SIZE, dtype):
        assert_schur(a, *jaxmg.schur(a, 5, **on_grid(shape)))
        assert_hessenberg(a, *jaxmg.hessenberg(a, 5, **on_grid(shape)))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["complex64", full("float64")])
def test_several_chains_of_bulges(dtype, monkeypatch):
    """A matrix of ones also leaves entries near underflow, which LAPACK must see as they are."""
    sizes = qr_algorithm.Sizes(deflation=26, chains=2, bulges=4)
    monkeypatch.setattr(qr_algorithm.Sizes, "of", lambda *_: sizes)
    for a in families(100, dtype):
        assert_schur(a, *jaxmg.schur(a, mesh=line(3), backend="xla"))


@pytest.mark.every_value
@pytest.mark.parametrize("size", [2, full(1), full(3), full(14)])
def test_fewer_rows_than_devices(size):
    for a in families(size, "float64"):
        assert_general_eigenpairs(a, *jaxmg.geev(a, mesh=line(8), backend="xla"))
        assert_schur(a, *jaxmg.schur(a, mesh=line(8), backend="xla", output="complex"))


@pytest.mark.quick
def test_the_hessenberg_form_is_lapacks():
    for a in (gaussian((SIZE, SIZE)), np.triu(gaussian((SIZE, SIZE)), -1)):
        assert_close(jaxmg.hessenberg(a, **HOW), scipy.linalg.hessenberg(a, calc_q=True))


def eigensystem(a):
    return jaxmg.geev(a, 5, left=True, **on_grid((1, 3)))


def test_balancing_finds_the_eigenvalues_of_graded_and_triangular_matrices():
    a, grades = gaussian((SIZE, SIZE)), np.geomspace(1e-140, 1e140, SIZE)
    w, _, _ = eigensystem(grades[:, None] * a / grades)
    assert distance_of_spectra(w, np.linalg.eigvals(a)) < 1e-12
    order = np.random.default_rng(0).permutation(SIZE)
    w, _, _ = eigensystem(np.tril(a)[order][:, order])
    assert distance_of_spectra(w, np.diag(a)) == 0


def test_a_matrix_of_subnormal_entries():
    a = gaussian((SIZE, SIZE))
    w, _, _ = eigensystem(np.ldexp(a, -1030))
    assert distance_of_spectra(np.asarray(w) * 2.0**515 * 2.0**515, np.linalg.eigvals(a)) < 1e-11


def test_scaling_that_would_spoil_the_vectors_is_left_out():
    a = jordan(SIZE, 0)
    a[-1, 0] = 1e-32
    w, u, v = eigensystem(a)
    assert_general_eigenpairs(a, w, v)
    assert_general_eigenpairs(a.T, w.conj(), u)


def test_a_repeated_eigenvalue_of_a_symmetric_matrix_has_independent_vectors():
    q = unitary(SIZE, "float64")
    _, _, v = eigensystem(q * (1 + np.arange(SIZE) % 2) @ q.T)
    assert np.linalg.cond(v) < 10


def test_the_largest_entry_of_a_vector_is_positive():
    for v in map(np.asarray, eigensystem(gaussian((SIZE, SIZE)))[1:]):
        np.testing.assert_array_equal(np.angle(v[np.abs(v).argmax(0), np.arange(SIZE)]), 0)


@pytest.mark.every_value
@pytest.mark.parametrize("routine", [jaxmg.schur, jaxmg.geev, jaxmg.hessenberg])
def test_bad_input_fails_and_stays_intact(routine):
    a = gaussian((SIZE, SIZE))
    overflowing = np.full_like(a, np.finfo(float).max / 2)
    for bad, expected in [(np.nan, Status.NON_FINITE), (np.inf, Status.NON_FINITE)]:
        a[-1, 3] = bad
        given = jnp.asarray(a)
        *results, status = routine(given, **HOW, return_status=True)
        assert status == expected
        assert all(np.isnan(x).all() for x in results)
        np.testing.assert_array_equal(given, a)
    assert routine(overflowing, **HOW, return_status=True)[-1] == Status.VERIFICATION_FAILED
    with pytest.raises(ValueError, match="square"):
        routine(a[1:], **HOW)
    with pytest.raises(ValueError, match="no such routine"):
        routine(a, backend="cusolvermg")


def test_an_unknown_output_is_refused():
    with pytest.raises(ValueError, match="output must be"):
        jaxmg.schur(np.eye(2), output="r")


@pytest.mark.slow
def test_a_failure_to_converge_has_a_status(monkeypatch):
    """A cyclic shift stalls until the first exceptional shifts."""
    monkeypatch.setattr(qr_algorithm, "_MOST_STALLS", 3)
    t, z, status = jaxmg.schur(np.roll(np.eye(30), 1, 0), **HOW, return_status=True)
    assert status == Status.NO_CONVERGENCE
    assert np.isnan(t).all()
    assert np.isnan(z).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "routine",
    [lambda a, **how: jaxmg.geev(a, return_eigenvectors=False, **how), full(jaxmg.schur)],
    ids=["values", "schur"],
)
def test_a_wrong_product_fails_verification(routine, monkeypatch):
    right = qr_algorithm.transform_around
    monkeypatch.setattr(qr_algorithm, "transform_around", lambda *x: right(*x) * (1 + 1e-9))
    status = routine(gaussian((31, 31)), **HOW, return_status=True)[-1]
    assert status == Status.VERIFICATION_FAILED


@pytest.mark.full
def test_the_derivatives_of_eigenvalues_are_jaxs():
    def power_sums(eigvals):
        return lambda a: [(eigvals(a) ** k).sum() for k in (2, 3)]

    def ours(a):
        return jaxmg.geev(a, return_eigenvectors=False, **on_grid((2, 2)))

    a = gaussian((20, 20)) / 5
    assert_same_derivatives(power_sums(ours), power_sums(jnp.linalg.eigvals), a)


@pytest.mark.slow
def test_an_isolated_large_eigenvalue_leaves_the_others_their_derivatives():
    def trace(a):
        return jaxmg.geev(a, return_eigenvectors=False).real.sum()

    a = scipy.linalg.block_diag(1e20, np.diag([1e-9, 2e-9]) + 1e3 * np.eye(2), gaussian((9, 9)))
    assert_close(jax.grad(trace)(a), np.eye(12))


@pytest.mark.full
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_a_simple_pair_has_derivatives_beside_a_jordan_block(dtype):
    def top(a, xp=jnp, eig=lambda a: jaxmg.geev(a, **HOW), pick=lambda w: w.real.argmax()):
        w, v = eig(a)
        return (w[pick(w)] + (xp.abs(v[:, pick(w)]) ** 2 * np.arange(12)).sum()).real

    a, direction = jordan(12).astype(dtype), gaussian((12, 12), dtype)
    a[-1, -1] = 3
    gradient = jax.jit(jax.grad(lambda a, k: top(a, pick=lambda w: w.real.argsort()[k])))
    ends = [top(a + h * direction, np, np.linalg.eig) for h in (-1e-6, 1e-6)]
    found = (gradient(a, 11) * direction).sum().real
    np.testing.assert_allclose(found, (ends[1] - ends[0]) / 2e-6, rtol=1e-7)
    assert np.isnan(gradient(a, 0)).all()


@pytest.mark.slow
@pytest.mark.parametrize("routine", [jaxmg.schur, full(jaxmg.hessenberg)])
def test_the_tangent_of_a_form_keeps_its_structure(routine):
    def both_modes(a, da, weights):
        (t, z), forwards = jax.linearize(lambda a: routine(a, **HOW), a)
        return t, z, *forwards(da), *jax.linear_transpose(forwards, a)(weights)

    a, da, *weights = (gaussian((15, 15), seed=seed) for seed in range(4))
    t, z, dt, dz, gradient = map(np.asarray, jax.jit(both_modes)(a, da, tuple(weights)))
    assert_close(dz @ t @ z.T + z @ dt @ z.T + z @ t @ dz.T, da)
    assert_close(dz.T @ z, -z.T @ dz)
    assert not dt[t == 0].any()
    assert_close((gradient * da).sum(), (weights[0] * dt + weights[1] * dz).sum())
    if routine is jaxmg.schur:
        (pairs,) = np.nonzero(np.diag(t, -1))
        assert_close(dt[pairs, pairs], dt[pairs + 1, pairs + 1])
    assert np.isnan(jax.jit(both_modes)(np.eye(15), da, tuple(weights))[-1]).all()


def compiled(function, size):
    rows = jax.NamedSharding(line(8, AUTO), P("x"))
    return jax.jit(function).lower(jax.ShapeDtypeStruct((size, size), "float64", sharding=rows))


@pytest.mark.slow
def test_the_program_neither_grows_with_the_order_nor_holds_a_whole_matrix():
    small, large = (compiled(lambda a: jaxmg.geev(a, backend="xla"), n) for n in (1024, 16384))
    assert large.as_text().count("\n") < 1.1 * small.as_text().count("\n")
    assert largest_buffer(large.compile()) < 1.1 * 16384**2 / 8
