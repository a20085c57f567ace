"""The jobs of `make gpu-test`, in the order in which they start: the most valuable first."""

import dataclasses

from gpu import checks, routine_checks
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
    shares: int = 1  # of the GPUs' memory

    def name(self, row):
        return row.key if self.hardware == "gpu" else f"staged: {row.key}"


def of_checks(keys, seconds=ROW_SECONDS, hardware="gpu", shares=1):
    return Job([Row(key, seconds) for key in keys], hardware, shares=shares)


def _calls(how, names, dtype="float64", shares=1):
    keys = checks.typed([f"{how}: {name}" for name in names], dtype)
    return of_checks(keys, LONG_ROW_SECONDS, shares=shares)


def _samples(selection, parts, seconds, rehearse, hardware="gpu"):
    parts, seconds = (1, 3) if rehearse else (parts, seconds)
    keys = [f"{selection} {i + 1}/{parts}" for i in range(parts)]
    return [Job([Row(key, seconds + LONG_ROW_SECONDS)], hardware, seconds) for key in keys]


def _merged(jobs):
    """A rehearsal saves the starts of processes."""
    return [dataclasses.replace(jobs[0], rows=[row for job in jobs for row in job.rows])]


def _routines(rehearse):
    """As a user calls them; and on xla, those that stay local on one GPU."""
    r = routine_checks
    eigh = [["syevd"], ["sygvd"], ["funm", "funm_multiply"], ["gradient_of_syevd"]]
    default = [_calls("default", names, shares=2) for names in eigh]
    default += [_calls("default", names) for names in (r.SVD, r.CHOLESKY | r.LU | r.QR)]
    default += [_calls("default", r.BLAS | r.CHAINS)]
    default += [_calls("default", r.GENERAL), _calls("default", r.PARTIAL)]
    tall = [key for real in ("float32", "float64") for key in checks.typed(checks.TALL, real)]
    named = [_calls("xla", names) for names in (r.CHOLESKY, r.LU | r.BLAS, r.QR)]
    named += [of_checks([*checks.typed(checks.SMALL_SVD, "float32"), *tall], LONG_ROW_SECONDS)]
    return _merged(default) + _merged(named) if rehearse else default + named


def _kernels(rehearse, with_pytest, types):
    def stages(dtype):
        keys = checks.typed(checks.EIGENSOLVER, dtype)
        chain = zip(keys, [None, *keys[:-1]], strict=True)
        return Job([Row(key, ROW_SECONDS, needs) for key, needs in chain])

    first = checks.BUILD | checks.SELF_TESTS
    jobs = [of_checks([checks.KERNEL_LIBRARIES])]
    jobs += [of_checks(checks.typed(first, dtype), 60) for dtype in types]
    jobs += [of_checks(checks.typed(checks.LARGE_KERNELS, dtype)) for dtype in types]
    jobs += map(stages, types)
    sanitizers = [of_checks([title], LONG_ROW_SECONDS) for title in checks.SANITIZERS]
    jobs += _merged(sanitizers) if rehearse else sanitizers
    return jobs + (_samples("kernel tests, cuda", 3, 120, rehearse) if with_pytest else [])


def _more_of_xla(rehearse, with_pytest, types):
    others = [dtype for dtype in types if dtype is not TYPES[1]]  # float64 has run
    groups = (
        [["syevd"]]
        if rehearse
        else [
            ["syevd", "gesvd"],
            ["potrs", "gesv", "potri", "gels"],
            ["geev", "expm"],
            ["eigsh", "svds"],
        ]
    )
    jobs = [_calls("xla", names, dtype) for names in groups for dtype in others]
    jobs.append(of_checks([checks.PROCESSES], 2 * LONG_ROW_SECONDS))
    if not with_pytest:
        return [*jobs, _calls("lax forms", checks.IN_LAX_FORMS)]
    jobs += _samples("properties", 3, 120, rehearse)
    jobs += _samples("accuracy, xla cuda", 3, 120, rehearse)
    return jobs + _samples("accuracy, xla lax", 1, 45, rehearse)


def _cusolvermg(rehearse, with_pytest):
    modes = ["gpu"] if rehearse else ["gpu", "staged"]  # the double has only one
    jobs = [of_checks([checks.MG_LIBRARY])]
    for hardware in modes:
        if with_pytest:
            jobs += _samples("accuracy, cusolvermg", 2, 150, rehearse, hardware)
        else:
            jobs.append(of_checks([checks.SWEEP], LONG_ROW_SECONDS, hardware))
    # Some of the defects depend on what the process has done before. The double has none.
    defects = [of_checks([key], LONG_ROW_SECONDS, mode) for key in checks.DEFECTS for mode in modes]
    return jobs + (_merged(defects) if rehearse else defects)


def jobs(rehearse, with_pytest):
    # Compiling is most of a rehearsal, so its kernels take one type.
    types = TYPES[:1] if rehearse else TYPES
    return [
        *_routines(rehearse),
        *_kernels(rehearse, with_pytest, types),
        *_more_of_xla(rehearse, with_pytest, types),
        *_cusolvermg(rehearse, with_pytest),
    ]
