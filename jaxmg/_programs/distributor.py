"""Traces a function in a form that can be distributed, finds its mesh, and launches it."""

import functools
import inspect
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr
from jax.sharding import AbstractMesh, Mesh

from jaxmg._core.types import Arrays
from jaxmg._launch import gathers, whole_function
from jaxmg._launch.whole_function import Function, Split
from jaxmg._matrix import AnyMesh
from jaxmg._planning.resolve import usable_axes
from jaxmg._programs import jaxprs, survey
from jaxmg._programs.rewriter import Rewriter
from jaxmg._programs.survey import Policy

NO_MESH = AbstractMesh((), ())
_MOST_SIGNATURES = 256


class _Traced(NamedTuple):
    function: Function
    jaxpr: ClosedJaxpr
    outputs: Split  # their types

    @classmethod
    def of(cls, function: Function, inputs: Split) -> "_Traced":
        """JAX remembers the jaxpr of a function that it has traced before."""
        return cls(function, *jax.make_jaxpr(function, return_shape=True)(inputs))


class Distributor:
    """Keeps the distributed programs of a function in a ``cache``.

    A mirror ``always_splits`` its large matrices. A user's program without large linear algebra
    stays as it is.
    """

    def __init__(
        self,
        f: Callable,
        min_size: int | None,
        cache: Callable,
        default_mesh: Callable[[], AnyMesh],
        always_splits: bool = False,
    ) -> None:
        self._f, self._min_size, self._always_splits = f, min_size, always_splits
        self._default_mesh, self._jitted = default_mesh, cache(self._jit)
        self._form_for = functools.lru_cache(_MOST_SIGNATURES)(_place_for_a_form)
        self._warned: set[str] = set()

    def call(self, given: AnyMesh | None, args: tuple, kwargs: dict) -> Any:
        traced, mesh, inputs = self._trace(given, args, kwargs)
        splits = self._always_splits or bool(whole_function.sharded_matrices(inputs.tree))
        jitted = self._jitted(traced.jaxpr.jaxpr, mesh, splits and mesh.size > 1)
        operands = whole_function.moved(mesh, (list(traced.jaxpr.consts), inputs.arrays))
        found = whole_function.launch(mesh, jitted, operands)
        gathers.warn_of_replicated(whole_function.by_rows(mesh), found)
        return jax.tree.unflatten(jax.tree.structure(traced.outputs), found).tree

    def report(self, given: AnyMesh | None, args: tuple, kwargs: dict) -> str:
        traced, mesh, _ = self._trace(given, args, kwargs)
        return survey.table(Policy(mesh, self._min_size).operations(traced.jaxpr.jaxpr))

    def _jit(self, jaxpr: Jaxpr, mesh: AnyMesh, splits: bool) -> Callable[..., Arrays]:
        """What ``f`` closes over is an argument here, or ``jit`` would gather it as a constant."""

        def distributed(operands: tuple[Arrays, Arrays]) -> Arrays:
            return Rewriter(Policy(mesh, self._min_size), self._warned, splits).run(
                jaxpr, *operands
            )

        return jax.jit(distributed, inline=True)

    def _trace(self, given: AnyMesh | None, *arguments: object) -> tuple[_Traced, AnyMesh, Split]:
        mesh = whole_function.mesh_for(given, jax.tree.leaves(arguments))
        inputs = Split.of(whole_function.moved(mesh, arguments))
        # A vmap whose batch an Explicit axis splits leaves each matrix whole on its device.
        is_batch_split = not mesh.manual_axes and len(usable_axes(mesh)) < len(mesh.axis_names)
        signature = (
            jax.tree.structure(inputs),
            *map(jax.typeof, inputs.arrays),
            mesh,
            is_batch_split,
        )
        may_change = any(_may_change(x[1]) for x in inputs.others if x)
        form = [] if may_change else self._form_for(signature)
        if form:
            traced = _Traced.of(form[0], inputs)
        else:
            traced = self._best_form(NO_MESH if is_batch_split else mesh, inputs)
            form.append(traced.function)
        if mesh.empty:
            mesh = _mesh_within(traced.jaxpr) or self._default_mesh()
        return traced, NO_MESH if is_batch_split else mesh, inputs

    def _best_form(self, mesh: AnyMesh, inputs: Split) -> _Traced:
        """A function that cannot take a `ShardedMatrix` gets its array."""
        function = whole_function.of_arrays(self._f)
        try:
            return self._on_best_axes(function, mesh, inputs)
        except (TypeError, AttributeError):
            if not whole_function.sharded_matrices(inputs.tree):
                raise
        return self._on_best_axes(whole_function.with_plain_arrays(function, mesh), mesh, inputs)

    def _on_best_axes(self, function: Function, mesh: AnyMesh, inputs: Split) -> _Traced:
        """On Explicit axes JAX refuses to factor a split matrix, or types its factor as whole.

        So large linear algebra is traced on Auto axes, unless ``f`` itself needs Explicit ones.
        """
        if not mesh.explicit_axes or mesh.manual_axes:
            return _Traced.of(function, inputs)
        written = _try(function, inputs)
        if written is None:
            return _Traced.of(whole_function.under_auto_axes(function, mesh), inputs)
        operations = Policy(mesh, self._min_size).operations(written.jaxpr.jaxpr)
        if not (self._always_splits or any(x.choice.is_distributed for x in operations)):
            return written
        on_auto = whole_function.under_auto_axes(function, mesh, written.jaxpr.out_avals)
        return _try(on_auto, inputs) or written


def _place_for_a_form(signature: Hashable) -> list[Function]:
    return []


def _may_change(value: object) -> bool:
    """Whether a static argument can equal an earlier one, and yet differ, as ``self`` can.

    Functions and classes have a name, and count as fixed, as they do for ``jit``.
    """
    is_compared_by_value = type(value).__hash__ not in (None, object.__hash__)
    return inspect.ismethod(value) or not (is_compared_by_value or hasattr(value, "__name__"))


def _try(function: Function, inputs: Split) -> _Traced | None:
    """JAX does not export the class of its sharding errors. Any other recurs in the other form."""
    try:
        return _Traced.of(function, inputs)
    except Exception:
        return None


def _mesh_within(jaxpr: ClosedJaxpr) -> AnyMesh | None:
    """That of an array which the program closes over, or one that it names."""
    parameters = jax.tree.leaves([[*x.params.values()] for x in jaxprs.all_equations(jaxpr.jaxpr)])
    meshes = (x.mesh if isinstance(x, jax.NamedSharding) else x for x in parameters)
    named = (mesh for mesh in meshes if isinstance(mesh, Mesh) and not mesh.empty)
    return whole_function.first_mesh(jaxpr.consts) or next(named, None)
