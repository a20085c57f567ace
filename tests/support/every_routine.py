"""Every routine as a smooth function of a positive definite ``a``, vectors ``b`` and options."""

import jax.numpy as jnp

import jaxmg
from support.twins import SPECTRAL_TWINS, TWINS

_ITERATING_ORDER, _WITH_FALLBACK = 36, 132


def _svd(a, b, **options):
    u, s, vh = jaxmg.gesvd(a[:, :-2], **options)
    return s, u[:, :2] @ vh[:2]


def _enlarged(a):
    """If need be, so that the iterations run. Its largest values are those of ``a``."""
    return jnp.pad(a, (0, max(_ITERATING_ORDER - len(a), 0)))


def _eigsh(a, b, **options):
    w, v = jaxmg.eigsh(_enlarged(a), 2, which="LA", fallback=len(a) >= _WITH_FALLBACK, **options)
    return w, v**2


def _svds(a, b, **options):
    u, s, vh = jaxmg.svds(_enlarged(a)[:, :-2], 2, fallback=len(a) >= _WITH_FALLBACK, **options)
    return u**2, s, vh**2


def _qr(a, b, **options):
    factor = jaxmg.geqrf(a[:, :-2], **options)
    return factor.q() ** 2, factor.r() ** 2


def _tridiagonal(a, b, mesh=None, **_):
    return jaxmg.tridiagonal_solve(b[:, 0], 9 + b[:, 0] ** 2, b[:, 1], b, mesh=mesh)


def _recurrence(a, b, mesh=None, **_):
    return jaxmg.linear_recurrence(jnp.sin(b), b, mesh=mesh)


ROUTINES = {name: ours for name, (ours, _) in (TWINS | SPECTRAL_TWINS).items()} | {
    "mixed": lambda a, b, **options: jaxmg.gesv(a, b, factor_dtype="float32", **options),
    "matmul": jaxmg.matmul,
    "trsm": lambda a, b, **options: jaxmg.trsm(a, b, lower=True, **options),
    "geqrf": _qr,
    "gels": lambda a, b, **options: jaxmg.gels(a[:, :-2], b, **options),
    "gesvd": _svd,
    "eigsh": _eigsh,
    "svds": _svds,
    "polar": lambda a, b, **options: jaxmg.polar(a[:, :-2], **options),
    "hessenberg": lambda a, b, **options: jaxmg.hessenberg(a, **options),
    "geev": lambda a, b, **options: jaxmg.geev(a, left=True, **options),
    "expm": lambda a, b, **options: jaxmg.expm(a, **options),
    "solve_sylvester": lambda a, b, **options: jaxmg.solve_sylvester(a, a, a, **options),
    "tridiagonal_solve": _tridiagonal,
    "linear_recurrence": _recurrence,
}
