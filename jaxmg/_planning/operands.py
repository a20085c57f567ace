"""Checks the operands of a product, and plans it."""

from jax.sharding import PartitionSpec as P

from jaxmg._core.arguments import Matrix, require_broadcast, working_type
from jaxmg._drivers.matmul import MATMUL, Product, Use, panel_width
from jaxmg._matrix.grid import GridShape
from jaxmg._matrix.placement import AnyMesh, Placement
from jaxmg._planning.arg_spec import ArgSpec
from jaxmg._planning.grid_shape import require_grid
from jaxmg._planning.memo import by_signature
from jaxmg._planning.meshes import mesh_of
from jaxmg._planning.plan import Plan
from jaxmg._planning.planner import plan_on
from jaxmg._planning.rectangles import MOST_NEARLY_SQUARE
from jaxmg._planning.resolve import Specs, matrix_entries, own_spec, resolve, resolve_mesh

_ONLY_BLOCKS = " Here b counts as a block. If it is whole, use jax.numpy.matmul."


@by_signature
def plan_product(
    a: Matrix,
    b: Matrix,
    trans: tuple[str, str],
    T_A: int | None,
    mesh: AnyMesh | None,
    in_specs: Specs | None,
    backend: str,
    grid: GridShape | None,
) -> tuple[Plan, Product, list[ArgSpec]]:
    """Also the views of ``a``, of ``b`` and of their product."""
    dtype, placement = working_type(a=a, b=b), _placement(a, b, mesh, in_specs)
    views = [_view(a, placement, False), _view(b, placement, _is_split_crosswise(b, placement))]
    left, right = map(_use, views, trans)
    (rows, terms), (other_terms, columns) = left.result_shape, right.result_shape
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

    shortest, middle, longest = sorted((rows, terms, columns))
    T_A = panel_width(middle, placement.parts) if T_A is None else T_A
    plan = plan_on(
        placement, MATMUL, (shortest, longest), dtype, T_A, backend, grid, in_specs is None
    )
    is_skinny = longest > MOST_NEARLY_SQUARE * shortest
    shape = require_grid(grid, placement.parts, backend) or _default_grid(plan, is_skinny)
    result = ArgSpec((rows, columns), placement.spec, split=True, in_blocks=True)
    return plan, Product(left, right, shape), [*views, result]


def _placement(a: Matrix, b: Matrix, mesh: AnyMesh | None, in_specs: Specs | None) -> Placement:
    """Where ``a`` shows no mesh or no spec, ``b`` does, or else it would be gathered."""
    mesh = resolve_mesh(a if mesh_of(a) or not mesh_of(b) else b, mesh)
    leader = b if in_specs is None and own_spec(b, mesh) and not own_spec(a, mesh) else a
    return resolve(leader, None if mesh.empty else mesh, in_specs, is_square=False, b=b)


def _default_grid(plan: Plan, is_skinny: bool) -> GridShape:
    """The user's own spares copies. The model, which is for square matrices, may know better."""
    placement, modelled = plan.placement, plan.distribution.grid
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
    return split == of_a[::-1] != of_a


def _view(array: Matrix, placement: Placement, crosswise: bool) -> ArgSpec:
    rows, columns = placement.row_axes, placement.column_axes
    split = (columns, rows) if crosswise else (rows, columns)
    parts = [placement.count(axes) if placement.manual else 1 for axes in split]
    shape = array.shape[-2] * parts[0], array.shape[-1] * parts[1]
    spec = P(*(axes or None for axes in split))
    return ArgSpec(shape, spec, crosswise, split=True, in_blocks=True, linear=True)


def _use(view: ArgSpec, trans: str) -> Use:
    assert view.shape is not None
    rows, columns = view.shape
    as_seen = (columns, rows) if view.transposed else (rows, columns)
    return Use(as_seen, (trans != "N") != view.transposed, trans == "C")
