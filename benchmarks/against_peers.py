"""Times jaxmg and its peers in one run: float64, default arguments, one core to a device."""

import argparse
import subprocess
from functools import partial
from pathlib import Path

import jax
import numpy as np
from matplotlib.figure import Figure

from problems import EVERY_PROBLEM, PROBLEMS, best_time, by_rows, timed, use_cpu_devices

DRIVER = Path(__file__).with_name("peers") / "run"
BLOCKS = (16, 32, 64, 128, 256)
CASES = {  # the order, the peers' routines, and the number of rounds
    "syevd": (6144, ("elpa2", "pdsyevd"), 2),
    "values": (6144, ("elpa2-values",), 3),
    "potrs": (8192, ("pdposv",), 7),
    "gesv": (8192, ("pdgesv",), 4),
    "potri": (6144, (), 4),
    "many": (6144, (), 3),
    "sygvd": (4096, ("elpa2-generalised",), 3),
    "tenth": (4096, ("elpa2-tenth",), 3),
    "gels": (2048, ("pdgels",), 3),
    "gesvd": (2048, ("pdgesvd",), 2),  # at 4096, one run of pdgesvd takes 8 minutes
    "svdvals": (4096, (), 3),
    "schur": (3072, ("pdhseqr",), 2),
    "geev": (3072, (), 2),
    "eigvals": (3072, (), 2),
    "hessenberg": (3072, (), 2),
    "expm": (3072, (), 2),
    "solve_sylvester": (2048, (), 1),
}
TITLES = {
    "values": "Values only",
    "tenth": "Lowest tenth",
    "many": "potrs, N columns",
    "svdvals": "gesvd, values only",
    "eigvals": "geev, values only",
}
LIBRARIES = {  # how the titles of its contenders begin, and its mark
    "ELPA": ("elpa", "o", "#0072B2"),
    "ScaLAPACK": ("pd", "s", "#D55E00"),
    "LAPACK, not distributed": ("LAPACK", "^", "#009E73"),
}


def time_peer(routine: str, size: int, block: int) -> float:
    """The driver checks its own answer."""
    arguments = (routine, size, block, jax.device_count())
    return float(subprocess.check_output([DRIVER, *map(str, arguments)]))


def best_block(routine: str, size: int, blocks: list[int]) -> int:
    """The block size that does best at half the order, in two rounds."""
    if len(blocks) == 1:
        return blocks[0]
    return min(blocks * 2, key=lambda block: time_peer(routine, size // 2, block))


def product_rate() -> float:
    """The flops per second of a large matrix product in BLAS, on all cores."""
    a = np.ones((4096, 4096))
    return 2 * len(a) ** 3 / min(timed(np.matmul, a, a.copy())[0] for _ in range(3))


def race(name: str, size: int, blocks: list[int]) -> dict[str, float]:
    """Our time over each peer's. The contenders take turns, and each one's best time counts."""
    problem, (_, peers, rounds) = EVERY_PROBLEM[name], CASES[name]
    a = problem.matrix(size, "float64")
    sharded = jax.device_put(a, by_rows())
    jax.block_until_ready(problem.ours(sharded))  # compiles

    contenders = {"jaxmg": partial(best_time, problem, a, problem.ours, sharded)}
    for routine in peers:
        block = best_block(routine, size, blocks)
        contenders[f"{routine}, block {block}"] = partial(time_peer, routine, size, block)
    contenders["LAPACK, not distributed"] = partial(best_time, problem, a, problem.in_lapack, a)
    if name == "tenth":
        full = PROBLEMS["syevd"]
        jax.block_until_ready(full.ours(sharded))
        contenders["jaxmg, all pairs"] = partial(best_time, full, a, full.ours, sharded)
    least = np.min([[run() for run in contenders.values()] for _ in range(rounds)], 0)
    times = dict(zip(contenders, least, strict=True))

    seconds, rate = times.pop("jaxmg"), product_rate()
    share = problem.flops * size**3 / seconds / rate
    print(f"{name}, N = {size}: {seconds:.2f} s, {share:.0%} of {rate / 1e9:.0f} Gflop/s")
    for title, theirs in times.items():
        print(f"  {title:30}{theirs:7.2f} s   ratio {seconds / theirs:.2f}", flush=True)
    return {title: seconds / theirs for title, theirs in times.items() if "jaxmg" not in title}


def plot(ratios: dict[str, dict[str, float]], path: Path) -> None:
    """A row for each case, with a mark for each library."""
    figure = Figure(figsize=(7, 1.2 + 0.3 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    for library, (prefix, marker, colour) in LIBRARIES.items():
        points = [
            (ratio, row)
            for row, peers in enumerate(ratios.values())
            for title, ratio in peers.items()
            if title.startswith(prefix)
        ]
        axes.plot(*np.reshape(points, (-1, 2)).T, marker, color=colour, label=library)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_yticks(range(len(ratios)), [TITLES.get(name, name) for name in ratios])
    axes.set(xlim=0, ylim=(len(ratios) - 0.5, -0.5))
    axes.set_xlabel("jaxmg's time over the other's; left of the line jaxmg is faster")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper right", ncols=len(LIBRARIES), frameon=False)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", choices=CASES, action="append")
    parser.add_argument("--size", type=int)
    parser.add_argument("--block", type=int, action="append", help="a block size for the peers")
    parser.add_argument("--devices", type=int, default=2)
    parser.add_argument("--plot", type=Path, help="such as docs/peers.png")
    options = parser.parse_args()
    use_cpu_devices(options.devices)
    blocks = options.block or list(BLOCKS)
    ratios = {x: race(x, options.size or CASES[x][0], blocks) for x in options.case or CASES}
    if options.plot:
        plot(ratios, options.plot)


if __name__ == "__main__":
    main()
