"""Reads and writes each device's block of a matrix, through slices of the user's object.

A block travels in pieces, so that the host holds only one of those, and the device little more than
its block.
"""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding
from jax.typing import DTypeLike

from jaxmg._core.arguments import SUPPORTED_TYPES, floating_type, is_traced, refuse_mask
from jaxmg._core.compiled import kept
from jaxmg._core.types import PaddedMatrix
from jaxmg._launch import agreement
from jaxmg._launch.workarounds.lock import is_tracing
from jaxmg._matrix import Placement
from jaxmg._planning.meshes import outside_context_mesh

Sides = tuple[int, ...]
Block = tuple[slice, ...]  # of the rows and of the columns

_PIECES_OF_A_BLOCK = 64
_FEWEST_ENTRIES, _MOST_ENTRIES = 2**16, 2**23  # of a piece


def read(placement: Placement, source: Any, dtype: DTypeLike | None) -> tuple[Array, Sides]:
    """The padded array, and the true shape."""
    if is_tracing() or not isinstance(placement.mesh, Mesh):
        raise TypeError("A source cannot be read under jit or grad. Pass the ShardedMatrix in.")
    with _in_every_process(placement, "checking the source"):
        sides = require_sides(source)
        source = source.tocsr() if scipy.sparse.issparse(source) else source
        held = type_for(_type_of_slices(source), dtype)
    if agreement.differ(placement, [*sides, held.num]):
        raise ValueError(f"The processes gave different shapes or types: {sides} and {held} here.")

    sharding = NamedSharding(placement.mesh, placement.spec)
    shape = placement.padded(placement.spec, sides)
    sharers: dict[tuple[range, ...], list[jax.Device]] = {}
    for device, index in sharding.addressable_devices_indices_map(shape).items():
        sharers.setdefault(_ranges(index, sides), []).append(device)
    shards: list[Array] = []
    with _in_every_process(placement, "reading the source"), _on_single_devices():
        for block, (device, *others) in sharers.items():
            shard = _read_block(source, block, sharding.shard_shape(shape), held, device)
            shards += [shard, *(jax.device_put(shard, other) for other in others)]
    return jax.make_array_from_single_device_arrays(shape, sharding, shards, dtype=held), sides


def write(placement: Placement, matrix: PaddedMatrix, target: Any) -> None:
    if is_traced(matrix) or is_tracing():
        raise TypeError("A matrix cannot be written under jit or grad. Return it first.")
    with _in_every_process(placement, "checking the target"), _on_single_devices():
        _require_target(matrix, target)
        found = _find_number_and_nan(_own_pieces(matrix, target))
    # A failed call fills its result with NaN, or the triangle of a triangular one.
    has_number, has_nan = (_in_any_process(placement, flag) for flag in found)
    if has_nan and not has_number:
        raise ValueError(
            "The matrix is the NaN of a failed call, so nothing was written. For the reason, pass "
            "return_status=True to that call, and its status to jaxmg.check."
        )
    # Two processes that rewrite one chunk at once would lose the entries of one of them.
    takes_turns = _in_any_process(placement, _shares_chunks(matrix, target))
    devices: Any = matrix.padded.devices()
    processes = sorted({device.process_index for device in devices})
    for writers in [[process] for process in processes] if takes_turns else [processes]:
        with _in_every_process(placement, "writing the target"), _on_single_devices():
            if jax.process_index() in writers:
                _write_own_blocks(matrix, target)


def require_sides(source: object) -> Sides:
    shape = getattr(source, "shape", None)
    if shape is None:
        raise TypeError(
            f"source must have a shape and allow slices, got {type(source).__name__}. Open a file "
            "first, as with np.load(path, mmap_mode='r') or h5py.File(path)[name]."
        )
    if len(shape) != 2:
        raise ValueError(f"source must be a matrix, of shape (M, N), got {tuple(shape)}.")
    return tuple(map(int, shape))


def type_for(given: np.dtype, dtype: DTypeLike | None) -> np.dtype:
    """The type in which a source is held."""
    if not (jnp.issubdtype(given, jnp.number) or given.kind == "b"):
        raise TypeError(f"source must hold numbers, got dtype {given}.")
    if dtype is None and jnp.issubdtype(given, jnp.inexact) and given.name not in SUPPORTED_TYPES:
        raise TypeError(f"source has dtype {given}. Convert it with dtype='float32' or another.")
    held = floating_type("the matrix", given if dtype is None else dtype)
    if given.kind == "c" and held.kind != "c":
        raise TypeError(f"source is {given}, and dtype={held} would drop its imaginary parts.")
    return jax.dtypes.canonicalize_dtype(held)


def _in_any_process(placement: Placement, holds: bool) -> bool:
    return agreement.differ(placement, [holds]) or holds


@contextlib.contextmanager
def _in_every_process(placement: Placement, step: str) -> Iterator[None]:
    """Waits for all processes to end a step. If it raises in one, it does so in all."""
    try:
        yield
    except Exception:
        agreement.differ(placement, [True])
        raise
    if agreement.differ(placement, [False]):
        raise RuntimeError(f"Another process failed while {step}. Its error says why.")


