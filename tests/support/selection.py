"""Which cases of a sweep each `make` target runs, and the order of the tests."""

import collections

GPU_FORMS = ("cuda", "lax")


def arrange(items):
    sweeps = collections.defaultdict(list)
    for item in items:
        if item.get_closest_marker("sweep"):
            sweeps[item.function].append(item)
    for cases in sweeps.values():
        _mark_slow(cases)
        _mark_repeats(cases)
    items.sort(key=_backend_and_form)


def _mark_slow(cases):
    """`make test` keeps the first case on xla, or else the first."""
    fast = [item for item in cases if not item.get_closest_marker("slow")]
    for item in sorted(fast, key=lambda item: "xla" not in item.callspec.id)[1:]:
        item.add_marker("slow")


def _mark_repeats(cases):
    """The two GPU forms share most constants, and tests/kernels holds each against NumPy.

    So a sweep's programs take them in turn. A program on the other form is a repeat.
    """
    programs = collections.defaultdict(list)
    for item in cases:
        parameters = dict(item.callspec.params)
        parameters.pop("family", None)  # the families of matrices share a program
        if (form := parameters.pop("kernels", None)) in GPU_FORMS:
            programs[repr(parameters)].append((form, item))
    in_both = [runs for runs in programs.values() if len(dict(runs)) == len(GPU_FORMS)]
    for turn, runs in enumerate(in_both if len(in_both) > 1 else ()):
        for form, item in runs:
            if form != GPU_FORMS[turn % 2]:
                item.add_marker("repeat")


def _backend_and_form(item):
    """Tests that agree in these share programs, so a worker should run them in a row."""
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    if "backend" in parameters and "kernels" in parameters:
        return parameters["backend"], parameters["kernels"] or ""
    return ()
