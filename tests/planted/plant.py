"""Plants faults in a copy of the checkout, one at a time, and checks that CI would catch each.

PYTHONPATH=tests python -m planted.plant [--folder FOLDER] [FAULT ...]
"""

import argparse
import re
import signal
import sys
import time
from pathlib import Path

import pytest

from cuda_double import races
from cuda_double.double import KERNELS
from planted.catalogue import FAULTS
from planted.checkout import ROOT, Checkout

# Each of these returns what its check found, or None. A check that cannot run is no catch.


def complaint_of_tests(checkout, tests):
    """It runs the cases that CI runs, and no others."""
    checkout.provide_extension()
    options = "--exitfirst", "--quiet", "--tb=short", "-p", "no:cacheprovider"
    done = checkout.run(checkout.python, "-m", "pytest", *options, *(f"tests/{x}" for x in tests))
    if done.returncode == pytest.ExitCode.OK:
        return None
    if done.returncode in (-signal.SIGSEGV, -signal.SIGABRT):
        return "a crash"  # such as at the double's guard around device memory
    if done.returncode != pytest.ExitCode.TESTS_FAILED or "ERROR at setup" in done.stdout:
        sys.exit(done.stdout)
    # The double's finding, if there is one, comes at the teardown and is printed first.
    errors = re.findall(r"^E +(\S.*)", done.stdout, re.MULTILINE)
    return " ".join(errors[:2])[:200] or done.stdout


def complaint_of_race_search(checkout, kernels):
    done = races.search(checkout.folder / "csrc", kernels, capture_output=True, text=True)
    if done.returncode not in (0, races.RACE_STATUS):
        sys.exit(done.stdout + done.stderr)
    return "a data race" if done.returncode else None


def complaint(checkout, catchers):
    kernels, tests = sorted(catchers.intersection(KERNELS)), sorted(catchers.difference(KERNELS))
    if tests and (found := complaint_of_tests(checkout, tests)):
        return found
    return complaint_of_race_search(checkout, kernels) if kernels else None


def is_caught(checkout, name):
    fault, start = FAULTS[name], time.monotonic()
    with checkout.with_fault(fault):
        found = complaint(checkout, {fault.catcher})
    verdict = f"caught by {fault.catcher}: {found}" if found else f"MISSED by {fault.catcher}"
    print(f"{name} ({time.monotonic() - start:.0f} s): {verdict}", flush=True)
    return bool(found)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--folder", type=Path, default=ROOT / "build/planted", help="for the copy")
    parser.add_argument("faults", nargs="*", help=f"by default all of {', '.join(FAULTS)}")
    arguments = parser.parse_args()
    names, folder = arguments.faults or list(FAULTS), arguments.folder.resolve()
    if unknown := set(names) - set(FAULTS):
        parser.error(f"there are no faults {sorted(unknown)}")
    if folder.is_dir() and any(folder.iterdir()) and not (folder / "build/python").exists():
        parser.error(f"{folder} must be empty, or hold the copy of an earlier run")

    checkout = Checkout(folder, any(FAULTS[name].file.startswith("csrc/") for name in names))
    if found := complaint(checkout, {FAULTS[name].catcher for name in names}):
        sys.exit(f"The checks fail without any fault: {found}")
    if missed := [name for name in names if not is_caught(checkout, name)]:
        sys.exit(f"Missed: {', '.join(missed)}")
    print(f"Caught {len(names)} of {len(names)} planted faults")


if __name__ == "__main__":
    main()
