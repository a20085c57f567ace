"""How much memory a call needs on each device, from a formula."""

from jax.typing import DTypeLike

from jaxmg._api.tiles import foresee, require_routine
from jaxmg._backends.choice import is_too_small_to_split
from jaxmg._core.arguments import require_integer, require_subset
from jaxmg._matrix.grid import GridShape
from jaxmg._routines.memory import bytes_for_gradient, bytes_needed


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
    grid: GridShape | None = None,
    subset_by_index: tuple[int, int] | None = None,
    M: int | None = None,
    gradient: bool = False,
) -> int:
    """The bytes that a call needs on each device, input and results included. It runs nothing.

    It errs on the high side. It is for a matrix split by rows and not donated. For cuSolverMg it
    includes the workspace, from figures that others have reported. For ``funm``, f has the type of
    the matrix.

    Args:
        N, ndev, routine, dtype, platform, grid, M: As in `choose_tile_size`.
        T_A: The tile size. The default is that of `choose_tile_size`.
        nrhs: The number of right-hand sides of ``potrs``, ``gesv`` and ``gels``. With an
            ``rcond``, that needs what ``gesvd`` does.
        return_eigenvectors, subset_by_index: As in `syevd`, for that and ``sygvd``.
        gradient: Whether to count the gradient of a loss of all results, or of a factor's methods.
        backend: As in `syevd`. On GPUs, ``"auto"`` gives the more of what the two distributed
            backends need, except for eigenproblems, where it takes cuSolverMg only if that fits.
    """
    record = require_routine(routine)
    subset = require_subset(subset_by_index, require_integer("N", N, 0))
    if record.with_fewer_vectors and not gradient and (len(subset) < N or not return_eigenvectors):
        record = record.with_fewer_vectors(len(subset) / max(N, 1) if return_eigenvectors else 0)
    distribution, setting = foresee(N, ndev, record, dtype, T_A, platform, backend, grid, M)
    nrhs = require_integer("nrhs", nrhs, 0)
    count = nrhs if record.takes_b and record.factorisation != "syevd" else 0

    layout, platform = distribution.flat, setting.platform
    is_small = is_too_small_to_split(record.factorisation, platform, layout)
    may_be_flat = grid is None or distribution.grid.rows == 1
    may_be_library = record.factorisation and not record.footprint.auto_checks_fit
    if backend != "auto":
        backends = [backend]
    elif is_small and (grid is None or layout.parts == 1):
        backends = ["local"]
    elif platform == "gpu" and may_be_flat and may_be_library:
        backends = ["xla", "cusolvermg"]
    else:
        backends = ["xla"]
    return max(
        bytes_needed(distribution, setting._replace(backend=name), count)
        + (
            bytes_for_gradient(distribution, setting._replace(backend=name), count)
            if gradient
            else 0
        )
        for name in backends
    )
