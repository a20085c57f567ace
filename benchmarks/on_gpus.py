"""Times whole routines, the eigensolver's stages and each CUDA kernel, on the GPUs present.

It also finds the prices of the time model, and the orders at which "auto" should switch. The rows
run one at a time, the most valuable first, until the time is up. gpu_timings.py measures them in
another process, so one that fails or hangs does not stop the rest. `make gpu-bench` runs this.
"""

import os
import sys
import time
from collections.abc import Iterator
from typing import NamedTuple

import gpu_findings
import kernel_loads
import price_loads
from gpu import options as command_line
from gpu.forms import rehearsal_variables, with_memory_fraction
from gpu.rows import FAILED, NO_TIME, PASSED, Outcome, Row, supervise
from stages import STAGES

TARGETS = {"syevd": 8, "gesvd": 25}  # in seconds, for the default call on one H100
AIMS = {"syevd": 0.4, "potrs": 1.2, "gesv": 1.3}  # for our time over that of jnp.linalg
CONSTANTS = {"syevd": "_SMALLEST_SYEVD_ON_ONE_GPU", "gesvd": "_SMALLEST_SVD_ON_ONE_GPU"}
GENERAL = "expm", "eigvals", "geev", "schur", "hessenberg", "solve_sylvester"
PARTIAL = "eigsh", "subset", "svds"  # a hundredth of the spectrum; the subset is that of syevd
KERNEL_SECONDS, ROW_SECONDS = 30, 240  # after which a row is stopped

Seconds = dict[str, float]  # of the rows that passed, by their keys


class Scale(NamedTuple):
    size: int
    around_switch: dict[str, tuple[int, ...]]
    types: tuple[str, ...]
    general_size: int


ON_GPUS = Scale(
    32768, {"syevd": (4096, 8192, 16384), "gesvd": (1024, 2048, 4096)}, ("float64", "float32"), 8192
)
REHEARSAL = Scale(128, {"syevd": (64,), "gesvd": (64,)}, ("float32",), 64)


def plan(scale: Scale) -> list[Row]:
    size, solves = scale.size, ("potrs", "gesv")

    def wholes(routines: tuple[str, ...], *contenders: str) -> list[Row]:
        keys = (f"whole/{size}/{routine}/{each}" for routine in routines for each in contenders)
        return [Row(key, ROW_SECONDS) for key in keys]

    stages = [f"stage/{size}/{title}" for title in STAGES]
    return [
        *wholes(tuple(TARGETS), "default"),
        *wholes(solves, "xla", "local"),
        *(Row(key, ROW_SECONDS, last) for key, last in zip(stages, [None, *stages], strict=False)),
        *(Row(f"kernel/{size}/{name}", KERNEL_SECONDS) for name in kernel_loads.LOADS),
        *(Row(f"price/{size}/{name}", KERNEL_SECONDS) for name in price_loads.LOADS),
        *(
            Row(f"switch/{order}/{routine}/{backend}/{dtype}", ROW_SECONDS)
            for dtype in scale.types
            for routine, orders in scale.around_switch.items()
            for order in orders
            for backend in ("xla", "local")
        ),
        *(Row(f"whole/{scale.general_size}/{name}/default", ROW_SECONDS) for name in GENERAL),
        *wholes(PARTIAL, "default"),
        *wholes(solves, "jnp.linalg", "cusolvermg"),
        *wholes(("syevd",), "jnp.linalg", "cusolvermg"),  # each may take a minute
    ]


def environment(rehearse: bool, devices: int) -> dict[str, str]:
    if rehearse:
        return {**os.environ, **rehearsal_variables(devices)}
    # JAX's default of 75% would leave a single card little room for the SVD.
    is_set = any(name.endswith("CLIENT_MEM_FRACTION") for name in os.environ)
    return dict(os.environ) if is_set else with_memory_fraction(0.9)


def lacked_memory(key: str, outcome: Outcome) -> bool:
    """That is no failure of the contenders that are there for comparison."""
    is_ours = not {"local", "jnp.linalg", "cusolvermg"} & set(key.split("/"))
    return not is_ours and any(x in outcome.report for x in ("RESOURCE_EXHAUSTED", "no room"))


def table(outcomes: dict[str, Outcome], size: int) -> Iterator[str]:
    headings = {
        "whole": (f"seconds, N = {size}", 1),
        "stage": (f"seconds of the stages of syevd, N = {size}", 1),
        "kernel": (f"milliseconds, as one of {kernel_loads.PARTS} devices at N = {size}", 1e3),
        "price": ("microseconds", 1e6),
    }
    for kind, (heading, unit) in headings.items():
        rows = {key: each for key, each in outcomes.items() if key.startswith(kind)}
        rows = {key: report for key, (verdict, report) in rows.items() if verdict == PASSED}
        if rows:
            yield f"\n{heading}"
        for key, report in rows.items():
            seconds, _, remark = report.partition(" ")
            _, order, *parts = key.split("/")
            name = " ".join(parts if int(order) == size else [parts[0], f"N = {order}"])
            yield f"{name:24}{unit * float(seconds):10.3f}  {remark}".rstrip()


