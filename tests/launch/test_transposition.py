"""A call that is linear in an argument can be transposed in it, as JAX's own can."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.sparse.linalg import bicgstab, cg, gmres
from jax.sharding import PartitionSpec as P

import jaxmg
from jaxmg import linalg
from support.devices import AUTO, EXPLICIT, line, place
from support.matrices import gaussian, positive_definite
from support.selection import full
from support.twins import assert_close

pytestmark = pytest.mark.usefixtures("implicit_promotion")

A, TALL = positive_definite(8, "complex128") + np.eye(8), gaussian((8, 4), "complex128")
B = gaussian((8,), "complex128", 1)

LINEAR = {
    "matmul in b": lambda x, **how: jaxmg.matmul(TALL, x, trans_a="C", **how),
    "matmul in a": lambda x, **how: jaxmg.matmul(x[:, None], TALL[:1], **how),
    "potrs": lambda x, **how: jaxmg.potrs(A, x, **how),
    "32-bit factor": lambda x, **how: jaxmg.gesv(A, x, factor_dtype="float32", **how),
    "trsm": lambda x, **how: jaxmg.trsm(A, x, trans="C", **how),
    "multiply": lambda x, **how: jaxmg.potrf(A, **how).multiply(x),
    "gels": lambda x, **how: jaxmg.gels(TALL, x, **how),
    "gels by the SVD": lambda x, **how: jaxmg.gels(TALL, x, rcond=1e-9, **how),
    "apply": lambda x, **how: jaxmg.geqrf(TALL, **how).apply(x, adjoint=True),
    "funm_multiply": lambda x, **how: jaxmg.funm_multiply(A, jnp.sqrt, x, **how),
}


def assert_transposes(function, x):
    """y^T (M x) = (M^T y)^T x"""

    def both(x):
        y = function(x)
        return (y * y.conj()).sum(), (jax.linear_transpose(function, x)(y.conj())[0] * x).sum()

    assert_close(*jax.jit(both)(x))


@pytest.mark.parametrize("name", [x if x == "matmul in a" else full(x) for x in LINEAR])
def test_each_linear_routine(name):
    how = {"mesh": line(4, AUTO), "in_specs": P(None, "x"), "backend": "xla"}
    assert_transposes(lambda x: LINEAR[name](x, **how), B)


@pytest.mark.parametrize(
    "solver", [pytest.param(gmres, marks=pytest.mark.quick), full(bicgstab), full(cg)]
)
def test_a_product_is_the_operator_of_an_iterative_solver(solver):
    def by_iteration(a):
        return solver(lambda x: linalg.matmul(a, x), B, tol=1e-14)[0]

    def with_gradient(solve):
        x, backwards = jax.vjp(solve, place(A, line(2, AUTO), P("x")))
        return x, backwards(B)

    assert_close(
        jax.jit(lambda: with_gradient(by_iteration))(),
        with_gradient(lambda a: jnp.linalg.solve(a, B)),
    )


@pytest.mark.full
def test_a_factor_is_a_preconditioner():
    def solve(a, factor):
        return bicgstab(lambda x: factor.solve(linalg.matmul(a, x)), B, M=factor.solve, tol=1e-14)

    a, near = place(A, line(2, AUTO), P("x")), A + np.eye(8)
    found, _ = jax.jit(solve)(a, jaxmg.getrf(near, mesh=line(2, AUTO), backend="xla"))
    assert_close(found, np.linalg.solve(A, near @ B))


@pytest.mark.full
@pytest.mark.parametrize("backend", ["xla", "local"])
def test_inside_shard_map_on_explicit_axes_and_for_a_batch(backend):
    solve = jax.shard_map(
        lambda a, b: jaxmg.gesv(a, b, in_specs=P("x"), backend=backend),
        mesh=line(2, AUTO),
        in_specs=(P("x"), P()),
        out_specs=P(),
    )
    assert_transposes(lambda b: solve(A, b), B)
    with jax.set_mesh(line(2, EXPLICIT)):
        a, b = place(A, line(2, EXPLICIT), P("x")), place(TALL.T, line(2, EXPLICIT), P())
        product = jax.vmap(lambda x: jaxmg.matmul(a, x, backend=backend))
        assert_close(jax.linear_transpose(product, b)(product(b))[0], TALL.T @ A.T @ A)


def test_a_failure_spoils_the_transpose_too():
    a = np.diag([1, np.inf, 1])
    assert np.isnan(jax.linear_transpose(lambda x: jaxmg.matmul(a, x), a[0])(a[0])).all()


@pytest.mark.parametrize("function", [lambda a: jaxmg.matmul(a, a), lambda a: jaxmg.gesv(a, A)])
def test_what_is_not_linear_is_refused(function):
    with pytest.raises(TypeError, match="Only a linear function"):
        jax.eval_shape(jax.linear_transpose(function, A), A)
