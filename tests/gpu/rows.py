"""Runs the rows of a table in a process of their own, so that a crash or a hang costs only one.

The process gets the keys of its rows as its last arguments and passes them to `serve`. After a
failure a new process takes the rest, since an error can leave a CUDA context unusable.
"""

import contextlib
import faulthandler
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from typing import NamedTuple

PASSED, FAILED, SKIPPED, NO_TIME = "pass", "FAIL", "skip", "no time"
_MARK, _EXIT_SECONDS = "result: ", 20

# The processes have groups of their own, which Ctrl-C does not reach.
interrupted = threading.Event()


class Row(NamedTuple):
    key: str
    seconds: float  # the most that it may take, with the start of its process
    needs: str | None = None  # the key of an earlier row that must have passed


class Outcome(NamedTuple):
    verdict: str
    report: str


class NotApplicable(Exception):
    """A row cannot run on this machine, through no fault of jaxmg."""


def serve(keys, run):
    """Reports the line that ``run(key)`` returns for each key, until one fails."""
    faulthandler.enable()
    faulthandler.register(signal.SIGTERM, chain=True)  # shows where it hung
    for key in keys:
        print(f"--- {key}", flush=True)
        try:
            _report(PASSED, run(key))
        except NotApplicable as reason:
            _report(SKIPPED, reason)
        except Exception as failure:
            traceback.print_exc()
            lines = str(failure).strip().splitlines() or [type(failure).__name__]
            _report(FAILED, lines[0][:160])
            sys.exit(1)


def _report(verdict, report):
    print(f"\n{_MARK}{verdict} {report}", flush=True)


def supervise(command, rows, environment, log, deadline):
    """Yields each row with its `Outcome`, as soon as that is known.

    A row that outlasts its own seconds has failed. One that meets the deadline has had no time.
    """
    waiting, failed = list(rows), set()
    while waiting:
        if _is_over(deadline):
            yield from ((row, Outcome(NO_TIME, "not started")) for row in waiting)
            return
        if not failed:
            log.write_text("")
        with _started([*command, *(row.key for row in waiting)], environment, log) as started:
            while waiting:
                row = waiting.pop(0)
                outcome = _next_outcome(*started, row.seconds, deadline)
                if not waiting and outcome.verdict in (PASSED, SKIPPED):
                    outcome = _unless_exit_fails(started[0], outcome)
                if outcome.verdict == FAILED:
                    break
                yield row, outcome
                if outcome.verdict == NO_TIME:
                    break
        if outcome.verdict == FAILED:
            tail = log.read_text(errors="replace").splitlines()[-25:]
            print("\n".join([f"--- {log}", *tail]), flush=True)
            yield row, outcome._replace(report=f"{outcome.report}; see {log.name}")
            failed.add(row.key)
            for later in list(waiting):
                if later.needs in failed:
                    failed.add(later.key)
                    waiting.remove(later)
                    yield later, Outcome(FAILED, "not run: an earlier row failed")


def _is_over(deadline):
    return time.monotonic() >= deadline or interrupted.is_set()


@contextlib.contextmanager
def _started(command, environment, log):
    """The process and its output. Whatever it has started ends with it."""
    with log.open("ab") as sink, log.open("rb") as output:
        output.seek(0, os.SEEK_END)
        process = subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=sink,
            stderr=subprocess.STDOUT,
            process_group=0,
        )
        try:
            yield process, output
        finally:
            for number, patience in ((0, 2), (signal.SIGTERM, 2), (signal.SIGKILL, 10)):
                with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                    os.killpg(process.pid, number)
                    process.wait(patience)


def _next_outcome(process, output, seconds, deadline):
    start = time.monotonic()
    while True:
        code = process.poll()
        while (line := output.readline()).endswith(b"\n"):
            if line.startswith(_MARK.encode()):
                text = line.decode(errors="replace").removeprefix(_MARK).rstrip()
                return Outcome(*text.partition(" ")[::2])
        output.seek(-len(line), os.SEEK_CUR)  # the rest of this line is yet to come
        if code is not None:
            return Outcome(FAILED, f"exit status {code}")
        if (spent := time.monotonic() - start) >= seconds or _is_over(deadline):
            return Outcome(FAILED if spent >= seconds else NO_TIME, f"stopped after {spent:.0f} s")
        interrupted.wait(0.05)


def _unless_exit_fails(process, outcome):
    """Libraries can crash or hang as they are unloaded."""
    try:
        code = process.wait(_EXIT_SECONDS)
    except subprocess.TimeoutExpired:
        return Outcome(FAILED, f"{outcome.report}, but the process did not end")
    return Outcome(FAILED, f"{outcome.report}, but then exit status {code}") if code else outcome
