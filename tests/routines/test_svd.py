"""The singular value decomposition and the polar decomposition."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import jaxmg
from jaxmg._algorithms import svdvals
from jaxmg._algorithms.randomize import derandomized
from jaxmg._core.numerics import standard_promotion
from jaxmg._core.probes import probes
from jaxmg._kernels import dense
from support import ratios
from support.devices import (
    AUTO,
    EXPLICIT,
    assert_sharded,
    grid,
    in_each_form,
    line,
    on_grid,
    place,
)
from support.matrices import gaussian, rectangles, with_singular_values
from support.selection import full
from support.twins import assert_close, assert_same_derivatives, hermitian_part

slow = pytest.mark.slow


def assert_svd(a, how):
    u, s, vh = jax.device_get(jaxmg.gesvd(a, **how))
    assert (u.shape, vh.shape) == ((len(a), len(s)), (len(s), a.shape[1]))
    ratios.assert_singular_values(a, s)
    ratios.assert_factors(a, u, vh, s)


def assert_polar(a, how):
    u, h = jax.device_get(jaxmg.polar(a, **how))
    ratios.assert_factors(a, u, h)
    np.testing.assert_array_equal(h, h.conj().T)
    w = np.linalg.eigvalsh(h.astype("complex128") / (abs(h).max() or 1))
    assert w[0] >= -10 * max(a.shape) * np.finfo(a.dtype).eps * w[-1]


def assert_values(a, how):
    ratios.assert_singular_values(a, jaxmg.gesvd(a, compute_uv=False, **how))


def first_transform(size):
    with standard_promotion():
        return np.asarray(jax.jit(derandomized)(np.eye(size), 0)).T


def on_families(check, shape, dtype, how, subtests):
    for name, a in rectangles(shape, dtype).items():
        with subtests.test(name):
            check(a, how)


@in_each_form(
    ("check", "shape", "devices", "dtype"),
    (assert_svd, (39, 39), (3, 1), "float32"),
    outside_ci=[(assert_polar, (26, 41), (2, 2), "complex128")],
    gpu_forms=[],  # it has no kernel beyond those of QR, Cholesky and the eigensolver
)
def test_families(kernels, check, shape, devices, dtype, subtests):
    on_families(check, shape, dtype, on_grid(devices, T_A=4), subtests)


@in_each_form(
    ("shape", "devices", "dtype"),
    ((67, 67), (2, 2), "complex64"),  # with the constants of GPUs, 64 columns share an update
    outside_ci=[
        ((150, 150), (3, 1), "complex128"),
        ((70, 101), (2, 3), "float32"),
        ((64, 64), (1, 2), "float64"),
        ((2, 2), (8, 1), "float64"),
    ],
    gpu_forms=["cuda"],
)
def test_families_of_values_alone(kernels, shape, devices, dtype, subtests):
    on_families(assert_values, shape, dtype, on_grid(devices, T_A=3), subtests)


@slow
def test_values_alone_of_a_constant_matrix():
    """Its terms all round one way, so long sums would leave values far above rounding."""
    for entry in (0.3, 1, 1.7):
        a = np.full((1100, 1100), entry, "float32")
        s = np.asarray(jaxmg.gesvd(a, compute_uv=False, **on_grid((2, 1))))
        assert 0 < s[-1] <= s[1] < 20 * np.finfo(a.dtype).eps * s[0]


@slow
def test_any_condition_number():
    """It decides how far from unitary the last iterate of QDWH is."""
    how = on_grid((8, 1), in_specs=P(None, "x"))
    for condition in np.geomspace(1, 1e13, 27):
        values = np.geomspace(1, 1 / condition, 100)
        assert_svd(with_singular_values((100, 100), values, "float64"), how)


@pytest.mark.parametrize("size", [300, full(4), full(24), full(256)])
def test_no_block_of_the_mixing_is_nearly_singular(size):
    w, half = first_transform(size), size // 2
    assert_close(w @ w.T, np.eye(size))
    for rows in (w[:half], w[half:], w[::2]):
        assert np.linalg.svdvals(rows[:, :half])[-1] > 1e-3 / size


@slow
@pytest.mark.parametrize("size", [100, full(800)])
def test_zero_and_graded_columns(size, subtests):
    random, index, eps = gaussian((size, size)), np.arange(size), np.finfo("float64").eps
    families = {
        "last half zero": random * (index < size // 2),
        "every other zero": random * (index % 2),
        "graded": random * np.logspace(-16, 0, size),
        "graded diagonal": np.diag(np.logspace(-20, 0, size)),
    }
    for name, a in families.items():
        with subtests.test(name):
            u, s, vh = jax.device_get(jaxmg.gesvd(a, **on_grid((8, 1), in_specs=P(None, "x"))))
            assert np.linalg.norm(u * s @ vh - a) < 30 * eps * np.linalg.norm(a)
            assert 0 < s[-1] < eps * s[0]  # so the condition number is finite, and tells


@slow
def test_a_gap_at_which_the_first_transform_has_a_nearly_singular_block():
    """The mixed matrix has the right singular vectors ``vectors``, and a gap after the 50th."""
    w = first_transform(100)
    for seed in range(3):
        basis = gaussian((100, 100), seed=seed)
        basis[:50, 0] *= 1e-6
        vectors = np.linalg.qr(basis)[0].T
        a = gaussian((100, 100)) * np.repeat([1, 1e-8], 50) @ vectors @ w.T
        u, s, vh = jax.device_get(jaxmg.gesvd(a, **on_grid((8, 1), in_specs=P(None, "x"))))
        assert np.linalg.norm(u * s @ vh - a) < 30 * np.finfo(a.dtype).eps * np.linalg.norm(a)


@slow
def test_a_mixed_column_that_is_zero_below_the_diagonal():
    """QDWH takes the QR of X stacked on a tiny identity, and must factor their rows apart.

    Else the identity dominates this column, and the rounding of the other columns swamps it.
    """
    mixed = gaussian((100, 50)) @ gaussian((50, 100), seed=1)
    mixed[0], mixed[:, 0] = gaussian((100,), seed=2), 100 * np.eye(100)[0]
    assert_svd(mixed @ first_transform(100).T, on_grid((8, 1), in_specs=P(None, "x")))


@pytest.mark.parametrize(
    ("rows", "dtype"),
    [(20000, "complex64"), full(2 * 10**6, "float32")],
)
def test_the_local_error_does_not_grow_with_the_length(rows, dtype):
    a, eps = 1000 + gaussian((rows, 3), dtype), np.finfo(dtype).eps
    u, s, vh = (np.asarray(x, "complex128") for x in jaxmg.gesvd(a, mesh=line(1)))
    assert np.linalg.norm(u * s @ vh - a) < 100 * eps * s[0].real
    assert abs(u.conj().T @ u - np.eye(3)).max() < 100 * eps


@slow
def test_a_small_singular_value_that_the_probes_miss():
    """QDWH then takes the matrix for well conditioned, and must not stop early."""
    with standard_promotion():
        first = np.vstack([probes(100), gaussian((96, 100))])
        vectors = np.asarray(derandomized(jnp.asarray(np.linalg.qr(first.T)[0].T), 0))
    for least in (0, 1e-9, 1e-5):
        a = (vectors.T * np.r_[np.geomspace(1, 0.1, 99), least]) @ vectors
        assert_svd(a, on_grid((8, 1), in_specs=P(None, "x")))


@slow
@pytest.mark.parametrize(
    ("check", "shape", "devices", "dtype"),
    [
        (assert_svd, (100, 100), (8, 1), "float64"),
        full(assert_polar, (26, 41), (2, 2), "complex128"),
        full(assert_svd, (30, 50), (2, 3), "complex64"),
        full(assert_values, (50, 30), (1, 4), "float64"),
        full(assert_polar, (3, 2), (4, 1), "float32"),
        (assert_svd, (1, 1), (2, 1), "float64"),
    ],
    ids=lambda x: getattr(x, "__name__", str(x)),
)
def test_more_shapes(check, shape, devices, dtype, subtests):
    on_families(check, shape, dtype, on_grid(devices, in_specs=P(None, "x")), subtests)


@pytest.mark.every_pair
@pytest.mark.parametrize("check", [assert_svd, assert_polar, assert_values])
@pytest.mark.parametrize(
    ("shape", "backend"), [((100, 7), "xla"), ((1, 39), "xla"), ((20, 31), "local")], ids=str
)
def test_a_short_side_that_each_device_can_hold(check, shape, backend, subtests):
    on_families(check, shape, "complex64", {"mesh": line(4), "backend": backend}, subtests)


@pytest.mark.slow
def test_small_singular_values_in_float32():
    values = np.geomspace(1, 1e-5, 300)
    a = with_singular_values((300, 300), values, "float32")
    np.testing.assert_allclose(jaxmg.gesvd(a, mesh=line(2), compute_uv=False), values, rtol=0.02)


@pytest.mark.quick
def test_results_are_sharded_like_the_input():
    mesh, a = grid((2, 2), (EXPLICIT,) * 2), gaussian((8, 64))
    u, s, vh = jaxmg.gesvd(place(a, mesh, P("x", "y")), backend="xla")
    assert_sharded(u, mesh, P("x", "y"))
    assert_sharded(vh, mesh, P("x", "y"))
    ratios.assert_factors(a, *jax.device_get((u, vh, s)))


@pytest.mark.one_case
@slow
@pytest.mark.parametrize("routine", [jaxmg.polar, pytest.param(jaxmg.gesvd, marks=slow)])
@pytest.mark.parametrize("backend", ["xla", "local"])
def test_each_member_fails_alone(routine, backend):
    a = np.stack([gaussian((12, 12))] * 3)
    a[1, 11, 3], a[2, 0, 0] = np.nan, np.inf
    *results, status = jax.device_get(routine(a, 2, line(2), backend=backend, return_status=True))
    assert status.tolist() == [0, -1, -1]
    assert all(np.isfinite(x[0]).all() and np.isnan(x[1:]).all() for x in results)


def test_values_alone_take_a_donation():
    a = gaussian((12, 6))
    s = jaxmg.gesvd(place(a, line(2), P("x")), compute_uv=False, donate=True, backend="local")
    ratios.assert_singular_values(a, s)


@pytest.mark.parametrize("options", [{}, {"compute_uv": False}])
def test_a_wrong_result_is_caught(options, monkeypatch):
    def wrong(a, vectors, right=dense.svd):
        u, s, vh = right(a, vectors)
        return u, s * (1 + 8000 * jnp.finfo(s.dtype).eps), vh

    monkeypatch.setattr(dense, "svd", wrong)
    status = jaxmg.gesvd(gaussian((100003, 6)), return_status=True, **options)[-1]
    assert status == jaxmg.Status.VERIFICATION_FAILED


def with_a_wrong_sign(reduced):
    return reduced._replace(band=reduced.band.at[3, 1].multiply(-1))


def with_two_wrong_values(found):
    """A small rotation of the two largest keeps their norm."""
    w, status = found
    return w.at[-2:].add(1e-8 * w[-2:][::-1] * jnp.array([1.0, -1.0])), status


@pytest.mark.parametrize(
    ("stage", "spoilt", "size"),  # each has its own size, or they would share a program
    [
        ("reduce_to_upper_band", with_a_wrong_sign, 18),
        pytest.param("band_eigenvalues", with_two_wrong_values, 19, marks=slow),
    ],
)
def test_wrong_values_that_have_the_right_norm_are_caught(stage, spoilt, size, monkeypatch):
    right = getattr(svdvals, stage)
    monkeypatch.setattr(svdvals, stage, lambda *operands: spoilt(right(*operands)))
    how = {"compute_uv": False, "return_status": True, "backend": "xla"}
    s, status = jaxmg.gesvd(gaussian((size, size)), 3, line(2), **how)
    assert status == jaxmg.Status.VERIFICATION_FAILED
    assert np.isnan(s).all()


@pytest.mark.parametrize("shape", [(0, 3), (4, 0)], ids=str)
def test_an_empty_side(shape):
    a, (rows, columns), how = np.ones(shape), shape, {"mesh": line(2), "backend": "xla"}
    assert [x.shape for x in jaxmg.gesvd(a, **how)] == [(rows, 0), (0,), (0, columns)]
    u, h = jaxmg.polar(a, **how)
    assert (u.shape, h.tolist()) == (shape, np.zeros((columns, columns)).tolist())


def free_of_phases(u, s, vh):
    return (
        s,
        (u * jnp.arange(1, len(s) + 1).astype(u.dtype)[None]) @ vh,
        u[:, :2] @ u[:, :2].conj().T,
    )


@pytest.mark.every_value
@pytest.mark.parametrize(
    ("backend", "shape"),
    [("local", (9, 4)), ("xla", (4, 15)), full("xla", (8, 8))],
    ids=str,
)
def test_derivatives_of_the_svd(backend, shape):
    assert_same_derivatives(
        lambda a: free_of_phases(*jaxmg.gesvd(a, 2, line(3, AUTO), backend=backend)),
        lambda a: free_of_phases(*jnp.linalg.svd(a, full_matrices=False)),
        gaussian(shape, "complex128"),
    )


def polar_by_iteration(a):
    """Newton and Schulz's, which has a derivative at any singular values near 1."""
    u = jax.lax.fori_loop(0, 40, lambda _, u: 1.5 * u - u @ u.conj().T @ u / 2, a)
    return u, hermitian_part(u.conj().T @ a)


