"""2,000 mixed calls, with no growth in memory, library objects or compiled programs."""

import gc
import itertools
import os
import resource
from pathlib import Path

import jax
import numpy as np

import jaxmg
from cusolvermg import double
from support.devices import line
from support.matrices import gaussian, positive_definite

CALLS, WARM_UP = 2000, 200
MOST_GROWTH = 8e6  # bytes; a leak of one matrix in a hundred calls exceeds it

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 3)
double.install()
A, B = positive_definite(258), gaussian((258, 2))
ROUTINES = [
    (lambda **how: jaxmg.syevd(A, **how)[0], np.linalg.eigvalsh(A)),
    (lambda **how: jaxmg.potrs(A, B, **how), np.linalg.solve(A, B)),
    (lambda **how: jaxmg.getrf(A, **how).solve(B, "T"), np.linalg.solve(A, B)),
    (lambda **how: jaxmg.potri(A, **how), np.linalg.inv(A)),
    (lambda **how: jaxmg.potrs(-A, B, **how), np.full_like(B, np.nan)),
]
SETTINGS = [("xla", 2), ("cusolvermg", 2), ("cusolvermg", 3), ("local", 1)]


def usage():
    gc.collect()
    double.assert_clean()
    return {
        "programs": len(jax.devices()[0].client.live_executables()),
        "arrays": len(jax.live_arrays()),
        "files": len(os.listdir("/proc/self/fd")),
        "handles": double.count("cusolverMgCreate"),
        "bytes": int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize(),
    }


def run(count):
    cases = itertools.cycle(itertools.product(ROUTINES, SETTINGS))
    for (routine, expected), (backend, devices) in itertools.islice(cases, count):
        result = routine(T_A=32, mesh=line(devices), backend=backend)
        np.testing.assert_allclose(result, expected, rtol=0, atol=1e-11)
    del result
    return usage()


before, after = run(WARM_UP), run(CALLS)
print(f"before {before}\nafter  {after}")
assert after.pop("bytes") - before.pop("bytes") < MOST_GROWTH
assert after == before
