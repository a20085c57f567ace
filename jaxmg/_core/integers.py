"""Rounding of counts and indices."""

from typing import Any, TypeVar

from jax import Array, lax

Index = TypeVar("Index", bound=Any)  # an int, or a NumPy or JAX integer array


def ceil_div(count: Index, step: int) -> Index:
    return -(-count // step)


def round_up(count: Index, step: int) -> Index:
    return ceil_div(count, step) * step


def divide(index: Index, step: int) -> tuple[Any, Any]:
    """``divmod`` for an index that is not negative. JAX's takes ten operations, to round down."""
    if not isinstance(index, Array):
        return divmod(index, step)
    divisor = index.dtype.type(step)
    return lax.div(index, divisor), lax.rem(index, divisor)
