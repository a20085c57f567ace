"""Checks on the arrays that users pass."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxmg._numerics import standard_promotion

Matrix = jax.Array | np.ndarray

SUPPORTED_TYPES = ("float32", "float64", "complex64", "complex128")


def require_array(name: str, value: Any) -> Matrix:
    if not isinstance(value, Matrix):
        raise TypeError(f"{name} must be a JAX or NumPy array, got {type(value).__name__}.")
    if isinstance(value, np.ndarray):
        return np.asarray(
            value, value.dtype if value.dtype.isnative else value.dtype.newbyteorder()
        )
    return value


def require_square(name: str, value: Any) -> Matrix:
    a = require_array(name, value)
    if a.ndim != 2 or a.shape[0] != a.shape[1]:
        raise ValueError(f"{name} must be a square matrix, of shape (N, N), got {a.shape}.")
    return a


def floating_type(name: str, dtype: DTypeLike) -> np.dtype:
    """The type in which values of ``dtype`` are solved; integers promote as in ``jnp.linalg``."""
    given = jnp.dtype(dtype)
    if given.name in SUPPORTED_TYPES:
        return np.dtype(given.name)
    if jnp.issubdtype(given, jnp.integer) or given == jnp.bool:
        return np.dtype("float64" if given.itemsize == 8 else "float32")
    raise TypeError(
        f"{name} has dtype {given.name}, which is not supported. Convert it to one of "
        f"{', '.join(SUPPORTED_TYPES)}."
    )


@standard_promotion()
def working_type(**arrays: Matrix) -> np.dtype:
    """The one type in which arrays are solved together; 32-bit unless JAX has 64 bits enabled."""
    for name, array in arrays.items():
        floating_type(name, array.dtype)
    common = floating_type("the input", jnp.result_type(*arrays.values()))
    return jax.dtypes.canonicalize_dtype(common)
