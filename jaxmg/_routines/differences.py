"""The divided differences of a function at the eigenvalues, however close those are.

The quotient (f_i - f_j) / h, for h = w_i - w_j, has the rounding of f over h. The corrected
trapezoidal rule for the mean of f', (f'_i + f'_j) / 2 - h (f''_i - f''_j) / 12, errs by
h^4 f^(5) / 720. No scale of f is known, so the rule serves wherever it agrees with the quotient
within that one's rounding. For a smooth f the error is then at most about eps^(4/5).
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from jaxmg._core.collectives import Axes
from jaxmg._core.numerics import standard_promotion
from jaxmg._core.strips import indices
from jaxmg._routines.eigenpairs import cluster_width
from jaxmg._routines.products import own_entries, own_indices, past_diagonal
from jaxmg._routines.shard import no_tangent

_ROUNDING = 4  # of f, in eps
_ALIKE = 1e-2  # slopes within this of each other leave the rule an error of about 1e-9


class Samples(NamedTuple):
    w: jax.Array
    values: jax.Array  # f(w)
    slopes: jax.Array  # f'(w)
    bends: jax.Array  # f''(w)


def divided_differences(samples: Samples, axes: Axes) -> jax.Array:
    """This device's rows of them, with zeros on the diagonal."""
    i, j = Samples(*(own_entries(x, axes) for x in samples)), samples
    h, rise = i.w - j.w, i.values - j.values
    correction = h * (_finite(i.bends) - _finite(j.bends)) / 12
    rule = (i.slopes + j.slopes) / 2 - correction

    eps, bend = jnp.finfo(h.dtype).eps, abs(i.slopes - j.slopes)
    slope, discrepancy = jnp.minimum(abs(i.slopes), abs(j.slopes)), abs(rise - h * rule)
    rounding = _ROUNDING * eps * (abs(i.values) + abs(j.values) + (abs(i.w) + abs(j.w)) * slope)
    # An f such as exp(w) - 1 rounds by more. So the quotient of a close pair counts only if f jumps
    # there, or if f bends and the quotient lies between the two slopes.
    is_close = abs(h) <= eps**0.25 * abs(j.w).max(initial=0)
    jumps = (
        discrepancy
        > eps**0.5 * abs(j.values).max(initial=0) + eps * abs(j.w).max(initial=0) * slope
    )
    bends = (bend > _ALIKE * slope) & (abs(rise - h * (rule + correction)) <= abs(h) * bend / 2)
    is_near = (
        (h == 0)
        | (jnp.isfinite(rule) & ((discrepancy <= rounding) | (is_close & ~jumps & ~bends)))
        | (jnp.isnan(rule) & (abs(h) <= cluster_width(j.w)))
    )
    differences = jnp.where(is_near, rule, rise / jnp.where(is_near, 1, h))
    count, size = h.shape
    counts = (past_diagonal(count, size, axes) != 0) & (own_indices(count, axes) < size)
    return jnp.where(counts, differences, 0)


def slopes_and_bends(f: Callable[[jax.Array], jax.Array], w: jax.Array, values: jax.Array) -> Any:
    """f'(w) and f''(w) under differentiation. Else zeros, so that f need have no derivative."""
    if not isinstance(w, jax.core.Tracer):
        return (jnp.zeros_like(values),) * 2
    # A rule may be traced after this call has returned, so it must not close over what f does.
    closed = jax.make_jaxpr(lambda w: f(w))(w)
    jaxpr = closed.jaxpr

    @jax.custom_jvp
    def on_demand(values: jax.Array, *_: Any) -> tuple[jax.Array, jax.Array]:
        return jnp.zeros_like(values), jnp.zeros_like(values)

    @standard_promotion()
    def rule(primals: tuple, tangents: tuple) -> tuple[Any, Any]:
        _, w, *constants = primals
        if isinstance(tangents[1], SymbolicZero):
            found = on_demand(*primals)
        else:
            found = _slopes_and_bends(lambda w: jax.core.eval_jaxpr(jaxpr, constants, w)[0], w)
        return found, no_tangent(found)

    on_demand.defjvp(rule, symbolic_zeros=True)
    return on_demand(values, w, *closed.consts)


def _slopes_and_bends(f: Callable, w: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A slope is NaN if that value depends on other eigenvalues too, as through their maximum."""
    ones = jnp.ones_like(w)
    try:
        slopes, bends = jax.jvp(lambda w: jax.jvp(f, (w,), (ones,))[1], (w,), (ones,))
    except (NotImplementedError, TypeError, ValueError):  # a custom rule may give only a gradient
        values, pull_back = jax.vjp(f, w)
        slopes = pull_back(jnp.ones_like(values))[0].astype(values.dtype)
        if jnp.iscomplexobj(values):
            slopes -= 1j * pull_back(jnp.full_like(values, 1j))[0]
        return slopes, jnp.zeros_like(slopes)
    signs = ones - 2 * (indices(w.shape[-1]) % 2)
    coupling = abs(jax.jvp(f, (w,), (signs,))[1] * signs - slopes)
    is_coupled = coupling > jnp.finfo(w.dtype).eps ** 0.75 * abs(slopes)
    return jnp.where(is_coupled, jnp.nan, slopes), bends


def _finite(x: jax.Array) -> jax.Array:
    return jnp.where(jnp.isfinite(x), x, 0)
