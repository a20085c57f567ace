"""Fits a Gaussian process's hyperparameters by the gradient of its likelihood, through potrs."""

import argparse
import functools

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

import jaxmg

TRUE = {"amplitude": 1.5, "length": 0.3, "noise": 0.2}


def covariance(logarithms: jax.Array, t: jax.Array, mesh: Mesh) -> jax.Array:
    amplitude, length, noise = jnp.exp(logarithms)
    lag = t[:, None] - t[None]
    k = amplitude**2 * jnp.exp(-0.5 * (lag / length) ** 2) + noise**2 * jnp.eye(len(t))
    return jax.lax.with_sharding_constraint(k, jax.NamedSharding(mesh, P("x")))


@functools.partial(jax.jit, static_argnames="mesh")
def sample(logarithms: jax.Array, t: jax.Array, white: jax.Array, mesh: Mesh) -> jax.Array:
    return jaxmg.potrf(covariance(logarithms, t, mesh), mesh=mesh).lower() @ white


@functools.partial(jax.jit, static_argnames="mesh")
@jax.value_and_grad
def loss(logarithms: jax.Array, t: jax.Array, y: jax.Array, mesh: Mesh) -> jax.Array:
    """The negative log likelihood per point, less a constant."""
    weights, logdet = jaxmg.potrs(covariance(logarithms, t, mesh), y, mesh=mesh, return_logdet=True)
    return (y @ weights + logdet) / (2 * len(y))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=2000)
    size = parser.parse_args().size
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_num_cpu_devices", 2)  # used if there is no GPU
    mesh = Mesh(jax.devices(), ("x",))

    random = np.random.default_rng(0)
    t = random.uniform(0, 20, size)
    y = sample(np.log(list(TRUE.values())), t, random.standard_normal(size), mesh)

    def objective(logarithms: np.ndarray) -> tuple:
        return jax.device_get(loss(logarithms, t, y, mesh))

    fit = scipy.optimize.minimize(objective, np.zeros(3), jac=True, bounds=[(-4, 2)] * 3)
    print(f"{size} points on {mesh.size} devices, {fit.nfev} gradients")
    for (name, true), fitted in zip(TRUE.items(), np.exp(fit.x), strict=True):
        print(f"{name:10} true {true:.3f}  fitted {fitted:.3f}")


if __name__ == "__main__":
    main()
