"""Finds out what a CUDA handler queues, by calling it behind the test double with no data."""

import ctypes
import functools
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

from hlo.parse import Array, Instruction
from jaxmg._kernels.cuda import readiness

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from cuda_double import double

_XLA_TYPES = {"pred": 1, "s32": 4, "f64": 12, "c128": 18}  # as in XLA's c_api.h
_DEVICE = 1000  # one that nothing else uses, since the handlers remember a device's size


class Extent(NamedTuple):
    """A matrix that a call reads or writes. A launch also has a "grid", with a row for a block."""

    name: str
    rows: int
    columns: int
    entry_bytes: int

    @property
    def size(self) -> int:
        return self.rows * self.columns

    @property
    def bytes(self) -> int:
        return self.size * self.entry_bytes


class Call(NamedTuple):
    """Of a library or of the driver, or the launch of one of our kernels, or a "wait"."""

    name: str
    extents: tuple[Extent, ...]

    def extent(self, name: str) -> Extent:
        return next(extent for extent in self.extents if extent.name == name)


class _Array(ctypes.Structure):
    _fields_ = (
        ("type", ctypes.c_int64),
        ("rank", ctypes.c_int64),
        ("dims", ctypes.POINTER(ctypes.c_int64)),
        ("data", ctypes.c_void_p),
    )


class _Option(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("value", ctypes.c_int32))


class Handler:
    """One call of a handler in a program, which may run with many descriptors."""

    def __init__(self, instruction: Instruction, multiprocessors: int) -> None:
        _prepare_double()
        self._machine = {"devices": _DEVICE + 1, "multiprocessors": multiprocessors}
        self._function = double.wrapped_handlers()[instruction.attribute("custom_call_target")]
        operands = [operand.arrays[0] for operand in instruction.operands]
        arrays = [*operands, *instruction.arrays]

        # Only int32 arrays are read. Each other one needs just an address of its own.
        self._memory = [np.zeros(x.size if x.type == "s32" else 1, np.int32) for x in arrays]
        for result, operand in re.findall(r"\{(\d*)\}: \((\d+), \{\}\)", instruction.attributes):
            self._memory[len(operands) + int(result or 0)] = self._memory[int(operand)]
        self._arrays = (_Array * len(arrays))(*map(_described, arrays, self._memory))
        options = sorted(re.findall(r"(\w+) = (-?\d+) : i32", instruction.attributes))
        self._options = (_Option * len(options))(*((n.encode(), int(v)) for n, v in options))
        self._counts = len(operands), len(instruction.arrays), len(options)

    def calls(self, descriptor: np.ndarray) -> list[Call]:
        """The descriptor is the last operand. It is empty if the handler has none."""
        if descriptor.size:
            self._memory[self._counts[0] - 1][:] = descriptor
        with double.settings(dry=1, **self._machine):
            log = double.functions().double_replay(
                self._function, _DEVICE, self._arrays, self._options, *self._counts
            )
        double.assert_clean()
        return [_parsed(line) for line in log.decode().splitlines() if line]


@functools.cache
def _prepare_double() -> None:
    double.wrapped_handlers()
    double.functions().double_replay.restype = ctypes.c_char_p
    # The double's images do not belong in the user's cache.
    with tempfile.TemporaryDirectory() as own, mock.patch.dict(os.environ, JAXMG_CACHE_DIR=own):
        for dtype in (np.float64, np.complex128):
            readiness._install(np.dtype(dtype))


def _described(array: Array, memory: np.ndarray) -> _Array:
    dims = (ctypes.c_int64 * len(array.dims))(*array.dims)
    return _Array(_XLA_TYPES[array.type], len(dims), dims, memory.ctypes.data)


@functools.lru_cache(maxsize=4096)
def _parsed(line: str) -> Call:
    name, *parts = line.split(";")
    extents = {part: _extent(*part.split(",")) for part in set(parts)}  # a batch repeats them
    return Call(name, tuple(map(extents.__getitem__, parts)))


def _extent(name: str, *numbers: str) -> Extent:
    return Extent(name, *map(int, numbers))
