"""A truncation step of a tensor network, and the gradient through it.

A few layers of gates act on a chain of spins in singlet pairs, and the bond in the middle is then
cut down to its largest singular values. With isotropic gates those come in multiplets, where the
usual derivative of an SVD divides by zero. The loss is the energy of the truncated state.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec as P

import jaxmg

SITES, LAYERS = 12, 6
BOND = 4  # a singlet and a whole triplet
FLIP = np.array([[0, 0, 0, 0], [0, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 0]]) / 2  # Sx Sx + Sy Sy
ALIGN = np.diag([1, -1, -1, 1]) / 4  # Sz Sz
HAMILTONIAN = FLIP + ALIGN / 2  # of two neighbours


def on_neighbours(operator: jax.Array, state: jax.Array, site: int) -> jax.Array:
    return jnp.einsum("ij,ajb->aib", operator, state.reshape(2**site, 4, -1)).ravel()


def evolved(step: jax.Array, anisotropy: jax.Array) -> jax.Array:
    """The state, as a matrix between the two halves of the chain."""
    gate = jax.scipy.linalg.expm(-step * (FLIP + anisotropy * ALIGN))
    state = jnp.ones(1)
    for _ in range(SITES // 2):
        state = jnp.kron(state, np.array([0.0, 1, -1, 0]))
    for layer in range(1, LAYERS + 1):
        for site in range(layer % 2, SITES - 1, 2):
            state = on_neighbours(gate, state, site)
    return state.reshape(2 ** (SITES // 2), -1)


def energy(parameters: jax.Array, mesh: jax.sharding.Mesh) -> tuple[jax.Array, jax.Array]:
    """That of the truncated state, and the singular values that were kept."""
    # The matrix is small enough for "auto" to gather it, and for a dense SVD to be faster.
    how = {"mesh": mesh, "in_specs": P("x"), "backend": "xla", "fallback": False}
    u, s, vh = jaxmg.svds(evolved(*parameters), BOND, diagonal=False, **how)
    state = (u @ s @ vh).ravel()
    image = sum(on_neighbours(HAMILTONIAN, state, site) for site in range(SITES - 1))
    return state @ image / (state @ state), jnp.diag(s) / s[0, 0]


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_num_cpu_devices", 2)  # used if there is no GPU
    mesh = jax.sharding.Mesh(jax.devices(), ("x",))
    with_gradient = jax.jit(jax.value_and_grad(energy, has_aux=True), static_argnums=1)

    parameters = np.array([0.8, 1.0])
    (value, kept), gradient = with_gradient(parameters, mesh)
    print(f"energy {value:.9f}, with the singular values {kept}")
    for name, slope, change in zip(("step", "anisotropy"), gradient, 1e-5 * np.eye(2), strict=True):
        above, below = (with_gradient(parameters + x, mesh)[0][0] for x in (change, -change))
        print(f"{name}: gradient {slope:.9f}, finite difference {(above - below) / 2e-5:.9f}")


if __name__ == "__main__":
    main()
