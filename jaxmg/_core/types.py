"""Type variables, and the types of arrays and of what JAX passes to a primitive."""

import dataclasses
from collections.abc import Sequence
from typing import ParamSpec, TypeVar

import numpy as np
from jax import Array
from jax.interpreters import ad
from jax.sharding import PartitionSpec as P

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
State = TypeVar("State")  # of a loop
Tree = TypeVar("Tree")  # a pytree of arrays


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class PaddedMatrix:
    """What the planner knows of a `ShardedMatrix`. The values in the padding are never read."""

    padded: Array
    _sides: tuple[int, ...] = dataclasses.field(metadata={"static": True})
    # Of the last two axes. The padding follows from it, and under jit Auto axes would hide it.
    spec: P = dataclasses.field(metadata={"static": True})

    @property
    def shape(self) -> tuple[int, ...]:
        """The true shape."""
        return (*self.padded.shape[:-2], *self._sides)

    @property
    def ndim(self) -> int:
        """2, or more for a batch."""
        return self.padded.ndim

    @property
    def dtype(self) -> np.dtype:
        """The type of the entries."""
        return self.padded.dtype


PlainArray = Array | np.ndarray
Matrix = PlainArray | PaddedMatrix  # as a user gives it
Results = Array | tuple[Array, ...]  # of a call; a single one is not in a tuple
Arrays = Sequence[Array]
ArrayTuple = tuple[Array, ...]
Pair = tuple[Array, Array]
BatchAxes = Sequence[int | None]  # None for an operand that vmap does not map
Tangents = Sequence[Array | ad.Zero]
Operand = Array | ad.UndefinedPrimal  # in a transpose rule, a linear operand is undefined
Cotangents = list[Array | None]  # what a transpose rule returns, with None for other operands
