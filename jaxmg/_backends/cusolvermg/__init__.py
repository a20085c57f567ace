"""The backend on NVIDIA's cuSolverMg: up to 32 GPUs of one process."""

from jaxmg._backends.cusolvermg.limits import obstacle, suits, workspace_entries
from jaxmg._backends.cusolvermg.routines import getrf, getrs, potrf, potri, potrs, syevd

__all__ = [
    "getrf",
    "getrs",
    "obstacle",
    "potrf",
    "potri",
    "potrs",
    "suits",
    "syevd",
    "workspace_entries",
]
