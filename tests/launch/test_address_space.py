"""Under a limit on the address space, a call that does not fit raises and the process lives on."""

import sys

import pytest

from support.devices import run_python

SCRIPT = """
import re, resource, sys, jax, numpy as np, pytest
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
import jaxmg
rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), ("x",)), jax.P("x"))
small, large = (jax.device_put(4 * np.eye(n, dtype="float32"), rows) for n in (8, 4608))
SHARD = large.nbytes // 2  # above 32 MiB, so that malloc returns it to the system

def factor(a):
    return jaxmg.potrf(a, backend="xla").status.item()

def leave(limit, field, room):
    used = int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
    resource.setrlimit(limit, (used + int(room), resource.getrlimit(limit)[1]))

assert factor(small) == factor(large) == 0
programs = len(jax.devices()[0].client.live_executables())
for limit, field in ((resource.RLIMIT_AS, "VmSize"), (resource.RLIMIT_DATA, "VmData")):
    before = resource.getrlimit(limit)
    leave(limit, field, 1.6 * SHARD)
    with pytest.raises(MemoryError, match="MiB more for its 2 devices"):
        factor(large)
    assert factor(small) == 0
    leave(limit, field, 9 * SHARD)
    assert factor(large) == 0
    resource.setrlimit(limit, before)
assert len(jax.devices()[0].client.live_executables()) == programs
print("passed")
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads the usage from /proc")
def test_room_for_one_device_but_not_both(monkeypatch):
    monkeypatch.delenv("LD_PRELOAD", raising=False)  # another malloc may keep what is freed
    assert run_python("-c", SCRIPT) == "passed\n"
