"""Calls a jitted function on a mesh, clear of XLA's deadlock and abort on CPUs."""

import functools
from collections.abc import Callable

import jax
from jax.sharding import AbstractMesh, Mesh

from jaxmg._core.types import Result
from jaxmg._core.workarounds.context_mesh import on_context_devices
from jaxmg._launch.workarounds import address_space
from jaxmg._launch.workarounds.lock import locked
from jaxmg._matrix import AnyMesh, Placement
from jaxmg._planning.meshes import concrete_context_mesh, outside_context_mesh

# Only a part of jit's cache key. JAX would reuse a trace under a `set_mesh` of another shape.
_rearranged_mesh = jax.make_user_context(default_value=None)


def launcher(placement: Placement, jitted: Callable[..., Result]) -> Callable[..., Result]:
    """Calls a jitted function safely, whatever the present context mesh is."""
    mesh, launch = placement.mesh, jitted
    if mesh.size > 1 and placement.platform == "cpu" and not mesh.manual_axes:
        launch = functools.partial(
            locked, jitted, before=functools.partial(_require_room, jitted, mesh)
        )
    if (rearranged := on_context_devices(mesh)) is not mesh:
        launch = functools.partial(_traced_for, rearranged, launch)
    needs_context = isinstance(mesh, AbstractMesh) and not mesh.empty
    if concrete_context_mesh() and not needs_context:
        return outside_context_mesh()(launch)
    return launch


def _traced_for(mesh: AnyMesh, launch: Callable[..., Result], *arrays: object) -> Result:
    with _rearranged_mesh(mesh):
        return launch(*arrays)


def _require_room(jitted: Callable, mesh: AnyMesh, *arrays: object) -> None:
    if address_space.is_limited():
        devices = len(mesh.local_devices) if isinstance(mesh, Mesh) else mesh.size
        address_space.require_room(jitted, arrays, devices)
