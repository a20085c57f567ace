"""What the test doubles need in order to build their C++ and to meet Python's capsules."""

import ctypes
import fcntl
import hashlib
import os
import shlex
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jaxlib.version

ROOT = Path(__file__).parents[2]
BUILD = ROOT / "build" / "double"
XLA_CLIENT = ROOT / "tests" / "xla_client" / "gpu_client.h"
COMPILER = shlex.split(os.environ.get("CXX", "c++"))
STRICT = ("-std=c++20", "-pthread", "-Wall", "-Wextra", "-Werror")


def compile_and_link(units, output, link_flags=()):
    """Builds ``output`` from pairs of sources and flags, all at the same time.

    The sources of a pair become one translation unit, which parses the standard headers once.
    """
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:

        def compile_unit(index, unit):
            sources, flags = unit
            whole = Path(folder, f"{index}.cc")
            whole.write_text("".join(f'#include "{source.resolve()}"\n' for source in sources))
            compiled = whole.with_suffix(".o")
            subprocess.run([*COMPILER, *STRICT, *flags, "-c", whole, "-o", compiled], check=True)
            return compiled

        objects = list(pool.map(compile_unit, range(len(units)), units))
        subprocess.run([*COMPILER, "-pthread", *link_flags, *objects, "-o", output], check=True)


def shared_library(name, units, inputs):
    """The path of a library of `compile_and_link`'s ``units``, built unless it already is.

    ``inputs`` are all the files that it depends on.
    """
    # Other environments and copies of the checkout may share a build, so no such path counts.
    recipe = repr((COMPILER, STRICT, units, jaxlib.version.__version__)).replace(str(ROOT), "")
    digest = hashlib.sha256(recipe.encode())
    common = ("-fPIC", f"-I{ROOT}/tests", "-isystem", jax.ffi.include_dir())
    units = [(sources, (*common, *flags)) for sources, flags in units]
    for file in sorted(inputs):
        digest.update(file.read_bytes())
    path = BUILD / f"{name}-{digest.hexdigest()[:16]}.so"
    BUILD.mkdir(parents=True, exist_ok=True)
    with (BUILD / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # test workers start together
        if not path.exists():
            partial = path.with_suffix(".partial")
            # A double's own calls must stay its own, even beside the real library.
            compile_and_link(units, partial, ("-shared", "-Wl,-Bsymbolic"))
            partial.rename(path)
    return path


def capsule_address(capsule):
    get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    name = get_name(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    return get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)
