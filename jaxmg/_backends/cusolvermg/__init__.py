"""The backend on NVIDIA's cuSolverMg: up to 32 GPUs of one process.

What the library lacks comes from ``xla``, such as a solve with one triangle of its factors.
"""

# ruff: noqa: F401
from jaxmg._backends.cusolvermg.limits import MAX_TILE, obstacle, suits, workspace_entries
from jaxmg._backends.cusolvermg.routines import (
    diagonalise,
    getrf,
    getrs,
    input_distribution,
    potrf,
    potri,
    potrs,
    syevd,
    sygst,
)
from jaxmg._backends.xla import apply_q, gemm, geqrf, gesvd, polar, substitute

IS_DISTRIBUTED = True
TAKES_ANY_GRID = False
USES_CUDA_FORMS = False
TAKES_NON_FINITE = False
