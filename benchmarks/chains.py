"""Tridiagonal solves and recurrences beside JAX's and lineax's, on the same sharded input.

In float64 on 2 CPU devices, with every array split along its first axis. To compare two
checkouts, run this file with each on PYTHONPATH.
"""

import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import lineax as lx
import numpy as np
from jax import lax

import jaxmg
from problems import by_rows, timed, use_cpu_devices

LENGTHS, BATCHES = (200, 10**4, 10**6, 10**7), (10, 100, 1000)


def in_lax(dl: jax.Array, d: jax.Array, du: jax.Array, b: jax.Array) -> jax.Array:
    return lax.linalg.tridiagonal_solve(dl, d, du, b[..., None])[..., 0]


def in_lineax(dl: jax.Array, d: jax.Array, du: jax.Array, b: jax.Array) -> jax.Array:
    if d.ndim > 1:
        return jax.vmap(in_lineax)(dl, d, du, b)
    operator = lx.TridiagonalLinearOperator(d, dl[1:], du[:-1])
    return lx.linear_solve(operator, b, lx.Tridiagonal(), throw=False).value


def by_scan(a: jax.Array, b: jax.Array) -> jax.Array:
    return lax.scan(lambda x, ab: (ab[0] * x + ab[1],) * 2, jnp.zeros(b.shape[1:]), (a, b))[1]


def by_associative_scan(a: jax.Array, b: jax.Array) -> jax.Array:
    return lax.associative_scan(lambda x, y: (x[0] * y[0], y[0] * x[1] + y[1]), (a, b))[1]


def race(title: str, ours: Callable, peers: dict[str, Callable], arrays: list[jax.Array]) -> None:
    """The contenders take turns for a second, and each one's best time counts."""
    gradient = jax.value_and_grad(lambda arrays: ours(*arrays).sum())
    calls = {name: jax.jit(f) for name, f in {"ours": ours, **peers}.items()}
    given = dict.fromkeys([*calls, "gradient"], arrays)
    if "lax" in peers and len(arrays[0]) >= 1000 and arrays[0].ndim > 1:
        # Sharded, jaxlib's threads wait for each other for ever on 2 cores. One device uses both.
        given |= {key: [jnp.asarray(np.asarray(x)) for x in arrays] for key in peers}
    answers = [call(*given[name]) for name, call in calls.items()]
    for answer in answers[1:]:
        np.testing.assert_allclose(answers[0], answer, rtol=0, atol=1e-12)
    calls["gradient"] = jax.jit(lambda *arrays: gradient(arrays))
    timed(calls["gradient"], *arrays)

    rounds, end = [], time.monotonic() + 1
    while len(rounds) < 3 or time.monotonic() < end:
        rounds.append([timed(call, *given[name])[0] for name, call in calls.items()])
    forward, *others, both = np.min(rounds, 0)
    listed = ", ".join(f"{name} {1e3 * t:.3g}" for name, t in zip(peers, others, strict=True))
    print(
        f"{title:26}{1e3 * forward:7.3g} ms, ratio {forward / min(others):4.2f} to the best of "
        f"{listed}; with gradient {both / forward:.1f} x",
        flush=True,
    )


def main() -> None:
    use_cpu_devices(2)
    random, rows = np.random.default_rng(0), by_rows()
    peers = {"lax": in_lax, "lineax": in_lineax}
    for shape in [*((n,) for n in LENGTHS), *((count, 200) for count in BATCHES)]:
        dl, d, du, b = random.uniform(-1, 1, (4, *shape))
        dl[..., 0] = du[..., -1] = 0
        arrays = jax.device_put([dl, d + 3, du, b], rows)  # lineax does not pivot
        race(f"dominant {shape}", jaxmg.tridiagonal_solve, peers, arrays)
    for size in LENGTHS:  # a long implicit step of diffusion, which needs refinement
        dl, du = np.full((2, size), -1e4)
        dl[0] = du[-1] = 0
        arrays = jax.device_put([dl, np.full(size, 2e4 + 1), du, random.uniform(-1, 1, size)], rows)
        race(f"diffusion {(size,)}", jaxmg.tridiagonal_solve, peers, arrays)
    for shape in [*((n,) for n in LENGTHS), *((200, count) for count in BATCHES)]:
        arrays = jax.device_put(list(random.uniform(-1, 1, (2, *shape))), rows)
        race(
            f"recurrence {shape}",
            jaxmg.linear_recurrence,
            {"scan": by_scan, "associative_scan": by_associative_scan},
            arrays,
        )


if __name__ == "__main__":
    main()
