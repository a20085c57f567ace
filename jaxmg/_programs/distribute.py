"""Distributes a function that was written for JAX."""

import functools
from collections.abc import Callable
from typing import Any, Protocol, TypeVar, overload

import jax

from jaxmg._core.arguments import require_integer
from jaxmg._core.types import Arguments, Result
from jaxmg._matrix import AnyMesh
from jaxmg._planning.meshes import line_of
from jaxmg._programs.distributor import Distributor

_MOST_PROGRAMS = 16  # of one function; on CPUs each takes hundreds of Linux's memory mappings

Returned = TypeVar("Returned", covariant=True)


class Distributed(Protocol[Arguments, Returned]):
    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned: ...

    def report(self, *args: Any, **kwargs: Any) -> str: ...


@overload
def distribute(
    f: Callable[Arguments, Result], mesh: AnyMesh | None = None, *, min_size: int | None = None
) -> Distributed[Arguments, Result]: ...
@overload
def distribute(
    *, mesh: AnyMesh | None = None, min_size: int | None = None
) -> Callable[[Callable[Arguments, Result]], Distributed[Arguments, Result]]: ...
def distribute(
    f: Callable | None = None, mesh: AnyMesh | None = None, *, min_size: int | None = None
) -> Any:
    """``f``, with JAX's large factorisations, solves and products replaced by ours.

    It finds them wherever ``f`` or its libraries call them, also in control flow and in custom
    derivative rules. It composes with ``jit``, ``grad`` and ``vmap``, and serves as a decorator.
    For a gradient, prefer ``grad(distribute(f))``: that order takes our derivative rules.

    Args:
        f: A function that ``jit`` could trace. Arguments other than arrays are static. If it cannot
            take a `ShardedMatrix`, it gets the plain array, and its matrix results become one.
        mesh: The devices to use. The default is the mesh of an argument, else the context mesh,
            else one that ``f`` names, else all devices of this process.
        min_size: Smaller operations stay JAX's. The size is the longer side of a matrix that is
            factored, and the middle one of the three sides of a product. The default is the size
            from which the backend ``"auto"`` distributes.

    Returns:
        A function like ``f``. Its ``report(*args)`` runs nothing, and gives a table with the
        source line and the shapes of each operation, and whether it is distributed or why not. A
        large one that stays whole also gives a `GatherWarning`, once.
    """
    if not isinstance(mesh, AnyMesh | None):
        raise TypeError(f"mesh must be a Mesh, an AbstractMesh or None, got {mesh!r}.")
    min_size = None if min_size is None else require_integer("min_size", min_size, 1)
    if f is None:
        return functools.partial(distribute, mesh=mesh, min_size=min_size)
    if not callable(f):
        raise TypeError(f"f must be a function, got {type(f).__name__}.")
    cache = functools.lru_cache(_MOST_PROGRAMS)
    distributor = Distributor(f, min_size, cache, functools.partial(line_of, jax.local_devices))

    @functools.wraps(f, updated=())
    def distributed(*args: object, **kwargs: object) -> object:
        return distributor.call(mesh, args, kwargs)

    def report(*args: object, **kwargs: object) -> str:
        return distributor.report(mesh, args, kwargs)

    vars(distributed)["report"] = report
    return distributed
