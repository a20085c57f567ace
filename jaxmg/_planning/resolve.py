"""Checks the ``mesh`` and ``in_specs`` arguments, and fills in their defaults."""

import contextlib

import jax
from jax import Array
from jax.sharding import AbstractMesh, Mesh
from jax.sharding import PartitionSpec as P

from jaxmg._core.arguments import is_traced
from jaxmg._core.collectives import Axes
from jaxmg._core.types import Matrix, PaddedMatrix
from jaxmg._core.workarounds.context_mesh import mesh_that_is_set
from jaxmg._matrix import AnyMesh, Placement
from jaxmg._matrix.placement import entry_axes
from jaxmg._planning.meshes import context_mesh, mesh_of, named_sharding

Specs = P | tuple[P, ...] | list[P]


def resolve(
    a: Matrix, mesh: object, in_specs: object, is_square: bool = True, b: Matrix | None = None
) -> Placement:
    mesh = resolve_mesh(a, mesh, b)
    if in_specs is None:
        specs = [_default_spec(a, mesh, is_square)]
    else:
        specs = _checked_specs(in_specs, mesh, max(a.ndim, 2))
    spec = specs[0] if len(specs[0]) <= 2 else P(*specs[0], *[None] * (a.ndim - len(specs[0])))
    *batch, rows, columns = matrix_entries(spec)
    manual = set(rows + columns) & set(mesh.manual_axes)
    if manual and ((rows and columns) or manual != set(rows + columns)):
        raise ValueError(
            f"Inside shard_map, in_specs must split either the rows or the columns, and over "
            f"Manual axes only, as P({mesh.manual_axes[0]!r}, None) does; got {specs[0]}."
        )
    batch_axes = tuple(tuple(x for x in axes if x not in mesh.manual_axes) for axes in batch)
    if manual and (isinstance(a, PaddedMatrix) or isinstance(b, PaddedMatrix)):
        raise ValueError("A ShardedMatrix is a whole matrix. Pass it outside shard_map.")
    b_spec = specs[1] if len(specs) == 2 else None
    batch_axes = batch_axes if any(batch_axes) else ()
    return Placement(mesh, rows, columns, b_spec, batch_axes, bool(manual))


def matrix_entries(spec: P) -> list[Axes]:
    """The axes of each entry. A spec of up to two entries is that of the last two array axes."""
    return [*map(entry_axes, spec), *[()] * (2 - len(spec))]


def order_of(a: Matrix, placement: Placement, name: str = "a") -> int:
    """N, of a square matrix, of a batch of them, or of a device's block inside ``shard_map``."""
    if a.ndim >= 2:
        rows, columns = a.shape[-2:]
        if placement.manual:
            rows *= placement.count(placement.row_axes)
            columns *= placement.count(placement.column_axes)
        if rows == columns:
            return rows
    if placement.mesh.manual_axes:
        raise ValueError(
            f"{name} must be a square matrix, or this device's block of one, got shape {a.shape} "
            f"with {placement.spec} on {dict(placement.mesh.shape)}. Inside shard_map, name the "
            "axis that splits it: in_specs=P('x', None)."
        )
    raise ValueError(f"{name} must be a square matrix, of shape (..., N, N), got {a.shape}.")


def own_spec(array: Matrix, mesh: AnyMesh) -> P | None:
    """The full spec of an array, if it is visible, names an axis and makes sense on ``mesh``."""
    sharding = named_sharding(array)
    spec = sharding.spec if sharding else P()
    if isinstance(array, PaddedMatrix) and is_traced(array) and not _named(spec):
        spec = P(*[None] * (array.ndim - 2), *array.spec)
    if not _named(spec) or not set(_named(spec)) <= set(mesh.axis_names):
        return None
    return P(*spec, *[None] * (array.ndim - len(spec)))


def _default_spec(a: Matrix, mesh: AnyMesh, is_square: bool) -> P:
    """Inside ``shard_map``, a matrix is a problem of its own, unless its shape shows it a block."""
    if is_square and mesh.manual_axes and a.ndim >= 2 and a.shape[-2] != a.shape[-1]:
        return P(tuple(mesh.manual_axes))
    return own_spec(a, mesh) or P(usable_axes(mesh) if is_traced(a) else _not_manual(mesh))


