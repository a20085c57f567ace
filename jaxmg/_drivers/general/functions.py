"""The square root of a general matrix, and any function of one that is not defective."""

import functools
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxmg._algorithms.general.interleaved import interleaved
from jaxmg._algorithms.general.sylvester import square_root
from jaxmg._blas.gemv import gemv
from jaxmg._checks import general
from jaxmg._checks.fingerprint import fingerprint
from jaxmg._checks.screen import Screened
from jaxmg._core.numerics import typical_rounding
from jaxmg._core.probes import probed_norm
from jaxmg._core.status import Status, first_failure, flag, nan_unless_ok, spoilt_unless_ok
from jaxmg._core.varying import vary, varying_axes
from jaxmg._drivers import lu
from jaxmg._drivers.driver import Changes, Screen, as_opaque, driver
from jaxmg._drivers.general import sylvester
from jaxmg._drivers.general.forms import normalised_schur
from jaxmg._drivers.general.panels import panel_width
from jaxmg._drivers.general.simple import Separation, Spectrum, typical_norm
from jaxmg._drivers.general.sylvester import Forms
from jaxmg._drivers.solve import as_vectors, solve
from jaxmg._kernels.schur.pairs import complex_type
from jaxmg._matrix import DistMatrix
from jaxmg._planning import Plan

# A result is refused if its error may exceed this power of eps: 1e-6, or 3e-3 in 32-bit types.
_DIGITS_KEPT = 3 / 8
_ERRORS_TO_ZERO = 16  # a number is zero if it is no more than this many of its own errors


class Root(NamedTuple):
    x: DistMatrix
    status: Array
    forms: Forms | None = None  # of X, twice


def _check_root(plan: Plan, a: Screened, root: Root) -> Array:
    """Beside a small residual for the norm of X, it must have one for that of A.

    A nilpotent block has no root, and gets a huge one that only passes the first test.
    """
    assert root.forms is not None
    x, of_a = root.x.ldexp(root.forms.power), a.fingerprint
    squared = gemv(x, gemv(x, general.probes_like(x))) * (1 + (a.power & 1))
    error, of_x = probed_norm(squared - of_a.times_probes), fingerprint(x)
    backward = general.tolerance(x.rows.size, x.dtype) * (of_x.norm / of_x.scale) ** 2
    limit = jnp.minimum(backward, jnp.finfo(x.dtype).eps ** _DIGITS_KEPT * of_a.norm)
    return flag(~(error <= limit + general.flushed(of_a)), Status.VERIFICATION_FAILED)


def _d_sqrtm(plan: Plan, root: Root, a: DistMatrix, da: DistMatrix) -> Changes:
    """X dX + dX X = dA. At a zero eigenvalue there is no derivative."""
    if root.forms is None:
        return {"x": da.astype(root.x.dtype)}

    def exists(forms: Forms) -> Array:
        eps = jnp.finfo(forms.s.dtype).eps
        roots, sizes, _ = Spectrum.of(forms.s, forms.u)
        conditions = Separation.by_vectors(forms.s, forms.u, panel_width(plan)).conditions
        # A defective eigenvalue has no condition number, and moves by about the root of eps.
        errors = _ERRORS_TO_ZERO * eps * jnp.fmin(conditions, eps**-0.5)
        return (jnp.abs(roots) > jnp.sqrt(errors) * sizes).all() & ~forms.is_singular()

    dx = sylvester.solve(plan, root.x, root.x, da.astype(root.x.dtype), root.forms)
    is_singular = ~as_opaque(plan, exists)(lax.stop_gradient(root.forms))
    return {"x": dx * nan_unless_ok(is_singular, jnp.ones((), dx.dtype))}


@driver(screen=[Screen()], check=_check_root, results=["x"], tangent=_d_sqrtm)
def sqrtm(plan: Plan, a: Screened) -> Root:
    """The principal root, in a complex type."""
    dtype = complex_type(a.matrix.local)
    if plan.is_empty:
        return Root(a.matrix.astype(dtype), jnp.int32(0))
    t, z, status = normalised_schur(plan, a.matrix, is_complex=True)
    with plan.operators.kernels(dtype):
        t = interleaved(t).ldexp(-(a.power & 1))
        noise = _ERRORS_TO_ZERO * typical_rounding(t.rows.size, dtype) * typical_norm(t)
        u = square_root(t, panel_width(plan), noise)
        x = z @ u @ z.H
    return Root(x.ldexp(-(a.power >> 1)), status, Forms(u, z, u, z, a.power >> 1))


class Function(NamedTuple):
    x: DistMatrix
    error: Array  # an estimate, relative to the norm


def from_eigenvectors(plan: Plan, v: DistMatrix, values: Array) -> Function:
    """F = V diag(values) V^-1 for unit vectors, or NaN if they are too nearly dependent for that.

    Rounding in the values grows by the norm of V^-1. That is harmless only if F grows alike, as it
    does for a graded matrix.
    """
    eps = jnp.finfo(v.dtype).eps
    if plan.is_empty:
        return Function(v, jnp.asarray(eps))
    factor = lu.getrf(plan, v.T, verify=False)
    f, status, *_ = solve(plan, factor, (v * values).T, lu.A)
    factor, of_f = lax.stop_gradient(factor), fingerprint(lax.stop_gradient(f))
    p = vary(general.probes_like(v), varying_axes(v))
    probed = solve(plan, factor, as_vectors(plan, p), lu.A).x.local
    growth = of_f.norm / of_f.scale / jnp.abs(lax.stop_gradient(values)).max()
    error = eps * probed_norm(probed) / jnp.fmax(growth, v.rows.size**0.5)
    status = first_failure(status, flag(~(error <= eps**_DIGITS_KEPT), Status.VERIFICATION_FAILED))
    error = jnp.where(status == 0, jnp.maximum(error, eps), 1)
    return Function(f.T.map(functools.partial(spoilt_unless_ok, status)), error)
