"""Solves with a factor, for any kind of factor and any view of the right-hand sides."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmg._checks import residuals as verify
from jaxmg._checks.screen import screen_finite
from jaxmg._core.collectives import broadcast, gather, joined, pmax, position
from jaxmg._core.compiled import kept
from jaxmg._core.integers import ceil_div
from jaxmg._core.scaling import exponent, ldexp, rescaled
from jaxmg._core.slicing import pad_to, window
from jaxmg._core.status import Status, first_failure, flag, if_ok, nan_unless_ok
from jaxmg._drivers.factor import LocalFactor, rows_of_a
from jaxmg._drivers.products import adjoint_times, times, transposed
from jaxmg._kernels.dense import Triangle
from jaxmg._matrix.redistribute import transpose
from jaxmg._planning.arg_spec import ArgSpec
from jaxmg._planning.plan import Plan


@dataclasses.dataclass(frozen=True)
class System:
    """One device's view of a factor and of ``count`` right-hand sides, which are stored as rows.

    It has either all of them, if they are ``replicated``, or its block.
    """

    plan: Plan
    shard: LocalFactor
    count: int
    replicated: bool

    def substitute(self, x: jax.Array, *triangles: Triangle) -> jax.Array:
        """Solves with each of the factor's triangles in turn."""
        factor = self.plan.unpack(self.shard.packed)
        return self.plan.module.substitute(factor, x, triangles, self.replicated)

    def in_blocks(
        self, solve: Callable[..., jax.Array], x: jax.Array, *extras: jax.Array
    ) -> jax.Array:
        """Calls a solver of `SolvesAtOnce`, which takes a block of the vectors on each device."""
        layout, axes, factor = self.plan.layout, self.plan.axes, self.plan.unpack(self.shard.packed)
        if not self.replicated:
            return solve(factor, *extras, x, self.count)
        each = ceil_div(self.count, layout.parts)
        padded = pad_to(x, (each * layout.parts, layout.size))
        mine = window(padded, (position(axes) * each, 0), (each, layout.size))
        solved = solve(factor, *extras, mine, self.count)
        return gather(solved, axes).reshape(padded.shape)[: self.count]


class Operator(NamedTuple):
    """A matrix M that a factor can solve with; or its adjoint, its conjugate, or both: M^T."""

    invert: Callable[[System, jax.Array, bool], jax.Array]  # x -> M^-1 x, or M^-H x
    rows: Callable[[Plan, LocalFactor], jax.Array] = rows_of_a  # only their tangent counts
    hermitian: bool = False
    is_root: bool = False  # M is the L of A = L L^H, and so has no checksums
    adjoint: bool = False
    conjugate: bool = False

    @property
    def T(self) -> "Operator":
        adjoint = not (self.adjoint or self.hermitian)
        return self._replace(adjoint=adjoint, conjugate=not self.conjugate)

    def with_trans(self, trans: str) -> "Operator":
        """M, M^T or M^H, for "N", "T" or "C"."""
        return self._replace(adjoint=trans != "N", conjugate=trans == "T")

    def conj(self, x: jax.Array) -> jax.Array:
        return x.conj() if self.conjugate else x


def solve(
    plan: Plan, shard: LocalFactor, b: jax.Array, operator: Operator, view: ArgSpec, dtype: np.dtype
) -> tuple[jax.Array, jax.Array]:
    """x with M x = b, and the status. ``b`` and ``x`` are as ``view`` shows them to a device."""
    b = b.astype(dtype)
    if b.size == 0:
        return b, shard.status
    shard = shard._replace(status=agreed_status(plan, shard.status, b, view))
    x = _solve(plan, shard._replace(packed=shard.packed.astype(b.dtype)), b, operator, view)
    given, found = (
        screen_finite(lax.stop_gradient(v), plan.axes if view.split else ()) for v in (b, x)
    )
    return x, first_failure(shard.status, given, flag(found != 0, Status.VERIFICATION_FAILED))


def agreed_status(plan: Plan, status: jax.Array, b: jax.Array, view: ArgSpec) -> jax.Array:
    """A block of columns looks like a whole b, but then the devices would mix their systems."""
    if not plan.placement.manual or view.split:
        return status
    b, axes = lax.stop_gradient(b), plan.placement.axes
    differs = pmax(jnp.int32((b != broadcast(b, 0, axes)).any()), axes) > 0
    return first_failure(status, screen_finite(b, axes), flag(differs, Status.VERIFICATION_FAILED))


