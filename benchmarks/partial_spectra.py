"""Times eigsh and svds against our dense routines and SciPy, in float64 on 2 CPU devices.

The contenders take turns, every answer is checked, and SciPy has 2 threads. A warm start has the
vectors of a nearby matrix. Both matrices have norm 1, so the residuals are relative.
"""

import argparse
import functools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.linalg
import scipy.sparse.linalg
from numpy.linalg import norm
from threadpoolctl import ThreadpoolController, threadpool_limits

import jaxmg
from partial_problems import free_electrons
from problems import by_rows, compiled, hermitian, timed, use_cpu_devices

DEVICES = 2
PAIRS, TOLERANCE, DISTANCE = 32, 1e-8, 1e-5
TRIPLETS, DECAY, ROUNDING = 64, 0.9, 1e-13
LOBPCG_RUNS, LOBPCG_STEPS = 10, 100
RANK = 512  # the values beyond it are far below rounding


class Contender(NamedTuple):
    solve: Callable[[], Any]
    target: float | None = None  # for its time over that of the dense routine


def orthonormal(rows: int, columns: int, seed: int) -> np.ndarray:
    entries = np.random.default_rng(seed).standard_normal((columns, rows)).T
    return scipy.linalg.qr(entries, overwrite_a=True, mode="economic", check_finite=False)[0]


def with_spectrum(w: np.ndarray) -> np.ndarray:
    root = orthonormal(len(w), len(w), 0) * np.sqrt(w)
    return root @ root.T


def perturbation(size: int) -> np.ndarray:
    e = hermitian(size, "float64")
    (largest,) = scipy.sparse.linalg.eigsh(e, 1, tol=1e-2, return_eigenvectors=False)
    return e * (DISTANCE / abs(largest))


