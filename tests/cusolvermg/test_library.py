"""Finding and loading the libraries. A process loads only once, so most tests start their own."""

import ctypes.util
import os
import subprocess
import sys
import textwrap

import pytest

from cusolvermg import double
from jaxmg._backends.cusolvermg import library


def run(code, packages):
    """What ``code`` prints in a new process that looks for modules in ``packages`` first."""
    program = f"import sys; sys.path.insert(0, {str(packages)!r})\n{textwrap.dedent(code)}"
    process = subprocess.run(
        [sys.executable, "-P", "-c", program],
        env={**os.environ, "JAX_PLATFORMS": "cpu"},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    return process.stdout.splitlines()


def add(packages, name, text=None):
    """Adds a file with ``text``, or else a link to the double, and returns its path."""
    path = packages / name
    path.parent.mkdir(parents=True, exist_ok=True)
    if text is None:
        path.symlink_to(double.build())
    else:
        path.write_text(text)
    return str(path)


def test_failed_loads_explain_themselves_and_can_be_retried(tmp_path):
    good, foreign = str(double.build()), ctypes.util.find_library("m")
    code = f"""
        import jaxmg
        from jaxmg._backends.cusolvermg import library
        print("jaxmg._native" in sys.modules)
        for solver in ("/no/libcusolverMg.so", {foreign!r}, {good!r}):
            try:
                print(library.load(library.Paths({good!r}, solver)).solver)
            except library.LibraryError as error:
                print(error)
    """
    loaded_by_import, absent, incomplete, loaded = run(code, tmp_path)
    assert loaded_by_import == "False"
    assert "/no/libcusolverMg.so" in absent
    assert "pip install '.[cuda13]'" in absent
    assert "has no symbol cusolverMgCreate" in incomplete
    assert loaded == good


def test_without_pathfinder_the_wheels_of_jaxs_cuda_are_used(tmp_path):
    for name in ("cuda/__init__.py", "nvidia/__init__.py", "jax_cuda12_plugin/__init__.py"):
        add(tmp_path, name, "")
    add(tmp_path, "nvidia/cu13/lib/libcudart.so.13")
    add(tmp_path, "nvidia/cu13/lib/libcusolverMg.so.12")
    runtime = add(tmp_path, "nvidia/cuda_runtime/lib/libcudart.so.12")
    solver = add(tmp_path, "nvidia/cusolver/lib/libcusolverMg.so.11")
    code = """
        from jaxmg._backends.cusolvermg import library
        sys.modules["jax_cuda13_plugin"] = None
        print(*library.load(), library.device_count(), sep="\\n")
    """
    assert run(code, tmp_path) == [runtime, solver, "8"]


def test_a_second_library_is_refused():
    with pytest.raises(library.LibraryError, match="already in use"):
        library.load(library.Paths("libcudart.so.13", "libcusolverMg.so.12"))
