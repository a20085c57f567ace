"""The time of a distributed program over that of its port by hand, in float64 on 2 CPU devices."""

import argparse
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import jaxmg
from library_programs import PROGRAMS, kalman_filter
from problems import by_rows, timed, use_cpu_devices


def covariance(logarithms: Array, x: Array) -> Array:
    amplitude, length, noise = jnp.exp(logarithms)
    k = amplitude * jnp.exp(-0.5 * ((x[:, None] - x) / length) ** 2) + noise * jnp.eye(len(x))
    return jax.lax.with_sharding_constraint(k, by_rows())


def likelihood_by_mirrors(logarithms: Array, x: Array, y: Array) -> Array:
    """The same calls as tinygp's."""
    lower = jaxmg.scipy.linalg.cholesky(covariance(logarithms, x), lower=True)
    white = jaxmg.scipy.linalg.solve_triangular(lower, y, lower=True)
    return -(white @ white + len(x) * np.log(2 * np.pi)) / 2 - jnp.log(jnp.diag(lower)).sum()


def likelihood_by_potrs(logarithms: Array, x: Array, y: Array) -> Array:
    """Another program: its gradient needs the inverse, and no derivative of the factor."""
    weights, logdet = jaxmg.potrs(covariance(logarithms, x), y, return_logdet=True)
    return -(y @ weights + logdet + len(x) * np.log(2 * np.pi)) / 2


PORTS = [  # title, program, port, N
    ("tinygp", "tinygp", likelihood_by_mirrors, 4096),
    ("Kalman", "Kalman", functools.partial(kalman_filter, linalg=jaxmg.linalg), 1536),
    ("tinygp against potrs", "tinygp", likelihood_by_potrs, 4096),
]


def best_times(functions: list[Callable], arguments: list[Array], rounds: int) -> np.ndarray:
    """They take turns, and must all give the same."""
    programs = [jax.jit(f).lower(*arguments).compile() for f in functions]
    first, *others = (jax.tree.leaves(program(*arguments)) for program in programs)
    for other in others:
        for x, y in zip(first, other, strict=True):
            np.testing.assert_allclose(x, y, atol=1e-8 * np.abs(y).max())
    return np.min([[timed(x, *arguments)[0] for x in programs] for _ in range(rounds)], 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    use_cpu_devices(2)
    for title, name, port, size in PORTS:
        f, rows = PROGRAMS[name].function, by_rows()
        arguments = [
            jax.device_put(x, rows if x.shape == (size, size) else rows.update(spec=jax.P()))
            for x in PROGRAMS[name].arguments(size)
        ]
        by_hand, ours = best_times([port, jaxmg.distribute(f)], arguments, rounds)
        print(
            f"{title}, N = {size}: by hand {by_hand:.2f} s, distribute {ours / by_hand:.2f} times"
        )
        gradients = [jax.grad(port), jax.grad(jaxmg.distribute(f)), jaxmg.distribute(jax.grad(f))]
        by_hand, outside, inside = best_times(gradients, arguments, rounds)
        ratios = (
            f"grad(distribute) {outside / by_hand:.2f}, distribute(grad) {inside / by_hand:.2f}"
        )
        print(f"  its gradient: by hand {by_hand:.2f} s, {ratios}", flush=True)


if __name__ == "__main__":
    main()
