"""The mirrors of JAX's modules and the solvers for lineax, as `calls` has the routines."""

import dataclasses

from jaxmg import linalg
from jaxmg.scipy import linalg as scipy
from properties import general
from properties.calls import NO_CHOICE, Call, named
from properties.eigenproblems import Eigenpairs, GeneralisedEigenpairs
from properties.rectangles import (
    QR,
    SVD,
    Condition,
    LeastSquares,
    Polar,
    Product,
    Rank,
    TruncatedLeastSquares,
)
from properties.systems import (
    Determinant,
    GeneralSystem,
    PositiveDefiniteSystem,
    TriangularSystem,
    TridiagonalSystem,
)

_RCOND = TruncatedLeastSquares.rcond
_ALL = {"subset_by_index": None}


def _mirror(problem, names, function, **fixed_options):
    """``function`` takes the arrays and the mesh, and gives the results with these names."""

    def call(problem, how, *arrays):
        return named(names, function(*arrays, **how))

    return Call(problem, call, NO_CHOICE, fixed_options)


def _of_a(function, **options):
    return lambda a, b, mesh: function(a, **options, mesh=mesh)


def _with(function, **options):
    return lambda *arrays, mesh: function(*arrays, **options, mesh=mesh)


def _lstsq(a, b, mesh):
    x, _, rank, _ = linalg.lstsq(a, b, _RCOND, mesh=mesh)
    return x, rank


def _cho_solve(a, b, mesh):
    return scipy.cho_solve(scipy.cho_factor(a, mesh=mesh), b, mesh=mesh)


def _lu_solve(a, b, mesh):
    factors = scipy.lu_factor(a, mesh=mesh)
    return *factors, scipy.lu_solve(factors, b, 2, mesh=mesh)


def _complex_schur(a, mesh):
    return scipy.rsf2csf(*scipy.schur(a, mesh=mesh), mesh=mesh)


def _lineax(problem, solver, tag=None, options=None, **fixed_options):
    def call(problem, how, *arrays):
        import lineax as lx  # an extra, which a machine with GPUs may lack

        import jaxmg.lineax

        *operands, b = arrays
        if solver == "Tridiagonal":
            d, dl, du = operands
            operator = lx.TridiagonalLinearOperator(d, dl[1:], du[:-1])
        else:
            operator = lx.MatrixLinearOperator(*operands, getattr(lx, tag) if tag else ())
        chosen = getattr(jaxmg.lineax, solver)(**how, **options or {})
        return {"x": lx.linear_solve(operator, b, chosen, throw=False).value}

    return Call(problem, call, NO_CHOICE, fixed_options, takes_batches=False, takes_columns=False)


_TRIANGLE = {"lower": False, "trans": "C", "unit_diagonal": False}
MIRRORS = {
    "linalg.cholesky": _mirror(PositiveDefiniteSystem, "lower", _of_a(linalg.cholesky)),
    "linalg.cond": _mirror(Condition, "cond", linalg.cond),
    "linalg.det": _mirror(Determinant, "det", linalg.det),
    "linalg.eig": _mirror(general.GeneralEigenpairs, "w v", linalg.eig),
    "linalg.eigh": _mirror(Eigenpairs, "w v", linalg.eigh, **_ALL),
    "linalg.eigvals": _mirror(general.GeneralEigenpairs, "w", linalg.eigvals),
    "linalg.eigvalsh": _mirror(Eigenpairs, "w", linalg.eigvalsh, **_ALL),
    "linalg.inv": _mirror(GeneralSystem, "inverse", _of_a(linalg.inv)),
    "linalg.lstsq": dataclasses.replace(
        _mirror(TruncatedLeastSquares, "x rank", _lstsq), takes_batches=False
    ),
    "linalg.matmul": _mirror(Product, "c", linalg.matmul, trans_a="N", trans_b="N"),
    "linalg.matrix_rank": _mirror(Rank, "rank", linalg.matrix_rank),
    "linalg.pinv": _mirror(TruncatedLeastSquares, "pinv", _of_a(linalg.pinv, rtol=_RCOND)),
    "linalg.qr": _mirror(QR, "q r", _of_a(linalg.qr)),
    "linalg.slogdet": _mirror(GeneralSystem, "sign logdet", _of_a(linalg.slogdet)),
    "linalg.solve": _mirror(GeneralSystem, "x", linalg.solve, trans="N"),
    "linalg.svd": _mirror(SVD, "u s vh", _with(linalg.svd, full_matrices=False)),
    "linalg.svdvals": _mirror(SVD, "s", linalg.svdvals),
    "scipy.cho_solve": _mirror(PositiveDefiniteSystem, "x", _cho_solve),
    "scipy.cholesky": _mirror(PositiveDefiniteSystem, "lower", _of_a(scipy.cholesky, lower=True)),
    "scipy.det": _mirror(Determinant, "det", scipy.det),
    "scipy.eigh": _mirror(GeneralisedEigenpairs, "w v", scipy.eigh, **_ALL),
    "scipy.expm": _mirror(general.Exponential, "x", scipy.expm),
    "scipy.expm_frechet": _mirror(
        general.ExponentialsDerivative, "x dx", lambda a, mesh: scipy.expm_frechet(a, a, mesh=mesh)
    ),
    "scipy.funm": dataclasses.replace(
        _mirror(general.Square, "x", _with(scipy.funm, func=lambda w: w**2)), takes_batches=False
    ),
    "scipy.hessenberg": _mirror(general.Hessenberg, "h q", _with(scipy.hessenberg, calc_q=True)),
    "scipy.inv": _mirror(GeneralSystem, "inverse", _of_a(scipy.inv)),
    "scipy.lu_solve": _mirror(GeneralSystem, "lu pivots x", _lu_solve, trans="C"),
    "scipy.polar": _mirror(Polar, "u h", scipy.polar),
    "scipy.qr": _mirror(QR, "q r", _of_a(scipy.qr, mode="economic")),
    "scipy.rsf2csf": _mirror(general.Schur, "t z", _complex_schur, output="complex"),
    "scipy.solve": _mirror(PositiveDefiniteSystem, "x", _with(scipy.solve, assume_a="pos")),
    "scipy.solve_sylvester": _mirror(general.Sylvester, "x", _with(scipy.solve_sylvester, tol=0)),
    "scipy.solve_triangular": _mirror(
        TriangularSystem, "x", _with(scipy.solve_triangular, **_TRIANGLE), **_TRIANGLE
    ),
    "scipy.sqrtm": _mirror(general.SquareRoot, "x", scipy.sqrtm),
    "scipy.svd": _mirror(SVD, "u s vh", _with(scipy.svd, full_matrices=False)),
    "lineax.Cholesky": _lineax(PositiveDefiniteSystem, "Cholesky", "positive_semidefinite_tag"),
    "lineax.LU": _lineax(GeneralSystem, "LU", trans="N"),
    "lineax.QR": _lineax(LeastSquares, "QR"),
    "lineax.SVD": _lineax(TruncatedLeastSquares, "SVD", options={"rcond": _RCOND}),
    "lineax.Tridiagonal": _lineax(TridiagonalSystem, "Tridiagonal"),
}
