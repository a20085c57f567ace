"""Times jaxmg and its peers in one run: float64, default arguments, one core to a device."""

import argparse
import subprocess
from pathlib import Path

import jax
import numpy as np

from problems import PROBLEMS, best_time, by_rows, timed, use_cpu_devices

DRIVER = Path(__file__).with_name("peers") / "run"
BLOCKS = (16, 32, 64, 128, 256)
CASES = {  # the order, the peers' routines, and the number of timed calls
    "syevd": (6144, ("elpa2", "pdsyevd"), 1),
    "values": (6144, ("elpa2-values",), 1),
    "potrs": (8192, ("pdposv",), 3),
    "gesv": (8192, ("pdgesv",), 2),
}


def time_peer(routine: str, size: int, block: int) -> float:
    """The driver checks its own answer."""
    arguments = (routine, size, block, jax.device_count())
    return float(subprocess.check_output([DRIVER, *map(str, arguments)]))


def at_best_block(routine: str, size: int, blocks: list[int], repeats: int) -> tuple[float, int]:
    """The block size that does best at half the order runs at the full order."""
    block = min(blocks, key=lambda block: time_peer(routine, size // 2, block))
    return min(time_peer(routine, size, block) for _ in range(repeats)), block


def product_rate() -> float:
    """The flops per second of a large matrix product in BLAS, on all cores."""
    a = np.ones((4096, 4096))
    return 2 * len(a) ** 3 / min(timed(np.matmul, a, a.copy())[0] for _ in range(3))


def race(name: str, size: int, blocks: list[int]) -> None:
    problem = PROBLEMS[name]
    a = problem.matrix(size, "float64")
    sharded = jax.device_put(a, by_rows())
    ours = problem.ours
    jax.block_until_ready(ours(sharded))  # compiles

    repeats = CASES[name][2]  # each contender's best counts
    seconds, rate = best_time(problem, a, ours, sharded, repeats), product_rate()
    times = {}
    for routine in CASES[name][1]:
        peer_seconds, block = at_best_block(routine, size, blocks, repeats)
        times[f"{routine}, block {block}"] = peer_seconds
    times["LAPACK, not distributed"] = best_time(problem, a, problem.in_lapack, a, repeats)

    share = problem.flops * size**3 / seconds / rate
    print(f"{name}, N = {size}: {seconds:.2f} s, {share:.0%} of {rate / 1e9:.0f} Gflop/s")
    for title, theirs in times.items():
        print(f"  {title:26}{theirs:7.2f} s   ratio {seconds / theirs:.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", choices=CASES, action="append")
    parser.add_argument("--size", type=int)
    parser.add_argument("--block", type=int, action="append", help="a block size for the peers")
    parser.add_argument("--devices", type=int, default=2)
    options = parser.parse_args()
    use_cpu_devices(options.devices)
    for name in options.case or CASES:
        race(name, options.size or CASES[name][0], options.block or list(BLOCKS))


if __name__ == "__main__":
    main()
