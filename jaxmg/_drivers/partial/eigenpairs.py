"""The pairs at one end of a Hermitian spectrum, without rules."""

import functools

import jax.numpy as jnp
from jax import Array

from jaxmg._algorithms.subspace.convergence import Tolerance
from jaxmg._algorithms.subspace.iteration import Found, lowest_pairs
from jaxmg._algorithms.subspace.products import Multiplier
from jaxmg._algorithms.subspace.reduction import Reduction, Root
from jaxmg._algorithms.subspace.sizes import Sizes, widest_strip
from jaxmg._checks import partial
from jaxmg._checks.eigenpairs import spreads_of_pencil
from jaxmg._checks.fingerprint import Fingerprint
from jaxmg._checks.residuals import verdict
from jaxmg._checks.screen import Screened
from jaxmg._core.collectives import pmax
from jaxmg._core.numerics import typical_rounding
from jaxmg._core.progress import stage
from jaxmg._core.scaling import ldexp
from jaxmg._core.status import first_failure
from jaxmg._drivers.driver import Screen, driver
from jaxmg._drivers.eigen.pairs import Eigenpairs, Solution, Wanted, for_user
from jaxmg._drivers.eigen.syevd import syevd
from jaxmg._drivers.eigen.sygvd import with_factor
from jaxmg._drivers.factor import LocalFactor
from jaxmg._drivers.partial.fallback import one_at_a_time, or_else
from jaxmg._matrix import DistMatrix
from jaxmg._planning import Plan


def dense_pairs(plan: Plan, a: DistMatrix, b: LocalFactor | None, wanted: Wanted) -> Eigenpairs:
    return syevd(plan, a, wanted=wanted) if b is None else with_factor(plan, a, b, wanted=wanted)


def end_pairs(
    plan: Plan,
    a: DistMatrix,
    b: LocalFactor | None,
    start: DistMatrix | None,
    tol: Array,
    wanted: Wanted,
    sizes: Sizes,
    fallback: bool,
) -> Eigenpairs:
    """Within an opaque driver. A ``tol`` of 0 asks for the accuracy of the dense routine."""
    iterate = functools.partial(_iterated, plan, wanted=wanted, sizes=sizes)
    if not fallback:
        return one_at_a_time(plan, iterate)(a, b, start, tol)
    either = or_else(plan, iterate, lambda a, b, *_: dense_pairs(plan, a, b, wanted))
    return either(a, b, start, tol)


def reduction_of(
    plan: Plan, a: DistMatrix, of_a: Fingerprint, b: LocalFactor | None, wanted: Wanted
) -> Reduction:
    """The operator whose lowest pairs are the wanted ones."""
    root = b and Root(b.packed, b.scaling, plan.backend.substitute)
    multiplier = Multiplier(a, -of_a.largest_exponent, _is_lopsided(plan, of_a))
    sign = 1 if 0 in wanted.subset else -1
    return Reduction(multiplier, root, sign, widest_strip(a.rows.size, plan.layout.parts))


def _is_lopsided(plan: Plan, of_a: Fingerprint) -> Array:
    """Whether A is further from Hermitian than its own rounding."""
    is_so = of_a.asymmetry > typical_rounding(plan.shape[0], plan.dtype) * of_a.norm
    return pmax(jnp.int32(is_so), plan.axes) > 0


@driver(screen=[Screen(is_hermitian=True)], results=["w", "v"])
def _iterated(
    plan: Plan,
    a: Screened,
    b: LocalFactor | None,
    start: DistMatrix | None,
    tol: Array,
    wanted: Wanted,
    sizes: Sizes,
) -> Eigenpairs:
    problem = reduction_of(plan, a.matrix, a.fingerprint, b, wanted)
    space, status = problem.space, first_failure(a.status, b.status) if b else a.status
    guesses = None if start is None else problem.to_standard(space.usable(space.as_block(start)))
    of_b = b and _in_the_unit_of_root(b.fingerprint, problem)
    if of_b is None:
        asymmetry = jnp.where(_is_lopsided(plan, a.fingerprint), 0, a.fingerprint.asymmetry)
        tolerance = Tolerance(tol, jnp.zeros_like(tol), asymmetry)
    else:  # ||A v - w B v|| <= ||B|| ||C y - w y|| ||v||
        least_norm = a.fingerprint.norm / space.size**0.5
        tolerance = Tolerance(jnp.zeros_like(tol), tol * least_norm / of_b.norm)
    found = lowest_pairs(problem.operator, sizes, guesses, tolerance, status)

    y = problem.ascending(found.ritz.vectors[: sizes.wanted])
    (v,), spectrum = space.with_fixed_phases(problem.from_standard(y)), _spectrum(problem, found)
    w, spreads = wanted.among(spectrum), None
    with stage("verify"):
        excess = partial.eigenpairs(a.fingerprint, of_b, w, space.as_matrix(v), found.limit)
        excess = jnp.maximum(excess, partial.orthonormal(space.as_matrix(y)))
    if of_b is not None:
        norms, lengths = (a.fingerprint.norm, of_b.norm), space.lengths(v)
        spreads = spreads_of_pencil(norms, w, lengths, 0, space.size)
        spreads = jnp.maximum(spreads, jnp.finfo(w.dtype).eps * found.norm / 8)
    status = first_failure(status, found.status, verdict(excess))
    vectors = space.as_matrix(ldexp(v, -problem.exponent_of_root))
    solution = Solution(spectrum, vectors, status, problem.power_of_values, spreads=spreads)
    return for_user(solution.unscaled(wanted), wanted, a.matrix.distribution)


def _spectrum(problem: Reduction, found: Found) -> Array:
    """The Ritz values, padded to N with the norm, from which the widths of clusters follow."""
    values = found.ritz.values
    rest = jnp.full(problem.space.size - len(values), found.norm)
    return problem.sign * problem.ascending(jnp.concatenate([values, rest]))


def _in_the_unit_of_root(of_b: Fingerprint, problem: Reduction) -> Fingerprint:
    """That of L L^H for the scaled root L."""
    power = of_b.largest_exponent - 2 * problem.exponent_of_root
    return Fingerprint(*(ldexp(field, power) for field in of_b))