@pytest.mark.one_case
@slow
@pytest.mark.parametrize("backend", ["local", full("xla")])
@pytest.mark.parametrize("shape", [(11, 5), (5, 11)], ids=str)
def test_derivatives_at_repeated_singular_values(backend, shape):
    how = {"T_A": 2, "mesh": line(3, AUTO), "backend": backend}
    assert_same_derivatives(
        lambda a, b: (jaxmg.polar(a, **how), jaxmg.gels(a, b, rcond=1e-9, **how)),
        lambda a, b: (polar_by_iteration(a), jnp.linalg.pinv(a) @ b),
        with_singular_values(shape, np.r_[1, 1, 1, 0.5, 0.5], "complex128"),
        gaussian((shape[0], 2), "complex128"),
    )


def test_the_derivative_of_a_truncated_solve():
    a = with_singular_values((9, 6), np.r_[2, 1, 1, 0.1, 0.1, 0], "float64")
    da, b, h = gaussian((9, 6), seed=1), gaussian((9,)), 1e-6
    tangent = jax.jvp(lambda a: jaxmg.gels(a, b, rcond=0.2), (a,), (da,))[1]
    after, before = (np.linalg.lstsq(a + step * da, b, 0.2)[0] for step in (h, -h))
    np.testing.assert_allclose(tangent, (after - before) / (2 * h), atol=1e-7)


