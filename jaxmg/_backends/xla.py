"""The backend on our own block-cyclic algorithms."""

from jaxmg._algorithms.cholesky import potrf
from jaxmg._algorithms.eigh import syevd
from jaxmg._algorithms.lu import getrf
from jaxmg._algorithms.triangular import potri, substitute

__all__ = [
    "IS_DISTRIBUTED",
    "TAKES_NON_FINITE",
    "USES_CUDA_FORMS",
    "getrf",
    "potrf",
    "potri",
    "substitute",
    "syevd",
]

IS_DISTRIBUTED = True
USES_CUDA_FORMS = True
TAKES_NON_FINITE = True
