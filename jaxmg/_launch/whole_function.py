"""Runs a function of any arguments as one program, in which matrices of any size stay split."""

import dataclasses
import functools
import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

from jaxmg._core.arguments import is_traced, stored
from jaxmg._core.compiled import kept
from jaxmg._core.slicing import resized
from jaxmg._core.types import Arguments, Result, Tree
from jaxmg._launch import agreement, gathers
from jaxmg._launch.boundary import constrained
from jaxmg._launch.sharded_matrix import ShardedMatrix, padded_here
from jaxmg._launch.workarounds.lock import locked
from jaxmg._matrix import AnyMesh, Placement
from jaxmg._planning.meshes import mesh_of, only_on, typed_here, with_auto_axes
from jaxmg._planning.resolve import matrix_entries, own_spec, resolve_mesh


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Split:
    """A pytree, split into its arrays and a static rest, so that ``jit`` can take it."""

    arrays: list[Array]
    structure: Any = dataclasses.field(metadata={"static": True})
    # For each leaf, None if it is an array, and else its type and itself: to jit, 1 is 1.0.
    others: tuple[tuple[type, object] | None, ...] = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, tree: object) -> "Split":
        leaves, structure = jax.tree.flatten(tree)
        others = tuple(None if _is_array(x) else (type(x), x) for x in leaves)
        return cls([x for x in leaves if _is_array(x)], structure, others)

    @property
    def tree(self) -> Any:
        arrays = iter(self.arrays)
        return self.structure.unflatten(x[1] if x else next(arrays) for x in self.others)


Function = Callable[[Split], Split]


def _is_array(leaf: object) -> bool:
    if isinstance(leaf, np.ndarray):
        return leaf.dtype.kind not in "OSUMm"
    return isinstance(leaf, Array | jax.Ref | np.inexact | jax.ShapeDtypeStruct)


def of_arrays(function: Callable) -> Function:
    """``function``, for ``Split.of((args, kwargs))``."""

    def call(inputs: Split) -> Split:
        args, kwargs = inputs.tree
        return Split.of(function(*args, **kwargs))

    return call


def by_rows(mesh: AnyMesh) -> Placement:
    return Placement(mesh, tuple(mesh.axis_names), ())


def sharded_matrices(tree: object) -> list[ShardedMatrix]:
    return [x for x in jax.tree.leaves(tree, _is_sharded) if _is_sharded(x)]


def _is_sharded(value: object) -> bool:
    return isinstance(value, ShardedMatrix)


def _placement_like(matrix: ShardedMatrix, mesh: AnyMesh) -> Placement:
    rows, columns = matrix_entries(own_spec(matrix, mesh) or by_rows(mesh).spec)[-2:]
    return Placement(mesh, rows, columns)


def with_plain_arrays(function: Function, mesh: AnyMesh) -> Function:
    """It gets an array for each `ShardedMatrix`, and its matrix results become such matrices."""

    def call(inputs: Split) -> Split:
        matrices = sharded_matrices(inputs.tree)
        rank, placement = min(x.ndim for x in matrices), _placement_like(matrices[0], mesh)

        def plain(leaf: Any) -> object:
            return resized(leaf.padded, leaf.shape) if _is_sharded(leaf) else leaf

        def sharded(leaf: Any) -> object:
            is_floating = isinstance(leaf, Array) and jnp.issubdtype(leaf.dtype, jnp.inexact)
            if not is_floating or leaf.ndim < rank:
                return leaf
            padded = padded_here(placement, with_auto_axes(mesh), leaf)
            return ShardedMatrix(padded, leaf.shape[-2:], placement.spec)

        found = function(Split.of(jax.tree.map(plain, inputs.tree, is_leaf=_is_sharded)))
        return Split.of(jax.tree.map(sharded, found.tree, is_leaf=_is_sharded))

    return call


def under_auto_axes(function: Function, mesh: AnyMesh, written: Sequence[Any] = ()) -> Function:
    """It runs with the Explicit axes of the mesh made Auto.

    ``written`` has the types of its results on Explicit axes, if it can be traced on those.
    """
    if not mesh.explicit_axes:
        return function

    def on_these_devices(x: Array) -> Array:
        """It moves nothing. Without it, jit would not know the devices unless an argument does."""
        return constrained(with_auto_axes(mesh), x, P(*[P.UNCONSTRAINED] * x.ndim))

    def call(inputs: Split) -> Split:
        with typed_here(with_auto_axes(mesh), inputs) as on_auto:
            found = jax.tree.map(on_these_devices, function(on_auto))
        given = [jax.typeof(x) for x in inputs.arrays if mesh_of(x) == mesh.abstract_mesh]
        fixed = {id(x.padded): x.spec for x in sharded_matrices(found.tree)}

        def explicit(x: Array, own: Any) -> Array:
            if id(x) in fixed:
                spec = P(*[None] * (x.ndim - 2), *fixed[id(x)])
            else:
                spec = _spec_of_result(mesh, x.shape, own, given)
            return jax.sharding.reshard(x, only_on(mesh.explicit_axes, spec))

        with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
            arrays = itertools.starmap(explicit, itertools.zip_longest(found.arrays, written))
            return dataclasses.replace(found, arrays=list(arrays))

    return call


