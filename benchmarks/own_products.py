"""Our packed real products against BLAS's, in whole routines on 2 CPU devices. They take turns."""

import argparse

import jax
import numpy as np

from jaxmg._core.extension import extension
from problems import EVERY_PROBLEM, best_time, by_rows, compiled, use_cpu_devices

CASES = {"potrs": 6144, "gesv": 6144, "potri": 4096, "values": 4096, "syevd": 4096}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtype", choices=("float32", "float64"), default="float64")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    use_cpu_devices(2)
    cpu = extension().cpu
    for name, size in CASES.items():
        problem = EVERY_PROBLEM[name]
        a = problem.matrix(size, options.dtype)
        sharded = jax.device_put(a, by_rows())
        program, times = compiled(problem.ours, sharded), []
        for is_own in (True, False) * options.rounds:
            cpu.prefer_own_products(is_own)
            times.append(best_time(problem, a, program, sharded))
        own, blas = np.reshape(times, (-1, 2)).min(0)
        print(f"{name:7} N = {size}: {own:5.2f} s against {blas:5.2f}, ratio {own / blas:.2f}")


if __name__ == "__main__":
    main()
