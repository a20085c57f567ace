"""Diagonalises the spin-1/2 Heisenberg ring, H = sum_i S_i . S_{i+1}, in the sector Sz = 0.

It uses the GPUs present, or else several CPU devices.
"""

import argparse
import functools
import os
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec as P

import jaxmg

KNOWN_GROUND_STATES = {8: -3.6510934089, 14: -6.2635495335}


def hamiltonian(sites: int) -> np.ndarray:
    """H in the basis of bit strings with as many spins up as down."""
    states = np.flatnonzero(np.bitwise_count(np.arange(2**sites)) == sites // 2)
    index = np.arange(len(states))
    h = np.zeros((len(states), len(states)))
    for site in range(sites):
        bond = 1 << site | 1 << (site + 1) % sites
        opposed = np.bitwise_count(states & bond) == 1
        h[index, index] += np.where(opposed, -0.25, 0.25)
        h[index[opposed], states.searchsorted(states[opposed] ^ bond)] += 0.5  # flip both spins
    return h


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=int, default=14, choices=range(4, 19, 2))
    parser.add_argument("--backend", choices=("cusolvermg", "xla", "local"))
    options = parser.parse_args()

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_num_cpu_devices", 4 if (os.cpu_count() or 1) >= 4 else 2)
    devices = jax.devices()
    backend = options.backend or ("cusolvermg" if devices[0].platform == "gpu" else "xla")
    mesh = jax.make_mesh((len(devices),), ("x",), axis_types=(jax.sharding.AxisType.Auto,))

    h = hamiltonian(options.sites)
    tile = jaxmg.choose_tile_size(len(h), len(devices), backend=backend)
    print(f"Heisenberg ring  {options.sites} sites, J = 1, Sz = 0, N = {len(h)}")
    print(f"backend          {backend}")
    print(f"devices          {len(devices)} x {devices[0].device_kind}")
    print(f"tile size        {tile}", flush=True)

    h = jax.device_put(h, jax.NamedSharding(mesh, P("x") if len(h) % len(devices) == 0 else P()))
    solve = functools.partial(jaxmg.syevd, T_A=tile, mesh=mesh, backend=backend, return_status=True)
    start = time.perf_counter()
    with jaxmg.progress():
        compiled = jax.jit(solve).lower(h).compile()
        ready = time.perf_counter()
        energies, states, status = jax.block_until_ready(compiled(h))
    seconds = time.perf_counter() - ready
    print(f"time             {seconds:.2f} s (compiling: {ready - start:.2f} s)")
    jaxmg.check(status)

    residual = jnp.linalg.norm(h @ states - states * energies[None]) / jnp.linalg.norm(h)
    print(f"residual         {residual:.1e}  (|HV - VE| / |H|)")
    print(f"ground state     {energies[0]:.10f}")
    if known := KNOWN_GROUND_STATES.get(options.sites):
        print(f"known value      {known:.10f}")
        if abs(energies[0] - known) > 1e-10:
            sys.exit("The ground-state energy is wrong.")


if __name__ == "__main__":
    main()
