"""Runs one share of a selection of pytest's tests, or as much of it as fits the time.

Usage: python -m gpu.sample HARDWARE SECONDS 'SELECTION SHARE/SHARES'
"""

import collections
import random
import sys
import time
from pathlib import Path

import pytest

from gpu.rows import serve

TESTS = Path(__file__).parents[1]
# The files, and the parameters that a test must have.
SELECTIONS = {
    "kernel tests, cuda": ("kernels/test_*.py", {"kernels": "cuda"}),
    "properties": ("properties/test_values.py", {}),
    "accuracy, xla cuda": ("routines/test_*_accuracy.py", {"backend": "xla", "kernels": "cuda"}),
    "accuracy, xla lax": ("routines/test_*_accuracy.py", {"backend": "xla", "kernels": "lax"}),
    "accuracy, cusolvermg": ("routines/test_*_accuracy.py", {"backend": "cusolvermg"}),
}


class Share:
    """A pytest plugin that keeps every n-th of the wanted tests, and stops after some time."""

    def __init__(self, wanted, share, shares, seconds):
        self.wanted, self.share, self.shares, self.seconds = wanted, share, shares, seconds
        self.outcomes = collections.Counter()
        self.total, self.failures = 0, []

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        own = [item for item in items if self._is_wanted(item)]
        random.Random(0).shuffle(own)  # so that any beginning is a fair sample
        items[:] = own[self.share :: self.shares]
        self.total = len(items)
        self.deadline = time.monotonic() + self.seconds

    def pytest_runtest_protocol(self):
        is_late = time.monotonic() > self.deadline and self.outcomes.keys() - {"skipped"}
        return True if is_late else None  # True: do not run it

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            self.outcomes[report.outcome] += 1
        if report.failed:
            self.failures.append(report.head_line)
            print(f"\n{report.longreprtext}", flush=True)  # a later test may crash or hang

    def _is_wanted(self, item):
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        return all(parameters.get(name) == value for name, value in self.wanted.items())


def run(key, hardware, seconds):
    selection, _, fraction = key.rpartition(" ")
    (pattern, wanted), (share, shares) = SELECTIONS[selection], map(int, fraction.split("/"))
    files = sorted(map(str, TESTS.glob(pattern)))
    assert files, f"there is no {pattern}"
    plugin = Share(wanted, share - 1, shares, seconds)
    options = ["--full", "--verbose", "--tb=short", "-p", "no:cacheprovider"]
    code = pytest.main([*files, *options, f"--hardware={hardware}"], [plugin])
    counts = ", ".join(f"{count} {outcome}" for outcome, count in sorted(plugin.outcomes.items()))
    report = f"{counts or 'none run'} of {plugin.total}"
    assert code == 0, f"{report}; first {plugin.failures[0]}" if plugin.failures else report
    assert plugin.outcomes["passed"], report
    return report


if __name__ == "__main__":
    hardware, seconds, *keys = sys.argv[1:]
    serve(keys, lambda key: run(key, hardware, float(seconds)))
