"""Finds the best tile size by timing."""

import dataclasses
import logging
import math
import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh
from jax.typing import DTypeLike

from jaxmg._api.records import FALLBACKS, ROUTINES
from jaxmg._api.tiles import choose_tile_size
from jaxmg._backends.choice import BACKENDS, require_name
from jaxmg._core.arguments import floating_type, require_integer
from jaxmg._core.integers import ceil_div
from jaxmg._matrix import GridShape
from jaxmg._planning.grid_shape import require_grid
from jaxmg._planning.tile_size import TileSizeWarning
from jaxmg._tools.picks import pick_on
from jaxmg._tools.trial import Trial

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_USUAL_TILES = (32, 64, 128, 256, 512)
_NO_EFFECT = (
    "The tile has no effect here, since the local backend runs. To tune it, use the order and "
    "the devices of a call that is distributed."
)


@dataclasses.dataclass(frozen=True)
class Tuning:
    """What `tune_tile_size` measured.

    Attributes:
        times: The seconds of a warm call, by tile size.
        compile_times: The seconds spent tracing and compiling, by tile size.
        skipped: The tile sizes that ran out of memory.
        title: What was timed.
        tile_matters: False where the local backend runs, which has no tiles. One measurement
            then stands for every tile size.
        slowest: The seconds of the slowest warm call, by tile size. `times` has the fastest.
        default: The tile size of `choose_tile_size`.
    """

    times: dict[int, float]
    compile_times: dict[int, float]
    skipped: tuple[int, ...]
    title: str
    tile_matters: bool = True
    slowest: dict[int, float] = dataclasses.field(default_factory=dict)
    default: int | None = None

    @property
    def best(self) -> int:
        """The fastest tile size. If the tile does not matter, it is merely the largest."""
        return min(self.times, key=lambda tile: (self.times[tile], -tile))

    def plot(self, ax: "Axes | None" = None) -> tuple["Figure", "Axes"]:
        """Draws time against tile size, on ``ax`` or a new figure, and returns figure and axes."""
        import matplotlib.pyplot as plt

        if ax is None:
            ax = plt.subplots(figsize=(6, 4), layout="constrained")[1]
        tiles, best = sorted(self.times), self.best
        fastest = [self.times[tile] for tile in tiles]
        [curve] = ax.plot(tiles, fastest, "o-", color="#0072B2")
        slowest = [self.slowest.get(tile, self.times[tile]) for tile in tiles]
        if self.tile_matters and slowest != fastest:
            ax.fill_between(tiles, fastest, slowest, color="#0072B2", alpha=0.2, label="all calls")
        if self.tile_matters and self.default:
            ax.axvline(self.default, color="0.4", ls="--", label=f"default: T_A = {self.default}")
        if self.tile_matters:
            label = f"best: T_A = {best}"
            ax.plot(best, self.times[best], "*", color="#D55E00", ms=16, label=label)
        else:
            curve.set_label("the tile has no effect on the local backend")
        ax.set(xscale="log", xlabel="Tile size T_A", ylabel="Seconds per warm call")
        ax.set_title(self.title)
        ax.set_ylim(0, 1.15 * max(slowest))
        ax.set_xticks(tiles, map(str, tiles))
        ax.minorticks_off()
        ax.grid(alpha=0.3)
        ax.legend()
        return ax.get_figure(root=True), ax  # type: ignore[return-value]


