"""Runs a function on each device's part of some arrays that are split alike."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import PartitionSpec as P

from jaxmg._arguments import Matrix
from jaxmg._collectives import Axes
from jaxmg._numerics import standard_promotion
from jaxmg._placement import AnyMesh, Placement, entry_axes, mesh_of
from jaxmg._resolve import own_spec, resolve_mesh


def place(
    arrays: Sequence[Matrix], mesh: Any, rank: int, along: int, default: Callable
) -> Placement:
    """Its row axes split axis ``along``, and its batch axes each of the ``rank`` axes but that.

    They are those of the first array that visibly names any, or else ``default(parts)`` is the
    array axis that the whole mesh splits.
    """
    mesh = resolve_mesh(next((x for x in arrays if mesh_of(x)), arrays[0]), mesh)
    if mesh.manual_axes:
        raise ValueError("This routine takes whole sharded arrays. Call it outside shard_map.")
    specs = ((own_spec(x, mesh) or P())[:rank] for x in arrays)
    entries = next(([*map(entry_axes, spec)] for spec in specs if any(spec)), None)
    if entries is None:
        entries = [()] * rank
        entries[default(mesh.size)] = tuple(mesh.axis_names)
    entries += [()] * (rank - len(entries))
    rows, entries[along] = entries[along], ()
    return Placement(mesh, rows, (), batch_axes=tuple(entries))


def spec_of(placement: Placement, shape: Sequence[int], along: int) -> P:
    """A batch axis is split only where the devices divide it."""
    entries = list(placement.batch_spec(shape[: len(placement.batch_axes)]))
    entries[along] = placement.row_axes or None
    return P(*entries)


def call(
    function: Callable,
    placement: Placement,
    arrays: Sequence[Matrix],
    out_specs: tuple[P, ...],
    **options: Any,
) -> tuple[jax.Array, ...]:
    """``function(placement, mesh, *arrays, **options)`` on Auto axes, compiled once."""
    jitted = _jitted(function, placement, out_specs, tuple(options.items()))
    return placement.bind(jitted)(*arrays)


@functools.lru_cache(maxsize=1024)
def _jitted(
    function: Callable, placement: Placement, out_specs: tuple[P, ...], options: tuple
) -> Callable:
    on_mesh = functools.partial(function, placement, **dict(options))

    @standard_promotion()
    def routine(*arrays: jax.Array) -> tuple[jax.Array, ...]:
        if placement.mesh.empty:
            return on_mesh(placement.mesh, *arrays)
        return placement.on_auto_axes(on_mesh, arrays, out_specs)

    return jax.jit(routine)


def per_device(function: Callable, mesh: AnyMesh, spec: P, out_specs: Any) -> Callable:
    if mesh.empty:
        return function
    return jax.shard_map(function, mesh=mesh, in_specs=spec, out_specs=out_specs, check_vma=False)


def neighbours(x: jax.Array, axis: int, step: int, axes: Axes) -> jax.Array:
    """x[i + step] along an axis that ``axes`` split, for a step of 1 or -1; zero past the ends."""
    size, parts = x.shape[axis], lax.axis_size(axes)
    leaving, staying = ((0, 1), (1, size)) if step > 0 else ((size - 1, size), (0, size - 1))
    edge, rest = (lax.slice_in_dim(x, *bounds, axis=axis) for bounds in (leaving, staying))
    pairs = [(p + step, p) for p in range(parts) if 0 <= p + step < parts]
    edge = lax.ppermute(edge, axes, pairs) if pairs else jnp.zeros_like(edge)
    return jnp.concatenate([rest, edge] if step > 0 else [edge, rest], axis)
