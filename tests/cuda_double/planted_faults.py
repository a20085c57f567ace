"""Plants faults in the CUDA forms, one at a time, and checks that the tests catch each.

PYTHONPATH=tests python -m cuda_double.planted_faults [--folder FOLDER] [FAULT ...]

It works on a copy of the checkout, whose self-test at first use is switched off.
"""

import argparse
import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from cuda_double import races
from cuda_double.double import CSRC, KERNELS


class Fault(NamedTuple):
    file: str  # under csrc/
    original: str
    faulty: str
    catcher: str  # a test under tests/kernels/, or a kernel in which to search for races


FAULTS = {
    "no-wait-for-the-descriptor": Fault(
        "cuda/queue.cc",
        "    Wait();\n",
        "",
        "test_products.py::test_add_product",
    ),
    "first-piece-of-the-descriptor-again": Fault(
        "cuda/queue.cc",
        "descriptor.typed_data() + first",
        "descriptor.typed_data()",
        "test_products.py::test_descriptor_longer_than_the_pinned_buffer",
    ),
    "no-workspace-for-cublas": Fault(
        "cuda/queue.cc",
        "Cuda().cublasSetWorkspace_v2(gpu_.blas(), Allocate(kWorkspaceBytes), kWorkspaceBytes);",
        "",
        "test_products.py::test_add_product",
    ),
    "no-room-to-align-scratch": Fault(
        "cuda/queue.cc",
        "Allocate(bytes + kNeeded, kPromised)",
        "Allocate(bytes, kPromised)",
        "test_householder.py::test_apply_reflectors",
    ),
    "counters-not-zeroed": Fault(
        "cuda/handlers.cc",
        "queue.Zero(counters, count);",
        "queue.Zero(counters, 1);",
        "test_bulge.py::test_chase_bulges",
    ),
    "plain-launch-of-the-panel": Fault(
        "cuda/handlers.cc",
        "queue.LaunchTogether(blocks, FactorPanel",
        "queue.Launch(blocks, FactorPanel",
        "test_householder.py::test_factor_panel",
    ),
    "too-little-scratch-for-sums": Fault(
        "cuda/handlers.cc",
        "2 * (blocks + 1)",
        "2 * blocks",
        "test_householder.py::test_factor_panel",
    ),
    "rows-as-leading-dimension": Fault(
        "cuda/provider.h",
        "Narrow(b.stride));",
        "Narrow(b.rows));",
        "test_factorize.py::test_substitute",
    ),
    "nan-pivot-passes": Fault(
        "cuda/provider.h",
        "Launch(1, FindBadPivot<T>{a, info});",
        "",
        "test_factorize.py::test_cholesky_panel_reports_the_first_minor_that_fails",
    ),
    "host-reads-device-tops": Fault(
        "kernels/products.h",
        "Clamp(tops_on_host[j] - first_row",
        "Clamp(tops[j] - first_row",
        "test_products.py::test_update_staircase",
    ),
    "split-skips-a-row": Fault(
        "kernels/products.h",
        "self(self, begin, middle, top);",
        "self(self, begin, middle, top - 1);",
        "test_products.py::test_update_of_a_staircase_that_splits",
    ),
    "later-runs-use-the-first-tops": Fault(
        "kernels/products.h",
        "a.tops + begin",
        "a.tops",
        "test_products.py::test_product_of_a_staircase_in_several_runs",
    ),
    "run-one-row-too-deep": Fault(
        "kernels/products.h",
        "top <= spare.rows",
        "top <= spare.rows + 1",
        "test_products.py::test_product_of_a_staircase_in_several_runs",
    ),
    "picks-from-an-unclipped-bound": Fault(
        "kernels/handlers.h",
        "in[0].Within(array.rows, array.cols).left",
        "in[0].left",
        "test_products.py::test_update_staircase",
    ),
    "no-adjoint-of-t": Fault(
        "kernels/householder.h",
        "p.Gemm(1, Op::kAdjoint, t,",
        "p.Gemm(1, Op::kNone, t,",
        "test_householder.py::test_delay_reflection",
    ),
    "unused-swaps-not-zeroed": Fault(
        "kernels/factorize.h",
        "p.Zero(swaps, width);",
        "p.Zero(swaps, a.cols);",
        "test_factorize.py::test_lu_panel",
    ),
    "no-conjugate-of-tau": Fault(
        "cuda/device/entrywise.cuh",
        "Conjugate(kernel.factors[j])",
        "kernel.factors[j]",
        "test_householder.py::test_apply_reflectors",
    ),
    "steps-one-row-low": Fault(
        "cuda/device/entrywise.cuh",
        "i >= kernel.tops[j]",
        "i > kernel.tops[j]",
        "test_products.py::test_multiply_staircase",
    ),
    "streaming-reuses-a-stale-column": Fault(
        "cuda/device/factor_panel.cuh",
        "if (j > 0 && !stays_in_registers) chunk.Publish(j - 1, diagonal - 1);",
        "",
        "test_householder.py::test_factor_tall_panel",
    ),
    "squares-underflow": Fault(
        "cuda/device/reflector.cuh",
        "squared_norm < kNegligible",
        "squared_norm <= 0 * kNegligible",
        "test_householder.py::test_factor_panel_with_tiny_columns",
    ),
    "partner-just-below-the-window": Fault(
        "cuda/device/swap_rows.cuh",
        "partner < a.rows",
        "partner <= a.rows",
        "test_factorize.py::test_swap_rows",
    ),
    "lane-forgets-a-repeated-pole": Fault(
        "cuda/device/secular_roots.cuh",
        "own += pole == origin ? weight : 0",
        "own = pole == origin ? weight : own",
        "test_divide_conquer.py::test_secular_roots",
    ),
    "sweep-waits-one-step-short": Fault(
        "cuda/device/chase_bulges.cuh",
        "step + 2",
        "step + 1",
        "test_bulge.py::test_chase_does_not_depend_on_the_schedule",
    ),
    "no-barrier-between-read-and-write": Fault(
        "cuda/device/swap_rows.cuh",
        "      __syncthreads();\n#pragma unroll",
        "#pragma unroll",
        "SwapRows",
    ),
    "one-set-of-sums": Fault(
        "cuda/device/factor_panel.cuh",
        "kernel.sums + j % 2 * (blocks + 1) * kBand",
        "kernel.sums",
        "FactorPanel",
    ),
}

