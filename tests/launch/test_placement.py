"""Meshes, specs and jit. Every routine shares this layer, so most tests launch a trivial one."""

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
from support.every_routine import ROUTINES
from support.matrices import gaussian, hermitian, positive_definite
from support.ratios import assert_eigenpairs, assert_eigenvalues
from support.selection import full
from support.trivial import assert_weighed, weigh
from support.twins import assert_close

A, HERMITIAN = gaussian((24, 24), "complex128"), hermitian(24, "complex128")
SPECS = [P("x"), P("x", None), P(None, "x"), P("x", "y"), P(("x", "y"), None), P(None, ("x", "y"))]
SPECS += [P(None, "y"), P("y", "x")]
each_axis_type = pytest.mark.parametrize("axis_type", [AUTO, EXPLICIT], ids=str)
quick = pytest.mark.quick


def assert_placed(results, mesh, spec, a=A):
    diagonal, weighted = results
    assert_weighed(a, diagonal, weighted)
    assert_replicated(diagonal, mesh)
    assert_sharded(weighted, mesh, spec)


@quick
@pytest.mark.parametrize("types", [(AUTO, AUTO), (EXPLICIT, EXPLICIT), (EXPLICIT, AUTO)], ids=str)
@pytest.mark.parametrize("backend", ["xla", "local"])
def test_specs(backend, types, subtests):
    mesh = grid((2, 2), types)
    for spec in SPECS:
        with subtests.test(str(spec)):
            assert_placed(weigh(A, mesh, spec, backend), mesh, spec)
            jitted = jax.jit(lambda a, spec=spec: weigh(a, mesh, spec, backend))
            assert_placed(jitted(place(A, mesh, spec)), mesh, spec)


@pytest.mark.every_value
@pytest.mark.parametrize("backend", ["xla", "cusolvermg", "local"])
@pytest.mark.parametrize(
    "spec", [P(None, ("y", "x")), P(None, "y"), P("x", "y"), P("y", "x"), P()], ids=str
)
@each_axis_type
@pytest.mark.parametrize("size", [24, 23])
def test_a_real_routine(backend, spec, axis_type, size):
    a, mesh = HERMITIAN[:size, :size], grid((2, 2), (axis_type,) * 2)
    w, v = jaxmg.syevd(a, 2, mesh, spec, backend=backend)
    assert_eigenpairs(a, w, v)
    assert_replicated(w, mesh)
    assert_sharded(v, mesh, spec if size == 24 else P())


@pytest.mark.parametrize("specs", [P("x"), (P("x"),), [P("x")], (P("x"), P())], ids=str)
def test_a_spec_may_be_bare_or_in_a_tuple(specs):
    assert_placed(weigh(A, line(3), specs), line(3), P("x"))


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
        assert_placed(weigh(a, mesh, P("x")), mesh, P("x"))
        np.testing.assert_array_equal(a, A)


@pytest.mark.every_value
@pytest.mark.parametrize("backend", ["cusolvermg", "xla"])
def test_some_devices_in_another_order(backend):
    mesh = Mesh([jax.devices()[i] for i in (3, 2, 0)], ("rows",))
    w, v = jaxmg.syevd(HERMITIAN, 2, mesh, backend=backend)
    assert_eigenpairs(HERMITIAN, w, v)
    assert_replicated(w, mesh)
    assert_sharded(v, mesh, P("rows"))


@quick
@each_axis_type
def test_defaults_come_from_the_input(axis_type):
    mesh = grid((2, 2), (axis_type,) * 2)
    by_columns, everywhere = place(A, mesh, P(None, "y")), P(("x", "y"))
    assert_placed(weigh(by_columns), mesh, P(None, "y"))
    assert_placed(weigh(place(A, mesh, P())), mesh, everywhere)
    # Under jit, Auto axes hide the spec.
    assert_placed(
        jax.jit(weigh)(by_columns), mesh, everywhere if axis_type == AUTO else P(None, "y")
    )


