"""The devices that ``jax.set_mesh`` gives to an abstract mesh."""

import jax
import numpy as np
from jax.sharding import AbstractMesh, Mesh


def mesh_that_is_set() -> Mesh | None:
    """The mesh of ``jax.set_mesh``, which ``get_mesh`` refuses to give under a transformation."""
    try:
        mesh = jax.ShapeDtypeStruct((), np.int32, sharding=jax.P()).sharding.mesh
    except (TypeError, ValueError):  # there is none
        return None
    return mesh if isinstance(mesh, Mesh) else None


def on_context_devices(mesh: Mesh | AbstractMesh) -> Mesh | AbstractMesh:
    """An abstract mesh that arranges the devices of ``jax.set_mesh`` in another way, made concrete.

    JAX before 0.12 lowers a ``shard_map`` over an abstract mesh with the axes of ``set_mesh``'s. If
    those differ, its collectives fail, or join the wrong devices.
    """
    if isinstance(mesh, Mesh) or mesh.empty:
        return mesh
    context = mesh_that_is_set()
    if context is None or mesh.size != context.size or mesh.shape_tuple == context.shape_tuple:
        return mesh
    return Mesh(context.devices.reshape(mesh.axis_sizes), mesh.axis_names, mesh.axis_types)
