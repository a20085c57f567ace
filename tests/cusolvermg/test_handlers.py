"""The shipped handlers against the double: the staged ones, and those that XLA runs on GPUs."""

from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

from cusolvermg import double
from cusolvermg.test_factorisations import syevd
from jaxmg import Status
from jaxmg._matrix.distribution import Distribution
from jaxmg._matrix.layout import Layout

N = 23


def hermitian(dtype=np.float64, seed=0, size=N):
    real, imaginary = np.random.default_rng(seed).standard_normal((2, size, size))
    a = real + 1j * imaginary if np.issubdtype(dtype, np.complexfloating) else real
    return (a + a.conj().T).astype(dtype)


def on_devices(devices, function, layout):
    """Runs ``function(rows)`` on each device's rows, and stacks what the devices return."""

    def each(rows):
        return jax.tree.map(lambda result: result[None], function(rows))

    def run(a):
        mesh = Mesh([jax.devices()[i] for i in devices], ("x",))
        a = jnp.pad(a, ((0, layout.block * layout.parts - layout.size), (0, 0)))
        return jax.shard_map(each, mesh=mesh, in_specs=P("x"), out_specs=P("x"), check_vma=False)(a)

    jitted = jax.jit(run)
    return lambda a: jax.device_get(jax.block_until_ready(jitted(a)))


def solver(devices=(0, 1, 2), tile=3, size=N, vectors=True):
    layout = Layout(size, tile, len(devices))
    return on_devices(
        devices,
        lambda rows: syevd(rows, Distribution.square(layout, ("x",)), vectors),
        layout,
    )


def assert_eigenvalues(a, w):
    expected = np.linalg.eigvalsh(a.astype(np.complex128))
    bound = len(a) * np.finfo(a.dtype).eps * np.linalg.norm(a, 1)
    np.testing.assert_allclose(w, np.broadcast_to(expected, w.shape), rtol=0, atol=bound)


def assert_solves(a, results):
    w, blocks, status = results
    assert not status.any()
    assert (w == w[0]).all()
    v = np.concatenate(blocks)[: len(a)].T
    unit = len(a) * np.finfo(a.dtype).eps
    assert np.linalg.norm(a.T - (v * w[0]) @ v.conj().T, 1) < 10 * unit * np.linalg.norm(a, 1)
    assert np.linalg.norm(np.eye(len(a)) - v.conj().T @ v, 1) < 10 * unit


@pytest.mark.quick
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.complex128])
def test_returns_eigenvectors_of_the_transpose(handlers, dtype):
    a, copies = hermitian(dtype), double.count("peer copies between devices")
    assert_solves(a, solver()(a))
    assert double.count("peer copies between devices") > copies


@pytest.mark.parametrize(
    ("devices", "tile", "size"),
    [([5], 4, 9), ([6, 1], 64, 9), (range(8), 1, 3), (range(7, -1, -1), 2, 39), (range(5), 1, 1)],
)
def test_any_devices_in_any_order(handlers, devices, tile, size):
    a = hermitian(size=size)
    assert_solves(a, solver(devices, tile, size)(a))


def test_one_device_needs_no_shard_map(handlers):
    a = hermitian()
    results = syevd(jnp.asarray(a), Distribution.square(Layout(N, 3, 1), ()))
    assert_solves(a, [np.asarray(result)[None] for result in results])


def test_values_only(handlers):
    a = hermitian()
    w, _, status = solver(vectors=False)(a)
    assert not status.any()
    assert_eigenvalues(a, w)


def test_eigenpairs_that_the_library_leaves_out_of_order_are_sorted():
    a = hermitian()
    with double.settings(out_of_order=1):
        results, (values, _, _) = solver()(a), solver(vectors=False)(a)
    assert_solves(a, results)
    assert_eigenvalues(a, results[0])
    assert_eigenvalues(a, values)


