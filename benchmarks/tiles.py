"""The time with the tile size of `choose_tile_size`, over the best of a sweep, on 2 CPU devices."""

import functools

import jax

import jaxmg
from problems import PROBLEMS, best_time, by_rows, use_cpu_devices

SIZES = {"syevd": (1024, 1543, 2048), "potrs": (2048, 3001, 6000), "gesv": (2048, 3001, 6000)}
SWEEP = (32, 64, 128, 256, 512)
ROUNDS = 3  # the first one compiles


def sweep(name: str, size: int) -> None:
    problem, chosen = PROBLEMS[name], jaxmg.choose_tile_size(size, 2, name)
    a, rows = problem.matrix(size, "float64"), by_rows()
    given = jax.device_put(a, rows if size % 2 == 0 else rows.update(spec=jax.P()))
    times = dict.fromkeys(sorted({chosen, *SWEEP}), float("inf"))
    # The tiles take turns, so that a slow spell of the machine meets them all.
    for _ in range(ROUNDS):
        for tile in times:
            call = functools.partial(problem.ours, T_A=tile)
            times[tile] = min(times[tile], best_time(problem, a, call, given))
    listed = "  ".join(f"{tile}: {seconds:.3f}" for tile, seconds in times.items())
    ratio = times[chosen] / min(times.values())
    print(f"{name:6}{size:6}  chose {chosen:3}, ratio {ratio:.2f}   {listed}", flush=True)


def main() -> None:
    use_cpu_devices(2)
    for name, sizes in SIZES.items():
        for size in sizes:
            sweep(name, size)


if __name__ == "__main__":
    main()
