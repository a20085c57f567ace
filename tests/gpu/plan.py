"""The jobs of `make gpu-test`, from single kernels to whole routines.

They start in this order, and the first failure in it is the one to look at.
"""

import dataclasses

from gpu import checks
from gpu.rig import TYPES
from gpu.rows import Row

ROW_SECONDS, LONG_ROW_SECONDS = 100, 200
SAMPLE_MARGIN = 45  # for pytest to start, and for the last test of a sample to end


@dataclasses.dataclass(frozen=True)
class Job:
    """Rows that share a process."""

    rows: list[Row]
    hardware: str = "gpu"  # or "staged"
    sample_seconds: float | None = None  # for which pytest starts tests, if it is pytest's job


def of_checks(keys, seconds=ROW_SECONDS, hardware="gpu"):
    return Job([Row(key, seconds) for key in keys], hardware)


def setup():
    """These come before all others, which then find the kernels built."""
    builds = (of_checks(checks.typed(checks.BUILD, dtype)) for dtype in TYPES)
    return [of_checks(checks.LIBRARIES), *builds]


def main_jobs(rehearse, with_pytest):
    # Compiling is most of a rehearsal, so it takes one type.
    types = TYPES[:1] if rehearse else TYPES

    def samples(selection, shares, seconds, hardware="gpu"):
        shares, seconds = (1, 3) if rehearse else (shares, seconds)
        keys = [f"{selection} {i + 1}/{shares}" for i in range(shares)] if with_pytest else []
        return [Job([Row(key, seconds + LONG_ROW_SECONDS)], hardware, seconds) for key in keys]

    def in_own_processes(titles):
        return [list(titles)] if rehearse else [[title] for title in titles]

    def stages(dtype):
        keys = checks.typed(checks.EIGENSOLVER, dtype)
        chain = zip(keys, [None, *keys[:-1]], strict=True)
        return Job([Row(key, ROW_SECONDS, needs) for key, needs in chain])

    jobs = [of_checks(checks.typed(checks.SELF_TESTS, dtype), 60) for dtype in types]
    jobs += samples("kernel tests, cuda", 3, 120)
    jobs += [of_checks(titles, LONG_ROW_SECONDS) for titles in in_own_processes(checks.SANITIZERS)]
    jobs += [of_checks(checks.typed(checks.LARGE_KERNELS, dtype)) for dtype in types]
    jobs += map(stages, types)
    jobs += [of_checks(checks.typed(checks.ROUTINES, dtype)) for dtype in types]
    jobs.append(of_checks([checks.PROCESSES], 2 * LONG_ROW_SECONDS))
    jobs += samples("accuracy, xla cuda", 3, 120)
    jobs += samples("accuracy, xla lax", 1, 45)
    if not with_pytest:
        jobs.append(of_checks(checks.typed(checks.LAX_ROUTINES, "float64")))

    modes = ["gpu"] if rehearse else ["gpu", "staged"]  # the double has only one
    for hardware in modes:
        jobs += samples("accuracy, cusolvermg", 2, 150, hardware)
        if not with_pytest:
            jobs.append(of_checks([checks.SWEEP], LONG_ROW_SECONDS, hardware))
    # Some of the defects depend on what the process has done before. The double has none.
    for titles in in_own_processes(checks.DEFECTS):
        jobs += [of_checks(titles, LONG_ROW_SECONDS, hardware) for hardware in modes]
    return jobs
