"""Solves a system whose shards exceed 2^31 bytes. It needs 10 GB, so it runs outside CI."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxmg

SIZE = 23200

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), ("x",)), jax.P("x"))


def kernel():
    t = jnp.arange(SIZE, dtype="float64")
    return 1 / (1 + jnp.abs(t[:, None] - t)) + jnp.eye(SIZE)


a, expected = jax.jit(kernel, out_shardings=rows)(), np.cos(np.arange(SIZE))
shard_bytes = a.addressable_shards[0].data.nbytes
assert shard_bytes > 2**31
x, status = jaxmg.potrs(a, a @ expected, backend="xla", return_status=True)
jaxmg.check(status)
np.testing.assert_allclose(x, expected, rtol=0, atol=1e-12)
error = np.abs(np.asarray(x) - expected)[-100:].max()
print(f"N = {SIZE}, shards of {shard_bytes} bytes: the last 100 entries are within {error:.1e}")
