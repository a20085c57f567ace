"""Each replacement gives what JAX's operation does, with the same derivatives and batches."""

import itertools

import jax
import jax.numpy as jnp
import jax.scipy.linalg as jsl
import numpy as np
import pytest
from jax import lax

import jaxmg
from support.adverse import wilkinson_growth
from support.devices import AUTO, grid, largest_buffer, line
from support.matrices import gaussian, positive_definite
from support.selection import full
from support.twins import assert_close, assert_same_derivatives, hermitian_part

pytestmark = pytest.mark.usefixtures("implicit_promotion")
SIZE = 70  # more columns than are replicated, and no multiple of the devices
A = positive_definite(SIZE, "complex128") + gaussian((SIZE, SIZE), "complex128") / 900
T = gaussian((SIZE, 9), "complex128")


def distributed(function, mesh=None):
    return jaxmg.distribute(function, mesh or line(3, AUTO), min_size=8)


def unphased(w, v):
    return w, v * v.conj().sum(-2, keepdims=True)


def rebuilt(u, s, vh):
    return s, (u * jnp.arange(len(s))) @ vh


def similar(t, z):
    return z @ jnp.triu(t) @ z.conj().T


def triangular_solves(a, t):
    options = "left_side", "lower", "transpose_a", "conjugate_a", "unit_diagonal"
    # Every pair of values occurs.
    rows = (1, 1, 1, 1, 1), (1, 0, 0, 1, 0), (0, 1, 0, 0, 1), (0, 0, 1, 0, 0), (0, 1, 1, 1, 0)
    settings = [dict(zip(options, map(bool, row), strict=True)) for row in rows]
    sides = t, a, t.T, a, t.T
    return [lax.linalg.triangular_solve(a, b, **x) for b, x in zip(sides, settings, strict=True)]


def reflections(a, t):
    packed, tau = jnp.linalg.qr(t, "raw")
    flags = itertools.product((True, False), repeat=2)
    products = [lax.linalg.ormqr(packed.T, tau, a, left=x, transpose=y) for x, y in flags]
    wide = jnp.linalg.qr(t.T, "raw")
    return packed, tau, wide, products, lax.linalg.householder_product(packed.T, tau)


CASES = {
    "products": lambda a, t: [a @ t, t.T @ a, a @ a.conj().T, a.real @ t, a @ t[:, 0], t[:, 0] @ a],
    "contractions": lambda a, t: [
        jnp.einsum(
            "bij,bkj->bki", a.reshape(2, 35, SIZE), t[:, :8].T.reshape(2, 4, SIZE).repeat(3, 1)
        ),
        jnp.einsum("jik,lkj->il", a.reshape(7, SIZE, 10), t.reshape(9, 10, 7)),
    ],
    "cholesky": lambda a, t: [jsl.cholesky(a, lower) for lower in (False, True)],
    "triangular_solve": triangular_solves,
    "lu": lambda a, t: [*jsl.lu(a[::-1]), jsl.lu_factor(a[:40])[0], jsl.lu_factor(a[::-1, :40])[0]],
    "solve": lambda a, t: [jnp.linalg.solve(a, t[:, 0]), jnp.linalg.inv(a)],
    "determinant": lambda a, t: [jnp.linalg.det(3 * a), *jnp.linalg.slogdet(a)],
    "eigh": lambda a, t: unphased(*jnp.linalg.eigh(hermitian_part(a[:12, :12]), "U")),
    "eigvalsh": lambda a, t: jnp.linalg.eigvalsh(a[:12, :12]),
    "qr": lambda a, t: [*jnp.linalg.qr(t)],
    "svd": lambda a, t: [rebuilt(*jnp.linalg.svd(t, False)), jnp.linalg.svdvals(t)],
    "reflections": reflections,
    "eigvals": lambda a, t: (jnp.linalg.eigvals(a[:12, :12] * 9) ** 3).sum(),
    "eig": lambda a, t: [(abs(v) ** 2).sum(1) for v in lax.linalg.eig(a[:20, :20].real)[1:]],
    "schur": lambda a, t: similar(*jsl.rsf2csf(*jsl.schur(a.real))),
    "hessenberg": lambda a, t: jsl.hessenberg(a[:20, :20], calc_q=True),
    "expm": lambda a, t: jsl.expm(a),
    "sqrtm": lambda a, t: jsl.sqrtm(a.real),
    "funm": lambda a, t: jsl.funm(a[:12, :12], jnp.sin),
    "solve_sylvester": lambda a, t: jsl.solve_sylvester(a, a[:9, :9], t, tol=1e-3),
}
# These are slow to compile, and the routines behind them have tests of their own.
OUTSIDE_CI = "eigvals", "schur", "expm", "funm", "solve_sylvester"


