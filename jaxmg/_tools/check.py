"""``jaxmg check``: the first job to run on a new machine."""

import functools
import os
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait

import jax
import numpy as np
from jax.sharding import Mesh

from jaxmg._backends import cusolvermg, gpu
from jaxmg._backends.choice import BACKENDS
from jaxmg._matrix import GridShape, Layout, Placement
from jaxmg._planning.grid_shape import require_grid
from jaxmg._tools.picks import RECORDS, explain_auto, pick_on
from jaxmg._tools.residuals import CHAINS, RESIDUALS
from jaxmg._tools.trial import Trial

_ON_EVERY_BACKEND = ("syevd", "potrs", "gesv")  # one for each factorisation in its protocol
_LARGE_ORDER = 16384
_LARGEST_ERROR = 10  # in units of sqrt(N) eps, on a well-conditioned matrix
_LARGEST_LOCAL_ORDER = 8192
# cuSOLVER's XsyevBatched, which JAX's eigh calls, needs a zeroed workspace (pytorch issue 192483).
_FAULTY_CUSOLVER, _MENDED_CUSOLVER = (11, 7, 1), (11, 7, 3)
_MOST_COMPILERS = 8  # each takes some hundred megabytes
_FAILURES = jax.errors.JaxRuntimeError, np.linalg.LinAlgError, ImportError


def check_machine(
    mesh: Mesh,
    size: int,
    dtype: str,
    backend: str,
    grid: GridShape | None = None,
    routines: Sequence[str] | None = None,
) -> bool:
    """Whether all passed. ``"auto"`` stands for every backend that is available.

    Unless a backend or routines are named, most routines run on one backend only, to be quick.
    """
    grid = require_grid(grid, mesh.size, backend)
    _say(f"JAX {jax.__version__}: {mesh.size} devices in {jax.process_count()} processes")
    for device in mesh.devices.flat:
        _say(f"  {device.id:3}  {device.device_kind}, in process {device.process_index}")
    if mesh.devices.flat[0].platform == "gpu":
        _say_which_cusolver()

    obstacles = {name: _obstacle(name, mesh, size, backend, grid) for name in BACKENDS}
    _say("\nBackends")
    for name, obstacle in obstacles.items():
        _say(f"  {name:12}{f'not available: {obstacle}' if obstacle else 'available'}")
    names = [name for name in BACKENDS if backend in ("auto", name) and not obstacles[name]]

    _say(f'\nWhat backend="auto" picks in {dtype}')
    for line in explain_auto(mesh, size, np.dtype(dtype), grid):
        _say(f"  {line}")

    _say(f"\nN = {size}, {dtype}. Errors, in units of sqrt(N) eps, pass below {_LARGEST_ERROR}.")
    trial, unit = Trial(size, mesh, np.dtype(dtype), grid), size**0.5 * np.finfo(dtype).eps
    results, wanted = [], routines or tuple(RESIDUALS)
    for name in names:
        own = [routine for routine in wanted if _has(name, routine)]
        if backend == "auto" and not routines:
            usual = functools.partial(_usual_backend, mesh, np.dtype(dtype), grid, names)
            own = [each for each in own if each in _ON_EVERY_BACKEND or usual(each) == name]
        results += _try_all(trial, name, own, unit)
    results += _try_all(trial, None, [routine for routine in wanted if routine in CHAINS], unit)
    passed = bool(names and results) and all(results)
    _say(f"\n{sum(results)} of {len(results)} passed." + ("" if passed else " The check FAILED."))
    if mesh.size == 1:
        _say(
            "Nothing distributed was tested, since JAX sees one device. Run this on all the "
            "devices of your job, or try --cpu-devices 4."
        )
    elif names == ["local"]:
        _say("Nothing distributed was tested, since the local backend does not split the matrix.")
    return passed


def _say_which_cusolver() -> None:
    if (version := gpu.cusolver_version()) is None:
        return
    _say(f"cuSOLVER {'.'.join(map(str, version))}")
    if _FAULTY_CUSOLVER <= version < _MENDED_CUSOLVER:
        _say("  Its eigensolver can go wrong, which gives status -4. Upgrade to 11.7.3 or later.")


def _obstacle(name: str, mesh: Mesh, size: int, wanted: str, grid: GridShape | None) -> str | None:
    try:
        require_grid(grid, mesh.size, name)
    except ValueError:
        return f"it cannot form the grid {grid}."
    if name == "cusolvermg":
        placement = Placement(mesh, mesh.axis_names, ())
        if placement.platform == "cpu" and wanted != name:
            return "it needs CUDA devices, and these are CPUs."
        return cusolvermg.obstacle(placement, Layout.fitted(size, 256, mesh.size), "getrf")
    if name == "local" and size > _LARGEST_LOCAL_ORDER and wanted != name:
        return "it would hold this whole matrix on each device."
    return None


def _has(backend: str, routine: str) -> bool:
    if routine in CHAINS:
        return False
    return backend != "cusolvermg" or RECORDS[routine].factorisation is not None


def _usual_backend(
    mesh: Mesh, dtype: np.dtype, grid: GridShape | None, available: list[str], routine: str
) -> str:
    """The backend that a large matrix gets, since small ones all get ``local``."""
    picked = pick_on(mesh, RECORDS[routine], _LARGE_ORDER, dtype, "auto", grid).backend
    return picked if picked in available else "xla"


def _try_all(trial: Trial, backend: str | None, routines: list[str], unit: float) -> list[bool]:
    """Whether each passes. The chains have no backend."""
    if not routines:
        return []
    _say(f"\n{f'On {backend}' if backend else 'Without a choice of backend'}: compiling...")
    start = time.perf_counter()
    programs = _compile_all(trial, backend or "auto", routines)
    _say(f"  That took {time.perf_counter() - start:.0f} seconds.")
    _say(f"  {'routine':18}{'error':>8}{'seconds':>10}")
    return [_passes(trial, routine, program, unit) for routine, program in programs.items()]


def _compile_all(
    trial: Trial, backend: str, routines: list[str]
) -> dict[str, Future[jax.stages.Compiled]]:
    """Compiles in parallel, as that is most of the wait. Several processes must keep one order."""
    programs = {}
    with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MOST_COMPILERS)) as pool:
        for routine in routines:
            try:
                programs[routine] = pool.submit(trial.lower(routine, None, backend).compile)
            except _FAILURES as error:
                programs[routine] = Future()
                programs[routine].set_exception(error)
            if jax.process_count() > 1:
                wait([programs[routine]])
    return programs


def _passes(trial: Trial, routine: str, program: Future[jax.stages.Compiled], unit: float) -> bool:
    row = f"  {routine:18}"
    try:
        outcome = trial.call(program.result(), repeats=1)
    except _FAILURES as error:
        print(f"{row}FAILED in process {jax.process_index()}: {error}", flush=True)
        return False
    passed = bool(outcome.error / unit < _LARGEST_ERROR)
    _say(f"{row}{outcome.error / unit:8.2f}{outcome.seconds:10.3f}  {'ok' if passed else 'FAILED'}")
    return passed


def _say(line: str) -> None:
    if jax.process_index() == 0:
        print(line, flush=True)
