"""The routines of `jaxmg`, each with the problem that it solves and a call that names its results.

A call takes the problem, the arguments that place the routine, and the arrays.
"""

import dataclasses
from collections.abc import Callable

import jax.numpy as jnp

import jaxmg
from properties import eigenproblems as eigen
from properties import general, partial, rectangles, systems
from properties.solvers import SOLVERS

WITH_CUSOLVERMG = ("xla",) * 5 + ("cusolvermg", "local")
WITHOUT_CUSOLVERMG = ("xla",) * 6 + ("local",)
NO_CHOICE = ("auto",)


@dataclasses.dataclass(frozen=True)
class Call:
    problem: type
    function: Callable
    backends: tuple[str, ...]  # to draw from
    fixed_options: dict  # of the problem
    takes_batches: bool = True
    takes_columns: bool = True  # or else one vector, on Auto axes, as lineax does


ROUTINES = {}


def routine(problem, backends, **fixed_options):
    def register(function):
        ROUTINES[function.__name__] = Call(problem, function, backends, fixed_options)
        return function

    return register


def named(names, results):
    results = results if isinstance(results, tuple) else (results,)
    return dict(zip(names.split(), results, strict=True))


def _pairs(problem, results):
    return named("w v status" if problem.options["return_eigenvectors"] else "w status", results)


@routine(eigen.Eigenpairs, WITH_CUSOLVERMG)
def syevd(problem, how, a):
    return _pairs(problem, jaxmg.syevd(a, **how, **problem.options, return_status=True))


@routine(eigen.PositiveEigenpairs, WITH_CUSOLVERMG)
def syevd_by_value(problem, how, a):
    subset = {"subset_by_value": (0, jnp.inf), "max_count": problem.size}
    w, v, status = jaxmg.syevd(a, **how, **subset, return_status=True)
    return {"w": jnp.where(w == jnp.inf, 0, w), "v": v, "status": status}


@routine(eigen.GeneralisedEigenpairs, WITH_CUSOLVERMG)
def sygvd(problem, how, a, b):
    return _pairs(problem, jaxmg.sygvd(a, b, **how, **problem.options, return_status=True))


@routine(eigen.EigenpairsWithCutoff, WITH_CUSOLVERMG)
def sygvd_with_cutoff(problem, how, a, b):
    w, v, status = jaxmg.sygvd(a, b, **how, cutoff=problem.cutoff, return_status=True)
    return {"w": jnp.where(w == jnp.inf, 0, w), "v": v, "status": status}


@routine(partial.FewEigenpairs, WITH_CUSOLVERMG)
def eigsh(problem, how, a):
    return named("w v status", jaxmg.eigsh(a, **how, **problem.options, return_status=True))


@routine(partial.FewGeneralisedEigenpairs, WITH_CUSOLVERMG)
def eigsh_with_b(problem, how, a, b):
    return named("w v status", jaxmg.eigsh(a, **how, b=b, **problem.options, return_status=True))


@routine(eigen.MatrixFunction, WITH_CUSOLVERMG)
def funm(problem, how, a, b):
    return named("f status", jaxmg.funm(a, jnp.abs, **how, return_status=True))


@routine(eigen.MatrixFunction, WITH_CUSOLVERMG)
def funm_multiply(problem, how, a, b):
    return named("fb status", jaxmg.funm_multiply(a, jnp.abs, b, **how, return_status=True))


@routine(eigen.Density, WITH_CUSOLVERMG)
def funm_with_overlap(problem, how, a, s):
    return named("p status", jaxmg.funm(a, jnp.abs, **how, overlap=s, return_status=True))


@routine(systems.PositiveDefiniteSystem, WITH_CUSOLVERMG)
def potrs(problem, how, a, b):
    found = jaxmg.potrs(a, b, **how, return_logdet=True, return_status=True)
    return named("x logdet status", found)


@routine(systems.PositiveDefiniteSystem, WITH_CUSOLVERMG)
def potri(problem, how, a, b):
    return named("inverse status", jaxmg.potri(a, **how, return_status=True))


@routine(systems.PositiveDefiniteSystem, WITH_CUSOLVERMG)
def potrf(problem, how, a, b):
    factor, adjoint = jaxmg.potrf(a, **how), problem.options["adjoint"]
    lower = factor.lower()
    return {
        "status": factor.status,
        "lower": lower,
        "x": factor.solve(b),
        "half_solution": factor.solve_triangular(b, adjoint),
        "product": factor.multiply(b, adjoint),
        "inverse": factor.inverse(),
        "rcond": factor.rcond(),
        "logdet": jaxmg.CholeskyFactor.from_lower(lower, **how).logdet(),
    }


def _solved_by(function):
    return lambda problem, how, a, b: named("x status", function(a, b, **how, return_status=True))


