"""A model of the seconds that some routines take on H100s, with no GPU.

All are in float64 but "eigvals", which is geev without vectors in complex128, for a random matrix,
and "eigsh_complex". That, "eigsh" and the dense "subset" find the share of the lowest pairs that
ChASE's published case has. The iterations take the course of subspace_course.py.

It compiles each call for H100s, so it runs in the environment of `make gpu-audit`. It follows the
compiled schedule on every device, calls each CUDA handler behind the test double to learn what it
queues, and prices all that with the three sets of model/prices.py. Several GPUs come in hosts of 8,
with a process for each GPU. With no routine named, it runs the cases that have targets.
"""

import argparse
import collections
import functools
import gc
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import numpy as np

import jaxmg
from deflations import in_the_usual_course
from hlo.h100 import h100s
from hlo.parse import text_with_constants
from jaxmg._api.records import ROUTINES
from jaxmg._api.tiles import foresee
from jaxmg._kernels.choice import assumed_overlap
from model.prices import FAST, MID, SLOW
from model.schedule import REST, Schedule
from model.steps import Account
from model.timeline import Outcome, play
from partial_problems import CHASE_SIZE, CHASE_TOLERANCE, chase_count
from problems import EVERY_PROBLEM
from subspace_course import Course, course_of, sizes_of, summary, with_named_loops

SETS = FAST, MID, SLOW
SMALL_SHARE = 0.003  # of the whole time; a smaller stage or part gets no line of its own
ITERATIONS = "eigsh", "eigsh_complex"
_PLANNED_AS = {"eigvals": "geev"} | dict.fromkeys(("subset", *ITERATIONS), "syevd")


