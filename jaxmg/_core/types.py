"""Type variables, and names for the types of arrays and of what JAX passes to a primitive."""

from collections.abc import Sequence
from typing import ParamSpec, TypeVar

import numpy as np
from jax import Array
from jax.interpreters import ad

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
State = TypeVar("State")  # of a loop
Tree = TypeVar("Tree")  # a pytree of arrays

Matrix = Array | np.ndarray  # as a user gives it
Results = Array | tuple[Array, ...]  # of a call; a single one is not in a tuple
Arrays = Sequence[Array]
ArrayTuple = tuple[Array, ...]
Pair = tuple[Array, Array]
BatchAxes = Sequence[int | None]  # None for an operand that vmap does not map
Tangents = Sequence[Array | ad.Zero]
Operand = Array | ad.UndefinedPrimal  # in a transpose rule, a linear operand is undefined
Cotangents = list[Array | None]  # what a transpose rule returns, with None for other operands
