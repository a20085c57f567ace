"""Runs a function of any arguments as one program, in which matrices of any size stay split."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

from jaxmg._core.compiled import kept
from jaxmg._core.types import Arguments, Result
from jaxmg._launch import gathers
from jaxmg._launch.sharded_matrix import ShardedMatrix, padded_here
from jaxmg._launch.workarounds.lock import locked
from jaxmg._matrix import AnyMesh, Placement
from jaxmg._planning.meshes import mesh_of, only_on, typed_here, with_auto_axes
from jaxmg._planning.resolve import resolve_mesh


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
    return isinstance(leaf, Array | np.inexact | jax.ShapeDtypeStruct)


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


def with_plain_arrays(function: Function, mesh: AnyMesh) -> Function:
    """It gets an array for each `ShardedMatrix`, and its matrix results become such matrices."""

    def call(inputs: Split) -> Split:
        rank = min(x.ndim for x in sharded_matrices(inputs.tree))

        def plain(leaf: Any) -> object:
            return leaf.padded[tuple(map(slice, leaf.shape))] if _is_sharded(leaf) else leaf

        def sharded(leaf: Any) -> object:
            is_floating = isinstance(leaf, Array) and jnp.issubdtype(leaf.dtype, jnp.inexact)
            if not is_floating or leaf.ndim < rank:
                return leaf
            padded = padded_here(by_rows(mesh), with_auto_axes(mesh), leaf)
            return ShardedMatrix(padded, leaf.shape[-2:])

        found = function(Split.of(jax.tree.map(plain, inputs.tree, is_leaf=_is_sharded)))
        return Split.of(jax.tree.map(sharded, found.tree, is_leaf=_is_sharded))

    return call


def under_auto_axes(function: Function, mesh: AnyMesh) -> Function:
    """It runs with the Explicit axes of the mesh made Auto.

    A result is then split as an argument of its shape was, or by rows if it is a large matrix.
    """
    if not mesh.explicit_axes:
        return function
    placement = by_rows(mesh)

    def call(inputs: Split) -> Split:
        with typed_here(with_auto_axes(mesh), inputs) as on_auto:
            found = function(on_auto)
        typed = (x for x in reversed(inputs.arrays) if mesh_of(x) == mesh.abstract_mesh)
        given = {x.shape: jax.typeof(x).sharding.spec for x in typed}
        padded = {x.padded.shape for x in sharded_matrices(found.tree)}

        def explicit(x: Array) -> Array:
            spec = given.get(x.shape, P())
            if x.shape not in given and (x.shape in padded or gathers.is_large(placement, x.shape)):
                spec = placement.boundary_spec(placement.spec, x.shape[-2:], x.shape[:-2])
            return jax.sharding.reshard(x, only_on(mesh.explicit_axes, spec))

        with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
            return jax.tree.map(explicit, found)

    return call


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
    """``jitted(arrays)``. Arrays that are committed to other devices first move to the mesh."""
    placement = by_rows(mesh)
    if isinstance(mesh, Mesh):
        arrays = jax.tree.map(functools.partial(_moved, placement), arrays)
    return (
        locked(jitted, arrays) if placement.platform == "cpu" and mesh.size > 1 else jitted(arrays)
    )


def _concrete(array: Any) -> Any:
    """The value behind a tracer, if there is one, as under ``grad`` without ``jit``."""
    value = array.to_concrete_value() if isinstance(array, jax.core.Tracer) else None
    return value if isinstance(value, Array) else array


def _moved(placement: Placement, array: Array) -> Array:
    value, mesh = _concrete(array), placement.mesh
    is_committed = not isinstance(value, jax.core.Tracer) and getattr(value, "committed", False)
    if not is_committed or mesh_of(value) == mesh:
        return array
    spec = P()
    if gathers.is_large(placement, array.shape):
        spec = placement.boundary_spec(placement.spec, array.shape[-2:], array.shape[:-2])
    return jax.device_put(array, jax.NamedSharding(mesh, spec))


def takes_sharded_matrices(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Lets a function that works on its arrays itself take a `ShardedMatrix`, and a ``mesh``."""

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        matrices = [x for x in (*args, *kwargs.values()) if isinstance(x, ShardedMatrix)]
        if not matrices:
            return function(*args, **kwargs)
        bound = inspect.signature(function).bind(*args, **kwargs)
        mesh = mesh_for(bound.arguments.pop("mesh", None), [matrices[0].padded])
        inputs = Split.of((bound.args, bound.kwargs))
        return launch(mesh, _jitted(function, mesh), inputs).tree

    return call


@kept
def _jitted(function: Callable, mesh: AnyMesh) -> Function:
    return jax.jit(under_auto_axes(with_plain_arrays(of_arrays(function), mesh), mesh))
