"""What screening and verification cost, over the whole call; float64, 2 CPU devices.

A difference of two whole calls would drown in noise, so the checks are timed by themselves.
"""

from collections.abc import Callable

import jax
from jax.sharding import PartitionSpec as P

import jaxmg
from jaxmg._routines import verify
from jaxmg._screen import survey
from problems import PROBLEMS, by_rows, compiled, positive_definite, timed, use_cpu_devices

SIZE, AXES = 8192, ("x",)


def of_a_solve(rows: jax.Array) -> jax.Array:
    return verify.solutions(
        survey(rows, AXES), rows[:1], verify.Checksums.of(rows[1:2]), True, False, ()
    )


def of_eigenpairs(rows: jax.Array) -> jax.Array:
    return verify.eigenpairs(survey(rows, AXES), rows[0], rows, AXES)


def least(call: Callable, argument: object, repeats: int) -> float:
    return min(timed(call, argument)[0] for _ in range(repeats))


def time_on_shards(check: Callable, a: jax.Array) -> float:
    mesh = by_rows().mesh
    mapped = jax.shard_map(check, mesh=mesh, in_specs=P("x"), out_specs=P(), check_vma=False)
    return least(jax.jit(mapped), a, 6)


def main() -> None:
    use_cpu_devices(2)
    a = jax.device_put(positive_definite(SIZE, "float64"), by_rows())
    solve, eigenpairs = time_on_shards(of_a_solve, a), time_on_shards(of_eigenpairs, a)
    trial = least(jaxmg.potrf(a).solve, jax.device_get(a[0]), 6)  # one solve checks a factor
    potrs, gesv = (least(PROBLEMS[name].ours, a, 2) for name in ("potrs", "gesv"))
    values = least(compiled(PROBLEMS["values"].ours, a), a, 1)
    rows = [
        ("potrs", solve, potrs),
        ("gesv", solve, gesv),
        ("potrf", solve + trial, potrs),
        ("getrf", solve + trial, gesv),
        ("syevd, over its values only", eigenpairs, values),
    ]
    for name, checks, whole in rows:
        print(f"{name:28}{checks:6.3f} s of {whole:5.2f} s: {checks / whole:.1%}")


if __name__ == "__main__":
    main()
