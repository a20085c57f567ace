"""A V = S V diag(w) with V^H S V = I, in a form that has a derivative at repeated eigenvalues too.

To stay normalised as S changes, V first moves by -V N / 2, where N = V^H dS V. What is left is a
standard problem, with M_ij = (V^H dA V)_ij - N_ij (w_i + w_j) / 2. Both are Hermitian, and dw is
the diagonal of M. So the tangent of the *basis* holds both: M below its diagonal, and N elsewhere.
"""

from typing import NamedTuple

from jax import Array

from jaxmg._checks.screen import Screened
from jaxmg._drivers.cholesky import potrf
from jaxmg._drivers.driver import Changes, Screen, driver
from jaxmg._drivers.eigen.basis import adjoint_of_vectors, distribution_of_basis, real_diagonal
from jaxmg._drivers.eigen.pairs import Wanted
from jaxmg._drivers.eigen.sygvd import diagonalise
from jaxmg._drivers.factor import LocalFactor, matrix_of, symmetrised
from jaxmg._matrix import DistMatrix, Tangent
from jaxmg._matrix.matrix import total
from jaxmg._planning import Plan


class Decomposition(NamedTuple):
    w: Array
    basis: DistMatrix
    widths: Array  # within which another value counts as equal to each
    status: Array


@driver(donates_to="basis")
def decompose(plan: Plan, a: DistMatrix, s: DistMatrix) -> Decomposition:
    return with_factor(plan, a, potrf(plan, s))


def _d_decompose(
    plan: Plan,
    found: Decomposition,
    a: DistMatrix,
    s: LocalFactor,
    da: Tangent,
    ds: LocalFactor | None,
) -> Changes:
    """dw = diag(M)"""
    vh = adjoint_of_vectors(plan, found.w, found.basis, None, found.widths)
    n = ds and vh @ matrix_of(ds) @ vh.H
    m = total([da and vh @ symmetrised(plan, da) @ vh.H, n and -times_means(n, found.w)])
    return {"w": real_diagonal(m), "basis": m.where(m.past_diagonal < 0, n or 0)}


@driver(screen=[Screen(is_hermitian=True)], results=["w"], tangent=_d_decompose)
def with_factor(plan: Plan, a: Screened, s: LocalFactor) -> Decomposition:
    found = diagonalise(plan, a, s, None, Wanted(range(plan.layout.size)))
    assert found.v is not None
    basis = found.v.without_padding().H.to(distribution_of_basis(plan))
    return Decomposition(found.spectrum, basis, found.widths, found.status)


def times_means(n: DistMatrix, x: Array) -> DistMatrix:
    """N_ij (x_i + x_j) / 2"""
    return n.of(n.values * (n.for_rows(x) / 2 + n.for_columns(x) / 2))
