"""Finds out whether the processes of a mesh were given the same arrays.

Each process takes its devices' shards from its own copy of a NumPy array, so different copies would
be mixed into one problem. A few numbers for each array are exchanged, never the array itself.
The copies of a replicated JAX array can differ too, since each process computes its own.
"""

import functools
import math
import zlib
from collections.abc import Callable, Sequence
from typing import Any, TypeGuard

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import PartitionSpec as P

from jaxmg._core.collectives import position
from jaxmg._core.compiled import kept
from jaxmg._core.numerics import largest_part, standard_promotion
from jaxmg._core.status import Status
from jaxmg._core.types import Matrix, Pair, Result
from jaxmg._launch.workarounds.launcher import launcher
from jaxmg._launch.workarounds.lock import is_tracing
from jaxmg._matrix import AnyMesh, Placement
from jaxmg._planning.meshes import on_auto_axes, typed_here

Positions = tuple[int, ...]
Results = tuple[object, ...]  # arrays and factors
Summarise = Callable[[Array], Pair]  # numbers, and their tolerances

# JAX arrays above this size are not compared: that can take a copy, and XLA splits a traced one.
_MOST_ENTRIES = 2**22
# In units of eps times the norm. Unlike hosts may round a replicated computation differently.
_ROUNDING = 64


def is_own(array: object) -> bool:
    """Whether this process holds all of a concrete array."""
    if isinstance(array, jax.core.Tracer):
        return False
    return isinstance(array, np.ndarray) or getattr(array, "is_fully_addressable", False)


def require_equal(placement: Placement, arrays: Sequence[object]) -> bool:
    """Raises in all processes if their arrays differ. Returns False if ``jit`` hides the answer."""
    own = [value for value in map(_value, arrays) if is_own(value)]
    if not own:
        return True
    with jax.transfer_guard("allow"):
        differs = launcher(placement, _comparison(placement, _exactly))(_digest(own))
        if isinstance(differs, jax.core.Tracer):
            return False
        if differs:
            raise ValueError(
                "The processes passed different arrays. A NumPy array, or a JAX array on one "
                "process's devices, must be whole and equal in all of them. To join a part from "
                "each, use jax.make_array_from_process_local_data."
            )
    return True


def differ(placement: Placement, numbers: Sequence[int]) -> bool:
    """Whether the processes of the mesh gave different numbers. Each waits for all the others."""
    if placement.single_process:
        return False
    compare = launcher(placement, _comparison(placement, _exactly))
    with jax.transfer_guard("allow"):
        return bool(compare(np.array(numbers, np.uint32)))


def bind(placement: Placement, jitted: Callable[..., Result]) -> Callable[..., Result]:
    """Makes a jitted routine run on this mesh. Its arrays must have been through `move_all`.

    All processes must agree on the user's arrays: those outside a tuple, and boxed scalars.
    """
    launch = launcher(placement, jitted)
    if placement.single_process or placement.mesh.manual_axes:
        return launch

    def call(*arrays: object) -> Result:
        if is_tracing():
            return _call_guarded(placement, jitted, *arrays)
        _require_alike(placement, [x for x in map(_value, arrays) if _has_copies(x)])
        return launch(*arrays)

    return call


def _has_copies(array: object) -> bool:
    """Whether several devices hold, or under ``jit`` may hold, the same part of a small array."""
    if not (isinstance(array, Array) and 0 < array.size <= _MOST_ENTRIES) or is_own(array):
        return False
    if isinstance(array, jax.core.Tracer):
        return True
    return math.prod(array.sharding.shard_shape(array.shape)) * len(array.devices()) > array.size


def _require_alike(placement: Placement, arrays: Sequence[Array]) -> None:
    """Raises in all processes if the copies of a replicated array differ."""
    with jax.transfer_guard("allow"):
        if any(launcher(placement, _comparison(placement, _summary))(x) for x in arrays):
            raise ValueError(
                "The processes passed different arrays: the copies of a replicated array differ, "
                "or what the f of funm gave. Compute it in the same way in all of them."
            )


