"""Finding and loading the libraries. A process loads only once, so most tests start their own."""

import ctypes.util
import os
import subprocess
import sys
import textwrap

import pytest

from cusolvermg import double
from jaxmg._backends.cusolvermg import library


def run(code, packages, **environment):
    """What ``code`` prints in a new process that looks for modules in ``packages`` first."""
    program = f"import sys; sys.path.insert(0, {str(packages)!r})\n{textwrap.dedent(code)}"
    process = subprocess.run(
        [sys.executable, "-P", "-c", program],
        env={**os.environ, "JAX_PLATFORMS": "cpu", **environment},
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
        print(library._loaded)
        for solver in ("/no/libcusolverMg.so", {foreign!r}, {good!r}):
            try:
                print(library.load(library.Paths({good!r}, solver)).solver)
            except library.LibraryError as error:
                print(error)
    """
    loaded_by_import, absent, incomplete, loaded = run(code, tmp_path)
    assert loaded_by_import == "None"
    assert "/no/libcusolverMg.so" in absent
    assert "pip install '.[cuda13]'" in absent
    assert "has no symbol cusolverMgCreate" in incomplete
    assert loaded == good


WHEELS = {
    12: ("nvidia/cuda_runtime/lib/libcudart.so.12", "nvidia/cusolver/lib/libcusolverMg.so.11"),
    13: ("nvidia/cu13/lib/libcudart.so.13", "nvidia/cu13/lib/libcusolverMg.so.12"),
}


def load_among(packages, wheels, plugins):
    """What the loader finds, or its error. This pathfinder takes the last of ``wheels``."""
    paths = {release: [add(packages, name) for name in WHEELS[release]] for release in wheels}
    last = dict(zip(("cudart", "cusolverMg"), paths[wheels[-1]], strict=True)) if wheels else {}
    finder = f"""
        import types
        def load_nvidia_dynamic_lib(name):
            if not {last}:
                raise RuntimeError("no such file")
            return types.SimpleNamespace(abs_path={last}[name])
    """
    for name in ("cuda", "nvidia", *(f"jax_cuda{release}_plugin" for release in plugins)):
        add(packages, f"{name}/__init__.py", "")
    add(packages, "cuda/pathfinder.py", textwrap.dedent(finder))
    runtimes = os.pathsep.join(os.path.dirname(runtime) for runtime, _ in paths.values())
    code = f"""
        for release in {{12, 13}} - set({plugins}):
            sys.modules[f"jax_cuda{{release}}_plugin"] = None
        from jaxmg._backends.cusolvermg import library
        try:
            print(*library.load(), sep="\\n")
        except library.LibraryError as error:
            print(error)
    """
    return run(code, packages, LD_LIBRARY_PATH=runtimes)  # as if JAX's plugin had loaded them


@pytest.mark.every_value
@pytest.mark.parametrize(
    ("wheels", "plugins", "release"),
    [
        ([12, 13], [12], 12),
        ([12, 13], [13], 13),
        ([12, 13], [12, 13], 13),
        ([12, 13], [], 13),
    ],
)
def test_the_wheels_of_jaxs_cuda_are_used(tmp_path, wheels, plugins, release):
    runtime, solver = load_among(tmp_path, wheels, plugins)
    assert os.path.basename(runtime) == os.path.basename(WHEELS[release][0])
    assert solver == str(tmp_path / WHEELS[release][1])


def test_a_cuda_12_that_another_package_has_loaded_does_not_hide_cuda_13(tmp_path):
    assert load_among(tmp_path, [13, 12], [13]) == [os.path.basename(name) for name in WHEELS[13]]


@pytest.mark.every_value
@pytest.mark.parametrize(
    ("wheels", "plugin", "cause"),
    [
        ([13], 12, "JAX uses CUDA 12, and its libcu"),
        ([12], 13, "JAX uses CUDA 13, and its libcu"),
        ([], 13, "libcudart.so.13 does not load: no such file"),
    ],
)
def test_a_failed_search_gives_its_cause(tmp_path, wheels, plugin, cause):
    [error] = load_among(tmp_path, wheels, [plugin])
    assert cause in error
    assert "pip install" in error


def test_a_second_library_is_refused():
    with pytest.raises(library.LibraryError, match="already in use"):
        library.load(library.Paths("libcudart.so.13", "libcusolverMg.so.12"))
