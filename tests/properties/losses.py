"""Smooth functions of the routines' results, and which of their derivatives must be right.

Every derivative must be right at a generic point. Elsewhere those that a loss names must be, and
the others may be NaN. None may be finite and wrong.
"""

import dataclasses
import functools
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
import scipy.linalg

import jaxmg
from jaxmg import linalg
from jaxmg.scipy import linalg as scipy_linalg
from properties import points
from properties.errors import adjoint
from properties.points import LOW, SIZE
from properties.solvers import SOLVERS

NONE, REVERSE, FIRST = (), ("reverse",), ("forward", "reverse")
ALL = (*FIRST, "second")


@dataclasses.dataclass(frozen=True)
class Routine:
    points: Callable
    ours: Callable  # of the arguments that place it, and two arrays
    lapack: Callable  # of the two arrays


@dataclasses.dataclass(frozen=True)
class Loss:
    routine: Routine
    of_results: Callable  # an array, from the routine's results in NumPy or in JAX
    at_repeated: tuple[str, ...]  # the derivatives that must be right, at nearly repeated too
    at_zero: tuple[str, ...] | None  # None if it is not smooth there
    needs_groups: bool = False  # whether it is smooth only while they stay apart

    def required(self):
        """By the kind of point at which it is smooth, the derivatives that must be right."""
        kinds = {"generic": ALL, "repeated": self.at_repeated, "nearly repeated": self.at_repeated}
        if not self.needs_groups:
            kinds["all equal"] = self.at_repeated
        if self.at_zero is not None:
            kinds |= {"one zero": self.at_zero, "several zero": self.at_zero}
            kinds |= {} if self.needs_groups else {"all zero": self.at_zero}
        return kinds


def _exp(x):
    return x.__array_namespace__().exp(x)


def _itself(*results):
    flat = [result.reshape(-1) for result in results]
    return flat[0].__array_namespace__().concat(flat)


def _of_a(points, ours, lapack, **options):
    return Routine(points, lambda how, a, b: ours(a, **how, **options), lambda a, b: lapack(a))


def _of_both(points, ours, lapack, **options):
    return Routine(points, lambda how, a, b: ours(a, b, **how, **options), lapack)


def _mirror(function):
    """It takes no argument that places it but the mesh."""

    def call(*arrays, mesh, T_A, in_specs, backend, grid, **options):
        return function(*arrays, mesh=mesh, **options)

    return call


# Eigenproblems


def _lowest(w, v):
    return w[:LOW], v[:, :LOW]


def _trace_of_exp(w, v=None):
    return _exp(w).sum()


def _top_vector(w, v):
    return v[:, -1:] @ adjoint(v[:, -1:])


def _projector(w, v):
    return v[:, :LOW] @ adjoint(v[:, :LOW])


def _exponential(w, v):
    return v * _exp(w - 1) @ adjoint(v)


def _density(w, v):
    return v / (1 + _exp(4 * (w - 1))) @ adjoint(v)


def _whole_projector(w, v):
    return v @ adjoint(v)


_SYEVD = _of_a(points.hermitian, jaxmg.syevd, np.linalg.eigh)
_EIGH = _of_a(points.hermitian, _mirror(linalg.eigh), np.linalg.eigh)
_EIGVALSH = _of_a(points.hermitian, _mirror(linalg.eigvalsh), np.linalg.eigvalsh)
_SUBSET = _of_a(
    points.hermitian, jaxmg.syevd, lambda a: _lowest(*np.linalg.eigh(a)), subset_by_index=(0, LOW)
)
_SYGVD = _of_both(points.pencil, jaxmg.sygvd, scipy.linalg.eigh)
# All but the low group, with a slot to spare.
_INTERVAL = _of_both(
    points.pencil,
    jaxmg.sygvd,
    lambda a, b: scipy.linalg.eigh(a, b, subset_by_index=(LOW, SIZE - 1)),
    subset_by_value=(1, np.inf),
    max_count=SIZE - LOW + 1,
)
_WITH_CUTOFF = _of_both(points.pencil, jaxmg.sygvd, scipy.linalg.eigh, cutoff=1e-3)


