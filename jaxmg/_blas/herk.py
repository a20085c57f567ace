"""Updates of low rank to the lower triangle of a Hermitian matrix."""

from jax import Array

from jaxmg._core.collectives import position
from jaxmg._core.slicing import indices, window
from jaxmg._kernels.products import update_staircase
from jaxmg._kernels.window import Staircase, Window
from jaxmg._matrix import DistMatrix
from jaxmg._matrix.panels import across_columns


def herk(
    a: DistMatrix,
    part: Window,
    left: Window,
    right: Window,
    *,
    width: int,
    sign: int,
    both_triangles: bool = False,
) -> DistMatrix:
    """A <- A + sign left right^H, in a ``part`` of A.

    What lies above the diagonal is scratch, unless ``both_triangles`` is true.
    The factors have ``width`` columns at most. Each device has the same rows of them as of A.
    """
    picks = a.own_columns
    lower = Staircase(part, 0 * picks if both_triangles else a.rows.before(picks))
    if a.grid.rows > 1:
        right, picks = _for_own_columns(right, width, a, part), indices(len(picks))
    left = left[part.top : part.bottom, :]
    return a.of(update_staircase(lower, left, right, picks, width=width, sign=sign))


def _for_own_columns(panel: Window, width: int, a: DistMatrix, part: Window) -> Window:
    """Row j of the panel, for each column j that this device has of ``part``."""
    panel = panel.clipped()
    columns = window(panel.array, (panel.left, 0), (width, panel.array.shape[1]))

    def fetch(first: Array, count: int) -> Array:
        wanted = a.columns.to_global(position(a.grid.own_row), first + indices(count))
        return a.rows.fetch(columns, wanted).T

    return Window(across_columns(fetch, part, width).T)[:, : panel.cols]
