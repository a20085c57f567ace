"""The rate of matmul on 2 CPU devices, against NumPy's on 2 threads. They take turns."""

import argparse
import functools

import jax
import numpy as np

import jaxmg
from problems import by_rows, general, timed, use_cpu_devices


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=6144)
    parser.add_argument("--tile", type=int)
    parser.add_argument("--trans", nargs="+", default=["NN", "NT", "TN"])
    parser.add_argument("--repeats", type=int, default=4)
    options = parser.parse_args()
    use_cpu_devices(2)
    a = general(options.size, "float64")
    b, gigaflop = a[::-1].copy(), 2e-9 * options.size**3
    sharded = jax.device_put((a, b), by_rows())
    print(f"{'Gflop/s':8}{'jaxmg':>8}{'NumPy':>8}{'ratio':>8}")
    for trans in options.trans:
        how = {"T_A": options.tile, "trans_a": trans[0], "trans_b": trans[1], "backend": "xla"}
        ours = jax.jit(functools.partial(jaxmg.matmul, **how)).lower(*sharded).compile()
        factors = [x if op == "N" else x.T for x, op in zip((a, b), trans, strict=True)]
        times = []
        for _ in range(options.repeats):
            (seconds, c), (theirs, expected) = timed(ours, *sharded), timed(np.matmul, *factors)
            np.testing.assert_allclose(c, expected, rtol=0, atol=1e-11)
            times.append((seconds, theirs))
            del c, expected
        rates = gigaflop / np.min(times, 0)
        print(f"{trans:8}{rates[0]:8.0f}{rates[1]:8.0f}{rates[0] / rates[1]:8.2f}", flush=True)


if __name__ == "__main__":
    main()
