"""The residual of tridiagonal systems, whose rows lie along the last axis."""

import jax.numpy as jnp
from jax import Array, lax


def shifted(x: Array, ends: Array) -> tuple[Array, Array, Array]:
    """x[i - 1], x[i] and x[i + 1]. The first and the last of ``ends`` lie beyond x."""
    longer = jnp.concatenate([ends[..., :1], x, ends[..., -1:]], -1)
    return longer[..., :-2], x, longer[..., 2:]


def residual(b: Array, diagonals: list[Array], x: Array, ends: Array) -> Array:
    """b - A x, as if in twice the precision."""
    pairs = list(zip(diagonals, shifted(x, ends), strict=True))
    if not jnp.iscomplexobj(b):
        return _less_products(b, pairs)
    real = [pair for a, v in pairs for pair in ((a.real, v.real), (-a.imag, v.imag))]
    imag = [pair for a, v in pairs for pair in ((a.real, v.imag), (a.imag, v.real))]
    return lax.complex(_less_products(b.real, real), _less_products(b.imag, imag))


def _less_products(total: Array, pairs: list[tuple[Array, Array]]) -> Array:
    """Products of halves are exact, fused or not, and Knuth's two-sum keeps what a sum loses."""
    limits, error = jnp.finfo(total.dtype), jnp.zeros_like(total)
    for pair in pairs:
        a, x = (lax.reduce_precision(v, limits.nexp, (limits.nmant - 1) // 2) for v in pair)
        a_low, x_low = pair[0] - a, pair[1] - x
        for term in (a * x, a * x_low, a_low * x):
            rest = total - term
            taken = total - rest
            total, error = rest, error + ((total - (rest + taken)) + (taken - term))
        error -= a_low * x_low
    return total + error
