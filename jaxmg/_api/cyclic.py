"""The block-cyclic layout, for users who want to see or keep a matrix in it."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxmg._core.arguments import Matrix, require_array, require_integer, require_square
from jaxmg._core.slicing import pad_to
from jaxmg._kernels.choice import kernels_for
from jaxmg._launch.call import run
from jaxmg._matrix.layout import Layout
from jaxmg._matrix.placement import AnyMesh
from jaxmg._matrix.redistribute import to_blocks, to_cyclic
from jaxmg._planning.arg_spec import ArgSpec
from jaxmg._planning.plan import Plan
from jaxmg._planning.resolve import Specs, resolve


def block_to_cyclic(
    a: Matrix, T_A: int, mesh: AnyMesh | None = None, in_specs: Specs | None = None
) -> jax.Array:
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
    plan, cyclic = _plan(a, T_A, mesh, in_specs)
    return run(plan, _deal, [(a, plan.matrix)], (cyclic,))[0]


def cyclic_to_block(
    c: Matrix, T_A: int, mesh: AnyMesh | None = None, in_specs: Specs | None = None
) -> jax.Array:
    """The exact inverse of `block_to_cyclic` with the same ``T_A``, ``mesh`` and ``in_specs``."""
    c = require_array("c", c)
    if c.ndim != 2:
        raise ValueError(f"c must be a matrix from block_to_cyclic, got shape {c.shape}.")
    plan, cyclic = _plan(c, T_A, mesh, in_specs)
    if c.shape != cyclic.shape:
        raise ValueError(
            f"c has shape {c.shape}, but block_to_cyclic gives {cyclic.shape} for N = "
            f"{plan.layout.size} and T_A = {T_A} on {plan.layout.parts} devices."
        )
    return run(plan, _collect, [(c, cyclic)], (plan.matrix,))[0]


def _plan(array: Matrix, T_A: int, mesh: Any, in_specs: Any) -> tuple[Plan, ArgSpec]:
    """The plan, and the view of the cyclic matrix."""
    placement = resolve(array, mesh, in_specs)
    if placement.mesh.manual_axes:
        raise ValueError("The cyclic layout is one of whole matrices. Convert outside shard_map.")
    if in_specs is None:  # jit may hide an array's spec, and the layout must not depend on that
        placement = dataclasses.replace(
            placement, row_axes=placement.mesh.axis_names, column_axes=()
        )
    size = min(array.shape)
    layout = Layout(size, min(require_integer("T_A", T_A, 1), max(size, 1)), placement.parts)
    plan = Plan(placement, layout, "xla", np.dtype(array.dtype))
    shape = (layout.capacity * layout.parts, size)
    if plan.matrix.transposed:
        return plan, plan.matrix._replace(shape=shape[::-1])
    return plan, plan.cyclic._replace(shape=shape)


def _deal(plan: Plan, block: jax.Array) -> tuple[jax.Array]:
    layout = plan.layout
    with kernels_for(plan.placement.mesh, plan.dtype, may_use_cuda=False):
        return (to_cyclic(pad_to(block, (layout.capacity, layout.size)), layout, plan.axes),)


def _collect(plan: Plan, tiles: jax.Array) -> tuple[jax.Array]:
    with kernels_for(plan.placement.mesh, plan.dtype, may_use_cuda=False):
        return (to_blocks(tiles, plan.layout, plan.axes)[: plan.layout.block],)
