"""The factors of the singular value decomposition, with their derivatives.

The rules start from M = U^H dA V, in its Hermitian and its skew-Hermitian part.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmg._algorithms.svd import Svd
from jaxmg._core.collectives import pmax, psum
from jaxmg._core.linear_map import linear_map
from jaxmg._core.numerics import abs_squared, adjoint, matmul
from jaxmg._core.probes import probes
from jaxmg._core.slicing import indices
from jaxmg._drivers import qr
from jaxmg._drivers.determined.alarms import alarmed, has_free_null_vectors, with_alarm
from jaxmg._drivers.determined.changes import Alarms, Setting, Spectra
from jaxmg._drivers.determined.clusters import (
    Spacing,
    cluster_width,
    generic_weights,
    in_generic_bases,
)
from jaxmg._drivers.determined.rules import checked, checked_values
from jaxmg._drivers.driver import Changes, driver
from jaxmg._drivers.singular import decompose
from jaxmg._matrix import DistMatrix
from jaxmg._planning import Plan


class Factors(NamedTuple):
    """A = U diag(s) V^H, for an A that is not wide."""

    u: DistMatrix
    s: Array
    vh: DistMatrix


class Parts(NamedTuple):
    """Of M, and of dA V."""

    hermitian: DistMatrix
    skew: DistMatrix
    outside: DistMatrix | None  # dA V - U M, which lies outside the range of a tall A

    @classmethod
    def of(cls, u: DistMatrix, da_v: DistMatrix) -> "Parts":
        m = u.H @ da_v
        hermitian, is_tall = m.hermitian_part(), u.rows.size > u.columns.size
        return cls(hermitian, m - hermitian, da_v - u @ m if is_tall else None)


def is_zero(s: Array) -> Array:
    """Within rounding."""
    return s <= cluster_width(s) / 4


@driver(tangent=lambda *_: None)
def frozen_svd(plan: Plan, a: DistMatrix) -> tuple[Factors, Array]:
    """The factors, as constants, and the status. What is made of them brings its own rule."""
    u, s, vh, status = decompose.svd(plan, a, vectors=True)
    assert u is not None
    assert vh is not None
    return Factors(u, s, vh), status


def _jvp_of_values(plan: Plan, a: DistMatrix, da: DistMatrix) -> tuple[Svd, Changes]:
    svd, status = frozen_svd(plan, a)
    s, ds = jax.jvp(lambda a: values_with_derivatives(plan, a, svd), (a,), (da,))
    return Svd(None, s, None, status), {"s": ds}


@driver(jvp=_jvp_of_values)
def singular_values(plan: Plan, a: DistMatrix) -> Svd:
    """Only a derivative computes vectors."""
    return decompose.svd(plan, a, vectors=False)


def values_with_derivatives(plan: Plan, a: DistMatrix, svd: Factors) -> Array:
    return _attached(plan, a, svd, use="values").s


def with_derivatives(plan: Plan, a: DistMatrix, svd: Factors) -> Factors:
    """``svd``, as a function of ``a``."""
    found = _attached(plan, a, svd, use="vectors")
    return Factors(found.u, found.s, found.vh)


class _Attached(NamedTuple):
    u: DistMatrix
    s: Array
    vh: DistMatrix
    alarms: Alarms


def _jvp(
    plan: Plan, a: DistMatrix, svd: Factors, da: DistMatrix, _: Factors | None, use: str
) -> tuple[_Attached, Changes]:
    """ds = diag(M), dV = V (X - Y) and dU = U (X + Y) + (dA V - U M) / s.

    X is the Hermitian part of M over s_j - s_i, and Y is the skew-Hermitian part over s_j + s_i.
    Each is zero where its divisor is: see `determined`. The diagonal of Y, a phase, goes to U.
    """
    at, is_nested = _attached(plan, a, svd, use="nested"), use == "nested"
    u, v, alarms = plan.for_products(at.u), at.vh.H, at.alarms
    s = _without_exact_zeros(at.s) if is_nested else at.s
    spectra, setting = _spectra(lax.stop_gradient(s), is_nested), Setting(plan.grid, 0, is_nested)
    spacing, clusters = spectra.wanted, spectra.wanted.clusters
    if is_nested:  # as for eigenvectors
        u, v = (in_generic_bases(each, clusters, is_nested=True) for each in (u, v))
    da_v = da @ v
    own_ds = (u.conj() * da_v).own_sums(0).real
    if use == "values":
        return at, {"s": checked_values(setting, spectra, (s, alarms.values), own_ds)}

    u, v = alarmed(u, alarms.left), alarmed(v, alarms.right)
    found = checked(setting, spectra, (s, alarms.values), own_ds, *Parts.of(u, da_v))
    x, y = found.over_gaps, found.over_sums
    assert y is not None
    gaps = spectra.pairs(setting)._replace(gaps=s - x.for_rows(s))
    sums = spectra.sums(setting)._replace(gaps=s + x.for_rows(s))
    x = x.of(x.local / gaps.divisors(spacing.scale))
    y = y.of(y.local / sums.divisors(spacing.scale))
    du = u @ (x + y.where(~gaps.is_diagonal, y * 2))
    dv = v @ (x - y.where(~gaps.is_diagonal))
    if found.outside is not None:
        du += found.outside / (s if is_nested else jnp.where(is_zero(s), spacing.scale, s))
    if not is_nested:
        du = du.to(u.distribution)
        u, du, v, dv = (in_generic_bases(each, clusters) for each in (u, du, v, dv))
        u, du = jax.jvp(lambda u: _with_generic_null_vectors(u, is_zero(s)), (u,), (du,))
        du, dv = with_alarm(du, found.alarms.left), with_alarm(dv, found.alarms.right)
    u, vh = u.without_padding().to(svd.u.distribution), v.H.to(svd.vh.distribution)
    changes = {"u": du.without_padding(), "s": found.values, "vh": dv.H, "alarms": found.alarms}
    return _Attached(u, s, vh, alarms), changes


@driver(jvp=_jvp)
def _attached(plan: Plan, a: DistMatrix, svd: Factors, use: str) -> _Attached:
    """``use`` is "values", "vectors", or "nested" if it is a rule that wants them."""
    return _Attached(*svd, Alarms.silent(svd.s))


def _spectra(s: Array, is_nested: bool) -> Spectra:
    """A second derivative tells tiny values apart, since their quotients are accurate.

    A smooth function of singular values is even, so its slope at a tiny one is tiny too.
    """
    coarse = Spacing.of(s, range(len(s)), cluster_width(s)).narrowed()
    fine = coarse._replace(widths=jnp.minimum(coarse.widths, jnp.finfo(s.dtype).eps ** 0.5 * s))
    own = fine if is_nested else coarse
    return Spectra(own, own, fine, is_zero(s))


def _without_exact_zeros(s: Array) -> Array:
    """They become distinct, and so small that their squares underflow."""
    limits = jnp.finfo(s.dtype)
    least = jnp.maximum(limits.tiny**0.5 * s[0], limits.tiny / limits.eps**2)
    ramp = least * (len(s) - indices(len(s))).astype(s.dtype) / len(s)
    return s + lax.stop_gradient(jnp.where(s < least, ramp - s, 0))


def _with_generic_null_vectors(vectors: DistMatrix, zero: Array) -> DistMatrix:
    """Rotates the columns of U for zero singular values, alone, within the whole left null space.

    That is the unitary I - (1 - phase) y y^H / ||y||^2, for a generic y in this space. U may be so
    tall that y has to stay split, so this works on whole rows.
    """
    rows, is_tall = vectors.to(vectors.distribution.in_rows), vectors.rows.size > len(zero)
    u, axes = rows.local, rows.grid.axes
    is_free = zero & has_free_null_vectors(zero, is_tall, u)
    z = jnp.where(is_free, generic_weights(len(zero) + 1, u.dtype)[1:], 0)
    z /= jnp.sqrt(jnp.where(is_free.any(), abs_squared(z).sum(), 1))
    y, square = matmul(u, z[:, None]), 1.0

    def outside(u: Array, p: Array) -> Array:
        return p - matmul(u, adjoint(psum(matmul(adjoint(p), u), axes)))

    if is_tall:
        p = probes(len(u), 1, rows.own_rows[0]).T.astype(u.dtype)
        p = outside(lax.stop_gradient(u), jnp.where(rows.row_index < rows.rows.size, p, 0))
        length = jnp.sqrt(psum(abs_squared(p).sum(), axes))
        y, square = y + 0.6 * outside(u, p / jnp.where(length > 0, length, 1)), 1 + 0.6**2
    phase = 0.6 + 0.8j if jnp.iscomplexobj(u) else -1
    return rows.of(jnp.where(is_free, u - (1 - phase) / square * y * z.conj(), u))


def _d_complement(plan: Plan, n: DistMatrix, u: DistMatrix, du: DistMatrix) -> DistMatrix:
    """dN = -U dU^H N. Like a cluster's vectors, those of N are determined only as a whole."""
    dn = -(u @ (du.H @ n))
    return dn if n.columns.size == 1 else linear_map(_AsSubspace(), n, (), dn)


@driver(tangent=_d_complement)
def complement(plan: Plan, u: DistMatrix) -> DistMatrix:
    """The columns N that make the thin U square."""
    return qr.square_q(plan, qr.geqrf(plan, u)).select_columns(u.columns.size, u.rows.size)


@dataclasses.dataclass(frozen=True)
class _AsSubspace:
    """Lets a cotangent of N pass if N^H times it is Hermitian. A tangent becomes NaN."""

    is_backwards: bool = False

    def apply(self, n: DistMatrix, _: object, x: DistMatrix) -> DistMatrix:
        largest = pmax(jnp.abs(x.local).max(), x.grid.axes)
        is_open = largest > 0
        if self.is_backwards:
            c = n.H @ x.conj()  # JAX's cotangents are conjugated
            skew = pmax(jnp.abs((c - c.hermitian_part()).local).max(), x.grid.axes)
            is_open = skew > jnp.finfo(x.dtype).eps ** 0.5 * largest
        return x.where(~is_open, jnp.nan)

    def transpose(self, n: DistMatrix, moving: object, x: DistMatrix) -> DistMatrix:
        return linear_map(_AsSubspace(not self.is_backwards), n, moving, x)