def _not_manual(mesh: AnyMesh) -> Axes:
    return tuple(x for x in mesh.axis_names if x not in mesh.manual_axes)


def usable_axes(mesh: AnyMesh) -> Axes:
    """All but the Manual ones, and the Explicit ones that split the batch of a ``vmap``."""
    if mesh.manual_axes or not mesh.explicit_axes:
        return _not_manual(mesh)
    # JAX reveals a vmap's axes only by omitting them from a shard_map, or refusing an empty one.
    taken: list[str] = []

    def note_axes() -> None:
        taken.extend(jax.sharding.get_abstract_mesh().manual_axes)

    with jax.sharding.use_abstract_mesh(mesh.abstract_mesh), contextlib.suppress(ValueError):
        jax.make_jaxpr(jax.shard_map(note_axes, in_specs=(), out_specs=None))()
    return tuple(x for x in mesh.axis_names if x in taken)


def resolve_mesh(a: Matrix, mesh: object, b: Matrix | None = None) -> AnyMesh:
    """An abstract ``mesh`` gets its devices from ``a``, from the context or from ``b``."""
    context = context_mesh()
    known = [m for m in (mesh_of(a), context) if m is not None and not m.empty]
    if mesh is None:
        mesh = known[0] if known else _no_mesh(a)
    elif not isinstance(mesh, AnyMesh) or mesh.empty:
        raise (ValueError if isinstance(mesh, AnyMesh) else TypeError)(
            f"mesh must be a Mesh or AbstractMesh with at least one axis, got {mesh!r}. Make one "
            "with jax.make_mesh((ndev,), ('x',))."
        )
    elif isinstance(mesh, AbstractMesh):
        candidates = *known, None if b is None else mesh_of(b), mesh_that_is_set()
        matches = [m for m in candidates if m is not None and m.shape_tuple == mesh.shape_tuple]
        if not matches:
            raise ValueError(
                f"mesh is {mesh}, which names no devices. Pass a Mesh, call under "
                "jax.set_mesh, or place a on the mesh first."
            )
        mesh = matches[0]
    if context.manual_axes and mesh.shape_tuple != context.shape_tuple:
        raise ValueError(f"mesh is {mesh}, but the call is inside a shard_map over {context}.")
    return context if context.manual_axes else mesh


def _no_mesh(a: Matrix) -> AbstractMesh:
    """An empty mesh, which knows the kind of device if ``a`` or ``jax.default_device`` shows it."""
    if isinstance(a, jax.core.Tracer) or not isinstance(a, Array):
        device = jax.default_device.value
    else:
        device = next(iter(a.devices()))
    if device is None:
        return AbstractMesh((), ())
    if isinstance(device, str):  # the name of a platform
        device = jax.local_devices(backend=device)[0]
    kind = Mesh([device], ("x",)).abstract_mesh.abstract_device
    return AbstractMesh((), (), abstract_device=kind)


def _checked_specs(in_specs: object, mesh: AnyMesh, rank: int) -> list[P]:
    specs = [in_specs] if isinstance(in_specs, P) else in_specs
    expected = (
        "in_specs must be a PartitionSpec such as P('x', None), or a tuple of one or two, "
        f"got {in_specs!r}."
    )
    if not isinstance(specs, tuple | list) or not all(isinstance(spec, P) for spec in specs):
        raise TypeError(expected)
    if len(specs) not in (1, 2):
        raise ValueError(expected)
    for spec, most in zip(specs, (rank, len(specs[-1])), strict=False):
        named = _named(spec)
        if named and mesh.empty:
            raise ValueError(f"in_specs is {spec}, but there is no mesh. Pass mesh too.")
        has_repeats = len(set(named)) < len(named)
        if len(spec) > most or has_repeats or not set(named) <= set(mesh.axis_names):
            raise ValueError(
                "in_specs must have at most two entries, or one for each axis of a batch, and "
                f"name each of the mesh axes {mesh.axis_names} at most once, got {spec}."
            )
    return list(specs)


def _named(spec: P) -> list[str]:
    return [axis for entry in spec for axis in entry_axes(entry)]
