"""Runs the elements of a batch where they are, and no more of them at once than is wise.

``vmap`` would finish each step for all elements before the next, and ``shard_map`` gathers a batch
that its specs do not mention. So a primitive collects the ``vmap``s around a function, and decides
how to run them when it is lowered. Unlike a loop, the primitive hides none of our derivative rules.
"""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, Effects, Primitive, jaxpr_as_fun
from jax.extend.mlir import ir
from jax.interpreters import ad, batching, mlir
from jax.sharding import AbstractMesh, AxisType
from jax.sharding import PartitionSpec as P

from jaxmg._core.collectives import Axes
from jaxmg._core.progress import shows_progress
from jaxmg._core.settings import Settings, restored, saved
from jaxmg._core.slicing import indices
from jaxmg._core.types import Arrays, BatchAxes, Cotangents, Operand, Result, Tangents, Tree
from jaxmg._core.varying import varying_axes
from jaxmg._core.workarounds.context_mesh import on_context_devices
from jaxmg._kernels.choice import as_on_gpus, assumed_overlap
from jaxmg._kernels.forms import switch
from jaxmg._matrix import AnyMesh

Function = Callable[..., Arrays]  # of arrays, without a pytree around them


class _Level(NamedTuple):
    """One ``vmap``. The operands that have its axis have it first."""

    size: int
    mapped: tuple[bool, ...]


Levels = Sequence[_Level]  # the outermost first


def _at_once(function: Function, levels: Levels) -> Function:
    for level in levels[::-1]:
        function = jax.vmap(function, tuple(0 if is_mapped else None for is_mapped in level.mapped))
    return function


def _one_at_a_time(function: Function, levels: Levels, arrays: Arrays) -> Arrays:
    """One loop over the matrices, as nested ones would each copy a slice of the stack.

    Batch elements that share a matrix run at once, and so share its factor.
    """
    looped = [k for k, level in enumerate(levels) if level.mapped[0]]
    function = _at_once(function, [level for level in levels if not level.mapped[0]])
    if not looped:
        return function(*arrays)
    stack = arrays[0].shape[: len(looped)]

    def for_one_matrix(flat_index: Array) -> Arrays:
        index = dict(zip(looped, jnp.unravel_index(flat_index, stack), strict=True))

        def own(i: int, array: Array) -> Array:
            present = (k for k, level in enumerate(levels) if level.mapped[i])
            return array[tuple(index.get(k, slice(None)) for k in present)]

        return function(*itertools.starmap(own, enumerate(arrays)))

    found = lax.map(for_one_matrix, indices(math.prod(stack)))
    return [jnp.moveaxis(x.reshape(stack + x.shape[1:]), range(len(looped)), looped) for x in found]


@dataclasses.dataclass(frozen=True, eq=False)
class _Element:
    function: Function  # traces anew, which another context requires
    plain: Function  # what derivatives see
    one_at_a_time: bool
    mesh: AbstractMesh
    axes: Axes  # those that may split the batch
    settings: Settings
    runs_alone: bool  # without a batch, the traced program is the one to run
    linear: tuple[bool, ...]  # for each operand, whether the function is linear in it alone

    def __repr__(self) -> str:
        return f"{'one at a time' if self.one_at_a_time else 'at once'} over {self.axes}"

    @contextlib.contextmanager
    def context(self) -> Iterator[None]:
        """The context of the call, which may have returned long before a rule runs."""
        with restored(self.settings), jax.sharding.use_abstract_mesh(self.mesh):
            yield

    def run(self, levels: Levels, *arrays: Array) -> Arrays:
        def on_device(*arrays: Array) -> Arrays:
            function = self.function if self.axes else self.plain
            if self.one_at_a_time:
                return _one_at_a_time(function, levels, arrays)
            return _at_once(function, levels)(*arrays)

        if not self.axes:
            return on_device(*arrays)
        entries = split_batch([level.size for level in levels], self.axes, self.mesh)
        own = ([level.mapped[i] for level in levels] for i in range(len(arrays)))
        return jax.shard_map(
            on_device,
            mesh=on_context_devices(self.mesh),
            axis_names=set(self.axes),
            in_specs=tuple(P(*itertools.compress(entries, mapped)) for mapped in own),
            out_specs=P(*entries),
            check_vma=bool(varying_axes(arrays)),
        )(*arrays)


