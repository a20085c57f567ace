"""One device's part of a factor, and its tangent.

The tangent of ``packed`` is by convention that of A itself, as a block of rows. A factor is thus
differentiated as just another way to store A, and no factorisation ever is.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxmg._checks.screen import Survey
from jaxmg._core.collectives import Axes, pmax, position, psum
from jaxmg._core.loops import over_strips, strip_width
from jaxmg._core.numerics import matmul, standard_promotion
from jaxmg._core.scaling import Scaling
from jaxmg._core.slicing import indices, pad_to, window
from jaxmg._core.status import Status, first_failure, flag
from jaxmg._drivers.guard import guarded
from jaxmg._drivers.products import hermitian_part, transposed
from jaxmg._planning.plan import Plan


class LocalFactor(NamedTuple):
    packed: jax.Array  # see `DistMatrix`
    status: jax.Array
    survey: Survey  # of A
    scaling: Scaling
    pivots: Any = ()
    one_norm: Any = None  # of the surveyed matrix, if it is ever needed

    @property
    def fields(self) -> tuple:
        """As a `Factor` keeps them."""
        return self.status, (self.survey, self.scaling, self.pivots, self.one_norm), self.packed


def factorise(
    plan: Plan,
    block: jax.Array,
    compute: Callable[[jax.Array, Survey, jax.Array], LocalFactor],
    verify: Callable[[LocalFactor], jax.Array] | None,
    hermitian: bool,
    with_norm: bool = False,
) -> LocalFactor:
    """`guarded`, for the user's block of A, with the derivative of a factor."""

    def with_status(block: jax.Array, surveyed: Survey, screened: jax.Array) -> tuple:
        norm = one_norm(plan, block, surveyed.scale) if with_norm else None
        if norm is not None:  # so that it is found before the work in place
            screened = first_failure(screened, flag(jnp.isnan(norm), Status.NON_FINITE))
        shard = compute(block, surveyed, screened)._replace(one_norm=norm)
        return shard, shard.status

    def factorisation(block: jax.Array) -> LocalFactor:
        shard, status = guarded(plan, block, with_status, verify, hermitian)
        return shard._replace(status=status)

    def change(_: jax.Array, moved: jax.Array) -> jax.Array:
        da = as_rows(plan, moved)
        return hermitian_part(da, plan.axes) if hermitian and plan.symmetrises else da

    return as_factor(plan, factorisation, change, block)


def as_factor(
    plan: Plan,
    make: Callable[..., LocalFactor],
    change: Callable[..., jax.Array],
    block: jax.Array,
    *more: Any,
) -> LocalFactor:
    """``make(block, *more)``. ``change(block, its tangent, *more)`` gives the rows of dA."""

    @jax.custom_jvp
    def differentiable(*arrays: jax.Array) -> LocalFactor:
        return plan.opaque(make)(*arrays)

    @functools.partial(differentiable.defjvp, symbolic_zeros=True)
    @standard_promotion()
    def _(primals: tuple, tangents: tuple) -> tuple[LocalFactor, LocalFactor]:
        shard, da = differentiable(*primals), change(primals[0], tangents[0], *primals[1:])
        return shard, no_tangent(shard)._replace(packed=pad_to(da, shard.packed.shape))

    return differentiable(block.astype(plan.dtype), *more)


def one_norm(plan: Plan, block: jax.Array, scale: jax.Array) -> jax.Array:
    """Of ``scale`` A, from the user's block."""
    (count, size), height = block.shape, strip_width(len(block))

    def add(start: jax.Array, fresh: jax.Array, sums: jax.Array) -> jax.Array:
        strip = jnp.abs(window(block, (start, 0), (height, size)) * scale)
        if plan.matrix.transposed:
            return jnp.maximum(sums, strip.sum(1).max())
        return sums + matmul(fresh.astype(strip.dtype), strip)

    sums = over_strips(count, height, add, jnp.zeros(size, scale.dtype))
    return (pmax if plan.matrix.transposed else psum)(sums, plan.axes).max(initial=0)


def rows_of_a(plan: Plan, shard: LocalFactor) -> jax.Array:
    """An array that has the tangent of this device's rows of A, though not their value."""
    return shard.packed[: plan.layout.block, : plan.layout.size]


def as_rows(plan: Plan, block: jax.Array) -> jax.Array:
    """From the user's block of a square matrix to its rows, or back."""
    return transposed(block, plan.layout.size, plan.axes) if plan.matrix.transposed else block


def no_tangent(tree: Any) -> Any:
    return jax.custom_derivatives.zero_from_primal(tree, symbolic_zeros=True)


def block_diagonal(block: jax.Array, axes: Axes) -> jax.Array:
    """The real part of the diagonal entries in the user's block, and zero past the end."""
    local = indices(len(block))
    own = position(axes) * len(block) + local
    return block.at[local, own].get(mode="fill", fill_value=0).real