@quick
@each_axis_type
def test_the_context_mesh(axis_type):
    mesh = line(4, axis_type)
    on_one_device = jax.device_put(A, jax.devices()[6])
    with jax.set_mesh(mesh):
        results = [
            weigh(A),
            weigh(on_one_device, jax.sharding.get_abstract_mesh()),
            jax.jit(weigh)(A),
            jax.jit(lambda a: weigh(a, jax.sharding.get_abstract_mesh()))(A),
        ]
        elsewhere = weigh(A, line(3))
    for result in results:
        assert_placed(result, mesh, P("x"))
    assert_placed(elsewhere, line(3), P("x"))


@pytest.mark.every_value
@each_axis_type
@pytest.mark.parametrize("transform", [jax.jit, lambda f: f], ids=["jit", "eager"])
@pytest.mark.parametrize("named_by", ["the context", "the argument", "the array"])
def test_a_mesh_that_rearranges_the_one_that_is_set(named_by, transform, axis_type):
    """With the same axis names, JAX's own shard_map would join the wrong devices."""
    square = grid((2, 2), (axis_type,) * 2)
    a = place(A, square, P("x", "y")) if named_by == "the array" else A

    def call(a):
        if named_by == "the array":
            return weigh(a)
        with jax.sharding.use_abstract_mesh(square.abstract_mesh):
            return weigh(a, square.abstract_mesh if named_by == "the argument" else None)

    for shape in (2, 2), (4, 1), (4,):  # the first leaves a trace that the others must not reuse
        with jax.set_mesh(grid(shape, (axis_type,) * len(shape))):
            results = transform(call)(a)
        assert_weighed(A, *results)


@pytest.mark.parametrize("name", [x if x == "potrs" else full(x) for x in ROUTINES])
def test_every_routine_on_a_rearranged_mesh(name):
    """Unlike the abstract mesh of a Mesh, this one names no kind of device."""
    square = jax.sharding.AbstractMesh((2, 2), ("p", "q"), (AUTO,) * 2)
    a, b = positive_definite(8), gaussian((8, 2))

    @jax.jit
    def rearranged(a, b):
        with jax.sharding.use_abstract_mesh(square):
            return ROUTINES[name](a, b, backend="xla")

    with jax.set_mesh(line(4, AUTO)):
        results = rearranged(a, b)
    assert_close(jax.device_get(results), ROUTINES[name](a, b, backend="local"))


@each_axis_type
@pytest.mark.parametrize("backend", ["auto", "cusolvermg"])
def test_a_mesh_of_one_device(backend, axis_type):
    mesh = line(1, axis_type)
    assert_placed(weigh(A, mesh, backend=backend), mesh, P("x"))
    assert_placed(
        jax.jit(lambda a: weigh(a, backend=backend))(place(A, mesh, P("x"))), mesh, P("x")
    )


@quick
@each_axis_type
def test_from_an_explicit_mesh_to_another(axis_type):
    source = Mesh(np.reshape(jax.devices()[:4], (2, 2)), ("p", "q"), axis_types=(EXPLICIT,) * 2)
    a = place(A, source, P(("p", "q")))
    assert_placed(weigh(a, line(5, axis_type)), line(5, axis_type), P())
    compiled = jax.jit(lambda a: weigh(a, line(4, axis_type))).lower(a).compile()
    assert_placed(compiled(a), line(4, axis_type), P("x"))
    assert "c128[24,24]" not in compiled.as_text().partition("\n")[2]


def test_an_abstract_mesh_takes_its_devices_from_the_input():
    mesh = line(4)
    assert_placed(weigh(place(A, mesh, P()), mesh.abstract_mesh), mesh, P("x"))
    with pytest.raises(ValueError, match=r"mesh is AbstractMesh.*names no devices"):
        weigh(A, mesh.abstract_mesh)


@quick
@pytest.mark.every_value
@pytest.mark.parametrize("backend", ["auto", "cusolvermg"])
def test_without_a_mesh_the_work_stays_on_the_device_of_the_input(backend):
    device = jax.devices()[5]
    placed = jax.device_put(HERMITIAN, device)

    def call(a):
        return jaxmg.syevd(a, 2, backend=backend)

    for w, v in (call(placed), jax.jit(call)(placed)):
        assert_eigenpairs(HERMITIAN, w, v)
        assert v.devices() == {device}
        assert (v + placed).shape == A.shape
    assert_weighed(A, *weigh(A, backend=backend))
    assert_weighed(A, *jax.jit(lambda: weigh(A, backend=backend))())


