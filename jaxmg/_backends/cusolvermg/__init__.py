"""The backend on NVIDIA's cuSolverMg: up to 32 GPUs of one process.

The library cannot solve with one triangle, so our own algorithm does that, on its factors.
"""

from jaxmg._algorithms.triangular import substitute
from jaxmg._backends.cusolvermg.limits import MAX_TILE, obstacle, suits, workspace_entries
from jaxmg._backends.cusolvermg.routines import (
    diagonalise,
    getrf,
    getrs,
    potrf,
    potri,
    potrs,
    syevd,
    sygst,
)

__all__ = [
    "IS_DISTRIBUTED",
    "MAX_TILE",
    "TAKES_ANY_GRID",
    "TAKES_NON_FINITE",
    "USES_CUDA_FORMS",
    "diagonalise",
    "getrf",
    "getrs",
    "obstacle",
    "potrf",
    "potri",
    "potrs",
    "substitute",
    "suits",
    "syevd",
    "sygst",
    "workspace_entries",
]

IS_DISTRIBUTED = True
TAKES_ANY_GRID = False
USES_CUDA_FORMS = False
TAKES_NON_FINITE = False
