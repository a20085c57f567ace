"""How far right results stay below the limits of verification, and which planted errors it catches.

Every routine runs on the test families and on c + d I. For each check and type it prints:

- the worst checked quantity over its limit, which must stay below 1/4;
- the smallest planted error that is caught, relative to the result and in units of eps, on the
  family that hides it best and on the one that shows it best;
- LAPACK's ratio for the worst planted error that passes only by a check's second limit.

It exits with 1 if a target is missed. OPENBLAS_CORETYPE picks other kernels, which round otherwise.
"""

import argparse
import dataclasses
import functools
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from tqdm import tqdm

import jaxmg
from jaxmg._checks import eigenpairs, residuals
from jaxmg._checks.fingerprint import ColumnFingerprints, Fingerprint, fingerprint
from jaxmg._core.probes import PROBES
from jaxmg._matrix.grid import Grid
from jaxmg._matrix.matrix import DistMatrix
from problems import by_rows, use_cpu_devices

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import adverse, matrices, ratios

MARGIN = 4
LARGE = 1024  # above this order, only c + d I goes to more than the first backend


ALONE = Grid((), 1, 1)


def as_columns(a: jax.Array) -> DistMatrix:
    return DistMatrix.replicated(a.T, ALONE).T


def of_eigenpairs(of_a: Fingerprint, a: jax.Array, w: jax.Array, v: jax.Array) -> jax.Array:
    return eigenpairs.eigenpairs(of_a, w * of_a.scale, as_columns(v))


def of_eigenvalues(of_a: Fingerprint, a: jax.Array, w: jax.Array) -> jax.Array:
    return eigenpairs.eigenvalues(of_a, jnp.trace(a.real * of_a.scale), w * of_a.scale)


def of_solutions(hermitian: bool) -> Callable[..., jax.Array]:
    return lambda of_a, a, x, b: residuals.solutions(
        of_a, as_columns(x), ColumnFingerprints.of(as_columns(b)), hermitian, False
    )


def of_inverse(of_a: Fingerprint, a: jax.Array, x: jax.Array) -> jax.Array:
    return residuals.inverse(of_a, as_columns(x))


def solved_by(routine: Callable) -> Callable[..., tuple]:
    def solve(a: np.ndarray, **how: Any) -> tuple:
        """For a constant, a random, a smooth and a sparse solution or right-hand side."""
        random, largest = matrices.gaussian((len(a),), a.dtype), np.abs(a).max()
        constant = np.full_like(random, np.sqrt(largest))
        b = np.stack([constant, random * constant, a @ (random / len(a) ** 0.5), a[:, 0]], 1)
        x, status = routine(a, b, **how)
        return x, b, status

    return solve


def general_systems(size: int, dtype: str) -> dict[str, np.ndarray]:
    grown = adverse.growing(size, dtype) if size >= 16 and size % 2 == 0 else {}
    return matrices.general_systems(size, dtype) | grown


class Check(NamedTuple):
    families: Callable[[int, str], dict[str, np.ndarray]]
    run: Callable[..., tuple]  # gives the results, then the status
    excess: Callable[..., jax.Array]
    ratio: Callable[..., float]  # LAPACK's
    ratio_limit: float
    planted_in: tuple[int, ...] = (0,)  # which of the results
    probes: Callable[[np.dtype], int] = lambda _: PROBES


EIGEN, SOLVE = ratios.EIGEN_LIMIT, ratios.SOLVE_LIMIT
CHECKS = {
    "syevd": Check(
        matrices.eigenproblems,
        jaxmg.syevd,
        jax.jit(of_eigenpairs),
        ratios.decomposition,
        EIGEN,
        planted_in=(0, 1),
        probes=eigenpairs.eigenpair_probes,
    ),
    "values": Check(
        matrices.eigenproblems,
        lambda a, **how: jaxmg.syevd(a, return_eigenvectors=False, **how),
        jax.jit(of_eigenvalues),
        ratios.eigenvalues,
        EIGEN,
    ),
    "potrs": Check(
        matrices.positive_definite_systems,
        solved_by(jaxmg.potrs),
        jax.jit(of_solutions(hermitian=True)),
        ratios.solution,
        SOLVE,
    ),
    "potri": Check(
        matrices.positive_definite_systems, jaxmg.potri, jax.jit(of_inverse), ratios.inverse, SOLVE
    ),
    "gesv": Check(
        general_systems,
        solved_by(jaxmg.gesv),
        jax.jit(of_solutions(hermitian=False)),
        ratios.solution,
        SOLVE,
    ),
}
fingerprint_of = jax.jit(
    lambda a, count: fingerprint(DistMatrix.replicated(a, ALONE), count), static_argnums=1
)