for name, row in SOLVERS.items():
    solve = _solved_by(getattr(jaxmg, name))
    ROUTINES[name] = Call(row.problem, solve, WITH_CUSOLVERMG, row.fixed_options)


@routine(systems.GeneralSystem, WITH_CUSOLVERMG)
def getrf(problem, how, a, b):
    factor = jaxmg.getrf(a, **how)
    lu, pivots, swaps = factor.packed(with_columns=True)
    restored = jaxmg.LUFactor.from_packed(lu, pivots, **how, columns=swaps)
    return {
        "status": factor.status,
        "x": factor.solve(b, problem.options["trans"]),
        "inverse": factor.inverse(),
        "rcond": factor.rcond(),
        **named("lu pivots column_swaps", (lu, pivots, swaps)),
        **named("sign logdet", restored.slogdet()),
    }


@routine(systems.TriangularSystem, WITHOUT_CUSOLVERMG)
def trsm(problem, how, t, b):
    return named("x status", jaxmg.trsm(t, b, **how, **problem.options, return_status=True))


@routine(rectangles.Product, WITHOUT_CUSOLVERMG)
def matmul(problem, how, a, b):
    return named("c status", jaxmg.matmul(a, b, **how, **problem.options, return_status=True))


@routine(rectangles.QR, WITHOUT_CUSOLVERMG)
def geqrf(problem, how, a, b):
    factor = jaxmg.geqrf(a, **how)
    qhb = factor.apply(b, adjoint=True)
    results = factor.q(), factor.r(), qhb, factor.apply(qhb), factor.status
    return named("q r qhb qqhb status", results)


@routine(rectangles.LeastSquares, WITHOUT_CUSOLVERMG)
def geqrf_and_solve(problem, how, a, b):
    """Like LAPACK, it factors the transpose of a wide matrix."""
    tall, trans = (a.mT, "T") if a.shape[-2] < a.shape[-1] else (a, "N")
    return named("x status", jaxmg.geqrf(tall, **how).solve(b, trans, return_status=True))


@routine(rectangles.LeastSquares, WITHOUT_CUSOLVERMG)
def gels(problem, how, a, b):
    return named("x status", jaxmg.gels(a, b, **how, return_status=True))


@routine(rectangles.TruncatedLeastSquares, WITHOUT_CUSOLVERMG)
def gels_with_rcond(problem, how, a, b):
    return named("x status", jaxmg.gels(a, b, **how, rcond=problem.rcond, return_status=True))


@routine(rectangles.SVD, WITHOUT_CUSOLVERMG)
def gesvd(problem, how, a):
    found = jaxmg.gesvd(a, **how, **problem.options, return_status=True)
    return named("u s vh status" if problem.options["compute_uv"] else "s status", found)


@routine(partial.FewTriplets, WITHOUT_CUSOLVERMG)
def svds(problem, how, a):
    return named("u s vh status", jaxmg.svds(a, **how, **problem.options, return_status=True))


@routine(rectangles.Polar, WITHOUT_CUSOLVERMG)
def polar(problem, how, a):
    return named("u h status", jaxmg.polar(a, **how, return_status=True))


@routine(general.Hessenberg, WITHOUT_CUSOLVERMG)
def hessenberg(problem, how, a):
    return named("h q status", jaxmg.hessenberg(a, **how, return_status=True))


@routine(general.Schur, WITHOUT_CUSOLVERMG)
def schur(problem, how, a):
    return named("t z status", jaxmg.schur(a, **how, **problem.options, return_status=True))


@routine(general.GeneralEigenpairs, WITHOUT_CUSOLVERMG)
def geev(problem, how, a):
    vectors = "u " * problem.options["left"] + "v " * problem.options["return_eigenvectors"]
    return named(f"w {vectors}status", jaxmg.geev(a, **how, **problem.options, return_status=True))


@routine(general.Exponential, WITH_CUSOLVERMG)
def expm(problem, how, a):
    return named("x status", jaxmg.expm(a, **how, return_status=True))


@routine(general.Sylvester, WITHOUT_CUSOLVERMG)
def solve_sylvester(problem, how, a, b, c):
    return named("x status", jaxmg.solve_sylvester(a, b, c, **how, return_status=True))


@routine(systems.TridiagonalSystem, NO_CHOICE)
def tridiagonal_solve(problem, how, d, dl, du, b):
    return named("x status", jaxmg.tridiagonal_solve(dl, d, du, b, **how, return_status=True))


@routine(systems.Recurrence, NO_CHOICE)
def linear_recurrence(problem, how, b, a, x0):
    """Its batch axes come last."""
    a, b = jnp.moveaxis(a, -1, 0), jnp.moveaxis(b, -1, 0)
    return {"x": jnp.moveaxis(jaxmg.linear_recurrence(a, b, x0, **how, **problem.options), 0, -1)}
