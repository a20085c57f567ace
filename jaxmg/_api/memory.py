"""How much memory a call needs on each device, from a formula."""

from jax.typing import DTypeLike

from jaxmg._api.tiles import choose_tile_size, require_routine, resolve_platform
from jaxmg._backends.choice import is_too_small_to_split, require_name
from jaxmg._core.arguments import floating_type, require_integer
from jaxmg._matrix.layout import Layout
from jaxmg._routines.eigh import SYEVD, SYEVD_VALUES
from jaxmg._routines.memory import bytes_needed


def estimate_memory(
    N: int,
    ndev: int,
    routine: str = "syevd",
    dtype: DTypeLike = "float64",
    *,
    T_A: int | None = None,
    nrhs: int = 1,
    return_eigenvectors: bool = True,
    platform: str | None = None,
    backend: str = "auto",
) -> int:
    """The bytes that a call needs on each device, input and results included. It runs nothing.

    It errs on the high side. It is for a matrix split by rows and not donated, and counts no
    derivative. For cuSolverMg it includes the workspace, from figures that others have reported.

    Args:
        N, ndev, routine, dtype, platform: As in `choose_tile_size`.
        T_A: The tile size. The default is that of `choose_tile_size`.
        nrhs: The number of right-hand sides of ``potrs`` and ``gesv``.
        return_eigenvectors: As in `syevd`.
        backend: As in `syevd`. On GPUs, ``"auto"`` gives the more of what the two distributed
            backends need, except for ``syevd``, where it takes cuSolverMg only if that fits.
    """
    size, parts = require_integer("N", N, 0), require_integer("ndev", ndev, 1)
    record = require_routine(routine)
    if record is SYEVD and not return_eigenvectors:
        record = SYEVD_VALUES
    require_name(backend)
    dtype, platform = floating_type("the matrix", dtype), resolve_platform(platform, backend)
    if T_A is None:
        T_A = choose_tile_size(size, parts, routine, dtype, platform=platform, backend=backend)
    layout = Layout.fitted(size, require_integer("T_A", T_A, 1), parts)
    nrhs = require_integer("nrhs", nrhs, 0)
    count = nrhs if record.takes_b else 0

    if backend != "auto":
        backends = [backend]
    elif is_too_small_to_split(record.factorisation, platform, layout):
        backends = ["local"]
    elif platform == "gpu" and not record.footprint.auto_checks_fit:
        backends = ["xla", "cusolvermg"]
    else:
        backends = ["xla"]
    return max(bytes_needed(record, name, platform, layout, count, dtype) for name in backends)
