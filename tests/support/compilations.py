"""Counts the programs that each test file compiles, and holds them to the recorded numbers.

Compiling is most of the tests' time, and unlike that time its count is the same on every machine.
Only this process is counted, not those that a test starts.
"""

import collections
import json
from pathlib import Path

import jax
import pytest

from support.devices import release_programs

RECORD = Path(__file__).parents[1] / "compilations.json"
_COMPILATION = "/jax/core/compile/backend_compile_duration"
_SELF_TEST = "stacked"  # of the CUDA kernels: once in a process, in whichever file comes first


def most_allowed(recorded):
    return recorded + recorded // 4 + 3


def _counts(program):
    """JAX's single operations, such as "jit(add)", are cheap and differ between its versions."""
    name = program.removeprefix("jit(").removesuffix(")").lstrip("_")
    return not (name == _SELF_TEST or name in vars(jax.numpy) or name in vars(jax.lax))


class Counter:
    """The plugin of a process that runs tests. Without ``recorded`` numbers it only counts."""

    def __init__(self, recorded):
        self.recorded, self.in_test, self.in_file = recorded, 0, collections.Counter()

    def pytest_sessionstart(self):
        jax.monitoring.register_event_duration_secs_listener(self._note)

    def pytest_sessionfinish(self):
        jax.monitoring.unregister_event_duration_listener(self._note)

    def _note(self, event, _, fun_name="", **__):
        self.in_test += event == _COMPILATION and _counts(fun_name)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item, nextitem):
        target = "test-slow" if item.get_closest_marker("slow") else "test"
        item.user_properties.append(("compilations", (target, self.in_test)))
        self.in_file[target] += self.in_test
        self.in_test = 0
        if nextitem is not None and nextitem.path == item.path:
            return (yield)
        found, self.in_file = self.in_file, collections.Counter()
        result = yield
        release_programs()  # so that a file's count does not depend on the files before it
        if self.recorded is not None:
            self._check(item.nodeid.partition("::")[0], found)
        return result

    def _check(self, file, found):
        for target, count in found.items():
            recorded = self.recorded.get(file, {}).get(target, 0)
            if count > most_allowed(recorded):
                pytest.fail(
                    f"{file} compiled {count} programs for `make {target}`, but {RECORD.name} "
                    f"records {recorded}. Compiling is most of CI's time. Send more inputs through "
                    "the shapes and types that the file already has, mark a parametrised test "
                    "`every_pair`, `every_value` or `one_case`, or mark cases `full`. If all the "
                    f"programs are needed, run `make record-compilations FILES={file}` and commit "
                    "the result.",
                    pytrace=False,
                )


class Report:
    """The plugin of the process that reports: a table of all files, and a new record if wanted."""

    def __init__(self, rewrites_record):
        self.rewrites_record = rewrites_record
        self.seconds = collections.Counter()
        self.programs = collections.defaultdict(collections.Counter)

    def pytest_runtest_logreport(self, report):
        if isinstance(report, pytest.SubtestReport):  # the report of its test includes it
            return
        file = report.nodeid.partition("::")[0]
        self.seconds[file] += report.duration
        if counted := dict(report.user_properties).get("compilations"):
            target, count = counted
            self.programs[file][target] += count

    def pytest_terminal_summary(self, terminalreporter, config):
        if config.getoption("durations") is None:
            return
        terminalreporter.section("seconds and compiled programs of each file")
        for file, seconds in self.seconds.most_common():
            terminalreporter.line(f"{seconds:7.1f} {self.programs[file].total():5}  {file}")

    def pytest_sessionfinish(self, session, exitstatus):
        if not self.rewrites_record or exitstatus != pytest.ExitCode.OK:
            return
        record = read_record()
        for file, counts in self.programs.items():
            record[file] = record.get(file, {}) | counts
        lines = [
            f'  "{file}": {json.dumps(counts, sort_keys=True)}'
            for file, counts in sorted(record.items())
            if any(counts.values()) and (session.config.rootpath / file).exists()
        ]
        RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def read_record():
    return json.loads(RECORD.read_text())
