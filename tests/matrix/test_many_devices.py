"""Redistribution when a block has tiles for only a few of the devices."""

import pytest

from support.devices import ROOT, run_python

PROGRAM = """
import sys
import jax, numpy as np, jaxmg
sys.path.append(sys.argv[1])
from hlo.count import Audit
from hlo.traffic import most_received

parts = 20
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", parts)
mesh = jax.sharding.Mesh(jax.devices(), ("x",))
random = np.random.default_rng(0)

for size, tile in ((160, 4), (173, 5), (45, 2)):
    a = random.standard_normal((size, size))
    a[-1, :3] = np.nan, -0.0, np.inf
    c = jaxmg.block_to_cyclic(a, tile, mesh)
    for part, shard in enumerate(np.split(np.asarray(c), parts)):
        owned = a[np.arange(size) // tile % parts == part]
        assert shard[: len(owned)].tobytes() == owned.tobytes() and not shard[len(owned) :].any()
    assert np.asarray(jaxmg.cyclic_to_block(c, tile, mesh)).tobytes() == a.tobytes()

a = jax.ShapeDtypeStruct((5120, 5120), "f8", sharding=jax.NamedSharding(mesh, jax.P("x")))
program = jax.jit(lambda a: jaxmg.block_to_cyclic(a, 128, mesh)).lower(a).compile()
shards = most_received(Audit(program.as_text(), parts)) / (8 * a.size / parts)
assert 1 < shards < 2.6, shards

x = random.standard_normal((173, 173))
a = x @ x.T + 173 * np.eye(173)
inverse = jaxmg.potri(a, 5, mesh, backend="xla", grid=(4, 5))
np.testing.assert_allclose(inverse @ a, np.eye(173), atol=1e-13)
print("checked")
"""


@pytest.mark.slow
def test_rows_arrive_whole_in_about_two_shards_of_traffic():
    assert run_python("-c", PROGRAM, ROOT / "benchmarks") == "checked\n"
