"""A block travels in pieces, so the host holds only one, and the device little but its block."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

Sides = tuple[int, ...]
Block = tuple[slice, ...]  # of the rows and of the columns

_PIECES_OF_A_BLOCK = 64
_FEWEST_ENTRIES, _MOST_ENTRIES = 2**16, 2**23  # of a piece


def block_of(index: Any, sides: Sides) -> tuple[range, ...]:
    """The rows and the columns of a shard that are no padding."""
    return tuple(range(side)[part] for side, part in zip(sides, index, strict=True))


def chunks_of(array: object) -> Sides | None:
    """What HDF5 and Zarr store as a whole. A shard of Zarr is a file of several chunks."""
    chunks = getattr(array, "shards", None) or getattr(array, "chunks", None)
    is_regular = isinstance(chunks, tuple) and all(isinstance(side, int) for side in chunks)
    return chunks if is_regular else None


def pieces_of(array: object, block: tuple[range, ...]) -> Iterator[Block]:
    """Cuts a block so that a piece has long runs of entries that ``array`` stores together."""
    height, width = map(len, block)
    entries = min(max(height * width // _PIECES_OF_A_BLOCK, _FEWEST_ENTRIES), _MOST_ENTRIES)
    is_by_columns = isinstance(array, np.ndarray) and abs(array.strides[0]) < abs(array.strides[1])
    steps = list(chunks_of(array) or (1, 1))
    for axis in (0, 1) if is_by_columns else (1, 0):
        room = max(entries // math.prod(steps), 1)
        steps[axis] = max(min(steps[axis] * room, len(block[axis])), 1)
    cuts = (
        [slice(first, min(first + step, side.stop)) for first in side[::step]]
        for side, step in zip(block, steps, strict=True)
    )
    return itertools.product(*cuts)


def corner(piece: Block, block: tuple[range, ...]) -> tuple[int, ...]:
    """Where a piece starts in its block."""
    return tuple(part.start - side.start for part, side in zip(piece, block, strict=True))


def sides_of(piece: Block) -> Sides:
    return tuple(part.stop - part.start for part in piece)


def name_of(piece: Block) -> str:
    return ", ".join(f"{part.start}:{part.stop}" for part in piece)
