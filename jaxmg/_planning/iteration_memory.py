"""How much memory `eigsh` and `svds` need on each device when they iterate. It is a model."""

import dataclasses
import math

from jaxmg._algorithms.subspace.sizes import Sizes, sizes_for
from jaxmg._backends.choice import BACKENDS
from jaxmg._core.integers import ceil_div
from jaxmg._matrix import Shape
from jaxmg._planning.memory_model import bytes_for_blas
from jaxmg._planning.time_model import Setting

_BLOCKS, _LEFT_BLOCKS = 6, 6  # of which a device has its share; the latter are of the longer side
_BLOCKS_BESIDE_DENSE = 2  # the results of an iteration that has stalled
_STRIPS = 3  # of whole vectors
_SQUARES = 5  # of the order of the block, with the workspace of their decompositions
_TERMS_OF_A_SUM = 1024  # an inner product of blocks keeps a square for each so many entries
_SCALED_PIECES = 1 / 16  # of a shard, for a matrix near the ends of the range
_GRADIENT_SHARDS, _GRADIENT_BLOCKS = 2, 2


@dataclasses.dataclass(frozen=True)
class Iteration:
    """On a matrix that is split by rows."""

    setting: Setting
    shape: Shape
    devices: int
    parts: int  # that share the work
    sizes: Sizes

    @classmethod
    def of(
        cls, setting: Setting, shape: Shape, devices: int, wanted: int, fallback: bool
    ) -> "Iteration | None":
        """None if the dense routine answers at once."""
        parts = devices if BACKENDS[setting.backend].IS_DISTRIBUTED else 1
        sizes = sizes_for(min(shape), wanted, parts, fallback)
        return sizes and cls(setting, shape, devices, parts, sizes)

    def bytes_needed(self, of_fallback: int, gradient: bool) -> int:
        """With the input and results. ``of_fallback`` is what a dense routine needs, if any."""
        itemsize, setting = self.setting.dtype.itemsize, self.setting
        iterating = self._inputs + self._workspace
        beside_dense = _BLOCKS_BESIDE_DENSE * self._block(max(self.shape))
        if gradient:
            iterating += _GRADIENT_SHARDS * self._shard
            iterating += _GRADIENT_BLOCKS * self._block(max(self.shape))
            # XLA's GPU compiler may keep the dense routine's work out of the gradient's memory.
            beside_dense += self._shard * (setting.platform != "cpu")
        own = itemsize * iterating + bytes_for_blas(setting.platform)
        return math.ceil(max(own, of_fallback + itemsize * beside_dense))

    @property
    def _shard(self) -> int:
        return ceil_div(self.shape[0], self.parts) * self.shape[1]

    @property
    def _inputs(self) -> int:
        """The matrix is copied to gather it, to clear its padding, or perhaps if it is wide."""
        rows, columns = self.shape
        is_copied = self.parts < self.devices or rows % self.parts > 0 or rows < columns
        return ceil_div(rows, self.devices) * columns + self._shard * is_copied

    @property
    def _workspace(self) -> float:
        short, long = sorted(self.shape)
        blocks = _BLOCKS * self._block(short)
        blocks += _LEFT_BLOCKS * self._block(long) * self.setting.routine.is_svd
        strip = self.sizes.strip
        squares = _SQUARES + ceil_div(long, self.parts * _TERMS_OF_A_SUM)
        whole = _STRIPS * strip * self.shape[1] + squares * self.sizes.block**2
        return blocks + whole + _SCALED_PIECES * self._shard

    def _block(self, length: int) -> int:
        return self.sizes.block * ceil_div(length, self.parts)
