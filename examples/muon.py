"""Muon on a sharded weight matrix: each step follows the polar factor of the momentum.

It fits W to X W = Y for an ill-conditioned X, and is held against plain gradient descent.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec as P

import jaxmg

STEPS, MOMENTUM = 60, 0.7
# A gradient has at most the rank of its batch. Its other singular values are rounding, and without
# a threshold the step would follow their arbitrary vectors as far as it does the true ones.
RCOND = 1e-5


@jax.jit
def muon_step(
    weights: jax.Array, momentum: jax.Array, gradient: jax.Array, rate: float
) -> tuple[jax.Array, jax.Array]:
    momentum = MOMENTUM * momentum + gradient
    return weights - rate * jaxmg.polar(momentum, rcond=RCOND)[0], momentum


def main() -> None:
    jax.config.update("jax_num_cpu_devices", 2)  # used if there is no GPU
    rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), ("x",)), P("x"))
    inputs, outputs, rng = 320, 96, np.random.default_rng(0)
    x = rng.standard_normal((1024, inputs)) * np.geomspace(1, 0.03, inputs) / 32
    y = x @ rng.standard_normal((inputs, outputs))
    loss = jax.jit(jax.value_and_grad(lambda weights: ((x @ weights - y) ** 2).sum() / 2))

    weights = momentum = plain = jnp.zeros((inputs, outputs), device=rows)
    for rate in np.linspace(2, 0, STEPS):
        stepped = muon_step(weights, momentum, loss(weights)[1], rate)
        weights, momentum = jax.block_until_ready(stepped)
        plain -= loss(plain)[1]
    print(f"loss with Muon {loss(weights)[0]:.3g}, with gradient descent {loss(plain)[0]:.3g}")


if __name__ == "__main__":
    main()
