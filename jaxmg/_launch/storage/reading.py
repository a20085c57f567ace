"""Reads a matrix from a source."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding
from jax.typing import DTypeLike

from jaxmg._core.arguments import SUPPORTED_TYPES, floating_type, refuse_mask
from jaxmg._core.compiled import kept
from jaxmg._launch import agreement
from jaxmg._launch.storage.pieces import (
    Block,
    Sides,
    block_of,
    corner,
    name_of,
    pieces_of,
    sides_of,
)
from jaxmg._launch.storage.steps import in_every_process, on_single_devices
from jaxmg._launch.workarounds.lock import is_tracing
from jaxmg._matrix import Placement


def read(placement: Placement, source: Any, dtype: DTypeLike | None) -> tuple[Array, Sides]:
    """The padded array, and the true shape."""
    if is_tracing() or not isinstance(placement.mesh, Mesh):
        raise TypeError("A source cannot be read under jit or grad. Pass the ShardedMatrix in.")
    with in_every_process(placement, "checking the source"):
        sides = require_sides(source)
        source = source.tocsr() if scipy.sparse.issparse(source) else source
        held = type_for(_type_of_slices(source), dtype)
    if agreement.differ(placement, [*sides, held.num]):
        raise ValueError(f"The processes gave different shapes or types: {sides} and {held} here.")

    sharding = NamedSharding(placement.mesh, placement.spec)
    shape = placement.padded(placement.spec, sides)
    sharers: dict[tuple[range, ...], list[jax.Device]] = {}
    for device, index in sharding.addressable_devices_indices_map(shape).items():
        sharers.setdefault(block_of(index, sides), []).append(device)
    shards: list[Array] = []
    with in_every_process(placement, "reading the source"), on_single_devices():
        for block, (device, *others) in sharers.items():
            shard = _read_block(source, block, sharding.shard_shape(shape), held, device)
            shards += [shard, *(jax.device_put(shard, other) for other in others)]
    return jax.make_array_from_single_device_arrays(shape, sharding, shards, dtype=held), sides


def require_sides(source: object) -> Sides:
    shape = getattr(source, "shape", None)
    if shape is None:
        raise TypeError(
            f"source must have a shape and allow slices, got {type(source).__name__}. Open a file "
            "first, as with np.load(path, mmap_mode='r') or h5py.File(path)[name]."
        )
    if len(shape) != 2:
        raise ValueError(f"source must be a matrix, of shape (M, N), got {tuple(shape)}.")
    return tuple(map(int, shape))


def type_for(given: np.dtype, dtype: DTypeLike | None) -> np.dtype:
    """The type in which a source is held."""
    if not (jnp.issubdtype(given, jnp.number) or given.kind == "b"):
        raise TypeError(f"source must hold numbers, got dtype {given}.")
    if dtype is None and jnp.issubdtype(given, jnp.inexact) and given.name not in SUPPORTED_TYPES:
        raise TypeError(f"source has dtype {given}. Convert it with dtype='float32' or another.")
    held = floating_type("the matrix", given if dtype is None else dtype)
    if given.kind == "c" and held.kind != "c":
        raise TypeError(f"source is {given}, and dtype={held} would drop its imaginary parts.")
    return jax.dtypes.canonicalize_dtype(held)


def _type_of_slices(source: Any) -> np.dtype:
    try:
        return _read_piece(source, (slice(0, 0), slice(0, 0))).dtype
    except (TypeError, LookupError) as error:
        raise TypeError(
            f"source must allow slices such as [0:2, 0:3]; of a DataFrame, pass .to_numpy(). This "
            f"{type(source).__name__} gave: {error}"
        ) from error


def _read_piece(source: Any, piece: Block) -> np.ndarray:
    try:
        found = source[piece]
    except Exception as error:
        error.add_note(f"jaxmg could not read the slice [{name_of(piece)}] of the source.")
        raise
    refuse_mask("source", found)
    values = found.toarray() if scipy.sparse.issparse(found) else np.asarray(found)
    if values.shape != sides_of(piece):
        raise ValueError(f"The slice [{name_of(piece)}] of the source has shape {values.shape}.")
    return values


def _read_block(
    source: Any, block: tuple[range, ...], shape: Sides, dtype: np.dtype, device: jax.Device
) -> Array:
    shard = _filler(shape)(jax.device_put(np.zeros((), dtype), device))
    for piece in pieces_of(source, block):
        values = _read_piece(source, piece).astype(dtype, "C", "same_kind", copy=False)
        # Waiting keeps pieces from piling up in a queue.
        shard = _inserter(shape, dtype)(shard, values, corner(piece, block)).block_until_ready()
    return shard


@kept
def _filler(shape: Sides) -> Callable[[Array], Array]:
    return jax.jit(functools.partial(lax.broadcast, sizes=shape))


@kept
def _inserter(*_: object) -> Callable[..., Array]:
    return jax.jit(functools.partial(lax.dynamic_update_slice), donate_argnums=0)
