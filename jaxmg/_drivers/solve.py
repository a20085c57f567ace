"""Solves with a factor of any kind, for right-hand sides in any distribution."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmg._algorithms.condition import estimate_one_norm
from jaxmg._backends.operators import is_opaque
from jaxmg._checks import residuals
from jaxmg._checks.fingerprint import ColumnFingerprints
from jaxmg._checks.screen import screen_finite
from jaxmg._core.collectives import broadcast, pmax, pmin
from jaxmg._core.compiled import kept
from jaxmg._core.progress import stage
from jaxmg._core.scaling import exponent, ldexp, rescaled
from jaxmg._core.status import Status, first_failure, flag, if_ok, nan_unless_ok, spoilt_unless_ok
from jaxmg._drivers.driver import Outcome, as_opaque
from jaxmg._drivers.factor import LocalFactor, matrix_of
from jaxmg._matrix import DistMatrix, Distribution
from jaxmg._planning import Plan


class Solver(NamedTuple):
    """Solves with a matrix M that a factor stands for, or with M^H, conj(M) or M^T."""

    # From (plan, factor, B, adjoint) to M^-1 B or M^-H B, for a B of whole columns.
    invert: Callable[[Plan, LocalFactor, DistMatrix, bool], DistMatrix]
    # M, of which only the tangent counts.
    matrix: Callable[[Plan, LocalFactor], DistMatrix] = lambda _, factor: matrix_of(factor)
    is_hermitian: bool = False
    is_root: bool = False  # M is the L of A = L L^H, and so has no fingerprint
    adjoint: bool = False
    conjugate: bool = False

    @property
    def T(self) -> "Solver":
        adjoint = not (self.adjoint or self.is_hermitian)
        return self._replace(adjoint=adjoint, conjugate=not self.conjugate)

    def with_trans(self, trans: str) -> "Solver":
        """For M, M^T or M^H, by "N", "T" or "C"."""
        return self._replace(adjoint=trans != "N", conjugate=trans == "T")


def solve(plan: Plan, factor: LocalFactor, b: DistMatrix, solver: Solver) -> Outcome:
    """X with M X = B, and the status."""
    if 0 in b.shape:
        return Outcome(b, factor.status)
    status = agreed_status(plan, factor.status, b)
    factor = factor._replace(status=status, packed=factor.packed.astype(b.dtype))
    x = inverse_times(plan, factor, b, solver)
    return Outcome(x, first_failure(status, status_of_solution(b, x)))


def status_of_solution(b: DistMatrix, x: DistMatrix) -> Array:
    """For an X that is NaN if anything has failed."""
    return first_failure(screen_finite(b), flag(screen_finite(x) != 0, Status.VERIFICATION_FAILED))


def agreed_status(plan: Plan, status: Array, b: DistMatrix) -> Array:
    """Inside the user's ``shard_map``, fails a whole B that differs between the devices.

    A block of columns looks like a whole B, but then the devices would mix their systems.
    """
    if not plan.placement.manual or b.grid.axes:
        return status
    own, axes = lax.stop_gradient(b.local), plan.placement.axes
    differs = pmax(jnp.int32((own != broadcast(own, 0, axes)).any()), axes) > 0
    is_finite = pmin(screen_finite(b), axes)
    return first_failure(status, is_finite, flag(differs, Status.VERIFICATION_FAILED))


def inverse_times(plan: Plan, factor: LocalFactor, b: DistMatrix, solver: Solver) -> DistMatrix:
    """M^-1 B in whole columns, or NaN if that fails.

    dX = M^-1 (dB - dM X) comes from JAX's rule for a linear solve, to any order.
    """
    columns, constant = b.distribution.in_columns, lax.stop_gradient(factor)
    if 0 in b.shape:
        return b
    # For JAX's rule no two devices may share an entry, so it sees a replicated B by rows.
    unshared = columns if b.grid.axes else Distribution.blocks(b.shape, plan.grid.as_column, False)

    def multiply(x: DistMatrix) -> DistMatrix:
        m = solver.matrix(plan, factor)
        m = m.H if solver.adjoint else m
        return ((m.conj() if solver.conjugate else m) @ x).to(unshared)

    def invert(solver: Solver, _: Callable, b: DistMatrix) -> DistMatrix:
        plain = _inversion(plan, solver._replace(conjugate=False))
        if solver.conjugate:
            return plain(constant, b.conj().to(columns)).conj().to(unshared)
        return plain(constant, b.to(columns)).to(unshared)

    if is_opaque.value:
        return invert(solver, multiply, b).to(columns)
    inverses = (functools.partial(invert, each) for each in (solver, solver.T))
    return lax.custom_linear_solve(multiply, b.to(unshared), *inverses).to(columns)


@kept
def _inversion(plan: Plan, solver: Solver) -> Callable:
    """The solve itself. It is jitted so as to be traced only once."""

    def invert(factor: LocalFactor, b: DistMatrix) -> DistMatrix:
        status = first_failure(factor.status, screen_finite(b))
        compute = functools.partial(verified_solve, plan, solver)
        found = if_ok(status, compute, lambda _, b: Outcome(b, jnp.int32(0)), factor, b)
        return found.x.of(nan_unless_ok(first_failure(status, found.status), found.x.local))

    return jax.jit(lambda factor, b: as_opaque(plan, invert)(factor, b))


def verified_solve(plan: Plan, solver: Solver, factor: LocalFactor, b: DistMatrix) -> Outcome:
    """For a B of whole columns, within an opaque driver."""
    of_b = ColumnFingerprints.of(b)
    scaling = factor.scaling.of_root if solver.is_root else factor.scaling
    power = scaling.power_for_vectors(-exponent(of_b.scale), b.dtype)
    scale = rescaled if b.grid.axes else ldexp  # a block of vectors is spared two passes
    x = solver.invert(plan, factor, b.of(scale(b.local, power)), solver.adjoint)
    x = x.of(scale(x.local, scaling.power - power))
    if solver.is_root:
        return Outcome(x, screen_finite(x))
    excess = residuals.solutions(factor.fingerprint, x, of_b, solver.is_hermitian, solver.adjoint)
    return Outcome(x, residuals.verdict(excess))


def as_vectors(plan: Plan, rows: Array) -> DistMatrix:
    """The replicated matrix that has these rows as its columns."""
    return DistMatrix.replicated(rows, plan.grid).T


def solves_a_probe(plan: Plan, solver: Solver, factor: LocalFactor) -> Array:
    """Fails a factor that does not solve A x = A p, for a probe p, with a small residual."""

    def verdict(factor: LocalFactor) -> Array:
        # Half of the scale goes to each side, so that neither b nor x leaves the range.
        b = factor.fingerprint.times_probes[:1] / jnp.sqrt(factor.fingerprint.scale)
        found = verified_solve(plan, solver, factor, as_vectors(plan, b))
        # A sound factor of a nearly singular matrix can overflow here, which shows nothing.
        return jnp.where(jnp.isfinite(found.x.local).all(), found.status, 0)

    return if_ok(factor.status, verdict, lambda _: jnp.int32(0), factor)


def rcond(plan: Plan, factor: LocalFactor, solver: Solver) -> Array:
    """It is 0 for a singular matrix, NaN after any other failure, and has no derivative."""

    def estimate(factor: LocalFactor) -> Array:
        # Half of the scale goes to each side, so that neither b nor x leaves the range.
        root = jnp.sqrt(factor.fingerprint.scale)
        assert factor.one_norm is not None

        def times_inverse(b: Array, adjoint: bool) -> Array:
            how = solver._replace(adjoint=adjoint)
            return verified_solve(plan, how, factor, as_vectors(plan, b / root)).x.local / root

        return 1 / (estimate_one_norm(times_inverse, plan.shape[0], plan.dtype) * factor.one_norm)

    def failed(factor: LocalFactor) -> Array:
        is_singular = (factor.status > 0) & (not solver.is_hermitian)
        return jnp.where(is_singular, jnp.zeros_like(factor.fingerprint.norm), jnp.nan)

    if plan.is_empty:
        return jnp.ones_like(factor.fingerprint.norm)
    either = as_opaque(plan, lambda factor: if_ok(factor.status, estimate, failed, factor))
    with stage("condition"):
        return either(lax.stop_gradient(factor))


def times_rhs(
    plan: Plan, multiply: Callable[[DistMatrix], Outcome], status: Array, b: DistMatrix
) -> Outcome:
    """``multiply(b)`` for a B in blocks, with the status of a factor."""
    if 0 in b.shape:
        return Outcome(b, status)
    found = multiply(in_blocks(plan, b))
    status = first_failure(agreed_status(plan, status, b), found.status)
    return Outcome(found.x.map(functools.partial(spoilt_unless_ok, status)), status)


def in_blocks(plan: Plan, b: DistMatrix) -> DistMatrix:
    """A replicated B is split by rows."""
    return b if b.grid.axes else b.to(Distribution.blocks(b.shape, plan.grid.as_column))
