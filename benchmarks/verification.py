"""What screening and verification cost, over the whole call; float64, 2 CPU devices.

A difference of two whole calls would drown in noise, so the checks are timed by themselves.
"""

from collections.abc import Callable

import jax
from jax.sharding import PartitionSpec as P

import jaxmg
from jaxmg._checks import eigenpairs, residuals
from jaxmg._checks.fingerprint import ColumnFingerprints, Fingerprint, fingerprint
from jaxmg._checks.screen import screen_hermitian
from jaxmg._core.probes import PROBES
from jaxmg._core.slicing import indices
from jaxmg._kernels.choice import kernels_for
from jaxmg._kernels.survey import longest_head
from jaxmg._matrix.distribution import Distribution
from jaxmg._matrix.grid import Grid
from jaxmg._matrix.matrix import DistMatrix
from problems import PROBLEMS, by_rows, compiled, positive_definite, timed, use_cpu_devices

SOLVE_SIZE, EIGEN_SIZE, GRID = 8192, 6144, Grid(("x",), 2, 1)


def _matrix(rows: jax.Array) -> DistMatrix:
    return DistMatrix(rows, Distribution.blocks((rows.shape[1],) * 2, GRID))


def _screened(rows: jax.Array, count: int = PROBES) -> Fingerprint:
    """The fingerprint, made to depend on the screen so that XLA keeps both."""
    a = _matrix(rows)
    of_a = fingerprint(a, count)
    return of_a._replace(norm=of_a.norm + screen_hermitian(a, of_a))


def of_a_solve(rows: jax.Array) -> jax.Array:
    x, b = (DistMatrix.replicated(rows[k : k + 1], GRID).T for k in (0, 1))
    return residuals.solutions(_screened(rows), x, ColumnFingerprints.of(b), True, False)


def of_growth(rows: jax.Array) -> jax.Array:
    """Each device looks at half of its entries, as in the cyclic layout."""
    return longest_head(rows, 2 * indices(len(rows)) + 1, rows[0, 0])


def of_eigenvalues(rows: jax.Array) -> jax.Array:
    return eigenpairs.eigenvalues(_screened(rows), rows[0, 0], rows[0])


def of_eigenpairs(rows: jax.Array) -> jax.Array:
    return eigenpairs.eigenpairs(
        _screened(rows, eigenpairs.eigenpair_probes(rows.dtype)), rows[0], _matrix(rows).T
    )


def least(call: Callable, argument: object, repeats: int) -> float:
    return min(timed(call, argument)[0] for _ in range(repeats))


def time_on_shards(check: Callable, a: jax.Array) -> float:
    mesh = by_rows().mesh
    mapped = jax.shard_map(check, mesh=mesh, in_specs=P("x"), out_specs=P(), check_vma=False)
    with kernels_for(mesh, a.dtype):
        return least(jax.jit(mapped), a, 6)


def main() -> None:
    use_cpu_devices(2)
    a = jax.device_put(positive_definite(SOLVE_SIZE, "float64"), by_rows())
    solve, growth = time_on_shards(of_a_solve, a), time_on_shards(of_growth, a)
    trial = least(jaxmg.potrf(a).solve, jax.device_get(a[0]), 6)  # one solve checks a factor
    potrs, gesv = (least(PROBLEMS[name].ours, a, 3) for name in ("potrs", "gesv"))
    a = jax.device_put(positive_definite(EIGEN_SIZE, "float64"), by_rows())
    syevd, values = (least(compiled(PROBLEMS[name].ours, a), a, 1) for name in ("syevd", "values"))
    rows = [
        ("potrs", solve, potrs),
        ("gesv", solve + growth, gesv),
        ("potrf", solve + trial, potrs),
        ("getrf", solve + growth + trial, gesv),
        ("syevd", time_on_shards(of_eigenpairs, a), syevd),
        ("syevd, values only", time_on_shards(of_eigenvalues, a), values),
    ]
    for name, checks, whole in rows:
        print(f"{name:28}{checks:6.3f} s of {whole:5.2f} s: {checks / whole:.1%}")


if __name__ == "__main__":
    main()
