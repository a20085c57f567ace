"""The threads of each kind of BLAS are found, on libraries that only hold the setting."""

import ctypes
import subprocess

import pytest
import threadpoolctl

from cuda_double.building import COMPILER
from jaxmg._kernels import blas_threads
from support.devices import run_python

# The file that threadpoolctl knows, the getter, the setter, other functions, and whether the
# setting is for one thread.
BLIS = "libblis.so", "bli_thread_get_num_threads", "bli_thread_set_num_threads"
LIBRARIES = {
    "MKL": ("libmkl_rt.so", "MKL_Get_Max_Threads", "MKL_Set_Num_Threads", "", False),
    "BLIS 0.9": (*BLIS, 'const char* bli_info_get_version_str() { return "0.9.0"; }', False),
    "BLIS 2": (*BLIS, 'const char* bli_info_get_version_str() { return "2.0"; }', True),
    "OpenBLAS on OpenMP": (
        "libopenblas.so",
        "omp_get_max_threads",
        "omp_set_num_threads",
        "int openblas_get_parallel() { return 2; } int openblas_get_num_threads() { return 0; }",
        True,
    ),
}


def test_scipys_own_blas():
    get_threads = ctypes.CFUNCTYPE(ctypes.c_int)(blas_threads.addresses()[0])
    for count in (1, 2):
        with threadpoolctl.threadpool_limits(count):
            assert get_threads() == count


@pytest.mark.parametrize("kind", LIBRARIES)
def test_another_blas(kind, tmp_path):
    file, getter, setter, others, is_per_thread = LIBRARIES[kind]
    source = f"""extern "C" {{
        static int threads = 6;
        int {getter}() {{ return threads; }}
        void {setter}(int count) {{ threads = count; }}
        {others}
    }}"""
    command = [*COMPILER, "-shared", "-fPIC", "-x", "c++", "-", "-o", tmp_path / file]
    subprocess.run(command, input=source, text=True, check=True)
    # A process cannot forget a library, so another one loads it.
    program = f"""
import ctypes, runpy
from scipy.linalg import cython_blas
cython_blas.__file__ = {str(tmp_path / file)!r}
getter, setter, is_per_thread = runpy.run_path({blas_threads.__file__!r})["addresses"]()
ctypes.CFUNCTYPE(None, ctypes.c_int)(setter)(3)
print(ctypes.CFUNCTYPE(ctypes.c_int)(getter)(), is_per_thread)
"""
    assert run_python("-c", program).split() == ["3", str(is_per_thread)]
