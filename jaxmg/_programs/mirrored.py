"""Mirrors of JAX's functions that need no code of their own: each is JAX's, distributed."""

import functools
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

from jax.sharding import AbstractMesh

from jaxmg._core.arguments import require_array
from jaxmg._core.compiled import kept
from jaxmg._matrix import AnyMesh
from jaxmg._programs.distribute import Distributor


def names_of(module: ModuleType) -> list[str]:
    return [name for name in dir(module) if name[0] != "_" and callable(getattr(module, name))]


def mirror_of(module: ModuleType, name: str) -> Callable[..., Any]:
    if name not in names_of(module):
        raise AttributeError(f"{module.__name__} has no function {name!r}, nor has its mirror.")
    return mirrored(getattr(module, name))


@functools.cache
def mirrored(function: Callable) -> Callable[..., Any]:
    """With the keyword ``mesh``. As in a routine, arrays without a mesh stay on their device."""
    distributor = Distributor(function, None, kept, lambda: AbstractMesh((), ()))

    @functools.wraps(function, updated=())
    def mirror(*args: object, mesh: AnyMesh | None = None, **kwargs: object) -> object:
        for value in (*args, *kwargs.values()):
            if getattr(value, "shape", ()) and not inspect.isclass(value):
                require_array("the matrix", value)
        return distributor.call(mesh, args, kwargs)

    signature = inspect.signature(function)
    mesh = inspect.Parameter("mesh", inspect.Parameter.KEYWORD_ONLY, default=None)
    parameters = sorted([*signature.parameters.values(), mesh], key=lambda x: x.kind)
    vars(mirror)["__signature__"] = signature.replace(parameters=parameters)
    return mirror
