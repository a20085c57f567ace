"""One device's part of a factor, and its tangent.

The tangent of ``packed`` is by convention that of A itself, as a block of rows. A factor is thus
differentiated as just another way to store A, and no factorisation ever is.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from jaxmg._core.collectives import Axes, position
from jaxmg._core.numerics import standard_promotion
from jaxmg._core.scaling import Scaling
from jaxmg._core.strips import indices, pad_to
from jaxmg._routines.guard import guarded
from jaxmg._routines.plan import Plan
from jaxmg._routines.products import hermitian_part, transposed
from jaxmg._routines.screen import Survey


class Shard(NamedTuple):
    packed: jax.Array  # see `DistMatrix`
    status: jax.Array
    survey: Survey  # of A
    scaling: Scaling
    pivots: Any = ()

    @property
    def fields(self) -> tuple:
        """As a `Factor` keeps them."""
        return self.status, (self.survey, self.scaling, self.pivots), self.packed


def factorise(
    plan: Plan,
    block: jax.Array,
    compute: Callable[[jax.Array, Survey, jax.Array], Shard],
    verify: Callable[[Shard], jax.Array] | None,
    hermitian: bool,
) -> Shard:
    """`guarded`, for the user's block of A, with the derivative of a factor."""

    def with_status(block: jax.Array, surveyed: Survey, screened: jax.Array) -> tuple:
        shard = compute(block, surveyed, screened)
        return shard, shard.status

    def factorisation(block: jax.Array) -> Shard:
        shard, status = guarded(plan, block, with_status, verify, hermitian)
        return shard._replace(status=status)

    @jax.custom_jvp
    def differentiable(block: jax.Array) -> Shard:
        return plan.opaque(factorisation)(block)

    @functools.partial(differentiable.defjvp, symbolic_zeros=True)
    @standard_promotion()
    def _(primals: tuple, tangents: tuple) -> tuple[Shard, Shard]:
        shard, da = differentiable(*primals), as_rows(plan, *tangents)
        da = hermitian_part(da, plan.axes) if hermitian else da
        return shard, no_tangent(shard)._replace(packed=pad_to(da, shard.packed.shape))

    return differentiable(block.astype(plan.dtype))


def rows_of_a(plan: Plan, shard: Shard) -> jax.Array:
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
