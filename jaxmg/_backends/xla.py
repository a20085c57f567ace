"""The backend on our own block-cyclic algorithms."""

# ruff: noqa: F401
import jax
from jax import Array

from jaxmg._algorithms import cholesky, lu
from jaxmg._algorithms.eigh import diagonalise, syevd, sygst
from jaxmg._algorithms.qr import apply_q, geqrf
from jaxmg._algorithms.svd import gesvd, polar
from jaxmg._algorithms.triangular import getrs, potri, potrs, substitute
from jaxmg._blas.gemm import gemm
from jaxmg._matrix import DistMatrix, Distribution

IS_DISTRIBUTED = True
TAKES_ANY_GRID = True
USES_CUDA_FORMS = True
TAKES_NON_FINITE = True


def input_distribution(storage: Distribution) -> Distribution:
    return storage


def potrf(a: DistMatrix, _: Distribution) -> tuple[DistMatrix, Array]:
    return cholesky.potrf(a)


def getrf(a: DistMatrix, _: Distribution) -> tuple[DistMatrix, Array, Array]:
    return lu.getrf(a)
