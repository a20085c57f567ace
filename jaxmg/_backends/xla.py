"""The backend on our own block-cyclic algorithms."""

import jax

from jaxmg._algorithms import cholesky, lu
from jaxmg._algorithms.eigh import syevd
from jaxmg._algorithms.triangular import potri, substitute
from jaxmg._matrix.distribution import Distribution
from jaxmg._matrix.matrix import DistMatrix
from jaxmg._matrix.redistribute import distribute

__all__ = [
    "IS_DISTRIBUTED",
    "TAKES_ANY_GRID",
    "TAKES_NON_FINITE",
    "USES_CUDA_FORMS",
    "getrf",
    "potrf",
    "potri",
    "substitute",
    "syevd",
]

IS_DISTRIBUTED = True
TAKES_ANY_GRID = True
USES_CUDA_FORMS = True
TAKES_NON_FINITE = True


def potrf(block: jax.Array, distribution: Distribution) -> tuple[DistMatrix, jax.Array]:
    return cholesky.potrf(distribute(block, distribution, triangle=True))


def getrf(block: jax.Array, distribution: Distribution) -> tuple[DistMatrix, jax.Array, jax.Array]:
    return lu.getrf(distribute(block, distribution))