def _call_guarded(placement: Placement, jitted: Callable[..., Result], *arrays: object) -> Result:
    """``jitted(*arrays)`` under a transformation, where no exception can depend on the data.

    If an array differs, the results are NaN, and one of type int32 is a failed status. The array is
    spoilt in all processes alike, since they might else take different branches and hang.
    """
    values = [*map(_value, arrays)]
    own = tuple(i for i, value in enumerate(values) if is_own(value))
    copied = tuple(i for i, value in enumerate(values) if _has_copies(value))
    if not (own or copied):
        return launcher(placement, jitted)(*arrays)
    with jax.transfer_guard("allow"):
        digest = _digest([values[i] for i in own])
        arrays = tuple(np.asarray(x) if is_own(x) else x for x in arrays)
        return launcher(placement, _guarded(placement, jitted, own, copied))(digest, *arrays)


def _is_boxed(argument: object) -> TypeGuard[tuple[Matrix]]:
    """Whether an argument is a scalar alone in a tuple, as ``rcond`` is passed."""
    return isinstance(argument, tuple) and len(argument) == 1 and np.ndim(argument[0]) == 0


def _value(array: object) -> Any:
    """The concrete value of an argument if there is one, as under ``grad`` without ``jit``."""
    array = array[0] if _is_boxed(array) else array
    value = array.to_concrete_value() if isinstance(array, jax.core.Tracer) else None
    return array if value is None else value


@kept
def _comparison(placement: Placement, summarise: Summarise) -> Callable[..., Array]:
    return jax.jit(functools.partial(_differs, placement, summarise))


@kept
def _guarded(
    placement: Placement, jitted: Callable[..., Results], own: Positions, copied: Positions
) -> Callable[..., Results]:
    @standard_promotion()
    def jaxmg_guarded(digest: Array, *given: Any) -> Results:
        boxed = [i for i, x in enumerate(given) if _is_boxed(x)]
        bare = [x[0] if i in boxed else x for i, x in enumerate(given)]
        with typed_here(placement.mesh, bare) as arrays:
            differs = {i: _differs(placement, _summary, arrays[i]) for i in copied}
            differs |= dict.fromkeys(own, _differs(placement, _exactly, digest))
            integers = [i for i in differs if not jnp.issubdtype(arrays[i].dtype, jnp.inexact)]
            for i in differs:
                if i in integers:  # a process whose constant is zero must not drop the collective
                    kept_in = lax.optimization_barrier(arrays[i])
                    arrays[i] = jnp.where(differs[i], jnp.zeros((), arrays[i].dtype), kept_in)
                elif i in own:
                    arrays[i] = _nan_if(differs[i], arrays[i])
                else:
                    arrays[i] = _nan_if_different(placement, arrays[i])
            results = jitted(*((x,) if i in boxed else x for i, x in enumerate(arrays)))
            for i in differs:
                spreads_nan = i not in integers and i not in boxed
                report = functools.partial(_reported, differs[i], is_nan_already=spreads_nan)
                results = tuple(map(report, results))
            return results

    return jax.jit(jaxmg_guarded)


def _nan_if_different(placement: Placement, array: Array) -> Array:
    """It poses as a solve with the identity, so that a routine stays linear in the array."""

    def solve(_: Callable, x: Array) -> Array:
        return _nan_if(_differs(placement, _summary, x), x)

    return lax.custom_linear_solve(lambda x: x, array, solve, lambda _, x: x)


def _reported(failed: Array, result: object, is_nan_already: bool) -> object:
    if not isinstance(result, Array):
        return result
    if result.dtype == np.int32:
        return jnp.where(failed, np.int32(Status.VERIFICATION_FAILED), result)
    return result if is_nan_already or result.dtype.kind not in "fc" else _nan_if(failed, result)


