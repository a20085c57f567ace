"""Times three types on 2 CPU devices, beside ``jnp.linalg`` on the same input."""

import jax

from problems import PROBLEMS, best_time, by_rows, compiled, use_cpu_devices

SIZES = {"syevd": 2048, "values": 2048, "potrs": 4096, "gesv": 4096}


def main() -> None:
    use_cpu_devices(2)
    print(f"{'':20}{'N':>6}{'jaxmg':>8}{'jnp':>8}{'ratio':>8}")
    for dtype in ("float32", "float64", "complex128"):
        for name, size in SIZES.items():
            problem = PROBLEMS[name]
            a = problem.matrix(size, dtype)
            sharded = jax.device_put(a, by_rows())
            ours, theirs = (
                best_time(problem, a, compiled(function, sharded), sharded)
                for function in (problem.ours, problem.in_jax)
            )
            print(
                f"{name:8}{dtype:12}{size:6}{ours:8.2f}{theirs:8.2f}{ours / theirs:8.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
