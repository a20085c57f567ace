"""From a kernel's arguments to its handler's operands: the arrays, and then one descriptor.

The descriptor holds the bounds of the windows and the integers, in order, and then the tops of any
staircase. `Unpack` in csrc/ffi/buffers.h reads it.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array

from jaxmg._core.slicing import Offset
from jaxmg._kernels.window import Staircase


def arrays_of(arguments: Sequence[object]) -> list[Array]:
    return _split(arguments)[0]


def operands_of(arguments: Sequence[object]) -> list[Array]:
    """There is no descriptor if there is nothing to pack."""
    arrays, integers = _split(arguments)
    parts = [jnp.full(1, integer, jnp.int32) for integer in integers]
    parts += [x.tops.astype(jnp.int32) for x in arguments if isinstance(x, Staircase)]
    return [*arrays, jax.lax.concatenate(parts, 0)] if parts else arrays


def _split(arguments: Sequence[object]) -> tuple[list[Array], list[Offset]]:
    """The first leaf is an array whatever its type, since it may be a scalar."""
    first, *rest = jax.tree.leaves([x.window if isinstance(x, Staircase) else x for x in arguments])
    return [first, *(x for x in rest if not _is_integer(x))], [x for x in rest if _is_integer(x)]


def _is_integer(leaf: Offset) -> bool:
    return isinstance(leaf, int) or (leaf.ndim == 0 and leaf.dtype.kind == "i")
