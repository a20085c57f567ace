"""Builds, installs and controls the test double of the CUDA runtime and cuSolverMg.

The double is not a GPU: it checks calls against NVIDIA's documented contract and computes with
LAPACK. Its source is in native/.
"""

import collections
import contextlib
import ctypes
import functools
import time
from pathlib import Path

import jax
from scipy.linalg import cython_lapack

from cuda_double.building import XLA_CLIENT, capsule_address, shared_library
from jaxmg._backends.cusolvermg import library
from jaxmg._core.extension import extension

SOURCES = Path(__file__).with_name("native")
LAPACK_ROUTINES = (
    *("ssyevd", "dsyevd", "cheevd", "zheevd"),
    *(kind + name for kind in "sdcz" for name in ("potrf", "potrs", "potri", "getrf", "getrs")),
)
# An error lives until cudaGetLastError clears it.
LIVE_OBJECTS = ("live allocations", "live streams", "live grids", "live descriptors", "live errors")
ANY_DEVICE = -1
CORRUPTIBLE = ("vectors", "values", "potrf", "getrf", "potrs", "getrs", "potri")

_reported_leaks = dict.fromkeys(LIVE_OBJECTS, 0)


@functools.cache
def build():
    """The path of the double's shared library, compiled unless these sources already are."""
    units = [([source], ("-O1",)) for source in sorted(SOURCES.glob("*.cc"))]
    return shared_library("cusolvermg", units, [*SOURCES.iterdir(), XLA_CLIENT])


@functools.cache
def functions():
    """The double's C functions."""
    double = ctypes.CDLL(build())
    double.double_set.argtypes = (ctypes.c_char_p, ctypes.c_int64)
    integers = (ctypes.c_int64, ctypes.c_int, ctypes.c_int, ctypes.c_int64)
    double.double_add_fault.argtypes = (ctypes.c_char_p, *integers)
    double.double_take_calls.restype = ctypes.c_char_p
    double.double_remove_fault.restype = ctypes.c_bool
    double.double_count.restype = ctypes.c_int64
    double.double_take_violations.restype = ctypes.c_char_p
    double.double_wrap_cuda_handler.argtypes = (ctypes.c_size_t, ctypes.c_void_p)
    double.double_wrap_cuda_handler.restype = ctypes.CFUNCTYPE(None)
    for name in LAPACK_ROUTINES:
        double.double_set(name.encode(), capsule_address(cython_lapack.__pyx_capi__[name]))
    return double


def install():
    """Makes jaxmg use the double for the rest of the process."""
    path = functions()._name
    library.load(library.Paths(runtime=str(path), solver=str(path)))


def assert_clean(patience=5.0):
    """Fails if the contract was violated or anything leaked since the last check.

    JAX's calls are asynchronous, so one that still runs gets ``patience`` seconds to finish.
    """
    deadline = time.monotonic() + patience
    while time.monotonic() < deadline and any(count(k) > _reported_leaks[k] for k in LIVE_OBJECTS):
        time.sleep(0.005)
    problems = take_violations()
    for kind in LIVE_OBJECTS:
        live = count(kind)
        if live > _reported_leaks[kind]:
            problems.append(f"leaked {live - _reported_leaks[kind]} {kind}")
        _reported_leaks[kind] = live
    assert not problems, "\n".join(problems)


def take_violations():
    return functions().double_take_violations().decode().splitlines()


def count(name):
    """How often a function was called, or how many of a kind of `LIVE_OBJECTS` exist."""
    return functions().double_count(name.encode())


@contextlib.contextmanager
def settings(**values):
    """Changes the imaginary machine.

    devices: the number of GPUs, by default 8. lwork: what size queries answer. delay_ms: how
    long a routine takes at least. info and status_with_info: make routines fail numerically.
    unreachable: a GPU that no other can access as a peer. out_of_order: the first and the last
    eigenpair trade places.
    """
    for name, value in values.items():
        functions().double_set(name.encode(), value)
    try:
        yield
    finally:
        for name in values:
            functions().double_unset(name.encode())


def corrupting(what):
    """Makes a routine return success with finite wrong numbers.

    All of Syevd's "values", or the first column of any other result, grow by 1%. JAX's calls are
    asynchronous, so wait for their results within the context.
    """
    if what not in CORRUPTIBLE:
        raise ValueError(f"what must be one of {CORRUPTIBLE}, got {what!r}")
    return settings(**{f"corrupt_{what}": 1})


@contextlib.contextmanager
def fault(function, status, after=0, device=ANY_DEVICE, times=1):
    """Makes ``function`` return ``status`` on ``device``, ``times`` times after ``after`` calls.

    The function "scratch" is XLA's allocator of workspace.
    """
    functions().double_add_fault(function.encode(), after, status, device, times)
    try:
        yield
    finally:
        unused = functions().double_remove_fault(function.encode())
    assert not unused, f"{function} was not called {after + times} times"


def calls_made_by(action):
    """How often ``action()`` makes the product call each (function, device)."""
    with settings(record=1):
        action()
    calls = map(str.split, functions().double_take_calls().decode().splitlines())
    return collections.Counter((function, int(device)) for function, device in calls)


@functools.cache
def cuda_handler_targets():
    """Registers the product's CUDA handlers for CPU devices, and maps their names to targets."""
    targets = {}
    for slot, (name, handlers) in enumerate(extension().mg.handlers().items()):
        wrapper = functions().double_wrap_cuda_handler(slot, capsule_address(handlers["CUDA"]))
        targets[name] = f"double_as_gpu_{name}"
        jax.ffi.register_ffi_target(targets[name], jax.ffi.pycapsule(wrapper), platform="cpu")
    return targets
