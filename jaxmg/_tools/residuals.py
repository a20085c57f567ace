"""For each routine, a call on a positive definite matrix and a check of its result on one vector.

Each function takes the matrix, the vector and the keyword arguments of the routine. It gives a
vector that was computed with the routine, what that should be, and the status.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxmg._api.cholesky import potrf, potri
from jaxmg._api.eigh import syevd
from jaxmg._api.funm import funm, funm_multiply
from jaxmg._api.general import expm, geev, hessenberg, schur, solve_sylvester
from jaxmg._api.generalised import sygvd
from jaxmg._api.lu import getrf
from jaxmg._api.matmul import matmul
from jaxmg._api.partial import eigsh, svds
from jaxmg._api.qr import geqrf
from jaxmg._api.records import ROUTINES, SOLVERS
from jaxmg._api.recurrence import linear_recurrence
from jaxmg._api.svd import gesvd, polar
from jaxmg._api.tridiagonal import tridiagonal_solve
from jaxmg._api.trsm import trsm
from jaxmg._core.numerics import matmul as times
from jaxmg._core.numerics import standard_promotion

Options = dict[str, Any]
Comparison = tuple[Array, Array, Array]

_FEW = 4  # pairs or triplets. Without the fallback, so few are found by iteration from N = 32 on.


@standard_promotion()
def residual(routine: str, place: Options, padded: Array) -> tuple[Array, Array]:
    """The relative error and the status, for the square matrix in the first rows of ``padded``."""
    a = padded[: padded.shape[1]]
    b = jnp.cos(jnp.arange(len(a)) * 2.0).astype(a.dtype)
    found, expected, status = RESIDUALS[routine](a, b, place | {"return_status": True})
    return jnp.linalg.norm(found - expected) / jnp.linalg.norm(expected), status


def _syevd(a: Array, b: Array, options: Options) -> Comparison:
    w, v, status = syevd(a, **options)
    return times(a, times(v, times(b, v.conj()) / w)), b, status


def _sygvd(a: Array, b: Array, options: Options) -> Comparison:
    """V V^H is the inverse of the second matrix."""
    _, v, status = sygvd(a * jnp.abs(a), a, **options)
    return times(a, times(v, times(b, v.conj()))), b, status


def _eigsh(a: Array, b: Array, options: Options) -> Comparison:
    weights = b[:_FEW]
    found: Any = eigsh(a, len(weights), fallback=False, **options)
    w, v, status = found
    return times(v, w * weights), times(a, times(v, weights)), status


def _funm(a: Array, b: Array, options: Options) -> Comparison:
    inverse, status = funm(a, jnp.reciprocal, **options)
    return times(a, times(inverse, b)), b, status


def _funm_multiply(a: Array, b: Array, options: Options) -> Comparison:
    x, status = funm_multiply(a, jnp.reciprocal, b, **options)
    return times(a, x), b, status


def _potri(a: Array, b: Array, options: Options) -> Comparison:
    inverse, status = potri(a, **options)
    return times(a, times(inverse, b)), b, status


def _by_solver(solver: Callable[..., tuple[Array, ...]]) -> Callable[..., Comparison]:
    def compare(a: Array, b: Array, options: Options) -> Comparison:
        x, status = solver(a, b, **options)
        return times(a, x), b, status

    return compare


def _by_factor(factorise: Callable[..., Any]) -> Callable[..., Comparison]:
    def compare(a: Array, b: Array, options: Options) -> Comparison:
        place = {name: value for name, value in options.items() if name != "return_status"}
        x, status = factorise(a, **place).solve(b, return_status=True)
        return times(a, x), b, status

    return compare


def _trsm(a: Array, b: Array, options: Options) -> Comparison:
    x, status = trsm(a, b, **options)
    return times(jnp.tril(a), x), b, status


def _matmul(a: Array, b: Array, options: Options) -> Comparison:
    square, status = matmul(a, a, **options)
    return times(square, b), times(a, times(a, b)), status


def _gesvd(a: Array, b: Array, options: Options) -> Comparison:
    u, s, vh, status = gesvd(a, **options)
    return times(a, times(times(b.conj(), u) / s, vh).conj()), b, status


def _svds(a: Array, b: Array, options: Options) -> Comparison:
    """A v = s u holds by construction, so this checks the other equation."""
    weights = b[:_FEW]
    found: Any = svds(a, len(weights), fallback=False, **options)
    u, s, vh, status = found
    return times(weights * s, vh), times(times(u.conj(), weights), a), status


def _polar(a: Array, b: Array, options: Options) -> Comparison:
    found: Any = polar(a, **options)
    u, h, status = found
    return times(u, times(h, b)), times(a, b), status


def _by_similarity(reduce: Callable[..., Any]) -> Callable[..., Comparison]:
    def compare(a: Array, b: Array, options: Options) -> Comparison:
        t, z, status = reduce(a * b, **options)
        return times(z, times(t, times(b, z.conj()))), times(a, b * b), status

    return compare


def _geev(a: Array, b: Array, options: Options) -> Comparison:
    w, v, status = geev(a * b, **options)
    return times(v, w * b), times(a, b * times(v, b)), status


def _expm(a: Array, b: Array, options: Options) -> Comparison:
    """The exponential of u b^T is I + (e - 1) u b^T, if b^T u = 1."""
    u = b.conj() / times(b, b.conj())
    exponential, status = expm(jnp.zeros_like(a) + u[:, None] * b, **options)
    return times(exponential, u), jnp.e * u, status


def _solve_sylvester(a: Array, b: Array, options: Options) -> Comparison:
    x, status = solve_sylvester(a, a, a * b, **options)
    return times(a, times(x, b)) + times(x, times(a, b)), times(a, b * b), status


def _tridiagonal_solve(a: Array, b: Array, options: Options) -> Comparison:
    x, status = tridiagonal_solve(b, 4 + b, -b, b, options["mesh"], return_status=True)
    padded = jnp.pad(x, 1)
    return b * padded[:-2] + (4 + b) * x - b * padded[2:], b, status


def _linear_recurrence(a: Array, b: Array, options: Options) -> Comparison:
    x = linear_recurrence(b, b, mesh=options["mesh"])
    return x - b * jnp.pad(x, (1, 0))[:-1], b, jnp.int32(0)


CHAINS = {"tridiagonal_solve": _tridiagonal_solve, "linear_recurrence": _linear_recurrence}
RESIDUALS: dict[str, Callable[..., Comparison]] = {
    "syevd": _syevd,
    "sygvd": _sygvd,
    "eigsh": _eigsh,
    "funm": _funm,
    "funm_multiply": _funm_multiply,
    "potrf": _by_factor(potrf),
    **{name: _by_solver(SOLVERS[name]) for name in ROUTINES if name in SOLVERS},
    "potri": _potri,
    "getrf": _by_factor(getrf),
    "trsm": _trsm,
    "matmul": _matmul,
    "geqrf": _by_factor(geqrf),
    "gesvd": _gesvd,
    "svds": _svds,
    "polar": _polar,
    "hessenberg": _by_similarity(hessenberg),
    "schur": _by_similarity(schur),
    "geev": _geev,
    "expm": _expm,
    "solve_sylvester": _solve_sylvester,
    **CHAINS,
}