# Matrix functions


def _softmax(w):
    return _exp(2 * w) / _exp(2 * w).sum()


def _fermi(w):
    """Occupations of three electrons, with a chemical potential from Newton's method."""
    potential = w.mean()
    for _ in range(3):
        occupations = 1 / (1 + _exp(2 * (w - potential)))
        potential += (3 - occupations.sum()) / (2 * (occupations * (1 - occupations)).sum())
    return 1 / (1 + _exp(2 * (w - potential)))


def _function_in_lapack(a, f, overlap=None):
    w, v = scipy.linalg.eigh(a, overlap)
    return v * f(w) @ adjoint(v)


def _funm(f):
    return _of_a(points.hermitian, jaxmg.funm, lambda a: _function_in_lapack(a, f), f=f)


_DENSITY = Routine(
    points.pencil,
    lambda how, a, s: jaxmg.funm(a, _fermi, **how, overlap=s),
    lambda a, s: _function_in_lapack(a, _fermi, s),
)
_EVOLUTION = Routine(
    points.hermitian,
    lambda how, a, b: jaxmg.funm_multiply(a, lambda w: jnp.exp(-1j * w), b, **how),
    lambda a, b: _function_in_lapack(a, lambda w: np.exp(-1j * w)) @ b,
)


# The SVD and what is built on it


def _thin_svd(a):
    return np.linalg.svd(a, full_matrices=False)


def _least_squares(a, b):
    return np.linalg.lstsq(a, b)[0]


def _rebuilt(u, s, vh):
    return u * s @ vh


def _truncated(u, s, vh):
    return u[:, :-LOW] * s[:-LOW] @ vh[:-LOW]


def _left_projector(u, s, vh):
    return u[:, :-LOW] @ adjoint(u[:, :-LOW])


def _top_triple(u, s, vh):
    return u[:, :1] * s[:1] @ vh[:1]


def _sum_of_squares(s):
    return (s**2).sum()


def _truncated_solution(a, b):
    u, s, vh = _thin_svd(a)
    return adjoint(vh[:-LOW]) / s[:-LOW] @ (adjoint(u[:, :-LOW]) @ b)


def _truncated_polar(a):
    u, _, vh = _thin_svd(a)
    factor = u[:, :-LOW] @ vh[:-LOW]
    return factor, adjoint(factor) @ a


_GESVD = _of_a(points.rectangle, jaxmg.gesvd, _thin_svd)
_SVD = _of_a(points.rectangle, _mirror(linalg.svd), _thin_svd, full_matrices=False)
_SVDVALS = _of_a(points.rectangle, _mirror(linalg.svdvals), np.linalg.svdvals)
_POLAR = _of_a(points.tall, jaxmg.polar, scipy.linalg.polar)
_PINV = _of_a(points.rectangle, _mirror(linalg.pinv), np.linalg.pinv)
_LSTSQ = _of_both(points.rectangle, _mirror(linalg.lstsq), _least_squares)
# The threshold lies between the low group and the middle one.
_TRUNCATED_GELS = _of_both(points.rectangle, jaxmg.gels, _truncated_solution, rcond=0.43)
_TRUNCATED_POLAR = _of_a(points.rectangle, jaxmg.polar, _truncated_polar, rcond=0.43)
_DET = _of_a(points.square, _mirror(linalg.det), np.linalg.det)

