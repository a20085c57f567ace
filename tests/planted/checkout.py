"""A copy of the checkout in which faults can be planted, with its own build and its own Python."""

import contextlib
import os
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pybind11

from cuda_double.building import BUILD, ROOT
from jaxmg._core.extension import extension

PARTS = ("CMakeLists.txt", "pyproject.toml", "benchmarks", "csrc", "examples", "jaxmg", "tests")


def run_or_exit(*command, **options):
    """What the command prints."""
    done = subprocess.run(command, capture_output=True, text=True, **options)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return done.stdout


def sources_in(folder):
    files = [file for part in PARTS for file in (folder / part, *(folder / part).rglob("*"))]
    files = [file for file in files if file.is_file() and file.suffix not in (".so", ".pyc")]
    return {file.relative_to(folder) for file in files}


class Checkout:
    def __init__(self, folder, builds_extension):
        """Unless it ``builds_extension``, it borrows the installed one."""
        self.folder, self.builds_extension = folder, builds_extension
        self.python = folder / "build/python/bin/python"
        self._make_python()
        self._copy_sources()
        self._share_doubles()
        self.provide_extension()
        where = run_or_exit(self.python, "-P", "-c", "import jaxmg._native as n; print(n.__file__)")
        if not Path(where).is_relative_to(folder):
            sys.exit(f"The copy is hidden by {where}")

    def _copy_sources(self):
        """Leaves alone the files that have not changed, so that their objects stay valid."""
        contents = {name: (ROOT / name).read_bytes() for name in sources_in(ROOT)}
        # The tests must catch a fault in a CUDA kernel by themselves, without its self-test.
        contents[Path("jaxmg/_kernels/cuda/self_test.py")] += (
            b"\n_CHECKS.clear()\n_tensor_cores_work = lambda *_: True\n"
        )
        for name in sources_in(self.folder) - contents.keys():
            (self.folder / name).unlink()
        for name, content in contents.items():
            copy = self.folder / name
            if not copy.exists() or copy.read_bytes() != content:
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(content)

    def _make_python(self):
        """It finds the copy first, and then the packages of the present Python.

        It runs none of their .pth files, so an editable install of jaxmg cannot hide the copy.
        """
        prefix = self.python.parents[1]
        venv.create(prefix, symlinks=True)
        packages = Path(sysconfig.get_path("purelib", "venv", {"base": prefix}))
        paths = self.folder, *site.getsitepackages()
        (packages / "copy.pth").write_text("".join(f"{path}\n" for path in paths))

    def _share_doubles(self):
        """Their builds are named after their sources, so a fault in those gets one of its own."""
        BUILD.mkdir(parents=True, exist_ok=True)
        link = self.folder / BUILD.relative_to(ROOT)
        link.unlink(missing_ok=True)
        link.symlink_to(BUILD)

    def provide_extension(self):
        for library in (self.folder / "jaxmg").glob("*.so"):
            library.unlink()  # CMake would not replace one that is less than a second older
        if self.builds_extension:
            self._build_extension()
        else:
            shutil.copy(extension().__file__, self.folder / "jaxmg")

    def _build_extension(self):
        """Compiles what has changed, without optimisation."""
        build = self.folder / "build/extension"
        if not (build / "build.ninja").exists():
            python = f"-DPython_EXECUTABLE={sys.executable}"
            bindings = f"-Dpybind11_DIR={pybind11.get_cmake_dir()}"
            run_or_exit("cmake", self.folder, "-B", build, "-GNinja", python, bindings)
        run_or_exit("cmake", "--build", build, "--parallel", "2")
        run_or_exit("cmake", "--install", build, "--prefix", self.folder)

    @contextlib.contextmanager
    def with_fault(self, fault):
        file = self.folder / fault.file
        sound = file.read_text()
        assert sound.count(fault.original) == 1, fault
        file.write_text(sound.replace(fault.original, fault.faulty))
        try:
            yield
        finally:
            file.write_text(sound)

    def run(self, *command):
        # Python would take a file for unchanged if its size and the second of its change are.
        variables = {"PYTHONDONTWRITEBYTECODE": "1", "OPENBLAS_NUM_THREADS": "1"}
        return subprocess.run(
            command,
            cwd=self.folder,
            env=os.environ | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
