"""Sylvester's equation A X + X B = C, from the Schur forms of A and of B."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxmg._algorithms.general import sylvester as algorithm
from jaxmg._algorithms.general.interleaved import interleaved
from jaxmg._checks import general
from jaxmg._checks.columns import largest_exponent
from jaxmg._checks.fingerprint import fingerprint
from jaxmg._checks.residuals import verdict
from jaxmg._checks.screen import screen_finite
from jaxmg._core.collectives import pmax
from jaxmg._core.scaling import ldexp
from jaxmg._core.status import Status, first_failure, flag, spoilt_unless_ok
from jaxmg._drivers.driver import Outcome, as_opaque, driver
from jaxmg._drivers.general.forms import SCHUR, normalised_schur
from jaxmg._drivers.general.panels import panel_width
from jaxmg._drivers.general.simple import Spectrum
from jaxmg._matrix import DistMatrix
from jaxmg._planning import Plan

SOLVE_SYLVESTER = dataclasses.replace(
    SCHUR,
    name="solve_sylvester",
    speed=SCHUR.speed._replace(flops=46),
    footprint=SCHUR.footprint.plus(xla=5.5, local=7),
    gradient_shards=3,
    tile_place="fourth",
)
# An equation is singular if changing A and B by this many roundings could make it so.
_ROUNDINGS_TO_SINGULAR = 8


class Forms(NamedTuple):
    """2^power A = U S U^H and 2^power B = V T V^H. S and T are interleaved."""

    s: DistMatrix
    u: DistMatrix
    t: DistMatrix
    v: DistMatrix
    power: Array

    @property
    def swapped(self) -> "Forms":
        return Forms(self.t, self.v, self.s, self.u, self.power)

    def is_singular(self, least_sum: ArrayLike = 0) -> Array:
        """Whether an eigenvalue of S and one of T add up to rounding, or to less than that."""
        of_s, of_t = Spectrum.of(self.s, self.u), Spectrum.of(self.t, self.v)
        sums, relative = of_t.gaps_to(of_s._replace(values=-of_s.values), self.t.grid)
        is_rounding = relative <= _ROUNDINGS_TO_SINGULAR * jnp.finfo(relative.dtype).eps
        return (is_rounding | (sums < least_sum)).any()

    @property
    def uncertainty(self) -> Array:
        """Of S and T, in norm. It is zero if A and B were triangular."""
        norms = (Spectrum.of(*x).rotated_norm for x in ((self.s, self.u), (self.t, self.v)))
        return _ROUNDINGS_TO_SINGULAR * jnp.finfo(self.s.dtype).eps * jnp.maximum(*norms)


def solve(plan: Plan, a: DistMatrix, b: DistMatrix, c: DistMatrix, forms: Forms) -> DistMatrix:
    """dX solves the same equation for dC - dA X - X dB, by JAX's rule for a linear solve."""
    forms, c = lax.stop_gradient(forms), plan.for_products(c)
    by_forms = as_opaque(plan, functools.partial(_by_forms, plan))

    def multiply(x: DistMatrix) -> DistMatrix:
        return (a @ x).to(c.distribution) + x @ b

    def transposed(_: Callable, c: DistMatrix) -> DistMatrix:
        """A^T X + X B^T = C is B X^T + X^T A = C^T."""
        return by_forms(forms.swapped, c.T).T

    return lax.custom_linear_solve(multiply, c, lambda _, c: by_forms(forms, c), transposed)


def _by_forms(plan: Plan, forms: Forms, c: DistMatrix) -> DistMatrix:
    (s, u, t, v, power), of_c = forms, -largest_exponent(c)
    y = algorithm.solve_sylvester(s, t, interleaved(u.H @ c.ldexp(of_c) @ v), panel_width(plan))
    return (u @ y @ v.H).to(c.distribution).ldexp(power - of_c)


@driver(opaque=True)
def _forms(plan: Plan, a: DistMatrix, b: DistMatrix, least_sum: Array) -> tuple[Forms, Array]:
    (s, u, of_a), (t, v, of_b) = normalised_schur(plan, a), normalised_schur(plan, b)
    own_powers = [-fingerprint(x).largest_exponent for x in (a, b)]
    power = jnp.minimum(*own_powers)
    forms = Forms(s.ldexp(power - own_powers[0]), u, t.ldexp(power - own_powers[1]), v, power)
    is_singular = forms.is_singular(ldexp(least_sum, power))
    return forms, first_failure(of_a, of_b, flag(is_singular, Status.SINGULAR))


@driver(opaque=True)
def _verdict(plan: Plan, forms: Forms, *matrices: DistMatrix) -> Array:
    """Defective eigenvalues can hide that an equation is singular, but X then shows it."""
    a, b, c, x = map(fingerprint, matrices)
    size_of_c = ldexp(c.norm, c.largest_exponent + forms.power - x.largest_exponent)
    is_singular = (c.norm > 0) & jnp.isfinite(x.norm) & (forms.uncertainty * x.norm > size_of_c)
    # NaN comes from an overflow within the solve, which is scaled. One of X itself leaves only Inf.
    is_singular |= pmax(jnp.int32(jnp.isnan(matrices[-1].local).any()), plan.axes) > 0
    return first_failure(
        c.finite_status, flag(is_singular, Status.SINGULAR), verdict(general.sylvester(a, b, c, x))
    )


@driver(donates_to="x")
def solve_sylvester(
    plan: Plan, a: DistMatrix, b: DistMatrix, c: DistMatrix, least_sum: tuple[Array]
) -> Outcome:
    """It also counts as singular if a sum of two eigenvalues is below ``least_sum``."""
    if 0 in c.shape:
        return Outcome(c, first_failure(screen_finite(a), screen_finite(b)))
    forms, status = _forms(plan, *lax.stop_gradient((a, b, *least_sum)))
    x = solve(plan, a, b, c, forms)
    status = first_failure(status, _verdict(plan, forms, *lax.stop_gradient((a, b, c, x))))
    return Outcome(x.map(functools.partial(spoilt_unless_ok, status)), status)
