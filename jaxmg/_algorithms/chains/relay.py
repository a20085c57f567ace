"""Sequential work along a chain that devices share.

The work may run on some groups of a mesh's devices and not on others. So the state is sent by
``all_gather``, which involves one group. For ``ppermute``, all of XLA's CPU devices would meet.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from jaxmg._core.collectives import Axes, gather, position
from jaxmg._core.types import ArrayTuple
from jaxmg._core.varying import cond, fori_loop, while_loop


def relay(
    step: Callable, state: Array, own: ArrayTuple, axes: Axes, reverse: bool = False
) -> ArrayTuple:
    """``state, *own = step(state, *own)`` on one device after another. All get the last state."""
    parts = lax.axis_size(axes)
    if parts == 1:
        return step(state, *own)

    def pass_on(k: Array, arrays: ArrayTuple) -> ArrayTuple:
        owner = parts - 1 - k if reverse else k
        state, *own = cond(position(axes) == owner, step, lambda *same: same, *arrays)
        return gather(state, axes)[owner], *own

    return fori_loop(jnp.int32(0), jnp.int32(parts), pass_on, (state, *own))


def unless(accepted: Array, redo: Callable[..., ArrayTuple], *results: Array) -> ArrayTuple:
    """The results if they are accepted, else ``redo(*results)``.

    Under ``vmap`` a ``cond`` always redoes them. This loop does only if some batch element must.
    """

    def step(state: ArrayTuple) -> ArrayTuple:
        _, *rejected = state
        return jnp.bool(True), *redo(*rejected)

    return while_loop(lambda state: ~state[0], step, (accepted, *results))[1:]
