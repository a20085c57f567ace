"""The factors of the singular value decomposition, with their derivatives.

The rules start from M = U^H dA V, in its Hermitian and its skew-Hermitian part.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxmg._core.collectives import Axes, pmax, psum
from jaxmg._core.linear_map import linear_map
from jaxmg._core.numerics import abs_squared, adjoint, matmul, standard_promotion
from jaxmg._core.probes import probes
from jaxmg._core.slicing import indices
from jaxmg._core.varying import vary, varying_axes
from jaxmg._drivers.determined.alarms import Alarms, alarmed, has_free_null_vectors
from jaxmg._drivers.determined.changes import Changes, Setting, Spectra
from jaxmg._drivers.determined.clusters import (
    Spacing,
    cluster_width,
    generic_weights,
    in_generic_bases,
)
from jaxmg._drivers.determined.rules import checked
from jaxmg._drivers.factor import no_tangent
from jaxmg._drivers.products import (
    adjoint_times,
    hermitian_part,
    own_entries,
    own_indices,
    times,
    transposed,
    without_padding,
)
from jaxmg._drivers.qr import complete_qr
from jaxmg._drivers.rectangular import RectangularPlan
from jaxmg._drivers.singular import decompose as svd_steps


class Svd(NamedTuple):
    """This device's rows of U and of V^H, and all of s."""

    u: jax.Array
    s: jax.Array
    vh: jax.Array


def adjoint_of_square(plan: RectangularPlan, rows: jax.Array) -> jax.Array:
    """Of a matrix of the shorter side."""
    return transposed(rows, plan.short, plan.axes).conj()


def split(plan: RectangularPlan, u: jax.Array, da_v: jax.Array) -> tuple[Any, Any, Any]:
    """The two parts of M, and dA V - U M, which lies outside the range of a tall A."""
    m = adjoint_times(u, da_v, plan.axes)
    outside = da_v - times(u, m, plan.axes) if plan.shape[0] > plan.short else None
    hermitian = hermitian_part(m, plan.axes)
    return hermitian, m - hermitian, outside


def is_zero(s: jax.Array) -> jax.Array:
    """Within rounding."""
    return s <= cluster_width(s) / 4


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def frozen_svd(plan: RectangularPlan, rows: jax.Array) -> tuple[jax.Array, Svd]:
    """The status and the factors, as constants. What is made of them brings its own rule."""
    status, *factors = plan.opaque(lambda rows: svd_steps.decompose(plan, rows, "svd"))(rows)
    return status, Svd(*factors)


