"""The block-cyclic layout, for users who want to see or keep a matrix in it."""

import dataclasses
from collections.abc import Callable

import numpy as np
from jax import Array
from jax.sharding import PartitionSpec as P

from jaxmg._core.arguments import require_array, require_integer, require_square
from jaxmg._core.slicing import pad_to
from jaxmg._core.types import Matrix
from jaxmg._kernels.choice import kernels_for
from jaxmg._launch.call import run
from jaxmg._matrix import AnyMesh, DistMatrix, Distribution, Layout
from jaxmg._matrix.dealing import to_blocks, to_cyclic
from jaxmg._planning import ArgSpec, Plan, Specs
from jaxmg._planning.resolve import resolve


def block_to_cyclic(
    a: Matrix, T_A: int, mesh: AnyMesh | None = None, in_specs: Specs | None = None
) -> Array:
    """Deals out the rows of a square matrix to the devices, in tiles of ``T_A``.

    Counting from 0, tile t becomes tile ``t // ndev`` of device ``t % ndev``. Every device's shard
    is filled with rows of zeros to the same whole number of tiles. The matrix is never gathered.

    Args:
        a: A matrix of shape (N, N), of any type.
        T_A: The tile size; one above N counts as N.
        mesh: As in `syevd`.
        in_specs: The axes to deal over. The default is rows over every axis of the mesh. With a
            spec such as ``P(None, "x")``, columns take the place of rows.

    Returns:
        An array of shape (ndev * rows per device, N), sharded by rows.
    """
    a = require_square("a", a)
    plan, in_blocks, cyclic = _plan(a, T_A, mesh, in_specs)
    return run(plan, _convert, [(a, in_blocks)], cyclic, move=to_cyclic, target=cyclic.distribution)


def cyclic_to_block(
    c: Matrix, T_A: int, mesh: AnyMesh | None = None, in_specs: Specs | None = None
) -> Array:
    """The exact inverse of `block_to_cyclic` with the same ``T_A``, ``mesh`` and ``in_specs``."""
    c = require_array("c", c)
    if c.ndim != 2:
        raise ValueError(f"c must be a matrix from block_to_cyclic, got shape {c.shape}.")
    plan, in_blocks, cyclic = _plan(c, T_A, mesh, in_specs)
    if c.shape != cyclic.shape:
        raise ValueError(
            f"c has shape {c.shape}, but block_to_cyclic gives {cyclic.shape} for N = "
            f"{plan.layout.size} and T_A = {T_A} on {plan.layout.parts} devices."
        )
    target = in_blocks.distribution
    return run(plan, _convert, [(c, cyclic)], in_blocks, move=to_blocks, target=target)


def _plan(array: Matrix, T_A: int, mesh: object, in_specs: object) -> tuple[Plan, ArgSpec, ArgSpec]:
    """The plan, and the specs of the matrix in blocks and in tiles."""
    placement = resolve(array, mesh, in_specs)
    if placement.mesh.manual_axes:
        raise ValueError("The cyclic layout is one of whole matrices. Convert outside shard_map.")
    if in_specs is None:  # jit may hide an array's spec, and the layout must not depend on that
        every_axis = placement.mesh.axis_names
        placement = dataclasses.replace(placement, row_axes=every_axis, column_axes=())
    size, axes = min(array.shape), placement.axes or None
    layout = Layout(size, min(require_integer("T_A", T_A, 1), max(size, 1)), placement.parts)
    plan = Plan(placement, (size, size), layout, "xla", np.dtype(array.dtype), 1, (layout.parts, 1))
    padded, is_by_columns = layout.capacity * layout.parts, axes and not placement.row_axes
    shape = (size, padded) if is_by_columns else (padded, size)
    spec = P(None, axes) if is_by_columns else P(axes, None)
    in_blocks = plan.input_spec._replace(distribution=plan.blocks(plan.shape, spec))
    return plan, in_blocks, plan.matrix_spec(shape, spec)


def _convert(plan: Plan, a: DistMatrix, move: Callable, target: Distribution) -> DistMatrix:
    """Moves whole rows, or whole columns if the user splits those."""
    is_by_columns = plan.axes and not plan.placement.row_axes
    lines = target.in_columns if is_by_columns else target
    shape = plan.layout.capacity, plan.layout.size
    local = pad_to(a.local.T if is_by_columns else a.local, shape)
    with kernels_for(plan.placement.mesh, plan.dtype, may_use_cuda=False):
        return DistMatrix(move(local, plan.layout, plan.axes)[: lines.local_shape[0]], lines)
