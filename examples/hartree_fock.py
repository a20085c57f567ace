"""Restricted Hartree-Fock under ``jit``, with every matrix sharded and one factor of the overlap.

The two-electron integrals are stored whole, which limits this to small molecules. Run as it is, it
treats a ring of atoms in the model of Pariser, Parr and Pople.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec as P

import jaxmg

HISTORY, MOST_STEPS, TOLERANCE = 8, 100, 1e-8


def fermi_dirac(w: jax.Array, occupied: int, temperature: float | jax.Array) -> jax.Array:
    """Two electrons at most in each level, and twice ``occupied`` in all."""

    def occupations(potential: jax.Array) -> jax.Array:
        return 2 * jax.nn.sigmoid((potential - w) / temperature)

    def excess(potential: jax.Array) -> jax.Array:
        return occupations(potential).sum() - 2 * occupied

    def bisect(excess: Callable, start: jax.Array) -> jax.Array:
        reach = w[-1] - w[0] + 40 * temperature
        return jax.lax.fori_loop(
            1, 64, lambda k, x: x - reach / 2.0**k * jnp.sign(excess(x)), start
        )

    def divide(linear: Callable, y: jax.Array) -> jax.Array:
        # In a wide gap the slope rounds to zero, and the potential does not matter.
        slope = linear(jnp.ones_like(y))
        return y / jnp.where(slope == 0, 1, slope)

    # A bisection has no derivative of its own, so custom_root takes that of the equation.
    return occupations(jax.lax.custom_root(excess, w.mean(), bisect, divide))


@functools.partial(jax.jit, static_argnames=("occupied", "cutoff", "backend", "warm_start"))
def electronic_energy(
    core: jax.Array,
    overlap: jax.Array,
    repulsion: jax.Array,
    occupied: int,
    cutoff: float | None = None,
    backend: str = "auto",
    temperature: float | None = None,
    warm_start: bool = False,
) -> tuple[jax.Array, jax.Array]:
    """The energy and the number of steps. Each array is split along its first axis.

    For a nearly dependent basis, a ``cutoff`` takes the place of the factor. With a
    ``temperature``, in hartree, the occupations are smeared. With a ``warm_start``, the orbitals
    are iterated from those of the step before, which pays if few of them are occupied.
    """
    if bool(cutoff) + (temperature is not None) + warm_start > 1:
        raise ValueError("Pass only one of cutoff, temperature and warm_start.")
    metric = overlap if cutoff else jaxmg.potrf(overlap, backend=backend)

    def density_of(fock: jax.Array, orbitals: jax.Array) -> tuple[jax.Array, jax.Array]:
        if temperature is not None:
            smeared = functools.partial(fermi_dirac, occupied=occupied, temperature=temperature)
            return jaxmg.funm(fock, smeared, overlap=metric, backend=backend), orbitals
        if warm_start:
            how = {"start": orbitals, "fallback": False, "backend": backend}
            _, c = jaxmg.eigsh(fock, occupied, b=metric, **how)
        else:
            lowest = 0, occupied
            _, c = jaxmg.sygvd(fock, metric, subset_by_index=lowest, cutoff=cutoff, backend=backend)
        return 2 * jaxmg.matmul(c, c, trans_b="T", backend=backend), c

    def fock_of(density: jax.Array) -> jax.Array:
        coulomb = jnp.einsum("ijkl,kl->ij", repulsion, density)
        return core + coulomb - jnp.einsum("ikjl,kl->ij", repulsion, density) / 2

    def step(state: tuple) -> tuple:
        count, trial, focks, errors, _, _, orbitals = state
        density, orbitals = density_of(trial, orbitals)
        fock = fock_of(density)
        # Pulay's mixing: the combination of the last few that has the least error.
        focks, errors = (
            focks.at[count % HISTORY].set(fock),
            errors.at[count % HISTORY].set(fock - trial),
        )
        gram = jnp.einsum("aij,bij->ab", errors, errors)
        sizes = jnp.where(jnp.arange(HISTORY) <= count, jnp.diag(gram) ** -0.5, 0)
        weights = sizes * jnp.linalg.solve(
            gram * jnp.outer(sizes, sizes) + 1e-12 * jnp.eye(HISTORY), sizes
        )
        mixed = jnp.einsum("a,aij->ij", weights / weights.sum(), focks)
        energy = (density * (core + fock)).sum() / 2
        return count + 1, mixed, focks, errors, ((fock - trial) ** 2).mean(), energy, orbitals

    history = jnp.zeros((HISTORY, *core.shape))
    no_guess = jnp.zeros_like(core[:, :occupied])
    steps, *_, energy, _ = jax.lax.while_loop(
        lambda state: (state[0] < MOST_STEPS) & (state[4] > TOLERANCE**2),
        step,
        (0, core, history, history, jnp.inf, 0.0, no_guess),
    )
    return energy, steps


def by_rows(*arrays: np.ndarray) -> list[jax.Array]:
    mesh = jax.sharding.Mesh(jax.devices(), ("x",))
    return [jax.device_put(x, jax.NamedSharding(mesh, P("x"))) for x in arrays]


def ring(sites: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The core Hamiltonian, the overlap and the repulsion, with one orbital at each site."""
    identity, angles = np.eye(sites), 2 * np.pi * np.arange(sites) / sites
    bonds = np.roll(identity, 1, 0) + np.roll(identity, -1, 0)
    distances = 2 * sites / np.pi * np.abs(np.sin((angles[:, None] - angles) / 2))
    coulomb = (distances**2 + 4) ** -0.5
    core = -0.3 * bonds * (1 + np.kron(np.eye(sites // 2), np.ones((2, 2))) / 2) - np.diag(
        coulomb.sum(1) + 0.1 * (np.arange(sites) % 4 == 0)
    )
    return core, identity + 0.01 * bonds, np.einsum("ij,kl,ik->ijkl", identity, identity, coulomb)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_num_cpu_devices", 2)  # used if there is no GPU
    sites = 16 * jax.device_count()
    arrays = by_rows(*ring(sites))
    for name, occupied, options in [
        ("half filled", sites // 2, {}),
        ("half filled and smeared", sites // 2, {"temperature": 0.05}),
        ("two electrons, from warm starts", 1, {"warm_start": True}),
    ]:
        energy, steps = electronic_energy(*arrays, occupied, backend="xla", **options)
        print(f"{name}: electronic energy {energy:.9f} hartree, after {steps} steps")