@functools.partial(frozen_svd.defjvp, symbolic_zeros=True)
def _(plan: RectangularPlan, primals: tuple, _: tuple) -> tuple:
    return (found := frozen_svd(plan, *primals)), no_tangent(found)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def singular_values(plan: RectangularPlan, rows: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The status and s. Only a derivative computes vectors."""
    found = plan.opaque(lambda rows: svd_steps.decompose(plan, rows, "values"))(rows)
    return found.status, found.s


@functools.partial(singular_values.defjvp, symbolic_zeros=True)
@standard_promotion()
def _(plan: RectangularPlan, primals: tuple, tangents: tuple) -> tuple:
    status, svd = frozen_svd(plan, *primals)
    s, ds = jax.jvp(lambda rows: values_with_derivatives(plan, rows, svd), primals, tangents)
    return (status, s), (no_tangent(status), ds)


def values_with_derivatives(plan: RectangularPlan, rows: jax.Array, svd: Svd) -> jax.Array:
    return _attached(plan, "values", rows, svd)[0].s


def with_derivatives(plan: RectangularPlan, rows: jax.Array, svd: Svd) -> Svd:
    """``svd``, as a function of ``rows``."""
    return _attached(plan, "vectors", rows, svd)[0]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _attached(plan: RectangularPlan, use: str, rows: jax.Array, svd: Svd) -> tuple[Svd, Alarms]:
    """``use`` is "values", "vectors", or "nested" if it is a rule that wants them."""
    return svd, Alarms.silent(svd.s)


@functools.partial(_attached.defjvp, symbolic_zeros=True)
@standard_promotion()
def _(plan: RectangularPlan, use: str, primals: tuple, tangents: tuple) -> tuple:
    """ds = diag(M), dV = V (X - Y) and dU = U (X + Y) + (dA V - U M) / s.

    X is the Hermitian part of M over s_j - s_i, and Y is the skew-Hermitian part over s_j + s_i.
    Each is zero where its divisor is: see `determined`. The diagonal of Y, a phase, goes to U.
    """
    (u, s, vh), alarms = _attached(plan, "nested", *primals)
    axes, is_nested, v = plan.axes, use == "nested", adjoint_of_square(plan, vh)
    s = _without_exact_zeros(s) if is_nested else s
    spectra, setting = _spectra(lax.stop_gradient(s), is_nested), Setting(axes, 0, is_nested)
    spacing, clusters = spectra.wanted, spectra.wanted.clusters
    if is_nested:  # as in `eigenpairs.differentiate`
        u, v = (in_generic_bases(each, clusters, is_nested=True) for each in (u, v))
    da_v = times(tangents[0], v, axes)
    terms = (u.conj() * da_v).real.sum(0)
    if use == "values":
        changes = checked(setting, spectra._replace(every=None), s, alarms, Changes(terms))
        found = Svd(u, s, vh), alarms
        ds = vary(psum(changes.values, axes), varying_axes(s))
        return found, (no_tangent(found[0])._replace(s=ds), no_tangent(alarms))

    u, v = alarmed(u, alarms.left), alarmed(v, alarms.right)
    changes = checked(setting, spectra, s, alarms, Changes(terms, *split(plan, u, da_v)))
    gaps = spectra.pairs(setting)._replace(gaps=s - own_entries(s, axes))
    sums = spectra.sums(setting)._replace(gaps=s + own_entries(s, axes))
    x = changes.over_gaps / gaps.divisors(spacing.scale)
    y = changes.over_sums / sums.divisors(spacing.scale)
    du = times(u, x + jnp.where(gaps.is_diagonal, 2 * y, y), axes)
    dv = times(v, x - jnp.where(gaps.is_diagonal, 0, y), axes)
    if changes.outside is not None:
        du += changes.outside / (s if is_nested else jnp.where(spectra.is_zero, spacing.scale, s))
    if not is_nested:
        u, du, v, dv = (in_generic_bases(each, clusters) for each in (u, du, v, dv))
        u, du = jax.jvp(lambda u: _with_generic_null_vectors(plan, u, is_zero(s)), (u,), (du,))
        du, dv = du + changes.alarms.left, dv + changes.alarms.right

    ds = vary(psum(changes.values, axes), varying_axes(s))
    u, du = (without_padding(each, plan.shape[0], axes) for each in (u, du))
    vh, dvh = adjoint_of_square(plan, v), adjoint_of_square(plan, dv)
    return (Svd(u, s, vh), alarms), (Svd(du, ds, dvh), changes.alarms)


def _spectra(s: jax.Array, is_nested: bool) -> Spectra:
    """A second derivative tells tiny values apart, since their quotients are accurate.

    A smooth function of singular values is even, so its slope at a tiny one is tiny too.
    """
    coarse = Spacing.of(s, range(len(s)), cluster_width(s)).narrowed()
    fine = coarse._replace(widths=jnp.minimum(coarse.widths, jnp.finfo(s.dtype).eps ** 0.5 * s))
    own = fine if is_nested else coarse
    return Spectra(own, own, fine, is_zero(s))


def _without_exact_zeros(s: jax.Array) -> jax.Array:
    """They become distinct, and so small that their squares underflow."""
    limits = jnp.finfo(s.dtype)
    least = jnp.maximum(limits.tiny**0.5 * s[0], limits.tiny / limits.eps**2)
    ramp = least * (len(s) - indices(len(s))).astype(s.dtype) / len(s)
    return s + lax.stop_gradient(jnp.where(s < least, ramp - s, 0))


def _with_generic_null_vectors(plan: RectangularPlan, u: jax.Array, zero: jax.Array) -> jax.Array:
    """Turns the columns of U for zero singular values, alone, within the whole left null space.

    That is the unitary I - (1 - phase) y y^H / ||y||^2, for a generic y in this space.
    """
    axes, is_tall = plan.axes, plan.shape[0] > plan.short
    is_free = zero & has_free_null_vectors(zero, is_tall, u)
    z = jnp.where(is_free, generic_weights(len(zero) + 1, u.dtype)[1:], 0)
    z /= jnp.sqrt(jnp.where(is_free.any(), abs_squared(z).sum(), 1))
    y, square = matmul(u, z[:, None]), 1.0

    def outside(u: jax.Array, p: jax.Array) -> jax.Array:
        return p - matmul(u, adjoint(psum(matmul(adjoint(p), u), axes)))

    if is_tall:
        p = probes(len(u), 1, own_indices(len(u), axes)[0, 0]).T.astype(u.dtype)
        p = outside(lax.stop_gradient(u), without_padding(p, plan.shape[0], axes))
        length = jnp.sqrt(psum(abs_squared(p).sum(), axes))
        y, square = y + 0.6 * outside(u, p / jnp.where(length > 0, length, 1)), 1 + 0.6**2
    phase = 0.6 + 0.8j if jnp.iscomplexobj(u) else -1
    return jnp.where(is_free, u - (1 - phase) / square * y * z.conj(), u)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def complement(plan: RectangularPlan, u: jax.Array) -> jax.Array:
    """The columns N that make the thin U square."""
    return complete_qr(plan, u, by_columns=False)[0][:, plan.short :]


@complement.defjvp
@standard_promotion()
def _(plan: RectangularPlan, primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    """dN = -U dU^H N. Like a cluster's vectors, those of N are determined only as a whole."""
    [u], [du], axes, n = primals, tangents, plan.axes, complement(plan, *primals)
    dn = -times(u, adjoint_times(du, n, axes), axes)
    return n, dn if n.shape[1] == 1 else linear_map(_AsSubspace(axes), n, (), dn)


@dataclasses.dataclass(frozen=True)
class _AsSubspace:
    """Lets a cotangent of N pass if N^H times it is Hermitian. A tangent becomes NaN."""

    axes: Axes
    is_backwards: bool = False

    def apply(self, n: jax.Array, _: Any, x: jax.Array) -> jax.Array:
        largest = pmax(jnp.abs(x).max(), self.axes)
        is_open = largest > 0
        if self.is_backwards:
            c = adjoint_times(n, x.conj(), self.axes)  # JAX's cotangents are conjugated
            skew = pmax(jnp.abs(c - hermitian_part(c, self.axes)).max(), self.axes)
            is_open = skew > jnp.finfo(x.dtype).eps ** 0.5 * largest
        return jnp.where(is_open, jnp.nan, x)

    def transpose(self, n: jax.Array, moving: Any, x: jax.Array) -> jax.Array:
        return linear_map(_AsSubspace(self.axes, not self.is_backwards), n, moving, x)
