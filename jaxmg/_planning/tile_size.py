"""Chooses a tile size from a model, without running anything, and warns of a slow one."""

import functools
import inspect
import warnings
from pathlib import Path

from jaxmg._backends.choice import BACKENDS
from jaxmg._backends.cusolvermg.limits import TILE_MULTIPLE
from jaxmg._backends.protocol import Library
from jaxmg._core.integers import ceil_div
from jaxmg._matrix import Distribution, Layout
from jaxmg._planning.time_model import Setting, slowdown

# A panel of a tile's columns is replicated, so a larger one costs memory for little speed.
_LARGEST_TILE = 1024
# On GPUs the model asks for large tiles, but two panels should stay within a quarter of a shard.
_FEWEST_TILES, _AFFORDABLE_TILE = 8, 256
_FEWEST_PANELS = 16  # of QR, which holds four at a time
_TOLERATED_SLOWDOWN = 2
_SMALLEST_ORDER_TO_WARN_OF, _LARGEST_TILE_TO_WARN_OF = 1000, 16


class TileSizeWarning(UserWarning):
    """``T_A`` is so small that the call is expected to take at least twice as long as it need."""


@functools.lru_cache(maxsize=1024)
def best_tile(size: int, parts: int, grid_rows: int, setting: Setting, short: int = 0) -> int:
    """``short`` is the other side of a matrix of any shape, of which a panel is a small share."""
    platform, backend = setting.platform, BACKENDS[setting.backend]
    largest = min(_LARGEST_TILE, max(1, ceil_div(size, parts)))
    if short:
        largest = min(largest, ceil_div(short, _FEWEST_PANELS))
    if isinstance(backend, Library):
        if factorisation := setting.routine.factorisation:
            largest = int(min(largest, backend.MAX_TILE[factorisation]))
    elif platform != "cpu":
        largest = min(largest, max(_AFFORDABLE_TILE, ceil_div(size, parts * _FEWEST_TILES)))
    step = TILE_MULTIPLE if platform == "gpu" and largest >= TILE_MULTIPLE else 1
    tiles = range(step, largest + 1, step)
    return min(tiles, key=lambda tile: _slowdown(Layout(size, tile, parts), grid_rows, setting))


@functools.cache  # each case warns once
def warn_if_slow(layout: Layout, grid_rows: int, setting: Setting) -> None:
    size, tile, parts = layout.size, layout.tile, layout.parts
    if size < _SMALLEST_ORDER_TO_WARN_OF or tile > _LARGEST_TILE_TO_WARN_OF:
        return
    best = Layout(size, best_tile(size, parts, grid_rows, setting), parts)
    over_best = _slowdown(layout, grid_rows, setting) / _slowdown(best, grid_rows, setting)
    if tile < best.tile and over_best > _TOLERATED_SLOWDOWN:
        warnings.warn(
            f"T_A={tile} will be slow for N={size} on {parts} devices. Use T_A={best.tile}, or "
            "leave it out.",
            TileSizeWarning,
            stacklevel=_depth_of_users_call(),
        )


def _slowdown(layout: Layout, grid_rows: int, setting: Setting) -> float:
    return slowdown(Distribution.square(layout, (), grid_rows), setting)


def _depth_of_users_call() -> int:
    """The ``stacklevel``, for our caller, of the first frame outside the package."""
    package = Path(__file__).parents[1]
    inside = (package in Path(frame.filename).parents for frame in inspect.stack(0))
    return list(inside).index(False)
