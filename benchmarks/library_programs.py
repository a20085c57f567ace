"""Programs that know nothing of jaxmg. Each is a scalar function, with the shapes of its arguments.

They import their libraries only when they are traced.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

STEPS_OF_THE_FILTER = 3


class Program(NamedTuple):
    function: Callable[..., Array]
    shapes: Callable[[int], list[tuple[int, ...]]]

    def arguments(self, size: int) -> list[np.ndarray]:
        """Random, with a 2-norm of about 1 for a matrix."""
        random = np.random.default_rng(0)
        shapes = self.shapes(size)
        return [random.standard_normal(x) / (2 * size**0.5 if len(x) > 1 else 1) for x in shapes]


def likelihood(logarithms: Array, x: Array, y: Array) -> Array:
    import tinygp

    amplitude, length, noise = jnp.exp(logarithms)
    kernel = amplitude * tinygp.kernels.ExpSquared(length)
    return tinygp.GaussianProcess(kernel, x, diag=noise).log_probability(y)


def least_squares(decay: Array, x: Array) -> Array:
    """Levenberg and Marquardt's method on an integral equation. Each step is a QR in lineax."""
    import optimistix

    def residual(y: Array, decay: Array) -> Array:
        kernel = jnp.exp(-jnp.abs(x[:, None] - x[None]) * decay**2) / len(x)
        return y + kernel @ jnp.tanh(y) - jnp.sin(x)

    solver = optimistix.LevenbergMarquardt(1e-10, 1e-10)
    return (optimistix.least_squares(residual, solver, jnp.zeros_like(x), decay).value ** 2).sum()


def muon_step(weights: Array, inputs: Array) -> Array:
    import optax

    def loss(weights: Array) -> Array:
        return (jnp.tanh(inputs @ weights) ** 2).sum()

    optimiser = optax.contrib.muon(0.1)
    updates, _ = optimiser.update(jax.grad(loss)(weights), optimiser.init(weights), weights)
    return loss(optax.apply_updates(weights, updates))


def kalman_filter(
    transition: Array,
    observation: Array,
    measurements: Array,
    linalg: object = jnp.linalg,
) -> Array:
    """The negative log-likelihood. With ``linalg=jaxmg.linalg`` it is ported by hand."""
    matmul, solve, slogdet = (getattr(linalg, name) for name in ("matmul", "solve", "slogdet"))
    identity = jnp.eye(len(transition))

    def step(state: tuple[Array, Array], y: Array) -> tuple[tuple[Array, Array], Array]:
        mean = transition @ state[0]
        covariance = matmul(matmul(transition, state[1]), transition.T) + identity
        observed = matmul(observation, covariance)
        innovation, miss = matmul(observed, observation.T) + identity, y - observation @ mean
        gain = solve(innovation, observed).T
        misfit = miss @ solve(innovation, miss) + slogdet(innovation)[1]
        return (mean + gain @ miss, covariance - matmul(gain, observed)), misfit

    return lax.scan(step, (jnp.zeros(len(transition)), identity), measurements)[1].sum()


PROGRAMS = {
    "tinygp": Program(likelihood, lambda n: [(3,), (n,), (n,)]),
    "optimistix": Program(least_squares, lambda n: [(), (n,)]),
    "optax": Program(muon_step, lambda n: [(n, n), (n, n)]),
    "Kalman": Program(kalman_filter, lambda n: [(n, n), (n, n), (STEPS_OF_THE_FILTER, n)]),
}
