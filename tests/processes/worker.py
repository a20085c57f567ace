"""One process of a job. Usage: worker.py TASK cpu|gpu [CPU devices per process]"""

import contextlib
import gc
import hashlib
import os
import signal
import sys
import threading
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from jax.sharding import PartitionSpec as P

import jaxmg
from jaxmg._kernels.choice import as_on_gpus
from jaxmg._kernels.cuda import readiness

sys.path.insert(0, str(Path(__file__).parents[1]))
from cuda_double import double
from support import ratios
from support.first_use import first_use
from support.general_matrices import assert_general_eigenpairs
from support.matrices import gaussian, positive_definite, rotated


def whole(array):
    return process_allgather(array, tiled=True)


def print_digest(replicated, text=""):
    shards = [shard.data for array in replicated for shard in array.addressable_shards]
    bits = b"".join(np.asarray(data).tobytes() for data in shards)
    print("digest", hashlib.sha256(bits + text.encode()).hexdigest())


def agree(mesh):
    """Checks every routine, and prints a digest of all that must be the same everywhere."""
    size = 12 * mesh.size
    a, b = positive_definite(size, "complex128"), gaussian((size,), "complex128")
    sharded = jax.make_array_from_callback(a.shape, jax.NamedSharding(mesh, P("x")), a.__getitem__)
    how = {"T_A": 5, "backend": "xla"}

    w, v = jaxmg.syevd(sharded, **how)
    assert not v.is_fully_addressable
    ratios.assert_eigenpairs(a, w, whole(v))
    ragged = jaxmg.gesv(a[1:, 1:], b[1:], mesh=mesh, **how)  # from NumPy, in unequal shards
    ratios.assert_solution(a[1:, 1:], ragged, b[1:])
    small = jaxmg.potrs(sharded, b)  # "auto" gives it to the local backend
    ratios.assert_solution(a, small, b)

    def logdet(a):
        x, logdet, status = jaxmg.potrs(a, b, return_logdet=True, return_status=True, **how)
        return logdet, (x, status)

    gradient = jax.jit(jax.value_and_grad(logdet, has_aux=True))
    (value, (x, _)), inverse = gradient(sharded)
    ratios.assert_solution(a, x, b)
    assert ratios.inverse(a, whole(inverse).conj()) < ratios.SOLVE_LIMIT

    # Only the last device sees this pivot, yet all must leave the loop together.
    shifted, rounds = sharded - np.diag((5.5 + 0j) * (np.arange(size) == size - 1)), 0
    while (status := int(gradient(shifted)[0][1][1])) != 0:
        assert status == size
        shifted, rounds = shifted + np.eye(size, dtype=a.dtype), rounds + 1
    assert rounds in (5, 6)

    # The processes share out a batch, and each can read all of its statuses.
    stack = np.stack([a, -a] * mesh.size)
    stack = jax.make_array_from_callback(stack.shape, sharded.sharding, stack.__getitem__)
    _, status = jax.jit(lambda a: jaxmg.potri(a, return_status=True))(stack)
    assert status.tolist() == [0, 1] * mesh.size

    large = jax.ShapeDtypeStruct((6000, 6000), "float64", sharding=sharded.sharding)
    choices = str(jax.tree.structure(jax.eval_shape(jaxmg.getrf, large)))
    assert "backend_name='xla'" in choices
    with np.testing.assert_raises_regex(ValueError, "within one process"):
        jaxmg.potrs(sharded, b, backend="cusolvermg")

    print_digest([w, ragged, small, value, x], choices)


