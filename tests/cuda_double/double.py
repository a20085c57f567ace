"""Builds, installs and controls the test double of the CUDA driver, cuBLAS, cuSOLVER and NVRTC.

The double is not a GPU: it checks calls against NVIDIA's documented contract, computes with LAPACK,
and runs the source of our own kernels in an emulator. Its source is in native/.

JAX's calls are asynchronous, so wait for their results within any context of this module.
"""

import collections
import contextlib
import ctypes
import functools
from pathlib import Path

import jax
from scipy.linalg import cython_blas, cython_lapack

from cuda_double.building import XLA_CLIENT, capsule_address, shared_library

NATIVE = Path(__file__).with_name("native")
CSRC = Path(__file__).parents[2] / "csrc"
# The kernels have pragmas for NVRTC, and write the complex number x + 0i as T{x}.
DEVICE_CODE_FLAGS = ("-Wno-unknown-pragmas", "-Wno-missing-field-initializers")
ANY_DEVICE = -1
ROUTINES = {
    "gemm": cython_blas,
    "trsm": cython_blas,
    "potrf": cython_lapack,
    "getrf": cython_lapack,
}
KERNELS = (
    *("FactorPanel", "ChaseBulges", "ApplyGroups", "SwapRows", "SecularRoots"),
    *("GatherRows", "CopyStaircase", "ScaleColumns", "FindBadPivot", "FindZeroPivot"),
    *("CoupleBundles", "ApplyBundles", "MirrorLower", "CopyThree", "SumParts"),
    *("MoveUpper", "SolveTriangle"),
)
CORRUPTIBLE = (*KERNELS, *ROUTINES)
SETTINGS = (
    *("devices", "architecture", "multiprocessors", "blocks_per_multiprocessor"),
    *("seed", "eager_loading", "never_ready", "stalled_block", "dry", "record"),
    "one_accumulator",
    *(f"corrupt_{name}" for name in CORRUPTIBLE),
)
TOTALS = (
    *("handlers", "waits", "live programs"),
    *(f"{name} flops" for name in ROUTINES),
)

_settings = {}


def device_sources():
    """The files that NVRTC compiles, by their paths under csrc/."""
    shared_with_host = (CSRC / "core/matrix.h", CSRC / "kernels/secular_search.h")
    files = (*(CSRC / "cuda/device").iterdir(), *shared_with_host)
    return {file.relative_to(CSRC).as_posix(): file for file in files}


@functools.cache
def build():
    """The path of the double's shared library, compiled unless these sources already are."""
    emulation = [NATIVE / "emulator.cc", NATIVE / "kernels.cc"]
    libraries = sorted(set(NATIVE.glob("*.cc")) - set(emulation))
    hidden = "-fvisibility=hidden"
    units = [
        (libraries, ("-Og", hidden)),
        (emulation, ("-O2", hidden, *DEVICE_CODE_FLAGS, f"-I{CSRC}")),
    ]
    inputs = [*NATIVE.iterdir(), XLA_CLIENT, *device_sources().values()]
    return shared_library("cuda", units, inputs)


@functools.cache
def functions():
    """The double's C functions."""
    double = ctypes.CDLL(build())
    double.double_set.argtypes = (ctypes.c_char_p, ctypes.c_int64)
    integers = (ctypes.c_int64, ctypes.c_int, ctypes.c_int, ctypes.c_int64)
    double.double_add_fault.argtypes = (ctypes.c_char_p, *integers)
    double.double_remove_fault.restype = ctypes.c_bool
    double.double_count.restype = ctypes.c_int64
    double.double_take_calls.restype = ctypes.c_char_p
    double.double_take_violations.restype = ctypes.c_char_p
    double.double_wrap_cuda_handler.argtypes = (ctypes.c_size_t, ctypes.c_void_p)
    double.double_wrap_cuda_handler.restype = ctypes.CFUNCTYPE(None)
    for routine, module in ROUTINES.items():
        for name in (kind + routine for kind in "sdcz"):
            double.double_set(name.encode(), capsule_address(module.__pyx_capi__[name]))
    for name, file in device_sources().items():
        double.double_add_source(name.encode(), file.read_bytes())
    return double


