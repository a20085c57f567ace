"""The derivative of f(A) in the basis of its eigenvectors, for many spectra and kinds of f."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxmg._backends import local
from jaxmg._backends.operators import CallOperators
from jaxmg._drivers.functions.divided_differences import times_differences
from jaxmg._drivers.functions.neighbours import profile_of
from jaxmg._drivers.functions.searches import with_searches_tried
from jaxmg._matrix.matrix import DistMatrix
from support.devices import line
from support.matrices import hermitian
from support.selection import full

pytestmark = pytest.mark.usefixtures("implicit_promotion")
ONES = np.ones((6, 6))


@functools.partial(jax.jit, static_argnums=0)
def tangent(f, w, m, *constants):
    """Of f(diag(w) + t m), as `funm` finds it."""

    def of_vector(w):
        return f(w, *constants)

    def sampled(w):
        values = with_searches_tried(of_vector, w, of_vector(w))
        return values, profile_of(of_vector, w, values)

    m = m.astype(w.dtype)
    (values, profile), (df, _) = jax.jvp(sampled, (w,), (m.diagonal(),))
    whole = DistMatrix.replicated(m, CallOperators(line(1), local, (), (1, 1)).grid)
    return times_differences(whole, w, values, profile).local + jnp.diag(df)


def by_differences(f, w, m, step=3e-4):
    """The same in float64, from central differences of the fourth order."""

    def at(t):
        values, v = np.linalg.eigh(np.diag(np.float64(w)) + t * m)
        return (v * np.asarray(jax.jit(f)(values))) @ v.T

    return (8 * (at(step) - at(-step)) - (at(2 * step) - at(-2 * step))) / (12 * step)


def fermi(w, mu):
    return jax.nn.sigmoid(4 * (mu - w))


def newton(excess, mu):
    return lax.fori_loop(0, 12, lambda _, mu: mu - excess(mu) / jax.grad(excess)(mu), mu)


def fermi_by_iteration(w):
    return fermi(w, newton(lambda mu: fermi(w, mu).sum() - 3, (w[2] + w[3]) / 2))


def fermi_by_rule(w):
    def excess(mu):
        return fermi(w, mu).sum() - 3

    return fermi(w, lax.custom_root(excess, w.mean(), newton, lambda g, y: y / g(jnp.ones_like(y))))


def gibbs(w):
    weights = jnp.exp(w.min() - w)
    return weights / weights.sum()


def shifted(w):
    return w - w.min()


def normalised(w):
    return jnp.exp(1j * w) / jnp.linalg.norm(w)


def pairwise(w):
    return jnp.cos(w[:, None] - 2 * w).sum(1)


def lowest_five(w):
    return jnp.where(jnp.arange(6) < 5, jnp.sin(w), 0)


@pytest.mark.every_value
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 3e-4), ("float64", 3e-9)])
@pytest.mark.parametrize(
    "f",
    [
        fermi_by_iteration,
        gibbs,
        shifted,
        *map(full, (fermi_by_rule, normalised, pairwise, lowest_five)),
    ],
)
def test_a_function_of_the_whole_spectrum_at_any_gap(f, dtype, tolerance):
    m = hermitian(6) / 2
    for gap in (0, *np.geomspace(1e-16, 0.3, 40)):
        spectra = [np.r_[0, 0.5, 1, 1 + gap, 1 + 2 * gap, 2], np.r_[-1, 0, gap, 1, 1 + gap, 2]]
        spectra += [np.r_[0, 0, gap, 1, 1, 1 + gap]] * (f is gibbs)
        for w in np.array(spectra, dtype):
            expected = by_differences(f, w, m)
            limit = tolerance * abs(expected).max()
            np.testing.assert_allclose(tangent(f, w, m), expected, 0, limit, err_msg=str(w))


def test_gaps_at_which_the_rule_and_the_quotient_agree_within_rounding():
    """The choice between them then hangs on the last bit, and must be made only once."""
    gaps = 10 ** np.random.default_rng(0).uniform(-4, -0.3, (500, 6))
    for w in (1 + gaps.cumsum(1)).astype("float32"):
        x, y = np.meshgrid(np.float64(w), np.float64(w))
        expected = np.cos((x + y) / 2) * np.sinc((x - y) / (2 * np.pi))
        np.testing.assert_allclose(tangent(jnp.sin, w, ONES), expected, 0, 1e-4, err_msg=str(w))


def bisection(w, loop=lax.fori_loop):
    def halve(_, ends):
        middle = ends.mean()
        return jnp.where((fermi(w, middle).sum() > 3) == jnp.arange(2), middle, ends)

    return loop(0, 55, halve, jnp.stack([w[0] - 5, w[-1] + 5])).mean()


def unrolled(first, stop, body, x):
    return functools.reduce(lambda x, k: body(k, x), range(first, stop), x)


@pytest.mark.every_value
@pytest.mark.parametrize(
    ("dtype", "loop"),
    [("float32", lax.fori_loop), full("float64", lax.fori_loop), full("float64", unrolled)],
)
def test_a_bisection_gives_nan(dtype, loop):
    def f(w):
        return fermi(w, bisection(w, loop))

    w = np.r_[-1, 0, 0, 0, 1, 2].astype(dtype)
    for spectrum in (w, w * 1e-4, w + 20):
        assert np.isnan(tangent(f, spectrum, ONES).diagonal()).all()


@pytest.mark.full
def test_a_search_whose_derivative_is_right_or_stopped():
    def polished(w):
        return fermi(w, newton(lambda mu: fermi(w, mu).sum() - 3, bisection(w)))

    def stopped(w):
        return fermi(w, lax.stop_gradient(bisection(w)))

    w, m = np.r_[-1, 0, 0, 0, 1, 2.0], hermitian(6) / 2
    held = functools.partial(fermi, mu=bisection(w))
    for f, same in ((polished, polished), (stopped, held)):
        np.testing.assert_allclose(tangent(f, w, m), by_differences(same, w, m), 0, 1e-9)


@pytest.mark.every_value
@pytest.mark.parametrize(
    ("f", "shift"), [(jnp.log, 0), full(lambda w: jnp.log(w + 1e-5 * w.mean()), 1e-5)]
)
def test_a_graded_spectrum_beside_a_singularity(f, shift):
    w = np.geomspace(1e-9, 1, 200, dtype="float32")
    x, m = np.float64(w) + shift * w.mean(), 1 - np.eye(200)
    expected = np.log(x[:, None] / x) / (x[:, None] - x + np.eye(200))
    np.testing.assert_allclose(tangent(f, w, m), expected, 2e-3)


@pytest.mark.full
def test_a_jacobian_in_strips():
    w = np.repeat(np.linspace(0, 1, 200), 3)
    weights, h = np.exp(-w) / np.exp(-w).sum(), w[:, None] - w
    expected = np.where(h == 0, -1, np.expm1(-h) / np.where(h == 0, 1, h)) * weights
    m = 1 - np.eye(600)
    np.testing.assert_allclose(tangent(gibbs, w, m), expected * m, 1e-10)


def soft_threshold(w, threshold):
    return jnp.sign(w) * jnp.maximum(abs(w) - threshold, 0)


def soft_threshold_about_the_mean(w, threshold):
    return soft_threshold(w - w.mean(), threshold)


def small_step(w, threshold):
    return w + threshold * (w > 0)


@pytest.mark.every_value
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("f", "expected"),
    [(soft_threshold, 0.5), full(soft_threshold_about_the_mean, 0.5), full(small_step, 1.25)],
)
def test_an_accurate_quotient_is_kept(f, expected, dtype):
    for threshold in np.geomspace(200 * np.finfo(dtype).eps, 0.1, 30).astype(dtype):
        w = np.array([-1, -2 * threshold, 2 * threshold, 1], dtype)
        np.testing.assert_allclose(tangent(f, w, ONES[:4, :4], threshold)[1, 2], expected, 1e-5)


def test_a_noisy_quotient_is_not_kept():
    def f(w):
        return jnp.exp(w) - 1

    for gap in np.geomspace(1e-19, 1e-7, 200):
        w = np.r_[0, gap, 0.001, 0.001 + gap, 0.001 + 3 * gap, 0.01]
        expected = np.exp((w[1:] + w[:-1]) / 2)[[0, 2, 3]]
        np.testing.assert_allclose(np.diag(tangent(f, w, ONES), 1)[[0, 2, 3]], expected, 1e-11)


@pytest.mark.parametrize(
    "f",
    [
        pytest.param(lambda w: jnp.maximum(w, 0), id="kink"),
        pytest.param(shifted, id="least"),
        *(
            pytest.param(f, id=name, marks=pytest.mark.full)
            for name, f in {
                "jump": lambda w: 1.0 * (w > 0),
                "first": lambda w: 1.0 * (jnp.arange(6) < 1),
                "weights": lambda w: w * jnp.arange(6),
                "index": lambda w: w - w[0],
                "reversed": lambda w: w[::-1],
                "median": lambda w: w - jnp.median(w),
            }.items()
        ),
    ],
)
def test_no_derivative_is_nan(f):
    for w in (np.zeros(6), np.r_[0, 0, 0, 0, 1, 1.0], np.r_[1e-17, 2e-17, 3e-17, 5e-17, 1, 1]):
        assert np.isnan(tangent(f, w, ONES)).any()
    w, m = np.r_[-0.1, 0.1, 0.5, 1, 2, 3], hermitian(6) / 2
    np.testing.assert_allclose(tangent(f, w, m), by_differences(f, w, m), 0, 1e-9)


def relu_at_a_fixed_scale(w):
    return jax.nn.relu(w) * 2 / lax.stop_gradient(w.max())


@pytest.mark.every_value
@pytest.mark.parametrize("f", [full(jax.nn.relu), relu_at_a_fixed_scale])
def test_a_kink_in_a_null_space_that_does_not_move(f):
    def forwards(m):
        return tangent(f, np.r_[-1e-17, 0, 1e-17, 1, 1, 2], m)

    def backwards(m):
        return jax.vjp(forwards, m)[1](m)[0]

    moves = np.arange(6) >= 3
    m = np.where(moves[:, None] | moves, 1, 1e-16)
    for derivative in (forwards, backwards):
        np.testing.assert_allclose(derivative(m), m, 0, 1e-15)
        assert np.isnan(derivative(ONES)).any()


@pytest.mark.full
@pytest.mark.parametrize("outer", [jax.jacfwd, jax.grad])
@pytest.mark.parametrize("g", [jnp.sin, gibbs])
def test_a_mixed_derivative_where_f_is_linear(g, outer):
    def f(w, t):
        return w + t * g(w)

    m = hermitian(6) / 2
    mixed = jax.jit(outer(lambda t, w: (tangent(f, w, m, t) * m).sum()))
    for gap in (0, 1e-13, 1e-9, 1e-5, 0.1):
        w = np.r_[-3.0, 0, 1, 1 + gap, 1 + 2 * gap, 4]
        np.testing.assert_allclose(mixed(0.0, w), (by_differences(g, w, m) * m).sum(), 1e-7)
