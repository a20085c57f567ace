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


def main() -> None:
    use_cpu_devices(2)
    a = jax.device_put(positive_definite(SIZE, "float64"), by_rows())
    solve, eigenpairs = (
        least(
            jax.jit(
                jax.shard_map(
                    f, mesh=a.sharding.mesh, in_specs=P("x"), out_specs=P(), check_vma=False
                )
            ),
            a,
            6,
        )
        for f in (of_a_solve, of_eigenpairs)
    )
    b = jax.device_get(a[0])
    trial = least(jaxmg.potrf(a).solve, b, 6)  # a factor is checked by one solve
    potrs, gesv = (least(PROBLEMS[name].ours, a, 2) for name in ("potrs", "gesv"))
    rows = [
        ("potrs", solve, potrs),
        ("gesv", solve, gesv),
        ("potrf", solve + trial, potrs),
        ("getrf", solve + trial, gesv),
        (
            "syevd, over its values only",
            eigenpairs,
            least(compiled(PROBLEMS["values"].ours, a), a, 1),
        ),
    ]
    for name, checks, whole in rows:
        print(f"{name:28}{checks:6.3f} s of {whole:5.2f} s: {checks / whole:.1%}")


if __name__ == "__main__":
    main()