class Case(NamedTuple):
    routine: str
    size: int
    devices: int
    tile: int | None = None
    grid_rows: int | None = None

    @property
    def dtype(self) -> str:
        return "complex128" if self.routine in ("eigvals", "eigsh_complex") else "float64"

    @property
    def grid(self) -> tuple[int, int] | None:
        return (self.grid_rows, self.devices // self.grid_rows) if self.grid_rows else None


class Target(NamedTuple):
    mid: float
    slow: float
    cublas_calls: int | None = None


USUAL = {
    "syevd": (32768, 8),
    "gesvd": (32768, 1),
    "potrs": (131072, 16),
    "gesv": (131072, 16),
    "eigvals": (16384, 8),
    **dict.fromkeys(("subset", *ITERATIONS), (CHASE_SIZE, 16)),
}
TARGETS = {
    Case("syevd", 32768, 1): Target(7.5, 9.5),
    Case("syevd", 32768, 8): Target(1.9, 2.5, cublas_calls=8000),
    Case("syevd", 32768, 16): None,
    Case("gesvd", 32768, 1): None,
    Case("eigvals", 16384, 8): None,
    Case("potrs", 131072, 16): Target(1.7, 2.3),
    Case("gesv", 131072, 16): Target(3.3, 4.7),
    Case("eigsh_complex", CHASE_SIZE, 16): None,
}


def routine_of(case: Case) -> Callable:
    count = chase_count(case.size)
    if case.routine in ITERATIONS:
        return functools.partial(jaxmg.eigsh, k=count, tol=CHASE_TOLERANCE, fallback=False)
    if case.routine == "subset":
        return functools.partial(jaxmg.syevd, subset_by_index=(0, count))
    return EVERY_PROBLEM[case.routine].ours


def assumed_course(case: Case) -> tuple[Course, list[str]]:
    """With the lines that state it."""
    if case.routine not in ITERATIONS:
        return {}, []
    sizes = sizes_of(case.size, case.devices)
    course = course_of(case.size, sizes)
    assumption = f"ASSUMED: eigenvalues (i / N)^(2/3), a random start, tol = {CHASE_TOLERANCE}"
    return course, [assumption, summary(course, sizes)]


def compiled_text(case: Case) -> str:
    call = functools.partial(routine_of(case), T_A=case.tile, backend="xla", grid=case.grid)
    by_rows = jax.NamedSharding(h100s(case.devices), jax.P("x"))
    a = jax.ShapeDtypeStruct((case.size, case.size), case.dtype, sharding=by_rows)
    with (
        jaxmg.kernel_form("native"),
        assumed_overlap(True),
        in_the_usual_course(case.size),
        with_named_loops(),
    ):
        return text_with_constants(jax.jit(call).lower(a).compile())


def modelled(text: str, devices: int, course: Course) -> Outcome:
    schedule = Schedule(text, devices, SETS, course)
    return play([schedule.steps(device) for device in range(devices)])


def heading(case: Case) -> str:
    routine = ROUTINES[_PLANNED_AS.get(case.routine, case.routine)]
    call = case.size, case.devices, routine, case.dtype, case.tile
    chosen, _ = foresee(*call, "gpu", "xla", case.grid)
    grid, tile = f"{chosen.grid.rows} x {chosen.grid.columns}", chosen.flat.tile
    title = f"{case.routine}, N = {case.size}, {grid} GPUs, T_A = {tile}"
    if case.routine in ITERATIONS:  # which leave the matrix in its rows
        title = f"{case.routine}, N = {case.size}, {case.devices} GPUs"
    return f"{title:56}" + "".join(f"{prices.name:>8}" for prices in SETS)


def describe(outcome: Outcome, depth: int) -> Iterator[str]:
    """The stages in their order and, as far as ``depth`` goes, their larger parts."""

    def line(title: str, level: int, seconds: np.ndarray) -> str:
        return f"{'    ' * level + title:56}" + "".join(f"{x:8.3f}" for x in seconds)

    def lines(parts: dict[Account, np.ndarray], level: int) -> Iterator[str]:
        groups = collections.defaultdict(dict)
        for account, seconds in parts.items():
            if len(account) > level:
                groups[account[level]][account] = seconds
        totals = {title: sum(group.values()) for title, group in groups.items()}
        large = [x for x in totals if x != REST and any(totals[x] > SMALL_SHARE * outcome.seconds)]
        if level:
            large.sort(key=lambda title: -totals[title].sum())
        else:  # XLA moves small things, so a stage stands where its largest part begins
            large.sort(key=lambda x: list(parts).index(max(groups[x], key=lambda a: parts[a][0])))
        for title in large:
            yield line(title, level, totals[title])
            if level < depth:
                yield from lines(groups[title], level + 1)
        if level == 0:
            rest = {key: x for key, x in parts.items() if key[0] not in large}
            yield line(REST, 0, sum(rest.values(), np.zeros(len(SETS))))
            if depth:
                yield from lines(rest, 1)

    yield from lines(outcome.parts, 0)
    yield line("whole", 0, outcome.seconds)
    yield f"the most calls of cuBLAS on a device: {outcome.cublas_calls:,}"


def verdicts(outcome: Outcome, target: Target) -> Iterator[tuple[str, bool]]:
    for prices, limit in (MID, target.mid), (SLOW, target.slow):
        yield f"{limit} s at {prices.name} prices", outcome.seconds[SETS.index(prices)] <= limit
    if target.cublas_calls:
        yield f"{target.cublas_calls:,} calls", outcome.cublas_calls <= target.cublas_calls


def parse_arguments() -> tuple[list[Case], argparse.Namespace]:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("routines", nargs="*", help=f"of {', '.join(USUAL)}")
    add(
        "--size",
        type=int,
        help=f"by default 131072 for the solves, 16384 for eigvals, {CHASE_SIZE} for a few pairs, "
        "and else 32768",
    )
    add(
        "--devices",
        type=int,
        nargs="+",
        help="by default 8 for the eigensolvers, 1 for gesvd and 16 for the solves and a few pairs",
    )
    add("--tile", type=int, help="by default the routine's own choice")
    add("--grid-rows", type=int, help="likewise")
    add("--depth", type=int, default=0, help="1 splits the stages, and 2 names XLA's instructions")
    add("--check", action="store_true", help="exit with 1 if a target is missed")
    options = parser.parse_args()
    if unknown := set(options.routines) - USUAL.keys():
        parser.error(f"choose routines from {', '.join(USUAL)}, not {', '.join(unknown)}")
    if not any((options.routines, options.size, options.devices, options.tile, options.grid_rows)):
        return list(TARGETS), options
    cases = [
        Case(name, options.size or USUAL[name][0], devices, options.tile, options.grid_rows)
        for name in options.routines or USUAL
        for devices in options.devices or USUAL[name][1:]
    ]
    if any(min(x.size, x.devices) < 1 or x.size % x.devices for x in cases):
        parser.error("--size must be a positive multiple of --devices")
    return cases, options


def main() -> None:
    cases, options = parse_arguments()
    gc.set_threshold(1_000_000)  # tracing makes many small objects
    jax.config.update("jax_enable_x64", True)
    print(f"A MODEL, in seconds, of what JAX {jax.__version__} compiles for H100s. No GPU ran it.")
    missed = False
    for case in cases:
        text = compiled_text(case)  # first, as it keeps JAX from looking for a driver
        course, assumptions = assumed_course(case)
        outcome = modelled(text, case.devices, course)
        lines = heading(case), *describe(outcome, options.depth), *assumptions
        print("", *lines, sep="\n", flush=True)
        if target := TARGETS.get(case):
            for goal, is_met in verdicts(outcome, target):
                print(f"target of {goal}: {'met' if is_met else 'MISSED'}", flush=True)
                missed |= not is_met
    sys.exit(missed and options.check)


if __name__ == "__main__":
    main()
