"""How the time and memory of the solves grow with N, in float64 on 2 CPU devices."""

import argparse

import jax
from matplotlib.figure import Figure

from problems import PROBLEMS, best_time, by_rows, compiled, shards_beyond_input, use_cpu_devices

SIZES = (1250, 2500, 5000, 10000, 20000)
STYLES = {"potrs": {"color": "#0072B2", "marker": "o"}, "gesv": {"color": "#D55E00", "marker": "s"}}


def measure(name: str, size: int) -> tuple[float, float, float]:
    """Seconds, Gflop/s and shards beyond the input."""
    problem = PROBLEMS[name]
    a = problem.matrix(size, "float64")
    sharded = jax.device_put(a, by_rows())
    program = compiled(problem.ours, sharded)
    seconds = best_time(problem, a, program, sharded, repeats=3 if size <= 5000 else 1)
    figures = seconds, problem.flops * size**3 / seconds / 1e9, shards_beyond_input(program, a)
    print(f"{name:8}{size:6}", *(f"{figure:9.2f}" for figure in figures), flush=True)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", default="docs/growth.png")
    path = parser.parse_args().plot
    use_cpu_devices(2)

    print(f"{'':8}{'N':>6}{'seconds':>10}{'Gflop/s':>10}{'shards':>10}")
    figure = Figure(figsize=(10, 3), layout="constrained")
    panels = figure.subplots(1, 3)
    for name, style in STYLES.items():
        columns = zip(*(measure(name, size) for size in SIZES), strict=True)
        for panel, column in zip(panels, columns, strict=True):
            panel.plot(SIZES, column, label=name, **style)
    for panel, label in zip(panels, ("Seconds", "Gflop/s", "Shards beyond the input"), strict=True):
        panel.set(xscale="log", xlabel="N", ylabel=label)
        panel.set_xticks(SIZES, map(str, SIZES))
        panel.minorticks_off()
        panel.grid(alpha=0.3)
    panels[0].set_yscale("log")
    panels[0].legend()
    for panel in panels[1:]:
        panel.set_ylim(0, 1.1 * panel.get_ylim()[1])
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    main()