def by_arpack(a: np.ndarray, highest: float, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Its tolerance is relative to each eigenvalue, and it starts from one vector."""
    times = functools.partial(scipy.linalg.blas.dsymv, 1, a.T)
    operator = scipy.sparse.linalg.LinearOperator(a.shape, times, dtype=a.dtype)
    tol = TOLERANCE / highest
    return scipy.sparse.linalg.eigsh(operator, PAIRS, which="SA", v0=start.sum(1), tol=tol)


def by_lobpcg(a: np.ndarray, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """It is restarted, since a single run can stall just short of the tolerance.

    Only its products with A get both cores. The rest alternates between NumPy's BLAS and SciPy's,
    whose idle threads would spin against each other.
    """
    v, pools = start.copy(), ThreadpoolController()
    times = pools.wrap(limits=DEVICES)(a.dot)
    for _ in range(LOBPCG_RUNS):
        unfinished = warnings.catch_warnings(action="ignore", category=UserWarning)
        with unfinished, pools.limit(limits=1):
            w, v = scipy.sparse.linalg.lobpcg(
                times, v, tol=TOLERANCE, maxiter=LOBPCG_STEPS, largest=False
            )
        if norm(a @ v - v * w, axis=0).max() <= TOLERANCE:
            break
    return w, v


def distance_from_orthonormal(q: np.ndarray) -> float:
    return abs(q.T @ q - np.eye(q.shape[1])).max()


def error_of_pairs(a: np.ndarray, expected: np.ndarray, w: np.ndarray, v: np.ndarray) -> float:
    residuals = norm(a @ v - v * w, axis=0)
    return np.max([*residuals, *abs(w - expected), distance_from_orthonormal(v)])


def error_of_triplets(
    a: np.ndarray, expected: np.ndarray, u: np.ndarray, s: np.ndarray, vh: np.ndarray
) -> float:
    u, s, v = u[:, :TRIPLETS], s[:TRIPLETS], vh[:TRIPLETS].T
    residuals = norm(np.hstack([a @ v - u * s, a.T @ u - v * s]), axis=0)
    return np.max([*residuals, *abs(s - expected), *map(distance_from_orthonormal, (u, v))])


def race(contenders: dict[str, Contender], error: Callable, limit: float, rounds: int) -> None:
    """The first contender is the dense routine."""

    def run(title: str) -> tuple[float, float]:
        seconds, results = timed(contenders[title].solve)
        found = error(*jax.device_get(results))
        assert found <= limit, f"{title} has an error of {found:.1e}"
        return seconds, found

    runs = np.array([[run(title) for title in contenders] for _ in range(rounds)])
    times, errors = runs[..., 0].min(0), runs[..., 1].max(0)
    print(f"{'':24}{'seconds':>8}{'ratio':>8}{'error':>9}")
    for (title, (_, target)), seconds, found in zip(contenders.items(), times, errors, strict=True):
        ratio = seconds / times[0]
        verdict = f"  target {target}: {'met' if ratio <= target else 'MISSED'}" if target else ""
        print(f"{title:24}{seconds:8.2f}{ratio:8.3f}{found:9.1e}{verdict}", flush=True)


def race_for_pairs(size: int, rounds: int) -> None:
    print(f"The {PAIRS} lowest pairs at N = {size}, to a residual of {TOLERANCE}", flush=True)
    w = free_electrons(size)
    a = with_spectrum(w)
    sharded = jax.device_put(a, by_rows())
    dense = compiled(jaxmg.syevd, sharded, subset_by_index=(0, PAIRS))
    eigsh = jax.jit(functools.partial(jaxmg.eigsh, k=PAIRS, tol=TOLERANCE))
    cold = eigsh.lower(sharded).compile()
    _, start = cold(jax.device_put(a + perturbation(size), by_rows()))
    warm = eigsh.lower(sharded, start=start).compile()
    nearby, random, highest = np.asarray(start), orthonormal(size, PAIRS, 1), w[PAIRS - 1]
    contenders = {
        "syevd, a subset": Contender(lambda: dense(sharded)),
        "eigsh, cold": Contender(lambda: cold(sharded), 0.8),
        "eigsh, warm": Contender(lambda: warm(sharded, start=start), 0.4),
        "SciPy's eigsh, cold": Contender(lambda: by_arpack(a, highest, random)),
        "SciPy's eigsh, warm": Contender(lambda: by_arpack(a, highest, nearby)),
        "SciPy's lobpcg, cold": Contender(lambda: by_lobpcg(a, random)),
        "SciPy's lobpcg, warm": Contender(lambda: by_lobpcg(a, nearby)),
    }
    race(contenders, functools.partial(error_of_pairs, a, w[:PAIRS]), TOLERANCE, rounds)


def race_for_triplets(size: int, rounds: int) -> None:
    print(f"The {TRIPLETS} largest triplets at N = {size}, of values {DECAY}^i", flush=True)
    s = DECAY ** np.arange(RANK)
    a = (orthonormal(size, RANK, 0) * s) @ orthonormal(size, RANK, 1).T
    sharded = jax.device_put(a, by_rows())
    dense, few = compiled(jaxmg.gesvd, sharded), compiled(jaxmg.svds, sharded, k=TRIPLETS)
    contenders = {
        "gesvd": Contender(lambda: dense(sharded)),
        "svds": Contender(lambda: few(sharded), 0.1),
    }
    race(contenders, functools.partial(error_of_triplets, a, s[:TRIPLETS]), ROUNDING, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=8192, help="of eigsh; svds takes half of it")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--only", choices=("eigsh", "svds"))
    options = parser.parse_args()
    if options.size < 2 * RANK or options.size % (2 * DEVICES):
        parser.error(f"--size must be a multiple of {2 * DEVICES}, and at least {2 * RANK}")
    use_cpu_devices(DEVICES)
    with threadpool_limits(DEVICES):
        if options.only != "svds":
            race_for_pairs(options.size, options.rounds)
        if options.only != "eigsh":
            race_for_triplets(options.size // 2, options.rounds)


if __name__ == "__main__":
    main()
