"""The solves' arguments and placement, and factors as pytrees."""

import pickle
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

import jaxmg
from support import ratios
from support.devices import (
    AUTO,
    EXPLICIT,
    assert_replicated,
    assert_sharded,
    grid,
    largest_buffer,
    line,
    place,
)
from support.matrices import gaussian, general, positive_definite
from support.ratios import assert_solution

N = 36
A, B = positive_definite(N, "complex128"), gaussian((N,), "complex128")
MATRIX = {jaxmg.potrs: A, jaxmg.potrf: A, jaxmg.gesv: general(N, "complex128")}
MATRIX[jaxmg.getrf] = MATRIX[jaxmg.gesv]
each_solve = pytest.mark.parametrize("solve", [jaxmg.potrs, jaxmg.gesv])
each_factorisation = pytest.mark.parametrize("factorise", [jaxmg.potrf, jaxmg.getrf])
on_both = pytest.mark.parametrize("backend", ["xla", "cusolvermg"])
quick = pytest.mark.quick


@pytest.mark.one_case
@each_solve
@on_both
def test_a_spec_may_be_bare_or_one_of_a_tuple(solve, backend):
    for specs in (P("x", None), (P("x", None),), (P("x", None), P(None, None)), (P("x"), P("x"))):
        x = solve(2 * np.eye(N), np.ones(N), 2, line(3), specs, backend=backend)
        np.testing.assert_allclose(x, np.full(N, 0.5), rtol=1e-15, strict=True)


@pytest.mark.full
@each_solve
@on_both
def test_an_explicit_grid_with_any_shape_of_b(solve, backend):
    mesh = grid((2, 2), (EXPLICIT, EXPLICIT))
    a = place(MATRIX[solve], mesh, P("x", "y"))
    for shape in ((N,), (N, 1), (N, 3), (N, 2 * N)):
        b = gaussian(shape, "complex128")
        x = jax.jit(lambda a, b: solve(a, b, 4, backend=backend))(a, b)
        assert_solution(MATRIX[solve], x, b)
        assert_sharded(x, mesh, P(("x", "y")) if shape == (N, 2 * N) else P())


@pytest.mark.every_pair
@pytest.mark.parametrize("count", [4, 68, 67])
@pytest.mark.parametrize("spec", [P("x"), P(None, "y"), P("y", "x"), P(None, ("x", "y"))], ids=str)
def test_x_is_sharded_like_b(spec, count):
    mesh, b = grid((2, 2), (EXPLICIT, EXPLICIT)), gaussian((N, count), "complex128")
    factor = jaxmg.potrf(A, 4, mesh, (P(("x", "y")), spec), backend="cusolvermg")
    assert_solution(A, factor.solve(b), b)
    if count != 67:
        assert_sharded(factor.solve(b), mesh, spec)
        x = jaxmg.potrs(A, place(b, mesh, spec), 4, mesh, backend="cusolvermg")
        assert_solution(A, x, b)
        assert_sharded(x, mesh, spec)


@pytest.mark.slow
@pytest.mark.every_value
@pytest.mark.parametrize("spec", [P("y"), P(None, "x"), P("x", "y")], ids=str)
@pytest.mark.parametrize("backend", ["xla", "cusolvermg", "local"])
def test_matrix_results_are_sharded_as_in_specs_says(backend, spec):
    mesh = grid((2, 2), (AUTO, AUTO))
    lower = jaxmg.potrf(A, 4, mesh, spec, backend=backend).lower()
    inverse = jaxmg.potri(A, 4, mesh, spec, backend=backend)
    assert ratios.cholesky(A, lower) < ratios.SOLVE_LIMIT
    assert ratios.inverse(A, inverse) < ratios.SOLVE_LIMIT
    assert_sharded(lower, mesh, spec)
    assert_sharded(inverse, mesh, spec)
    a = MATRIX[jaxmg.gesv]
    assert_solution(a, jaxmg.gesv(a, B, 4, mesh, spec, backend=backend), B)


@pytest.mark.every_value
@each_solve
@pytest.mark.parametrize("backend", ["auto", "xla", "cusolvermg"])
def test_without_a_mesh(solve, backend):
    a = jax.device_put(MATRIX[solve], jax.devices()[3])
    x = solve(a, B, backend=backend)
    assert x.sharding == a.sharding
    assert_solution(MATRIX[solve], x, B)


