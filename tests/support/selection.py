"""Which cases of a sweep each `make` target runs, and the order of the tests."""

import collections


def arrange(items):
    sweeps = collections.defaultdict(list)
    for item in items:
        if item.get_closest_marker("sweep"):
            sweeps[item.function].append(item)
    for cases in sweeps.values():
        _mark_slow(cases)
    items.sort(key=_backend_and_form)


def _mark_slow(cases):
    """`make test` keeps the first case on xla, or else the first."""
    fast = [item for item in cases if not item.get_closest_marker("slow")]
    for item in sorted(fast, key=lambda item: "xla" not in item.callspec.id)[1:]:
        item.add_marker("slow")


def _backend_and_form(item):
    """Tests that agree in these share programs, so a worker should run them in a row."""
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    if "backend" in parameters and "kernels" in parameters:
        return parameters["backend"], parameters["kernels"] or ""
    return ()