SPECTRAL = {
    "syevd_values": Loss(_SYEVD, _trace_of_exp, FIRST, FIRST),
    "syevd_isolated_vector": Loss(_SYEVD, _top_vector, FIRST, FIRST, needs_groups=True),
    "syevd_projector": Loss(_SYEVD, _projector, REVERSE, REVERSE, needs_groups=True),
    "syevd_subset_projector": Loss(_SUBSET, _projector, REVERSE, REVERSE, needs_groups=True),
    "eigh_exponential": Loss(_EIGH, _exponential, NONE, NONE),
    "eigvalsh": Loss(_EIGVALSH, _trace_of_exp, FIRST, FIRST),
    "sygvd_values": Loss(_SYGVD, _trace_of_exp, FIRST, FIRST),
    "sygvd_projector": Loss(_SYGVD, _projector, REVERSE, REVERSE, needs_groups=True),
    "sygvd_interval": Loss(_INTERVAL, _whole_projector, REVERSE, REVERSE, needs_groups=True),
    "sygvd_density": Loss(_SYGVD, _density, NONE, NONE),
    "sygvd_cutoff_density": Loss(_WITH_CUTOFF, _density, NONE, NONE),
    "funm_softmax": Loss(_funm(_softmax), _itself, FIRST, FIRST),
    "funm_fermi": Loss(_funm(_fermi), _itself, FIRST, FIRST),
    "funm_overlap": Loss(_DENSITY, _itself, FIRST, FIRST),
    "funm_multiply": Loss(_EVOLUTION, _itself, FIRST, FIRST),
    "svdvals": Loss(_SVDVALS, _sum_of_squares, FIRST, FIRST),
    "gesvd_isolated_vectors": Loss(_GESVD, _top_triple, FIRST, FIRST, needs_groups=True),
    "gesvd_projector": Loss(_GESVD, _left_projector, REVERSE, REVERSE, needs_groups=True),
    "gesvd_truncation": Loss(_GESVD, _truncated, NONE, NONE, needs_groups=True),
    "svd_product": Loss(_SVD, _rebuilt, NONE, NONE),
    "polar": Loss(_POLAR, _itself, FIRST, None),
    "pinv": Loss(_PINV, _itself, ALL, None),
    "lstsq": Loss(_LSTSQ, lambda x, *others: x, FIRST, None),
    "gels_truncated": Loss(_TRUNCATED_GELS, _itself, FIRST, FIRST, needs_groups=True),
    "polar_truncated": Loss(_TRUNCATED_POLAR, _itself, FIRST, FIRST, needs_groups=True),
    "det": Loss(_DET, _itself, ALL, FIRST),
}


# A few pairs, by iteration


def _highest(w, v):
    return w[-LOW:], v[:, -LOW:]


def _largest_triplets(a):
    u, s, vh = _thin_svd(a)
    return u[:, : SIZE - LOW], s[: SIZE - LOW], vh[: SIZE - LOW]


def _with_full_s(a):
    u, s, vh = _largest_triplets(a)
    return u, np.diag(s), vh


def _svds(lapack, **options):
    return _of_a(
        points.large_rectangle, jaxmg.svds, lapack, k=SIZE - LOW, fallback=False, **options
    )


_EIGSH = _of_a(
    points.large_hermitian,
    jaxmg.eigsh,
    lambda a: _lowest(*np.linalg.eigh(a)),
    k=LOW,
    fallback=False,
)
_EIGSH_OF_HIGHEST = Routine(
    points.large_hermitian,
    lambda how, a, b: jaxmg.eigsh(-a, LOW, **how, which="LA", fallback=False),
    lambda a, b: _highest(*np.linalg.eigh(-a)),
)
_EIGSH_OF_PENCIL = Routine(
    points.large_pencil,
    lambda how, a, b: jaxmg.eigsh(a, LOW, **how, b=b, fallback=False),
    lambda a, b: _lowest(*scipy.linalg.eigh(a, b)),
)
_SVDS, _FULL_SVDS = _svds(_largest_triplets), _svds(_with_full_s, diagonal=False)

