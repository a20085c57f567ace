"""The spectrum, the steady state and the evolution of an open quantum system.

A chain of spins in a transverse field loses excitations to its surroundings. The Lindbladian of n
spins acts on their density matrix, so its order is 4^n.
"""

import argparse
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec as P

import jaxmg

FIELD, COUPLING, DECAY = 0.8, 1.0, 0.5
TIME_STEP, STEPS = 0.5, 20
X, Z, LOWERING = np.array([[0, 1], [1, 0]]), np.diag([1, -1]), np.array([[0, 0], [1, 0]])


def on_site(operator: np.ndarray, site: int, sites: int) -> np.ndarray:
    return np.kron(np.kron(np.eye(2**site), operator), np.eye(2 ** (sites - site - 1)))


def lindbladian(sites: int, mesh: jax.sharding.Mesh) -> jax.Array:
    """It acts on a density matrix whose rows are laid end to end. No device holds all of it."""
    x, z, jumps = ([on_site(op, k, sites) for k in range(sites)] for op in (X, Z, LOWERING))
    h = FIELD * sum(x) + COUPLING * sum(z[k] @ z[k + 1] for k in range(sites - 1))
    drift, size = -1j * h - DECAY / 2 * sum(c.T @ c for c in jumps), 2**sites

    # L rho = drift rho + rho drift^H + decay (the sum of c rho c^H)
    terms = [(drift, np.eye(size)), (np.eye(size), drift), *((DECAY * c, c) for c in jumps)]
    on_left, on_right = (jnp.asarray(np.stack(x), complex) for x in zip(*terms, strict=True))

    def entry(i: jax.Array, j: jax.Array) -> jax.Array:
        pairs = zip(on_left, on_right, strict=True)
        return sum(a[i // size, j // size] * b[i % size, j % size].conj() for a, b in pairs)

    return jaxmg.ShardedMatrix.from_function(entry, (size**2, size**2), mesh, P("x")).array


@functools.partial(jax.jit, static_argnames="backend")
def solve(generator: jax.Array, start: jax.Array, backend: str = "auto") -> tuple[jax.Array, ...]:
    """The eigenvalues, the steady state, the state after each step, and the two statuses."""
    w, v, of_spectrum = jaxmg.geev(generator, backend=backend, return_status=True)
    steady = v[:, w.real.argmax()].reshape(start.shape)

    step, of_step = jaxmg.expm(TIME_STEP * generator, backend=backend, return_status=True)
    _, states = jax.lax.scan(lambda rho, _: (step @ rho,) * 2, start.ravel(), length=STEPS)
    states = states.reshape(STEPS, *start.shape)
    return w, steady / steady.trace(), states, jnp.stack([of_spectrum, of_step])


def all_up(sites: int) -> np.ndarray:
    return np.diag(np.arange(2**sites) == 0).astype(complex)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=int, default=5)
    sites = parser.parse_args().sites
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_num_cpu_devices", 2)  # used if there is no GPU
    mesh = jax.sharding.Mesh(jax.devices(), ("x",))

    w, steady, states, statuses = solve(lindbladian(sites, mesh), all_up(sites))
    jaxmg.check(statuses)
    magnetisation = sum(on_site(Z, k, sites) for k in range(sites)) / sites
    print(f"order {len(w)}; the slowest mode decays at the rate {-np.sort(w.real)[-2]:.6f}")
    for k in range(3, STEPS, 4):
        value = np.trace(magnetisation @ states[k]).real
        print(f"magnetisation at t = {TIME_STEP * (k + 1):4.1f}: {value:9.6f}")
    print(f"in the steady state:       {np.trace(magnetisation @ steady).real:9.6f}")


if __name__ == "__main__":
    main()
