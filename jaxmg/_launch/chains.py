"""Runs a function on each device's part of some arrays that are split alike."""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
from jax import Array, lax
from jax.sharding import PartitionSpec as P

from jaxmg._core.collectives import Axes, position
from jaxmg._core.compiled import kept
from jaxmg._core.numerics import standard_promotion
from jaxmg._core.types import Matrix, Result
from jaxmg._core.varying import vary, varying_axes
from jaxmg._core.workarounds.lasting_rules import with_lasting_rules
from jaxmg._kernels.forms import switch
from jaxmg._launch.agreement import bind
from jaxmg._launch.workarounds.ordering import ordered
from jaxmg._matrix import AnyMesh, Placement
from jaxmg._matrix.placement import entry_axes
from jaxmg._planning.meshes import mesh_of, on_auto_axes
from jaxmg._planning.resolve import own_spec, resolve_mesh

Options = tuple[tuple[str, Hashable], ...]


def place(
    arrays: Sequence[Matrix], mesh: Any, in_specs: Any, rank: int, along: int, default: Callable
) -> Placement:
    """A placement whose row axes split array axis ``along``, and whose batch axes split the others.

    The mesh axes come from ``in_specs``, or from the first array whose sharding names any. Failing
    both, all mesh axes that are not Manual split the array axis ``default(parts)``.
    """
    mesh = resolve_mesh(next((x for x in arrays if mesh_of(x)), arrays[0]), mesh)
    manual = set(mesh.manual_axes)
    if in_specs is None:
        specs = ((own_spec(x, mesh) or P())[:rank] for x in arrays)
        entries = next(([*map(entry_axes, spec)] for spec in specs if any(spec)), None)
    else:
        entries = _checked_entries(in_specs, mesh, rank, along)
    if entries is None:
        free, entries = tuple(x for x in mesh.axis_names if x not in manual), [()] * rank
        entries[default(math.prod(mesh.shape[x] for x in free))] = free
    entries += [()] * (rank - len(entries))
    rows, entries[along] = entries[along], ()
    batch_axes = tuple(tuple(x for x in axes if x not in manual) for axes in entries)
    return Placement(mesh, rows, (), batch_axes=batch_axes, manual=bool(manual & set(rows)))


def _checked_entries(in_specs: object, mesh: AnyMesh, rank: int, along: int) -> list[Axes]:
    if not isinstance(in_specs, P):
        raise TypeError(f"in_specs must be one PartitionSpec, such as P('x'), got {in_specs!r}.")
    entries = [*map(entry_axes, in_specs)]
    named = [axis for axes in entries for axis in axes]
    if len(set(named)) < len(named) or not set(named) <= set(mesh.axis_names):
        raise ValueError(
            f"in_specs must name each of the mesh axes {mesh.axis_names} at most once, got "
            f"{in_specs}."
        )
    # The dense routines would read a short spec as that of the last axes, and JAX of the first.
    if any(entries[rank:]) or (named and len(entries) <= along):
        raise ValueError(
            f"in_specs must have an entry for each axis up to that of the chain, axis {along}, "
            f"and split none after axis {rank - 1}, got {in_specs}."
        )
    if named and len({axis in mesh.manual_axes for axis in entries[along]}) > 1:
        raise ValueError(
            f"Inside shard_map, in_specs must split the chain over Manual axes only, or over none "
            f"of them, got {in_specs}."
        )
    return entries[:rank]


def is_native(placement: Placement) -> bool:
    """Whether the kernels have their CPU form. They have none for CUDA."""
    return placement.platform == "cpu" and switch.value != "lax"


def parts_to_make(placement: Placement) -> int:
    """Into how many parts the chain is yet to be split."""
    return 1 if placement.manual else placement.parts


def spec_of(placement: Placement, shape: Sequence[int], along: int) -> P:
    """A batch axis is split only where the devices divide it."""
    if 0 in shape:  # XLA replicates an empty result, whatever its type says
        return P(*[None] * len(placement.batch_axes))
    entries = list(placement.batch_spec(shape[: len(placement.batch_axes)]))
    entries[along] = None if placement.manual else placement.row_axes or None
    return P(*entries)


def call(
    function: Callable,
    placement: Placement,
    arrays: Sequence[Matrix],
    out_specs: tuple[P, ...],
    **options: Hashable,
) -> tuple[Array, ...]:
    """``function(placement, mesh, *arrays, **options)`` on Auto axes, compiled once."""
    jitted = _jitted(function, placement, out_specs, tuple(options.items()))
    return bind(placement, jitted)(*arrays)


@kept
def _jitted(
    function: Callable, placement: Placement, out_specs: tuple[P, ...], options: Options
) -> Callable:
    on_mesh = functools.partial(function, placement, **dict(options))

    @standard_promotion()
    def routine(*arrays: Array) -> tuple[Array, ...]:
        if not placement.free_axes:
            return on_mesh(placement.mesh, *arrays)
        return on_auto_axes(placement.mesh, on_mesh, out_specs, *arrays)

    return jax.jit(routine)


def per_device(
    function: Callable[..., Result], placement: Placement, mesh: AnyMesh, spec: P, out_specs: object
) -> Callable[..., Result]:
    """``function(*parts, axes=axes)``, whose arguments all count as varying over the same axes."""

    def on_device(*parts: Array) -> Result:
        varying = varying_axes((parts, position(placement.axes)))
        routine = with_lasting_rules(functools.partial(function, axes=placement.axes))
        return ordered(placement, routine)(*vary(parts, varying))

    def on_mesh(*arrays: Array) -> Result:
        return jax.shard_map(
            on_device,
            mesh=mesh,
            # By default it takes all axes but one that a vmap has.
            axis_names=set(placement.free_axes) if mesh.manual_axes else set(),
            in_specs=spec,
            out_specs=out_specs,
            check_vma=bool(varying_axes(arrays)),
        )(*arrays)

    return on_mesh if placement.free_axes else on_device


def on_every_device(empty: Array, mesh: AnyMesh) -> Array:
    """Tells ``jit`` of the devices. XLA would fail on a ``shard_map`` of empty operands."""
    if not mesh.auto_axes:
        return empty
    return lax.with_sharding_constraint(empty, jax.NamedSharding(mesh, P()))