def without_second_limits(of_a: Fingerprint) -> Fingerprint:
    """They rest on the mean sum or, for eigenpairs, on the further probes."""
    spoiled = of_a.times_probes.at[PROBES:].set(np.nan)
    return of_a._replace(mean_sum=0 * of_a.mean_sum, times_probes=spoiled)


def plantings(result: np.ndarray) -> Iterator[Callable[[float], np.ndarray]]:
    """Ways to spoil the largest value or the last vector, all over or in one entry, by so much."""
    if result.ndim == 1:
        errors = [np.abs(result).max() * (np.arange(len(result)) == np.abs(result).argmax())]
    else:
        noise = matrices.gaussian((len(result),), result.dtype, seed=7)
        length = np.linalg.norm(result[:, -1].astype(np.clongdouble))
        last = np.arange(result.shape[1]) == result.shape[1] - 1
        directions = noise / np.linalg.norm(noise), np.arange(len(result)) == len(result) // 2
        errors = [np.outer(float(length) * direction, last) for direction in directions]
    for error in (each.astype(result.dtype) for each in errors):
        yield lambda size, error=error: result + size * error


@dataclasses.dataclass
class Findings:
    results: int = 0
    false_alarms: int = 0
    worst: tuple[float, str] = (0, "")
    smallest_caught: list[float] = dataclasses.field(default_factory=list)
    worst_admitted: tuple[float, str] = (0, "")

    def add(self, check: Check, a: np.ndarray, case: str, plant: bool, **how: Any) -> None:
        *results, status = jax.device_get(check.run(a, return_status=True, **how))
        self.results += 1
        if status:
            self.false_alarms += 1
            tqdm.write(f"status {status} for {case}")
            return
        of_a = fingerprint_of(a, check.probes(a.dtype))
        self.worst = max(self.worst, (float(check.excess(of_a, a, *results)), case))
        for place in check.planted_in if plant and a.any() else ():
            for spoil in plantings(results[place]):
                admitted = self._plant(check, of_a, a, results, place, spoil)
                self.worst_admitted = max(self.worst_admitted, (admitted, case))

    def _plant(
        self, check: Check, of_a: Fingerprint, a: np.ndarray, right: list, place: int, spoil: Any
    ) -> float:
        """LAPACK's ratio for the largest error that passes, if only by a second limit; else 0."""

        def spoiled(size: float) -> list:
            return [*right[:place], spoil(size), *right[place + 1 :]]

        on_device, size = jnp.asarray(a), 0.01
        for _ in range(3):  # the excess is nearly in proportion to the error
            size = min(1, size / max(float(check.excess(of_a, on_device, *spoiled(size))), 1e-9))
        if check.excess(of_a, on_device, *spoiled(1.2 * size)) > 1:
            self.smallest_caught.append(1.2 * size / np.finfo(a.dtype).eps)
        largest = spoiled(0.98 * size)
        both, first = (
            check.excess(each, on_device, *largest) for each in (of_a, without_second_limits(of_a))
        )
        return check.ratio(a, *largest) if both <= 1 < first else 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[3, 39, 100, 257, 769, 2048])
    parser.add_argument("--types", nargs="+", default=matrices.TYPES)
    parser.add_argument("--checks", nargs="+", default=list(CHECKS))
    parser.add_argument("--backends", nargs="+", default=["xla", "local"])
    chosen = parser.parse_args()
    use_cpu_devices(2)

    found: dict[tuple[str, str], Findings] = defaultdict(Findings)
    made = functools.lru_cache(1)(lambda families, *case: families(*case))
    work = [(n, t, c) for n in chosen.sizes for t in chosen.types for c in chosen.checks]
    for size, dtype, name in tqdm(work, disable=None):
        check = CHECKS[name]
        constant = adverse.nearly_constant(size, dtype)
        for family, a in (made(check.families, size, dtype) | constant).items():
            for backend in chosen.backends[: None if size <= LARGE or family in constant else 1]:
                case, plant = f"{family}, N = {size}, {backend}", backend == chosen.backends[0]
                mesh = by_rows().mesh if backend != "local" else None
                found[name, dtype].add(check, a, case, plant, mesh=mesh, backend=backend)
        jax.clear_caches()

    print("check  type        results alarms  worst  caught from, in eps  admitted  the two cases")
    for (name, dtype), each in sorted(found.items()):
        caught = f"{min(each.smallest_caught):.0f} to {max(each.smallest_caught):.0f}"
        print(
            f"{name:7}{dtype:12}{each.results:7}{each.false_alarms:7}{each.worst[0]:7.3f}"
            f"{caught:>21}{each.worst_admitted[0]:10.1f}  {each.worst[1]}; {each.worst_admitted[1]}"
        )
    sys.exit(
        any(
            each.false_alarms
            or each.worst[0] > 1 / MARGIN
            or each.worst_admitted[0] >= CHECKS[name].ratio_limit
            for (name, _), each in found.items()
        )
    )


if __name__ == "__main__":
    main()
