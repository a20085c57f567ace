"""A planted fault: a small wrong edit to the product, and the check that must notice it."""

from typing import NamedTuple


class Fault(NamedTuple):
    file: str  # from the root of the checkout
    original: str  # it occurs there once
    faulty: str
    catcher: str  # a test under tests/, or a CUDA kernel in which to search for races
