"""The determinant, and its derivatives at any rank.

The gradient is the matrix of cofactors, det(A) A^-T. That form does not exist at a singular A, and
near one the terms of its own derivative cancel. So there, one row and one column are set aside,
those without which A is furthest from singular. If M is the rest, and s its Schur complement,

    det A = det(M) s,    cofactors = det(M) (s M^-T + z w^T).

Here M^-T has zeros in that row and column, where z and w are 1. Elsewhere z^T A and A w are zero.
The rules are those of the matrix whose rows a device holds, which may be the user's transpose.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from jaxmg._core.collectives import pmax, psum
from jaxmg._core.loops import rarely
from jaxmg._core.numerics import largest_part, standard_promotion
from jaxmg._core.scaling import exponent
from jaxmg._core.slicing import indices, pad_to
from jaxmg._core.varying import vary, varying_axes, while_loop
from jaxmg._drivers import lu
from jaxmg._drivers.factor import LocalFactor, no_tangent
from jaxmg._drivers.products import (
    adjoint_times,
    own_entries,
    own_indices,
    own_rows,
    times,
    whole_rows,
)
from jaxmg._planning.plan import Plan

Tree = TypeVar("Tree")

_LARGEST_BY_FORMULA = 3
_LARGEST_GROWTH = 16  # of |s| max|M^-1|, which is at most 2 unless s is only rounding


def det(plan: Plan, block: jax.Array) -> tuple[jax.Array]:
    return (_det(plan, block.astype(plan.dtype)),)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _det(plan: Plan, block: jax.Array) -> jax.Array:
    return _value(*lu.slogdet(plan, lu.factor_of(plan, block, verified=True)))


@_det.defjvp
@standard_promotion()
def _(plan: Plan, primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    [block], [moved] = primals, tangents
    if plan.layout.size <= _LARGEST_BY_FORMULA:
        value, cofactors = _det(plan, block), _cofactors_by_formula(plan, block)
    else:
        expansion = _expansion(plan, False, block)
        value, cofactors = expansion.determinant, expansion.cofactors
    return value, _total(plan, cofactors * moved)


def _value(sign: jax.Array, logarithm: jax.Array) -> jax.Array:
    return sign * jnp.exp(logarithm).astype(sign.dtype)


def _total(plan: Plan, rows: jax.Array, axis: int | None = None) -> jax.Array:
    return vary(psum(rows.sum(axis), plan.axes), varying_axes(rows))


def _cofactors_by_formula(plan: Plan, block: jax.Array) -> jax.Array:
    """Each row is the cross product of the other two, once the identity has filled up the order."""
    size = plan.layout.size
    a = pad_to(whole_rows(block, size, plan.axes), (3, 3)) + jnp.diag(indices(3) >= size)
    cofactors = jnp.cross(jnp.roll(a, -1, 0), jnp.roll(a, -2, 0))[:size, :size]
    return own_rows(cofactors * jnp.where(jnp.isfinite(a).all(), 1, jnp.nan), plan.axes)


class _Expansion(NamedTuple):
    """The terms of the formula above. If nothing is set aside, s is 1, and z and w are zero."""

    determinant: jax.Array
    sign: jax.Array
    root: jax.Array  # det M = sign root^2, which may be out of range where the cofactors are not
    inverse: Any  # this device's rows of M^-T
    s: jax.Array
    z: jax.Array  # this device's entries, as a column
    w: jax.Array

    @property
    def cofactors(self) -> jax.Array:
        half = self.s * self.root * self.inverse + self.root * self.z * self.w
        return half * (self.sign * self.root)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _expansion(plan: Plan, will_move: bool, block: jax.Array) -> _Expansion:
    """Unless it ``will_move``, that is be differentiated, only its cofactors need to be right."""
    return plan.opaque(functools.partial(_expand, plan, will_move))(block)


@functools.partial(_expansion.defjvp, symbolic_zeros=True)
@standard_promotion()
def _(plan: Plan, _: bool, primals: tuple, tangents: tuple) -> tuple[_Expansion, _Expansion]:
    at, [da], axes = _expansion(plan, True, *primals), tangents, plan.axes
    da_w, z_da = (da * at.w).sum(1, keepdims=True), _total(plan, at.z * da, 0)
    return at, _Expansion(
        determinant=_total(plan, at.cofactors * da),
        sign=no_tangent(at.sign),
        root=at.root / 2 * _total(plan, at.inverse * da),
        inverse=-times(at.inverse, adjoint_times(da.conj(), at.inverse, axes), axes),
        s=(z_da * at.w).sum(),
        z=-(at.inverse * z_da).sum(1, keepdims=True),
        w=-_total(plan, at.inverse * da_w, 0),
    )


class _Border(NamedTuple):
    """The row and the column to set aside, with s, and all of z and w."""

    row: jax.Array
    column: jax.Array
    s: jax.Array
    z: jax.Array
    w: jax.Array


def _expand(plan: Plan, will_move: bool, block: jax.Array) -> _Expansion:
    shard, zeros = lu.factor_of(plan, block, verified=True), jnp.zeros(plan.layout.size, plan.dtype)
    (sign, logarithm), is_zero = lu.slogdet(plan, shard), _zero_pivots(plan, shard)
    inverse = _inverse_rows(plan, shard)  # all NaN if it does not exist, or overflows
    is_singular = (shard.status >= 0) & is_zero.any() & jnp.isnan(inverse[0, 0])
    null = _rarely(
        is_singular, lambda holds: lu.null_vectors(plan, shard, is_zero & holds), (zeros, zeros)
    )
    border, needs_border = _border_of_null_vectors(plan, *null), is_singular
    if will_move:
        near, is_near = _border_of_inverse(plan, inverse)
        border = jax.tree.map(functools.partial(jnp.where, is_singular), border, near)
        needs_border |= is_near

    regular = _Expansion(
        determinant=_value(sign, logarithm),
        sign=sign,
        root=_root(plan, logarithm),
        inverse=inverse if will_move else None,  # it would cost a pass to hand it through the loop
        s=jnp.ones_like(sign),
        z=own_entries(zeros, plan.axes),
        w=zeros,
    )

    def set_aside(holds: jax.Array) -> _Expansion:
        chosen = border._replace(row=border.row * holds)
        return _without(plan, will_move, block, chosen, regular.determinant)

    found = _rarely(needs_border, set_aside, regular)
    return found if will_move else found._replace(inverse=jnp.where(is_singular, 0, inverse))


def _rarely(holds: jax.Array, compute: Callable[[jax.Array], Tree], otherwise: Tree) -> Tree:
    """A ``cond``, as a loop of one trip at most, since under ``vmap`` a cond runs both branches.

    ``compute(holds)`` must make its work depend on its argument, or XLA would hoist that work.
    """

    def trip(state: tuple[jax.Array, Tree]) -> tuple[jax.Array, Tree]:
        return jnp.bool_(False), compute(state[0])

    with rarely():
        return while_loop(lambda state: state[0], trip, (holds, otherwise))[1]


def _zero_pivots(plan: Plan, shard: LocalFactor) -> jax.Array:
    """If none is zero, one near underflow counts as such, provided that it is alone or all are."""
    pivots, limits = largest_part(plan.unpack(shard.packed).diagonal()), jnp.finfo(plan.dtype)
    is_tiny = exponent(pivots) - shard.scaling.power < limits.minexp + limits.nmant
    is_negligible = is_tiny & ((is_tiny.sum() == 1) | is_tiny.all())
    return jnp.where(shard.status > 0, pivots == 0, is_negligible)


def _root(plan: Plan, logarithm: jax.Array) -> jax.Array:
    return jnp.exp(logarithm / 2).astype(plan.dtype)


def _inverse_rows(plan: Plan, shard: LocalFactor) -> jax.Array:
    return lu.rows_of_inverse(plan, shard, lu.A if plan.matrix.transposed else lu.A.T)


def _largest(plan: Plan, rows: jax.Array) -> jax.Array:
    return pmax(largest_part(rows).max(), plan.axes)


def _border_of_inverse(plan: Plan, inverse: jax.Array) -> tuple[_Border, jax.Array]:
    """That at the largest entry, and whether the inverse is so nearly of rank 1 as to need it."""
    size, axes = plan.layout.size, plan.axes
    row = whole_rows(largest_part(inverse).max(1), size, axes).argmax()
    of_row = _total(plan, jnp.where(own_indices(len(inverse), axes) == row, inverse, 0), 0)
    column = largest_part(of_row).argmax()
    s = 1 / of_row[column]
    z = inverse[:, column] * s
    rest = _largest(plan, inverse - z[:, None] * of_row) * jnp.abs(s)
    border = _Border(row, column, s, whole_rows(z, size, axes), of_row * s)
    return border, rest < jnp.finfo(plan.dtype).eps ** 0.25


def _border_of_null_vectors(plan: Plan, left: jax.Array, right: jax.Array) -> _Border:
    """That at their largest entries, where the cofactors have theirs."""
    z, w = (right, left) if plan.matrix.transposed else (left, right)
    row, column = largest_part(z).argmax(), largest_part(w).argmax()
    return _Border(row, column, jnp.zeros((), plan.dtype), z / z[row], w / w[column])


def _without(
    plan: Plan, will_move: bool, block: jax.Array, border: _Border, determinant: jax.Array
) -> _Expansion:
    """Factors A again, with zeros in the border but for a 1 where its row and its column cross."""
    in_row = own_indices(len(block), plan.axes) == border.row
    in_column = indices(plan.layout.size) == border.column
    rest = jnp.where(in_row | in_column, in_row & in_column, block)
    shard, s, inverse = lu.factor_of(plan, rest, verified=True), border.s, None
    if will_move:  # at rank N - 2, det(M) M^-T has a limit, which is the second derivative
        shard = _nudged(plan, shard)
        inverse = jnp.where(in_row | in_column, 0, _inverse_rows(plan, shard))
        s = jnp.where(jnp.abs(s) * _largest(plan, inverse) > _LARGEST_GROWTH, 0, s)
    (sign, logarithm), z = lu.slogdet(plan, shard), own_entries(border.z, plan.axes)
    return _Expansion(determinant, sign, _root(plan, logarithm), inverse, s, z, border.w)


def _nudged(plan: Plan, shard: LocalFactor) -> LocalFactor:
    """With each zero pivot replaced by one that is negligible beside all others."""
    pivots, limits = largest_part(plan.unpack(shard.packed).diagonal()), jnp.finfo(plan.dtype)
    least = jnp.where(pivots > 0, pivots, 1).min()
    nudge = jnp.maximum(limits.eps * least, limits.tiny / limits.eps)
    shard = lu.with_pivots(plan, shard, pivots == 0, nudge)
    return shard._replace(status=jnp.minimum(shard.status, 0))
