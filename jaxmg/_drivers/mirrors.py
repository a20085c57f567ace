"""What each device does for those functions of JAX's that no routine matches as it stands.

JAX's functions either symmetrise their input or read one triangle, "L" or "U". Those that read a
triangle still take the whole tangent, as it is. Their plan does not symmetrise it, either.
"""

import functools

import jax
import jax.numpy as jnp
from jax import lax

from jaxmg._core.numerics import standard_promotion
from jaxmg._drivers import cholesky, lu, plain_factors, qr
from jaxmg._drivers.eigen import syevd as eigh
from jaxmg._drivers.eigen.pairs import Wanted
from jaxmg._drivers.products import past_diagonal, transposed
from jaxmg._drivers.rectangular import RectangularPlan, block_from, flipped
from jaxmg._planning.arg_spec import ArgSpec
from jaxmg._planning.plan import Plan


def hermitian(plan: Plan, block: jax.Array, triangle: str | None = None) -> tuple[jax.Array]:
    block = block.astype(plan.dtype)
    if triangle is None:
        return (_mean(block, _adjoint(plan, block)),)
    return (_from_triangle(plan, triangle, False, block),)


def factor(plan: Plan, block: jax.Array, triangle: str | None, upper: bool) -> tuple[jax.Array]:
    """L or L^H. After a failure only its own triangle is NaN."""
    if triangle is None:
        [block] = hermitian(plan, block)
    else:  # our rule for L takes the adjoint of the tangent that JAX's takes
        block = _from_triangle(plan, triangle, triangle == "L", block.astype(plan.dtype))
    [lower] = cholesky.lower(plan, cholesky.factor_of(plan, block, copy=False, verified=True))
    lower = jnp.where(_below_diagonal(plan) >= 0, lower, 0)
    return (_adjoint(plan, lower) if upper else lower,)


def syevd(plan: Plan, block: jax.Array, wanted: Wanted, triangle: str | None) -> tuple:
    return eigh.syevd(plan, *hermitian(plan, block, triangle), wanted)


def potrs(plan: Plan, block: jax.Array, b: jax.Array, view: ArgSpec, triangle: str) -> tuple:
    return cholesky.potrs(plan, *hermitian(plan, block, triangle), b, view)[:1]


def lu_factor(plan: Plan, block: jax.Array) -> tuple:
    """Plain partial pivoting, however much the entries grow."""
    shard = lu.factor_of(plan, block, verified=False, may_shuffle=False)
    return plain_factors.packed(plan, shard, with_columns=False)[:2]


def complete_qr(plan: RectangularPlan, block: jax.Array, of_q: ArgSpec) -> tuple:
    if plan.layout.size == 0:
        return jnp.eye(plan.shape[0], dtype=plan.dtype), block.astype(plan.dtype)
    q, r = qr.complete_qr(plan, block.astype(plan.dtype), plan.matrix.transposed)
    return block_from(plan, q, of_q), block_from(plan, r, plan.matrix)


@jax.custom_jvp
def _mean(x: jax.Array, y: jax.Array) -> jax.Array:
    """The sum could overflow. The halves could underflow, so equal entries stay as they are."""
    if jnp.iscomplexobj(x):
        return lax.complex(_mean(x.real, y.real), _mean(x.imag, y.imag))
    return jnp.where(x == y, x, x / 2 + y / 2)


_mean.defjvp(lambda primals, tangents: (_mean(*primals), tangents[0] / 2 + tangents[1] / 2))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2))
def _from_triangle(plan: Plan, triangle: str, turns_tangent: bool, block: jax.Array) -> jax.Array:
    inside = _below_diagonal(plan) * (1 if triangle == "L" else -1)
    return jnp.where(inside > 0, block, jnp.where(inside < 0, _adjoint(plan, block), block.real))


@_from_triangle.defjvp
@standard_promotion()
def _(plan: Plan, triangle: str, turns_tangent: bool, primals: tuple, tangents: tuple) -> tuple:
    [moved] = tangents
    moved = transposed(moved, plan.layout.size, plan.axes).conj() if turns_tangent else moved
    return _from_triangle(plan, triangle, turns_tangent, *primals), moved


def _adjoint(plan: Plan, block: jax.Array) -> jax.Array:
    return flipped(plan, plan.layout.size, block).conj()


def _below_diagonal(plan: Plan) -> jax.Array:
    """How far each entry of the user's block lies below it."""
    past = past_diagonal(plan.layout.block, plan.layout.size, plan.axes)
    return past if plan.matrix.transposed else -past