def _spec_of_result(mesh: AnyMesh, shape: tuple[int, ...], written: Any, given: Sequence[Any]) -> P:
    """That which JAX would give, but a large matrix is replicated only if such an argument is."""
    alike = [x.sharding.spec for x in given if x.shape == shape]
    default = _default_spec(by_rows(mesh), shape)
    if written is not None:
        spec = written.sharding.spec
        if any(spec) or spec in alike or not any(default):
            return spec
    return alike[0] if alike else default


def _default_spec(placement: Placement, shape: tuple[int, ...]) -> P:
    """A large matrix is split, if the devices divide a side. All else is replicated."""
    if not gathers.is_large(placement, shape):
        return P()
    return placement.boundary_spec(placement.spec, shape[-2:], shape[:-2])


def mesh_for(given: AnyMesh | None, arrays: Sequence[Array]) -> AnyMesh:
    """As for a routine, from the first array that has a mesh. It is empty if nothing names one."""
    return resolve_mesh(next(_on_meshes(arrays), np.empty(0)), given)


def first_mesh(arrays: Iterable[Array]) -> AnyMesh | None:
    """Of those that have one. It has devices, if JAX shows them."""
    return next(map(mesh_of, _on_meshes(arrays)), None)


def _on_meshes(arrays: Iterable[Array]) -> Iterator[Array]:
    values = (_concrete(x) for x in arrays if isinstance(x, Array | jax.ShapeDtypeStruct))
    return filter(mesh_of, values)


def launch(mesh: AnyMesh, jitted: Callable[..., Result], arrays: Any) -> Result:
    """``jitted(arrays)``, guarded as the launch of a routine is."""
    placement = by_rows(mesh)
    if isinstance(mesh, Mesh) and mesh.is_multi_process:
        leaves = jax.tree.leaves(arrays)
        agreement.require_equal(placement, [x for x in leaves if isinstance(x.dtype, np.dtype)])
    is_on_cpus = placement.platform == "cpu" and mesh.size > 1
    return locked(jitted, arrays) if is_on_cpus else jitted(arrays)


def _concrete(array: Any) -> Any:
    """The value behind a tracer, if there is one, as under ``grad`` without ``jit``."""
    value = array.to_concrete_value() if isinstance(array, jax.core.Tracer) else None
    return value if isinstance(value, Array) else array


def moved(mesh: AnyMesh, tree: Tree) -> Tree:
    """With the arrays that are committed to other devices put on the mesh."""

    def move(leaf: Any) -> object:
        value = _concrete(stored(leaf))
        is_committed = isinstance(value, Array) and not is_traced(value) and value.committed
        if not (is_committed and isinstance(mesh, Mesh)) or mesh_of(value) == mesh:
            return leaf
        if _is_sharded(leaf):
            return ShardedMatrix.from_source(leaf, mesh)
        if mesh.is_multi_process and agreement.is_own(leaf):
            return np.asarray(leaf)
        return jax.device_put(
            leaf, jax.NamedSharding(mesh, _default_spec(by_rows(mesh), leaf.shape))
        )

    return jax.tree.map(move, tree, is_leaf=_is_sharded)


def takes_sharded_matrices(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Lets a function that works on its arrays itself take a `ShardedMatrix`, and a ``mesh``."""

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        matrices = [x for x in (*args, *kwargs.values()) if isinstance(x, ShardedMatrix)]
        if not matrices:
            return function(*args, **kwargs)
        bound = inspect.signature(function).bind(*args, **kwargs)
        mesh = mesh_for(bound.arguments.pop("mesh", None), [matrices[0].padded])
        inputs = Split.of(moved(mesh, (bound.args, bound.kwargs)))
        return launch(mesh, _jitted(function, mesh), inputs).tree

    return call


@kept
def _jitted(function: Callable, mesh: AnyMesh) -> Function:
    return jax.jit(under_auto_axes(with_plain_arrays(of_arrays(function), mesh), mesh))
