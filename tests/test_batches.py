"""Leading batch axes, vmap and loops."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import PartitionSpec as P

import jaxmg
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
from support.matrices import gaussian, positive_definite
from support.twins import TWINS, assert_close, assert_same_derivatives

quick = pytest.mark.quick
each_axis_type = pytest.mark.parametrize("axis_type", [AUTO, EXPLICIT], ids=str)
SIZE = 8
STACK = np.stack([positive_definite(SIZE, "complex128", c) for c in (2, 3, 5, 9)])
B = gaussian((4, SIZE, 2), "complex128")


@pytest.mark.slow
@pytest.mark.parametrize("name", TWINS)
def test_leading_axes_with_derivatives(name):
    ours, theirs = TWINS[name]
    how = {"T_A": 2, "mesh": line(3, AUTO), "backend": "cusolvermg"}
    a, b = STACK.reshape(2, 2, SIZE, SIZE), B.reshape(2, 2, SIZE, 2)
    assert_same_derivatives(lambda a, b: ours(a, b, **how), theirs, a, b)


@quick
@pytest.mark.parametrize("solve", [jaxmg.potrs, jaxmg.gesv])
@pytest.mark.parametrize(
    ("a", "b"),
    [(STACK, B[0, :, 0]), (STACK[0], B), (STACK[:, None], B[:3]), (STACK[:0], B[:1])],
    ids=["vector", "one matrix", "outer", "empty"],
)
def test_leading_axes_broadcast(solve, a, b):
    x = solve(a, b, 2, line(2), backend="cusolvermg")
    np.testing.assert_allclose(x, np.linalg.solve(a, b), atol=1e-13, strict=True)


@each_backend
def test_one_failed_member_leaves_the_others_right(backend, kernels):
    a = STACK.copy()
    a[1, 3], a[1, :, 3], a[3, 0, 0] = 0, 0, np.nan
    how = {"T_A": 2, "mesh": line(2), "backend": backend, "return_status": True}

    def everything(a, b):
        values = jaxmg.syevd(a, return_eigenvectors=False, **how)
        return jaxmg.potrs(a, b, **how), jaxmg.gesv(a, b, **how), values

    cholesky, lu, (w, status) = jax.device_get(jax.jit(jax.vmap(everything))(a, B))
    for x, solve_status in (cholesky, lu):
        assert (solve_status[[0, 2, 3]] == [0, 0, -1]).all()
        assert solve_status[1] > 0
        assert np.isnan(x[1::2]).all()
        assert_close(x[::2], np.linalg.solve(a[::2], B[::2]))
    assert (status == [0, 0, 0, -1]).all()
    assert_close(w[:3], np.linalg.eigvalsh(a[:3]))


@quick
@each_axis_type
@pytest.mark.parametrize(
    "spec", [P("y", "x"), P("y", None, "x"), P("y"), P(None, "x", "y")], ids=str
)
def test_a_sharded_batch_stays_sharded(axis_type, spec):
    mesh, full = grid((2, 2), (axis_type,) * 2), P(*spec, *[None] * (3 - len(spec)))
    a = place(STACK, mesh, spec)
    inverse = jaxmg.potri(a, 2, backend="cusolvermg")
    assert_close(inverse, np.linalg.inv(STACK))
    assert_sharded(inverse, mesh, spec)
    assert_close(
        jaxmg.gesv(STACK, B, 2, mesh, full, backend="cusolvermg"), np.linalg.solve(STACK, B)
    )
    jitted = jax.jit(lambda a: jaxmg.potri(a, 2, in_specs=full, backend="cusolvermg"))
    assert largest_buffer(jitted.lower(a).compile()) < STACK.size


@quick
@each_axis_type
def test_vmap_over_a_sharded_axis(axis_type):
    mesh = grid((2, 2), (axis_type,) * 2)
    named = {"spmd_axis_name": "y"} if axis_type == AUTO else {}
    invert = jax.vmap(lambda a: jaxmg.potri(a, 2, mesh, P("x"), backend="cusolvermg"), **named)
    inverse = jax.jit(invert)(place(STACK, mesh, P("y", "x")))
    assert_close(inverse, np.linalg.inv(STACK))
    assert_sharded(inverse, mesh, P("y", "x"))


@quick
@pytest.mark.parametrize("factorise", [jaxmg.potrf, jaxmg.getrf])
def test_a_batch_of_factors_is_one_however_it_was_made(factorise):
    def make(a):
        return factorise(a, 2, line(2), P("x"), backend="cusolvermg")

    expected = np.linalg.solve(STACK, B)
    for factors in (make(STACK), jax.vmap(make)(STACK)):
        assert_close(factors.solve(B), expected)
        assert_close(jax.vmap(lambda f, b: f.solve(b))(factors, B), expected)
        each = jax.jit(lambda factors: lax.map(lambda f: f.solve(B[0]), factors))(factors)
        assert_close(each, np.linalg.solve(STACK, B[0]))


def test_a_jacobian():
    def solve(a):
        return jaxmg.gesv(a, np.ones(4), 1, line(2, AUTO), backend="xla")

    a = gaussian((4, 4))
    expected = jax.jacobian(lambda a: jnp.linalg.solve(a, np.ones(4)))(a)
    for jacobian in (jax.jacfwd, jax.jacrev):
        assert_close(jax.jit(jacobian(solve))(a), expected)


@quick
@pytest.mark.parametrize("backend", ["cusolvermg", "xla"])
def test_a_while_loop_that_stops_on_a_status(backend):
    def attempt(a, shift):
        shifted = a + shift * jnp.eye(SIZE)
        return jaxmg.potrs(shifted, B[0], 2, line(2, AUTO), backend=backend, return_status=True)

    @jax.jit
    def regularise(a):
        start = 0.25, (jnp.asarray(B[0]), jnp.int32(1))
        return lax.while_loop(
            lambda s: s[1][1] != 0, lambda s: (2 * s[0], attempt(a, 2 * s[0])), start
        )

    shift, (x, _) = regularise(-3 * STACK[0])
    assert shift == 4
    assert_close(x, np.linalg.solve(4 * np.eye(SIZE) - 3 * STACK[0], B[0]))


def test_leading_axes_that_do_not_broadcast():
    with pytest.raises(ValueError, match=r"leading axes of b, \(3,\).*\(4,\)"):
        jaxmg.gesv(STACK, B[:3])
    with pytest.raises(ValueError, match=r"batch of vectors has shape \(\.\.\., 8, 1\)"):
        jaxmg.gesv(STACK, B[..., 0])
