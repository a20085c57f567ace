"""f(A) = V f(w) V^H, in two programs, so that another f needs no new compilation.

The first is `decompose`. The user's f runs between the two, and the second takes f(w). With
an overlap S, the first is that of `pencil_basis`, and V is orthonormal with respect to S.
"""

import dataclasses
import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmg._checks.columns import powers_for_columns
from jaxmg._checks.screen import screen_finite
from jaxmg._core.collectives import pmax
from jaxmg._core.scaling import exponents_of, ldexp, rescaled, roomy_exponent
from jaxmg._core.status import Status, first_failure, flag
from jaxmg._core.workarounds.schedule import written_over
from jaxmg._drivers.driver import Changes, Outcome, driver
from jaxmg._drivers.eigen.basis import adjoint_of_vectors, tangents_of_pencil
from jaxmg._drivers.eigen.pencil_basis import times_means
from jaxmg._drivers.eigen.syevd import SYEVD
from jaxmg._drivers.eigen.sygvd import SYGVD
from jaxmg._drivers.functions.divided_differences import Profile, times_differences
from jaxmg._drivers.matmul import mixed_product
from jaxmg._drivers.solve import times_rhs
from jaxmg._matrix import DistMatrix, Tangent
from jaxmg._matrix.matrix import total
from jaxmg._planning import Plan, Routine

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


@functools.cache
def with_overlap(routine: Routine) -> Routine:
    """It is planned as `sygvd`, which takes most of its time and memory, and by that name."""
    return dataclasses.replace(SYGVD, if_given_b=routine.if_given_b, tile_place=routine.tile_place)


class Sampled(NamedTuple):
    """All that the second program needs of A and of f, but the basis."""

    status: Array
    w: Array
    profile: Profile | None
    widths: Array | None = None  # those of `pencil_basis`

    @property
    def has_overlap(self) -> bool:
        return self.widths is not None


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
    moved: Tangent,
    d_sampled: Sampled | None,
    df: Array | None,
    db: Tangent,
) -> Changes:
    """df(A) = V K V^H, where K_ij = M_ij (f_i - f_j) / (w_i - w_j), and K_ii = df_i.

    That is the formula of Daleckii and Krein. A change of the overlap adds -N_ij (f_i + f_j) / 2.
    """
    w, profile, widths = sampled.w, sampled.profile, sampled.widths
    vh = adjoint_of_vectors(plan, w, basis, profile and profile.resolution, widths)
    y, terms = vh if b is None else vh @ b, []
    if moved is not None:
        assert profile is not None
        m, n = plan.for_products(moved), None
        if sampled.has_overlap:
            m, n = tangents_of_pencil(m, d_sampled and d_sampled.w)
        k = times_differences(m, w, values, profile, widths)
        terms.append(total([k, n and -times_means(n, values)]) @ y)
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
    y, power = vh, _power(-exponents_of(values).max(), values.dtype, sampled)
    if sampled.has_overlap:  # V has the scale of S^(-1/2), which the weights take from one factor
        power -= pmax(exponents_of(vh.local).max(), vh.grid.axes)
    weights = ldexp(values, power)[:, None]
    if b is not None:
        of_b = _power(powers_for_columns(b), b.dtype, sampled)
        lifted = b.of(rescaled(b.local, b.for_columns(of_b)))
        projected = mixed_product(plan, vh, lifted, b.distribution.in_rows)
        y, status, power = projected.x, first_failure(status, projected.status), power + of_b
    target = plan.blocks(plan.shape, plan.placement.spec) if b is None else b.distribution
    found = mixed_product(plan, vh.H, y * weights, target)
    x = found.x.of(rescaled(found.x.local, -power if b is None else -found.x.for_columns(power)))
    status = first_failure(status, found.status)
    if sampled.has_overlap:
        status = first_failure(status, flag(screen_finite(x) != 0, Status.VERIFICATION_FAILED))
    return Outcome(x, status)


def _power(to_one: Array, dtype: np.dtype, sampled: Sampled) -> Array:
    """As much of the power that makes a factor O(1) as keeps a product of two from underflow.

    With an overlap that is all of it, since V may use up half of the range by itself.
    """
    return to_one if sampled.has_overlap else jnp.maximum(to_one - roomy_exponent(dtype) // 2, 0)
