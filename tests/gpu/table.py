"""The table with which `make gpu-test` ends. It fits a few screens, even if every row fails."""

import collections

from gpu.checks import split
from gpu.rig import LIMIT
from gpu.rows import FAILED, NO_TIME

SHORT_TYPES = {"complex128": "z", "float64": "d", "float32": "s", "complex64": "c"}
MOST_FAILURES = 12  # that are given with their cause


def lines(outcomes):
    """Takes outcomes by their rows' names. Failures come last."""
    checks, causes = collections.defaultdict(dict), collections.defaultdict(list)
    for name, (verdict, report) in outcomes.items():
        title, dtype = split(name)
        if verdict == FAILED:
            cause, _, log = report.partition("; see ")
            causes[cause].append(f"{name} (see {log})" if log else name)
        elif verdict != NO_TIME:
            checks[verdict, title][SHORT_TYPES.get(dtype, "")] = report
    for (verdict, title), reports in checks.items():
        yield f"{verdict}  {''.join(reports):4}  {title}: {_joined(list(reports.values()))}"
    for cause, names in list(causes.items())[:MOST_FAILURES]:
        others = f" and {len(names) - 1} more" if names[1:] else ""
        yield f"{FAILED}  {names[0]}{others}: {cause}"
    if len(causes) > MOST_FAILURES:
        yield f"{FAILED}  with {len(causes) - MOST_FAILURES} other causes, which are above"
    yield f"\nTypes are named as in LAPACK. Errors are in sqrt(N) eps, and the limit is {LIMIT}."


def _joined(reports):
    """Of several types' reports, only what comes before a comma, and no repetition."""
    if len(set(reports)) == 1:
        return reports[0]
    first, *others = (report.partition(", ")[0] for report in reports)
    return "; ".join([first, *(report.removeprefix("error ") for report in others)])
