"""Loads NVIDIA's real libraries as the product does, which resolves every symbol. Needs no GPU.

Usage: load.py 12|13 DRIVER, the release of CUDA whose wheels this environment has, and driver.cc
as a shared library.
"""

import sys
from pathlib import Path

from jaxmg._backends.cusolvermg import library as mg_library
from jaxmg._core import nvidia
from jaxmg._core.extension import extension
from jaxmg._kernels.cuda import library


def main(release, driver):
    nvidia._plugin_release = lambda: int(release)  # the environment has no plugin of its own
    paths = library.load(library.find()._replace(driver=driver))
    extension().cuda.Compiler(paths.compiler)
    for path in map(Path, (paths.blas, paths.solver, paths.compiler, *mg_library.load())):
        if not path.resolve().is_relative_to(Path(sys.prefix).resolve()):
            sys.exit(f"found {path}, which is outside {sys.prefix}")
        print(f"resolved every symbol in {path.name}")
    try:
        print(f"the runtime sees {mg_library.device_count()} GPUs")
    except mg_library.LibraryError as error:
        print(error.__cause__)


if __name__ == "__main__":
    main(*sys.argv[1:])