@functools.cache
def wrapped_handlers():
    """The CUDA handlers by target, as handlers for CPUs that run them on the double."""
    from jaxmg._kernels.cuda import library

    path = str(functions()._name)
    library.load(library.Paths(driver=path, blas=path, solver=path, compiler=path))
    return {
        target: functions().double_wrap_cuda_handler(slot, capsule_address(capsule))
        for slot, (target, capsule) in enumerate(library.handlers().items())
    }


@functools.cache
def install():
    """Makes jaxmg use the double, and CPU devices run its CUDA handlers, from now on."""
    for target, wrapper in wrapped_handlers().items():
        jax.ffi.register_ffi_target(target, jax.ffi.pycapsule(wrapper), platform="cpu")


def take_violations():
    return functions().double_take_violations().decode().splitlines()


def assert_clean():
    """Fails if the contract was violated since the last check."""
    violations = collections.Counter(take_violations())
    assert not violations, "\n".join(f"{text} ({times} x)" for text, times in violations.items())


def count(name, device=ANY_DEVICE):
    """The calls of a function or of "scratch", the launches of a kernel, or one of `TOTALS`.

    "waits" are those for a stream that completed. A complex multiplication and addition are 8
    flops.
    """
    if name not in TOTALS:
        _check_is_callable(name)
    return functions().double_count(name.encode(), device)


@contextlib.contextmanager
def settings(**values):
    """Changes the imaginary machine.

    devices: 8 by default. architecture: 90, as in sm_90. multiprocessors: 3.
    blocks_per_multiprocessor: 1. seed: of the emulator's order of blocks, warps and lanes.
    one_accumulator: a gemm adds its terms one by one, which is slow and rounds worst.
    eager_loading: what the driver says of its modules, which are lazy by default.
    never_ready: no query finds an event ready. stalled_block: the index of a block that, in a
    cooperative launch, starts only when the others have finished. dry: routines and kernels are
    checked and counted but not run, and only int32 buffers are copied. Other results are then zero,
    or unchanged if they alias an operand.
    """
    if unknown := set(values) - set(SETTINGS):
        raise ValueError(f"the double has no settings {sorted(unknown)}")
    previous = {name: _settings.get(name) for name in values}
    _apply(values)
    try:
        yield
    finally:
        _apply(previous)


def corrupting(name):
    """Makes the main result of a kernel or routine 1% too large, or a search's info 1."""
    return settings(**{f"corrupt_{name}": 1})


@contextlib.contextmanager
def fault(function, status, after=0, device=ANY_DEVICE, times=1):
    """Makes ``function`` return ``status`` on ``device``, ``times`` times after ``after`` calls.

    The function "scratch" is XLA's allocator, and the name of a kernel stands for its launches.
    """
    _check_is_callable(function)
    functions().double_add_fault(function.encode(), after, status, device, times)
    try:
        yield
    finally:
        unused = functions().double_remove_fault(function.encode())
    assert not unused, f"{function} was not called {after + times} times"


def calls_made_by(action):
    """The pairs (function, device) that ``action()`` makes the product call, in order.

    The name of a kernel follows its launch. The device is -1 where no context is current.
    """
    functions().double_take_calls()
    with settings(record=1):
        action()
    calls = map(str.split, functions().double_take_calls().decode().splitlines())
    return [(function, int(device)) for function, device in calls]


def _apply(values):
    _settings.update(values)
    for name, value in values.items():
        if value is None:
            functions().double_unset(name.encode())
        else:
            functions().double_set(name.encode(), value)


def _check_is_callable(name):
    if name not in ("scratch", *KERNELS) and not hasattr(functions(), name):
        raise ValueError(f"the double has nothing called {name!r}")
