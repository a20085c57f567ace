"""Runs the jobs of `make gpu-test` side by side, each in its own process, and prints a table."""

import collections
import dataclasses
import importlib.util
import os
import re
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from gpu import options as command_line
from gpu import plan, table
from gpu.forms import rehearsal_variables, with_memory_fraction
from gpu.rows import FAILED, NO_TIME, PASSED, SKIPPED, supervise

# What a process is expected to take of each GPU. It may take twice that, and so cannot starve all.
SHARE_GIB = 6


class Suite:
    def __init__(self, options, cache):
        self.options, self.cache, self.start = options, cache, time.monotonic()
        self.deadline = self.start + options.seconds
        self.shares_of_a_gpu = 1

    def meet_machine(self):
        """Its description. A rehearsal builds the doubles here, which takes a while."""
        job = plan.of_checks(["machine"], 1500 if self.options.rehearse else 60)
        [(verdict, report)] = self._run_job(job, "machine").values()
        if verdict == FAILED:
            sys.exit(f"gpu-test: {report}")
        if memory := re.search(r"(\d+) GiB", report):
            self.shares_of_a_gpu = max(1, int(memory[1]) // SHARE_GIB)
        return report if verdict == PASSED else "no machine"

    def run(self, jobs, numbers):
        """The outcomes by the rows' names. Jobs start in order, as cores and memory allow."""
        room = max(2, 7 * len(os.sched_getaffinity(0)) // 8)
        room = room if self.options.rehearse else min(room, self.shares_of_a_gpu)
        print(f"Running up to {room} jobs at a time, with logs in {self.options.logs}", flush=True)
        free, futures = threading.Semaphore(room), []
        with ThreadPoolExecutor(room) as pool:
            for job in jobs:
                shares = 1 if self.options.rehearse else min(job.shares, room)
                for _ in range(shares):
                    free.acquire()
                futures.append(pool.submit(self._run_job, job, numbers[job.name(job.rows[0])]))
                futures[-1].add_done_callback(lambda _, shares=shares: free.release(shares))
        return {name: outcome for future in futures for name, outcome in future.result().items()}

    def _run_job(self, job, log_name):
        hardware = "double" if self.options.rehearse else job.hardware
        arguments = ["gpu.checks", hardware]
        if job.sample_seconds:
            left = self.deadline - time.monotonic() - plan.SAMPLE_MARGIN
            arguments = ["gpu.sample", hardware, str(min(job.sample_seconds, left))]
        command = [sys.executable, "-P", "-m", *arguments]
        log, outcomes = self.options.logs / f"{log_name}.log", {}
        variables = self._environment(hardware, job.shares)
        for row, outcome in supervise(command, job.rows, variables, log, self.deadline):
            outcomes[job.name(row)] = outcome
            if outcome.verdict != NO_TIME:
                line = f"{outcome.verdict}  {job.name(row)}: {outcome.report}"
                print(f"{time.monotonic() - self.start:4.0f} s  {line}\n", end="", flush=True)
        return outcomes

    def _environment(self, hardware, shares):
        # The processes share the GPUs and the cores. An empty cache makes NVRTC build.
        variables = {
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
            "OPENBLAS_NUM_THREADS": "2",
            "JAXMG_CACHE_DIR": self.cache,
        }
        if hardware == "staged":
            first_gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
            variables |= {"JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": first_gpu}
            variables |= {"JAX_NUM_CPU_DEVICES": "4"}
        if hardware == "double":
            variables |= rehearsal_variables(self.options.devices)
        return with_memory_fraction(min(1, 2 * shares / self.shares_of_a_gpu)) | variables


def only(jobs, names):
    for job in jobs:
        if rows := [row for row in job.rows if job.name(row) in names]:
            yield dataclasses.replace(job, rows=rows)


def main():
    options = command_line.parse(__doc__, devices=4)
    with_pytest = importlib.util.find_spec("pytest") is not None
    jobs = plan.jobs(options.rehearse, with_pytest)
    numbers = command_line.choose([job.name(row) for job in jobs for row in job.rows], options)
    with tempfile.TemporaryDirectory() as cache:
        suite = Suite(options, cache)
        machine = suite.meet_machine()
        outcomes = suite.run(only(jobs, numbers), numbers)

    print("", *table.lines(outcomes), sep="\n")
    by_verdict = collections.defaultdict(list)
    for name, outcome in outcomes.items():
        by_verdict[outcome.verdict].append(numbers[name])
    passed, failed, skipped, late = (by_verdict[v] for v in (PASSED, FAILED, SKIPPED, NO_TIME))
    tally = f"{len(passed)} passed, {len(failed)} failed, {len(skipped)} skipped"
    print(f"{tally} and {len(late)} had no time, on {machine}")
    if not with_pytest:
        print("pytest is missing: short sweeps stood in for accuracy, and no kernel tests ran.")
    command_line.print_how_to_go_on(failed, late)
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