def split_batch(batch: Sequence[int], axes: Sequence[str], mesh: AnyMesh) -> list[Axes | None]:
    """An entry of a spec for each leading axis. A mesh axis splits the first that it divides."""
    left = list(batch)
    entries: list[Axes] = [()] * len(batch)
    for axis in axes:
        for i, size in enumerate(left):
            if size and size % mesh.shape[axis] == 0:
                left[i] //= mesh.shape[axis]
                entries[i] += (axis,)
                break
    return [entry or None for entry in entries]


def as_batch_element(
    function: Callable[..., Result],
    axes: Sequence[str] | Callable[[], Sequence[str]],
    one_at_a_time: bool,
    alone: Callable[..., Result] | None = None,
    linear: Sequence[bool] = (),
) -> Callable[..., Result]:
    """``function``, with our own rule for ``vmap``. It must close over no traced array.

    Args:
        function: Its first array is a matrix or a factor.
        axes: Auto axes of the context mesh. They share out the batch, or else repeat the work. If
            they depend on where the result is called, this is a function that gives them.
        one_at_a_time: Whether a device finishes one matrix before it starts the next.
        alone: Takes the place of ``function`` where there is neither a batch nor a derivative.
        linear: For each argument, whether the function is linear in it while the others are fixed.
            JAX can then transpose it, however it is computed.
    """

    def call(*arguments: object) -> Result:
        arrays, tree = jax.tree.flatten(arguments)

        def flat(*arrays: Array) -> Arrays:
            return jax.tree.leaves(function(*jax.tree.unflatten(tree, arrays)))

        jaxpr, results = jax.make_jaxpr(alone or function, return_shape=True)(*arguments)
        own_axes = tuple(axes() if callable(axes) else axes)
        flagged = zip(linear, arguments, strict=False)
        element = _Element(
            function=flat,
            plain=flat if alone else jaxpr_as_fun(jaxpr),
            one_at_a_time=one_at_a_time,
            mesh=jax.sharding.get_abstract_mesh(),
            axes=own_axes,
            settings=saved(jax.enable_x64, switch, as_on_gpus, assumed_overlap, shows_progress),
            runs_alone=bool(alone) or not own_axes,
            linear=tuple(flag for flag, each in flagged for _ in jax.tree.leaves(each)),
        )
        found = _primitive.bind(*arrays, jaxpr=jaxpr, element=element, levels=())
        return jax.tree.unflatten(jax.tree.structure(results), found)

    return call


def replaced(values: Sequence[Tree], wanted: list[bool], others: Sequence[Tree]) -> list[Tree]:
    rest = iter(others)
    return [next(rest) if is_wanted else x for x, is_wanted in zip(values, wanted, strict=True)]


# Its `jaxpr` is that of one batch element.
_primitive = Primitive("jaxmg_batch_element")
_primitive.multiple_results = True


@_primitive.def_effectful_abstract_eval
def _(*_: object, jaxpr: ClosedJaxpr, levels: Levels, **__: object) -> tuple[list, Effects]:
    batch = tuple(level.size for level in levels)
    unsplit = [x.update(sharding=x.sharding.update(spec=P())) for x in jaxpr.out_avals]
    return [x.update(shape=batch + x.shape) for x in unsplit], jaxpr.effects


def _run(*arrays: Array, jaxpr: ClosedJaxpr, element: _Element, levels: Levels) -> Arrays:
    batch = tuple(level.size for level in levels)
    with element.context():
        if 0 in batch:
            return [jnp.zeros(batch + x.shape, x.dtype) for x in jaxpr.out_avals]
        if element.runs_alone and not levels:
            return jaxpr_as_fun(jaxpr)(*arrays)
        return element.run(levels, *arrays)


