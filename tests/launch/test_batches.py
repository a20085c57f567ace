"""Leading batch axes, vmap and loops."""

import functools
import math
import re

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
    run_python,
)
from support.matrices import gaussian, positive_definite
from support.selection import full
from support.trivial import assert_weighed, weigh
from support.twins import TWINS, assert_close, assert_same_derivatives

quick = pytest.mark.quick
each_axis_type = pytest.mark.parametrize("axis_type", [AUTO, EXPLICIT], ids=str)
SIZE = 8
STACK = np.stack([positive_definite(SIZE, "complex128", c) for c in (2, 3, 5, 9)])
B = gaussian((4, SIZE, 2), "complex128")


@pytest.mark.full  # routines share the batching code, and CI has another batch of gradients
@pytest.mark.parametrize("name", TWINS)
def test_leading_axes_with_derivatives(name):
    ours, theirs = TWINS[name]
    how = {"T_A": 2, "mesh": line(3, AUTO), "backend": "cusolvermg"}
    a, b = STACK.reshape(2, 2, SIZE, SIZE), B.reshape(2, 2, SIZE, 2)
    assert_same_derivatives(lambda a, b: ours(a, b, **how), theirs, a, b)


@pytest.mark.every_value
@quick
@pytest.mark.parametrize("solve", [jaxmg.potrs, jaxmg.gesv])
@pytest.mark.parametrize(
    ("a", "b"),
    [
        (STACK, B[0, :, 0]),
        (STACK[0], B),
        (STACK[:, None], B[:3]),
        (STACK[:3], B[:, None]),
        (STACK[:0], B[:1]),
    ],
    ids=["vector", "one matrix", "a is outer", "b is outer", "empty"],
)
def test_leading_axes_broadcast(solve, a, b):
    x = solve(a, b, 2, line(2), backend="cusolvermg")
    np.testing.assert_allclose(x, np.linalg.solve(a, b), atol=1e-13, strict=True)


@pytest.mark.one_case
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


BATCH_SPECS = [P("y", "x", None), P("y", None, "x"), P("y", None, None), P(None, "x", "y")]


@quick
@each_axis_type
def test_a_sharded_batch_stays_sharded(axis_type, subtests):
    mesh = grid((2, 2), (axis_type,) * 2)
    for spec in BATCH_SPECS:
        with subtests.test(str(spec)):
            a = place(STACK, mesh, spec)
            compiled = jax.jit(functools.partial(weigh, in_specs=spec)).lower(a).compile()
            assert largest_buffer(compiled) < STACK.size
            for diagonal, weighted in (weigh(a), compiled(a)):
                assert_weighed(STACK, diagonal, weighted)
                assert_sharded(weighted, mesh, spec)


@pytest.mark.every_value
@each_axis_type
@pytest.mark.parametrize("spec", [*BATCH_SPECS[:2], *map(full, BATCH_SPECS[2:])], ids=str)
def test_so_it_does_in_a_real_routine(axis_type, spec):
    mesh = grid((2, 2), (axis_type,) * 2)
    a = place(STACK, mesh, spec)
    inverse = jaxmg.potri(a, 2, backend="cusolvermg")
    assert_close(inverse, np.linalg.inv(STACK))
    assert_sharded(inverse, mesh, spec)
    assert_close(
        jaxmg.gesv(STACK, B, 2, mesh, spec, backend="cusolvermg"), np.linalg.solve(STACK, B)
    )
    jitted = jax.jit(lambda a: jaxmg.potri(a, 2, in_specs=spec, backend="cusolvermg"))
    assert largest_buffer(jitted.lower(a).compile()) < STACK.size


@pytest.mark.every_value
@quick
@each_axis_type
def test_vmap_over_a_sharded_axis(axis_type):
    mesh = grid((2, 2), (axis_type,) * 2)
    named = {"spmd_axis_name": "y"} if axis_type == AUTO else {}
    invert = jax.vmap(lambda a: jaxmg.potri(a, 2, mesh, P("x"), backend="cusolvermg"), **named)
    inverse = jax.jit(invert)(place(STACK, mesh, P("y", "x")))
    assert_close(inverse, np.linalg.inv(STACK))
    assert_sharded(inverse, mesh, P("y", "x"))


def lapack_batches(compiled):
    """The name of each of jaxlib's LAPACK calls, and how many matrices it is given."""
    calls = re.findall(r'= \(?\w+\[([\d,]+)\].*"lapack_.(\w+)_ffi"', compiled.as_text())
    return [(name, math.prod(map(int, shape.split(",")[:-2]))) for shape, name in calls]


def assert_stays_in_place(function, twin, *arguments, **options):
    """No device sends anything, or has an array for all of the 12 members."""
    compiled = jax.jit(function, **options).lower(*arguments).compile()
    assert not re.search(r"all-gather|all-to-all|collective-permute|\[12,", compiled.as_text())
    assert_close(compiled(*arguments), jax.jit(twin)(*jax.device_get(arguments)))


def gradient(function):
    def loss(a, b):
        return sum(abs(x).sum() for x in jax.tree.leaves(function(a, b)))

    return jax.grad(loss)


