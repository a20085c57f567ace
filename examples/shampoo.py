"""Shampoo (Gupta, Koren and Singer, ICML 2018) on a sharded weight matrix.

It fits W to X W = Y for an ill-conditioned X, and is held against plain gradient descent.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec as P

import jaxmg

DAMPING = 1e-6


class State(NamedTuple):
    weights: jax.Array
    left: jax.Array  # the sum of G G^T
    right: jax.Array  # the sum of G^T G


def inverse_fourth_root(w: jax.Array) -> jax.Array:
    return (jnp.maximum(w, 0) + DAMPING) ** -0.25


@jax.jit
def shampoo_step(state: State, gradient: jax.Array, rate: float) -> State:
    """W <- W - rate L^(-1/4) G R^(-1/4). No device holds any of these matrices whole."""
    left = state.left + jaxmg.matmul(gradient, gradient, trans_b="T")
    right = state.right + jaxmg.matmul(gradient, gradient, trans_a="T")
    half = jaxmg.funm_multiply(left, inverse_fourth_root, gradient)
    update = jaxmg.matmul(half, jaxmg.funm(right, inverse_fourth_root))
    return State(state.weights - rate * update, left, right)


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_num_cpu_devices", 2)  # used if there is no GPU
    rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), ("x",)), P("x"))
    inputs, outputs, rng = 320, 96, np.random.default_rng(0)
    x = rng.standard_normal((1024, inputs)) * np.geomspace(1, 0.03, inputs) / 32
    y = x @ rng.standard_normal((inputs, outputs))
    loss = jax.jit(jax.value_and_grad(lambda weights: ((x @ weights - y) ** 2).sum() / 2))

    shapes = (inputs, outputs), (inputs, inputs), (outputs, outputs)
    state = State(*(jnp.zeros(shape, device=rows) for shape in shapes))
    plain = state.weights
    for _ in range(40):
        state = jax.block_until_ready(shampoo_step(state, loss(state.weights)[1], 8.0))
        plain -= loss(plain)[1]
    ours, theirs = loss(state.weights)[0], loss(plain)[0]
    print(f"loss with Shampoo {ours:.3g}, with gradient descent {theirs:.3g}")


if __name__ == "__main__":
    main()