def test_logical_devices_on_one_gpu():
    a, copies = hermitian(), double.count("peer copies between devices")
    with double.settings(devices=1):
        assert_solves(a, solver(range(4))(a))
    assert double.count("peer copies between devices") == copies


def test_handles_are_reused_and_never_destroyed(handlers):
    solver()(hermitian())
    created, destroyed = double.count("cusolverMgCreate"), double.count("cusolverMgDestroy")
    solver(tile=2)(hermitian(np.complex64))
    assert double.count("cusolverMgCreate") == created
    assert double.count("cusolverMgDestroy") == destroyed


def test_a_handle_starts_only_after_collectives_on_other_streams(handlers):
    # A handle lasts for the process, so each case needs a list of devices of its own.
    devices = (5, 0, 7, {"staged": 2, "cuda": 3}[handlers])
    a, created = hermitian(), double.count("cusolverMgCreate")
    for device in devices:
        double.functions().double_start_collective(device, None)
    assert_solves(a, solver(devices)(a))
    assert double.count("cusolverMgCreate") == created + 1


@pytest.mark.parametrize("lwork", [0, 2**31 + 5])
def test_extreme_workspaces(handlers, lwork):
    a = hermitian()
    with double.settings(lwork=lwork):
        assert_solves(a, solver()(a))


@pytest.mark.parametrize("library_status", [0, 7])
def test_no_convergence_is_a_status_on_every_device(handlers, library_status):
    with double.settings(info=4, status_with_info=library_status):
        _, _, status = solver()(hermitian())
    assert status.tolist() == [Status.NO_CONVERGENCE] * 3


@pytest.mark.parametrize(
    ("setting", "message"),
    [({"info": -3}, "refused its argument 3"), ({"lwork": -1}, "workspace of -1 elements")],
)
def test_nonsense_from_the_library_is_an_error(setting, message):
    with double.settings(**setting), pytest.raises(jax.errors.JaxRuntimeError, match=message):
        solver()(hermitian())


@pytest.mark.quick
def test_groups_along_another_axis_meet_separately(handlers):
    mesh = Mesh(np.reshape(jax.devices()[:6], (2, 3)), ("x", "group"))
    layout = Layout(10, 2, 2)
    matrices = np.stack([hermitian(seed=seed, size=10) for seed in range(3)])
    distribution = Distribution.square(layout, ("x",))
    solve = jax.shard_map(
        lambda rows: syevd(rows[0], distribution)[0][None],
        mesh=mesh,
        in_specs=P("group", "x"),
        out_specs=P("group"),
        check_vma=False,
    )
    for a, w in zip(matrices, np.asarray(jax.jit(solve)(matrices)), strict=True):
        assert_eigenvalues(a, w)


def test_calls_in_one_program_meet_separately(handlers):
    layout, scales = Layout(N, 3, 3), np.array([1.0, -2.0, 3.0, 4.0])

    def values(rows, vectors=False):
        return syevd(rows, Distribution.square(layout, ("x",)), vectors)[0]

    def program(rows):
        looped = lax.map(lambda scale: values(scale * rows), scales[:2])
        batched = jax.vmap(lambda scale: values(scale * rows))(scales[2:])
        return jnp.concatenate([looped, batched, values(rows)[None], values(rows, True)[None]])

    a = hermitian()
    results = on_devices((0, 1, 2), program, layout)(a)
    for i, scale in enumerate([*scales, 1.0, 1.0]):
        assert_eigenvalues(scale * a, results[:, i])


@pytest.mark.parametrize("other_devices", [(0, 1), (1, 0), (1, 2), (2, 3)])
def test_two_threads(other_devices):
    def work(devices, seed):
        solve, a = solver(devices), hermitian(seed=seed)
        for _ in range(10):
            assert_solves(a, solve(a))

    with double.settings(delay_ms=5), ThreadPoolExecutor(2) as pool:
        list(pool.map(work, [(0, 1), other_devices], [1, 2]))
