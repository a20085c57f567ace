"""Inputs that the routines for matrices of any shape share."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxmg._core.types import Matrix
from jaxmg._launch.call import Input
from jaxmg._launch.sharded_matrix import plain
from jaxmg._matrix import Shape
from jaxmg._planning import REPLICATED, ArgSpec, Plan
from jaxmg._planning.rhs import rectangular_rhs_specs


def threshold(plan: Plan, rcond: ArrayLike) -> Input:
    """As an input, so that another value needs no new program."""
    module = jnp if isinstance(rcond, Array) else np
    return (module.asarray(rcond, np.finfo(plan.dtype).dtype),), REPLICATED


def rectangular_rhs(
    plan: Plan, b: Matrix, heights: Shape, batch: tuple[int, ...], dtype: np.dtype
) -> tuple[Input, ArgSpec]:
    """``b`` as a matrix, and the spec of the result. ``heights`` has the rows of each."""
    if b.ndim == 0:
        raise ValueError(f"b must have shape ({heights[0]},) or ({heights[0]}, K), got a scalar.")
    columns = plain(b)[:, None] if b.ndim == 1 else b
    of_b, of_x = rectangular_rhs_specs(plan, columns, *heights, batch, dtype)
    return (columns, of_b), of_x
