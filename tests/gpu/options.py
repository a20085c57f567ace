"""The command line that the tests and the benchmark share. `tests/gpu/run --help` explains it.

A row's number is its place in the whole plan, so it means the same on another machine.
"""

import argparse
import itertools
import math
import re
import signal
import sys
from pathlib import Path

from gpu.rows import interrupted


def parse(description, devices):
    """From now on, Ctrl-C ends the job as its deadline would."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--logs", type=Path, required=True)
    parser.add_argument("--seconds", type=float, default=math.inf)
    parser.add_argument("--rows", type=from_ranges)
    parser.add_argument("--match", type=_pattern)
    parser.add_argument("--skip", type=_pattern)
    parser.add_argument("--list", action="store_true")
    parser.add_argument("--rehearse", action="store_true")
    parser.add_argument("--devices", type=int, choices=range(1, 9))
    options = parser.parse_args()
    if options.devices and not options.rehearse:
        parser.error("--devices is for a rehearsal. CUDA_VISIBLE_DEVICES chooses GPUs.")
    options.devices = options.devices or devices
    options.logs.mkdir(parents=True, exist_ok=True)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: interrupted.set())
    return options


def _pattern(text):
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def choose(names, options):
    """The numbers of the rows to run, by their names. With --list it prints them, and exits."""
    chosen = {
        name: number
        for number, name in enumerate(names, 1)
        if (options.rows is None or number in options.rows)
        and (options.match is None or options.match.search(name))
        and not (options.skip and options.skip.search(name))
    }
    if not chosen:
        sys.exit("No row is chosen. --list shows them all.")
    if options.list:
        print("\n".join(f"{number:4}  {name}" for name, number in chosen.items()))
        sys.exit()
    return chosen


def from_ranges(text):
    ranges = [part.partition("-") for part in text.split(",")]
    return {n for first, _, last in ranges for n in range(int(first), int(last or first) + 1)}


def to_ranges(numbers):
    runs = itertools.groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0])
    runs = [[number for _, number in run] for _, run in runs]
    return ",".join(f"{run[0]}-{run[-1]}" if run[1:] else f"{run[0]}" for run in runs)


def print_how_to_go_on(failed, late):
    """Takes the numbers of the rows that failed, and of those that the time left out."""
    if failed:
        print(f"To repeat what failed: --rows {to_ranges(failed)}")
    if late:
        print(f"To go on with what the time left out: --rows {to_ranges(late)}")
