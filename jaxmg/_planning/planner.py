"""From the user's arguments to a plan: the placement, the grid, the tile and the backend."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxmg._backends.choice import BACKENDS, require_name, select
from jaxmg._core.arguments import Matrix, require_integer, working_type
from jaxmg._matrix.grid import GridShape
from jaxmg._matrix.layout import Layout
from jaxmg._matrix.placement import AnyMesh, Placement
from jaxmg._planning.cost_model import Routine
from jaxmg._planning.grid_shape import best_distribution, require_grid, setting_of
from jaxmg._planning.memo import by_signature
from jaxmg._planning.plan import Plan
from jaxmg._planning.problem import problem_of
from jaxmg._planning.resolve import Specs, order_of, resolve
from jaxmg._planning.tile_size import warn_if_slow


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
    plan = plan_on(placement, routine, (size, size), dtype, T_A, backend, grid, in_specs is None, b)
    setting = setting_of(routine, dtype, placement.platform, plan.backend, placement.parts)
    warn_if_slow(plan.layout, plan.grid_rows, setting)
    matrices = (a, b) if routine.name == "sygvd" and b is not None else (a,)
    is_promoted = np.finfo(dtype).bits == 64 and any(map(_is_narrow, matrices))
    return dataclasses.replace(plan, is_promoted=is_promoted)


def _is_narrow(matrix: Matrix) -> bool:
    return jnp.issubdtype(matrix.dtype, jnp.inexact) and jnp.finfo(matrix.dtype).bits < 64


def plan_on(
    placement: Placement,
    routine: Routine,
    shape: tuple[int, int],
    dtype: np.dtype,
    T_A: int | None,
    backend: str,
    grid: GridShape | None,
    has_default_spec: bool,
    b: Matrix | None = None,
) -> Plan:
    """Its layout is that of the longer side, and has the size 0 if the matrix has no entry."""
    require_name(backend)
    tile = None if T_A is None else require_integer("T_A", T_A, 1)
    parts, grid = placement.parts, require_grid(grid, placement.parts, backend)
    setting = setting_of(routine, dtype, placement.platform, backend, parts)
    shape = shape if min(shape) else (0, 0)
    problem = problem_of(setting, shape, parts, tile, grid, _count_of_vectors(b))
    backend, size = select(backend, problem, placement).backend, max(shape)
    if size == 0 or not BACKENDS[backend].IS_DISTRIBUTED:
        return Plan(placement, Layout(size, max(size, 1), 1), "local", dtype, has_default_spec)
    if not BACKENDS[backend].TAKES_ANY_GRID:
        return Plan(placement, problem.layout, backend, dtype)
    chosen = best_distribution(size, parts, tile, grid or placement.own_grid, setting)
    return Plan(placement, chosen.flat, backend, dtype, grid_rows=chosen.grid.rows)


def _count_of_vectors(b: Matrix | None) -> int:
    """An export may leave it open."""
    count = b.shape[-1] if b is not None and b.ndim >= 2 else 1
    return count if isinstance(count, int) else 1


def refuse_array_as_tile(routine: Routine, T_A: Any) -> None:
    shape = getattr(T_A, "shape", ())
    if not shape:
        return
    place = routine.tile_place or ("third" if routine.takes_b else "second")
    raise TypeError(
        f"The {place} argument is the tile size T_A, which must be an integer or None, but got an "
        f"array of shape {shape}. {routine.if_given_b}".rstrip()
    )
