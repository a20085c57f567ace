"""Plans a call on a matrix of any shape, and decides how the devices share its vectors."""

from jax.sharding import PartitionSpec as P

from jaxmg._core.arguments import Matrix, require_broadcast, working_type
from jaxmg._drivers.rectangular import RectangularPlan
from jaxmg._matrix.distribution import Distribution
from jaxmg._matrix.grid import Grid, GridShape
from jaxmg._matrix.layout import Layout
from jaxmg._matrix.placement import AnyMesh
from jaxmg._planning.arg_spec import ArgSpec
from jaxmg._planning.cost_model import Routine
from jaxmg._planning.grid_shape import setting_of
from jaxmg._planning.memo import by_signature
from jaxmg._planning.planner import plan_on, refuse_array_as_tile
from jaxmg._planning.resolve import Specs, resolve
from jaxmg._planning.rhs import axes_of
from jaxmg._planning.tile_size import best_tile
from jaxmg._planning.time_model import Setting

MOST_NEARLY_SQUARE = 4  # the longest side over the shortest
_TILE_ON_ONE_CPU = 128


@by_signature
def plan_rectangle(
    routine: Routine,
    may_flip: bool,
    a: Matrix,
    b: Matrix | None,
    T_A: int | None,
    mesh: AnyMesh | None,
    in_specs: Specs | None,
    backend: str,
    grid: GridShape | None,
) -> RectangularPlan:
    """With ``may_flip``, a wide matrix is worked on as its transpose."""
    refuse_array_as_tile(routine, T_A)
    dtype = working_type(a=a, **({} if b is None else {"b": b}))
    if a.ndim < 2:
        raise ValueError(f"a must be a matrix, of shape (..., M, N), got {a.shape}.")
    placement = resolve(a, mesh, in_specs, is_square=False, b=b)
    splits = (placement.row_axes, placement.column_axes) if placement.manual else ((), ())
    rows, columns = (n * placement.count(x) for n, x in zip(a.shape[-2:], splits, strict=True))
    is_flipped = may_flip and rows < columns
    shape = height, _ = (columns, rows) if is_flipped else (rows, columns)

    (short, long), parts = sorted(shape), placement.parts
    if T_A is None:
        setting = setting_of(routine, dtype, placement.platform, "xla", parts)
        T_A = best_tile(height, parts, 1, setting, short)
    plan = plan_on(placement, routine, shape, dtype, T_A, backend, grid, in_specs is None, b)

    # The algorithms store the adjoint, so their grid is the user's with its sides swapped.
    grid_rows = plan.grid_rows
    if (grid or placement.own_grid) and not is_flipped:
        grid_rows = plan.layout.parts // grid_rows
    elif not (grid or placement.own_grid) and long > MOST_NEARLY_SQUARE * short:
        grid_rows = 1
    tile = plan.layout.tile if plan.axes or placement.platform != "cpu" else _TILE_ON_ONE_CPU
    layout = Layout.fitted(height if short else 0, min(tile, short), plan.layout.parts)
    how = plan.backend, dtype, plan.has_default_spec, grid_rows
    return RectangularPlan(placement, layout, *how, shape=shape, is_flipped=is_flipped)


def rectangular_distribution(
    shape: tuple[int, int], parts: int, tile: int | None, grid: GridShape | None, setting: Setting
) -> Distribution:
    """For the helpers: that which a call on a matrix of this shape has, within a host."""
    if setting.backend == "cusolvermg":
        raise ValueError(f"cuSolverMg has no {setting.routine.name}. Use backend='xla'.")
    (short, long), rows = sorted(shape), grid[shape[0] >= shape[1]] if grid else 1
    tile = tile or best_tile(long, parts, 1, setting._replace(backend="xla"), short)
    tile = Layout.fitted(long, min(tile, short), parts).tile
    return Distribution.of((short, long), (tile, tile), Grid((), rows, parts // rows))


@by_signature
def views_of_vectors(
    plan: RectangularPlan, b: Matrix, given: int, found: int, batch: tuple[int, ...]
) -> tuple[ArgSpec, ArgSpec]:
    """Those of a matrix ``b`` that must have ``given`` rows, and of a result with ``found`` rows.

    The result is sharded like ``b``. If that shows no spec, a long or a wide one is split by rows.
    """
    placement, by_rows = plan.placement, P(plan.placement.axes or None, None)
    rows, columns = axes_of(plan, b, given)
    spec = P(rows or None, columns or None)
    height, count = b.shape[-2:]
    if placement.manual:
        height, count = height * placement.count(rows), count * placement.count(columns)
        if rows + columns not in ((), placement.axes) or (rows and columns):
            raise ValueError(f"Inside shard_map, b must be whole or split over {placement.axes}.")
    if height != given:
        blocks = ", or be this device's block of that," if placement.manual else ","
        raise ValueError(
            f"b must have shape ({given},) or ({given}, K){blocks} got {b.shape}. A batch of "
            f"vectors has shape (..., {given}, 1)."
        )
    require_broadcast(batch, b.shape[:-2])
    if placement.manual or placement.b_spec is not None or rows or columns:
        of_b, of_x = spec, spec
    else:
        is_large = found > given and bool(plan.axes)
        of_b, of_x = by_rows, by_rows if is_large else spec
    return plan.view((given, count), of_b)._replace(linear=True), plan.view((found, count), of_x)
