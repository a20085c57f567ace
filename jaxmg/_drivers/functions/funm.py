"""f(A) = V f(w) V^H, in two programs, so that another f needs no new compilation.

`decompose` gives w and the *basis*: this device's rows of V^H, packed like a factor. The tangent of
the basis is by convention M = V^H dA V, which exists even where dV does not. `compose` takes f(w).
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from jaxmg._core.no_derivative import no_derivative
from jaxmg._core.numerics import standard_promotion
from jaxmg._core.scaling import exponents_of, ldexp, rescaled, roomy_exponent
from jaxmg._core.slicing import pad_to
from jaxmg._core.status import first_failure, nan_unless_ok
from jaxmg._core.workarounds.schedule import written_over
from jaxmg._drivers.determined.clusters import cluster_width
from jaxmg._drivers.eigen.pairs import Wanted, hermitian_tangent
from jaxmg._drivers.eigen.syevd import SYEVD, diagonalise
from jaxmg._drivers.factor import as_rows, no_tangent
from jaxmg._drivers.functions.divided_differences import (
    Profile,
    is_off_diagonal,
    is_significant,
    nan_where,
    times_differences,
)
from jaxmg._drivers.matmul import Use, multiply_rows
from jaxmg._drivers.products import (
    adjoint_times,
    hermitian_part,
    own_entries,
    times,
    transposed,
    whole_diagonal,
    without_padding,
)
from jaxmg._drivers.qr import powers_for_columns
from jaxmg._drivers.rhs import on_rows
from jaxmg._planning.arg_spec import ArgSpec
from jaxmg._planning.plan import Plan

FUNM = dataclasses.replace(
    SYEVD,
    name="funm",
    speed=SYEVD.speed._replace(flops=SYEVD.speed.flops + 2),
    footprint=SYEVD.footprint.plus(cusolvermg=1.2, local=1),
    if_given_b="To apply f(A) to b, use funm_multiply(a, f, b).",
    tile_place="third",
    with_fewer_vectors=None,
)
FUNM_MULTIPLY = dataclasses.replace(
    SYEVD, name="funm_multiply", takes_b=True, if_given_b="", tile_place="fourth"
)


def decompose(plan: Plan, block: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The eigenvalues, the status and the basis."""
    return _decompose(plan, block.astype(plan.dtype))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _decompose(plan: Plan, block: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    size = plan.layout.size

    def solve(block: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        w, u, status, _ = diagonalise(plan, Wanted(range(size)), block)
        u = without_padding(u.conj() if plan.matrix.transposed else u, size, plan.axes)
        return nan_unless_ok(status, w), status, pad_to(u, plan.distribution.packed_shape)

    return plan.opaque(solve)(block)


@functools.partial(_decompose.defjvp, symbolic_zeros=True)
@standard_promotion()
def _(plan: Plan, primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    """dw = diag(M)"""
    size, axes = plan.layout.size, plan.axes
    w, status, basis = _decompose(plan, *primals)
    u, da = rows_of_basis(plan, w, basis), hermitian_tangent(plan, *tangents)
    assert da is not None
    m = times(u, transposed(times(u, da, axes), size, axes).conj(), axes)
    return (w, status, basis), (whole_diagonal(m, axes), no_tangent(status), pad_to(m, basis.shape))


def stored_rows(plan: Plan, basis: jax.Array) -> jax.Array:
    return basis[: plan.layout.block, : plan.layout.size]


def tangent_in_basis(plan: Plan, tangent: Any) -> jax.Array | None:
    """This device's rows of M, or None if it is zero."""
    return None if isinstance(tangent, SymbolicZero) else stored_rows(plan, tangent)


def rows_of_basis(
    plan: Plan, w: jax.Array, basis: jax.Array, resolution: jax.Array | None = None
) -> jax.Array:
    """Those of V^H, with their true derivative. Only second derivatives need that.

    They lose their digits to a gap below the ``resolution``, which thus counts as none.
    """
    return _rows_of_basis(plan, w, basis, resolution)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _rows_of_basis(plan: Plan, w: jax.Array, basis: jax.Array, _: jax.Array | None) -> jax.Array:
    return stored_rows(plan, no_derivative(basis))


@_rows_of_basis.defjvp
@standard_promotion()
def _(plan: Plan, primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    """dV^H = X V^H, where X_ij = M_ij / (w_i - w_j).

    Between equal eigenvalues X is 0 if M leaves them equal, and else NaN. Reverse mode does not
    know M, and always gives NaN.
    """
    (w, _, resolution), axes = primals, plan.axes
    u = _rows_of_basis(plan, *primals)
    m = hermitian_part(stored_rows(plan, tangents[1]), axes)  # a gap would magnify the other part
    counts = is_off_diagonal(len(u), len(w), axes)
    gaps, width = own_entries(w, axes) - w, cluster_width(w)
    is_apart = counts & (abs(gaps) > width)
    least_gap = width if resolution is None else jnp.maximum(width, resolution)

    def are_close(_: jax.Array) -> jax.Array:
        return counts & (abs(gaps) <= least_gap)

    def are_split(m: jax.Array) -> jax.Array:
        dw = whole_diagonal(m, axes)
        return are_close(m) & is_significant(abs(m) + abs(own_entries(dw, axes) - dw), m, axes)

    x = jnp.where(is_apart, m / jnp.where(is_apart, gaps, 1), 0)
    return u, times(x + nan_where(m, are_split, are_close), u, axes)


class _Spectral(NamedTuple):
    basis: jax.Array
    status: jax.Array
    w: jax.Array
    profile: Profile | None
    values: jax.Array  # f(w)


def compose(plan: Plan, basis: tuple, rest: tuple, values: jax.Array, over_basis: bool) -> tuple:
    """This device's block of f(A), and the status.

    ``over_basis`` saves memory if one program runs both steps. Otherwise it would cost a copy.
    """
    spectral = _gathered(basis, rest, values)
    x, status = _compose(plan, None, spectral, None)
    return written_over(stored_rows(plan, spectral.basis), x) if over_basis else x, status


def compose_times(
    plan: Plan,
    basis: tuple,
    rest: tuple,
    values: jax.Array,
    b: jax.Array,
    view: ArgSpec,
    dtype: Any,
) -> tuple:
    """f(A) b and the status. ``b`` and the result are as ``view`` shows them to a device."""
    spectral = _gathered(basis, rest, values)
    product = functools.partial(_compose, plan, view.column_count, spectral)
    return on_rows(plan, product, spectral.status, b.astype(dtype), view)


def _gathered(basis: tuple, rest: tuple, values: jax.Array) -> _Spectral:
    status, w, profile = rest
    return _Spectral(basis[0], status, w, profile, values)


def _lift(to_one: jax.Array, dtype: Any) -> jax.Array:
    """As much of the power that makes a factor O(1) as keeps a product of two from underflow."""
    return jnp.maximum(to_one - roomy_exponent(dtype) // 2, 0)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _compose(
    plan: Plan, count: int | None, spectral: _Spectral, b: jax.Array | None
) -> tuple[jax.Array, jax.Array]:
    """The rows of f(A) B for a B of ``count`` columns, or else the user's block of f(A)."""
    size = plan.layout.size
    square, other = Use((size, size)), Use((size, size if count is None else count))

    def multiply(basis: jax.Array, status: jax.Array, values: jax.Array, b: Any) -> tuple:
        u, power = stored_rows(plan, basis), _lift(-exponents_of(values).max(), values.dtype)
        weights = own_entries(ldexp(values, power), plan.axes)
        if b is None:  # its columns are the rows of conj(V) f(w) V^T
            y = u = u.conj() if plan.matrix.transposed else u
        else:
            of_b = _lift(powers_for_columns(plan, b), b.dtype)
            projected, y = multiply_rows(plan, u, rescaled(b, of_b), square, other)
            status, power = first_failure(status, projected), power + of_b
        composed, x = multiply_rows(plan, u, weights * y, square.H, other)
        status = first_failure(status, composed)
        return nan_unless_ok(status, rescaled(x, -power)), status

    if size == 0:
        return spectral.basis * spectral.values, spectral.status
    return plan.opaque(multiply)(spectral.basis, spectral.status, spectral.values, b)


@functools.partial(_compose.defjvp, symbolic_zeros=True)
@standard_promotion()
def _(plan: Plan, count: int | None, primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    """df(A) = V K V^H, where K_ij = M_ij (f_i - f_j) / (w_i - w_j), and K_ii = df_i.

    That is the formula of Daleckii and Krein.
    """
    (spectral, b), (moved, db), axes = primals, tangents, plan.axes
    x, status = _compose(plan, count, spectral, b)
    (basis, _, w, profile, values), df = spectral, moved.values
    u = rows_of_basis(plan, w, basis, None if profile is None else profile.resolution)
    m = tangent_in_basis(plan, moved.basis)

    y, terms = u if b is None else times(u, b, axes), []
    if m is not None:
        assert profile is not None
        terms.append(times(times_differences(m, w, values, profile, axes), y, axes))
    if not isinstance(df, SymbolicZero):
        terms.append(own_entries(df, axes) * y)
    if b is not None and not isinstance(db, SymbolicZero):
        terms.append(own_entries(values, axes) * times(u, db, axes))
    dx = adjoint_times(u, sum(terms) * nan_unless_ok(status, jnp.ones((), x.dtype)), axes)
    return (x, status), (as_rows(plan, dx) if b is None else dx, no_tangent(status))