@quick
@each_axis_type
def test_an_unsharded_or_constant_input_under_jit(axis_type):
    mesh = line(4, axis_type)
    assert_placed(jax.jit(lambda a: weigh(a, mesh))(A), mesh, P("x"))
    assert_placed(jax.jit(lambda: weigh(A, mesh))(), mesh, P("x"))


@quick
@each_axis_type
@pytest.mark.parametrize("backend", ["xla", "local"])
def test_an_order_that_the_devices_do_not_divide(backend, axis_type, subtests):
    a, mesh = A[:23, :23], grid((2, 2), (axis_type,) * 2)
    for spec in (P("x"), P(None, "x"), P("x", "y")):
        with subtests.test(str(spec)):
            for given in (a, jnp.asarray(a), place(a, mesh, P())):
                assert_placed(weigh(given, mesh, spec, backend), mesh, P(), a)
            assert_weighed(a, *jax.jit(lambda a, spec=spec: weigh(a, mesh, spec, backend))(a))


@each_axis_type
def test_an_order_that_each_axis_divides_but_not_their_product(axis_type):
    a, mesh = A[:22, :22], grid((2, 2), (axis_type,) * 2)
    assert_placed(weigh(place(a, mesh, P("x", "y"))), mesh, P("x", "y"), a)


def eigenpairs(a, mesh, spec):
    return jaxmg.syevd(a, 2, mesh, spec, backend="cusolvermg")


@pytest.mark.parametrize(
    ("routine", "size", "spec"),
    [
        (weigh, 1001, P(("x", "y"))),
        (weigh, 1000, P("x", "y")),
        (weigh, 1000, P(None, ("x", "y"))),
        (eigenpairs, 1001, P("x", "y")),
    ],
)
@pytest.mark.filterwarnings("ignore::jaxmg.TileSizeWarning")
def test_nothing_is_gathered_inside_jit(routine, size, spec):
    mesh = grid((4, 2), (AUTO, AUTO))

    def column_sums(x):
        a = lax.with_sharding_constraint(
            jnp.cos(x[:, None] - x[None]), jax.NamedSharding(mesh, spec)
        )
        return routine(a, mesh, spec)[1].sum(0)

    assert largest_buffer(jax.jit(column_sums).lower(np.ones(size)).compile()) < size**2 / 6


@pytest.mark.every_value
@pytest.mark.parametrize("backend", ["cusolvermg", "xla"])
def test_inside_cond_and_before_another_solver(backend):
    mesh = line(2, AUTO)

    @jax.jit
    def both(a, use_ours):
        def ours():
            return jaxmg.syevd(a, 2, mesh, backend=backend, return_eigenvectors=False)

        return lax.cond(use_ours, ours, lambda: jnp.zeros(len(a))), jnp.linalg.eigvalsh(a)

    for w in both(place(HERMITIAN, mesh, P("x")), True):
        assert_eigenvalues(HERMITIAN, w)


@quick
@pytest.mark.every_pair
@pytest.mark.parametrize("vectors", [False, True])
@pytest.mark.parametrize("backend", ["cusolvermg", "xla", "local"])
def test_donation(backend, vectors):
    a = place(HERMITIAN, line(2), P("x"))
    w, *v, status = jaxmg.syevd(
        a, 2, backend=backend, donate=True, return_eigenvectors=vectors, return_status=True
    )
    assert a.is_deleted()
    assert (status, len(v)) == (0, vectors)
    assert_eigenvalues(HERMITIAN, w)


def test_donation_that_cannot_be_used_is_harmless():
    for a in (A.copy(), place(A, line(2), P()), jnp.eye(24, dtype=int)):
        expected = np.array(a)
        assert_weighed(expected, *weigh(a, line(2), donate=True))
    assert_weighed(A, *jax.jit(lambda a: weigh(a, line(2), donate=True))(A))


def test_a_second_call_compiles_nothing(caplog):
    jaxmg.syevd(HERMITIAN, mesh=line(2), backend="cusolvermg")
    with jax.log_compiles():
        jaxmg.syevd(HERMITIAN + 1, mesh=line(2), backend="cusolvermg")
    assert not caplog.records
