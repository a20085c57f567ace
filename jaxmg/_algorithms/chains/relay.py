"""Sequential work along a chain that devices share.

It may run on some groups of a mesh's devices and not on others. So it sends by ``all_gather``,
which involves one group, and not by ``ppermute``, for which XLA's CPU devices all meet.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from jaxmg._core.collectives import Axes, gather, position
from jaxmg._core.types import ArrayTuple
from jaxmg._core.varying import cond, fori_loop, while_loop


def in_turn(
    step: Callable, state: jax.Array, own: ArrayTuple, axes: Axes, reverse: bool = False
) -> ArrayTuple:
    """``state, *own = step(state, *own)`` on one device after another. All get the last state."""
    parts = lax.axis_size(axes)
    if parts == 1:
        return step(state, *own)

    def take(turn: jax.Array, arrays: ArrayTuple) -> ArrayTuple:
        owner = parts - 1 - turn if reverse else turn
        state, *own = cond(position(axes) == owner, step, lambda *same: same, *arrays)
        return gather(state, axes)[owner], *own

    return fori_loop(jnp.int32(0), jnp.int32(parts), take, (state, *own))


def unless(accepted: jax.Array, redo: Callable[..., ArrayTuple], *results: jax.Array) -> ArrayTuple:
    """The results if they are accepted, else ``redo(*results)``.

    Under ``vmap`` a ``cond`` would always redo them, but this loop only if some member must.
    """

    def step(state: ArrayTuple) -> ArrayTuple:
        return jnp.bool(True), *redo(*state[1:])

    return while_loop(lambda state: ~state[0], step, (accepted, *results))[1:]
