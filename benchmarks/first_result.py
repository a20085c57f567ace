"""The wait for a first result, against an earlier commit, in float64 on 2 CPU devices.

Each figure is from a new process. The last row is a second process with JAX's persistent cache.
"""

import argparse
import json
import os
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxmg

ROOT = Path(__file__).parents[1]
SHAPES = (512, 768), (768, 768), (1024, 512)
ROUNDS = 3


def shampoo(eigh: Callable[..., Any], gradients: list[jax.Array]) -> list[jax.Array]:
    def inverse_root(statistic: jax.Array) -> jax.Array:
        w, v = eigh(statistic)
        return (v * (w + 1e-6) ** -0.25) @ v.T

    return [inverse_root(g @ g.T) @ g @ inverse_root(g.T @ g) for g in gradients]


def measure(case: str) -> dict[str, float]:
    """Traces and compiles, in this process."""
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2)
    mesh, events = jax.sharding.Mesh(jax.devices(), ("x",)), []
    jax.monitoring.register_event_listener(lambda event, **_: events.append(event))

    def by_rows(shape: tuple[int, int]) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(shape, "f8", sharding=jax.NamedSharding(mesh, jax.P("x")))

    def syevd(a: jax.Array) -> Any:
        return jaxmg.syevd(a, mesh=mesh, backend="xla")

    function, given = {
        "syevd": (syevd, by_rows((2048, 2048))),
        "Shampoo": (lambda x: shampoo(syevd, x), [*map(by_rows, SHAPES)]),
        "Shampoo on jnp.linalg": (lambda x: shampoo(jnp.linalg.eigh, x), [*map(by_rows, SHAPES)]),
    }[case]
    start = np.array([time.perf_counter(), time.process_time()])
    jax.jit(function).lower(given).compile()
    seconds, cpu_seconds = (time.perf_counter(), time.process_time()) - start
    hits = events.count("/jax/compilation_cache/cache_hits")
    return {"s": seconds, "CPU s": cpu_seconds, "cache hits": hits}


def in_new_process(case: str, package: Path | None = None, **variables: str) -> dict[str, float]:
    command = [sys.executable, __file__, "--measure", case]
    if package:  # without the site module, an editable install cannot hide it
        command.insert(1, "-S")
        variables["PYTHONPATH"] = os.pathsep.join([str(package), sysconfig.get_path("purelib")])
    return json.loads(subprocess.check_output(command, env=os.environ | variables))


def installed(commit: str) -> Path:
    folder = ROOT / "build" / f"release-{commit}"
    if not folder.exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", folder]
        subprocess.run([*pip, f"git+file://{ROOT}@{commit}"], check=True)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", default="165b5d9", metavar="COMMIT")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(measure(options.measure)))
        return
    earlier = installed(options.against)
    for case in ("syevd", "Shampoo"):
        rounds = [[in_new_process(case, each) for each in (None, earlier)] for _ in range(ROUNDS)]
        for unit in ("s", "CPU s"):
            now, then = np.min([[found[unit] for found in pair] for pair in rounds], 0)
            print(f"{case:8}{now:6.2f} {unit:6}against {then:5.2f}, ratio {now / then:.2f}")
    print("Shampoo on jnp.linalg:", in_new_process("Shampoo on jnp.linalg"))
    with tempfile.TemporaryDirectory() as cache:
        _, second = (in_new_process("syevd", JAX_COMPILATION_CACHE_DIR=cache) for _ in range(2))
    print("syevd from the cache:", second)


if __name__ == "__main__":
    main()
