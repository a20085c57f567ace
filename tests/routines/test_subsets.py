"""Some of the eigenpairs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from jax.sharding import PartitionSpec as P

import jaxmg
from cusolvermg import double
from jaxmg import Status
from support import ratios
from support.adverse import nearly_constant
from support.devices import AUTO, assert_sharded, each_backend, grid, line, place
from support.matrices import eigenproblems, gaussian, hermitian, positive_definite, rotated
from support.selection import full
from support.twins import assert_close, derivatives, hermitian_part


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


@pytest.mark.full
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


# By value

INF = np.inf
LIBRARY = {"T_A": 2, "mesh": line(3, AUTO), "backend": "cusolvermg"}


def assert_slots(results, a, first, count, b=None):
    """They hold ``count`` pairs from the index ``first`` on, and the others are unused."""
    w, v, status = jax.device_get(results)
    assert status == 0
    assert (w[count:] == INF).all()
    assert not v[:, count:].any()
    if count:
        ratios.assert_some_eigenpairs(a, w[:count], v[:, :count], first, b)


def assert_failed(results, code):
    assert results[-1] == code
    assert all(np.isnan(x).all() for x in results[:-1])


@pytest.mark.one_case
@each_backend
@pytest.mark.parametrize(("dtype", "spec"), [("float32", P("x")), ("complex128", P(None, "x"))])
@pytest.mark.parametrize("is_generalised", [False, True], ids=["syevd", "sygvd"])
def test_intervals(backend, kernels, dtype, spec, is_generalised, subtests):
    def solve(a, low, high):
        how = {"T_A": 4, "mesh": line(3), "in_specs": spec, "backend": backend, "max_count": 8}
        routine, matrices = (jaxmg.sygvd, (a, b)) if is_generalised else (jaxmg.syevd, (a,))
        return routine(*matrices, subset_by_value=(low, high), return_status=True, **how)

    b = positive_definite(39, dtype, 4) if is_generalised else np.eye(39, dtype=dtype)
    info = np.finfo(dtype)
    for scale in (1, info.tiny / info.eps, info.max / 1000):
        a = hermitian(39, dtype) * scale
        w = scipy.linalg.eigvalsh(a, b)
        edges = np.r_[-INF, w[:-1] / 2 + w[1:] / 2, INF]
        for first, stop in [(0, 3), (11, 19), (35, 39), (20, 20), (39, 39), (0, 0)]:
            with subtests.test(f"{first} to {stop}, times {scale}"):
                assert_slots(solve(a, edges[first], edges[stop]), a, first, stop - first, b)
        assert_failed(solve(a, edges[11], edges[20]), Status.TOO_MANY_PAIRS)
    assert_failed(solve(np.triu(a), -INF, INF), Status.NOT_HERMITIAN)


def test_an_interval_has_only_its_upper_bound_and_may_be_traced():
    @jax.jit
    def values(a, low, high):
        how = {"return_eigenvectors": False, "return_status": True, "max_count": 5}
        return jaxmg.syevd(a, subset_by_value=(low, high), **how)

    a, huge = np.diag([0, 1, 1, 2.0]), np.full((4, 4), 1e308)
    for low, high, expected in [(0, 1, [1, 1]), (1, 2, [2]), (-5e-324, 0, [0]), (2, 0, [])]:
        w, status = values(a, float(low), float(high))
        assert (w.tolist(), status) == (expected + [INF] * (5 - len(expected)), 0)
    assert_failed(values(a, np.nan, 1.0), Status.NON_FINITE)
    assert values(huge, -INF, 1e300)[1] == 0
    assert_failed(values(huge, 1e300, INF), Status.VERIFICATION_FAILED)
    assert_failed(values(-huge, -INF, -1e300), Status.VERIFICATION_FAILED)


@pytest.mark.full
@pytest.mark.parametrize("backend", ["xla", "cusolvermg", "local"])
@pytest.mark.parametrize(("size", "slots"), [(0, 0), (0, 2), (1, 3), (7, 0), (7, 7), (7, 11)])
def test_any_number_of_slots(backend, size, slots):
    a, how = np.diag(np.arange(size) + 1.0), {**LIBRARY, "backend": backend, "max_count": slots}
    w, v, _ = found = jaxmg.syevd(a, subset_by_value=(2.5, INF), return_status=True, **how)
    assert (w.shape, v.shape) == ((slots,), (size, slots))
    if slots < size - 2:
        assert_failed(found, Status.TOO_MANY_PAIRS)
    else:
        assert_slots(found, a, 2, max(size - 2, 0))
    if size:
        failed = jaxmg.syevd(a * np.nan, subset_by_value=(0, 1), return_status=True, **how)
        assert_failed(failed, Status.NON_FINITE)


@pytest.mark.slow
@pytest.mark.parametrize("backend", [full("xla"), "local"])
def test_no_interval_holds_a_dropped_pair(backend):
    a, b = rotated(np.arange(9.0), "float64"), rotated(np.r_[0, 0, np.ones(7)], "float64")
    how = {**LIBRARY, "backend": backend, "cutoff": 1e-6, "max_count": 4, "return_status": True}
    for low, expected in [(4.5, [5, 6, 7, 8]), (6.5, [7, 8]), (9, []), (1e9, [])]:
        w, v, status = jax.device_get(jaxmg.sygvd(a, b, subset_by_value=(low, INF), **how))
        count = len(expected)
        assert status == 0
        np.testing.assert_allclose(w, expected + [INF] * (4 - count))
        assert_close(v.T @ a @ v, np.diag(expected + [0.0] * (4 - count)).astype(float))
    assert_failed(jaxmg.sygvd(a, b, subset_by_value=(3.5, INF), **how), Status.TOO_MANY_PAIRS)


@pytest.mark.full
@pytest.mark.parametrize("backend", ["xla", "local"])
def test_each_member_has_its_own_pairs_and_bounds(backend):
    def solve(a, high):
        how = {**LIBRARY, "backend": backend, "max_count": 4, "return_status": True}
        return jax.device_get(jaxmg.syevd(a, subset_by_value=(0.5, high), **how))

    a = rotated(np.arange(9.0), "float64")
    stacked = solve(np.stack([a, a - 6 * np.eye(9), a / 2]), 3.5)
    mapped = jax.vmap(solve, (None, 0))(a, np.array([3.5, 1.5, 9]))
    assert_slots([x[1] for x in stacked], a - 6 * np.eye(9), 7, 2)
    assert_slots([x[1] for x in mapped], a, 1, 1)
    for results in (stacked, mapped):
        assert_slots([x[0] for x in results], a, 1, 3)
        assert_failed([x[2] for x in results], Status.TOO_MANY_PAIRS)


@pytest.mark.full
def test_an_interval_on_a_grid_with_a_factor_and_a_donation():
    mesh, a, b = grid((2, 2), (AUTO, AUTO)), hermitian(20), positive_definite(20)
    given, w = place(a, mesh, P("x", "y")), scipy.linalg.eigvalsh(a, b)
    factor = jaxmg.potrf(place(b, mesh, P("x", "y")), 5, backend="xla")
    how = {"backend": "xla", "max_count": 20, "return_status": True, "donate": True}
    found = jaxmg.sygvd(given, factor, subset_by_value=(0, INF), **how)
    assert given.is_deleted()
    assert_sharded(found[1], mesh, P("x", "y"))
    assert_slots(found, a, (w <= 0).sum(), (w > 0).sum(), b)


@pytest.mark.full
def test_an_interval_of_a_sharded_matrix():
    a = rotated(np.arange(10.0), "float64")
    given = jaxmg.ShardedMatrix.from_source(a, LIBRARY["mesh"], P(None, "x"))
    how = {**LIBRARY, "max_count": 4, "return_status": True}
    w, v, status = jaxmg.syevd(given, subset_by_value=(1.5, 4.5), **how)
    assert v.shape == (10, 4)
    assert_slots((w, np.asarray(v.padded)[:, :4], status), a, 2, 3)


@pytest.mark.full
@pytest.mark.parametrize("backend", ["xla", "local"])
def test_inside_shard_map_the_devices_must_agree_on_the_bounds(backend):
    def solve(slots, highs):
        def on_device(a, high):
            how = {"in_specs": P(None, "x"), "backend": backend, "return_status": True}
            return jaxmg.syevd(a, subset_by_value=(0.5, high[0]), max_count=slots, **how)

        specs = {"in_specs": (P(None, "x"), P("x")), "out_specs": (P(), P(None, "x"), P())}
        return jax.jit(jax.shard_map(on_device, mesh=line(3, AUTO), **specs))(DEGENERATE, highs)

    assert_slots(solve(12, np.full(3, 2.5)), DEGENERATE, 1, 4)
    assert_failed(solve(12, np.r_[2.5, 2.5, 1.5]), Status.VERIFICATION_FAILED)
    with pytest.raises(ValueError, match=r"max_count=4.*3 equal blocks"):
        solve(4, np.full(3, 2.5))


@pytest.mark.full
def test_a_wrong_vector_of_an_interval_is_caught():
    how = {**LIBRARY, "subset_by_value": (0, INF), "max_count": 12, "return_status": True}
    with double.corrupting("vectors"):
        results = jax.device_get(jaxmg.syevd(hermitian(12), **how))
    assert_failed(results, Status.VERIFICATION_FAILED)


@pytest.mark.full
def test_memory_falls_with_the_slots_as_with_a_range():
    def needed(**subset):
        solve = jax.jit(lambda a: jaxmg.syevd(a, backend="xla", **subset))
        a = jax.ShapeDtypeStruct((2048, 2048), float, sharding=jax.NamedSharding(line(2), P("x")))
        return solve.lower(a).compile().memory_analysis().temp_size_in_bytes

    assert needed(subset_by_value=(0, 1), max_count=64) < 1.01 * needed(subset_by_index=(0, 64))


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["local", full("xla")])
def test_the_gradient_of_an_interval(backend):
    @jax.jit
    def gradient(a, low, high):
        def loss(a):
            how = {**LIBRARY, "backend": backend, "max_count": 6, "return_status": True}
            w, v, status = jaxmg.syevd(a, subset_by_value=(low, high), **how)
            # The cotangent of an unused slot is NaN.
            return (v @ v.T * weights).sum() + jnp.where(w < INF, w * w, 0).sum(), status

        return jax.grad(loss, has_aux=True)(a)

    weights, (w, v) = hermitian(9), np.linalg.eigh(DEGENERATE)
    for low, high in [(0.5, 2.5), (2.5, INF), (-INF, 0.5), (1.5, 1.6)]:
        is_in = (low < w) & (w <= high)
        steps = 1.0 * is_in[:, None] - is_in
        k = v.T @ weights @ v * steps / np.where(steps, w[:, None] - w, 1) + np.diag(2 * w * is_in)
        found, status = gradient(DEGENERATE, low, high)
        assert status == 0
        assert_close(found, v @ k @ v.T)
    split = np.diag([0, 1, 1 + 2e-15, 2, 3, 4, 5, 6, 7])
    for bounds in [(-INF, 1 + 1e-15), (1 + 1e-15, 2.5)]:
        assert_failed(gradient(split, *bounds), Status.NO_DERIVATIVE)
    assert_failed(gradient(DEGENERATE, -INF, INF), Status.TOO_MANY_PAIRS)


@pytest.mark.full
@pytest.mark.parametrize("sign", [1, -1])
def test_a_bound_in_a_narrow_gap_gives_nan_as_an_index_does(sign):
    def gradient(**subset):
        return jax.grad(lambda a: jaxmg.syevd(a, return_eigenvectors=False, **subset)[:2].sum())(a)

    a = np.diag(sign * 2 + np.r_[-1, 0, 1e-12, 1, 2])
    assert np.isnan(gradient(subset_by_index=(0, 2))).all()
    assert np.isnan(gradient(subset_by_value=(-INF, sign * 2 + 5e-13), max_count=4)).all()


@pytest.mark.slow
@pytest.mark.one_case
@pytest.mark.parametrize(
    ("options", "slots"),
    [({}, 5), ({"cutoff": 1e-3}, 9), ({"return_eigenvectors": False}, 3), (LIBRARY, 11)],
)
def test_the_derivatives_of_an_interval_are_those_of_its_range(options, slots):
    def results(a, b, **subset):
        w, *v = jax.tree.leaves(jaxmg.sygvd(a, b, **options, **subset))
        widened = [jnp.pad(x, [(0, 0), (0, slots - len(w))]) for x in v]
        w = jnp.pad(jnp.where(w == INF, 0, w), (0, slots - len(w)))
        return w, [x * x.conj().sum(0, keepdims=True) for x in widened]

    def by_value(a, b):
        shift = a[0, 0].real * 1e-9  # a bound has no derivative
        return results(a, b, subset_by_value=(low + shift, high), max_count=slots)

    def by_index(a, b):
        return results(a, b, subset_by_index=(5, 8))

    a, b = hermitian(9, "complex128"), positive_definite(9, "complex128")
    low, high = scipy.linalg.eigvalsh(a, b)[[4, 7]] + 1e-3
    assert_close(*(jax.jit(derivatives, static_argnums=0)(f, a, b) for f in (by_value, by_index)))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"subset_by_index": (0, 1)}, ValueError, "not both"),
        ({"max_count": None}, ValueError, "needs max_count"),
        ({"subset_by_value": None}, ValueError, "only for subset_by_value"),
        ({"max_count": -1}, ValueError, "max_count must be an integer of at least 0"),
        ({"max_count": 2.0}, TypeError, "max_count must be an integer"),
        ({"subset_by_value": (1, 0)}, ValueError, "low <= high"),
        ({"subset_by_value": np.array([0, np.nan])}, ValueError, "is NaN"),
        ({"subset_by_value": (0, 1j)}, TypeError, "real scalar"),
        ({"subset_by_value": (0, np.ones(2))}, TypeError, "real scalar"),
        ({"subset_by_value": 1.0}, TypeError, "pair"),
    ],
)
def test_misuse_of_an_interval(arguments, error, message):
    arguments = {"subset_by_value": (0, 1), "max_count": 2, **arguments}
    with pytest.raises(error, match=message):
        jaxmg.syevd(np.eye(6), **arguments)
    with pytest.raises(error, match=message):
        jaxmg.sygvd(np.eye(6), np.eye(6), **arguments)