@pytest.mark.one_case
@quick
@each_solve
def test_without_a_mesh_b_comes_to_a(solve):
    on_one = jax.device_put(A, jax.devices()[3])
    for a in (A, A.astype(">c16"), on_one):
        for b in (place(B, line(4), P("x")), jax.device_put(B, jax.devices()[5])):
            assert_solution(A, solve(a, b), B)
    assert_solution(A, jax.jit(solve)(A, place(B, line(4), P("x"))), B)
    factor = jaxmg.potrf(on_one)
    with jax.set_mesh(line(4)):
        x = factor.solve(B)
    assert_solution(A, x, B)


@pytest.mark.parametrize("axis_type", [AUTO, EXPLICIT], ids=str)
def test_a_grid_is_not_gathered_on_its_way_to_rows_of_unequal_shards(axis_type):
    mesh = grid((2, 4), (axis_type,) * 2)
    a = jax.ShapeDtypeStruct((1028, 1028), "f8", sharding=jax.NamedSharding(mesh, P("x", "y")))

    @jax.jit
    def use(a):
        x = jaxmg.potrs(a, a, 32, in_specs=(P("x", "y"),) * 2, backend="cusolvermg")
        return jaxmg.block_to_cyclic(a, 32, in_specs=P("x", "y")), x.sum()

    assert largest_buffer(use.lower(a).compile()) < 1028**2 / 4


@pytest.mark.one_case
@each_factorisation
def test_a_factor_follows_its_devices(factorise):
    for ids in ((0, 1, 2), (6, 4, 3)):
        mesh = Mesh([jax.devices()[i] for i in ids], ("x",))
        x = jax.jit(lambda factor: factor)(factorise(A, 4, mesh, backend="cusolvermg")).solve(B)
        assert_solution(A, x, B)
        assert_replicated(x, mesh)


@pytest.mark.every_value
@quick
@each_factorisation
@on_both
@pytest.mark.parametrize("axis_type", [AUTO, EXPLICIT], ids=str)
def test_a_factor_passes_through_jit_scan_and_cond(factorise, backend, axis_type):
    mesh, matrix = line(3, axis_type), MATRIX[factorise]
    a, bs = place(matrix, mesh, P("x")), gaussian((3, N), "complex128")

    @jax.jit
    def solve_each(factor, a):
        def step(factor, inputs):
            b, refresh = inputs
            factor = lax.cond(refresh, lambda: factorise(2 * a, 5, backend=backend), lambda: factor)
            return factor, factor.solve(b)

        return lax.scan(step, factor, (bs, jnp.array([False, True, False])))

    first = factorise(a, 5, backend=backend)
    last, xs = solve_each(first, a)
    for scale, x, b in zip((1, 2, 2), np.asarray(xs), bs, strict=True):
        assert_solution(scale * matrix, x, b)
    assert_solution(2 * matrix, last.solve(B), B)
    assert_solution(matrix, jax.jit(lambda b: first.solve(b))(B), B)
    assert max(leaf.addressable_shards[0].data.size for leaf in jax.tree.leaves(last)) == 15 * N


@on_both
def test_a_fallback_inside_cond_finds_the_matrix_intact(backend):
    mesh = line(4, AUTO)

    @jax.jit
    def solve(a):
        x, status = jaxmg.potrs(a, B, 4, mesh, return_status=True, backend=backend)
        return lax.cond(status == 0, lambda: x, lambda: jaxmg.gesv(a, B, 4, mesh, backend=backend))

    for matrix in (A, A - 0.5 * np.eye(N)):
        a = place(matrix, mesh, P("x"))
        assert_solution(matrix, solve(a), B)
        np.testing.assert_array_equal(a, matrix)


@pytest.mark.one_case
@each_solve
@pytest.mark.parametrize("backend", ["xla", "cusolvermg", "local"])
def test_one_failed_member_of_a_vmap_leaves_the_others_right(solve, backend):
    batch = np.stack([A, A, 2 * A])
    batch[1, 5] = batch[1, :, 5] = 0
    mapped = jax.vmap(lambda a: solve(a, B, 4, line(2, AUTO), return_status=True, backend=backend))
    xs, status = jax.device_get(mapped(batch))
    assert status.tolist() == [0, 6, 0]
    assert np.isnan(xs[1]).all()
    assert_solution(2 * A, xs[2], B)