def on_grids(mesh):
    """Each kind of exchange along the rows and the columns of a grid crosses processes."""
    size = 48
    a, b = positive_definite(size, "complex128"), gaussian((size,), "complex128")
    sharded = jax.make_array_from_callback(a.shape, jax.NamedSharding(mesh, P("x")), a.__getitem__)
    how = {"T_A": 5, "backend": "xla", "grid": (mesh.size // 2, 2)}
    w, v = jaxmg.syevd(sharded, **how)
    ratios.assert_eigenpairs(a, w, whole(v))
    assert ratios.inverse(a, whole(jaxmg.potri(sharded, **how))) < ratios.SOLVE_LIMIT
    ratios.assert_solution(a[::-1], jaxmg.gesv(a[::-1], b, mesh=mesh, **how), b)
    np.testing.assert_allclose(whole(jaxmg.matmul(sharded, sharded, **how)), a @ a, atol=1e-13)

    # Between hosts, the model prefers a grid.
    large = jax.ShapeDtypeStruct((6000, 6000), "float64", sharding=sharded.sharding)
    print(jax.eval_shape(jaxmg.potrf, large))


def others(mesh):
    """The routines that are built on the first ones."""
    size, how = 24, {"T_A": 5, "backend": "xla"}
    a, b = positive_definite(size, "complex128"), gaussian((size,), "complex128")
    sharded = jax.make_array_from_callback(a.shape, jax.NamedSharding(mesh, P("x")), a.__getitem__)
    ratios.assert_solution(np.tril(a), jaxmg.trsm(sharded, b, **how), b)
    c = positive_definite(size, "complex128", seed=1)
    w, v = jaxmg.sygvd(sharded, c, subset_by_index=(2, 9), **how)
    ratios.assert_some_eigenpairs(a, w, whole(v), 2, c)
    solve = jax.jit(lambda a, shift: jaxmg.funm_multiply(a, lambda w: 1 / (w + shift), b, **how))
    ratios.assert_solution(a + np.eye(size), solve(sharded, 1.0), b)
    tall = c[:, :9]
    np.testing.assert_allclose(
        jaxmg.gels(tall, tall[:, 0], mesh=mesh, **how), np.eye(9)[0], atol=1e-13
    )
    ratios.assert_factors(a, *map(whole, jaxmg.polar(sharded, **how)))
    ratios.assert_singular_values(tall, jaxmg.gesvd(tall, mesh=mesh, compute_uv=False, **how))
    larger = rotated(-(0.1 ** np.arange(36)), "float64")
    w, v = jaxmg.eigsh(larger, 2, mesh=mesh, start=larger[:, :2], tol=1e-15, fallback=False, **how)
    ratios.assert_some_eigenpairs(larger, w, whole(v))
    general = gaussian((size, size))
    w, v = jaxmg.geev(general, mesh=mesh, **how)
    assert_general_eigenpairs(general, w, whole(v))


def few(mesh):
    """The iterations, from a whole start and a split one, and the fallback."""
    size, k, how = 132, 3, {"backend": "xla", "mesh": mesh}
    easy, b = rotated(0.5 ** np.arange(size), "float64"), positive_definite(size, seed=1)
    w, v = jaxmg.eigsh(b, k, fallback=False, start=gaussian((size, k)), tol=1e-3, **how)
    assert 1e-12 < np.linalg.norm(b @ whole(v) - whole(v) * np.asarray(w), axis=0).max() < 1e-3
    stalled, of_pencil = jaxmg.eigsh(easy, k, b=b, start=v, **how)
    ratios.assert_some_eigenpairs(easy, stalled, whole(of_pencil), 0, b)

    def nuclear_norm(a, start, tol):
        u, s, vh = jaxmg.svds(a, k, fallback=False, start=start, tol=tol, **how)
        return s.sum(), (u, s, vh)

    gradient, triplets = jax.jit(jax.grad(nuclear_norm, has_aux=True))(easy[6:], v, 1e-3)
    u, s, vh = map(whole, triplets)
    ratios.assert_largest_triplets(easy[6:], u, s, vh)
    np.testing.assert_allclose(whole(gradient), u @ vh, atol=1e-13)
    print_digest([w, stalled, triplets[1]])


def die(mesh):
    """Solves for ever, but the last process is killed."""
    a = jax.jit(lambda: jnp.eye(1200) + 1, out_shardings=jax.NamedSharding(mesh, P("x")))()
    jaxmg.potri(a, 8, backend="xla").block_until_ready()
    print("solving", flush=True)
    if jax.process_index() == jax.process_count() - 1:
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGKILL)).start()
    while True:
        jaxmg.potri(a, 8, backend="xla").block_until_ready()


def fall_back(mesh):
    """The self-test of the CUDA forms fails in the last process only, and then in none."""
    double.install()
    is_last = jax.process_index() == jax.process_count() - 1

    def solve(dtype, function):
        """Whether the CUDA forms ran."""
        a, b = positive_definite(12, dtype), gaussian((12,), dtype)
        rows = jax.NamedSharding(mesh, P("x"))
        sharded = jax.make_array_from_callback(a.shape, rows, a.__getitem__)
        ratios.assert_solution(a, function(sharded, b), b)
        before = double.count("handlers")
        function(sharded, b).block_until_ready()
        return double.count("handlers") > before

    def potrs(a, b):
        return jaxmg.potrs(a, b, 3, backend="xla")

    # The double numbers its GPUs by the ids of the CPU devices, which are far apart.
    machine = double.settings(devices=mesh.device_ids.max() + 1)
    with machine, as_on_gpus(True), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with double.corrupting("gemm") if is_last else contextlib.nullcontext():
            assert not solve("float32", potrs)
            assert not solve("complex64", jax.jit(potrs))
        with jaxmg.kernel_form("native"):
            assert solve("float64", potrs)
        assert readiness.has_a_process_for_each(mesh, "cpu")
        for last_is_eager in (False, True):  # the others are, and all must find the same
            with first_use(), double.settings(eager_loading=int(last_is_eager or not is_last)):
                assert readiness.all_load_eagerly(mesh, "cpu") == last_is_eager
    double.assert_clean()
    [warning] = caught
    print(warning.category.__name__, warning.message)


if __name__ == "__main__":
    task, platform, *devices = sys.argv[1:]
    gc.set_threshold(1_000_000)  # tracing makes many small objects
    jax.config.update("jax_enable_x64", True)
    if platform == "cpu":
        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_num_cpu_devices", int(*devices))
    jax.distributed.initialize(**({"heartbeat_timeout_seconds": 5} if task == "die" else {}))
    tasks = {
        "agree": agree,
        "on_grids": on_grids,
        "others": others,
        "few": few,
        "die": die,
        "fall_back": fall_back,
    }
    tasks[task](jax.sharding.Mesh(jax.devices(), ("x",)))
