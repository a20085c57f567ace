"""Writes a matrix to a target."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax import Array, lax

from jaxmg._core.arguments import is_traced
from jaxmg._core.compiled import kept
from jaxmg._core.types import PaddedMatrix
from jaxmg._launch.storage.pieces import (
    Block,
    Sides,
    block_of,
    chunks_of,
    corner,
    name_of,
    pieces_of,
    sides_of,
)
from jaxmg._launch.storage.steps import in_any_process, in_every_process, on_single_devices
from jaxmg._launch.workarounds.lock import is_tracing
from jaxmg._matrix import Placement


def write(placement: Placement, matrix: PaddedMatrix, target: Any) -> None:
    if is_traced(matrix) or is_tracing():
        raise TypeError("A matrix cannot be written under jit or grad. Return it first.")
    with in_every_process(placement, "checking the target"), on_single_devices():
        _require_target(matrix, target)
        found = _find_number_and_nan(_own_pieces(matrix, target))
    # A failed call fills its result with NaN, or the triangle of a triangular one.
    has_number, has_nan = (in_any_process(placement, flag) for flag in found)
    if has_nan and not has_number:
        raise ValueError(
            "The matrix is the NaN of a failed call, so nothing was written. For the reason, pass "
            "return_status=True to that call, and its status to jaxmg.check."
        )
    # Two processes that rewrite one chunk at once would lose the entries of one of them.
    takes_turns = in_any_process(placement, _shares_chunks(matrix, target))
    devices: Any = matrix.padded.devices()
    processes = sorted({device.process_index for device in devices})
    for writers in [[process] for process in processes] if takes_turns else [processes]:
        with in_every_process(placement, "writing the target"), on_single_devices():
            if jax.process_index() in writers:
                _write_own_blocks(matrix, target)


def _require_target(matrix: PaddedMatrix, target: Any) -> None:
    if isinstance(target, Array) or not all(hasattr(target, x) for x in ("shape", "__setitem__")):
        raise TypeError(
            f"target must have a shape and take assignments to slices, got {type(target).__name__}."
            " Make a file first, as with np.lib.format.open_memmap or h5py's create_dataset."
        )
    if matrix.ndim != 2:
        raise ValueError(f"Only a single matrix can be written, got a batch of {matrix.shape}.")
    if tuple(target.shape) != matrix.shape:
        raise ValueError(f"target must have the shape {matrix.shape}, got {tuple(target.shape)}.")
    dtype = getattr(target, "dtype", None)
    if isinstance(dtype, np.dtype) and not np.can_cast(matrix.dtype, dtype):
        raise TypeError(
            f"target has dtype {dtype}, which cannot hold entries of {matrix.dtype}. To round "
            "them, first convert with ShardedMatrix.from_source(a, dtype=...)."
        )
    driver = getattr(getattr(target, "file", None), "driver", None)
    if driver not in (None, "mpio") and not matrix.padded.is_fully_addressable:
        raise ValueError(
            "Several processes would corrupt an HDF5 file unless it has the driver 'mpio'. Write "
            "to a Zarr array instead, or within one host to a memmap."
        )
    if isinstance(target, np.ndarray) and not target.flags.writeable:
        raise ValueError("target is read-only.")


def _shares_chunks(matrix: PaddedMatrix, target: object) -> bool:
    """Whether the edge of some shard runs through a chunk."""
    shard = matrix.padded.sharding.shard_shape(matrix.padded.shape)
    sides = zip(shard, matrix.shape, chunks_of(target) or (1, 1), strict=True)
    return any(own < whole and own % chunk for own, whole, chunk in sides)


def _own_pieces(matrix: PaddedMatrix, target: object) -> Iterator[tuple[Block, np.ndarray]]:
    """Those of this process's devices, on the host. Of equal blocks, only one device's count."""
    for shard in matrix.padded.addressable_shards:
        block = block_of(shard.index, matrix.shape)
        for piece in pieces_of(target, block) if shard.replica_id == 0 else ():
            yield piece, np.asarray(_extractor(sides_of(piece))(shard.data, corner(piece, block)))


def _find_number_and_nan(pieces: Iterator[tuple[Block, np.ndarray]]) -> tuple[bool, bool]:
    """Whether they have a number other than zero and, before that, a NaN."""
    has_nan = False
    for _, values in pieces:
        if (abs(values) > 0).any():
            return True, has_nan
        has_nan |= bool(np.isnan(values).any())
    return False, has_nan


def _write_own_blocks(matrix: PaddedMatrix, target: Any) -> None:
    for piece, values in _own_pieces(matrix, target):
        try:
            target[piece] = values
        except Exception as error:
            error.add_note(f"jaxmg could not write the slice [{name_of(piece)}].")
            raise
    if hasattr(target, "flush"):
        target.flush()


@kept
def _extractor(sides: Sides) -> Callable[..., Array]:
    return jax.jit(functools.partial(lax.dynamic_slice, slice_sizes=sides))
