"""Index arithmetic of the block and the block-cyclic layout."""

import dataclasses
import operator
from typing import Any, TypeVar

Index = TypeVar("Index", bound=Any)  # an int, or a NumPy or JAX integer array


def ceil_div(count: Index, step: int) -> Index:
    return -(-count // step)


def round_up(count: int, step: int) -> int:
    return ceil_div(count, step) * step


def require_integer(name: str, value: Any, minimum: int) -> int:
    """``value`` as a Python int, or an error that names the argument."""
    expected = f"{name} must be an integer of at least {minimum}, got {value!r}"
    try:
        integer = operator.index(value)
    except TypeError:
        raise TypeError(f"{expected}. Under jit it must be static.") from None
    if isinstance(value, bool):
        raise TypeError(f"{expected}.")
    if integer < minimum:
        raise ValueError(f"{expected}.")
    return integer


def calculate_padding(shard_size: int, T_A: int) -> int:
    """The number of rows that a shard of ``shard_size`` rows lacks to hold whole tiles.

    The routines pad by themselves; this tells how much memory a tile size wastes.
    """
    return -require_integer("shard_size", shard_size, 0) % require_integer("T_A", T_A, 1)


@dataclasses.dataclass(frozen=True)
class Layout:
    """One matrix axis of ``size`` indices, shared among ``parts`` devices.

    In the *block* layout, which is JAX's, part p holds the ``block`` indices from
    ``p * block``. In the *cyclic* layout, tile t of ``tile`` indices is local tile
    ``t // parts`` of part ``t % parts``. In both, indices from ``size`` up are padding.
    """

    size: int
    tile: int
    parts: int

    @classmethod
    def fitted(cls, size: int, tile: int, parts: int) -> "Layout":
        """Caps the tile at one block: a larger one would gather the matrix on a few devices."""
        return cls(size, max(1, min(tile, ceil_div(size, parts))), parts)

    @property
    def block(self) -> int:
        """Indices per part in the block layout."""
        return ceil_div(self.size, self.parts)

    @property
    def capacity(self) -> int:
        """Indices per part in the cyclic layout: whole tiles, equally many on every part."""
        return round_up(self.block, self.tile)

    @property
    def blocks(self) -> "Layout":
        """The block layout, as the cyclic one with a single tile to each part."""
        return Layout(self.size, max(self.block, 1), self.parts)

    def owner(self, index: Index) -> Index:
        """The part that holds a global index in the cyclic layout."""
        return index // self.tile % self.parts

    def to_local(self, index: Index) -> Index:
        """Where its owner keeps a global index."""
        return index // (self.tile * self.parts) * self.tile + index % self.tile

    def to_global(self, part: Any, local: Index) -> Index:
        """The global index that ``part`` keeps at ``local``."""
        return (local // self.tile * self.parts + part) * self.tile + local % self.tile

    def count_below(self, part: Any, index: Index) -> Index:
        """How many of the global indices below ``index`` belong to ``part``."""
        tiles = index // self.tile
        whole = ceil_div(tiles - part, self.parts) * self.tile
        return whole + (tiles % self.parts == part) * (index % self.tile)
