"""V f(w) V^H for A V = S V diag(w): `funm` with an overlap."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from jax.scipy.linalg import expm
from jax.sharding import PartitionSpec as P

import jaxmg
from jaxmg import Status
from support.devices import (
    AUTO,
    EXPLICIT,
    assert_sharded,
    each_backend,
    grid,
    largest_buffer,
    line,
    place,
)
from support.matrices import gaussian, hermitian, positive_definite, unitary
from support.selection import full
from support.twins import assert_close, assert_same_derivatives, hermitian_part

pytestmark = pytest.mark.usefixtures("implicit_promotion")
LIBRARY = {"T_A": 2, "mesh": line(3, AUTO), "backend": "cusolvermg"}
LEVELS = np.r_[-1, 0, 0, 0, 1, 1, 2.0]


def in_lapack(a, s, f=np.exp):
    w, v = scipy.linalg.eigh(a, s)
    return v * f(w) @ v.conj().T


def pencil(w, dtype="float64", condition=10):
    s = positive_definite(len(w), dtype, condition)
    root = np.linalg.cholesky(s) @ unitary(len(w), dtype, 5)
    return hermitian_part(root * w @ root.conj().T), s


def gibbs_in_jax(a, s, t):
    inverse = jnp.linalg.inv(hermitian_part(s))
    exponential = expm(t * inverse @ hermitian_part(a))
    return exponential @ inverse / jnp.trace(exponential)


def gibbs(t):
    return lambda w: jax.nn.softmax(t * w)


def weighted(matrix):
    return (matrix * gaussian(matrix.shape, seed=3)).real.sum()


@pytest.mark.one_case
@each_backend
@pytest.mark.parametrize(("dtype", "spec"), [("float32", P("x")), ("complex128", P(None, "x"))])
def test_values_and_failures_at_any_scale(backend, kernels, dtype, spec, subtests):
    how = {"T_A": 4, "mesh": line(3), "in_specs": spec, "backend": backend, "return_status": True}
    a, s, b = hermitian(20, dtype), positive_definite(20, dtype, 4), gaussian((20,), dtype)
    info, expected = np.finfo(dtype), in_lapack(a, s, np.abs)
    low, high, one = info.tiny / info.eps, info.max / 1000, info.dtype.type(1)

    def assert_scaled(results, expected, scale):
        tolerance = 200 * info.eps * np.abs(expected).max()
        assert (results[0].dtype, results[1]) == (dtype, 0)
        np.testing.assert_allclose(np.asarray(results[0]) / scale, expected, atol=tolerance)

    for of_a, of_s in [(one, one), (low, one), (high, one), (low, low), (high, high)]:
        with subtests.test(f"a times {of_a}, s times {of_s}"):
            found = jaxmg.funm(a * of_a, jnp.abs, overlap=s * of_s, **how)
            assert_scaled(found, expected, of_a / of_s / of_s)
    for of_s in (low, high):
        with subtests.test(f"only the product is within the range, for s times {of_s}"):
            found = jaxmg.funm_multiply(a, jnp.abs, b * of_s, overlap=s * of_s, **how)
            assert_scaled(found, expected @ b, 1 / of_s)

    failures = [
        (a, np.diag(np.r_[np.ones(7), -1, np.ones(12)]).astype(dtype), 8),
        (a, s * np.nan, Status.NON_FINITE),
        (a, np.triu(s), Status.NOT_HERMITIAN),
        (np.triu(a), s, Status.NOT_HERMITIAN),
        (a, s * low, Status.VERIFICATION_FAILED),  # the result overflows
    ]
    for a, s, code in failures:
        p, status = jaxmg.funm(a, jnp.abs, overlap=s, **how)
        assert status == code
        assert np.isnan(p).all()


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["local", full("xla"), full("cusolvermg")])
def test_derivatives_at_repeated_eigenvalues(backend):
    def ours(a, s, t):
        return jaxmg.funm(a, gibbs(t), overlap=s, **LIBRARY | {"backend": backend})

    assert_same_derivatives(ours, gibbs_in_jax, *pencil(LEVELS, "complex128"), 0.7)


@pytest.mark.full
@pytest.mark.parametrize("tile", [2, 3], ids=["reused", "multiplied out"])
def test_derivatives_of_a_product_through_a_factor(tile):
    def ours(a, s, b, t):
        factor = jaxmg.potrf(s, **LIBRARY | {"T_A": tile})
        return jaxmg.funm_multiply(a, gibbs(1j * t), b, overlap=factor, **LIBRARY)

    def theirs(a, s, b, t):
        return gibbs_in_jax(a, s, 1j * t) @ b

    assert_same_derivatives(ours, theirs, *pencil(LEVELS), gaussian((7, 2)), 0.7)


@pytest.mark.full
@pytest.mark.parametrize("moved", [0, 1, 2], ids=["a", "overlap", "f"])
def test_an_eager_gradient_in_one_argument(moved):
    def ours(a, s, t):
        return weighted(jaxmg.funm(a, gibbs(t), overlap=s))

    pair, arguments = (ours, lambda *x: weighted(gibbs_in_jax(*x))), (*pencil(LEVELS), 0.7)
    assert_close(*(jax.grad(f, moved)(*arguments) for f in pair))
    assert np.isnan(jax.grad(ours, moved)(np.eye(7), -np.eye(7), 0.7)).all()


@pytest.mark.slow
@pytest.mark.parametrize("outer", [jax.jacfwd, full(jax.grad)])
def test_a_second_derivative_is_nan_only_if_it_splits_equal_eigenvalues(outer):
    def curvature(density):
        def loss(t, a, s, da, ds):
            return weighted(density(a + t * da, s + t * ds, 1 + t))

        return functools.partial(jax.jit(outer(jax.grad(loss))), 0.0)

    ours = curvature(lambda a, s, t: jaxmg.funm(a, gibbs(t), overlap=s))
    theirs, directions = curvature(gibbs_in_jax), (hermitian(7, seed=1), hermitian(7, seed=2))
    apart, (a, s) = pencil(LEVELS + 1e-3 * np.arange(7)), pencil(LEVELS)
    np.testing.assert_allclose(*(f(*apart, *directions) for f in (ours, theirs)), rtol=1e-8)
    assert np.isnan(ours(a, s, *directions))
    if outer is jax.jacfwd:
        np.testing.assert_allclose(*(f(a, s, s, a) for f in (ours, theirs)), rtol=1e-8)


@pytest.mark.slow
def test_ties_are_seen_through_an_ill_conditioned_overlap():
    @jax.jit
    def gradient(count):
        return jax.grad(lambda a: weighted(jaxmg.funm(a, lambda w: jnp.arange(7) < count, **how)))(
            a
        )

    a, s = pencil(LEVELS, condition=1e7)
    how, (w, v) = {"overlap": s}, scipy.linalg.eigh(a, s)
    assert np.isnan(gradient(2)).all()
    weights = v[:, 4:].T @ hermitian_part(gaussian(a.shape, seed=3)) @ v[:, :4]
    expected = 2 * hermitian_part(v[:, 4:] @ (weights / (w[:4] - w[4:, None])) @ v[:, :4].T)
    np.testing.assert_allclose(gradient(4), expected, atol=1e-7 * abs(expected).max())


@pytest.mark.parametrize(
    ("dtype", "options"),
    [("float64", {}), full("float32", {}), full("float64", {"T_A": 3, "backend": "xla"})],
    ids=["alike", "another precision", "another tile"],
)
def test_a_factor(dtype, options):
    how = {"mesh": line(3, AUTO), "backend": "local"}
    a, s = hermitian(9), (np.eye(9) * 4 + np.eye(9, k=1) + np.eye(9, k=-1)).astype(dtype)
    good, bad = (jaxmg.potrf(x, **how | options) for x in (s, -s))
    found = jaxmg.funm(a, jnp.exp, overlap=good, **how)
    np.testing.assert_allclose(found, in_lapack(a, s), atol=1000 * np.finfo(dtype).eps)
    p, status = jaxmg.funm(a, jnp.exp, overlap=bad, return_status=True, **how)
    assert status == 1
    assert np.isnan(p).all()


@pytest.mark.full
def test_the_widest_type_of_the_three_counts():
    a, s, b = hermitian(6, "float32"), positive_definite(6, "complex64"), gaussian((6, 2))
    expected = in_lapack(a.astype(float), s.astype(complex)) @ b
    assert_close(jaxmg.funm_multiply(a, jnp.exp, b, overlap=s), expected)


@pytest.mark.full
def test_an_explicit_grid_gathers_nothing():
    mesh, a, s = grid((2, 2), (EXPLICIT,) * 2), hermitian(256) / 16, positive_definite(256)
    placed = [place(x, mesh, P("x", "y")) for x in (a, s)]
    density = jax.jit(lambda a, s: jaxmg.funm(a, jnp.cos, 8, overlap=s, backend="xla"))
    compiled = density.lower(*placed).compile()
    assert largest_buffer(compiled) < 256**2
    assert_sharded(compiled(*placed), mesh, P("x", "y"))
    assert_close(compiled(*placed), in_lapack(a, s, np.cos))


@pytest.mark.full
@pytest.mark.parametrize("backend", ["cusolvermg", "local"])
def test_batches_broadcast_and_each_member_fails_alone(backend):
    def density(s):
        return jaxmg.funm_multiply(a, jnp.exp, b, overlap=s, return_status=True, **how)

    a, s, b = hermitian(9), positive_definite(9), gaussian((9, 2))
    how, stack = LIBRARY | {"backend": backend}, np.stack([s, -s, s * np.nan])
    for x, status in (density(stack), jax.vmap(density)(stack), density(jaxmg.potrf(stack, **how))):
        assert status.tolist() == [0, 1, -1]
        assert_close(np.asarray(x)[0], in_lapack(a, s) @ b)
        assert np.isnan(np.asarray(x)[1:]).all()


@pytest.mark.full
@pytest.mark.parametrize("backend", ["xla", "local"])
def test_inside_shard_map(backend):
    def ours(a, s, t):
        def on_device(a, s):
            return jaxmg.funm(a, gibbs(t), 2, in_specs=P("x"), overlap=s, backend=backend)

        return jax.shard_map(on_device, mesh=line(2, AUTO), in_specs=P("x"), out_specs=P("x"))(a, s)

    assert_same_derivatives(ours, gibbs_in_jax, *pencil(LEVELS[1:]), 0.7)


@pytest.mark.full
def test_a_sharded_matrix_as_the_overlap():
    a, s = hermitian(10), positive_definite(10)
    sharded = jaxmg.ShardedMatrix.from_source(s, line(3, AUTO))
    found = jaxmg.funm(a, jnp.exp, 2, overlap=sharded, backend="cusolvermg")
    assert isinstance(found, jaxmg.ShardedMatrix)
    assert_close(np.asarray(found.padded)[:10], in_lapack(a, s))


@pytest.mark.full
def test_donation_takes_only_a():
    a, s = (place(x, line(3, AUTO), P("x")) for x in (hermitian(12), positive_definite(12)))
    assert_close(jaxmg.funm(s, jnp.ones_like, overlap=s, donate=True, **LIBRARY), np.linalg.inv(s))
    found = jaxmg.funm(a, jnp.exp, overlap=s, donate=True, **LIBRARY)
    assert a.is_deleted()
    assert_close(found, in_lapack(hermitian(12), np.asarray(s)))


@pytest.mark.full
@pytest.mark.parametrize("size", [0, 1])
def test_tiny_orders(size):
    a, how = np.full((size, size), 8.0), {"mesh": line(2), "backend": "xla"}
    for s in (a / 4, jaxmg.potrf(a / 4, **how)):
        np.testing.assert_allclose(jaxmg.funm(a, jnp.sqrt, overlap=s, **how), a / 8, strict=True)
        found = jaxmg.funm_multiply(a, jnp.sqrt, a, overlap=s, **how)
        np.testing.assert_allclose(found, a, strict=True)


@pytest.mark.parametrize(
    ("overlap", "error", "message"),
    [
        (np.eye(4), ValueError, "overlap must have the shape of a"),
        (np.ones((3, 3, 3)), ValueError, "axes of overlap.*do not broadcast"),
        (np.eye(3, dtype="float16"), TypeError, "overlap has dtype float16"),
        (1.0, TypeError, "overlap must be a JAX or NumPy array"),
    ],
)
def test_misuse(overlap, error, message):
    with pytest.raises(error, match=message):
        jaxmg.funm(np.ones((2, 3, 3)), jnp.exp, overlap=overlap)
