"""The backend on our own block-cyclic algorithms."""

import jax

from jaxmg._algorithms import cholesky, eigh, lu
from jaxmg._algorithms.eigh import diagonalise, syevd, to_standard
from jaxmg._algorithms.triangular import potri, substitute
from jaxmg._matrix.distribution import Distribution
from jaxmg._matrix.matrix import DistMatrix
from jaxmg._matrix.redistribute import distribute, spread

__all__ = [
    "IS_DISTRIBUTED",
    "TAKES_ANY_GRID",
    "TAKES_NON_FINITE",
    "USES_CUDA_FORMS",
    "diagonalise",
    "getrf",
    "getrf_of_tiles",
    "potrf",
    "potri",
    "substitute",
    "syevd",
    "sygst",
]

IS_DISTRIBUTED = True
TAKES_ANY_GRID = True
USES_CUDA_FORMS = True
TAKES_NON_FINITE = True


def potrf(block: jax.Array, distribution: Distribution) -> tuple[DistMatrix, jax.Array]:
    return cholesky.potrf(distribute(block, distribution, triangle=True))


def getrf(block: jax.Array, distribution: Distribution) -> tuple[DistMatrix, jax.Array, jax.Array]:
    return lu.getrf(distribute(block, distribution))


def getrf_of_tiles(
    flat: jax.Array, distribution: Distribution
) -> tuple[DistMatrix, jax.Array, jax.Array]:
    return lu.getrf(spread(flat, distribution))


def sygst(block: jax.Array, factor: DistMatrix) -> DistMatrix:
    return to_standard.sygst(eigh.distribute(block, factor.distribution), factor)
