"""Index arithmetic of the block and the block-cyclic layout."""

import dataclasses

from jaxmg._core.integers import Index, ceil_div, divide, round_up
from jaxmg._core.slicing import Offset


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

    def owner(self, index: Index) -> Index:
        """The part that holds a global index in the cyclic layout."""
        return divide(divide(index, self.tile)[0], self.parts)[1]

    def to_local(self, index: Index) -> Index:
        """Where its owner keeps a global index."""
        rounds, rest = divide(index, self.tile * self.parts)
        return rounds * self.tile + divide(rest, self.tile)[1]

    def to_global(self, part: Offset, local: Index) -> Index:
        """The global index that ``part`` keeps at ``local``."""
        tiles, rest = divide(local, self.tile)
        return (tiles * self.parts + part) * self.tile + rest

    def count_below(self, part: Offset, index: Index) -> Index:
        """How many of the global indices below ``index`` belong to ``part``."""
        rounds, rest = divide(index, self.tile * self.parts)
        into_last = rest - part * self.tile  # how far it reaches into the part's last tile
        last = (abs(into_last) - abs(into_last - self.tile) + self.tile) >> 1  # clipped to a tile
        return rounds * self.tile + last
