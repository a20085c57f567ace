"""Some of the eigenpairs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import jaxmg
from cusolvermg import double
from support import ratios
from support.adverse import nearly_constant
from support.devices import AUTO, assert_sharded, each_backend, grid, line, place
from support.matrices import eigenproblems, gaussian, hermitian, rotated
from support.twins import assert_close, hermitian_part


@pytest.mark.every_pair
@each_backend
@pytest.mark.parametrize(
    ("dtype", "subset", "spec"),
    [("float32", (0, 5), P("x")), ("complex128", (17, 38), P(None, "x"))],
)
def test_families(backend, kernels, dtype, subset, spec, subtests):
    for name, a in eigenproblems(39, dtype).items():
        with subtests.test(name):
            w, v = jaxmg.syevd(a, 4, line(3), spec, backend=backend, subset_by_index=subset)
            assert w.shape == (subset[1] - subset[0],)
            ratios.assert_some_eigenpairs(a, w, v, subset[0])


def test_fewer_vectors_than_devices_on_a_grid():
    mesh, a = grid((2, 2), (AUTO, AUTO)), hermitian(100, "complex64")
    w, v = jaxmg.syevd(place(a, mesh, P("x", "y")), 7, backend="xla", subset_by_index=(98, 100))
    ratios.assert_some_eigenpairs(a, w, v, 98)
    assert_sharded(v, mesh, P("x", "y"))


@pytest.mark.parametrize("backend", ["cusolvermg", "local"])
def test_values_alone_and_no_pair_at_all(backend):
    a, how = hermitian(12), {"mesh": line(3), "backend": backend, "return_status": True}
    w, _ = jaxmg.syevd(a, return_eigenvectors=False, subset_by_index=(2, 7), **how)
    assert_close(w, np.linalg.eigvalsh(a)[2:7])
    w, v, status = jaxmg.syevd(np.stack([a, a * np.nan]), subset_by_index=(4, 4), **how)
    assert (w.shape, v.shape, status.tolist()) == ((2, 0), (2, 12, 0), [0, -1])


@pytest.mark.every_pair
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("corrupted", ["vectors", "values"])
def test_a_wrong_result_is_caught(corrupted, dtype):
    a, how = hermitian(39, dtype), {"backend": "cusolvermg", "return_status": True}
    with double.corrupting(corrupted):
        w, v, status = jax.device_get(jaxmg.syevd(a, 4, line(3), subset_by_index=(0, 38), **how))
    assert status == jaxmg.Status.VERIFICATION_FAILED
    assert np.isnan(w).all()
    assert np.isnan(v).all()


def test_no_false_alarm_where_rounding_adds_up(subtests):
    for name, a in nearly_constant(257, "float32").items():
        with subtests.test(name):
            w, v = jaxmg.syevd(a, 32, line(2), backend="xla", subset_by_index=(200, 257))
            ratios.assert_some_eigenpairs(a, w, v, 200)


def projector_loss(a, subset, backend="cusolvermg"):
    w, v, status = jaxmg.syevd(
        a, 2, line(3, AUTO), backend=backend, subset_by_index=subset, return_status=True
    )
    return (v @ v.T * gaussian(a.shape)).sum() + w.sum(), status


DEGENERATE = rotated(np.array([0, 1, 1, 1, 2, 3, 3, 4, 5.0]), "float64")


@pytest.mark.slow
def test_the_derivative_of_whole_clusters_is_that_of_their_projector():
    def expected(a):
        projector = jaxmg.funm(a, lambda w: w < 1.5)
        return (projector * gaussian(a.shape)).sum() + (
            jax.lax.stop_gradient(projector) * hermitian_part(a)
        ).sum()

    gradient, status = jax.grad(projector_loss, has_aux=True)(DEGENERATE, (0, 4))
    assert status == 0
    assert_close(gradient, jax.grad(expected)(DEGENERATE))


@pytest.mark.slow
@pytest.mark.parametrize("subset", [(0, 3), (6, 9)])
def test_a_cut_cluster_has_a_value_but_no_derivative(subset):
    value, status = projector_loss(DEGENERATE, subset, "local")
    assert status == 0
    both = jax.value_and_grad(projector_loss, has_aux=True)
    (same, status), gradient = both(DEGENERATE, subset, "local")
    assert_close(same, value)
    assert np.isnan(gradient).all()
    with pytest.raises(np.linalg.LinAlgError, match="cuts a cluster"):
        jaxmg.check(status)


def test_the_derivative_of_the_values_needs_no_other_vectors():
    def loss(a):
        return jnp.sin(jaxmg.syevd(a, backend="xla", subset_by_index=(0, 8))[0]).sum()

    a = place(np.eye(256), line(2, AUTO), P("x"))
    assert jax.jit(jax.grad(loss)).lower(a).as_text().count("@jaxmg_cpu_chase_bulges") == 1


@pytest.mark.parametrize(
    ("subset", "error", "message"),
    [
        ((0, 7), ValueError, "stop <= N = 6"),
        ((3, 2), ValueError, "first <= stop"),
        ((-1, 2), ValueError, "at least 0"),
        ((0, 2.0), TypeError, "integer"),
        (3, TypeError, "pair"),
    ],
)
def test_misuse(subset, error, message):
    with pytest.raises(error, match=message):
        jaxmg.syevd(np.eye(6), subset_by_index=subset)


def test_inside_shard_map_the_devices_must_divide_the_columns():
    def lowest(count):
        how = {"in_specs": P(None, "x"), "backend": "cusolvermg", "subset_by_index": (0, count)}
        specs = {"in_specs": P(None, "x"), "out_specs": (P(), P(None, "x"))}
        return jax.jit(jax.shard_map(lambda a: jaxmg.syevd(a, **how), mesh=mesh, **specs))(a)

    mesh = line(3, AUTO)
    a = place(hermitian(12), mesh, P(None, "x"))
    ratios.assert_some_eigenpairs(hermitian(12), *lowest(6))
    with pytest.raises(ValueError, match="3 equal blocks"):
        lowest(4)


def test_the_derivative_of_no_pair_is_zero():
    how = {"mesh": line(2, AUTO), "backend": "cusolvermg", "subset_by_index": (2, 2)}
    assert not jax.grad(lambda a: jaxmg.syevd(a, **how)[0].sum())(np.eye(4)).any()
