"""Mirrors of JAX's functions that need no code of their own: each is JAX's, distributed."""

import functools
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
import numpy as np

from jaxmg._core.arguments import require_array
from jaxmg._core.compiled import kept
from jaxmg._launch.whole_function import mesh_for
from jaxmg._launch.workarounds.lock import is_tracing
from jaxmg._matrix import AnyMesh
from jaxmg._programs.distributor import NO_MESH, Distributor


def names_of(module: ModuleType) -> list[str]:
    return [name for name in dir(module) if name[0] != "_" and callable(getattr(module, name))]


@functools.cache
def mirror_of(module: ModuleType, name: str) -> Callable[..., Any]:
    if name not in names_of(module):
        raise AttributeError(f"{module.__name__} has no function {name!r}, nor has its mirror.")
    mirror = mirrored(getattr(module, name))
    mirror.__module__ = module.__name__.replace("jax", "jaxmg").replace(".numpy", "")
    return mirror


@functools.cache
def mirrored(function: Callable) -> Callable[..., Any]:
    """With the keyword ``mesh``. As in a routine, arrays without a mesh stay on their device."""
    lasting = Distributor(function, None, kept, lambda: NO_MESH, always_splits=True)

    @functools.wraps(function, updated=())
    def mirror(*args: object, mesh: AnyMesh | None = None, **kwargs: object) -> object:
        leaves = [x for x in jax.tree.leaves((args, kwargs)) if not inspect.isclass(x)]
        for array in (x for x in leaves if getattr(x, "shape", ())):
            require_array("a", array)
        if mesh_for(mesh, leaves).empty and not is_tracing():
            return function(*args, **kwargs)
        distributor = lasting
        if any(map(callable, leaves)):  # JAX's funm calls it anew each time
            distributor = Distributor(function, None, functools.cache, lambda: NO_MESH, True)
        # An option such as the order of a norm must be static, also if it is one of NumPy's.
        options = jax.tree.map(
            lambda x: x.item() if isinstance(x, np.generic) else x, (args[1:], kwargs)
        )
        return distributor.call(mesh, args[:1] + options[0], options[1])

    signature = inspect.signature(function)
    mesh = inspect.Parameter("mesh", inspect.Parameter.KEYWORD_ONLY, default=None)
    parameters = sorted([*signature.parameters.values(), mesh], key=lambda x: x.kind)
    vars(mirror)["__signature__"] = signature.replace(parameters=parameters)
    return mirror
