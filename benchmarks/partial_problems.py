"""The problems that the benchmarks of `eigsh` and `svds` share."""

from typing import Any

import numpy as np

import jaxmg

# The strong-scaling case of github.com/ChASE-library/Benchmarks, which has N = 115459 in
# complex128. This order is the nearest that 16 devices can share.
CHASE_SIZE, CHASE_PAIRS, CHASE_TOLERANCE = 115456, 1200, 1e-10


def free_electrons(size: int) -> np.ndarray:
    """Their spectrum in three dimensions, which is like that of plane waves in a solid."""
    return (np.arange(1, size + 1) / size) ** (2 / 3)


def chase_count(size: int) -> int:
    """The same share of the pairs, at any order."""
    return max(1, size * CHASE_PAIRS // CHASE_SIZE)


def hundredth(size: int) -> int:
    return max(1, size // 100)


def few_pairs(a: Any, **options: Any) -> Any:
    return jaxmg.eigsh(a, hundredth(len(a)), **options)


def few_pairs_of_pencil(a: Any, **options: Any) -> Any:
    """For counts and memory, where one array may stand for both inputs."""
    return few_pairs(a, b=a, **options)


def few_dense_pairs(a: Any, **options: Any) -> Any:
    return jaxmg.syevd(a, subset_by_index=(0, hundredth(len(a))), **options)


def few_triplets(a: Any, **options: Any) -> Any:
    return jaxmg.svds(a, hundredth(len(a)), **options)
