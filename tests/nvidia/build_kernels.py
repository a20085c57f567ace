"""Builds our kernels with the real NVRTC, which needs no GPU.

It fails if one needs local memory or reads a register that nothing wrote.

Usage: build_kernels.py 12|13 [ARCHITECTURE...], with the release as for load.py.
"""

import re
import sys

import numpy as np
from undefined import ptx_of, undefined_in

from jaxmg._core import nvidia
from jaxmg._core.arguments import SUPPORTED_TYPES
from jaxmg._core.extension import extension
from jaxmg._kernels.cuda import build

ARCHITECTURES = (80, 86, 90, 100)


def kernels_in(log):
    """The name, registers and bytes of shared memory of each kernel that ptxas reports."""
    _, *reports = log.split("Compiling entry function 'jaxmg_")
    if not reports:
        sys.exit(f"ptxas reported no kernel:\n{log}")
    for report in reports:
        shared = re.search(r"(\d+) bytes smem", report)
        registers = re.search(r"Used (\d+) registers", report)[1]
        yield report.partition("'")[0], int(registers), int(shared[1]) if shared else 0


def local_memory_in(log):
    """The functions, inlined or not, that have a stack frame or spill."""
    reports = re.findall(r"Function properties for (\S+)\n.*?(\d+ bytes stack frame.*)", log)
    if not reports:
        sys.exit(f"ptxas reported no stack frame, not even an empty one:\n{log}")
    return [f"{name}: {sizes}" for name, sizes in reports if re.search("[1-9]", sizes)]


def main(release, *architectures):
    nvidia._plugin_release = lambda: int(release)
    path = nvidia.library_path("nvrtc")
    compiler = extension().cuda.Compiler(path)
    architectures = [*map(int, architectures)] or ARCHITECTURES
    table, faults = {}, []
    for dtype in map(np.dtype, SUPPORTED_TYPES):
        if dtype.kind == "c":
            ptx = ptx_of(path, extension().cuda.sources(), build.options(dtype, architectures[-1]))
            faults += [f"{dtype}, {name}: undefined {each}" for name, each in undefined_in(ptx)]
        for architecture in architectures:
            _, log = compiler.compile([*build.options(dtype, architecture), "--ptxas-options=-v"])
            faults += [f"{dtype}, sm_{architecture}, {each}" for each in local_memory_in(log)]
            for name, *usage in kernels_in(log):
                table.setdefault(name, {}).setdefault(dtype.name, []).append(usage)

    version, listed = ".".join(map(str, compiler.version())), "/".join(map(str, architectures))
    print(f"NVRTC {version}: registers on sm_{listed}, and the most bytes of shared memory")
    print(" " * 14, *(f"{dtype:>23}" for dtype in SUPPORTED_TYPES))
    for name, row in sorted(table.items()):
        print(f"{name:14}", *(f"{cell(row.get(dtype)):>23}" for dtype in SUPPORTED_TYPES))
    if faults:
        sys.exit("\n".join(["These kernels have faults:", *faults]))


def cell(usages):
    if not usages:
        return "-"
    registers, shared = zip(*usages, strict=True)
    return f"{'/'.join(map(str, registers))} {max(shared):5}"


if __name__ == "__main__":
    main(*sys.argv[1:])
