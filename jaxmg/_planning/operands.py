"""Checks the operands of a call that has several matrices of different shapes, and plans it."""

import dataclasses
import itertools
import math

from jax.sharding import PartitionSpec as P

from jaxmg._blas.gemm import panel_width
from jaxmg._core.arguments import require_broadcast, working_type
from jaxmg._core.types import Matrix
from jaxmg._matrix import AnyMesh, GridShape, Placement
from jaxmg._planning.arg_spec import ArgSpec
from jaxmg._planning.cost_model import Routine
from jaxmg._planning.grid_shape import require_grid
from jaxmg._planning.memo import by_signature
from jaxmg._planning.meshes import mesh_of
from jaxmg._planning.plan import Plan
from jaxmg._planning.planner import MOST_NEARLY_SQUARE, plan_on, whole_shape
from jaxmg._planning.resolve import Specs, matrix_entries, own_spec, resolve, resolve_mesh

_ONLY_BLOCKS = " Here b counts as a block. If it is whole, use jax.numpy.matmul."


@by_signature
def plan_product(
    routine: Routine,
    a: Matrix,
    b: Matrix,
    trans: tuple[str, str],
    T_A: int | None,
    mesh: AnyMesh | None,
    in_specs: Specs | None,
    backend: str,
    grid: GridShape | None,
) -> tuple[Plan, ArgSpec, ArgSpec, ArgSpec]:
    """Also the specs of ``a``, of ``b`` and of their product."""
    dtype, placement = working_type(a=a, b=b), _placement(a, b, mesh, in_specs)
    spec_of_b = P(*placement.spec[::-1]) if _is_split_crosswise(b, placement) else placement.spec
    of_a, of_b = whole_shape(a, placement, placement.spec), whole_shape(b, placement, spec_of_b)
    rows, terms = of_a if trans[0] == "N" else of_a[::-1]
    other_terms, columns = of_b if trans[1] == "N" else of_b[::-1]
    if terms != other_terms:
        raise ValueError(
            f"op(a) has shape {rows, terms}, so op(b) must have {terms} rows, but it has shape "
            f"{other_terms, columns}. trans_a is {trans[0]!r} and trans_b is {trans[1]!r}."
            + (_ONLY_BLOCKS if placement.manual else "")
        )
    require_broadcast(a.shape[:-2], b.shape[:-2])
    if placement.manual and placement.even(placement.spec, (rows, columns)) != placement.spec:
        raise ValueError(
            f"The product has shape {rows, columns}, which {placement.spec} cannot split into "
            f"{placement.parts} equal blocks. Pad it, or multiply outside shard_map."
        )

    # The models are for square matrices, so they get the longest side.
    shortest, _, longest = sides = sorted((rows, terms, columns))
    T_A = panel_width(sides, placement.parts) if T_A is None else T_A
    square = longest, longest if shortest else 0
    plan = plan_on(placement, routine, square, dtype, T_A, backend, grid)
    is_skinny = longest > MOST_NEARLY_SQUARE * shortest
    shape = require_grid(grid, placement.parts, backend) or _default_grid(plan, is_skinny)
    plan = dataclasses.replace(
        plan,
        shape=of_a,
        product_grid=shape if plan.axes else (1, 1),
        has_default_spec=in_specs is None and not plan.axes,
    )
    left = plan.input_spec._replace(linear=True)
    right = plan.matrix_spec(of_b, spec_of_b)._replace(dtype=dtype, linear=True)
    return plan, left, right, plan.matrix_spec((rows, columns))


@by_signature
def plan_sylvester(
    routine: Routine,
    a: Matrix,
    b: Matrix,
    c: Matrix,
    T_A: int | None,
    mesh: AnyMesh | None,
    in_specs: Specs | None,
    backend: str,
    grid: GridShape | None,
) -> tuple[Plan, ArgSpec, ArgSpec, ArgSpec]:
    """For A X + X B = C, with the specs of the three. The plan is that of the larger square."""
    dtype, matrices = working_type(a=a, b=b, c=c), (a, b, c)
    expected = "a, b and c must have the shapes (..., M, M), (..., N, N) and (..., M, N)"
    if min(x.ndim for x in matrices) < 2:
        raise ValueError(f"{expected}, got {a.shape}, {b.shape} and {c.shape}.")
    by_size = sorted(matrices, key=lambda x: (not mesh_of(x), -math.prod(x.shape[-2:])))
    mesh = resolve_mesh(by_size[0], mesh)
    leader = next((x for x in by_size if own_spec(x, mesh)), by_size[0])
    placement = resolve(leader, None if mesh.empty else mesh, in_specs, is_square=False)
    of_a, of_b, (rows, columns) = shapes = [
        whole_shape(x, placement, placement.spec) for x in matrices
    ]
    if (of_a, of_b) != ((rows, rows), (columns, columns)):
        blocks = ", or be this device's blocks of those" if placement.manual else ""
        raise ValueError(f"{expected}{blocks}, got {a.shape}, {b.shape} and {c.shape}.")
    for first, second in itertools.combinations(matrices, 2):
        require_broadcast(first.shape[:-2], second.shape[:-2])
    plan = plan_on(placement, routine, max(of_a, of_b), dtype, T_A, backend, grid)
    plan = dataclasses.replace(plan, has_default_spec=in_specs is None and not plan.axes)
    spec_of_a, spec_of_b, spec_of_c = (plan.matrix_spec(x)._replace(dtype=dtype) for x in shapes)
    return plan, spec_of_a, spec_of_b, spec_of_c._replace(linear=True)


def _placement(a: Matrix, b: Matrix, mesh: AnyMesh | None, in_specs: Specs | None) -> Placement:
    """Where ``a`` shows no mesh or no spec, ``b`` does, or else it would be gathered."""
    mesh = resolve_mesh(a if mesh_of(a) or not mesh_of(b) else b, mesh)
    leader = b if in_specs is None and own_spec(b, mesh) and not own_spec(a, mesh) else a
    return resolve(leader, None if mesh.empty else mesh, in_specs, is_square=False, b=b)


def _default_grid(plan: Plan, is_skinny: bool) -> GridShape:
    """The user's own spares copies. The model, which is for square matrices, may know better."""
    placement, modelled = plan.placement, plan.grid
    if modelled.rows > 1 and not (is_skinny or placement.own_grid):
        return modelled.columns, modelled.rows  # the model's is that of the transposes
    return placement.count(placement.row_axes), placement.count(placement.column_axes)


def _is_split_crosswise(b: Matrix, placement: Placement) -> bool:
    """Whether its rows are split as the columns of ``a`` are, and the reverse. Then b^T fits."""
    spec = own_spec(b, placement.mesh) if placement.b_spec is None else placement.b_spec
    split, of_a = matrix_entries(spec or P())[-2:], [placement.row_axes, placement.column_axes]
    if placement.manual and placement.b_spec is not None and split not in (of_a, of_a[::-1]):
        raise ValueError(
            f"Inside shard_map, the rows or the columns of b must be split over {placement.axes}, "
            f"as those of a are; got {spec}.{_ONLY_BLOCKS}"
        )
    return split == of_a[::-1] and split != of_a
