"""Joins the forms of a kernel. Only the one that a program is lowered with is ever traced."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import jax
import numpy as np
from jax import Array
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.extend.mlir import ir
from jax.interpreters import batching, mlir

from jaxmg._core.arguments import SUPPORTED_TYPES
from jaxmg._core.numerics import standard_promotion
from jaxmg._core.types import Arguments, Arrays, BatchAxes, Result
from jaxmg._core.varying import uniformly_varying, vary, varying_axes
from jaxmg._kernels import targets
from jaxmg._kernels.descriptor import arrays_of, operands_of
from jaxmg._kernels.forms import Choice, chosen, hints_layouts, switch
from jaxmg._kernels.window import Window

Spec = jax.ShapeDtypeStruct
Form = Callable[..., Arrays]


def kernel(
    updates: int = 0,
    results: Callable[..., Sequence[Spec]] = lambda *_, **__: (),
    attributes: tuple[str, ...] = (),
    types: tuple[str, ...] = SUPPORTED_TYPES,
    batches_in_lax: bool = False,
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Makes a function the ``lax`` form of the native kernels of its name.

    Its positional arguments are arrays, windows, staircases and integers. A handler gets them
    as `operands_of` packs them.

    Args:
        updates: This many of the first results replace the arrays of the first arguments, in place.
        results: Gives the shapes of the other results, from the arguments.
        attributes: The names of the static keyword arguments that the handlers take too.
        types: The types of the first array that the handlers support.
        batches_in_lax: Whether ``vmap`` takes the ``lax`` form, and not a loop over the handler.
    """

    def decorate(lax_form: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        @functools.wraps(lax_form)
        def dispatch(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
            leaves, tree = jax.tree.flatten(arguments)
            traced = vary([leaf for leaf in leaves if not isinstance(leaf, int)])
            arrays = arrays_of(arguments)
            shapes = [*map(like, arrays[:updates]), *results(*arguments, **options)]
            choice = chosen.value._replace(exports_lax=switch.value == "auto")
            if switch.value == "lax" or arrays[0].dtype.name not in types:
                choice = choice._replace(form="lax")
            call = _Call(
                lax_form=lax_form,
                tree=tree,
                static=tuple(leaf if isinstance(leaf, int) else None for leaf in leaves),
                options=tuple(((lax_form.__kwdefaults__ or {}) | options).items()),
                attributes=attributes,
                updates=updates,
                results=tuple(shapes),
                choice=choice,
                batches_in_lax=batches_in_lax,
                x64=jax.enable_x64.value,
                sharers=max(1, jax.sharding.get_abstract_mesh().size // jax.process_count()),
            )
            found = _primitive.bind(*vary(traced, varying_axes(traced)), call=call, batches=())
            return cast(Result, tuple(found) if len(found) > 1 else found[0])

        return dispatch

    return decorate


def like(array: Array) -> Spec:
    return Spec(array.shape, array.dtype)


@dataclasses.dataclass(frozen=True)
class _Call:
    """All of a kernel's call but the traced arguments."""

    lax_form: Callable[..., object]
    tree: jax.tree_util.PyTreeDef
    static: tuple[int | None, ...]  # the leaves of the arguments; None for a traced one
    options: tuple[tuple[str, Any], ...]
    attributes: tuple[str, ...]
    updates: int
    results: tuple[Spec, ...]
    choice: Choice
    batches_in_lax: bool
    x64: bool
    sharers: int  # the devices that call BLAS at once, and so have to share its threads

    def __repr__(self) -> str:
        return f"{self.lax_form.__name__}{dict(self.options)}"

    def in_lax(self, *traced: Array) -> Arrays:
        arguments = jax.tree.map(
            lambda x: x.clipped() if isinstance(x, Window) else x,
            self._arguments(traced),
            is_leaf=lambda x: isinstance(x, Window),
        )
        return jax.tree.leaves(self.lax_form(*arguments, **dict(self.options)))

    def natively(self, target: str, *traced: Array) -> Arrays:
        arguments = self._arguments(traced)
        attributes = {name: value for name, value in self.options if name in self.attributes}
        if self.choice.form == "cpu":
            attributes["sharers"] = self.sharers
        in_place = {i: i for i in range(self.updates)}
        call = jax.ffi.ffi_call(
            target, self.results, input_output_aliases=in_place, vmap_method="sequential"
        )
        operands = vary(operands_of(arguments))
        found = call(*operands, **{name: np.int32(value) for name, value in attributes.items()})
        # The GPU compiler of JAX 0.11 fuses a handler with a later update of its result, and fails.
        return jax.lax.optimization_barrier(found) if self.choice.form == "cuda" else found

    def _arguments(self, traced: Arrays) -> tuple[object, ...]:
        rest = iter(traced)
        return self.tree.unflatten(next(rest) if leaf is None else leaf for leaf in self.static)


# `batches` has the size and the operands' axes of each vmap, innermost first.
Batches = tuple[tuple[int, tuple[int | None, ...]], ...]

_primitive = Primitive("jaxmg_kernel")
_primitive.multiple_results = True


@_primitive.def_abstract_eval
def _(*operands: ShapedArray, call: _Call, batches: Batches) -> list[ShapedArray]:
    leading, first = tuple(size for size, _ in reversed(batches)), operands[0]
    unsplit = first.sharding.update(spec=jax.P())
    return [
        first.update(shape=leading + x.shape, dtype=x.dtype, weak_type=False, sharding=unsplit)
        for x in call.results
    ]


@_primitive.def_impl
def _(*operands: Array, **parameters: object) -> Arrays:
    with jax.disable_jit(False):
        return jax.jit(functools.partial(_primitive.bind, **parameters))(*operands)


def _batch(
    operands: Arrays, axes: BatchAxes, *, call: _Call, batches: Batches
) -> tuple[Arrays, list[int]]:
    size = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)
    found = _primitive.bind(*operands, call=call, batches=(*batches, (size, tuple(axes))))
    return found, [0] * len(found)


def _lower(
    platform: str | None, context: Any, *operands: ir.Value, call: _Call, batches: Batches
) -> Sequence[ir.Value]:
    name, choice = call.lax_form.__name__, call.choice
    exported = context.module_context.lowering_parameters.for_export
    is_native = platform == choice.lowered_for and not (exported and choice.exports_lax)
    is_native &= not (batches and call.batches_in_lax)
    target = targets.find(choice.form, name) if is_native else None
    form: Form = functools.partial(call.natively, target) if target else call.in_lax
    form = uniformly_varying(form)
    for _, axes in batches:
        form = jax.vmap(form, axes)
    # Lowering may happen outside the contexts that the call was traced in.
    hints = hints_layouts(platform == "cuda" and not exported)
    with jax.enable_x64(call.x64), standard_promotion(), hints:
        return mlir.lower_fun(jax.named_call(form, name=name))(context, *operands)


batching.primitive_batchers[_primitive] = _batch
mlir.register_lowering(_primitive, functools.partial(_lower, None))
for _platform in ("cpu", "cuda"):
    mlir.register_lowering(_primitive, functools.partial(_lower, _platform), platform=_platform)
