"""The singular value and the polar decomposition, and least squares by them."""

import dataclasses
import functools
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmg._algorithms.svd import Polar, Svd
from jaxmg._checks.columns import largest_exponent, powers_for_columns
from jaxmg._core.numerics import real_type
from jaxmg._core.scaling import scaled
from jaxmg._core.status import first_failure
from jaxmg._drivers.driver import driver
from jaxmg._drivers.matmul import product
from jaxmg._drivers.qr import GEQRF, on_rhs
from jaxmg._drivers.singular import derivatives, functions
from jaxmg._drivers.singular.decompose import upright
from jaxmg._drivers.singular.functions import Truncation
from jaxmg._matrix import DistMatrix
from jaxmg._matrix.matrix import side_by_side
from jaxmg._planning import Footprint, Plan, Routine

_FOOTPRINT = Footprint(
    {"xla": 3.0, "local": 4.1},
    lambda *_: 0,
    7,
    of_short_side=6,
    more_if_oblong=1,
    more_without_reuse=1,
    more_if_padded=1,
)
_record = functools.partial(Routine, transposes_wide=True, is_svd=True)
POLAR = _record("polar", None, GEQRF.speed._replace(flops=23), _FOOTPRINT, 4)
GESVD = _record("gesvd", None, GEQRF.speed._replace(flops=32), _FOOTPRINT, 5)
GELS_BY_SVD = dataclasses.replace(GESVD, name="gels", takes_b=True, if_given_b="")


@driver(donates_to="u")
def gesvd(plan: Plan, a: DistMatrix, vectors: bool, is_complete: bool = False) -> Svd:
    """The thin factors, or square ones if it ``is_complete``."""
    if a.is_wide:  # A^T = U s V^H is A = (V^H)^T s U^T
        u, s, vh, status = gesvd(plan, a.T, vectors, is_complete)
        return Svd(vh and vh.T, s, u and u.T, status)
    a, (height, width) = upright(a), a.shape
    if plan.is_empty:
        shapes = (height, height if is_complete else 0), (0, 0)
        u, vh = (DistMatrix.identity(a.distribution.resized(x), a.dtype) for x in shapes)
        return Svd(u, jnp.zeros(0, real_type(a.local)), vh, jnp.int32(0))
    if not vectors:
        return derivatives.singular_values(plan, a)
    svd, status = derivatives.frozen_svd(plan, a)
    u, s, vh = derivatives.with_derivatives(plan, a, svd)
    if is_complete and height > width:
        u = side_by_side(u, derivatives.complement(plan, u))
    return Svd(u, s, vh, status)


@driver(donates_to="u")
def polar(
    plan: Plan, a: DistMatrix, rcond: tuple[Array] | None = None, on_left: bool = False
) -> Polar:
    """A = U H or, ``on_left``, A = H U.

    With an ``rcond``, both leave out the singular values below that times the largest.
    """
    if a.is_wide:  # A^T = H U is A = U^T H^T
        u, h, status = polar(plan, a.T, rcond, on_left=not on_left)
        return Polar(u.T, h.T, status)
    a, order = upright(a), a.rows.size if on_left else a.columns.size
    of_h = a.distribution.resized((order, order))
    if plan.is_empty:
        return Polar(a, DistMatrix.zeros(of_h, a.dtype), jnp.int32(0))
    if not (rcond or on_left):
        return functions.polar(plan, a)
    unit, power = _normalised(a)
    if rcond:
        svd, status = derivatives.frozen_svd(plan, unit)
        u = functions.function_of(plan, unit, Truncation.of(svd, *rcond), inverts=False)
    else:
        u, _, status = functions.polar(plan, a)
    left, right = (unit, u.H) if on_left else (u.H, unit)
    found = product(plan, left, right, target=of_h)
    return Polar(u, found.x.hermitian_part().ldexp(-power), first_failure(status, found.status))


class LeastSquares(NamedTuple):
    x: DistMatrix
    status: Array
    s: Array
    rank: Array


def gels(plan: Plan, a: DistMatrix, b: DistMatrix, rcond: tuple[Array]) -> LeastSquares:
    """Singular values below ``rcond`` times the largest are dropped."""
    if plan.is_empty:
        found = on_rhs(plan, lambda b: b, jnp.int32(0), b, a.columns.size)
        no_values = jnp.zeros(0, real_type(a.local))
        return LeastSquares(found.x, found.status, no_values, jnp.zeros((), int))
    tall, power = _normalised(upright(a))
    svd, status = derivatives.frozen_svd(plan, tall)
    kept = Truncation.of(svd, *rcond)

    def solve(b: DistMatrix) -> DistMatrix:
        of_b = powers_for_columns(b)
        if a.is_wide:  # the pseudo-inverse of the transpose is conj(Z)
            x = functions.solve(plan, tall, kept, b.conj().ldexp(of_b), adjoint=False).conj()
        else:
            x = functions.solve(plan, tall, kept, b.ldexp(of_b), adjoint=True)
        return x.ldexp(power - of_b)

    found = on_rhs(plan, solve, status, b, a.columns.size)
    s = scaled(derivatives.values_with_derivatives(plan, tall, svd), -power)
    return LeastSquares(found.x, found.status, s, jnp.count_nonzero(kept.is_kept))


def pseudo_inverse(plan: Plan, a: DistMatrix, rcond: tuple[Array]) -> DistMatrix:
    if a.is_wide:
        return pseudo_inverse(plan, a.T, rcond).T
    if plan.is_empty:
        return a.T
    unit, power = _normalised(upright(a))
    svd, _ = derivatives.frozen_svd(plan, unit)
    adjoint = functions.function_of(plan, unit, Truncation.of(svd, *rcond), inverts=True)
    return adjoint.ldexp(power).H


def _normalised(a: DistMatrix) -> tuple[DistMatrix, Array]:
    """2^power A, which has entries of O(1), and that power."""
    power = -largest_exponent(a)
    return a.ldexp(power), power
