"""The exponential, by scaling and squaring of a Pade approximant.

The degrees and their ranges are Higham's (SIAM J. Matrix Anal. Appl. 26, 2005). As in Al-Mohy and
Higham (the same journal, 31, 2009), the scaling follows the norms of powers of A, which can be far
below the powers of its norm, and a triangular matrix gets its exact diagonal.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmg._blas.gemv import gemv
from jaxmg._checks.fingerprint import fingerprint, one_norm
from jaxmg._checks.screen import screen_finite
from jaxmg._core.collectives import pmax
from jaxmg._core.linear_map import linear_map
from jaxmg._core.numerics import largest_part, normalizer, real_type
from jaxmg._core.probes import probed_norm
from jaxmg._core.progress import stage
from jaxmg._core.scaling import ldexp
from jaxmg._core.status import Status, first_failure, flag
from jaxmg._core.varying import uniformly_varying, while_loop
from jaxmg._core.workarounds.schedule import after
from jaxmg._drivers import lu
from jaxmg._drivers.driver import Changes, Outcome, driver
from jaxmg._drivers.matmul import product
from jaxmg._drivers.solve import solve
from jaxmg._matrix import DistMatrix, strips
from jaxmg._matrix.matrix import total
from jaxmg._planning import Plan

EXPM = dataclasses.replace(
    lu.GETRF,
    name="expm",
    speed=lu.GETRF.speed._replace(flops=20),
    footprint=lu.GETRF.footprint.plus(xla=6, cusolvermg=6, local=6)._replace(more_without_reuse=1),
    gradient_shards=12.5,
    if_given_b="For the product of exp(A) and b, use matmul(expm(a), b).",
)


class _Approximant(NamedTuple):
    degree: int
    radius: float  # within which its backward error is below rounding

    @property
    def coefficients(self) -> list[float]:
        """Of the numerator. The denominator is the numerator at -A."""
        m = self.degree
        return [math.comb(m, k) / math.perm(2 * m, k) for k in range(m + 1)]


_APPROXIMANTS = {32: _Approximant(7, 3.9), 64: _Approximant(13, 4.25)}  # by the bits of the type


def _exponential(plan: Plan, a: DistMatrix, order: int = 0) -> Outcome:
    """JAX can differentiate this in forward mode, up to that ``order``."""
    approximant, statuses = _APPROXIMANTS[jnp.finfo(a.dtype).bits], []

    def times(x: DistMatrix, y: DistMatrix) -> DistMatrix:
        found = product(plan, x, y, target=a.distribution)
        statuses.append(found.status)
        return found.x

    # The first halvings only keep the sixth power from overflowing.
    first = _halvings(_log2_norm(a) - jnp.finfo(a.dtype).maxexp / 6.5, a)
    scaled = a.times_two_to(-first)
    a2 = times(scaled, scaled)
    a4 = times(a2, a2)
    a6 = times(a4, a2)
    # The directions of higher derivatives cut a power into pieces, which need not be small.
    size = _log2_size(a4, a6, approximant.degree) if order < 2 else _log2_norm(a) - first
    more = _halvings(size - math.log2(approximant.radius), a)
    powers = [x.times_two_to(-k * more) for k, x in ((2, a2), (4, a4), (6, a6))]

    def polynomial(coefficients: Array) -> DistMatrix:
        """In A^2"""
        constant, low, high = coefficients[0], coefficients[1:4], coefficients[4:]
        terms = [DistMatrix.identity(a.distribution, a.dtype) * constant, _sum(powers, low)]
        return total([*terms, times(powers[2], _sum(powers, high)) if len(high) else None])

    # One step after another, or XLA would hold the operands of all three at once.
    coefficients = jnp.stack(
        [jnp.full((), x, real_type(a.local)) for x in approximant.coefficients]
    )
    even = polynomial(coefficients[::2])
    odd = polynomial(after(even.local, coefficients[1::2]))
    odd = times(a.times_two_to(-after(odd.local, first + more)), odd)
    # The approximant is I + 2 odd / (even - odd). Those commute, so we may divide on the right,
    # for which a block of rows need not move.
    factor = lu.getrf(plan, even - odd, verify=False)
    found = solve(plan, factor, (odd * 2).T, lu.A.with_trans("T"))
    start = Outcome(found.x.T.to(a.distribution), first_failure(*statuses, found.status))
    return _squared(plan, start, first + more, lax.stop_gradient(a))


def _sum(matrices: Sequence[DistMatrix], weights: Array) -> DistMatrix:
    return total(x * weight for x, weight in zip(matrices, weights, strict=True))


def _log2_norm(a: DistMatrix) -> Array:
    a = lax.stop_gradient(a)
    scale = fingerprint(a).scale
    return jnp.log2(one_norm(a, scale)) - jnp.log2(scale)


def _log2_size(a4: DistMatrix, a6: DistMatrix, degree: int) -> Array:
    """Of a bound on ||A^k||^(1/k), for all the even k in the approximant's error.

    The norms of the powers 2 p and 2 p + 2 give one if p (p - 1) is at most the degree. Those of
    the powers that we do not have come from probes.
    """
    a4, a6 = lax.stop_gradient((a4, a6))
    of_a4, sizes = fingerprint(a4), [_log2_norm(a4) / 4, _log2_norm(a6) / 6]
    for power, a in ((8, a4), (10, a6))[: 2 if degree >= 12 else 1]:
        images = gemv(a, of_a4.times_probes)
        scale = normalizer(largest_part(images).max())
        sizes.append(
            (jnp.log2(probed_norm(images * scale) / scale) - jnp.log2(of_a4.scale)) / power
        )
    return jnp.nanmin(jnp.maximum(jnp.stack(sizes[:-1]), jnp.stack(sizes[1:])))


def _halvings(log2_excess: Array, a: DistMatrix) -> Array:
    """The same on all devices, even if their logarithms round differently."""
    count = jnp.where(jnp.isfinite(log2_excess), jnp.ceil(log2_excess).clip(0), 0)
    return pmax(count.astype(jnp.int32), a.grid.axes)


class _Power(NamedTuple):
    """exp(A / 2^left) = Y + diag(ones)"""

    left: Array
    y: DistMatrix
    ones: Array  # of zeros and ones
    status: Array


@stage("squaring")
def _squared(plan: Plan, start: Outcome, count: Array, a: DistMatrix) -> Outcome:
    """From exp(A / 2^count) - I to exp(A).

    Adding a one would round away the slow modes of a stiff matrix, and each squaring would double
    that error. So a one is only added once its diagonal entry has decayed, or at the end.
    """
    diagonal = a.column_major.diagonal()
    is_triangular = _is_triangular(a)

    def settled(power: _Power) -> _Power:
        left, y, old_ones, _ = power
        entries = lax.stop_gradient(y).column_major.diagonal() + old_ones
        ones = jnp.where((left > 0) & (jnp.abs(entries) > 1 / 2), old_ones, 0)
        exponents = ldexp(diagonal, -left)
        exact = jnp.where(ones == 0, jnp.exp(exponents), jnp.expm1(exponents))

        def settle(strip: Array, rows: Array) -> Array:
            is_diagonal = (rows == y.own_columns) & (rows < len(ones))
            strip = jnp.where(is_diagonal, strip + y.for_columns(old_ones - ones), strip)
            return _corrected(strip, is_diagonal & is_triangular, y.for_columns(exact))

        return power._replace(y=strips.rewritten(y, settle), ones=ones)

    def square(power: _Power) -> _Power:
        left, y, ones, _ = settled(power)

        def completed(strip: Array, rows: Array, of_square: Array) -> Array:
            return of_square + strip * (ones.take(rows, mode="clip") + y.for_columns(ones))

        found = product(plan, y, y, target=y.distribution)
        return _Power(left - 1, strips.rewritten(y, completed, found.x), ones, found.status)

    first = _Power(count, start.x, jnp.ones(a.rows.size, real_type(a.local)), start.status)
    last = settled(while_loop(lambda x: (x.left > 0) & (x.status == 0), square, first))
    return Outcome(
        last.y,
        first_failure(last.status, flag(screen_finite(last.y) != 0, Status.VERIFICATION_FAILED)),
    )


def _is_triangular(a: DistMatrix) -> Array:
    def has_entries(strip: Array, rows: Array) -> Array:
        sides = a.own_columns < rows, a.own_columns > rows
        return jnp.stack([((strip != 0) & side).any() for side in sides]).astype(jnp.int32)

    return pmax(strips.largest(a, has_entries, jnp.zeros(2, jnp.int32)), a.grid.axes).min() == 0


@jax.custom_jvp
def _corrected(values: Array, is_known: Array, exact: Array) -> Array:
    """The tangent stays as it is, since that of A need not be triangular."""
    return jnp.where(is_known, exact, values)


_corrected.defjvp(lambda primals, tangents: (_corrected(*primals), tangents[0]))

Point = tuple[DistMatrix, ...]  # A, and the directions of the earlier derivatives


@dataclasses.dataclass(frozen=True)
class _Frechet:
    """A `LinearRule`: the derivative of exp at A along the earlier directions, and along one more.

    The number of squarings is data, so JAX cannot reverse them. But tr(G D exp(A)[E1, ..., Ek]) is
    symmetric in G and all the E, so the transpose is this same map, and needs no more memory.
    """

    plan: Plan

    def __call__(self, point: Point, direction: DistMatrix) -> DistMatrix:
        return linear_map(self, None, point, direction.to(point[0].distribution))

    def apply(self, _: None, point: Point, direction: DistMatrix) -> DistMatrix:
        def derivative(a: DistMatrix, *directions: DistMatrix) -> DistMatrix:
            if not directions:
                return _exponential(self.plan, a, len(point)).x
            return jax.jvp(lambda a: derivative(a, *directions[1:]), (a,), directions[:1])[1]

        return uniformly_varying(derivative)(*point, direction)

    def transpose(self, _: None, point: Point, cotangent: DistMatrix) -> DistMatrix:
        return self(point, cotangent.T).T.to(cotangent.distribution)

    def tangent(
        self, _: None, point: Point, last: DistMatrix, d_point: Point, d_last: DistMatrix
    ) -> DistMatrix:
        (a, *directions), (da, *changes) = (*point, last), (*d_point, d_last)
        without = ((a, *directions[:k], *directions[k + 1 :]) for k in range(len(directions)))
        return total([self((a, *directions), da), *map(self, without, changes)])


def _d_expm(plan: Plan, found: Outcome, a: DistMatrix, da: DistMatrix) -> Changes:
    return {"x": da if plan.is_empty else _Frechet(plan)((plan.for_products(a),), da)}


@driver(results=["x"], tangent=_d_expm, donates_to="x")
def expm(plan: Plan, a: DistMatrix) -> Outcome:
    return Outcome(a, jnp.int32(0)) if plan.is_empty else _exponential(plan, plan.for_products(a))


class WithDerivative(NamedTuple):
    x: DistMatrix
    dx: DistMatrix


def frechet(plan: Plan, a: DistMatrix, direction: DistMatrix) -> WithDerivative:
    return WithDerivative(*jax.jvp(lambda a: expm(plan, a).x, (a,), (direction,)))
