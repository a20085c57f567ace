"""The mesh of an array or of the context, and working on a mesh whatever those are."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence

import jax
import numpy as np
from jax import Array
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from jaxmg._core.arguments import stored
from jaxmg._core.collectives import Axes
from jaxmg._core.types import Matrix, Tree
from jaxmg._core.workarounds.context_mesh import on_context_devices
from jaxmg._matrix import AnyMesh
from jaxmg._matrix.placement import entry_axes


def named_sharding(matrix: Matrix) -> NamedSharding | None:
    array = stored(matrix)
    if isinstance(array, np.ndarray):
        return None
    sharding = jax.typeof(array).sharding if isinstance(array, jax.core.Tracer) else array.sharding
    return sharding if isinstance(sharding, NamedSharding) and not sharding.mesh.empty else None


def mesh_of(array: Matrix) -> AnyMesh | None:
    sharding = named_sharding(array)
    return sharding.mesh if sharding else None


def line_of(devices_of: Callable[..., list[jax.Device]]) -> Mesh:
    """One Auto axis, of ``jax.devices`` or ``jax.local_devices`` on the default platform."""
    default = jax.default_device.value
    return Mesh(devices_of(backend=getattr(default, "platform", default)), ("x",))


def concrete_context_mesh() -> Mesh | None:
    try:
        mesh = jax.sharding.get_mesh()
    except ValueError:  # JAX hides the devices while it traces
        return None
    return None if mesh.empty else mesh


def context_mesh() -> AnyMesh:
    """The mesh of ``use_abstract_mesh`` or else of ``set_mesh``, with devices if JAX shows them."""
    abstract, concrete = jax.sharding.get_abstract_mesh(), concrete_context_mesh()
    if concrete is None:
        return abstract
    rearranged = on_context_devices(abstract)
    return rearranged if isinstance(rearranged, Mesh) else concrete


@contextlib.contextmanager
def outside_context_mesh() -> Iterator[None]:
    """Suspends ``jax.set_mesh``, under which an eager call may use no other devices."""
    with jax.set_mesh(None) if concrete_context_mesh() else contextlib.nullcontext():
        yield


@contextlib.contextmanager
def typed_here(mesh: AnyMesh, array: Tree) -> Iterator[Tree]:
    """A context for operations on this mesh, and the arrays with a type that fits it."""
    array = jax.tree.map(lambda leaf: off_other_meshes(leaf, mesh), array)
    with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
        yield array


def on_auto_axes(
    mesh: AnyMesh, function: Callable[..., Tree], out_specs: Sequence[P], *arrays: Array
) -> Tree:
    """Calls ``function(mesh, *arrays)`` with the Explicit axes of the mesh made Auto.

    Only Auto axes can hold shards of unequal size, and so pad and slice without a gather.
    The results get ``out_specs`` on the axes that were Explicit.
    """
    auto = on_context_devices(with_auto_axes(mesh))
    # Unlike an AbstractMesh that the user built, this one knows its kind of device.
    on_auto = _on_abstract_mesh(auto)(functools.partial(function, auto))
    with typed_here(mesh, arrays) as arrays:
        if not mesh.explicit_axes:
            return on_auto(*arrays)
        typed_specs = tuple(only_on(mesh.explicit_axes, spec) for spec in out_specs)
        axes = mesh.explicit_axes
        return jax.sharding.auto_axes(on_auto, axes=axes, out_sharding=typed_specs)(*arrays)


@contextlib.contextmanager
def _on_abstract_mesh(mesh: AnyMesh) -> Iterator[None]:
    """Unlike JAX's own context, this one can decorate a function."""
    with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
        yield


def off_other_meshes(array: Array, mesh: AnyMesh) -> Array:
    """Drops the Explicit axes of any other mesh from a traced array's type. No data moves."""
    own = mesh_of(array)
    if own is None or own == mesh.abstract_mesh or not own.explicit_axes:
        return array
    with jax.sharding.use_abstract_mesh(with_auto_axes(own).abstract_mesh):
        return jax.sharding.reshard(array, P())


def with_auto_axes(mesh: AnyMesh) -> AnyMesh:
    types = (AxisType.Auto if kind == AxisType.Explicit else kind for kind in mesh.axis_types)
    return mesh.update(axis_types=tuple(types))


def only_on(axes: Axes, spec: P) -> P:
    return P(*(tuple(a for a in entry_axes(entry) if a in axes) or None for entry in spec))
