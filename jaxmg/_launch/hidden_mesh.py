"""Warns if ``jit`` has several devices for a large matrix that shows no mesh, and so is gathered.

Only the lowering knows of devices that ``in_shardings`` or a sharding constraint has named.
"""

import math
import warnings
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.extend.mlir import ir
from jax.interpreters import ad, batching, mlir

from jaxmg._backends.choice import largest_local_order
from jaxmg._core.types import Matrix
from jaxmg._planning.resolve import resolve_mesh


def watched(a: Matrix) -> Matrix:
    """``a`` itself, for a call that names no mesh."""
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
            RuntimeWarning,
            stacklevel=1,
        )
    return [operand]


_watch = Primitive("jaxmg_watch")
_watch.def_impl(lambda array, shape: array)
_watch.def_abstract_eval(lambda array, shape: array)
mlir.register_lowering(_watch, _lower)
batching.defvectorized(_watch)
ad.deflinear2(_watch, lambda cotangent, _, shape: [cotangent])
