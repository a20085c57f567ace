"""Factors from and to plain arrays in LAPACK's form."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxmg._algorithms.pivoting import Pivots
from jaxmg._checks.screen import Survey, survey
from jaxmg._core.numerics import extremes, largest_part, standard_promotion
from jaxmg._core.probes import probed_norm, probes
from jaxmg._core.scaling import Scaling, exponent, ldexp, power_for
from jaxmg._core.slicing import indices, pad_to
from jaxmg._core.status import Status, first_failure, flag, nan_unless_ok
from jaxmg._drivers import lu
from jaxmg._drivers.condition import estimate_one_norm
from jaxmg._drivers.factor import LocalFactor, as_factor, as_rows, rows_of_a
from jaxmg._drivers.products import (
    adjoint_times,
    hermitian_part,
    own_rows,
    past_diagonal,
    times,
    transposed,
    whole_rows,
    without_padding,
)
from jaxmg._drivers.solve import solve_rows
from jaxmg._drivers.trsm import trsm
from jaxmg._kernels.dense import first_zero
from jaxmg._matrix.matrix import DistMatrix
from jaxmg._matrix.redistribute import distribute, flatten, transpose
from jaxmg._planning.arg_spec import ArgSpec
from jaxmg._planning.plan import Plan


def from_lower(plan: Plan, block: jax.Array) -> tuple:
    axes = plan.axes

    def make(rows: jax.Array) -> LocalFactor:
        of_l = survey(rows, axes)
        half, scaled = of_l.largest_exponent, ldexp(rows, -of_l.largest_exponent)
        power = power_for(2 * half, jnp.zeros_like(half), plan.dtype)
        factor = _stored(plan, ldexp(rows, power // 2))
        diagonal = factor.diagonal()
        status = first_zero(jnp.where((diagonal.real > 0) & (diagonal.imag == 0), 1, 0))
        scaling = Scaling(power, 2 * half + power, 2 * exponent(extremes(diagonal.real)[0]))

        def multiply(x: jax.Array, _: bool) -> jax.Array:
            return _on_rows(plan, lambda x: times(scaled, adjoint_times(scaled, x, axes), axes), x)

        surveyed, norm = _survey_of_product(plan, multiply, 2 * half)
        # Much further beyond the range, the squares in a solve's verification would leave it too.
        is_beyond = abs(2 * half) > jnp.finfo(plan.dtype).maxexp * 11 // 8
        beyond = flag(is_beyond, Status.VERIFICATION_FAILED)
        status = first_failure(of_l.finite_status, status, beyond)
        return LocalFactor(factor.packed, status, surveyed, scaling, (), norm)

    def change(rows: jax.Array, moved: jax.Array) -> jax.Array:
        """dA = dL L^H + L dL^H"""
        adjoint = transposed(rows, plan.layout.size, axes).conj()
        return 2 * hermitian_part(times(moved, adjoint, axes), axes)

    rows = as_rows(plan, block)
    return as_factor(plan, make, change, jnp.where(_past(plan) <= 0, rows, 0)).fields


def from_packed(plan: Plan, block: jax.Array, swaps: jax.Array, columns: jax.Array) -> tuple:
    size, axes = plan.layout.size, plan.axes

    def make(rows: jax.Array, *given: jax.Array) -> LocalFactor:
        (lower, upper), (p, q) = _triangles(plan, rows), map(_pivots, given)
        of_u = survey(upper, axes)
        largest, limits = of_u.largest_exponent, jnp.finfo(plan.dtype)
        highest = -limits.minexp - limits.nmant * jnp.iscomplexobj(rows) - 2
        power, scaled = power_for(largest, largest - highest, plan.dtype), ldexp(upper, -largest)
        factor = _stored(plan, jnp.where(_past(plan) < 0, rows, ldexp(rows, power)))
        diagonal = largest_part(factor.diagonal())

        def multiply(x: jax.Array, adjoint: bool) -> jax.Array:
            """A = P^T L U Q^T"""
            if adjoint:
                first, last, product = (
                    p,
                    q,
                    lambda x: adjoint_times(scaled, adjoint_times(lower, x, axes), axes),
                )
            else:
                first, last, product = q, p, lambda x: times(lower, times(scaled, x, axes), axes)
            return _on_rows(plan, product, x[:, first.permutation])[:, last.inverse]

        surveyed, norm = _survey_of_product(plan, multiply, largest)
        are_valid = ((jnp.stack(given) >= 0) & (jnp.stack(given) < size)).all()
        invalid = flag(~are_valid, Status.VERIFICATION_FAILED)
        status = first_failure(surveyed.finite_status, invalid, first_zero(diagonal))
        scaling = Scaling(power, largest + power, exponent(extremes(diagonal)[0]))
        return LocalFactor(factor.packed, status, surveyed, scaling, (p, q), norm)

    def change(rows: jax.Array, moved: jax.Array, *given: jax.Array) -> jax.Array:
        """dA = P^T (dL U + L dU) Q^T"""
        (lower, upper), (p, q), is_below = (
            _triangles(plan, rows),
            map(_pivots, given),
            _past(plan) < 0,
        )
        dl, du = jnp.where(is_below, moved, 0), jnp.where(is_below, 0, moved)
        product = (times(dl, upper, axes) + times(lower, du, axes))[:, q.inverse]
        return transposed(transposed(product, size, axes)[:, p.inverse], size, axes)

    given = (x.astype(jnp.int32) for x in (swaps, columns))
    return as_factor(plan, make, change, as_rows(plan, block), *given).fields


def packed(plan: Plan, shard: LocalFactor, with_columns: bool) -> tuple:
    """L and U in one block, the row swaps, the column swaps and the status."""
    rows, columns = (pivots.swaps for pivots in shard.pivots)
    is_shuffled = (columns != indices(len(columns))).any()
    status = first_failure(
        shard.status, flag(is_shuffled & (not with_columns), Status.COLUMNS_SHUFFLED)
    )
    block = _packed(plan, shard._replace(status=status), is_shuffled)
    return as_rows(plan, block), rows, columns, status


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _packed(plan: Plan, shard: LocalFactor, is_shuffled: jax.Array) -> jax.Array:
    def unpack(packed: jax.Array, status: jax.Array, power: jax.Array) -> jax.Array:
        rows = transpose(
            flatten(plan.unpack(packed)).local, plan.layout, plan.layout.blocks, plan.axes
        )
        rows = jnp.where(_past(plan) < 0, rows, ldexp(rows, -power))
        return nan_unless_ok(
            jnp.minimum(status, 0), without_padding(rows, plan.layout.size, plan.axes)
        )

    return plan.opaque(unpack)(shard.packed, shard.status, shard.scaling.power)


@_packed.defjvp
@standard_promotion()
def _(plan: Plan, primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    """X = U A^-1 dA U^-1 is L^-1 dL below its diagonal, and dU U^-1 elsewhere."""
    (shard, is_shuffled), size, axes, rows = (
        primals,
        plan.layout.size,
        plan.axes,
        _packed(plan, *primals),
    )
    lower, upper = _triangles(plan, rows)
    half = times(upper, solve_rows(plan, shard, rows_of_a(plan, tangents[0]), lu.A), axes)
    how: dict[str, Any] = {"lower": False, "trans": "T", "unit_diagonal": False}
    x = trsm(
        plan,
        as_rows(plan, upper),
        transposed(half, size, axes),
        ArgSpec((size, size), split=True),
        **how,
    )[0]
    x, is_below = transposed(x, size, axes) * jnp.where(is_shuffled, jnp.nan, 1), _past(plan) < 0
    dl, du = (
        times(lower, jnp.where(is_below, x, 0), axes),
        times(jnp.where(is_below, 0, x), upper, axes),
    )
    return rows, dl + du


def _past(plan: Plan) -> jax.Array:
    return past_diagonal(plan.layout.block, plan.layout.size, plan.axes)


def _triangles(plan: Plan, rows: jax.Array) -> tuple[jax.Array, jax.Array]:
    past = _past(plan)
    return jnp.where(past < 0, rows, past == 0), jnp.where(past < 0, 0, rows)


def _pivots(swaps: jax.Array) -> Pivots:
    return Pivots.of(jnp.clip(swaps, 0, len(swaps) - 1))


def _stored(plan: Plan, rows: jax.Array) -> DistMatrix:
    columns = transpose(rows, plan.layout.blocks, plan.layout, plan.axes)
    return distribute(pad_to(columns, plan.distribution.packed_shape), plan.distribution)


def _on_rows(
    plan: Plan, product: Callable[[jax.Array], jax.Array], vectors: jax.Array
) -> jax.Array:
    return whole_rows(product(own_rows(vectors.T, plan.axes)), plan.layout.size, plan.axes).T


def _survey_of_product(
    plan: Plan, multiply: Callable[[jax.Array, bool], jax.Array], largest: jax.Array
) -> tuple[Survey, jax.Array]:
    """The survey and the 1-norm of an A that is known by the products of 2^-largest A.

    The norms are estimates, so those that set the limits of verification err on the high side.
    """
    size, p = plan.layout.size, probes(plan.layout.size).astype(plan.dtype)
    right, left = multiply(p, False), multiply(p, True).conj()
    norm = 2 * probed_norm(right)
    one_norm = estimate_one_norm(multiply, size, plan.dtype) if size else norm
    # L L^H may lie beyond the range, and a scale cannot. The products then take the rest.
    limits = jnp.finfo(plan.dtype)
    held = jnp.clip(largest, limits.minexp, -limits.minexp)
    norm, one_norm, right, left = (ldexp(x, largest - held) for x in (norm, one_norm, right, left))
    return Survey(ldexp(jnp.ones_like(norm), -held), norm, one_norm, right, left), one_norm
