"""Fits a Gaussian process with tinygp, which knows nothing of jaxmg, on all devices.

Without the two decorators it is the same program, with the whole kernel matrix on one device.
"""

import argparse

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize
import tinygp

import jaxmg

TRUE = {"amplitude": 1.5, "length": 0.3, "noise": 0.2}


def process(logarithms: jax.Array, t: jax.Array) -> tinygp.GaussianProcess:
    amplitude, length, noise = jnp.exp(logarithms)
    kernel = amplitude**2 * tinygp.kernels.ExpSquared(length)
    return tinygp.GaussianProcess(kernel, t, diag=noise**2)


@jaxmg.distribute
def sample(logarithms: jax.Array, t: jax.Array, key: jax.Array) -> jax.Array:
    return process(logarithms, t).sample(key)


@jaxmg.distribute
def loss(logarithms: jax.Array, t: jax.Array, y: jax.Array) -> jax.Array:
    return -process(logarithms, t).log_probability(y) / len(y)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=2001)
    size = parser.parse_args().size
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_num_cpu_devices", 2)  # used if there is no GPU

    t, start = np.random.default_rng(0).uniform(0, 20, size), np.zeros(3)
    y = sample(np.log(list(TRUE.values())), t, jax.random.key(0))
    print(loss.report(start, t, y))

    gradient = jax.jit(jax.value_and_grad(loss))
    fit = scipy.optimize.minimize(
        lambda x: jax.device_get(gradient(x, t, y)), start, jac=True, bounds=[(-4, 2)] * 3
    )
    print(f"{size} points on {jax.device_count()} devices, {fit.nfev} gradients")
    for (name, true), fitted in zip(TRUE.items(), np.exp(fit.x), strict=True):
        print(f"{name:10} true {true:.3f}  fitted {fitted:.3f}")


if __name__ == "__main__":
    main()