@contextlib.contextmanager
def _on_single_devices() -> Iterator[None]:
    with outside_context_mesh(), jax.transfer_guard("allow"):
        yield


def _ranges(index: Any, sides: Sides) -> tuple[range, ...]:
    """The rows and the columns of a shard that are no padding."""
    return tuple(range(side)[part] for side, part in zip(sides, index, strict=True))


def _chunks(array: object) -> Sides | None:
    """What HDF5 and Zarr store as a whole. A shard of Zarr is a file of several chunks."""
    chunks = getattr(array, "shards", None) or getattr(array, "chunks", None)
    is_regular = isinstance(chunks, tuple) and all(isinstance(side, int) for side in chunks)
    return chunks if is_regular else None


def _pieces(array: object, block: tuple[range, ...]) -> Iterator[Block]:
    """Cuts a block so that a piece has long runs of entries that ``array`` stores together."""
    height, width = map(len, block)
    entries = min(max(height * width // _PIECES_OF_A_BLOCK, _FEWEST_ENTRIES), _MOST_ENTRIES)
    is_by_columns = isinstance(array, np.ndarray) and abs(array.strides[0]) < abs(array.strides[1])
    steps = list(_chunks(array) or (1, 1))
    for axis in (0, 1) if is_by_columns else (1, 0):
        room = max(entries // math.prod(steps), 1)
        steps[axis] = max(min(steps[axis] * room, len(block[axis])), 1)
    cuts = (
        [slice(first, min(first + step, side.stop)) for first in side[::step]]
        for side, step in zip(block, steps, strict=True)
    )
    return itertools.product(*cuts)


def _corner(piece: Block, block: tuple[range, ...]) -> tuple[int, ...]:
    """Where a piece starts in its block."""
    return tuple(part.start - side.start for part, side in zip(piece, block, strict=True))


def _sides_of(piece: Block) -> Sides:
    return tuple(part.stop - part.start for part in piece)


def _name_of(piece: Block) -> str:
    return ", ".join(f"{part.start}:{part.stop}" for part in piece)


# Reading.


def _type_of_slices(source: Any) -> np.dtype:
    try:
        return _read_piece(source, (slice(0, 0), slice(0, 0))).dtype
    except (TypeError, LookupError) as error:
        raise TypeError(
            f"source must allow slices such as [0:2, 0:3]; of a DataFrame, pass .to_numpy(). This "
            f"{type(source).__name__} gave: {error}"
        ) from error


def _read_piece(source: Any, piece: Block) -> np.ndarray:
    try:
        found = source[piece]
    except Exception as error:
        error.add_note(f"jaxmg could not read the slice [{_name_of(piece)}] of the source.")
        raise
    refuse_mask("source", found)
    values = found.toarray() if scipy.sparse.issparse(found) else np.asarray(found)
    if values.shape != _sides_of(piece):
        raise ValueError(f"The slice [{_name_of(piece)}] of the source has shape {values.shape}.")
    return values


def _read_block(
    source: Any, block: tuple[range, ...], shape: Sides, dtype: np.dtype, device: jax.Device
) -> Array:
    shard = _filler(shape)(jax.device_put(np.zeros((), dtype), device))
    for piece in _pieces(source, block):
        values = _read_piece(source, piece).astype(dtype, "C", "same_kind", copy=False)
        # Waiting keeps pieces from piling up in a queue.
        shard = _inserter(shape, dtype)(shard, values, _corner(piece, block)).block_until_ready()
    return shard


@kept
def _filler(shape: Sides) -> Callable[[Array], Array]:
    return jax.jit(functools.partial(lax.broadcast, sizes=shape))


@kept
def _inserter(*_: object) -> Callable[..., Array]:
    return jax.jit(functools.partial(lax.dynamic_update_slice), donate_argnums=0)


# Writing.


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
    sides = zip(shard, matrix.shape, _chunks(target) or (1, 1), strict=True)
    return any(own < whole and own % chunk for own, whole, chunk in sides)


def _own_pieces(matrix: PaddedMatrix, target: object) -> Iterator[tuple[Block, np.ndarray]]:
    """Those of this process's devices, on the host. Of equal blocks, only one device's count."""
    for shard in matrix.padded.addressable_shards:
        block = _ranges(shard.index, matrix.shape)
        for piece in _pieces(target, block) if shard.replica_id == 0 else ():
            yield piece, np.asarray(_extractor(_sides_of(piece))(shard.data, _corner(piece, block)))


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
            error.add_note(f"jaxmg could not write the slice [{_name_of(piece)}].")
            raise
    if hasattr(target, "flush"):
        target.flush()


@kept
def _extractor(sides: Sides) -> Callable[..., Array]:
    return jax.jit(functools.partial(lax.dynamic_slice, slice_sizes=sides))