def tune_tile_size(
    N: int,
    mesh: Mesh,
    routine: str = "syevd",
    dtype: DTypeLike = "float64",
    candidates: Iterable[int] | None = None,
    *,
    backend: str = "auto",
    grid: GridShape | None = None,
    repeats: int = 2,
    progress: bool = True,
) -> Tuning:
    """Times a routine with several tile sizes, on a dense matrix split by rows over ``mesh``.

    Over several processes, all must call it, and all get the same result. Where the local backend
    runs, as on one CPU, it logs a warning that the tile has no effect, and times one call.

    Args:
        N: The order of the matrix.
        mesh: The devices to use.
        routine: As in `choose_tile_size`. A factorisation is timed with one solve. For ``eigsh``
            and ``svds`` it times ``syevd`` and ``gesvd``, since their iterations have no tiles.
        dtype: The type of the matrix. A 64-bit one needs ``jax_enable_x64``, as in the real call.
        candidates: The tile sizes. The default is the powers of two from 32 to 512 that fit a
            shard, and that of `choose_tile_size`. One that runs out of memory is skipped.
        backend, grid: As in `syevd`. To compare grids, tune each.
        repeats: The number of warm calls, of which the fastest counts.
        progress: Whether to show a progress bar.

    Raises:
        MemoryError: if every candidate runs out of memory.
    """
    from tqdm import tqdm

    if not isinstance(mesh, Mesh) or mesh.empty:
        raise TypeError(f"mesh must be a Mesh with devices, as from jax.make_mesh, got {mesh!r}.")
    require_name(backend)
    size, repeats = require_integer("N", N, 1), require_integer("repeats", repeats, 1)
    dtype = jax.dtypes.canonicalize_dtype(floating_type("the matrix", dtype))
    platform = mesh.devices.flat[0].platform
    grid = require_grid(grid, mesh.size, backend)
    chosen = choose_tile_size(
        size, mesh.size, routine, dtype, platform=platform, backend=backend, grid=grid
    )
    if candidates is None:
        candidates = [chosen, *(t for t in _USUAL_TILES if t <= ceil_div(size, mesh.size))]
    tiles = sorted({require_integer("each of candidates", tile, 1) for tile in candidates})
    if not tiles:
        raise ValueError("candidates is empty. Give some tile sizes, or None.")

    routine = FALLBACKS.get(routine, routine)
    title = f"{routine}, N = {size}, {dtype}, {mesh.size} x {platform}"
    title += f", grid {grid[0]} x {grid[1]}" if grid else ""
    trial = Trial(size, mesh, dtype, grid)
    selected = pick_on(mesh, ROUTINES[routine], size, dtype, backend, grid).backend
    tile_matters = BACKENDS[selected].IS_DISTRIBUTED
    speaks = jax.process_index() == 0
    if speaks and not tile_matters:
        logging.getLogger("jaxmg").warning(_NO_EFFECT)
    timed = tiles if tile_matters else tiles[:1]
    bar = tqdm(timed, title, unit="tile size", disable=not (progress and speaks))
    measured = [_measure(trial, routine, tile, backend, repeats) for tile in bar]
    seconds = np.full((len(tiles), 3), measured)
    if mesh.is_multi_process:
        seconds = multihost_utils.broadcast_one_to_all(seconds)
    ran = {t: row for t, row in zip(tiles, seconds.tolist(), strict=True) if math.isfinite(row[0])}
    if not ran:
        raise MemoryError(f"Every tile size ran out of memory for {title}. See estimate_memory.")
    times, compile_times, slowest = ({t: row[k] for t, row in ran.items()} for k in range(3))
    skipped = tuple(tile for tile in tiles if tile not in ran)
    return Tuning(times, compile_times, skipped, title, tile_matters, slowest, chosen)


def _measure(trial: Trial, routine: str, tile: int, backend: str, repeats: int) -> list[float]:
    """Seconds of the fastest call, of compiling and of the slowest call; Inf if memory ran out."""
    try:
        with warnings.catch_warnings(action="ignore", category=TileSizeWarning):
            compile_seconds, outcome = trial.run(routine, tile, backend, repeats)
    except jax.errors.JaxRuntimeError as error:
        signs_of_no_memory = "RESOURCE_EXHAUSTED", "ut of memory", "no room"
        if not any(sign in str(error) for sign in signs_of_no_memory):
            raise
        return [math.inf] * 3
    return [outcome.seconds, compile_seconds, outcome.slowest]
