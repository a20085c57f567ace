"""Meshes, specs and jit. These share one layer, so most name the backend that compiles fastest."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

import jaxmg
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
from support.matrices import hermitian
from support.ratios import assert_eigenpairs, assert_eigenvalues

A = hermitian(24, "complex128")
SPECS = [P("x"), P("x", None), P(None, "x"), P("x", "y"), P(("x", "y"), None), P(None, ("x", "y"))]
each_axis_type = pytest.mark.parametrize("axis_type", [AUTO, EXPLICIT], ids=str)
quick = pytest.mark.quick


def solve(a, mesh=None, spec=None, backend="cusolvermg", **options):
    return jaxmg.syevd(a, 2, mesh, spec, backend=backend, **options)


def assert_solved(results, mesh, spec, a=A):
    w, v = results
    assert_eigenpairs(a, w, v)
    assert_replicated(w, mesh)
    assert_sharded(v, mesh, spec)


@pytest.mark.sweep
@quick
@pytest.mark.parametrize("spec", SPECS, ids=str)
@pytest.mark.parametrize("types", [(AUTO, AUTO), (EXPLICIT, EXPLICIT), (EXPLICIT, AUTO)], ids=str)
@pytest.mark.parametrize("backend", ["cusolvermg", "local"])
def test_specs(backend, types, spec):
    mesh = grid((2, 2), types)
    assert_solved(solve(A, mesh, spec, backend), mesh, spec)
    jitted = jax.jit(lambda a: solve(a, mesh, spec, backend))
    assert_solved(jitted(place(A, mesh, spec)), mesh, spec)


@pytest.mark.sweep
@pytest.mark.parametrize("spec", [P(None, "y"), P("y", "x"), P(None, ("y", "x")), P()], ids=str)
def test_specs_on_xla(spec):
    mesh = grid((2, 2), (EXPLICIT, EXPLICIT))
    assert_solved(solve(A, mesh, spec, "xla"), mesh, spec)


@pytest.mark.parametrize("specs", [P("x"), (P("x"),), [P("x")], (P("x"), P())], ids=str)
def test_a_spec_may_be_bare_or_in_a_tuple(specs):
    assert_solved(solve(A, line(3), specs), line(3), P("x"))


@pytest.mark.sweep
@quick
@each_axis_type
def test_the_input_may_be_anywhere(axis_type):
    mesh, other = line(4, axis_type), Mesh(jax.devices()[5:], ("z",))
    inputs = [
        jnp.asarray(A),
        jax.device_put(A, jax.devices()[7]),
        place(A, mesh, P()),
        place(A, mesh, P(None, "x")),
        place(A, other, P("z")),
    ]
    for a in inputs:
        assert_solved(solve(a, mesh, P("x")), mesh, P("x"))
        np.testing.assert_array_equal(a, A)


@pytest.mark.sweep
@pytest.mark.parametrize("backend", ["cusolvermg", "xla"])
def test_some_devices_in_another_order(backend):
    mesh = Mesh([jax.devices()[i] for i in (3, 2, 0)], ("rows",))
    assert_solved(solve(A, mesh, backend=backend), mesh, P("rows"))


@pytest.mark.sweep
@quick
@each_axis_type
def test_defaults_come_from_the_input(axis_type):
    mesh = grid((2, 2), (axis_type,) * 2)
    by_columns, everywhere = place(A, mesh, P(None, "y")), P(("x", "y"))
    assert_solved(solve(by_columns), mesh, P(None, "y"))
    assert_solved(solve(place(A, mesh, P())), mesh, everywhere)
    # Under jit, Auto axes hide the spec.
    assert_solved(
        jax.jit(solve)(by_columns), mesh, everywhere if axis_type == AUTO else P(None, "y")
    )


@quick
@each_axis_type
def test_the_context_mesh(axis_type):
    mesh = line(4, axis_type)
    on_one_device = jax.device_put(A, jax.devices()[6])
    with jax.set_mesh(mesh):
        results = [
            solve(A),
            solve(on_one_device, jax.sharding.get_abstract_mesh()),
            jax.jit(solve)(A),
            jax.jit(lambda a: solve(a, jax.sharding.get_abstract_mesh()))(A),
        ]
        elsewhere = solve(A, line(3))
    for result in results:
        assert_solved(result, mesh, P("x"))
    assert_solved(elsewhere, line(3), P("x"))


@pytest.mark.sweep
@each_axis_type
@pytest.mark.parametrize("backend", ["auto", "cusolvermg"])
def test_a_mesh_of_one_device(backend, axis_type):
    mesh = line(1, axis_type)
    assert_solved(solve(A, mesh, backend=backend), mesh, P("x"))
    assert_solved(
        jax.jit(lambda a: solve(a, backend=backend))(place(A, mesh, P("x"))), mesh, P("x")
    )


@quick
@each_axis_type
def test_from_an_explicit_mesh_to_another(axis_type):
    source = Mesh(np.reshape(jax.devices()[:4], (2, 2)), ("p", "q"), axis_types=(EXPLICIT,) * 2)
    a = place(A, source, P(("p", "q")))
    assert_solved(solve(a, line(5, axis_type)), line(5, axis_type), P())
    compiled = jax.jit(lambda a: solve(a, line(4, axis_type))).lower(a).compile()
    assert_solved(compiled(a), line(4, axis_type), P("x"))
    assert "c128[24,24]" not in compiled.as_text().partition("\n")[2]


def test_an_abstract_mesh_takes_its_devices_from_the_input():
    mesh = line(4)
    assert_solved(solve(place(A, mesh, P()), mesh.abstract_mesh), mesh, P("x"))
    with pytest.raises(ValueError, match=r"mesh is AbstractMesh.*names no devices"):
        solve(A, mesh.abstract_mesh)


@quick
@pytest.mark.parametrize("backend", ["auto", "cusolvermg"])
def test_without_a_mesh_the_work_stays_on_the_device_of_the_input(backend):
    device = jax.devices()[5]

    def call(a):
        return solve(a, backend=backend)

    for w, v in (call(jax.device_put(A, device)), jax.jit(call)(jax.device_put(A, device))):
        assert_eigenpairs(A, w, v)
        assert v.devices() == {device}
        assert (v + jax.device_put(A, device)).shape == A.shape
    assert_eigenpairs(A, *call(A))
    assert_eigenpairs(A, *jax.jit(lambda: call(A))())


@quick
@each_axis_type
def test_an_unsharded_or_constant_input_under_jit(axis_type):
    mesh = line(4, axis_type)
    assert_solved(jax.jit(lambda a: solve(a, mesh))(A), mesh, P("x"))
    assert_solved(jax.jit(lambda: solve(A, mesh))(), mesh, P("x"))


@pytest.mark.sweep
@quick
@each_axis_type
@pytest.mark.parametrize("spec", [P("x"), P(None, "x"), P("x", "y")], ids=str)
@pytest.mark.parametrize("backend", ["cusolvermg", "local"])
def test_an_order_that_the_devices_do_not_divide(backend, axis_type, spec):
    a, mesh = hermitian(23, "complex128"), grid((2, 2), (axis_type,) * 2)
    for given in (a, jnp.asarray(a), place(a, mesh, P())):
        assert_solved(solve(given, mesh, spec, backend), mesh, P(), a)
    assert_eigenpairs(a, *jax.jit(lambda a: solve(a, mesh, spec, backend))(a))


@each_axis_type
def test_an_order_that_each_axis_divides_but_not_their_product(axis_type):
    a, mesh = hermitian(22), grid((2, 2), (axis_type,) * 2)
    assert_solved(solve(place(a, mesh, P("x", "y"))), mesh, P("x", "y"), a)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("size", "spec"),
    [(1001, P(("x", "y"))), (1000, P("x", "y")), (1001, P("x", "y")), (1000, P(None, ("x", "y")))],
    ids=str,
)
@pytest.mark.filterwarnings("ignore::jaxmg.TileSizeWarning")
def test_nothing_is_gathered_inside_jit(size, spec):
    mesh = grid((4, 2), (AUTO, AUTO))

    def column_sums(x):
        a = lax.with_sharding_constraint(
            jnp.cos(x[:, None] - x[None]), jax.NamedSharding(mesh, spec)
        )
        return solve(a, mesh, spec)[1].sum(0)

    assert largest_buffer(jax.jit(column_sums).lower(np.ones(size)).compile()) < size**2 / 6


@quick
@pytest.mark.parametrize("backend", ["cusolvermg", "xla"])
def test_inside_cond_and_before_another_solver(backend):
    mesh = line(2, AUTO)

    @jax.jit
    def both(a, use_ours):
        def ours():
            return solve(a, mesh, backend=backend, return_eigenvectors=False)

        return lax.cond(use_ours, ours, lambda: jnp.zeros(len(a))), jnp.linalg.eigvalsh(a)

    for w in both(place(A, mesh, P("x")), True):
        assert_eigenvalues(A, w)


@pytest.mark.sweep
@quick
@pytest.mark.parametrize("vectors", [True, False])
@pytest.mark.parametrize("backend", ["cusolvermg", "xla", "local"])
def test_donation(backend, vectors):
    a = place(A, line(2), P("x"))
    w, *v, status = solve(
        a, backend=backend, donate=True, return_eigenvectors=vectors, return_status=True
    )
    assert a.is_deleted()
    assert (status, len(v)) == (0, vectors)
    assert_eigenvalues(A, w)


def test_donation_that_cannot_be_used_is_harmless():
    for a in (A.copy(), place(A, line(2), P()), jnp.eye(24, dtype=int)):
        assert solve(a, line(2), donate=True, return_status=True)[-1] == 0
    assert_eigenpairs(A, *jax.jit(lambda a: solve(a, line(2), donate=True))(A))


def test_a_second_call_compiles_nothing(caplog):
    solve(A, line(2))
    with jax.log_compiles():
        solve(A + 1, line(2))
    assert not caplog.records