_at_a_gap = functools.partial(Loss, needs_groups=True)
PARTIAL = {
    "eigsh_values": _at_a_gap(_EIGSH, _trace_of_exp, FIRST, FIRST),
    "eigsh_exponential": _at_a_gap(_EIGSH, _exponential, NONE, NONE),
    "eigsh_highest": _at_a_gap(_EIGSH_OF_HIGHEST, _whole_projector, REVERSE, REVERSE),
    "eigsh_pencil_values": _at_a_gap(_EIGSH_OF_PENCIL, _trace_of_exp, FIRST, FIRST),
    "eigsh_pencil": _at_a_gap(_EIGSH_OF_PENCIL, _whole_projector, REVERSE, REVERSE),
    "eigsh_density": _at_a_gap(_EIGSH_OF_PENCIL, _density, NONE, NONE),
    "svds_isolated_vectors": _at_a_gap(_SVDS, _top_triple, FIRST, FIRST),
    "svds_truncation": _at_a_gap(_SVDS, _rebuilt, NONE, ALL),
    "svds_full_truncation": _at_a_gap(_FULL_SVDS, lambda u, s, vh: u @ s @ vh, ALL, ALL),
}


# Factorisations, solves and products, to which repeated values mean nothing


def _potrf(how, a, b):
    factor = jaxmg.potrf(a, **how)
    return factor.lower(), factor.solve_triangular(b), factor.multiply(b)


def _potrf_in_lapack(a, b):
    lower = np.linalg.cholesky(a)
    return lower, np.linalg.solve(lower, b), lower @ b


def _potrs_in_lapack(a, b):
    return np.linalg.solve(a, b), np.linalg.slogdet(a).logabsdet


def _getrf(how, a, b):
    factor = jaxmg.getrf(a, **how)
    return factor.inverse(), *factor.slogdet()


def _geqrf(how, a, b):
    factor = jaxmg.geqrf(a, **how)
    return factor.q(), factor.r()


def _free_of_signs(q, r):
    return _itself(q * r.diagonal().real, r.diagonal().real[:, None] * r)


def _shifted(a):
    return a + 3 * np.eye(SIZE, dtype=a.dtype)


def _tridiagonal(how, a, b):
    return jaxmg.tridiagonal_solve(a[0], 4 + a[1], a[2], b, how["mesh"])


def _tridiagonal_in_lapack(a, b):
    return np.linalg.solve(np.diag(a[0, 1:], -1) + np.diag(4 + a[1]) + np.diag(a[2, :-1], 1), b)


_POTRS = _of_both(points.hermitian, jaxmg.potrs, _potrs_in_lapack, return_logdet=True)
_GETRF = Routine(points.square, _getrf, lambda a, b: (np.linalg.inv(a), *np.linalg.slogdet(a)))
_TRSM = Routine(
    points.square,
    lambda how, a, b: jaxmg.trsm(_shifted(a), b, **how, trans="C"),
    lambda a, b: scipy.linalg.solve_triangular(_shifted(a), b, "C", lower=True),
)
_MATMUL = _of_both(points.rectangle, jaxmg.matmul, lambda a, b: adjoint(a) @ b, trans_a="C")
_R = _of_a(points.tall, _mirror(scipy_linalg.qr), lambda a: np.linalg.qr(a, "r"), mode="r")
_RECURRENCE = Routine(
    points.square,
    lambda how, a, b: jaxmg.linear_recurrence(a[:, :1], b, mesh=how["mesh"]),
    lambda a, b: np.linalg.solve(np.eye(SIZE) - np.diag(a[1:, 0], -1), b),
)

