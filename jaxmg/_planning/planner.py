"""From the user's arguments to a plan: the placement, the grid, the tile and the backend."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec as P

from jaxmg._backends.choice import BACKENDS, Problem, require_name, select
from jaxmg._core.arguments import require_integer, working_type
from jaxmg._core.types import Matrix, PaddedMatrix
from jaxmg._matrix import AnyMesh, Distribution, Grid, GridShape, Layout, Placement, Shape
from jaxmg._matrix.placement import entry_axes
from jaxmg._planning.cost_model import Routine
from jaxmg._planning.grid_shape import best_distribution, require_grid, setting_of
from jaxmg._planning.memo import by_signature
from jaxmg._planning.memory_model import bytes_for_local
from jaxmg._planning.plan import Plan
from jaxmg._planning.resolve import Specs, order_of, resolve
from jaxmg._planning.tile_size import best_tile, warn_if_slow
from jaxmg._planning.time_model import Setting

MOST_NEARLY_SQUARE = 4  # the longest side over the shortest
_TILE_OF_QR_ON_ONE_CPU = 128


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
    """For a matrix of any shape that the routine takes."""
    _refuse_array_as_tile(routine, T_A)
    dtype = working_type(**{routine.matrix_name: a}, **({} if b is None else {"b": b}))
    if not routine.is_square and a.ndim < 2:
        raise ValueError(f"a must be a matrix, of shape (..., M, N), got {a.shape}.")
    placement = resolve(a, mesh, in_specs, routine.is_square, b)
    if routine.is_square:
        order_of(a, placement, routine.matrix_name)
    shape = whole_shape(a, placement, placement.spec)
    plan = plan_on(placement, routine, shape, dtype, T_A, backend, grid, _count_of_vectors(b))
    plan = dataclasses.replace(
        plan,
        has_default_spec=in_specs is None and not plan.axes,
        keeps_padding=isinstance(a, PaddedMatrix),
    )
    if not routine.is_square:
        return plan
    setting = setting_of(routine, dtype, placement.platform, plan.backend_name, placement.parts)
    warn_if_slow(plan.layout, plan.grid_rows, setting)
    matrices = (a, b) if routine.factorisation == "syevd" and b is not None else (a,)
    is_promoted = np.finfo(dtype).bits == 64 and any(map(_has_few_bits, matrices))
    return dataclasses.replace(plan, is_promoted=is_promoted)


def plan_on(
    placement: Placement,
    routine: Routine,
    shape: Shape,
    dtype: np.dtype,
    T_A: int | None,
    backend: str,
    grid: GridShape | None,
    vectors: int = 1,
) -> Plan:
    """For a matrix of this shape, with so many right-hand sides."""
    require_name(backend)
    tile = None if T_A is None else require_integer("T_A", T_A, 1)
    parts, grid = placement.parts, require_grid(grid, placement.parts, backend)
    setting = setting_of(routine, dtype, placement.platform, backend, parts)
    if tile is None and not routine.is_square:
        is_one_cpu = not placement.axes and placement.platform == "cpu"
        tile = _TILE_OF_QR_ON_ONE_CPU if is_one_cpu else _tile_of_qr(shape, parts, setting)
    problem = problem_of(setting, shape if min(shape) else (0, 0), parts, tile, grid, vectors)
    backend = select(backend, problem, placement).backend

    if min(shape) == 0 or not BACKENDS[backend].IS_DISTRIBUTED:
        size = _shared_side(shape, routine) if min(shape) else 0
        has_panels = not routine.is_square and placement.platform == "cpu"
        tile = min(_TILE_OF_QR_ON_ONE_CPU if has_panels else size, *shape)
        layout = Layout.fitted(size, tile, 1)
        return Plan(placement, shape, layout, "local", dtype, needs_kernels=routine.needs_kernels)
    grid = grid or placement.own_grid
    if BACKENDS[backend].TAKES_ANY_GRID:
        storage = choose_storage(shape, parts, tile, grid, setting)
        layout, grid_rows = storage.flat, storage.grid.rows
    else:
        layout, grid_rows = problem.layout, 1
    of_factor = grid_rows, parts // grid_rows
    of_products = grid or (of_factor[::-1] if _stores_adjoint(shape, routine) else of_factor)
    of_products = (parts, 1) if min(of_products) == 1 else of_products
    return Plan(placement, shape, layout, backend, dtype, grid_rows, of_products)


def choose_storage(
    shape: Shape, parts: int, tile: int | None, grid: GridShape | None, setting: Setting
) -> Distribution:
    """That of the factor, without axes. It chooses whichever of the tile and grid is None."""
    if setting.routine.is_square:
        return best_distribution(shape[0], parts, tile, grid, setting)
    (short, long), shared = sorted(shape), _shared_side(shape, setting.routine)
    tile = tile or _tile_of_qr(shape, parts, setting)
    if grid is not None:
        rows = grid[1] if _stores_adjoint(shape, setting.routine) else grid[0]
    elif long > MOST_NEARLY_SQUARE * short:
        rows = 1
    else:
        rows = best_distribution(long, parts, tile, None, setting).grid.rows
    tile = Layout.fitted(shared, min(tile, short), parts).tile
    stored = sum(shape) - shared, shared
    return Distribution.of(stored, (tile, tile), Grid((), rows, parts // rows))


def _stores_adjoint(shape: Shape, routine: Routine) -> bool:
    """QR does. If it factors the transpose of a wide matrix, that undoes the swap of the sides."""
    return not routine.is_square and not (routine.transposes_wide and shape[0] < shape[1])


def _shared_side(shape: Shape, routine: Routine) -> int:
    """The number of columns of what is stored."""
    return shape[0] if _stores_adjoint(shape, routine) else shape[1]


def _tile_of_qr(shape: Shape, parts: int, setting: Setting) -> int:
    shared = _shared_side(shape, setting.routine)
    return best_tile(shared, parts, 1, setting._replace(backend="xla"), min(shape))


def problem_of(
    setting: Setting,
    shape: Shape,
    parts: int,
    tile: int | None = None,
    grid: GridShape | None = None,
    count: int = 1,
) -> Problem:
    """Describes a call with ``count`` right-hand sides to the rule that picks its backend."""
    routine, dtype, (short, long) = setting.routine, setting.dtype, sorted(shape)
    in_library = setting._replace(backend="cusolvermg")
    layout = best_distribution(long, parts, tile, (1, parts), in_library).flat
    needed = bytes_for_local(setting._replace(platform="gpu"), long, short, count)
    return Problem(routine.factorisation, routine.is_svd, layout, short, dtype, grid, needed)


def whole_shape(a: Matrix, placement: Placement, spec: P) -> Shape:
    """Of the last two axes. Inside ``shard_map``, ``a`` is a block that ``spec`` has cut out."""
    rows, columns = (placement.count(entry_axes(e)) if placement.manual else 1 for e in spec)
    return a.shape[-2] * rows, a.shape[-1] * columns


def _has_few_bits(matrix: Matrix) -> bool:
    return jnp.issubdtype(matrix.dtype, jnp.inexact) and jnp.finfo(matrix.dtype).bits < 64


def _count_of_vectors(b: Matrix | None) -> int:
    """An export may leave it open."""
    count = b.shape[-1] if b is not None and b.ndim >= 2 else 1
    return count if isinstance(count, int) else 1


def _refuse_array_as_tile(routine: Routine, T_A: object) -> None:
    shape = getattr(T_A, "shape", ())
    if not shape:
        return
    place = routine.tile_place or ("third" if routine.takes_b else "second")
    raise TypeError(
        f"The {place} argument is the tile size T_A, which must be an integer or None, but got an "
        f"array of shape {shape}. {routine.if_given_b}".rstrip()
    )