# The CPU forms share csrc/kernels, and would be compiled again for each fault in it.
NO_CPU_FORMS = """#include "cpu/handlers.h"
namespace jaxmg::cpu {
HandlerTable DenseHandlers() { return {}; }
HandlerTable PassHandlers() { return {}; }
HandlerTable ChainHandlers() { return {}; }
}
"""


def copy_checkout(folder):
    """Leaves alone the files that are there already, so that their objects stay valid."""
    root = CSRC.parent
    files = [root / "CMakeLists.txt", root / "pyproject.toml"]
    for part in ("csrc", "jaxmg", "tests"):
        files += [file for file in (root / part).rglob("*.*") if file.suffix not in (".so", ".pyc")]
    contents = {
        file.relative_to(root).as_posix(): file.read_bytes()
        for file in files
        if not file.match("csrc/cpu/*_handlers.cc")
    }
    contents["csrc/cpu/no_handlers.cc"] = NO_CPU_FORMS.encode()
    contents["jaxmg/_kernels/cuda/self_test.py"] += b"\n_CHECKS.clear()\n"
    for name, content in contents.items():
        copy = folder / name
        if not copy.exists() or copy.read_bytes() != content:
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(content)


def build_extension(folder, pybind11):
    build = folder / "build" / "extension"
    steps = [["--build", build, "--parallel", "2"], ["--install", build, "--prefix", folder]]
    if not (build / "build.ninja").exists():
        python, flags = f"-DPython_EXECUTABLE={sys.executable}", "-DCMAKE_CXX_FLAGS=-O0"
        steps.insert(
            0, [folder, "-B", build, "-GNinja", python, flags, f"-Dpybind11_DIR={pybind11}"]
        )
    for library in (folder / "jaxmg").glob("*.so"):
        library.unlink()  # or one that looks as new is not installed
    for step in steps:
        done = subprocess.run(["cmake", *step], capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stdout + done.stderr)


def complaint(folder, pybind11, catchers):
    """What the first catcher that fails says, or None. Failing to build or to run is no catch."""
    if kernels := [catcher for catcher in catchers if catcher in KERNELS]:
        done = races.search(folder / "csrc", kernels, capture_output=True, text=True)
        if done.returncode == races.RACE_STATUS:
            return "a data race"
        if done.returncode:
            sys.exit(done.stdout + done.stderr)
    if tests := [f"tests/kernels/{catcher}" for catcher in catchers if catcher not in KERNELS]:
        build_extension(folder, pybind11)
        options = ("--exitfirst", "--quiet", "--tb=short", "-k", "cuda", "-m", "not slow")
        done = subprocess.run(
            [sys.executable, "-m", "pytest", *options, *tests],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": str(folder), "OPENBLAS_NUM_THREADS": "1"},
            capture_output=True,
            text=True,
        )
        if done.returncode == -signal.SIGSEGV:
            return "a segmentation fault"  # the double's guard around device memory
        if done.returncode not in (0, 1) or "ERROR at setup" in done.stdout:
            sys.exit(done.stdout + done.stderr)
        if done.returncode:
            # The double's finding, if there is one, comes at the teardown and is printed first.
            return " ".join(re.findall(r"^E +(\S.*)", done.stdout, re.MULTILINE)[:2])[:200]
    return None


@contextlib.contextmanager
def planted(folder, fault):
    file = folder / "csrc" / fault.file
    sound = file.read_text()
    file.write_text(sound.replace(fault.original, fault.faulty))
    try:
        yield
    finally:
        file.write_text(sound)


def missed_faults(folder, pybind11, names):
    copy_checkout(folder)
    if found := complaint(folder, pybind11, sorted({FAULTS[name].catcher for name in names})):
        sys.exit(f"The tests fail without any fault: {found}")
    for name in names:
        fault, start = FAULTS[name], time.monotonic()
        with planted(folder, fault):
            found = complaint(folder, pybind11, [fault.catcher])
        verdict = f"caught by {fault.catcher}: {found}" if found else f"MISSED by {fault.catcher}"
        print(f"{name} ({time.monotonic() - start:.0f} s): {verdict}", flush=True)
        if not found:
            yield name


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--folder", type=Path, help="keeps the copy and its build for another run")
    parser.add_argument("--pybind11", help="its CMake folder, if this Python has no pybind11")
    parser.add_argument("faults", nargs="*", help=f"by default all of {', '.join(FAULTS)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.faults) - set(FAULTS):
        parser.error(f"there are no faults {sorted(unknown)}")
    if not (pybind11 := arguments.pybind11):
        from pybind11 import get_cmake_dir

        pybind11 = get_cmake_dir()
    with tempfile.TemporaryDirectory() as temporary:
        folder = (arguments.folder or Path(temporary)).resolve()
        if folder == CSRC.parent.resolve():
            parser.error("the copy needs another folder than the checkout")
        missed = list(missed_faults(folder, pybind11, arguments.faults or list(FAULTS)))
    sys.exit(f"Missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