@pytest.mark.full
@pytest.mark.parametrize("backend", ["xla", "local"])
def test_gradients_inside_shard_map(backend):
    def factors(a, **how):
        u, s, _ = jaxmg.gesvd(a, **how)
        return jaxmg.polar(a, **how)[0] + u**2 * s[None]

    def gradient(call):
        return jax.jit(jax.grad(lambda a: jnp.sin(call(a)).sum()))(gaussian((24, 5)))

    specs = {"mesh": line(3, AUTO), "in_specs": P("x"), "out_specs": P("x")}
    inside = jax.shard_map(lambda a: factors(a, in_specs=P("x"), backend=backend), **specs)
    assert_close(gradient(inside), gradient(factors))


def test_a_derivative_that_the_rules_cannot_give_is_nan():
    def loss(a):
        return (jaxmg.polar(a)[0] * gaussian(a.shape)).sum()

    deficient = with_singular_values((8, 3), np.ones(2), "float64")
    assert np.isnan(jax.grad(loss)(deficient)).all()


def test_tiny_singular_values_keep_their_derivatives():
    a = with_singular_values((12, 5), np.logspace(0, -6, 5), "float32")

    def rebuilt(a):
        u, s, vh = jaxmg.gesvd(a)
        return u * s[None] @ vh

    np.testing.assert_allclose(jax.jvp(rebuilt, (a,), (np.ones_like(a),))[1], 1, atol=1e-4)


@slow
@pytest.mark.parametrize("dtype", ["float32", full("float64")])
def test_a_singular_value_that_rounding_leaves_far_below_its_estimate(dtype):
    """That befalls about one in 200 of these, and which ones depends on the machine."""
    how = {"T_A": 4, "mesh": line(2), "backend": "xla"}
    for k in range(600):
        assert_polar(np.full((24, 24), 1 + k / 1024, dtype), how)
