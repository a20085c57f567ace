"""f(A) = V f(w) V^H, in two programs, so that another f needs no new compilation.

The first is `decompose`. The user's f runs between the two, and the second takes f(w).
"""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmg._checks.columns import powers_for_columns
from jaxmg._core.scaling import exponents_of, ldexp, rescaled, roomy_exponent
from jaxmg._core.status import first_failure
from jaxmg._core.workarounds.schedule import written_over
from jaxmg._drivers.driver import Changes, Outcome, driver
from jaxmg._drivers.eigen.basis import adjoint_of_vectors
from jaxmg._drivers.eigen.syevd import SYEVD
from jaxmg._drivers.functions.divided_differences import Profile, times_differences
from jaxmg._drivers.matmul import mixed_product
from jaxmg._drivers.solve import times_rhs
from jaxmg._matrix import DistMatrix, Tangent
from jaxmg._matrix.matrix import total
from jaxmg._planning import Plan

FUNM = dataclasses.replace(
    SYEVD,
    name="funm",
    speed=SYEVD.speed._replace(flops=SYEVD.speed.flops + 2),
    footprint=SYEVD.footprint.plus(cusolvermg=1.2, local=1),
    gradient_shards=1,
    if_given_b="To apply f(A) to b, use funm_multiply(a, f, b).",
    tile_place="third",
    with_fewer_vectors=None,
)
FUNM_MULTIPLY = dataclasses.replace(
    SYEVD, name="funm_multiply", takes_b=True, if_given_b="", tile_place="fourth"
)


class Sampled(NamedTuple):
    """All that the second program needs of A and of f, but the basis."""

    status: Array
    w: Array
    profile: Profile | None


def funm(
    plan: Plan, basis: tuple[DistMatrix], sampled: Sampled, values: Array, over_basis: bool
) -> Outcome:
    """``over_basis`` saves memory if one program runs both steps. Else it would cost a copy."""
    [vh] = basis
    found = _compose(plan, vh, sampled, values, None)
    if not over_basis:
        return found
    rows = vh.to(vh.distribution.in_rows).local
    return found._replace(x=found.x.of(written_over(rows, found.x.local)))


def funm_multiply(
    plan: Plan, basis: tuple[DistMatrix], sampled: Sampled, values: Array, b: DistMatrix
) -> Outcome:
    return times_rhs(plan, lambda b: _compose(plan, *basis, sampled, values, b), sampled.status, b)


def _d_compose(
    plan: Plan,
    found: Outcome,
    basis: DistMatrix,
    sampled: Sampled,
    values: Array,
    b: DistMatrix | None,
    m: Tangent,
    _: Sampled | None,
    df: Array | None,
    db: Tangent,
) -> Changes:
    """df(A) = V K V^H, where K_ij = M_ij (f_i - f_j) / (w_i - w_j), and K_ii = df_i.

    That is the formula of Daleckii and Krein.
    """
    w, profile = sampled.w, sampled.profile
    vh = adjoint_of_vectors(plan, w, basis, profile and profile.resolution)
    y, terms = vh if b is None else vh @ b, []
    if m is not None:
        assert profile is not None
        terms.append(times_differences(plan.for_products(m), w, values, profile) @ y)
    if df is not None:
        terms.append(y * df[:, None])
    if db is not None:
        terms.append(vh @ db * values[:, None])
    return {"x": vh.H @ total(terms)}


@driver(results=["x"], tangent=_d_compose)
def _compose(
    plan: Plan, basis: DistMatrix, sampled: Sampled, values: Array, b: DistMatrix | None
) -> Outcome:
    """f(A) B, or without a B, f(A)."""
    vh, status = basis.to(basis.distribution.in_rows), sampled.status
    if plan.is_empty:
        return Outcome(vh * values, status)
    y, power = vh, _lift(-exponents_of(values).max(), values.dtype)
    weights = ldexp(values, power)[:, None]
    if b is not None:
        of_b = _lift(powers_for_columns(b), b.dtype)
        lifted = b.of(rescaled(b.local, b.for_columns(of_b)))
        projected = mixed_product(plan, vh, lifted, b.distribution.in_rows)
        y, status, power = projected.x, first_failure(status, projected.status), power + of_b
    target = plan.blocks(plan.shape, plan.placement.spec) if b is None else b.distribution
    found = mixed_product(plan, vh.H, y * weights, target)
    x = found.x.of(rescaled(found.x.local, -power if b is None else -found.x.for_columns(power)))
    return Outcome(x, first_failure(status, found.status))


def _lift(to_one: Array, dtype: np.dtype) -> Array:
    """As much of the power that makes a factor O(1) as keeps a product of two from underflow."""
    return jnp.maximum(to_one - roomy_exponent(dtype) // 2, 0)