@pytest.mark.every_value
@pytest.mark.parametrize("name", [full(x) if x in OUTSIDE_CI else x for x in CASES])
def test_values(name):
    ours = distributed(CASES[name])
    assert "whole" not in ours.report(A, T)
    assert "distributed" in ours.report(A, T)
    assert name not in ("expm", "sqrtm", "solve_sylvester") or name in ours.report(A, T)
    assert_close(ours(A, T), jax.jit(CASES[name])(A, T))


@pytest.mark.parametrize("name", ["products", *map(full, list(CASES)[1:])])
@pytest.mark.slow
def test_values_on_two_axes(name):
    ours = distributed(CASES[name], grid((2, 2), (AUTO, AUTO)))
    assert_close(ours(A, T), jax.jit(CASES[name])(A, T))


@pytest.mark.slow
@pytest.mark.parametrize("kernels", ["cuda", full("lax")], indirect=True)
def test_the_steps_that_no_routine_has_in_the_forms_for_gpus(kernels):
    def program(a, t):
        packed, tau = jnp.linalg.qr(t, "raw")
        return jsl.solve_triangular(a, lax.linalg.ormqr(packed.T, tau, a), lower=True)

    a, t = A.real, gaussian((SIZE, 40))
    a = np.where(np.tri(SIZE), a, 7)
    assert_close(distributed(program)(a, t), program(a, t))


# The others take their routine's derivative, or JAX's own rule as the Cholesky factor does.
IN_CI = "products", "cholesky", "solve"
NONE_IN_JAX = "reflections", "eig", "schur", "hessenberg", "sqrtm", "funm", "solve_sylvester"


@pytest.mark.every_value
@pytest.mark.parametrize(
    "name", [x if x in IN_CI else full(x) for x in CASES if x not in NONE_IN_JAX]
)
def test_derivatives(name):
    assert_same_derivatives(distributed(CASES[name]), CASES[name], A, T)


