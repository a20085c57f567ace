"""Checks on the arrays and integers that users pass."""

import numbers
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from jaxmg._core.numerics import standard_promotion
from jaxmg._core.types import Matrix, PaddedMatrix, PlainArray

SUPPORTED_TYPES = ("float32", "float64", "complex64", "complex128")
_USE_OF_SOURCE = " To read it block by block, pass jaxmg.ShardedMatrix.from_source({})."


def require_array(name: str, value: object) -> Matrix:
    if isinstance(value, np.ndarray):
        refuse_mask(name, value)
        return _for_jax(np.asarray(value))
    if isinstance(value, PaddedMatrix):
        return value
    if not isinstance(value, Array):
        raise TypeError(
            f"{name} must be a JAX or NumPy array, got {type(value).__name__}."
            + (_use_of_factor(value) if is_factor(value) else "")
            + (_USE_OF_SOURCE.format(name) if hasattr(value, "shape") else "")
        )
    if not isinstance(value.dtype, np.dtype):
        raise TypeError(f"{name} must be an array of numbers, got dtype {value.dtype}.")
    return value


def stored(value: Any) -> PlainArray:
    """The array that holds the entries, with any padding."""
    return value.padded if isinstance(value, PaddedMatrix) else value


def is_traced(value: object) -> bool:
    return isinstance(stored(value), jax.core.Tracer)


def refuse_mask(name: str, value: object) -> None:
    """Not every masked subclass of ``ndarray`` derives from NumPy's own."""
    if isinstance(value, np.ndarray) and hasattr(value, "mask"):
        raise TypeError(
            f"{name} is a masked array, and JAX has no masks. Give the masked entries a value "
            f"with {name}.filled(value)."
        )


def is_factor(value: object) -> bool:
    """It goes by the attributes, since the factors' classes import this module."""
    return hasattr(value, "solve") and hasattr(value, "status")


def _use_of_factor(factor: object) -> str:
    inverse = "factor.inverse()" if hasattr(factor, "inverse") else "factor.solve(identity)"
    return (
        " Unlike LAPACK's, these routines take the matrix itself. With a factor, use "
        f"factor.solve(b) to solve, and {inverse} to invert."
    )


def _for_jax(array: np.ndarray) -> np.ndarray:
    """The same numbers, in a type that JAX neither refuses nor wraps around."""
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder())
    if array.dtype.kind in "iu" and array.dtype.itemsize == 8 and not jax.enable_x64.value:
        narrow = np.iinfo(f"{array.dtype.kind}4")
        if array.min(initial=0) < narrow.min or array.max(initial=0) > narrow.max:
            return array.astype("float32")
    return array


def require_square(name: str, value: object) -> Matrix:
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
    common = floating_type("the input", jnp.result_type(*map(stored, arrays.values())))
    return jax.dtypes.canonicalize_dtype(common)


def require_broadcast(of_a: tuple[int, ...], of_b: tuple[int, ...], name: str = "b") -> None:
    try:
        np.broadcast_shapes(of_a, of_b)
    except ValueError:
        raise ValueError(
            f"The leading axes of {name}, {of_b}, do not broadcast with those of a, {of_a}."
        ) from None


def require_trans(name: str, value: object) -> str:
    if not isinstance(value, str) or value not in ("N", "T", "C"):
        raise ValueError(f"{name} must be 'N', 'T' or 'C', got {value!r}.")
    return value


def require_count(k: object, shape: tuple[int, int]) -> int:
    """Of the pairs or triplets that are wanted of a matrix."""
    count = require_integer("k", k, 0)
    if count > min(shape):
        raise ValueError(f"k can be at most {min(shape)} for a of shape {shape}, got {k}.")
    return count


def require_subset(value: object, size: int) -> range:
    if value is None:
        return range(size)
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise TypeError(f"subset_by_index must be a pair (first, stop) or None, got {value!r}.")
    first, stop = (require_integer("each end of subset_by_index", end, 0) for end in value)
    if not first <= stop <= size:
        raise ValueError(
            f"subset_by_index must have first <= stop <= N = {size}, got {first, stop}. The pair "
            "with the index stop is left out."
        )
    return range(first, stop) if stop > first else range(0)


def require_interval(value: Any, dtype: np.dtype) -> list[PlainArray]:
    """The bounds of ``subset_by_value``, rounded to ``dtype``. Traced ones have no derivative."""
    is_sequence = isinstance(value, tuple | list) or getattr(value, "ndim", 0) == 1
    if not is_sequence or len(value) != 2:
        raise TypeError(f"subset_by_value must be a pair (low, high) or None, got {value!r}.")
    low, high = bounds = [_require_bound(bound) for bound in value]
    if not (is_traced(low) or is_traced(high)) and low > high:
        raise ValueError(f"subset_by_value must have low <= high, got ({low}, {high}).")
    with np.errstate(over="ignore"):
        return [bound.astype(dtype) for bound in bounds]


def _require_bound(value: Any) -> PlainArray:
    is_array = isinstance(value, Array | np.ndarray) and value.ndim == 0
    is_real = is_array and jnp.isdtype(value.dtype, ("integral", "real floating"))
    if not (is_real or isinstance(value, numbers.Real)) or isinstance(value, bool):
        raise TypeError(f"Each bound of subset_by_value must be a real scalar, got {value!r}.")
    value = lax.stop_gradient(value) if is_traced(value) else value
    if is_traced(value):
        return value
    if np.isnan(float(value)):
        raise ValueError("A bound of subset_by_value is NaN. For no bound, pass -inf or inf.")
    return np.array(float(value))


def is_mixed_precision(factor_dtype: DTypeLike | None, **arrays: Matrix) -> bool:
    """Whether the factor is to have fewer bits than the system."""
    if factor_dtype is None:
        return False
    try:
        name = jnp.dtype(factor_dtype).name
    except TypeError:
        name = None
    if name not in SUPPORTED_TYPES:
        raise ValueError(f"factor_dtype must be 'float32' or None, got {factor_dtype!r}.")
    bits = np.finfo(working_type(**{k: require_array(k, x) for k, x in arrays.items()})).bits
    if np.finfo(name).bits > bits:
        raise ValueError(f"factor_dtype is {name}, but the system has {bits} bits. Convert it.")
    return np.finfo(name).bits < bits


def require_fraction(name: str, value: object, of: str) -> float | None:
    """A static threshold, relative to the largest ``of`` some values."""
    if value is None:
        return None
    expected = f"{name} must be a number from 0 to below 1, or None, got {value!r}."
    if not isinstance(value, numbers.Real) or isinstance(value, bool):
        raise TypeError(f"{expected} Under jit it must be static.")
    if not 0 <= float(value) < 1:
        raise ValueError(f"{expected} It is relative to the largest {of}.")
    return float(value)


def require_integer(name: str, value: Any, minimum: int) -> int:
    """``value`` as a Python int, or an error that names the argument."""
    expected = f"{name} must be an integer of at least {minimum}, got {value!r}"
    try:
        integer = operator.index(value)
    except TypeError:
        raise TypeError(f"{expected}. Under jit it must be static.") from None
    if isinstance(value, bool):
        raise TypeError(f"{expected}.")
    if integer < minimum:
        raise ValueError(f"{expected}.")
    return integer
