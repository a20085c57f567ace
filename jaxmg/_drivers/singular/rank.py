"""The rank and the condition number, which must not overflow with the scale of the matrix."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmg._algorithms.svd import Svd
from jaxmg._core.collectives import pmax, pmin
from jaxmg._core.numerics import abs_squared, largest_part, normalizer
from jaxmg._core.scaling import exponent, ldexp
from jaxmg._core.status import Status
from jaxmg._drivers import lu
from jaxmg._drivers.driver import Changes, driver
from jaxmg._drivers.singular import decompose
from jaxmg._drivers.singular.gesvd import gesvd
from jaxmg._matrix import DistMatrix
from jaxmg._planning import Plan

NO_RANK = -1  # after a failure, since an integer cannot be NaN
Norm = int | float | str | None


def matrix_rank(plan: Plan, a: DistMatrix, *given: tuple[Array]) -> Array:
    """How many singular values exceed the ``given`` limit, or else the rounding of the largest."""
    if plan.is_empty:
        return jnp.zeros((), int)
    found = _normalised_values(plan, lax.stop_gradient(a))
    limit = max(plan.shape) * float(jnp.finfo(plan.dtype).eps) * found.s.max()
    limit = ldexp(lax.stop_gradient(*given[0]), _power_to_one(a)) if given else limit
    return jnp.where(found.status == 0, (found.s > limit).sum(), NO_RANK)


def cond_by_svd(plan: Plan, a: DistMatrix, p: Norm) -> Array:
    _, s, _, status = _normalised_values(plan, a)
    if p in (None, 2):  # JAX leaves the zero matrix its NaN here
        return s[0] / s[-1]
    return _infinite_if_singular(a, status, s[-1] / s[0] if p == -2 else s.sum() * (1 / s).sum())


def cond_by_inverse(plan: Plan, a: DistMatrix, p: float | str) -> Array:
    # A small A becomes O(1). A huge one is lowered only a little, to spare its small entries.
    limits, largest = jnp.finfo(plan.dtype), -_power_to_one(a)
    a = a.ldexp(jnp.clip(largest, 0, limits.maxexp - 2 * limits.nmant) - largest)
    factor = lu.getrf(plan, a)
    inverse = lu.inverse(plan, factor)
    found = _norm(a, p) * _norm(inverse.x, p) * jnp.where(inverse.status == 0, 1, jnp.nan)
    return _infinite_if_singular(a, factor.status, found)


def _power_to_one(a: DistMatrix) -> Array:
    """That by which a driver scales A."""
    own = largest_part(lax.stop_gradient(a.local)).max(initial=0)
    return pmin(exponent(normalizer(own)), a.grid.axes)


def _jvp(plan: Plan, a: DistMatrix, da: DistMatrix) -> tuple[Svd, Changes]:
    power = _power_to_one(a)
    found, changes = jax.jvp(lambda a: gesvd(plan, a.ldexp(power), vectors=False), (a,), (da,))
    return found, {"s": changes.s}


@driver(jvp=_jvp)
def _normalised_values(plan: Plan, a: DistMatrix) -> Svd:
    """Those of A scaled to entries of O(1), without a scaled copy of it."""
    return decompose.normalised_svd(plan, decompose.upright(a), vectors=False)


def _norm(a: DistMatrix, p: float | str) -> Array:
    if isinstance(p, str):  # Frobenius's
        unit = normalizer(pmax(largest_part(lax.stop_gradient(a.local)).max(), a.grid.axes))
        return jnp.sqrt((a * unit).map(abs_squared).sum()) / unit
    sums = a.map(jnp.abs).sum(1 if abs(p) == jnp.inf else 0)
    return sums.max() if p > 0 else sums.min()


def _infinite_if_singular(a: DistMatrix, status: Array, found: Array) -> Array:
    """As in JAX, an infinite entry counts as singular. A factorisation that failed does not."""
    has_nan = pmax(jnp.int32(jnp.isnan(a.local).any()), a.grid.axes) > 0
    has_failed = has_nan | ((status < 0) & (status != Status.NON_FINITE))
    return jnp.where(jnp.isnan(found) & ~has_failed, jnp.inf, found)
