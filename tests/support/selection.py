"""Which cases of a parametrised test run in CI, which of those in `make test`, and in what order.

A parameter here is one `parametrize` mark, and a value is one of its rows.
"""

import collections
import itertools

import pytest

# By mark: of how many parameters at a time CI runs every combination of values.
STRENGTHS = {"one_case": 0, "every_value": 1, "every_pair": 2}
# Their tests start processes and take long, so one worker should not be left with them at the end.
LONGEST_FILES = ("test_examples.py", "test_processes.py")


def full(*values, id=None):
    """A row of a `parametrize` mark that only `make test-full` runs."""
    return pytest.param(*values, id=id, marks=pytest.mark.full)


def slow(*values, id=None):
    """A row of a `parametrize` mark that is left to `make test-slow`."""
    return pytest.param(*values, id=id, marks=pytest.mark.slow)


def put_longest_files_first(items):
    items.sort(key=lambda item: item.path.name not in LONGEST_FILES)


def mark_cases(items):
    """Marks as `full` the cases that CI can spare, and as `slow` all but one of the others."""
    for mark, strength in STRENGTHS.items():
        tests = collections.defaultdict(list)
        for item in items:
            if item.get_closest_marker(mark) and not item.get_closest_marker("full"):
                tests[item.function].append(item)
        for cases in tests.values():
            kept = [cases[i] for i in covering([_values(case) for case in cases], strength)]
            for case in cases:
                if case not in kept:
                    case.add_marker("full")
            _mark_slow(kept)


def covering(rows, strength):
    """The indices of a few rows that show every combination of ``strength`` values that any does.

    It is greedy, and among equals takes the row whose values have been taken least often.
    """
    values = [list(enumerate(row)) for row in rows]
    shown = [set(itertools.combinations(row, min(strength, len(row)))) for row in values]
    missing, uses, taken = set().union(*shown), collections.Counter(), []

    def merit(index):
        return len(shown[index] & missing), -sum(uses[value] for value in values[index])

    while missing:
        best = max(range(len(rows)), key=merit)
        missing -= shown[best]
        uses.update(values[best])
        taken.append(best)
    return sorted(taken)


def _values(case):
    """Arrays cannot be hashed, but all cases share the same objects, so their identity serves."""

    def names(mark):
        given = mark.args[0]
        return given.replace(",", " ").split() if isinstance(given, str) else given

    arguments = case.callspec.params
    marks = case.iter_markers("parametrize")
    return [tuple(id(arguments[name]) for name in names(mark)) for mark in marks]


def _mark_slow(cases):
    """`make test` keeps the first case on xla, or else the first."""
    fast = [case for case in cases if not case.get_closest_marker("slow")]
    for case in sorted(fast, key=lambda case: "xla" not in case.callspec.id)[1:]:
        case.add_marker("slow")


def leave_out_full_cases(config, items):
    config.hook.pytest_deselected(items=[x for x in items if x.get_closest_marker("full")])
    items[:] = [x for x in items if not x.get_closest_marker("full")]