OTHERS = {
    "potrs": Loss(_POTRS, _itself, ALL, None),
    "potri": Loss(_of_a(points.hermitian, jaxmg.potri, np.linalg.inv), _itself, ALL, None),
    "potrf": Loss(Routine(points.hermitian, _potrf, _potrf_in_lapack), _itself, ALL, None),
    **{
        name: Loss(_of_both(row.points, getattr(jaxmg, name), np.linalg.solve), _itself, ALL, None)
        for name, row in SOLVERS.items()
    },
    "getrf": Loss(_GETRF, _itself, ALL, None),
    "trsm": Loss(_TRSM, _itself, ALL, ALL),
    "matmul": Loss(_MATMUL, _itself, ALL, ALL),
    "geqrf": Loss(
        Routine(points.tall, _geqrf, lambda a, b: np.linalg.qr(a)), _free_of_signs, ALL, None
    ),
    "qr_gram_matrix": Loss(_R, lambda r: adjoint(r) @ r, ALL, NONE),
    "gels": Loss(_of_both(points.rectangle, jaxmg.gels, _least_squares), _itself, ALL, None),
    "tridiagonal_solve": Loss(
        Routine(points.square, _tridiagonal, _tridiagonal_in_lapack), _itself, ALL, ALL
    ),
    "linear_recurrence": Loss(_RECURRENCE, _itself, ALL, ALL),
}


# Matrices that are not Hermitian


def _top_pair(w, u, v):
    top = w.real.argmax()
    return _itself(w[top], *(x[:, top, None] * x[:, top].conj() for x in (u, v)))


def _exponential_from_pairs(w, u, v):
    overlaps = (u.conj() * v).sum(0)
    return v * _exp(w - 1) / (overlaps + (overlaps == 0)) @ adjoint(u)


def _square(t, z):
    return z @ t @ t @ adjoint(z)


def _invariants(t, z):
    """Neither depends on the order of the eigenvalues, or on the phases of the vectors."""
    return _itself(_square(t, z), (t.diagonal() ** 3).sum())


def _free_of_phases(h, q):
    return _itself(abs(h) ** 2, q[:, 3, None] * q[:, 3].conj())


def _sylvester(solve):
    return lambda a, b, **how: solve(a, _shifted(a.T)[:2, :2], b, **how)


def _eig_in_lapack(a):
    return scipy.linalg.eig(a, left=True)


_GEEV = _of_a(points.not_normal, jaxmg.geev, _eig_in_lapack, left=True)
_SCHUR = _of_a(
    points.not_normal, jaxmg.schur, lambda a: scipy.linalg.schur(a, "complex"), output="complex"
)
_REAL_SCHUR = _of_a(points.not_normal, jaxmg.schur, scipy.linalg.schur)
_HESSENBERG = _of_a(points.dense, jaxmg.hessenberg, lambda a: scipy.linalg.hessenberg(a, True))
_SYLVESTER = _of_both(
    points.not_normal, _sylvester(jaxmg.solve_sylvester), _sylvester(scipy.linalg.solve_sylvester)
)
_SQRTM = _of_a(points.not_normal, _mirror(scipy_linalg.sqrtm), lambda a: scipy.linalg.sqrtm(a) + 0j)
_FUNM = _of_a(points.not_normal, _mirror(scipy_linalg.funm), scipy.linalg.expm, func=jnp.exp)

GENERAL = {
    "geev_isolated_pair": Loss(_GEEV, _top_pair, FIRST, FIRST, needs_groups=True),
    "geev_exponential": Loss(_GEEV, _exponential_from_pairs, NONE, NONE),
    "schur_complex": Loss(_SCHUR, _invariants, NONE, NONE),
    "schur": Loss(_REAL_SCHUR, _square, NONE, NONE),
    "hessenberg": Loss(_HESSENBERG, _free_of_phases, ALL, ALL),
    "expm": Loss(_of_a(points.not_normal, jaxmg.expm, scipy.linalg.expm), _itself, ALL, ALL),
    "solve_sylvester": Loss(_SYLVESTER, _itself, ALL, ALL),
    "sqrtm": Loss(_SQRTM, _itself, ALL, None),
    "general_funm": Loss(_FUNM, _itself, NONE, NONE),
}
