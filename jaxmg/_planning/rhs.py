"""Checks the right-hand sides of a solve, and decides how the devices share them."""

import itertools

from jax.sharding import PartitionSpec as P

from jaxmg._core.arguments import Matrix, require_broadcast
from jaxmg._core.collectives import Axes
from jaxmg._planning.arg_spec import MOST_NARROW, ArgSpec
from jaxmg._planning.memo import by_signature
from jaxmg._planning.plan import Plan
from jaxmg._planning.resolve import matrix_entries, own_spec


@by_signature
def right_hand_side_view(plan: Plan, b: Matrix, batch: tuple[int, ...]) -> ArgSpec:
    """The view of ``b`` and of the solution, for matrices with the leading axes ``batch``."""
    placement, size = plan.placement, plan.layout.size
    shape = b.shape[-2:]
    rows, columns = axes_of(plan, b, size)
    if columns and b.ndim == 1:
        raise ValueError(
            f"in_specs splits the columns of b with {placement.b_spec}, but b has shape {b.shape}."
        )
    if placement.manual:
        shape = tuple(n * placement.count(e) for n, e in zip(shape, (rows, columns), strict=False))
    if shape[:1] != (size,):
        blocks = ", or be this device's block of that," if placement.manual else ","
        raise ValueError(
            f"b must have shape ({size},) or ({size}, K){blocks} got {b.shape}. A batch of "
            f"vectors has shape (..., {size}, 1)."
        )
    require_broadcast(batch, b.shape[:-2])

    split = bool(plan.axes) and _is_wide(shape)
    if placement.manual:  # nothing can reshard it there
        split = split and {rows, columns} == {plan.axes, ()}
    spec = P(*(rows or None, columns or None)[: len(shape)])
    return ArgSpec(shape, spec, transposed=not (split and rows), split=split, linear=True)


def _is_wide(shape: tuple[int, ...]) -> bool:
    return len(shape) > 1 and shape[-1] > MOST_NARROW


def axes_of(plan: Plan, b: Matrix, height: int) -> list[Axes]:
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
