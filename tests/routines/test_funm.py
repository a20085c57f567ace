"""Functions of a matrix, and their derivatives where eigenvalues meet."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from jax.scipy.linalg import expm
from jax.sharding import PartitionSpec as P

import jaxmg
from support.devices import AUTO, EXPLICIT, assert_sharded, each_backend, grid, line, place
from support.matrices import eigenproblems, gaussian, hermitian, positive_definite, rotated
from support.selection import full
from support.twins import assert_close, assert_same_derivatives, hermitian_part

pytestmark = pytest.mark.usefixtures("implicit_promotion")
LIBRARY = {"T_A": 2, "mesh": line(3, AUTO), "backend": "cusolvermg"}


@pytest.mark.full
@pytest.mark.every_value
@each_backend
@pytest.mark.parametrize(("dtype", "spec"), [("float32", P("x")), ("complex128", P(None, "x"))])
def test_the_identity_function_on_the_families(backend, kernels, dtype, spec, subtests):
    for name, a in eigenproblems(39, dtype).items():
        with subtests.test(name):
            found = jaxmg.funm(a, lambda w: w, 4, line(3), spec, backend=backend)
            assert found.dtype == dtype
            limit = 10 * 39 * np.finfo(dtype).eps * float(np.abs(a).sum(0).max())
            assert np.abs(np.asarray(found) - a).sum(0).max() <= limit


@pytest.mark.one_case
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize(
    ("shape", "spec"), [((), P()), ((70,), P("x")), ((72,), P(None, "x")), ((0,), P())]
)
def test_time_evolution(dtype, shape, spec):
    a, b = hermitian(12, dtype), gaussian((12, *shape))
    x = jaxmg.funm_multiply(a, lambda w: jnp.exp(-1j * w), b, in_specs=(P("x"), spec), **LIBRARY)
    assert x.dtype == "complex128"
    np.testing.assert_allclose(x, scipy.linalg.expm(-1j * a) @ b, atol=1e-12)


@pytest.mark.quick
def test_a_complex_function_of_a_real_matrix_on_an_explicit_grid():
    mesh, a = grid((2, 2), (EXPLICIT,) * 2), hermitian(20)
    found = jaxmg.funm(place(a, mesh, P("x", "y")), lambda w: jnp.exp(1j * w), 3, backend="xla")
    assert_sharded(found, mesh, P("x", "y"))
    assert_close(found, scipy.linalg.expm(1j * a))


def test_another_function_compiles_no_routine(caplog):
    a = hermitian(14)
    jaxmg.funm(a, jnp.sin)
    with jax.log_compiles():
        assert_close(jaxmg.funm(a, lambda w: 3 * w), 3 * a)
    assert "jaxmg" not in caplog.text


@pytest.mark.every_value
@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (lambda w: jax.lax.cond(w > 0, jnp.square, jnp.sin, w), lambda a: a @ a),
        (jax.grad(lambda w: w**2), lambda a: 2 * a),
        (lambda w: w > 0, lambda a: np.eye(len(a))),
        (lambda w: jax.pure_callback(np.square, w, w), lambda a: a @ a),
    ],
    ids=["cond", "grad", "bool", "no derivative"],
)
def test_kinds_of_function(f, expected):
    a = positive_definite(6)
    assert_close(jax.jit(lambda a: jaxmg.funm(a, f))(a), expected(a))


def weighted(matrix):
    return (matrix * gaussian(matrix.shape, seed=3)).real.sum()


@pytest.mark.one_case
@pytest.mark.parametrize("backend", ["xla", "cusolvermg", "local"])
def test_the_gradient_at_any_gap(backend, subtests):
    how = {**LIBRARY, "backend": backend}
    ours = jax.jit(jax.grad(lambda a: weighted(jaxmg.funm(a, jnp.exp, **how))))
    theirs = jax.jit(jax.grad(lambda a: weighted(expm(hermitian_part(a)))))
    matrices = {"identity": np.eye(9), "zero": np.zeros((9, 9))}
    for power in range(17):
        spectrum = np.r_[1 + 10.0**-power * np.arange(4), -1, -1, 0, 10.0**-power, 2]
        matrices[f"gaps of 1e-{power}"] = rotated(spectrum, "float64")
    for name, a in matrices.items():
        with subtests.test(name):
            assert_close(ours(a), theirs(a))


SPECTRA = {
    "rank two": np.r_[np.zeros(4), 1, 2],
    "graded": np.r_[1e-20, 2e-20, 1e-9, 1e-9, 0.5, 1],
    "periods apart": 2 * np.pi * np.arange(6),
}


@pytest.mark.every_value
@pytest.mark.parametrize(
    ("f", "spectrum", "differences"),
    [
        (lambda w: jnp.log(1 + w), "rank two", None),
        (
            lambda w: 1.0 * (w > 0.75),
            "graded",
            lambda x, y: ((x > 0.75) ^ (y > 0.75)) / (abs(x - y) + 1e-300),
        ),
        (jnp.sqrt, "graded", lambda x, y: 1 / (x**0.5 + y**0.5)),
        (jnp.sin, "periods apart", lambda x, y: 1.0 * (x == y)),
    ],
    ids=["cancels", "jumps", "singular", "periodic"],
)
def test_hard_functions(f, spectrum, differences):
    w = SPECTRA[spectrum]
    if differences is None:  # rotated, so that the zeros are only nearly equal
        a = rotated(w, "float64")
        expected = jax.grad(lambda a: weighted(jaxmg.funm(a, jnp.log1p)))(a)
    else:
        a, expected = (
            np.diag(w),
            differences(w[:, None], w) * hermitian_part(gaussian((6, 6), seed=3)),
        )
    found = jax.grad(lambda a: weighted(jaxmg.funm(a, f)))(a)
    np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-13)


@pytest.mark.full
def test_derivatives_in_what_f_closes_over():
    def ours(a, b, t):
        return jaxmg.funm_multiply(a, lambda w: jnp.exp(-1j * t * w), b, **LIBRARY)

    def theirs(a, b, t):
        return expm(-1j * t * hermitian_part(a)) @ b

    a, b = rotated(np.r_[0, 0, 1, 1, 1, 2, 3.0], "float64"), gaussian((7,), "complex128")
    assert_same_derivatives(jax.jit(ours), theirs, a, b, 0.7)
    assert_close(*(jax.grad(lambda t, f=f: f(a, b, t)[0].real)(0.7) for f in (ours, theirs)))


@pytest.mark.slow
@pytest.mark.parametrize("outer", [jax.jacfwd, full(jax.grad)])
def test_a_second_derivative_is_nan_only_if_it_splits_close_eigenvalues(outer):
    def curvature(exponential):
        def loss(t, a, direction):
            return weighted(exponential(a + t * direction, 1 + t))

        return functools.partial(jax.jit(outer(jax.grad(loss))), 0.0)

    ours = curvature(lambda a, t: jaxmg.funm(a, lambda w: jnp.exp(t * w)))
    theirs = curvature(lambda a, t: expm(t * a))
    direction = hermitian(5, seed=1)
    for gap in (0.3, 1e-3, 1e-5):
        a = rotated(np.r_[-1, 0, 1, 1 + gap, 1 + 2 * gap], "float64")
        np.testing.assert_allclose(ours(a, direction), theirs(a, direction), rtol=1e-9)
    for gap in (1e-12, 0):
        a = rotated(np.r_[-1, 0, 1, 1 + gap, 1 + 2 * gap], "float64")
        assert np.isnan(ours(a, direction))
        if outer is jax.jacfwd:
            assert_close(ours(a, a @ a), theirs(a, a @ a))
        else:
            assert np.isnan(ours(a, a @ a))


@pytest.mark.full
def test_a_coupled_function_on_explicit_axes():
    def loss(a):
        return weighted(jaxmg.funm(a, jax.nn.softmax, backend="xla"))

    def tangent(a):
        return jax.jvp(lambda a: jaxmg.funm(a, jax.nn.softmax, backend="xla"), (a,), (a,))[1]

    mesh, a = grid((2, 2), (EXPLICIT,) * 2), np.diag([0, 0, 1, 1.0])
    state = scipy.linalg.expm(a) / scipy.linalg.expm(a).trace()
    expected = state @ a - state * (state @ a).trace()
    assert_close(tangent(place(a, mesh, P("y"))), expected)
    with jax.set_mesh(mesh):
        stack = place(np.stack([a, a]), mesh, P("x", "y"))
        gradient = np.asarray(jax.jit(jax.grad(loss))(stack))
    np.testing.assert_allclose((gradient * a).sum(), weighted(np.stack([expected] * 2)))


@pytest.mark.full
def test_a_bisection_spoils_only_the_derivatives_that_move_it():
    def loss(a, count, scale):
        def f(w):
            def halve(k, mu):
                return mu - 0.5**k * jnp.sign(jax.nn.sigmoid(mu - w).sum() - count)

            return scale * jax.nn.sigmoid(jax.lax.fori_loop(0, 55, halve, 0.0) - w)

        return weighted(jaxmg.funm(a, f))

    arguments = np.stack([np.eye(4), np.diag([0, 0, 1, 1.0])]), 2.0, 1.0
    assert np.isnan(jax.jit(jax.grad(loss, 0))(*arguments)).all()
    assert np.isnan(jax.grad(loss, 1)(*arguments))
    np.testing.assert_allclose(jax.grad(loss, 2)(*arguments), loss(*arguments))


@pytest.mark.full
def test_the_gibbs_state_on_several_devices():
    def ours(a, b, t):
        return jaxmg.funm_multiply(a, lambda w: jax.nn.softmax(t * w), b, **LIBRARY)

    def theirs(a, b, t):
        exponential = expm(t * hermitian_part(a))
        return exponential @ b / jnp.trace(exponential)

    a, b = rotated(np.r_[0, 0, 1, 1, 1, 2, 3.0], "complex128"), gaussian((7,), "complex128")
    assert_same_derivatives(jax.jit(ours), theirs, a, b, 0.7)


@pytest.mark.slow
@pytest.mark.one_case
@pytest.mark.parametrize("backend", ["cusolvermg", "local"])
def test_each_member_fails_alone(backend):
    good, how = positive_definite(9), {**LIBRARY, "backend": backend, "return_status": True}
    a = np.stack([good, -good, np.triu(good), good * np.nan])
    root, status = jax.device_get(jaxmg.funm(a, jnp.sqrt, **how))
    assert status.tolist() == [0, -1, -2, -1]
    assert_close(root[0] @ root[0], good)
    assert np.isnan(root[1:]).all()
    assert jaxmg.funm_multiply(good, jnp.sqrt, np.full(9, np.inf), **how)[1] == -1


@pytest.mark.every_value
@pytest.mark.parametrize("size", [0, 1])
def test_tiny_orders(size):
    a, how = np.full((size, size), 4.0), {"mesh": line(2), "backend": "xla"}
    np.testing.assert_allclose(jaxmg.funm(a, jnp.sqrt, **how), a / 2, strict=True)
    np.testing.assert_allclose(jaxmg.funm_multiply(a, jnp.sqrt, a, **how), 2 * a, strict=True)


@pytest.mark.parametrize(
    ("f", "error"),
    [
        (jnp.sum, ValueError),
        (lambda w: w[1:], ValueError),
        (lambda w: (w, w), ValueError),
        (lambda w: w + np.ones(3), ValueError),
        ("exp", TypeError),
    ],
)
def test_a_wrong_function_leaves_a_donation_intact(f, error):
    a = jnp.eye(4)
    with pytest.raises(error, match="f must"):
        jaxmg.funm(a, f, donate=True)
    assert not a.is_deleted()


@pytest.mark.parametrize("gap", [0, 1e-9])
def test_a_function_that_rounds_badly(gap):
    a = rotated(np.repeat([0.01, 0.02, 0.03], 3) + gap * np.arange(9), "float64")
    pair = (lambda w: 1 / (jnp.exp(w) - 1), lambda w: 1 / jnp.expm1(w))
    assert_close(*(jax.grad(lambda a, f=f: weighted(jaxmg.funm(a, f)))(a) for f in pair))


@pytest.mark.slow
def test_a_function_that_has_only_a_gradient():
    @jax.custom_vjp
    def turn(w):
        return jnp.exp(1j * w)

    turn.defvjp(lambda w: (turn(w), w), lambda w, bar: ((1j * turn(w) * bar).real,))
    a, pair = rotated(np.r_[1, 1, 1, 2, 3.0], "float64"), (turn, lambda w: jnp.exp(1j * w))
    assert_close(*(jax.grad(lambda a, f=f: weighted(1j * jaxmg.funm(a, f)))(a) for f in pair))