DOZEN = np.stack([positive_definite(SIZE, "float64", c) for c in range(2, 14)])
DOZEN_B = gaussian((12, SIZE, 2))


@pytest.mark.one_case
@pytest.mark.parametrize("name", TWINS)
@pytest.mark.parametrize(
    "transform",
    [pytest.param(lambda f: f, id="plain"), pytest.param(gradient, marks=pytest.mark.slow)],
)
def test_a_batch_that_jit_hides_stays_in_place(name, transform):
    a, b = place((DOZEN, DOZEN_B), line(4, AUTO), P("x"))
    assert_stays_in_place(*map(transform, TWINS[name]), a, b)


@pytest.mark.every_value
@quick
@pytest.mark.parametrize("how", ["mesh", "context", "in_shardings", "vmap", "Explicit", "grid"])
def test_however_the_mesh_and_the_batch_are_given(how):
    mesh, spec = line(4, EXPLICIT if how == "Explicit" else AUTO), P("x")
    if how == "grid":
        mesh, spec = grid((2, 2), (AUTO,) * 2), P(("x", "y"))
    ours, theirs = TWINS["eigenvectors"]
    arguments, options = place((DOZEN, DOZEN_B), mesh, spec), {}
    if how == "in_shardings":
        arguments, options = (DOZEN, DOZEN_B), {"in_shardings": jax.NamedSharding(mesh, spec)}

    def function(a, b):
        return ours(a, b, mesh=mesh if how == "mesh" else None)

    function = jax.vmap(function) if how in ("vmap", "Explicit") else function
    with jax.set_mesh(mesh if how == "context" else None):
        assert_stays_in_place(function, theirs, *arguments, **options)


def test_a_batch_of_factors_from_jit_stays_split():
    mesh = line(4, AUTO)
    inverse = jax.jit(jaxmg.potrf)(place(DOZEN, mesh, P("x"))).inverse()
    assert_close(inverse, np.linalg.inv(DOZEN))
    assert_sharded(inverse, mesh, P("x"))


@pytest.mark.every_value
@quick
@pytest.mark.skipif(jax.__version_info__ >= (0, 12), reason="this jaxlib does not use the pool")
@pytest.mark.parametrize(
    ("size", "batch"), [(64, (2, 6)), pytest.param(6, (50, 101), marks=pytest.mark.slow)]
)
def test_no_batch_is_so_large_that_jaxlib_would_wait_for_its_pool(size, batch):
    def everything(a):
        return jaxmg.syevd(a), jaxmg.potri(a), jax.grad(lambda a: jaxmg.gesv(a, a).sum())(a)

    a = gaussian((*batch, size, size))
    a = jax.device_put(a @ a.mT + size * np.eye(size), jax.devices("cpu")[0])
    compiled = jax.jit(everything).lower(a).compile()
    calls = lapack_batches(compiled)
    flops = {"syevd": 5 * size**3, "potrf": size**3 // 3, "getrf": size**3, "trsm": size**2}
    assert {name for name, _ in calls} == set(flops)
    assert all(count == 1 or count * flops[name] <= 200_000 for name, count in calls)
    assert size > 6 or min(count for _, count in calls) > 100  # tiny ones still go in bulk
    (w, _), inverse, _ = compiled(a)
    assert_close((w, inverse), (np.linalg.eigvalsh(a), np.linalg.inv(a)))


@pytest.mark.slow
def test_a_sharded_stack_on_as_many_devices_as_cores():
    script = """
import os
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
import jax, jaxmg, numpy as np
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_enable_x64", True)
a = np.random.default_rng(0).standard_normal((16, 512, 512))
a = jax.device_put(a + a.mT, jax.NamedSharding(jax.make_mesh((2,), ("x",)), jax.P("x")))
print(jaxmg.syevd(a, return_status=True)[2].tolist())
"""
    assert run_python("-c", script).strip() == str([0] * 16)


@pytest.mark.parametrize("backend", [pytest.param("xla", marks=pytest.mark.slow), "local"])
def test_a_batched_solve_can_be_transposed(backend):
    a = place(STACK, line(2, AUTO), P(None, "x"))
    transposed = jax.linear_transpose(lambda b: jaxmg.gesv(a, b, backend=backend), B)
    assert_close(transposed(B), np.linalg.solve(STACK.mT, B))


@pytest.mark.one_case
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


@pytest.mark.slow
def test_a_jacobian():
    def solve(a):
        return jaxmg.gesv(a, np.ones(4), 1, line(2, AUTO), backend="xla")

    a = gaussian((4, 4))
    expected = jax.jacobian(lambda a: jnp.linalg.solve(a, np.ones(4)))(a)
    for jacobian in (jax.jacfwd, jax.jacrev):
        assert_close(jax.jit(jacobian(solve))(a), expected)


@quick
@pytest.mark.one_case
@pytest.mark.parametrize("backend", ["cusolvermg", "xla"])
def test_a_while_loop_that_stops_on_a_status(backend):
    def attempt(a, shift):
        shifted = a + jnp.eye(SIZE, dtype=a.dtype) * shift.astype(a.dtype)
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
