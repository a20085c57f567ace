"""Checks the ``grid`` argument, or chooses a grid and its tile from a model."""

import collections
import functools

import jax
import numpy as np

from jaxmg._backends.choice import BACKENDS
from jaxmg._core.arguments import require_integer
from jaxmg._matrix import Distribution, GridShape, Layout
from jaxmg._matrix.grid import grid_shapes
from jaxmg._planning.cost_model import Routine
from jaxmg._planning.tile_size import best_tile
from jaxmg._planning.time_model import Setting, seconds

_USUAL_GPUS_PER_HOST = 8


def require_grid(grid: object, devices: int, backend: str = "auto") -> GridShape | None:
    if grid is None:
        return None
    if not isinstance(grid, tuple | list) or len(grid) != 2:
        raise TypeError(f"grid must be a pair (rows, columns) or None, got {grid!r}.")
    rows, columns = (require_integer("each side of grid", side, 1) for side in grid)
    shapes, reason = grid_shapes(devices), f"the {devices} devices that share the matrix"
    if not takes_any_grid(backend):
        shapes = shapes[:1] if BACKENDS[backend].IS_DISTRIBUTED else [(1, 1)]
        reason = f"backend={backend!r} on {devices} devices"
    if (rows, columns) not in shapes:
        others = "" if takes_any_grid(backend) else " For others, use backend='xla'."
        raise ValueError(
            f"grid={(rows, columns)} cannot be formed by {reason}. These work: "
            f"{', '.join(map(str, shapes))}, or None.{others}"
        )
    return rows, columns


def takes_any_grid(backend: str) -> bool:
    return backend == "auto" or BACKENDS[backend].TAKES_ANY_GRID


def setting_of(
    routine: Routine, dtype: np.dtype, platform: str, backend: str, devices: int
) -> Setting:
    """The hosts are those of the running job. Without one, GPUs are taken to come in eights.

    ``"auto"`` gets the tile and the grid of ``xla``, its first choice of a backend with tiles.
    """
    if jax.distributed.is_initialized():
        hosts = collections.Counter(map(_host, jax.devices()))
        per_host = max(hosts.values())
    else:
        per_host = _USUAL_GPUS_PER_HOST if platform == "gpu" else devices
    return Setting(routine, dtype, platform, "xla" if backend == "auto" else backend, per_host)


def _host(device: jax.Device) -> int:
    """GPUs of several processes can share fast links, and then share a slice. CPUs cannot."""
    if device.platform == "cpu":
        return device.process_index
    return getattr(device, "slice_index", device.process_index)


@functools.lru_cache(maxsize=1024)
def best_distribution(
    size: int, devices: int, tile: int | None, grid: GridShape | None, setting: Setting
) -> Distribution:
    """Chooses whichever of the tile and the grid is None. It has no mesh axes yet.

    Within a host the grid has one row, which has the fewest steps and the measured figures.
    """
    has_choice = devices > setting.per_host and takes_any_grid(setting.backend)
    shapes = [grid] if grid else grid_shapes(devices) if has_choice else [(1, devices)]
    if setting.platform == "gpu" and not grid:
        # A tall grid sends about as much as the wide one, in more messages than the model counts.
        shapes = [(rows, columns) for rows, columns in shapes if rows <= columns]

    def on_grid(rows: int) -> Distribution:
        layout = Layout.fitted(size, tile or best_tile(size, devices, rows, setting), devices)
        return Distribution.square(layout, (), rows)

    return min((on_grid(rows) for rows, _ in shapes), key=lambda each: seconds(each, setting))
