"""Compile time against N, and the cost of a small eager call, in float64 on 2 CPU devices."""

import functools
import statistics
import time

import jax
import jax.numpy as jnp

import jaxmg
from problems import PROBLEMS, by_rows, compiled, timed, use_cpu_devices

SMALL, CALLS = 64, 2000


def compile_seconds(name: str, size: int) -> float:
    """Tracing, lowering and compiling, from empty caches."""
    jax.clear_caches()
    start = time.perf_counter()
    compiled(
        PROBLEMS[name].ours, jax.ShapeDtypeStruct((size, size), "f8", sharding=by_rows()), T_A=64
    )
    return time.perf_counter() - start


def small_call_seconds(name: str) -> list[float]:
    """The median of our eager call and of the jitted ``jnp.linalg``, called in turn."""
    problem = PROBLEMS[name]
    a = problem.matrix(SMALL, "float64")
    arguments = [jax.device_put(a, by_rows())]
    calls = [problem.ours, jax.jit(problem.in_jax)]
    if name in ("potrs", "gesv"):
        arguments.append(jnp.ones(SMALL, device=by_rows().update(spec=jax.P())))
        calls = [getattr(jaxmg, name), jax.jit(jnp.linalg.solve)]
    for call in calls:
        problem.verify(a, jax.device_get(call(*arguments)))
    with jax.no_tracing():
        rounds = [[timed(call, *arguments)[0] for call in calls] for _ in range(CALLS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def main() -> None:
    use_cpu_devices(2)
    for name in PROBLEMS:
        ours, theirs = small_call_seconds(name)
        times = f"{1e6 * ours:.0f} us, jnp.linalg {1e6 * theirs:.0f} us"
        print(f"{name:8}warm call at N = {SMALL}: {times}, ratio {ours / theirs:.2f}", flush=True)
    for name in PROBLEMS:
        small, large = map(functools.partial(compile_seconds, name), (2048, 32768))
        times = f"{small:.1f} s at N = 2048, {large:.1f} s at 32768"
        print(f"{name:8}compiles in {times}, ratio {large / small:.2f}", flush=True)


if __name__ == "__main__":
    main()
