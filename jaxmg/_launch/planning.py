"""From the user's arguments to a plan: the placement, the grid, the tile and the backend."""

from typing import Any

import numpy as np

from jaxmg._backends.choice import BACKENDS, require_name, select
from jaxmg._core.arguments import Matrix, require_integer, working_type
from jaxmg._launch.grid_shape import best_distribution, require_grid, setting_of
from jaxmg._launch.memo import by_signature
from jaxmg._launch.resolve import Specs, order_of, resolve
from jaxmg._launch.tile_size import warn_if_slow
from jaxmg._matrix.grid import GridShape
from jaxmg._matrix.layout import Layout
from jaxmg._matrix.placement import AnyMesh, Placement
from jaxmg._routines.plan import Plan
from jaxmg._routines.record import Routine


@by_signature
def make_plan(
    routine: Routine,
    a: Matrix,
    b: Matrix | None,
    T_A: int | None,
    mesh: AnyMesh | None,
    in_specs: Specs | None,
    backend: str,
    grid: GridShape | None,
) -> Plan:
    """For a square matrix."""
    refuse_array_as_tile(routine, T_A)
    dtype = working_type(**{routine.matrix_name: a}, **({} if b is None else {"b": b}))
    placement = resolve(a, mesh, in_specs, b=b)
    size = order_of(a, placement, routine.matrix_name)
    plan = plan_on(placement, routine, size, dtype, T_A, backend, grid, in_specs is None)
    setting = setting_of(routine, dtype, placement.platform, plan.backend, placement.parts)
    warn_if_slow(plan.layout, plan.grid_rows, setting)
    return plan


def plan_on(
    placement: Placement,
    routine: Routine,
    size: int,
    dtype: np.dtype,
    T_A: int | None,
    backend: str,
    grid: GridShape | None,
    has_default_spec: bool,
) -> Plan:
    """The grid depends on the backend, so the backend is chosen for a grid of one row."""
    require_name(backend)
    tile = None if T_A is None else require_integer("T_A", T_A, 1)
    parts, grid = placement.parts, require_grid(grid, placement.parts, backend)
    setting = setting_of(routine, dtype, placement.platform, backend, parts)
    layout = best_distribution(size, parts, tile, (1, parts), setting).flat
    backend = select(backend, routine.factorisation, placement, layout, dtype, grid)
    if size == 0 or not BACKENDS[backend].IS_DISTRIBUTED:
        return Plan(placement, Layout(size, max(size, 1), 1), "local", dtype, has_default_spec)
    rows = 1
    if BACKENDS[backend].TAKES_ANY_GRID:
        chosen = best_distribution(size, parts, tile, grid or placement.own_grid, setting)
        layout, rows = chosen.flat, chosen.grid.rows
    return Plan(placement, layout, backend, dtype, grid_rows=rows)


def refuse_array_as_tile(routine: Routine, T_A: Any) -> None:
    shape = getattr(T_A, "shape", ())
    if not shape:
        return
    place = routine.tile_place or ("third" if routine.takes_b else "second")
    raise TypeError(
        f"The {place} argument is the tile size T_A, which must be an integer or None, but got an "
        f"array of shape {shape}. {routine.if_given_b}".rstrip()
    )
