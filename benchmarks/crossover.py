"""Where splitting a matrix starts to pay: the time of xla over local, in float64 on 2 CPUs."""

import jax

from problems import PROBLEMS, best_time, by_rows, compiled, use_cpu_devices

SIZES = (128, 256, 512, 1024)


def ratio(name: str, size: int) -> float:
    problem = PROBLEMS[name]
    a = problem.matrix(size, "float64")
    sharded = jax.device_put(a, by_rows())
    split, whole = (
        best_time(problem, a, compiled(problem.ours, sharded, backend=backend), sharded, 7)
        for backend in ("xla", "local")
    )
    return split / whole


def main() -> None:
    use_cpu_devices(2)
    print(f"{'N':8}", *(f"{size:6}" for size in SIZES))
    for name in PROBLEMS:
        print(f"{name:8}", *(f"{ratio(name, size):6.2f}" for size in SIZES), flush=True)


if __name__ == "__main__":
    main()