@pytest.mark.quick
def test_nan_and_inf_spread_as_in_jax():
    a, b = A.real.copy(), A.imag.copy()
    b[5, 1], b[60, 2], b[3, 4] = np.nan, np.inf, -np.inf
    spoilt = a.copy()
    spoilt[7, 30], spoilt[0, 3] = np.inf, 0

    @jax.jit
    def products(a, b):
        return a @ b, b.T @ a

    def solves(a, b):
        return jsl.solve_triangular(a + jnp.triu(a * jnp.nan, 1), b, lower=True), jnp.linalg.solve(
            a, b
        )

    for found, expected in zip(distributed(products)(spoilt, b), products(spoilt, b), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-12)
    for found, expected in zip(distributed(solves)(a, b), solves(a, b), strict=True):
        np.testing.assert_array_equal(np.isfinite(found), np.isfinite(expected))
        np.testing.assert_allclose(found[:, 5:], expected[:, 5:], atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", full("complex128")])
def test_an_infinite_variance_masks_a_point(dtype):
    def program(a, b):
        factor = jsl.cho_factor(a, lower=True)
        return factor[0], jsl.cho_solve(factor, b), jnp.linalg.solve(a, b)

    a, b, kept = positive_definite(SIZE, dtype), gaussian((SIZE,), dtype), np.arange(SIZE) != 3
    a[3, 3] = np.inf
    lower, *solutions = distributed(program)(a, b)
    assert lower[3, 3] == np.inf
    expected = np.insert(np.linalg.solve(a[kept][:, kept], b[kept]), 3, 0)
    np.testing.assert_allclose(solutions, [expected] * 2, atol=300 * np.finfo(dtype).eps)


def test_the_work_is_in_the_precision_of_the_result():
    def program(a, b):
        return jnp.linalg.solve(a, b), jnp.matmul(a, a, preferred_element_type=float)

    a, b = A.real.astype("float32"), T.real
    assert_close(distributed(program)(a, b), program(a, b))


def test_a_vmap_over_vectors_is_one_operation():
    def solve(a, b):
        return jsl.solve_triangular(a, a @ b)

    ours, expected = (jax.jit(jax.vmap(f, (None, 1))) for f in (distributed(solve), solve))
    a = A[:69, :69]
    assert_close(ours(a, a), expected(a, a))
    assert largest_buffer(ours.lower(a, a).compile()) < a.size


@pytest.mark.slow
def test_our_derivative_is_nan_where_jaxs_is_not_determined():
    def first_entry(a):
        return jnp.linalg.eigh(a)[1][0, 0] ** 2

    q = np.linalg.qr(gaussian((8, 8)))[0]
    repeated = (q * np.r_[1, 1, 2:8]) @ q.T
    assert np.isnan(jax.grad(distributed(first_entry))(repeated)).any()


@pytest.mark.full
@pytest.mark.parametrize(
    "function",
    [
        lambda a: jsl.funm(a, jnp.sin),
        lambda a: jsl.solve_sylvester(a, A[:60, :60], a),
        jsl.sqrtm,
        jsl.expm,
    ],
    ids=["funm", "solve_sylvester", "sqrtm", "expm"],
)
def test_a_batch_of_general_matrices_stays_split(function):
    batch, mapped = np.stack([A[:60, :60], A[:60, :60].T]), jax.vmap(function)
    ours = jax.jit(distributed(mapped)).lower(batch).compile()
    assert largest_buffer(ours) < batch.size
    assert_close(ours(batch), mapped(batch))


@pytest.mark.slow
def test_a_solve_guards_against_growth():
    a, x = wilkinson_growth(SIZE), gaussian((SIZE,))
    assert_close(distributed(jnp.linalg.solve)(a, a @ x), x)


@pytest.mark.slow
def test_a_function_is_not_known_by_its_name():
    @jax.jit
    def solve(a, b):
        return 2 * jsl.solve_triangular(a, b)

    assert_close(distributed(solve)(A, T), solve(A, T))


STEPS = {
    "gather": lambda a: a[np.arange(len(a))[::-1]],
    "scatter": lambda a: a.at[np.arange(len(a))[::-1]].add(a),
    "row": lambda a: a[a[0, 0].astype(int)],
    "update": lambda a: lax.dynamic_update_slice(a, a[:9], (a[0, 0].astype(int), 0)),
    "cumsum": lambda a: a.cumsum(0),
    "map": lambda a: lax.map(jnp.cumsum, a),
    "sort": lambda a: jnp.sort(a, 0),
    "identity": lambda a: (a, jnp.eye(len(a))),
}


@pytest.mark.every_value
@pytest.mark.parametrize("name", STEPS)
def test_the_steps_between_gather_nothing(name):
    def program(a):
        return STEPS[name](a @ a)

    a = gaussian((96, 96))
    ours = jax.jit(distributed(program, line(4, AUTO))).lower(a).compile()
    assert largest_buffer(ours) < a.size
    assert_close(ours(a), program(jnp.asarray(a)))
