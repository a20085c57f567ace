"""The solvers for lineax."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

from support.devices import AUTO, largest_buffer, line
from support.matrices import gaussian, general, positive_definite
from support.twins import assert_close, assert_same_derivatives, hermitian_part

NAMES = ["Cholesky", "LU", "Tridiagonal"]


@pytest.fixture(scope="module")
def lx():
    """The tests on other versions of JAX collect this file, and lack the extra."""
    import lineax

    return lineax


def solver(name, backend="xla"):
    import jaxmg.lineax

    options = {} if name == "Tridiagonal" else {"T_A": 2, "backend": backend}
    return getattr(jaxmg.lineax, name)(mesh=line(3, AUTO), **options)


def operator(lx, name, a):
    if name == "Tridiagonal":
        return lx.TridiagonalLinearOperator(*(jnp.diag(a, k) for k in (0, -1, 1)))
    if name == "Cholesky":
        return lx.MatrixLinearOperator(-hermitian_part(a), lx.negative_semidefinite_tag)
    return lx.MatrixLinearOperator(a)


@pytest.mark.every_value
@pytest.mark.parametrize("name", NAMES)
def test_solutions_and_derivatives(lx, name):
    a = (positive_definite if name == "Cholesky" else general)(9, "complex128")
    assert_same_derivatives(
        lambda a, b: lx.linear_solve(operator(lx, name, a), b, solver(name)).value,
        lambda a, b: jnp.linalg.solve(operator(lx, name, a).as_matrix(), b),
        a,
        gaussian((9,), "complex128"),
    )


@pytest.mark.parametrize("name", NAMES)
def test_result_codes(lx, name):
    def result(a):
        return lx.linear_solve(
            operator(lx, name, a), jnp.ones(6), solver(name, "cusolvermg"), throw=False
        ).result

    assert result(jnp.eye(6)) == lx.RESULTS.successful
    assert result(jnp.eye(6).at[4, 4].set(0)) == lx.RESULTS.singular
    assert result(jnp.eye(6).at[4, 4].set(jnp.nan)) == lx.RESULTS.nonfinite_input


def test_a_state_is_reused_and_conjugated_on_pytrees(lx):
    a, b, lu = general(6, "complex128"), gaussian((6,), "complex128"), solver("LU", "cusolvermg")
    structure = [jax.ShapeDtypeStruct((3,), a.dtype)] * 2
    function = lx.FunctionLinearOperator(lambda x: jnp.split(a @ jnp.concatenate(x), 2), structure)
    state, _ = lu.conj(lu.init(function, {}), {})
    x = lx.linear_solve(lx.conj(function), jnp.split(b, 2), lu, state=state).value
    assert_close(np.concatenate(x), np.linalg.solve(a.conj(), b))


@pytest.mark.full
def test_the_svd_keeps_singular_values_near_underflow(lx):
    a = np.diag(np.float32([2.0**-120, 2.0**-130]))
    x = lx.linear_solve(lx.MatrixLinearOperator(a), a.sum(1), solver("SVD", "local")).value
    np.testing.assert_allclose(x, 1, rtol=1e-5)


def test_a_gradient_gathers_nothing(lx):
    a = jax.ShapeDtypeStruct(
        (900, 900), "float64", sharding=jax.NamedSharding(line(3, AUTO), P("x"))
    )

    def loss(a):
        return lx.linear_solve(lx.MatrixLinearOperator(a), jnp.ones(900), solver("LU")).value.sum()

    gradient = jax.jit(jax.grad(loss), out_shardings=a.sharding)
    assert largest_buffer(gradient.lower(a).compile()) < 900**2 / 2


@pytest.mark.parametrize("name", ["Cholesky", "Tridiagonal"])
def test_an_operator_without_the_tag_is_refused(lx, name):
    with pytest.raises(ValueError, match="tagged"):
        lx.linear_solve(lx.MatrixLinearOperator(jnp.eye(3)), jnp.ones(3), solver(name))


@pytest.mark.one_case
@pytest.mark.slow
@pytest.mark.usefixtures("implicit_promotion")
@pytest.mark.parametrize("name", ["QR", "SVD"])
@pytest.mark.parametrize("shape", [(4, 12), (12, 4)], ids=str)
def test_least_squares(lx, name, shape):
    def solve(method, a, b):
        return lx.linear_solve(lx.MatrixLinearOperator(a), b, method).value

    ours = solver(name)
    pair = (functools.partial(solve, each) for each in (ours, getattr(lx, name)()))
    assert_same_derivatives(
        *pair, gaussian(shape, "complex128"), gaussian(shape[:1], "complex128", 1)
    )


@pytest.mark.full
def test_the_svd_solver_at_both_ends_of_the_range(lx):
    a, b = np.diag([1, 0.5, 0]), np.array([2.0**-20, 2.0**-20, 1])
    for of_a, of_b in [(-10, 1020), (-1020, -1000), (1000, 0), (0, -1000)]:
        operator = lx.MatrixLinearOperator(jnp.asarray(np.ldexp(a, of_a)))
        x = lx.linear_solve(operator, jnp.asarray(np.ldexp(b, of_b)), solver("SVD", "local")).value
        assert_close(np.ldexp(np.asarray(x), of_a - of_b + 20), np.array([1.0, 2, 0]))
