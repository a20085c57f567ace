"""Times cusolvermg, xla and ``jnp.linalg`` side by side in float64, on the GPUs present.

The orders double for as long as time and memory allow. `make gpu-bench` runs this.
"""

import argparse
import functools
import itertools
import time

import jax
import numpy as np

import jaxmg
from problems import PROBLEMS, Problem, best_time, by_rows, compiled, use_cpu_devices

CONTENDERS = ("cusolvermg", "xla", "jnp.linalg")
COMPILE_SECONDS = 30  # what a step is allowed for compiling


def measure(problem: Problem, contender: str, a: np.ndarray) -> float:
    sharded = jax.device_put(a, by_rows())
    ours = functools.partial(problem.ours, backend=contender)
    program = compiled(problem.in_jax if contender == "jnp.linalg" else ours, sharded)
    return best_time(problem, a, program, sharded, repeats=2)  # the first call loads kernels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=450)
    parser.add_argument(
        "--rehearse", action="store_true", help="use the test double; not a GPU run"
    )
    options = parser.parse_args()
    deadline = time.monotonic() + options.seconds
    if options.rehearse:
        from cusolvermg import double

        use_cpu_devices(2)
        double.install()
        sizes = [128]
        print("A rehearsal on the test double. This is NOT a GPU run.")
    else:
        jax.config.update("jax_enable_x64", True)
        devices = jax.devices("cuda")
        sizes = [size - size % len(devices) for size in (4096, 8192, 16384, 32768)]
        print(f"{len(devices)} x {devices[0].device_kind}, JAX {jax.__version__}")

    print(f"{'seconds':8}{'N':>6}{'T_A':>6}", *(f"{name:>12}" for name in CONTENDERS))
    last = dict.fromkeys(itertools.product(PROBLEMS, CONTENDERS), 0.0)
    for size, name in itertools.product(sizes, ("potrs", "gesv", "syevd")):
        matrix = functools.cache(functools.partial(PROBLEMS[name].matrix, size, "float64"))
        cells = []
        for contender in CONTENDERS:
            # Twice the order takes up to 8 times as long, for two calls; the host needs O(N^2).
            expected = 16 * last[name, contender] + COMPILE_SECONDS + 30 * (size / 32768) ** 2
            if time.monotonic() + expected > deadline:
                cells.append("no time")
                continue
            try:
                last[name, contender] = measure(PROBLEMS[name], contender, matrix())
                cells.append(f"{last[name, contender]:.3f}")
            except jax.errors.JaxRuntimeError as error:
                if "RESOURCE_EXHAUSTED" not in str(error) and "no room" not in str(error):
                    raise
                cells.append("no memory")
        tile = jaxmg.choose_tile_size(size, jax.device_count(), name)
        print(f"{name:8}{size:6}{tile:6}", *(f"{cell:>12}" for cell in cells), flush=True)


if __name__ == "__main__":
    main()
