"""Checks the right-hand sides of a solve, and decides how the devices share them."""

import itertools

import numpy as np
from jax.sharding import PartitionSpec as P

from jaxmg._core.arguments import require_broadcast
from jaxmg._core.collectives import Axes
from jaxmg._core.types import Matrix
from jaxmg._matrix import Distribution
from jaxmg._planning.arg_spec import MOST_NARROW, ArgSpec
from jaxmg._planning.memo import by_signature
from jaxmg._planning.plan import Plan
from jaxmg._planning.planner import whole_shape
from jaxmg._planning.resolve import matrix_entries, own_spec


@by_signature
def rhs_spec(plan: Plan, b: Matrix, batch: tuple[int, ...], dtype: np.dtype) -> ArgSpec:
    """That of ``b`` and of the solution, for square matrices with the leading axes ``batch``."""
    placement, size = plan.placement, plan.layout.size
    rows, columns = _axes_of(plan, b, size)
    if columns and b.ndim == 1:
        raise ValueError(
            f"in_specs splits the columns of b with {placement.b_spec}, but b has shape {b.shape}."
        )
    shape, spec = b.shape[-2:], P(rows or None, columns or None)
    if placement.manual:
        shape = tuple(n * placement.count(e) for n, e in zip(shape, (rows, columns), strict=False))
    _require_height(plan, b, shape[:1], size, batch)

    is_split = bool(plan.axes) and _is_wide(shape)
    if placement.manual:  # nothing can reshard it there
        is_split = is_split and {rows, columns} == {plan.axes, ()}
    as_matrix = size, shape[1] if len(shape) > 1 else 1
    if is_split:  # the solves want whole columns, so that is the default
        distribution = plan.blocks(as_matrix, spec if rows else P(None, plan.axes))
    else:
        distribution = Distribution.blocks(as_matrix, plan.grid.alone)
    return ArgSpec(shape, P(*spec[: len(shape)]), distribution, dtype, is_split, linear=True)


@by_signature
def rectangular_rhs_specs(
    plan: Plan, b: Matrix, given: int, found: int, batch: tuple[int, ...], dtype: np.dtype
) -> tuple[ArgSpec, ArgSpec]:
    """Those of a matrix ``b`` that must have ``given`` rows, and of a result with ``found`` rows.

    The result is sharded like ``b``. If that shows no spec, a long or a wide one is split by rows.
    """
    placement, by_rows = plan.placement, P(plan.placement.axes or None, None)
    rows, columns = _axes_of(plan, b, given)
    spec = P(rows or None, columns or None)
    if placement.manual and (rows + columns not in ((), placement.axes) or (rows and columns)):
        raise ValueError(f"Inside shard_map, b must be whole or split over {placement.axes}.")
    height, count = whole_shape(b, placement, spec)
    _require_height(plan, b, (height,), given, batch)
    if placement.manual or placement.b_spec is not None or rows or columns:
        of_b, of_x = spec, spec
    else:
        is_large = found > given and bool(plan.axes)
        of_b, of_x = by_rows, by_rows if is_large else spec
    spec_of_b = plan.matrix_spec((given, count), of_b)._replace(dtype=dtype, linear=True)
    return spec_of_b, plan.matrix_spec((found, count), of_x)


def _require_height(
    plan: Plan, b: Matrix, height: tuple[int, ...], wanted: int, batch: tuple[int, ...]
) -> None:
    if height != (wanted,):
        blocks = ", or be this device's block of that," if plan.placement.manual else ","
        raise ValueError(
            f"b must have shape ({wanted},) or ({wanted}, K){blocks} got {b.shape}. A batch of "
            f"vectors has shape (..., {wanted}, 1)."
        )
    require_broadcast(batch, b.shape[:-2])


def _is_wide(shape: tuple[int, ...]) -> bool:
    return len(shape) > 1 and shape[-1] > MOST_NARROW


def _axes_of(plan: Plan, b: Matrix, height: int) -> list[Axes]:
    """The mesh axes that split the rows and the columns of ``b``, whose whole has that height."""
    placement, spec = plan.placement, plan.placement.b_spec
    if spec is None and placement.manual:
        spec = P() if b.shape[-2:][:1] == (height,) else P(placement.axes)
    elif spec is None:
        spec = own_spec(b, placement.mesh) or P(placement.axes if _is_wide(b.shape) else ())
    # An axis that splits the batch, or that the user's shard_map has taken, is not ours to use.
    others = set(placement.free_axes if placement.manual else placement.mesh.manual_axes)
    others.update(itertools.chain(*placement.batch_axes))
    return [tuple(x for x in axes if x not in others) for axes in matrix_entries(spec)[-2:]]
