"""Solves an integral equation over several processes. multi_process.slurm starts them.

The equation is Love's, for two charged discs a radius apart:
    f(s) - 1/pi int_{-1}^{1} f(t) / (1 + (s - t)^2) dt = 1.
"""

import argparse
import functools

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

import jaxmg


@functools.partial(jax.jit, static_argnums=(0, 1))
def solve(size: int, mesh: Mesh) -> tuple[jax.Array, ...]:
    """By the midpoint rule. Each device builds only its own rows."""
    step = 2 / size
    s = -1 + step * jnp.arange(0.5, size)
    a = jnp.eye(size) - step / jnp.pi / (1 + (s[:, None] - s[None]) ** 2)
    a = jax.lax.with_sharding_constraint(a, jax.NamedSharding(mesh, P("x")))
    f, status = jaxmg.gesv(a, jnp.ones(size), mesh=mesh, return_status=True)
    return f.mean(), jnp.abs(a @ f - 1).max(), status


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=32768)
    size = parser.parse_args().size
    jax.config.update("jax_enable_x64", True)
    jax.distributed.initialize()  # finds the other processes through Slurm or Open MPI
    mesh = Mesh(jax.devices(), ("x",))

    capacitance, residual, status = solve(size, mesh)
    jaxmg.check(status)  # every process has the same, so all raise or none does
    if jax.process_index() == 0:
        print(f"N = {size} on {mesh.size} devices of {jax.process_count()} processes")
        print(f"capacitance {capacitance:.6f}, residual {residual:.1e}")


if __name__ == "__main__":
    main()
