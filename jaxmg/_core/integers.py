"""Rounding of counts and indices."""

from typing import Any, TypeVar

Index = TypeVar("Index", bound=Any)  # an int, or a NumPy or JAX integer array


def ceil_div(count: Index, step: int) -> Index:
    return -(-count // step)


def round_up(count: int, step: int) -> int:
    return ceil_div(count, step) * step