def solve_rows(
    plan: Plan, shard: LocalFactor, b: jax.Array, operator: Operator, transposed: bool = False
) -> jax.Array:
    """M^-1 B, both as blocks of rows. If B is square, they may be those of the transposes."""
    view = ArgSpec((plan.layout.size, b.shape[1]), split=True, transposed=transposed)
    return _solve(plan, shard, b, operator, view) if b.size else b


def _solve(
    plan: Plan, shard: LocalFactor, b: jax.Array, operator: Operator, view: ArgSpec
) -> jax.Array:
    """dx = M^-1 (db - dM x) comes from JAX's rule for a linear solve, to any order."""
    layout, axes, count = plan.layout, plan.axes, view.column_count
    replicated = bool(axes) and not view.split
    constant = lax.stop_gradient(shard)

    def own_part(vectors: jax.Array) -> jax.Array:
        if not replicated:
            return vectors
        padded = pad_to(vectors, (count, layout.block * layout.parts))
        return window(padded, (0, position(axes) * layout.block), (count, layout.block))

    def whole(part: jax.Array) -> jax.Array:
        if not replicated:
            return part
        return joined(part, axes, axis=1)[:, : layout.size]

    def multiply(x: jax.Array) -> jax.Array:
        across = axes if view.split else ()
        x = transposed(x, count, across) if view.transposed else x
        product = adjoint_times if operator.adjoint else times
        y = operator.conj(product(operator.rows(plan, shard), operator.conj(x), axes))
        return transposed(y, layout.size, across) if view.transposed else y

    def invert(operator: Operator, _: Callable, b: jax.Array) -> jax.Array:
        plain = _inversion(plan, operator._replace(conjugate=False), view)
        return own_part(operator.conj(plain(constant, operator.conj(whole(b)))))

    solvers = (functools.partial(invert, each) for each in (operator, operator.T))
    return whole(lax.custom_linear_solve(multiply, own_part(b), *solvers))


@kept
def _inversion(plan: Plan, operator: Operator, view: ArgSpec) -> Callable:
    """The solve itself, which gives NaN if it fails. It is jitted so as to be traced only once."""
    count, axes = view.column_count, plan.axes
    rows, columns = plan.layout.blocks, plan.layout.resized(count)
    across = axes if view.split else ()

    def invert(b: jax.Array, shard: LocalFactor) -> tuple[jax.Array, jax.Array]:
        return verified(System(plan, shard, count, not view.split), operator, b)

    def solve(shard: LocalFactor, b: jax.Array) -> jax.Array:
        status = first_failure(shard.status, screen_finite(b, across))
        x = b if view.transposed else transpose(b, rows, columns, axes)
        x, verdict = if_ok(status, invert, lambda x, _: (x, jnp.int32(0)), x, shard)
        x = x if view.transposed else transpose(x, columns, rows, axes)
        return nan_unless_ok(first_failure(status, verdict), x)

    return jax.jit(plan.opaque(solve))


def verified(system: System, operator: Operator, b: jax.Array) -> tuple[jax.Array, jax.Array]:
    across, checksums = () if system.replicated else system.plan.axes, verify.Checksums.of(b)
    scaling = system.shard.scaling.of_root if operator.is_root else system.shard.scaling
    power = scaling.power_for_vectors(-exponent(checksums.scale), b.dtype)
    scale = ldexp if system.replicated else rescaled  # a block of vectors is spared two passes
    x = scale(operator.invert(system, scale(b, power), operator.adjoint), scaling.power - power)
    if operator.is_root:
        return x, screen_finite(x, across)
    how = operator.hermitian, operator.adjoint, across
    return x, verify.verdict(verify.solutions(system.shard.survey, x, checksums, *how))


def verdict_on_factor(plan: Plan, operator: Operator, shard: LocalFactor) -> jax.Array:
    """Fails a factor that does not solve A x = A p, for a probe p, with a small residual."""
    # Half of the scale goes to each side, so that neither b nor x leaves the range.
    b = shard.survey.times_probes[:1] / jnp.sqrt(shard.survey.scale)
    x, verdict = verified(System(plan, shard, 1, replicated=True), operator, b)
    # A sound factor of a nearly singular matrix can overflow here, which shows nothing.
    return jnp.where(jnp.isfinite(x).all(), verdict, 0)
