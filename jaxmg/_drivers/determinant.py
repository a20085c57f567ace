"""The determinant, and its derivatives at any rank.

The gradient is the matrix of cofactors, det(A) A^-T. That form does not exist at a singular A, and
near one the terms of its own derivative cancel. So there, one row and one column are set aside,
those without which A is furthest from singular. If M is the rest, and s its Schur complement,

    det A = det(M) s,    cofactors = det(M) (s M^-T + z w^T).

Here M^-T has zeros in that row and column, where z and w are 1. Elsewhere z^T A and A w are zero.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxmg._core.collectives import pmax
from jaxmg._core.loops import rarely
from jaxmg._core.numerics import largest_part
from jaxmg._core.scaling import exponent
from jaxmg._core.slicing import indices, pad_to
from jaxmg._core.types import Pair, Tree
from jaxmg._core.varying import while_loop
from jaxmg._drivers import lu
from jaxmg._drivers.driver import Changes, driver
from jaxmg._drivers.factor import LocalFactor
from jaxmg._matrix import DistMatrix
from jaxmg._planning import Plan

_LARGEST_BY_FORMULA = 3
_LARGEST_GROWTH = 16  # of |s| max|M^-1|, which is at most 2 unless s is only rounding


def _jvp(plan: Plan, a: DistMatrix, da: DistMatrix) -> Pair:
    if plan.shape[0] <= _LARGEST_BY_FORMULA:
        value, cofactors = det(plan, a), _cofactors_by_formula(a)
    else:
        expansion = _expansion(plan, a, will_move=False)
        value, cofactors = expansion.determinant, expansion.cofactors
    return value, (da * cofactors).sum()


@driver(jvp=_jvp)
def det(plan: Plan, a: DistMatrix) -> Array:
    return _value(*lu.slogdet(plan, lu.getrf(plan, a)))


def _value(sign: Array, logarithm: Array) -> Array:
    return sign * jnp.exp(logarithm).astype(sign.dtype)


def _cofactors_by_formula(a: DistMatrix) -> DistMatrix:
    """Each row is the cross product of the other two, once the identity has filled up the order."""
    size, whole = a.rows.size, a.to(a.distribution.replicated).local.T
    whole = pad_to(whole, (3, 3)) + jnp.diag(indices(3) >= size)
    cofactors = jnp.cross(jnp.roll(whole, -1, 0), jnp.roll(whole, -2, 0))[:size, :size]
    cofactors *= jnp.where(jnp.isfinite(whole).all(), 1, jnp.nan)
    return DistMatrix.replicated(cofactors, a.grid)


class _Expansion(NamedTuple):
    """The terms of the formula above. If nothing is set aside, s is 1, and z and w are zero."""

    determinant: Array
    sign: Array
    root: Array  # det M = sign root^2, which may be out of range where the cofactors are not
    inverse: DistMatrix | None  # M^-T, but None on the way through a loop
    s: Array
    z: Array
    w: Array

    @property
    def cofactors(self) -> DistMatrix:
        assert self.inverse is not None
        rank_one = _outer(self.inverse, self.root * self.z, self.w)
        half = self.inverse * (self.s * self.root) + rank_one
        return half * (self.sign * self.root)


def _outer(like: DistMatrix, z: Array, w: Array) -> DistMatrix:
    return like.of(like.for_rows(z) * like.for_columns(w))


def _jvp_of_expansion(
    plan: Plan, a: DistMatrix, da: DistMatrix, **_: bool
) -> tuple[_Expansion, Changes]:
    at = _expansion(plan, a, will_move=True)
    inverse = at.inverse
    assert inverse is not None
    da_w, z_da = (da * at.w).sum(1), (da * at.z[:, None]).sum(0)
    return at, {
        "determinant": (at.cofactors * da).sum(),
        "root": at.root / 2 * (inverse * da).sum(),
        "inverse": -(inverse @ (da.T @ inverse)),
        "s": (z_da * at.w).sum(),
        "z": -(inverse * z_da).sum(1),
        "w": -(inverse * da_w[:, None]).sum(0),
    }


class _Border(NamedTuple):
    """The row and the column to set aside, with s, z and w."""

    row: Array
    column: Array
    s: Array
    z: Array
    w: Array


@driver(jvp=_jvp_of_expansion)
def _expansion(plan: Plan, a: DistMatrix, will_move: bool) -> _Expansion:
    """Unless it ``will_move``, that is be differentiated, only its cofactors need to be right."""
    factor, zeros = lu.getrf(plan, a), jnp.zeros(plan.shape[0], plan.dtype)
    (sign, logarithm), is_zero = lu.slogdet(plan, factor), _zero_pivots(factor)
    inverse = lu.inverse(plan, factor).x.T  # all NaN if it does not exist, or overflows
    is_singular = (factor.status >= 0) & is_zero.any() & jnp.isnan(inverse.local[0, 0])
    z, w = _rarely(
        is_singular, lambda holds: lu.null_vectors(plan, factor, is_zero & holds), (zeros, zeros)
    )
    border, needs_border = _border_of_null_vectors(z, w), is_singular
    if will_move:
        near, is_near = _border_of_inverse(inverse)
        border = jax.tree.map(functools.partial(jnp.where, is_singular), border, near)
        needs_border |= is_near

    def set_aside(holds: Array) -> _Expansion:
        return _without(plan, a, border._replace(row=border.row * holds), value, will_move)

    # It would cost a pass to hand the inverse through the loop.
    value, handed = _value(sign, logarithm), inverse if will_move else None
    root = _root(plan, logarithm)
    regular = _Expansion(value, sign, root, handed, jnp.ones_like(sign), zeros, zeros)
    found = _rarely(needs_border, set_aside, regular)
    return found if will_move else found._replace(inverse=inverse.where(~is_singular))


def _rarely(holds: Array, compute: Callable[[Array], Tree], otherwise: Tree) -> Tree:
    """A ``cond``, as a loop of one trip at most, since under ``vmap`` a cond runs both branches.

    ``compute(holds)`` must make its work depend on its argument, or XLA would hoist that work.
    """

    def trip(state: tuple[Array, Tree]) -> tuple[Array, Tree]:
        return jnp.bool_(False), compute(state[0])

    with rarely():
        return while_loop(lambda state: state[0], trip, (holds, otherwise))[1]


def _zero_pivots(factor: LocalFactor) -> Array:
    """If none is zero, one near underflow counts as such, provided that it is alone or all are."""
    pivots, limits = largest_part(factor.packed.diagonal()), jnp.finfo(factor.packed.dtype)
    is_tiny = exponent(pivots) - factor.scaling.power < limits.minexp + limits.nmant
    is_negligible = is_tiny & ((is_tiny.sum() == 1) | is_tiny.all())
    return jnp.where(factor.status > 0, pivots == 0, is_negligible)


def _root(plan: Plan, logarithm: Array) -> Array:
    return jnp.exp(logarithm / 2).astype(plan.dtype)


def _largest(a: DistMatrix) -> Array:
    return pmax(largest_part(a.local).max(), a.grid.axes)


def _border_of_inverse(inverse: DistMatrix) -> tuple[_Border, Array]:
    """That at the largest entry, and whether the inverse is so nearly of rank 1 as to need it.

    Each device has whole rows of the inverse.
    """
    row = inverse.rows.whole(largest_part(inverse.local).max(1)[None])[0].argmax()
    of_row = inverse.where(inverse.row_index == row).sum(0)
    column = largest_part(of_row).argmax()
    s = 1 / of_row[column]
    z = inverse.rows.whole(inverse.local[None, :, column])[0] * s
    rest = _largest(inverse - _outer(inverse, z, of_row)) * jnp.abs(s)
    return _Border(row, column, s, z, of_row * s), rest < jnp.finfo(inverse.dtype).eps ** 0.25


def _border_of_null_vectors(z: Array, w: Array) -> _Border:
    """That at their largest entries, where the cofactors have theirs."""
    row, column = largest_part(z).argmax(), largest_part(w).argmax()
    return _Border(row, column, jnp.zeros((), z.dtype), z / z[row], w / w[column])


def _without(
    plan: Plan, a: DistMatrix, border: _Border, determinant: Array, will_move: bool
) -> _Expansion:
    """Factors A again, with zeros in the border but for a 1 where its row and its column cross."""
    in_row, in_column = a.row_index == border.row, a.column_index == border.column
    factor = lu.getrf(plan, a.of(jnp.where(in_row | in_column, in_row & in_column, a.local)))
    s, inverse = border.s, None
    if will_move:  # at rank N - 2, det(M) M^-T has a limit, which is the second derivative
        factor = _nudged(factor)
        inverse = lu.inverse(plan, factor).x.T
        is_off_border = (inverse.row_index != border.row) & (inverse.column_index != border.column)
        inverse = inverse.where(is_off_border)
        s = jnp.where(jnp.abs(s) * _largest(inverse) > _LARGEST_GROWTH, 0, s)
    sign, logarithm = lu.slogdet(plan, factor)
    return _Expansion(determinant, sign, _root(plan, logarithm), inverse, s, border.z, border.w)


def _nudged(factor: LocalFactor) -> LocalFactor:
    """With each zero pivot replaced by one that is negligible beside all others."""
    pivots, limits = largest_part(factor.packed.diagonal()), jnp.finfo(factor.packed.dtype)
    least = jnp.where(pivots > 0, pivots, 1).min()
    nudge = jnp.maximum(limits.eps * least, limits.tiny / limits.eps)
    return lu.with_pivots(factor, pivots == 0, nudge)._replace(status=jnp.minimum(factor.status, 0))