@pytest.mark.every_value
@quick
@each_solve
@on_both
@pytest.mark.parametrize("spec", [P("x"), P(None, "x")], ids=str)
def test_donation(solve, backend, spec):
    a, b = place(MATRIX[solve], line(3), spec), jnp.asarray(B)
    assert_solution(MATRIX[solve], solve(a, b, 4, donate=True, backend=backend), B)
    assert a.is_deleted()
    assert not b.is_deleted()


def test_a_matrix_that_is_also_b_is_not_donated():
    a = place(A, line(3), P("x"))
    assert_solution(A, jaxmg.gesv(a, a, 4, donate=True, backend="cusolvermg"), A)
    np.testing.assert_array_equal(a, A)


@pytest.mark.every_value
@each_solve
@pytest.mark.parametrize(
    ("a_type", "b_type"),
    [("int32", "bool"), ("int64", "float32"), ("float32", "float64"), ("float64", "complex64")],
)
@pytest.mark.usefixtures("implicit_promotion")
def test_types_promote_as_in_jax(solve, a_type, b_type):
    a, b = (np.eye(4) + 1).astype(a_type), np.ones(4, b_type)
    x = solve(a, b, 1, line(2), backend="cusolvermg")
    np.testing.assert_allclose(x, jnp.linalg.solve(a, b), rtol=1e-6, strict=True)


@pytest.mark.one_case
@each_factorisation
@on_both
def test_a_real_factor_solves_for_complex_b(factorise, backend):
    a = positive_definite(N)
    assert_solution(a, factorise(a, 4, line(2), backend=backend).solve(B), B)


def test_results_come_in_order():
    x, logdet, status = jaxmg.potrs(A, B, return_logdet=True, return_status=True)
    assert (x.shape, logdet.dtype, status.dtype) == ((N,), np.float64, np.int32)
    assert repr(jaxmg.getrf(A)) == "LUFactor(N=36, dtype=complex128, backend='local')"


@each_solve
@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"b": np.ones(5)}, ValueError, r"b must have shape \(36,\) or \(36, K\), got \(5,\)"),
        ({"b": np.ones((N, 1, 1))}, ValueError, "b must have shape"),
        ({"b": 1.0}, TypeError, "b must be a JAX or NumPy array, got float"),
        ({"b": np.ones(N, "float16")}, TypeError, "b has dtype float16"),
        ({"in_specs": (P("x"), P("z"))}, ValueError, "in_specs .*got P.*'z'"),
        ({"in_specs": (P("x"), P(None, "x"))}, ValueError, "splits the columns of b"),
    ],
)
def test_misuse_leaves_even_a_donated_matrix_intact(solve, arguments, error, message):
    a = place(A, line(2), P("x"))
    with pytest.raises(error, match=message):
        solve(**{"a": a, "b": B, "donate": True, **arguments})
    assert not a.is_deleted()


def test_misuse_of_a_factor():
    factor = jaxmg.getrf(A, 4, line(2), backend="cusolvermg")
    with pytest.raises(ValueError, match="trans must be 'N', 'T' or 'C', got 'H'"):
        factor.solve(B, "H")
    with pytest.raises(ValueError, match=r"made on a mesh of shape \{'x': 2\}"):
        jax.device_get(factor).solve(B)


def abstract(*shape, spec):
    return jax.ShapeDtypeStruct(shape, "float64", sharding=jax.NamedSharding(line(8), spec))


@pytest.mark.every_value
@each_solve
@pytest.mark.parametrize("count", [1, 46341 * 8])
def test_no_device_holds_much_more_than_a_shard_at_once(solve, count):
    size = 46341 * 8
    a, b = abstract(size, size, spec=P("x")), abstract(size, count, spec=P("x"))
    compiled = jax.jit(lambda a, b: solve(a, b, 128, backend="xla")).lower(a, b).compile()
    assert size**2 / 8 <= largest_buffer(compiled) < 1.01 * size**2 / 8


@pytest.mark.every_value
@each_factorisation
def test_a_narrow_solve_sends_only_pieces_of_the_vectors(factorise):
    factor = factorise(np.eye(512), 16, line(8), backend="xla")
    text = jax.jit(lambda f, b: f.solve(b)).lower(factor, np.ones((512, 2))).compile().as_text()
    sent = re.findall(r"f64\[([\d,]*)\]\S* (?:all-\w+|collective-\w+)", text)
    assert set(sent) - {""} == {"2,16", "2,512", "8,2,64"}  # a tile, or all in either shape


def test_a_factor_that_was_used_can_be_pickled():
    factor = jaxmg.potrf(A)
    x = factor.solve(B)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(factor)).solve(B), x)
