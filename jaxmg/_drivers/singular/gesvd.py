"""The singular value and the polar decomposition, and least squares by them."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from jaxmg._core.scaling import scaled
from jaxmg._core.status import first_failure
from jaxmg._drivers.matmul import Use, product_of_rows
from jaxmg._drivers.products import hermitian_part
from jaxmg._drivers.qr import GEQRF, on_vectors, powers_for_columns
from jaxmg._drivers.rectangular import RectangularPlan, block_from, rows_from
from jaxmg._drivers.singular import derivatives as svd_derivatives
from jaxmg._drivers.singular import functions as svd_functions
from jaxmg._drivers.singular.functions import Truncation
from jaxmg._planning.arg_spec import ArgSpec
from jaxmg._planning.cost_model import Footprint, Routine

_FOOTPRINT = Footprint(
    {"xla": 3.0, "local": 4.1},
    lambda *_: 0,
    7,
    of_short_side=6,
    more_if_oblong=1,
    more_without_reuse=1,
    more_if_padded=1,
)
POLAR = Routine("polar", None, GEQRF.speed._replace(flops=23), _FOOTPRINT, 9, is_svd=True)
GESVD = Routine("gesvd", None, GEQRF.speed._replace(flops=32), _FOOTPRINT, 7, is_svd=True)
GELS_BY_SVD = dataclasses.replace(GESVD, name="gels", takes_b=True, if_given_b="")


def gesvd(plan: RectangularPlan, block: jax.Array, views: tuple[ArgSpec, ArgSpec] | None) -> tuple:
    """The status, s, and the blocks of V^H and of U if they have ``views``, which may be square."""
    if plan.layout.size == 0:
        shapes: Any = [view.shape for view in views] if views else [(0, 0)] * 2
        matrices = (jnp.eye(rows, columns, dtype=plan.dtype) for rows, columns in shapes)
        return jnp.int32(0), jnp.zeros(0, jnp.finfo(plan.dtype).dtype), *reversed([*matrices])
    rows = _rows(plan, block)
    if not views:
        return *svd_derivatives.singular_values(plan, rows), None, None
    status, svd = svd_derivatives.frozen_svd(plan, rows)
    u, s, vh = svd_derivatives.with_derivatives(plan, rows, svd)
    if views[plan.is_flipped].shape == (plan.shape[0],) * 2 != plan.shape:
        u = jnp.concatenate([u, svd_derivatives.complement(plan, u)], 1)
    # A^T = U s V^H is A = (V^H)^T s U^T.
    u, vh = (vh, u) if plan.is_flipped else (u, vh)
    u, vh = (
        block_from(plan, x, view, plan.is_flipped) for x, view in zip((u, vh), views, strict=True)
    )
    return status, s, vh, u


def polar(
    plan: RectangularPlan, block: jax.Array, of_h: ArgSpec, on_left: bool = False, rcond: tuple = ()
) -> tuple:
    """The status, and the blocks of H and of U, for A = U H or, ``on_left``, A = H U.

    With an ``rcond``, both leave out the singular values below that times the largest.
    """
    if plan.layout.size == 0:
        return jnp.int32(0), jnp.zeros(of_h.shape, plan.dtype), block.astype(plan.dtype)
    has_long_h = plan.is_flipped != on_left
    if rcond:
        rows = _normalised(plan, block)[0]
        status, svd = svd_derivatives.frozen_svd(plan, rows)
        u = svd_functions.function_of(plan, False, rows, Truncation.of(svd, *rcond))
    else:
        status, u, _, h = svd_functions.polar(plan, _rows(plan, block))
    if rcond or has_long_h:
        (rows, power), use = _normalised(plan, block), Use(plan.shape)
        operands = (rows, u, use, use.H) if has_long_h else (u, rows, use.H, use)
        multiplied, h = product_of_rows(plan, *operands)
        status, h = first_failure(status, multiplied), scaled(hermitian_part(h, plan.axes), -power)
    h = block_from(plan, h.conj() if plan.is_flipped else h, of_h)
    return status, h, block_from(plan, u, plan.matrix, plan.is_flipped)


def truncated_polar(plan: RectangularPlan, block: jax.Array, rcond: tuple, of_h: ArgSpec) -> tuple:
    return polar(plan, block, of_h, rcond=rcond)


def gels(
    plan: RectangularPlan,
    block: jax.Array,
    b: jax.Array,
    rcond: tuple,
    views: tuple[ArgSpec, ArgSpec],
) -> tuple:
    """x, the status, s and the rank. Values below ``rcond`` times the largest are dropped."""
    if plan.layout.size == 0:
        none = jnp.zeros(0, jnp.finfo(plan.dtype).dtype)
        return *on_vectors(plan, lambda b: b, jnp.int32(0), b, views), none, jnp.zeros((), int)
    rows, power = _normalised(plan, block)
    status, svd = svd_derivatives.frozen_svd(plan, rows)
    kept = Truncation.of(svd, *rcond)

    def solve(b: jax.Array) -> jax.Array:
        of_b, b = powers_for_columns(plan, b), b.conj() if plan.is_flipped else b
        x = svd_functions.solve(plan, not plan.is_flipped, rows, kept, scaled(b, of_b))
        return scaled(x.conj() if plan.is_flipped else x, power - of_b)

    s = scaled(svd_derivatives.values_with_derivatives(plan, rows, svd), -power)
    return *on_vectors(plan, solve, status, b, views), s, jnp.count_nonzero(kept.is_kept)


def pseudo_inverse(plan: RectangularPlan, block: jax.Array, rcond: tuple, view: ArgSpec) -> tuple:
    if plan.layout.size == 0:
        return (jnp.zeros(view.shape, plan.dtype),)
    rows, power = _normalised(plan, block)
    _, svd = svd_derivatives.frozen_svd(plan, rows)
    z = svd_functions.function_of(plan, True, rows, Truncation.of(svd, *rcond))
    return (block_from(plan, scaled(z.conj(), power), view, not plan.is_flipped),)


def _normalised(plan: RectangularPlan, block: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The rows times 2^power, which makes them O(1), and that power."""
    rows = _rows(plan, block)
    [power] = powers_for_columns(plan, rows.reshape(-1, 1))
    return scaled(rows, power), power


def _rows(plan: RectangularPlan, block: jax.Array) -> jax.Array:
    return rows_from(plan, block.astype(plan.dtype), plan.matrix, plan.is_flipped)