def _lower(
    context: Any, *operands: ir.Value, jaxpr: ClosedJaxpr, element: _Element, levels: Levels
) -> Sequence[ir.Value]:
    """With ``in_shardings``, ``jit`` can have several devices though no tracer shows a mesh."""
    count = getattr(context.module_context.axis_context, "num_devices", 1)
    divides = any(level.size % count == 0 for level in levels)
    if element.mesh.empty and count > 1 and divides and jax.process_count() == 1:
        mesh = AbstractMesh((count,), ("batch",), (AxisType.Auto,))
        element = dataclasses.replace(element, mesh=mesh, axes=mesh.axis_names)
    return mlir.lower_fun(_run)(context, *operands, jaxpr=jaxpr, element=element, levels=levels)


def _batch(
    arrays: Arrays, axes: BatchAxes, *, jaxpr: ClosedJaxpr, element: _Element, levels: Levels
) -> tuple[Arrays, list[int]]:
    pairs = list(zip(arrays, axes, strict=True))
    size = next(x.shape[axis] for x, axis in pairs if axis is not None)
    level = _Level(size, tuple(axis is not None for axis in axes))
    moved = [x if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in pairs]
    # A vmap with an spmd_axis_name makes its arrays vary over more axes than were traced.
    types = list(zip(jaxpr.in_avals, (jax.typeof(x).manual_axis_type for x in moved), strict=True))
    if any(traced.manual_axis_type != kind for traced, kind in types):
        with element.context():
            retyped = (traced.update(manual_axis_type=kind) for traced, kind in types)
            jaxpr = jax.make_jaxpr(element.function)(*retyped)
        element = dataclasses.replace(element, plain=jaxpr_as_fun(jaxpr))
    found = _primitive.bind(*moved, jaxpr=jaxpr, element=element, levels=(level, *levels))
    return found, [0] * len(found)


def _jvp(
    arrays: Arrays, tangents: Tangents, *, jaxpr: ClosedJaxpr, element: _Element, levels: Levels
) -> tuple[Arrays, Tangents]:
    moving = [not isinstance(tangent, ad.Zero) for tangent in tangents]
    function = _at_once(element.plain, levels)
    own, d_own = (list(itertools.compress(x, moving)) for x in (arrays, tangents))
    with element.context():
        results, changes = jax.jvp(lambda *x: function(*replaced(arrays, moving, x)), own, d_own)
    return results, [
        ad.Zero(jax.typeof(x).to_tangent_aval()) if dx.dtype == jax.dtypes.float0 else dx
        for x, dx in zip(results, changes, strict=True)
    ]


def _transpose(
    cotangents: Tangents, *arrays: Operand, jaxpr: ClosedJaxpr, element: _Element, levels: Levels
) -> Cotangents:
    """For ``jax.linear_transpose``. A linear function is its own derivative, at any point."""
    linear = list(map(ad.is_undefined_primal, arrays))
    used = [not isinstance(cotangent, ad.Zero) for cotangent in cotangents]

    def function(*own: Array) -> Arrays:
        results = _at_once(element.plain, levels)(*replaced(arrays, linear, own))
        return list(itertools.compress(results, used))

    types = [x.aval for x in itertools.compress(arrays, linear)]
    if element.linear and list(itertools.compress(element.linear, linear)) != [True]:
        raise TypeError(
            "Only a linear function has a transpose. A solve is linear in b, and a product in one "
            "operand at a time. For a derivative, use jax.vjp."
        )
    with element.context():
        if element.linear:
            # XLA aborts on an all_to_all of zeros that it can see.
            zeros = lax.optimization_barrier(list(map(ad.zeros_like_aval, types)))
            transposed = jax.vjp(function, *zeros)[1]
        else:
            transposed = jax.linear_transpose(function, *types)
        found = transposed(list(itertools.compress(cotangents, used)))
    return replaced([None] * len(arrays), linear, found)


_primitive.def_impl(_run)
mlir.register_lowering(_primitive, _lower)
batching.primitive_batchers[_primitive] = _batch
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
