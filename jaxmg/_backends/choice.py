"""The rule that picks a backend."""

from typing import Any

import numpy as np

from jaxmg._backends import cusolvermg, local, xla
from jaxmg._backends.protocol import Backend
from jaxmg._matrix.grid import GridShape
from jaxmg._matrix.layout import Layout
from jaxmg._matrix.placement import Placement

BACKENDS: dict[str, Backend] = {"cusolvermg": cusolvermg, "xla": xla, "local": local}
NAMES = ("auto", *BACKENDS)

# Up to this order, splitting the matrix is slower than solving it on every device.
# The figures for CPUs come from benchmarks/crossover.py; that for GPUs is a guess.
_LARGEST_LOCAL_ORDER_ON_CPUS = {"syevd": 128, "potrf": 128, "getrf": 256, None: 256}
_LARGEST_LOCAL_ORDER = 2048

# Indices are 32-bit, in LAPACK too, and padding needs some room.
_LARGEST_ORDER = 2**30
# LAPACK's syevd counts its workspace of 2 N^2 + 6 N + 1 in a 32-bit integer.
_LARGEST_ORDER_OF_LAPACKS_SYEVD = 32766


def require_name(backend: Any) -> None:
    if not isinstance(backend, str) or backend not in NAMES:
        raise ValueError(f"backend must be one of {', '.join(map(repr, NAMES))}, got {backend!r}.")


def candidates(backend: str) -> list[Backend]:
    """Those that a name may come to mean."""
    return list(BACKENDS.values()) if backend == "auto" else [BACKENDS[backend]]


def is_too_small_to_split(routine: str | None, platform: str, layout: Layout) -> bool:
    largest = _LARGEST_LOCAL_ORDER_ON_CPUS[routine] if platform == "cpu" else _LARGEST_LOCAL_ORDER
    return layout.parts == 1 or layout.size <= largest


def select(
    backend: str,
    routine: str | None,
    placement: Placement,
    layout: Layout,
    dtype: np.dtype,
    grid: GridShape | None = None,
) -> str:
    """The backend that runs a factorisation, or a call that has none.

    One that the user named never falls back to another, and a ``grid`` is never ignored.
    """
    require_name(backend)
    if backend == "cusolvermg" and (reason := cusolvermg.obstacle(placement, layout, routine)):
        raise ValueError(f"backend='cusolvermg' cannot run: {reason}")
    if layout.size > _LARGEST_ORDER:
        raise ValueError(f"a has order {layout.size}, and 32-bit indices allow {_LARGEST_ORDER}.")
    in_lapacks_syevd = routine == "syevd" and placement.platform == "cpu"
    beyond_lapack = in_lapacks_syevd and layout.size > _LARGEST_ORDER_OF_LAPACKS_SYEVD
    if backend == "local" and beyond_lapack:
        raise ValueError(
            f"backend='local' cannot run: LAPACK's syevd takes N up to "
            f"{_LARGEST_ORDER_OF_LAPACKS_SYEVD}, got {layout.size}. Use backend='xla'."
        )
    if backend != "auto":
        return backend
    rows, columns = grid or (1, 1)
    is_small = is_too_small_to_split(routine, placement.platform, layout)
    if is_small and rows == columns == 1 and not beyond_lapack:
        return "local"
    if rows > 1:
        return "xla"
    return "cusolvermg" if cusolvermg.suits(placement, layout, dtype, routine) else "xla"
