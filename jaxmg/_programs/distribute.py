"""Distributes a function that was written for JAX."""

import contextlib
import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, Protocol, TypeVar, overload

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr
from jax.sharding import Mesh

from jaxmg._core.arguments import require_integer
from jaxmg._core.types import Arguments, Arrays, Result
from jaxmg._launch import gathers, whole_function
from jaxmg._launch.whole_function import Function, Split
from jaxmg._matrix import AnyMesh
from jaxmg._planning.meshes import line_of
from jaxmg._programs import jaxprs, survey
from jaxmg._programs.rewriter import Rewriter
from jaxmg._programs.survey import Policy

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
        A function like ``f``. Its ``report(*args)`` runs nothing, and gives a table of each
        operation: its source line, its shapes, and whether it is distributed or why not. A large
        one that stays whole also gives a `GatherWarning`, once.
    """
    if not isinstance(mesh, AnyMesh | None):
        raise TypeError(f"mesh must be a Mesh, an AbstractMesh or None, got {mesh!r}.")
    min_size = None if min_size is None else require_integer("min_size", min_size, 1)
    if f is None:
        return functools.partial(distribute, mesh=mesh, min_size=min_size)
    if not callable(f):
        raise TypeError(f"f must be a function, got {type(f).__name__}.")
    distributor = Distributor(
        f, min_size, functools.cache, functools.partial(line_of, jax.local_devices)
    )

    @functools.wraps(f, updated=())
    def distributed(*args: object, **kwargs: object) -> object:
        return distributor.call(mesh, args, kwargs)

    def report(*args: object, **kwargs: object) -> str:
        return distributor.report(mesh, args, kwargs)

    vars(distributed)["report"] = report
    return distributed


class _Traced(NamedTuple):
    function: Function
    jaxpr: ClosedJaxpr
    outputs: Split  # their types


class Distributor:
    """Traces a function, and keeps its distributed programs in a ``cache``."""

    def __init__(
        self,
        f: Callable,
        min_size: int | None,
        cache: Callable,
        default_mesh: Callable[[], AnyMesh],
    ) -> None:
        self._function, self._min_size = whole_function.of_arrays(f), min_size
        self._default_mesh, self._jitted = default_mesh, cache(self._jit)
        self._forms: dict[Hashable, Function] = {}
        self._warned: set[str] = set()

    def call(self, mesh: AnyMesh | None, args: tuple, kwargs: dict) -> Any:
        inputs = Split.of((args, kwargs))
        traced, mesh = self._trace(mesh, inputs)
        jitted = self._jitted(traced.jaxpr.jaxpr, mesh)
        found = whole_function.launch(mesh, jitted, (list(traced.jaxpr.consts), inputs.arrays))
        gathers.warn_of_replicated(whole_function.by_rows(mesh), found)
        return jax.tree.unflatten(jax.tree.structure(traced.outputs), found).tree

    def report(self, mesh: AnyMesh | None, args: tuple, kwargs: dict) -> str:
        traced, mesh = self._trace(mesh, Split.of((args, kwargs)))
        return survey.table(Policy(mesh, self._min_size).operations(traced.jaxpr.jaxpr))

    def _jit(self, jaxpr: Jaxpr, mesh: AnyMesh) -> Callable[..., Arrays]:
        """What ``f`` closes over is an argument here, or ``jit`` would gather it as a constant."""

        def distributed(operands: tuple[Arrays, Arrays]) -> Arrays:
            return Rewriter(Policy(mesh, self._min_size), self._warned).run(jaxpr, *operands)

        return jax.jit(distributed, inline=True)

    def _trace(self, given: AnyMesh | None, inputs: Split) -> tuple[_Traced, AnyMesh]:
        mesh = whole_function.mesh_for(given, inputs.arrays)
        key = jax.tree.structure(inputs), tuple(map(jax.typeof, inputs.arrays)), mesh
        traced = (
            _trace(self._forms[key], inputs)
            if key in self._forms
            else self._best_form(mesh, inputs)
        )
        self._forms[key] = traced.function
        if mesh.empty:
            mesh = _mesh_within(traced.jaxpr) or self._default_mesh()
        return traced, mesh

    def _best_form(self, mesh: AnyMesh, inputs: Split) -> _Traced:
        try:
            return self._on_best_axes(self._function, mesh, inputs)
        except (TypeError, AttributeError):
            if not whole_function.sharded_matrices(inputs.tree):
                raise
        return self._on_best_axes(
            whole_function.with_plain_arrays(self._function, mesh), mesh, inputs
        )

    def _on_best_axes(self, function: Function, mesh: AnyMesh, inputs: Split) -> _Traced:
        """On Explicit axes JAX refuses to factor a split matrix, or types its factor as whole.

        So large linear algebra is traced on Auto axes, unless ``f`` itself needs Explicit ones.
        """
        if not mesh.explicit_axes or mesh.manual_axes:
            return _trace(function, inputs)
        on_auto = whole_function.under_auto_axes(function, mesh)
        try:
            as_written = _trace(function, inputs)
        except Exception:  # JAX does not export the class of its sharding errors
            as_written = None
        if as_written is None:
            return _trace(on_auto, inputs)
        operations = Policy(mesh, self._min_size).operations(as_written.jaxpr.jaxpr)
        if any(x.choice.is_distributed for x in operations):
            with contextlib.suppress(Exception):
                return _trace(on_auto, inputs)
        return as_written


def _trace(function: Function, inputs: Split) -> _Traced:
    """JAX remembers the jaxpr of a function that it has traced before."""
    return _Traced(function, *jax.make_jaxpr(function, return_shape=True)(inputs))


def _mesh_within(jaxpr: ClosedJaxpr) -> AnyMesh | None:
    """That of an array which the program closes over, or of one of its sharding constraints."""
    shardings = (x.params.get("sharding") for x in jaxprs.all_equations(jaxpr.jaxpr))
    meshes = (getattr(sharding, "mesh", None) for sharding in shardings)
    named = (mesh for mesh in meshes if isinstance(mesh, Mesh) and not mesh.empty)
    return whole_function.first_mesh(jaxpr.consts) or next(named, None)
