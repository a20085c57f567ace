"""Looks for data races in our CUDA kernels, by running races.cc under ThreadSanitizer.

PYTHONPATH=tests python -m cuda_double.races [--csrc FOLDER] [KERNEL ...]
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from cuda_double.building import compile_and_link
from cuda_double.double import CSRC, DEVICE_CODE_FLAGS, KERNELS, NATIVE

RACE_STATUS = 66


def memory_orders(csrc):
    """Flags that give the twin's atomics no more order than the PTX of the real ones has."""
    ptx = (csrc / "cuda/device/intrinsics.cuh").read_text()
    for operation, instruction, order in (
        ("LOAD", "ld", "acquire"),
        ("STORE", "st", "release"),
        ("ADD", "red", "release"),
    ):
        actual = order if f'"{instruction}.{order}.gpu.' in ptx else "relaxed"
        yield f"-DORDER_OF_{operation}=__ATOMIC_{actual.upper()}"


def search(csrc=CSRC, kernels=(), **run_options):
    """Builds and runs the driver, which ends with `RACE_STATUS` at the first race."""
    sanitized = ("-O1", "-g1", "-fsanitize=thread", f"-I{csrc}", *DEVICE_CODE_FLAGS)
    units = [
        ([Path(__file__).with_suffix(".cc")], (*sanitized, *memory_orders(csrc))),
        ([NATIVE / "emulator.cc"], ("-O1", "-DUNDER_TSAN")),
    ]
    environment = os.environ | {"TSAN_OPTIONS": f"halt_on_error=1 exitcode={RACE_STATUS}"}
    environment.pop("LD_PRELOAD", None)  # the sanitizer brings a malloc of its own
    with tempfile.TemporaryDirectory() as folder:
        driver = Path(folder, "races")
        compile_and_link(units, driver, ("-fsanitize=thread",))
        # The sanitizer of GCC 12 cannot cope with the address randomisation of recent kernels.
        command = ["setarch", "--addr-no-randomize", driver, *kernels]
        return subprocess.run(command, env=environment, check=False, **run_options)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--csrc", type=Path, default=CSRC, help="for example a mutated copy")
    parser.add_argument("kernels", nargs="*", help=f"by default all of {', '.join(KERNELS)}")
    arguments = parser.parse_args()
    sys.exit(search(arguments.csrc.resolve(), arguments.kernels).returncode)