def against_aims(seconds: Seconds, size: int) -> Iterator[str]:
    for routine, target in TARGETS.items():
        if ours := seconds.get(f"whole/{size}/{routine}/default"):
            yield f"{routine} takes {ours:.3g} s; the target on one H100 is {target} s"
    few, dense = (seconds.get(f"whole/{size}/{name}/default") for name in ("eigsh", "subset"))
    if few and dense:
        yield f"eigsh takes {few / dense:.2f} of the time of syevd for the same pairs"
    for routine, aim in AIMS.items():
        contenders = "default" if routine in TARGETS else "xla", "jnp.linalg"
        ours, theirs = (seconds.get(f"whole/{size}/{routine}/{each}") for each in contenders)
        if ours and theirs:
            yield f"{routine} takes {ours / theirs:.2f} of jnp.linalg's time; the aim is {aim}"


def switches(seconds: Seconds, scale: Scale) -> Iterator[str]:
    for dtype in scale.types:
        for routine, orders in scale.around_switch.items():
            pairs = {
                n: [seconds.get(f"switch/{n}/{routine}/{x}/{dtype}") for x in ("xla", "local")]
                for n in orders
            }
            if pairs := {n: pair for n, pair in pairs.items() if all(pair)}:
                times = "; ".join(f"{n}: {x:.3g} / {y:.3g}" for n, (x, y) in pairs.items())
                order, how = gpu_findings.switch({n: x / y for n, (x, y) in pairs.items()})
                yield f"# {routine} in {dtype}, seconds of xla / local at {times}"
                yield f"{CONSTANTS[routine]} = {order}  # {how}" if order else f"# {how}"


def prices(seconds: Seconds, size: int) -> Iterator[str]:
    of_loads = {key.split("/")[2]: each for key, each in seconds.items()}
    if found := gpu_findings.prices(of_loads, size):
        yield 'MEASURED = MID._replace(\n    name="measured",'
        yield from (f"    {name}={price:.3g}," for name, price in found.items())
        yield ")"


def print_findings(outcomes: dict[str, Outcome], scale: Scale) -> None:
    reports = {key: report for key, (verdict, report) in outcomes.items() if verdict == PASSED}
    seconds = {key: float(report.split()[0]) for key, report in reports.items()}
    print(*table(outcomes, scale.size), sep="\n")
    for heading, lines in (
        ("Against the aims:", against_aims(seconds, scale.size)),
        ("For benchmarks/model/prices.py:", prices(seconds, scale.size)),
        ("For jaxmg/_backends/choice.py:", switches(seconds, scale)),
    ):
        if lines := list(lines):
            print(f"\n{heading}", *lines, sep="\n")


def main() -> None:
    options = command_line.parse(__doc__, devices=2)
    start, scale = time.monotonic(), REHEARSAL if options.rehearse else ON_GPUS
    numbers = command_line.choose([row.key for row in plan(scale)], options)
    command = [sys.executable, "-P", "-m", "gpu_timings", "double" if options.rehearse else "gpu"]

    # A rehearsal builds the doubles in its first row, which takes a while.
    rows = [Row("machine", 1500 if options.rehearse else 60)]
    rows += [row for row in plan(scale) if row.key in numbers]
    log = options.logs / f"bench-{min(numbers.values())}.log"
    where = environment(options.rehearse, options.devices), log, start + options.seconds
    outcomes: dict[str, Outcome] = {}
    for row, outcome in supervise(command, rows, *where):
        outcomes[row.key] = outcome
        if outcome.verdict != NO_TIME:
            print(f"{time.monotonic() - start:4.0f} s  {row.key}: {outcome.report}", flush=True)
        if row.key == "machine" and outcome.verdict == FAILED:
            sys.exit(f"gpu-bench: {outcome.report}")

    machine = outcomes.pop("machine")
    print_findings(outcomes, scale)
    print(f"\nOn {machine.report if machine.verdict == PASSED else 'no machine'}")
    failed = []
    for key, outcome in outcomes.items():
        if outcome.verdict == FAILED and lacked_memory(key, outcome):
            print(f"no memory  {key}")
        elif outcome.verdict == FAILED:
            print(f"{FAILED}  {key}: {outcome.report}")
            failed.append(numbers[key])
    late = [numbers[key] for key, outcome in outcomes.items() if outcome.verdict == NO_TIME]
    command_line.print_how_to_go_on(failed, late)
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
