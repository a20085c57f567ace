"""One process of a job. Usage: worker.py agree|die cpu|gpu [CPU devices per process]"""

import hashlib
import os
import signal
import sys
import threading
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from jax.sharding import PartitionSpec as P

import jaxmg

sys.path.insert(0, str(Path(__file__).parents[1]))
from support import ratios
from support.matrices import gaussian, positive_definite


def whole(array):
    return process_allgather(array, tiled=True)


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
    shifted, rounds = sharded - np.diag(5.5 * (np.arange(size) == size - 1)), 0
    while (status := int(gradient(shifted)[0][1][1])) != 0:
        assert status == size
        shifted, rounds = shifted + np.eye(size), rounds + 1
    assert rounds in (5, 6)

    large = jax.ShapeDtypeStruct((6000, 6000), "float64", sharding=sharded.sharding)
    choices = str(jax.tree.structure(jax.eval_shape(jaxmg.getrf, large)))
    assert "backend='xla'" in choices
    with np.testing.assert_raises_regex(ValueError, "within one process"):
        jaxmg.potrs(sharded, b, backend="cusolvermg")

    replicated = [s.data for r in (w, ragged, small, value, x) for s in r.addressable_shards]
    bits = b"".join(np.asarray(data).tobytes() for data in replicated)
    print("digest", hashlib.sha256(bits + choices.encode()).hexdigest())


def die(mesh):
    """Solves for ever, but the last process is killed."""
    a = jax.jit(lambda: jnp.eye(1200) + 1, out_shardings=jax.NamedSharding(mesh, P("x")))()
    jaxmg.potri(a, 8, backend="xla").block_until_ready()
    print("solving", flush=True)
    if jax.process_index() == jax.process_count() - 1:
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGKILL)).start()
    while True:
        jaxmg.potri(a, 8, backend="xla").block_until_ready()


if __name__ == "__main__":
    task, platform, *devices = sys.argv[1:]
    jax.config.update("jax_enable_x64", True)
    if platform == "cpu":
        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_num_cpu_devices", int(*devices))
    jax.distributed.initialize(**({"heartbeat_timeout_seconds": 5} if task == "die" else {}))
    {"agree": agree, "die": die}[task](jax.sharding.Mesh(jax.devices(), ("x",)))
