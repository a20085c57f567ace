"""The jobs on hardware keep their other rows when one fails, crashes or hangs."""

import os
import sys
import time
from pathlib import Path

from gpu.rows import FAILED, NO_TIME, PASSED, SKIPPED, Row, supervise

WORKER = """
import atexit, os, sys, time
from gpu.rows import NotApplicable, serve

def run(key):
    if key == "raise": raise RuntimeError("first line\\nsecond line")
    if key == "skip": raise NotApplicable("no such tool")
    if key == "crash": os._exit(7)
    if key == "hang": time.sleep(600)
    if key == "crash at exit": atexit.register(os._exit, 9)
    print("no end of line", end="")
    return os.getpid()

serve(sys.argv[1:], run)
"""


def outcomes(rows, log, seconds=120):
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])}
    command, deadline = [sys.executable, "-c", WORKER], time.monotonic() + seconds
    return {row.key: found for row, found in supervise(command, rows, environment, log, deadline)}


def test_a_fault_costs_only_its_row_and_those_that_need_it(tmp_path):
    rows = [
        *(Row(key, 60) for key in ("a", "skip", "b", "raise", "c", "crash", "d")),
        *(Row("hang", 0.5), Row("next", 60, "hang"), Row("last", 60, "next")),
        *(Row("e", 60, "a"), Row("crash at exit", 60)),
    ]
    found = outcomes(rows, tmp_path / "log")
    assert {key for key in found if found[key].verdict == PASSED} == set("abcde")
    assert found["a"].report == found["b"].report != found["c"].report  # their processes
    assert found["skip"] == (SKIPPED, "no such tool")
    assert found["raise"] == (FAILED, "first line; see log")
    assert found["crash"] == (FAILED, "exit status 7; see log")
    assert found["hang"].verdict == FAILED
    assert found["hang"].report.startswith("stopped after")
    assert found["next"] == found["last"] == (FAILED, "not run: an earlier row failed")
    assert "exit status 9" in found["crash at exit"].report


def test_no_row_outlasts_the_deadline_and_that_is_no_failure(tmp_path):
    found = outcomes([Row("hang", 600), Row("a", 600)], tmp_path / "log", seconds=1)
    assert found["hang"].verdict == NO_TIME
    assert found["hang"].report.startswith("stopped after")
    assert found["a"] == (NO_TIME, "not started")
