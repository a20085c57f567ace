"""Describes a call to the rule that picks its backend."""

from jaxmg._backends.choice import Problem
from jaxmg._matrix.grid import GridShape
from jaxmg._planning.grid_shape import best_distribution
from jaxmg._planning.memory_model import bytes_for_local
from jaxmg._planning.time_model import Setting


def problem_of(
    setting: Setting,
    shape: tuple[int, int],
    parts: int,
    tile: int | None = None,
    grid: GridShape | None = None,
    count: int = 1,
) -> Problem:
    """For a matrix of this shape on ``parts`` devices, with ``count`` right-hand sides."""
    routine, (short, long) = setting.routine, sorted(shape)
    in_library = setting._replace(backend="cusolvermg")
    layout = best_distribution(long, parts, tile, (1, parts), in_library).flat
    needed = bytes_for_local(setting._replace(platform="gpu"), long, short, count)
    return Problem(
        routine.factorisation, routine.is_svd, layout, short, setting.dtype, grid, needed
    )
