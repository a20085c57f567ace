"""Type variables, and names for the types that JAX passes to the rules of a primitive."""

from collections.abc import Sequence
from typing import ParamSpec, TypeVar

import jax
from jax.interpreters import ad

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
State = TypeVar("State")  # of a loop
Tree = TypeVar("Tree")  # a pytree of arrays

Arrays = Sequence[jax.Array]
ArrayTuple = tuple[jax.Array, ...]
Pair = tuple[jax.Array, jax.Array]
BatchAxes = Sequence[int | None]  # None for an operand that vmap does not map
Tangents = Sequence[jax.Array | ad.Zero]
Operand = jax.Array | ad.UndefinedPrimal  # in a transpose rule, a linear operand is undefined
Cotangents = list[jax.Array | None]  # what a transpose rule returns, with None for other operands
