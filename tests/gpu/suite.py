"""Runs the jobs of `make gpu-test` side by side, each in its own process, and prints a table."""

import argparse
import dataclasses
import importlib.util
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpu.checks import DEFECTS, PROCESSES, RESULT

# What the accuracy tests run on: hardware, backend, and whether a sample of them is enough.
# Every test of the xla backend compiles for seconds, so it gets as many as fit the time.
ACCURACY = (("gpu", "cusolvermg", False), ("staged", "cusolvermg", False), ("gpu", "xla", True))
SAMPLE_SECONDS, REHEARSAL_SAMPLE_SECONDS = 150, 5
MAX_PROCESSES = 8


@dataclasses.dataclass(frozen=True)
class Job:
    title: str
    hardware: str  # "gpu" or "staged"
    arguments: tuple[str, ...]  # a module and its arguments, less the hardware


def plan(workers, rehearse, with_pytest):
    """The jobs, longest first."""
    jobs = [Job(PROCESSES, "gpu", ("gpu.checks", PROCESSES))]
    for hardware, backend, sample in ACCURACY:
        if not with_pytest:
            title = f"short sweep, {backend}"
            jobs.append(Job(title, hardware, ("gpu.checks", title)))
            continue
        shares = max(1, workers // len(ACCURACY))
        seconds = REHEARSAL_SAMPLE_SECONDS if rehearse else SAMPLE_SECONDS if sample else "inf"
        for share in range(shares):
            arguments = ("gpu.accuracy", backend, str(share), str(shares), str(seconds))
            jobs.append(Job(f"accuracy, {backend} {share + 1}/{shares}", hardware, arguments))
    for title in DEFECTS:
        for hardware in ("gpu", "staged"):
            jobs.append(Job(title, hardware, ("gpu.checks", title)))
    return jobs


def environment(hardware):
    # The processes share the GPUs and the cores.
    variables = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "OPENBLAS_NUM_THREADS": "2"}
    if hardware != "gpu":
        first_gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
        variables |= {"JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": first_gpu}
    return {**os.environ, **variables}


def run(arguments, hardware, log, deadline):
    """Whether a process passed, and its one line of report."""
    if time.monotonic() >= deadline:
        return False, "not run: out of time"
    with log.open("w") as output:
        try:
            code = subprocess.run(
                [sys.executable, "-P", "-m", *arguments, hardware],
                env=environment(hardware),
                stdout=output,
                stderr=subprocess.STDOUT,
                timeout=deadline - time.monotonic(),
            ).returncode
        except subprocess.TimeoutExpired:
            return False, f"out of time; see {log.name}"
    lines = log.read_text(errors="replace").splitlines()
    reports = [line.removeprefix(RESULT) for line in lines if line.startswith(RESULT)]
    if code == 0 and reports:
        return True, reports[-1]
    print(f"--- {log}", *lines[-25:], sep="\n", flush=True)
    return False, f"{reports[-1] if reports else f'exit status {code}'}; see {log.name}"


def print_table(rows):
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print()
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=Path, required=True)
    parser.add_argument("--seconds", type=float, required=True)
    parser.add_argument("--rehearse", action="store_true")
    options = parser.parse_args()
    options.logs.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + options.seconds

    def start(name, arguments, hardware):
        hardware = "double" if options.rehearse else hardware
        return run(arguments, hardware, options.logs / f"{name}.log", deadline)

    found, machine = start("machine", ("gpu.checks", "machine"), "gpu")
    if not found:
        sys.exit(f"gpu-test: {machine}")

    workers = max(1, min(MAX_PROCESSES, len(os.sched_getaffinity(0)) // 2))
    with_pytest = importlib.util.find_spec("pytest") is not None
    jobs = plan(workers, options.rehearse, with_pytest)
    if options.rehearse:  # the double has only one mode
        jobs = [job for job in jobs if job.hardware == "gpu"]
    print(f"Running {len(jobs)} jobs, {workers} at a time, with logs in {options.logs}", flush=True)
    with ThreadPoolExecutor(workers) as pool:
        started = [pool.submit(start, i, job.arguments, job.hardware) for i, job in enumerate(jobs)]
    outcomes = [future.result() for future in started]

    rows = [("Check", "On", "Result", "Detail")]
    for job, (passed, report) in zip(jobs, outcomes, strict=True):
        hardware = "double" if options.rehearse else job.hardware
        rows.append((job.title, hardware, "pass" if passed else "FAIL", report))
    print_table(rows)
    failures = sum(not passed for passed, _ in outcomes)
    print(f"\n{len(jobs) - failures} of {len(jobs)} passed on {machine}")
    if not with_pytest:
        print("pytest is missing, so a short sweep stood in for the accuracy tests.")
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
