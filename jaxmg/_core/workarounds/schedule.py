"""False dependencies, which make XLA keep an order that saves memory or hides a message."""

from collections.abc import Sequence
from typing import TypeVarTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmg._core.loops import over_strips, strip_width
from jaxmg._core.slicing import window, with_window
from jaxmg._core.varying import uniformly_varying

Results = TypeVarTuple("Results")


def together(*results: *Results) -> tuple[*Results]:
    """Hands on none of the results before all are there.

    If one comes from a collective, XLA then computes the others while that is under way.
    """
    return lax.optimization_barrier(results)


def after(earlier: Array, array: Array) -> Array:
    """``array`` unchanged, but not before ``earlier`` has been computed.

    XLA's CPU compiler drops a barrier before it plans memory. So this is a real update in place,
    of an entry that lies past the end, though XLA cannot know that.
    """
    if array.size == 0 or earlier.size == 0:
        return array
    is_zero = earlier[(0,) * earlier.ndim] == 0
    flat = jnp.atleast_1d(array)
    past_the_end = jnp.int32(len(flat)) + is_zero
    updated = flat.at[(past_the_end, *(0,) * (flat.ndim - 1))].set(0, mode="drop")
    return updated.reshape(array.shape)


@jax.custom_jvp
@uniformly_varying
def written_over(old: Array, new: Array) -> Array:
    """``new``, in the memory of ``old`` if both have one shape and type.

    XLA lends the memory of a program's result to the work arrays that it happens to place first.
    This makes sure that ``old`` is among them.
    """
    if (old.shape, old.dtype) != (new.shape, new.dtype):
        return new
    height = strip_width(len(new))

    def copy(start: Array, _: Array, array: Array) -> Array:
        return with_window(array, (start, 0), window(new, (start, 0), (height, new.shape[1])))

    return over_strips(len(new), height, copy, old)


@written_over.defjvp
def _(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    """A derivative may still need the old array."""
    return primals[1], tangents[1]
