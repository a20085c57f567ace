"""Decides whether data must order a program's collectives. `token_chain` says why and how."""

import functools
from collections.abc import Callable

import jax

from jaxmg._core.types import Result
from jaxmg._matrix import Placement

XLA_LOSES_THE_ORDER = jax.__version_info__ < (0, 12, 1)
if XLA_LOSES_THE_ORDER:
    from jaxmg._launch.workarounds.ordered_call import call_in_order


def ordered(placement: Placement, function: Callable[..., Result]) -> Callable[..., Result]:
    """``function``, which is called inside ``shard_map`` and closes over no traced array."""
    on_several_cpus = placement.platform == "cpu" and placement.mesh.size > 1
    # Without jit, each operation is a program of its own.
    if not (XLA_LOSES_THE_ORDER and on_several_cpus) or jax.config.values["jax_disable_jit"]:
        return function
    return functools.partial(call_in_order, function)
