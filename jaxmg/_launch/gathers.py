"""Warns of a large matrix that each device has to hold whole."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.extend.mlir import ir
from jax.interpreters import ad, batching, mlir
from jax.sharding import PartitionSpec as P

from jaxmg._backends.choice import largest_local_order, platform_for
from jaxmg._core.types import Arrays, Matrix
from jaxmg._launch.workarounds.lock import is_tracing
from jaxmg._matrix import Placement
from jaxmg._matrix.placement import entry_axes
from jaxmg._planning.meshes import mesh_of
from jaxmg._planning.resolve import resolve_mesh

_PASS_SHARDED = "pass the input as a jaxmg.ShardedMatrix"


class GatherWarning(RuntimeWarning):
    """Each device is to hold all of a large matrix. The message says why, and how to avoid it."""


def is_large(placement: Placement, shape: Sequence[int]) -> bool:
    """Whether a matrix has more entries than the largest square that is not worth splitting."""
    entries = math.prod(shape[-2:])  # an export may leave it open
    largest = largest_local_order(None, platform_for(placement))
    return len(shape) >= 2 and isinstance(entries, int) and entries > largest**2


def is_replicated(placement: Placement, spec: P, shape: Any) -> bool:
    """Whether a large result is to be split, but cannot leave ``jit`` so."""
    if placement.manual or not is_large(placement, shape) or shape[-1] == 1:
        return False

    def parts(spec: P) -> int:
        return placement.count(sum(map(entry_axes, spec), ()))

    return parts(placement.of_result(spec, shape)) == 1 < parts(spec)


def warn_of_result(placement: Placement, shape: object, remedy: str = _PASS_SHARDED) -> None:
    """Within ``jit``, Auto axes can hold unequal shards."""
    if placement.mesh.explicit_axes or not is_tracing():
        warnings.warn(
            f"A result of shape {shape} is replicated, since {placement.parts} devices divide "
            f"neither of its sides. To keep it split, {remedy}.",
            GatherWarning,
            stacklevel=1,
        )


def warn_of_replicated(placement: Placement, results: Arrays) -> None:
    """For the results of a program in which XLA chose how to split them."""
    for x in results:
        if is_replicated(placement, placement.spec, x.shape[-2:]) and mesh_of(x):
            warn_of_result(placement, x.shape[-2:])


def watched(a: Matrix) -> Matrix:
    """``a`` itself, for a call that names no mesh. It warns if ``jit`` has several devices.

    Only the lowering knows of devices that ``in_shardings`` or a sharding constraint has named.
    """
    if isinstance(a, jax.core.Tracer) and a.ndim >= 2 and resolve_mesh(a, None).empty:
        return _watch.bind(a, shape=a.shape[-2:])
    return a


def _lower(context: Any, operand: ir.Value, shape: tuple[int, int]) -> list[ir.Value]:
    devices = getattr(context.module_context.axis_context, "num_devices", 1)
    elements = context.avals_in[0].size // max(math.prod(shape), 1)
    platform = context.module_context.platforms[0]
    if elements % devices and max(shape) > largest_local_order(None, platform):
        warnings.warn(
            f"A matrix of shape {shape} shows no mesh under jit, so each of the {devices} devices "
            "solves all of it. Pass mesh=, call under jax.set_mesh, or place the arguments of the "
            "jitted function on the mesh.",
            GatherWarning,
            stacklevel=1,
        )
    return [operand]


_watch = Primitive("jaxmg_watch")
_watch.def_impl(lambda array, shape: array)
_watch.def_abstract_eval(lambda array, shape: array)
mlir.register_lowering(_watch, _lower)
batching.defvectorized(_watch)
ad.deflinear2(_watch, lambda cotangent, _, shape: [cotangent])