def _nan_if(failed: Array, array: Array) -> Array:
    """Linear in the array. A complex product would turn the other part of an Inf into NaN."""
    if jnp.iscomplexobj(array):
        return lax.complex(_nan_if(failed, array.real), _nan_if(failed, array.imag))
    return array * jnp.where(failed, np.nan, 1.0).astype(array.dtype)


@standard_promotion()
def _differs(placement: Placement, summarise: Summarise, array: Array) -> Array:
    def on_mesh(mesh: AnyMesh, array: Array) -> tuple[Array]:
        compare = functools.partial(_any_apart, tuple(mesh.axis_names))
        on_each = jax.shard_map(compare, mesh=mesh, in_specs=P(), out_specs=P(), check_vma=False)
        return (on_each(*summarise(array)),)

    return on_auto_axes(placement.mesh, on_mesh, [P()], lax.stop_gradient(array))[0]


def _any_apart(axes: tuple[str, ...], summary: Array, allowed: Array) -> Array:
    """XLA takes the operands to be replicated, and might drop a collective of them alone."""
    own_row = (jnp.arange(lax.axis_size(axes)) == position(axes))[:, None]
    table, allowed = (lax.psum(jnp.where(own_row, x[None], 0), axes) for x in (summary, allowed))
    return (table.max(0) - table.min(0) > allowed.max(0)).any()


def _summary(array: Array) -> Pair:
    """Sums with scattered weights, and by how much rounding may move each.

    Each column counts at its own scale, so that a large one hides no other.
    """
    x = array if array.dtype.kind in "fc" else array.astype(float)
    x = x.reshape(-1, 1) if x.ndim < 2 else x
    finite, info = jnp.isfinite(x), jnp.finfo(x.dtype)
    x, weights = jnp.where(finite, x, 0), _weights(x.shape).astype(info.dtype)
    largest = largest_part(x).max(-2, keepdims=True, initial=info.tiny)
    x, orders = x / jnp.minimum(largest, 1 / info.tiny), jnp.log(largest)
    total, norm = (weights * x).sum(), jnp.sqrt((jnp.abs(x) ** 2).sum())
    order, order_norm = (weights[..., :1, :] * orders).sum(), jnp.sqrt((1 + orders**2).sum())
    summary = order, total.real, total.imag, jnp.where(finite, 0, weights).sum()
    scales = order_norm, norm, norm, jnp.sqrt((~finite).sum(dtype=info.dtype))
    return jnp.stack(summary), _ROUNDING * info.eps * jnp.stack(scales)


def _weights(shape: tuple[int, ...]) -> Array:
    """Of either sign and of magnitude 1 to 2, by a hash of the position."""
    bits = jnp.ones(shape, np.uint32)
    for axis in range(len(shape)):
        bits = (bits + lax.broadcasted_iota(np.uint32, shape, axis)) * np.uint32(0x9E3779B1)
        bits = (bits ^ bits >> 15) * np.uint32(0x85EBCA6B)
    fraction = lax.bitcast_convert_type(bits ^ bits >> 13, np.int32).astype(np.float32) / 2.0**31
    return fraction + jnp.sign(fraction)


def _exactly(digest: Array) -> Pair:
    return digest, jnp.zeros_like(digest)


def _digest(arrays: Sequence[Matrix]) -> np.ndarray:
    """A checksum of the values. It ignores the kind of NaN, the sign of zero and the strides."""
    digest = 0
    for array in map(np.asarray, arrays):
        digest = zlib.crc32(f"{array.shape}{array.dtype}".encode(), digest)
        flags: Any = ["external_loop", "buffered", "zerosize_ok"]
        for strip in np.nditer(array, flags, order="C", buffersize=2**15):
            values = np.array(strip)
            if values.dtype.kind in "fc":
                values[np.isnan(values)] = np.nan
                values += 0
            digest = zlib.crc32(values.view(np.uint8).data, digest)
    return np.array([digest], np.uint32)
