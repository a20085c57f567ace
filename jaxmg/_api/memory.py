"""How much memory a call needs on each device, from a formula."""

from jax.typing import DTypeLike

from jaxmg._api.records import FALLBACKS
from jaxmg._api.tiles import foresee, require_routine
from jaxmg._backends.choice import first_choice
from jaxmg._core.arguments import require_count, require_integer, require_subset
from jaxmg._drivers.partial.records import svds_for
from jaxmg._kernels.forms import switch
from jaxmg._matrix import GridShape
from jaxmg._planning.iteration_memory import Iteration
from jaxmg._planning.memory_model import bytes_for_gradient, bytes_needed
from jaxmg._planning.planner import problem_of
from jaxmg._planning.time_model import Setting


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
    k: int | None = None,
    fallback: bool = True,
) -> int:
    """The bytes that a call needs on each device, input and results included. It runs nothing.

    It errs on the high side. It is for a matrix split by rows and not donated. For cuSolverMg it
    includes the workspace, from figures that others have reported. For ``funm``, f has the type of
    the matrix. For ``geev`` it counts the right vectors, for ``schur`` a result in the type of the
    matrix, and for ``solve_sylvester`` three matrices of order N. For ``eigsh`` with a ``b``, add
    the estimate for ``potrf``.

    Args:
        N, ndev, routine, dtype, platform, grid, M: As in `choose_tile_size`.
        T_A: The tile size. The default is that of `choose_tile_size`.
        nrhs: The number of right-hand sides of ``potrs``, ``gesv`` and ``gels``. With an
            ``rcond``, that needs what ``gesvd`` does.
        return_eigenvectors, subset_by_index: As in `syevd`, for that and ``sygvd``.
        gradient: Whether to count the gradient of a loss of all results, or of a factor's methods.
        k, fallback: As in `eigsh`, for that and ``svds``. They need a ``k``.
        backend: As in `syevd`. ``"auto"`` is what a call would pick if the CUDA kernels pass their
            self-test. For one GPU it asks this machine's, or assumes an H100 if there is none.
    """
    record = require_routine(routine)
    subset = require_subset(subset_by_index, require_integer("N", N, 0))
    distribution, setting = foresee(N, ndev, record, dtype, T_A, platform, backend, grid, M)
    count, layout = require_integer("nrhs", nrhs, 0), distribution.flat
    if backend == "auto":
        shape = layout.size, distribution.rows.size
        problem = problem_of(setting, shape, layout.parts, layout.tile, grid, count)
        pick = first_choice(problem, setting.platform, lambda: switch.value != "lax")
        setting = setting._replace(backend=pick.backend)
    share = len(subset) / max(N, 1) if return_eigenvectors else 0
    if routine in FALLBACKS:
        shape = N if M is None else M, N
        if k is None:
            raise ValueError(f"The memory of {routine} depends on the number of vectors. Pass k.")
        wanted = require_count(k, shape)
        share = wanted / max(min(shape), 1)
        setting = setting._replace(routine=svds_for(share)) if record.is_svd else setting
        if iteration := Iteration.of(setting, shape, layout.parts, wanted, bool(fallback)):
            # If the solve of a gradient stalls, the dense routine finds all the vectors.
            fallen_back = setting if gradient else _with_vectors(setting, share)
            dense = bytes_needed(distribution, fallen_back, count)
            return iteration.bytes_needed(dense if fallback else 0, gradient)
    if gradient:  # for which an eigensolver computes all the vectors
        needed = bytes_needed(distribution, setting, count)
        return needed + bytes_for_gradient(distribution, setting, count)
    return bytes_needed(distribution, _with_vectors(setting, share), count)


def _with_vectors(setting: Setting, share: float) -> Setting:
    """For a call that wants this share of them, if the routine can spare the others."""
    with_fewer = setting.routine.with_fewer_vectors
    return setting._replace(routine=with_fewer(share)) if with_fewer and share < 1 else setting
