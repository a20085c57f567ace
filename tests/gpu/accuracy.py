"""Runs one share of a backend's accuracy tests.

Usage: python -m gpu.accuracy BACKEND SHARE SHARES SECONDS HARDWARE
"""

import collections
import random
import sys
import time
from pathlib import Path

import pytest

from gpu.checks import RESULT

TESTS = sorted(Path(__file__).parents[1].glob("test_*_accuracy.py"))


class Share:
    """A pytest plugin that keeps every n-th test of a backend, and stops after some time."""

    def __init__(self, backend, share, shares, seconds):
        self.backend, self.share, self.shares, self.seconds = backend, share, shares, seconds
        self.outcomes = collections.Counter()
        self.total = 0

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        own = [item for item in items if self._backend_of(item) == self.backend]
        random.Random(0).shuffle(own)  # so that any beginning is a fair sample
        items[:] = own[self.share :: self.shares]
        self.total = len(items)
        self.deadline = time.monotonic() + self.seconds

    def pytest_runtest_protocol(self):
        return True if time.monotonic() > self.deadline else None  # True: do not run it

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            self.outcomes[report.outcome] += 1

    @staticmethod
    def _backend_of(item):
        return item.callspec.params.get("backend") if hasattr(item, "callspec") else None


def main(backend, share, shares, seconds, hardware):
    plugin = Share(backend, int(share), int(shares), float(seconds))
    options = [] if hardware == "double" else [f"--hardware={hardware}"]
    code = pytest.main([*map(str, TESTS), "-q", "-p", "no:cacheprovider", *options], [plugin])
    counts = ", ".join(f"{count} {outcome}" for outcome, count in sorted(plugin.outcomes.items()))
    print(f"\n{RESULT}{counts or 'none run'} of {plugin.total}")
    sys.exit(code or plugin.outcomes["passed"] == 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
