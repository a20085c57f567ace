"""The backend on our own block-cyclic algorithms."""

from jaxmg._algorithms.eigh import syevd
from jaxmg._algorithms.factorize import getrf, potrf
from jaxmg._algorithms.triangular import potri, substitute

__all__ = ["getrf", "potrf", "potri", "substitute", "syevd"]
