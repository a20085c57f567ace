"""The arguments of kernels: parts of one device's arrays, whose bounds may be traced."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxmg._core.slicing import Offset, indices, window, with_window
from jaxmg._kernels.forms import row_major

_NO_END = 2**31 - 1


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Window:
    """Some rows and columns of a matrix, whose ``array`` holds a column to a row.

    Write ``Window(array)[top:bottom, left:right]``. The bounds are clipped to the matrix, so a
    window may be empty; no bound counts from the end. The other methods are for the lax forms,
    which get their windows `clipped`.
    """

    array: Array
    top: Offset = 0
    bottom: Offset = _NO_END
    left: Offset = 0
    right: Offset = _NO_END

    def __getitem__(self, key: tuple[slice, slice]) -> "Window":
        """Replaces the bounds that are given."""
        rows, cols = key
        given = {"top": rows.start, "bottom": rows.stop, "left": cols.start, "right": cols.stop}
        return dataclasses.replace(self, **{k: v for k, v in given.items() if v is not None})

    def clipped(self) -> "Window":
        cols, rows = self.array.shape
        top, left = _clip(self.top, 0, rows), _clip(self.left, 0, cols)
        return self[top : _clip(self.bottom, top, rows), left : _clip(self.right, left, cols)]

    @property
    def rows(self) -> Offset:
        return self.bottom - self.top

    @property
    def cols(self) -> Offset:
        return self.right - self.left

    def of(self, array: Array) -> "Window":
        """The same part of another array."""
        return dataclasses.replace(self, array=array)

    def read(self, row: Offset, col: Offset, height: int, width: int) -> Array:
        """A block from the window's ``row`` and ``col`` on, with zeros beyond the window."""
        spans = self._spans(row, col, height, width)
        block = self._around(spans)
        for axis, span in enumerate(spans):
            if span.fits:
                continue
            wanted = span.first + indices(span.count)
            found = jnp.where(wanted < span.end, wanted - span.corner, span.length)
            block = block.take(found, axis, mode="fill", fill_value=0)
        return block

    def write(self, row: Offset, col: Offset, block: Array, add: bool = False) -> Array:
        """The array with as much of ``block`` put in, or added, as lies within the window."""
        spans = self._spans(row, col, *block.shape[::-1])
        inside = []
        for axis, span in enumerate(spans):
            index = span.corner + indices(span.length)
            block = block if span.fits else block.take(index - span.first, axis, mode="clip")
            inside.append((span.first <= index) & (index < span.end))
        old = self._around(spans)
        new = jnp.where(inside[0][:, None] & inside[1], old + block if add else block, old)
        return with_window(self.array, tuple(span.corner for span in spans), row_major(new))

    def _spans(self, row: Offset, col: Offset, height: int, width: int) -> tuple["_Span", "_Span"]:
        cols, rows = self.array.shape
        across = _Span(self.left + col, width, self.right, cols)
        return across, _Span(self.top + row, height, self.bottom, rows)

    def _around(self, spans: tuple["_Span", "_Span"]) -> Array:
        corner, shape = zip(*((span.corner, span.length) for span in spans), strict=True)
        return window(self.array, corner, shape)


class _Span(NamedTuple):
    """A block along one axis. A slice must lie within the array, so it may have to begin early."""

    first: Offset
    count: int  # type: ignore[assignment]
    end: Offset  # of the window
    size: int  # of the array

    @property
    def fits(self) -> bool:
        """Whether it is known while tracing that the block lies within the window."""
        first, end = self.first, self.end
        return isinstance(first, int) and isinstance(end, int) and first + self.count <= end

    @property
    def length(self) -> int:
        return min(self.count, self.size)

    @property
    def corner(self) -> Offset:
        return _clip(self.first, 0, self.size - self.length)


class Staircase(NamedTuple):
    """The entries of a window from row ``tops[j]`` down, for each column j of the whole array.

    The tops do not decrease. A device's part of a triangle has this shape, on any grid.
    """

    window: Window
    tops: Array


def is_occupied(a: Window) -> Array:
    return jnp.logical_and(a.rows > 0, a.cols > 0)


def _clip(value: Offset, low: Offset, high: int) -> Offset:
    if isinstance(value, int) and isinstance(low, int):
        return max(low, min(value, high))
    return jnp.clip(jnp.int32(value), low, high)
