"""Draws the block and the block-cyclic layout. Only a call imports matplotlib."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxmg._api.tiles import calculate_padding
from jaxmg._core.arguments import require_integer
from jaxmg._matrix import Distribution, GridShape, Layout
from jaxmg._planning.grid_shape import require_grid

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.typing import ColorType

# Okabe and Ito's colours stay distinct to colour-blind eyes. More devices get a ramp of lightness.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#F0E442", "#CC79A7", "#56B4E9", "#D55E00")
_PADDING: dict[str, Any] = {"facecolor": "white", "edgecolor": "0.35", "hatch": "////", "lw": 0}
_MOST_LABELS = 45  # across a panel


def plot_block_to_cyclic(
    N: int, T_A: int, ndev: int, *, grid: GridShape | None = None
) -> tuple["Figure", np.ndarray]:
    """Draws which device holds which columns, before and after they are dealt out in tiles.

    Args:
        N: The order of the matrix.
        T_A: The tile size.
        ndev: The number of devices.
        grid: Their rows and columns. The default is one row, where each has whole columns.

    Returns:
        The figure and its two axes: JAX's blocks, each padded to whole tiles, and the cyclic
        layout. Tiles are coloured by device, and padding is hatched.
    """
    import matplotlib.pyplot as plt
    from matplotlib.patches import Patch

    names = {"N": N, "T_A": T_A, "ndev": ndev}
    layout = Layout(*(require_integer(name, value, 1) for name, value in names.items()))
    size, tile, parts, block = layout.size, layout.tile, layout.parts, layout.block
    grid_rows, _ = require_grid(grid, parts) or (1, parts)
    ramp = plt.get_cmap("viridis")(np.linspace(0, 1, parts))
    colours = list(_COLOURS[:parts] if parts <= len(_COLOURS) else ramp)

    figure, axes = plt.subplots(1, 2, figsize=(12, 4.6), layout="constrained")
    device = np.arange(parts)
    widths = np.clip(size - device * block, 0, block)
    _draw(axes[0], layout, device * layout.capacity, widths, colours)
    if grid_rows == 1:
        starts = np.arange(0, size, tile)
        _draw(axes[1], layout, starts, np.minimum(tile, size - starts), colours)
        axes[1].set_title(f"1D block-cyclic (tile size = {tile})")
    else:
        _draw_grid(axes[1], Distribution.square(layout, (), grid_rows), colours)
        axes[1].set_title(
            f"Block-cyclic on a {grid_rows} x {parts // grid_rows} grid (tile size = {tile})"
        )
    padding = calculate_padding(block, tile)
    axes[0].set_title(f"Column-block sharded (shard_size={block}, required padding={padding})")

    handles = [Patch(facecolor=colour, label=f"Device {i}") for i, colour in enumerate(colours)]
    if layout.capacity * parts > size:
        handles.append(Patch(label="Padding", **_PADDING))
    figure.legend(handles=handles, loc="outside lower center", ncols=9, frameon=False)
    return figure, axes


def _draw(
    axes: "Axes", layout: Layout, starts: np.ndarray, widths: np.ndarray, colours: list
) -> None:
    """Run i belongs to device i modulo their number. What no run covers is padding."""
    size, total = layout.size, layout.capacity * layout.parts
    ends = starts + widths
    gaps = [(end, after - end) for end, after in zip(ends, [*starts[1:], total], strict=True)]
    axes.broken_barh([gap for gap in gaps if gap[1] > 0], (0, size), **_PADDING)
    outline = 0.6 if len(starts) < 200 else 0
    for device, colour in enumerate(colours):
        runs = np.stack([starts, widths], 1)[device :: layout.parts]
        axes.broken_barh(runs.tolist(), (0, size), facecolor=colour, edgecolor="white", lw=outline)
        for start, width in runs[runs[:, 1] * _MOST_LABELS >= total * len(str(device))]:
            _label(axes, start + width / 2, size / 2, device, colour)
    axes.set(xlim=(0, total), ylim=(size, 0), xlabel="Columns", ylabel="Rows")
    axes.locator_params(integer=True)


def _draw_grid(axes: "Axes", distribution: Distribution, colours: list) -> None:
    """Padding is hatched, as far as the devices hold any."""
    from matplotlib.colors import to_rgb
    from matplotlib.patches import Rectangle

    rows, columns, flat = distribution.rows, distribution.columns, distribution.flat
    size, tile = flat.size, flat.tile
    width, height = flat.capacity * flat.parts, distribution.packed_shape[1]
    axes.add_patch(Rectangle((0, 0), width, height, zorder=0, **_PADDING))
    starts = np.arange(0, size, tile)
    edges, palette = np.append(starts, size), np.array([to_rgb(colour) for colour in colours])
    owners = rows.owner(starts)[:, None] * columns.parts + columns.owner(starts)
    outline = 0.6 if len(starts) < 100 else 0
    axes.pcolormesh(edges, edges, palette[owners], edgecolors="white", linewidth=outline)
    if len(starts) * len(str(flat.parts)) <= _MOST_LABELS // 2:
        for i, j in np.ndindex(size // tile, size // tile):
            device = int(owners[i, j])
            _label(axes, (j + 0.5) * tile, (i + 0.5) * tile, device, colours[device])
    axes.set(xlim=(0, width), ylim=(height, 0), xlabel="Columns", ylabel="Rows")
    axes.locator_params(integer=True)


def _label(axes: "Axes", x: float, y: float, device: int, colour: "ColorType") -> None:
    from matplotlib.colors import to_rgb

    ink = "black" if np.dot(to_rgb(colour), (0.3, 0.6, 0.1)) > 0.5 else "white"
    axes.text(x, y, str(device), color=ink, ha="center", va="center")
