"""Finds the functions that limit the threads of SciPy's BLAS, whichever library that is.

Handlers call them without Python's lock, so they need addresses and not threadpoolctl's methods.
"""

import ctypes
from typing import NamedTuple

from scipy.linalg import cython_blas
from threadpoolctl import LibController, ThreadpoolController


class Controls(NamedTuple):
    getter: str
    setter: str
    is_per_thread: bool = False  # and not for the whole process


_OPENMP = Controls("omp_get_max_threads", "omp_set_num_threads", True)
# MKL's setting for one thread would go on hiding the user's, once it had been restored.
_MKL = Controls("MKL_Get_Max_Threads", "MKL_Set_Num_Threads")


def addresses() -> tuple[int, int, bool]:
    """The addresses of the `Controls`, or zeros for a BLAS that threadpoolctl does not know."""
    # Its symbols include those of its own BLAS, but not those of another, such as NumPy's.
    scipy = ctypes.CDLL(cython_blas.__file__)
    for library in ThreadpoolController().select(user_api="blas").lib_controllers:
        get, set_, is_per_thread = _controls(library)
        if hasattr(scipy, get):
            getter, setter = (ctypes.cast(scipy[x], ctypes.c_void_p).value for x in (get, set_))
            return getter or 0, setter or 0, is_per_thread
    return 0, 0, False


def _controls(library: LibController) -> Controls:
    if library.internal_api == "mkl":
        return _MKL
    if library.internal_api == "openblas" and library.threading_layer == "openmp":
        return _OPENMP
    getter = next(name for name in library.check_symbols if hasattr(library.dynlib, name))
    is_recent_blis = library.internal_api == "blis" and not library.version.startswith("0.")
    return Controls(getter, getter.replace("_get_", "_set_"), is_recent_blis)
