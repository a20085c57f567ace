"""`eigsh` and `svds` wherever a routine may be called, at sizes for which they iterate."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import PartitionSpec as P

import jaxmg
from jaxmg import ShardedMatrix, Status
from jaxmg._algorithms.subspace.sizes import sizes_for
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
from support.matrices import gaussian, positive_definite, rotated
from support.selection import full, slow
from support.twins import assert_close

N, K, ROWS = 36, 3, P("x", None)
WITH_FALLBACK = 132  # an order at which they iterate though the dense routine may answer
ROUTINES = {"eigsh": functools.partial(jaxmg.eigsh, which="LA"), "svds": jaxmg.svds}
each_routine = pytest.mark.parametrize("name", ROUTINES)


def iterate(name, a, k=K, **options):
    return ROUTINES[name](a, k, **{"fallback": False, "backend": "xla", **options})


def decaying(size=N, dtype="float64", seed=0):
    """Positive definite, so that its largest pairs are its largest triplets."""
    return rotated(0.6 ** np.arange(size) + np.linspace(2e-3, 1e-3, size), dtype, seed).astype(
        dtype
    )


def crowded(size, dtype="float64"):
    """Its largest values take the iteration longer than a dense routine."""
    return rotated(2 - np.linspace(0, 1, size) ** 2, dtype).astype(dtype)


def assert_largest(a, results, b=None):
    if len(results) == 2:
        w, v = map(np.asarray, results)
        ratios.assert_some_eigenpairs(a, w, v, len(a) - len(w), b)
    else:
        ratios.assert_largest_triplets(a, *map(np.asarray, results))


def loss_of(results):
    """It depends on no phase, and is a sum over the blocks of the vectors."""
    return sum((abs(x) ** 3).sum() for x in results)


def true_gradient(name, a, k=K):
    def dense(a):
        if name == "eigsh":
            w, v = jnp.linalg.eigh(a)
            return w[-k:], v[:, -k:]
        u, s, vh = jnp.linalg.svd(a, full_matrices=False)
        return u[:, :k], s[:k], vh[:k]

    return jax.jit(jax.grad(lambda a: loss_of(dense(a))))(a)


def test_these_sizes_iterate():
    assert sizes_for(N - 1, K + 1, 8, has_fallback=False)
    assert sizes_for(WITH_FALLBACK - 1, K + 1, 8, has_fallback=True)


@pytest.mark.every_value
@each_routine
@pytest.mark.parametrize(
    ("shape", "axis_type", "spec", "size"),
    [
        ((2, 2), EXPLICIT, P("x", "y"), N),
        slow((3,), AUTO, P(None, "x"), N + 1),
        full((3,), EXPLICIT, ROWS, N + 1),
        full((2, 3), AUTO, P("y", "x"), N + 1),
        full((2, 2), AUTO, P("y", None), N),
    ],
    ids=str,
)
def test_any_mesh_and_spec(name, shape, axis_type, spec, size):
    mesh, a = grid(shape, (axis_type,) * len(shape)), decaying(size, "complex128")
    start = gaussian((size, K), "complex128")
    assert_largest(a, iterate(name, a, mesh=mesh, in_specs=spec, start=start))


@pytest.mark.one_case
@pytest.mark.slow
@each_routine
@pytest.mark.parametrize(
    ("backend", "kernels", "devices"),
    [
        ("local", None, 2),
        ("xla", "native", 3),
        full("auto", None, 0),
        full("xla", "cuda", 2),
        full("xla", "lax", 2),
    ],
    indirect=["kernels"],
)
def test_the_dense_routine_answers_only_after_a_stall(name, backend, kernels, devices):
    """Only the iteration would leave as large an error as it is allowed."""
    how = {"mesh": line(devices) if devices else None, "backend": backend, "fallback": True}
    easy, hard = decaying(WITH_FALLBACK), crowded(WITH_FALLBACK)
    found = jax.device_get(iterate(name, easy, tol=1e-2, **how))
    v, values = (found[1], found[0]) if name == "eigsh" else (found[0], found[1])
    assert 1e-13 < np.linalg.norm(easy @ v - v * values, axis=0).max() < 1e-2
    assert_largest(hard, iterate(name, hard, tol=1e-6, **how))


@pytest.mark.full
@pytest.mark.parametrize(
    ("backend", "kernels", "as_factor", "fallback"),
    [
        ("cusolvermg", None, True, False),
        ("cusolvermg", None, False, True),
        ("local", None, True, True),
        ("xla", "native", True, True),
        ("xla", "cuda", False, False),
        ("xla", "lax", False, False),
    ],
    indirect=["kernels"],
)
def test_a_pencil_on_every_backend(backend, kernels, as_factor, fallback):
    size, how = WITH_FALLBACK - 1 if fallback else N + 1, {"mesh": line(3), "backend": backend}
    b = positive_definite(size, "complex128", condition=2, seed=1)
    given, lower = jaxmg.potrf(b, 5, **how) if as_factor else b, np.linalg.cholesky(b)
    for family in (decaying, crowded):
        a = lower @ family(size, "complex128") @ lower.conj().T
        start = gaussian((size, K))
        assert_largest(a, iterate("eigsh", a, b=given, start=start, fallback=fallback, **how), b)


@pytest.mark.parametrize(
    ("name", "backend", "fallback"),
    [
        slow("eigsh", "local", True),
        full("svds", "local", True),
        full("eigsh", "xla", False),
        full("svds", "xla", True),
    ],
)
def test_a_batch_with_one_start_and_a_member_that_fails(name, backend, fallback):
    size = WITH_FALLBACK if fallback else N
    stack = np.stack([decaying(size), np.full((size, size), np.nan), crowded(size)])
    how = {"mesh": line(2), "backend": backend, "fallback": fallback, "return_status": True}
    *results, status = jax.device_get(iterate(name, stack, start=gaussian((size, K)), **how))
    assert status.tolist() == [0, Status.NON_FINITE, 0]
    assert all(np.isnan(x[1]).all() for x in results)
    for member in (0, 2):
        assert_largest(stack[member], [x[member] for x in results])


@pytest.mark.full
def test_the_batches_of_b_and_of_the_start_broadcast():
    a, b = decaying(), np.stack([positive_definite(N, seed=seed) for seed in (1, 2)])
    start = gaussian((3, 1, N, K))
    w, v = jax.device_get(iterate("eigsh", a, mesh=line(2, AUTO), b=b, start=start))
    assert w.shape == (3, 2, K)
    for index in np.ndindex(3, 2):
        assert_largest(a, (w[index], v[index]), b[index[1]])


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "backend", "axis_type", "fallback"),
    [
        ("eigsh", "local", AUTO, True),
        ("svds", "local", EXPLICIT, True),
        ("eigsh", "xla", EXPLICIT, False),
        ("svds", "xla", AUTO, False),
        ("eigsh", "cusolvermg", AUTO, True),
    ],
    ids=str,
)
def test_the_gradient_of_a_vmap(name, backend, axis_type, fallback):
    size, mesh = WITH_FALLBACK if fallback else N, line(2, axis_type)
    stack = np.stack([decaying(size), positive_definite(size)])

    def loss(a):
        return loss_of(iterate(name, a, in_specs=ROWS, backend=backend, fallback=fallback))

    with jax.set_mesh(mesh):
        gradient = jax.jit(jax.grad(lambda x: jax.vmap(loss)(x).sum()))
        found = jax.device_get(gradient(place(stack, mesh, P(None, "x"))))
    assert_close(list(found), [true_gradient(name, a) for a in stack])


@pytest.mark.full
@each_routine
def test_a_scan_carries_the_start_and_its_gradient_ignores_that_and_tol(name):
    stack, mesh = np.stack([decaying(), decaying(seed=1)]), line(2, AUTO)

    def total(stack, start, tol):
        def step(start, a):
            results = iterate(name, a, mesh=mesh, start=start, tol=tol)
            return results[1] if name == "eigsh" else results[2].T, loss_of(results)

        return lax.scan(step, start, stack)[1].sum()

    found, of_start, of_tol = jax.jit(jax.grad(total, (0, 1, 2)))(stack, gaussian((N, K)), 1e-3)
    assert_close(list(np.asarray(found)), [true_gradient(name, a) for a in stack])
    assert not np.any(of_start)
    assert of_tol == 0


@pytest.mark.full
@each_routine
def test_a_traced_tol_may_be_mapped_and_differentiated_alone(name):
    a, tols = decaying(), np.array([0, -1, np.nan])

    def with_tangents(tol):
        return jax.jvp(
            lambda tol: iterate(name, a, tol=tol, backend="local"), (tol,), (tol * 0 + 1,)
        )

    results, tangents = jax.device_get(jax.jit(jax.vmap(with_tangents))(tols))
    assert not any(map(np.any, tangents))
    for member in zip(*results, strict=True):
        assert_largest(a, member)


@pytest.mark.parametrize(
    ("name", "k", "of_start", "check_vma", "backend", "fallback"),
    [
        slow("eigsh", 3, ROWS, True, "xla", False),
        full("eigsh", 4, P(), False, "xla", True),
        full("eigsh", 3, P(), True, "local", True),
        full("svds", 3, P(), True, "xla", False),
        full("svds", 4, ROWS, False, "xla", False),
        full("svds", 4, ROWS, True, "local", True),
    ],
    ids=str,
)
def test_inside_shard_map(name, k, of_start, check_vma, backend, fallback):
    """A result that the devices do not divide is whole on each."""
    size, mesh = WITH_FALLBACK if fallback else N, line(2, AUTO)
    a, how = decaying(size), {"in_specs": ROWS, "backend": backend, "fallback": fallback}
    on_blocks = jax.shard_map(
        lambda a, start: iterate(name, a, k, start=start, **how),
        mesh=mesh,
        in_specs=(ROWS, of_start),
        out_specs=(P(), ROWS) if name == "eigsh" else (ROWS, P(), P() if k % 2 else ROWS),
        check_vma=check_vma,
    )

    def loss(a):
        results = on_blocks(a, gaussian((size, k)))
        return loss_of(results), results

    gradient, results = jax.jit(jax.grad(loss, has_aux=True))(a)
    assert_largest(a, results)
    assert_close(np.asarray(gradient), true_gradient(name, a, k))


@pytest.mark.full
@pytest.mark.parametrize("k", [3, 4])
def test_inside_shard_map_on_blocks_of_columns(k):
    a, b, columns = decaying(), positive_definite(N, seed=1), P(None, "x")
    of_v = P() if k % 2 else columns
    on_blocks = jax.shard_map(
        lambda a, b, start: iterate("eigsh", a, k, in_specs=columns, b=b, start=start),
        mesh=line(2),
        in_specs=(columns, columns, of_v),
        out_specs=(P(), of_v),
    )
    specs = columns, columns, of_v
    given = [place(x, line(2), s) for x, s in zip((a, b, gaussian((N, k))), specs, strict=True)]
    assert_largest(a, jax.jit(on_blocks)(*given), b)


@pytest.mark.parametrize(
    ("name", "sharded", "axis_type"),
    [
        full("eigsh", {"a", "b", "start"}, EXPLICIT),
        full("eigsh", {"start"}, AUTO),
        full("svds", {"a", "start"}, EXPLICIT),
    ],
    ids=["pencil", "start", "svds"],
)
def test_sharded_matrices(name, sharded, axis_type):
    size, mesh = N + 1, line(3, axis_type)
    whole = {"a": decaying(size), "start": gaussian((size, K + 1))}
    whole |= {"b": positive_definite(size, seed=1)} if "b" in sharded else {}
    given = whole | {key: ShardedMatrix.from_source(whole[key], mesh) for key in sharded}
    results = iterate(name, k=K + 1, mesh=mesh, **given)
    assert [isinstance(x, ShardedMatrix) for x in results] == [x.ndim == 2 for x in results]
    assert_largest(whole["a"], results, whole.get("b"))


@pytest.mark.full
@pytest.mark.parametrize("spec", [ROWS, P(None, "x"), P("x", "y")], ids=str)
@pytest.mark.parametrize(
    ("name", "shape", "axis_type"),
    [
        ("eigsh", (4096, 4096), EXPLICIT),
        ("svds", (4096, 8192), AUTO),
        ("svds", (8192, 4096), EXPLICIT),
    ],
    ids=str,
)
def test_nothing_large_is_gathered(name, shape, axis_type, spec):
    """The devices divide the sides of A, but not k. A `GatherWarning` would fail this test."""
    sharding = jax.NamedSharding(grid((4, 2), (axis_type,) * 2), spec)
    a = jax.ShapeDtypeStruct(shape, "float64", sharding=sharding)
    compiled = jax.jit(lambda a: iterate(name, a, 67, in_specs=spec)).lower(a).compile()
    are_whole = [x.is_fully_replicated for x in compiled.output_shardings]
    assert are_whole == ([True, False] if name == "eigsh" else [False, True, False])
    assert largest_buffer(compiled) == math.prod(sharding.shard_shape(shape))


@pytest.mark.one_case
@pytest.mark.slow
@each_routine
def test_the_results_are_split_and_a_donated_matrix_stays(name):
    mesh = line(2)
    a = place(decaying(), mesh, ROWS)
    results = iterate(name, a, donate=True)
    assert_largest(np.asarray(a), results)
    specs = [P(), ROWS] if name == "eigsh" else [ROWS, P(), P(None, "x")]
    for result, spec in zip(results, specs, strict=True):
        assert_sharded(result, mesh, spec)
    assert_replicated(results[name == "svds"], mesh)


@pytest.mark.every_value
@pytest.mark.slow
@each_routine
@pytest.mark.parametrize(("size", "k"), [(0, 0), (6, 0), full(6, 6)])
def test_no_pair_and_all_pairs(name, size, k):
    a, how = decaying(size), {"mesh": line(2, AUTO), "start": np.ones((size, k))}

    def loss(a):
        *results, status = iterate(name, a, k, return_status=True, **how)
        return loss_of(results), (results, status)

    gradient, (results, status) = jax.jit(jax.grad(loss, has_aux=True))(a)
    shapes = [(k,), (size, k)] if name == "eigsh" else [(size, k), (k,), (k, size)]
    assert ([x.shape for x in results], status) == (shapes, 0)
    expected = true_gradient(name, a, k) if k else np.zeros_like(a)
    np.testing.assert_allclose(gradient, expected, atol=1e-11, strict=True)


@pytest.mark.every_value
@each_routine
@pytest.mark.parametrize("where", ["Explicit", "Auto", "shard_map"])
def test_an_empty_start_still_brings_its_batch(name, where):
    mesh, start = line(2, AUTO if where == "Auto" else EXPLICIT), np.zeros((5, N, 0))

    def status(a, start):
        return iterate(name, a, 0, in_specs=ROWS, start=start, return_status=True)[-1]

    if where == "shard_map":
        status = jax.shard_map(status, in_specs=(ROWS, P()), out_specs=P())
    with jax.set_mesh(mesh):
        assert jax.jit(status)(place(decaying(), mesh, ROWS), start).tolist() == [0] * 5


@pytest.mark.full
@pytest.mark.parametrize(("spec", "check_vma"), [(ROWS, True), (P(None, "x"), False)], ids=str)
def test_the_full_s_of_a_wide_matrix_inside_shard_map(spec, check_vma):
    a, k = decaying(N + 14, "complex128")[:N], 4
    on_blocks = jax.shard_map(
        lambda a, start: iterate("svds", a, k, in_specs=spec, start=start, diagonal=False),
        mesh=line(2, AUTO),
        in_specs=spec,
        out_specs=(spec, P(), spec),
        check_vma=check_vma,
    )

    def ours(a):
        u, s, vh = on_blocks(a, gaussian((N + 14, k)))
        return loss_of([u @ s @ vh])

    def dense(a):
        u, s, vh = jnp.linalg.svd(a, full_matrices=False)
        return loss_of([u[:, :k] @ jnp.diag(s[:k]).astype(a.dtype) @ vh[:k]])

    assert_close(*(np.asarray(jax.jit(jax.grad(loss))(a)) for loss in (ours, dense)))


@pytest.mark.full
@pytest.mark.parametrize("tile", [5, 7], ids=["its own tile", "another tile"])
def test_a_factor_as_b_brings_its_mesh_and_its_status(tile):
    a, b = decaying(), positive_definite(N)
    good, bad = (jaxmg.potrf(x, 5, line(2), backend="xla") for x in (b, -b))
    *pairs, status = iterate("eigsh", a, T_A=tile, b=good, return_status=True)
    assert_largest(a, pairs, b)
    assert_sharded(pairs[1], line(2), ROWS)
    assert (status, iterate("eigsh", a, T_A=tile, b=bad, return_status=True)[2]) == (0, 1)


@pytest.mark.full
@each_routine
@pytest.mark.parametrize(("dtype", "x64"), [("int32", True), ("float64", False)])
def test_the_work_is_in_float32(name, dtype, x64):
    a, start = (np.round(x).astype(dtype) for x in (100 * decaying(), 9 * gaussian((N, K))))
    a = a + 50 * np.eye(N, dtype=dtype)
    with jax.enable_x64(x64):
        results = jax.device_get(iterate(name, a, start=start, tol=1e-9, backend="local"))
    assert_largest(np.asarray(a, "float32"), results)


@each_routine
def test_half_precision_is_refused(name):
    a = decaying(dtype="float32")
    with pytest.raises(TypeError, match="a has dtype bfloat16"):
        iterate(name, a.astype(jnp.bfloat16))
    with pytest.raises(TypeError, match="start has dtype bfloat16"):
        iterate(name, a, start=a[:, :K].astype(jnp.bfloat16))


@pytest.mark.full
@each_routine
def test_an_exported_program(name):
    mesh = line(2, AUTO)
    a = place(decaying(), mesh, ROWS)
    program = jax.jit(lambda a: iterate(name, a, mesh=mesh))
    assert_largest(decaying(), jax.export.export(program)(a).call(a))
