"""A function that is linear in each of its arrays, and that JAX need not see into.

It names its own transposes, so JAX can differentiate it to any order. It is traced only when it is
lowered, so an unused product costs nothing, and equal ones are traced once.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple, Protocol, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxmg._core.types import Arrays, BatchAxes, Pair, Tangents
from jaxmg._core.varying import uniformly_varying, vary, varying_axes

Item = TypeVar("Item")


class Multilinear(Protocol):
    """It must be hashable. Its arrays and its result have one type."""

    @property
    def result_shape(self) -> tuple[int, ...]: ...

    def apply(self, *arrays: Array) -> Array: ...

    def transposed(self, index: int) -> "Multilinear":
        """The function that takes the result's cotangent at ``index``, and gives that array's."""


class _Batch(NamedTuple):
    """One ``vmap``. The arrays that have its axis have it first."""

    size: int
    in_arrays: tuple[bool, ...]
    in_result: bool  # if not, the results of the batch elements are added up


Batches = tuple[_Batch, ...]  # the outermost first


def multilinear(function: Multilinear, *arrays: Array) -> Array:
    return _bind(arrays, function, ())


def _bind(arrays: Arrays, function: Multilinear, batches: Batches) -> Array:
    return _primitive.bind(*vary(arrays, varying_axes(arrays)), function=function, batches=batches)


def _result_shape(function: Multilinear, batches: Sequence[_Batch]) -> tuple[int, ...]:
    return (*(batch.size for batch in batches if batch.in_result), *function.result_shape)


def _run(*arrays: Array, function: Multilinear, batches: Sequence[_Batch]) -> Array:
    """The batch elements run one at a time, as kernels that work in place need."""
    if not batches:
        return uniformly_varying(function.apply)(*arrays)
    batch, *inner = batches
    stacks = [x if mapped else None for x, mapped in zip(arrays, batch.in_arrays, strict=True)]

    def of_element(slices: Sequence[Array | None]) -> Array:
        own = (x if part is None else part for x, part in zip(arrays, slices, strict=True))
        return _run(*own, function=function, batches=inner)

    if batch.in_result:
        return lax.scan(lambda _, own: (None, of_element(own)), None, stacks, batch.size)[1]
    zeros = vary(jnp.zeros(_result_shape(function, inner), arrays[0].dtype), varying_axes(arrays))
    return lax.scan(lambda sums, own: (sums + of_element(own), None), zeros, stacks, batch.size)[0]


def _result_type(
    first: jax.core.ShapedArray, *_: object, function: Multilinear, batches: Sequence[_Batch]
) -> jax.core.ShapedArray:
    unsplit = first.sharding.update(spec=jax.P())
    return first.update(shape=_result_shape(function, batches), weak_type=False, sharding=unsplit)


def _jvp(arrays: Arrays, tangents: Tangents, *, function: Multilinear, batches: Batches) -> Pair:
    terms = (
        _bind(_replaced(arrays, index, tangent), function, batches)
        for index, tangent in enumerate(tangents)
        if not isinstance(tangent, ad.Zero)
    )
    return _bind(arrays, function, batches), functools.reduce(lax.add, terms)


def _transpose(
    cotangent: Array | ad.Zero, *arrays: Array, function: Multilinear, batches: Batches
) -> tuple[Array | None, ...]:
    nothing: Sequence[Array | None] = [None] * len(arrays)
    if isinstance(cotangent, ad.Zero):
        return tuple(nothing)
    [index] = (k for k, x in enumerate(arrays) if ad.is_undefined_primal(x))
    swapped = tuple(
        _Batch(size, _replaced(in_arrays, index, in_result), in_arrays[index])
        for size, in_arrays, in_result in batches
    )
    found = _bind(_replaced(arrays, index, cotangent), function.transposed(index), swapped)
    return _replaced(nothing, index, found)


def _batch(
    arrays: Arrays, axes: BatchAxes, *, function: Multilinear, batches: Batches
) -> tuple[Array, int]:
    pairs = list(zip(arrays, axes, strict=True))
    size = next(x.shape[axis] for x, axis in pairs if axis is not None)
    batch = _Batch(size, tuple(axis is not None for axis in axes), in_result=True)
    moved = [x if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in pairs]
    return _bind(moved, function, (batch, *batches)), 0


def _replaced(items: Sequence[Item], index: int, item: Item) -> tuple[Item, ...]:
    return (*items[:index], item, *items[index + 1 :])


_primitive = Primitive("jaxmg_multilinear")
_primitive.def_impl(_run)
_primitive.def_abstract_eval(_result_type)
mlir.register_lowering(_primitive, mlir.lower_fun(_run, multiple_results=False))
batching.primitive_batchers[_primitive] = _batch
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
