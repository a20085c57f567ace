"""Small numerical building blocks."""

import contextlib
import functools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

# The default precision of a GPU or TPU rounds float32 operands to 10 bits or fewer.
matmul = functools.partial(jnp.matmul, precision=lax.Precision.HIGHEST)
einsum = functools.partial(jnp.einsum, precision=lax.Precision.HIGHEST)


@contextlib.contextmanager
def standard_promotion() -> Iterator[None]:
    """Lets our code mix types and ranks, even if the user has JAX refuse that in their own.

    A rule for a derivative or a batch needs it too, since JAX traces that after the call returns.
    """
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield


def adjoint(matrix: Array) -> Array:
    return matrix.mT.conj()


def abs_squared(x: Array) -> Array:
    return x.real**2 + x.imag**2 if jnp.iscomplexobj(x) else x**2


def largest_part(x: Array) -> Array:
    """The larger of |Re x| and |Im x|, which cannot overflow as |x| can."""
    return jnp.maximum(jnp.abs(x.real), jnp.abs(x.imag)) if jnp.iscomplexobj(x) else jnp.abs(x)


def extremes(x: Array) -> tuple[Array, Array]:
    """The least and the greatest entry of a real vector, in one reduction. NaN counts as infinite.

    On CPUs, XLA's minimum of a long vector may pass over a NaN.
    """
    x = jnp.where(jnp.isnan(x), jnp.inf, x)
    least, negated = jnp.stack([x, -x]).min(1, initial=jnp.inf)
    return least, -negated


def any_of(flags: Array) -> Array:
    """``flags.any()`` for a vector. On CPUs, XLA would compile that as a tree of kernels."""
    return flags[flags.argmax()] if flags.size else jnp.bool_(False)


def error_in_eps(size: int) -> float:
    """The relative error of sums of ``size`` terms, and of the few steps around them."""
    return 16 + size**0.5


def typical_rounding(size: int, dtype: DTypeLike) -> float:
    return error_in_eps(size) * float(jnp.finfo(dtype).eps)


def real_type(x: Array) -> jnp.dtype:
    return jnp.finfo(x.dtype).dtype


def normalizer(magnitude: Array) -> Array:
    """The power of two that brings ``magnitude`` into [1, 2), and so scales without rounding.

    It and its inverse stay normal numbers, since XLA flushes subnormal ones to zero.
    """
    info = jnp.finfo(magnitude.dtype)
    clipped = jnp.clip(magnitude, info.tiny, 1 / info.tiny)
    bits = lax.bitcast_convert_type(clipped, jnp.dtype(f"uint{info.bits}"))
    return 1 / lax.bitcast_convert_type(bits >> info.nmant << info.nmant, magnitude.dtype)
