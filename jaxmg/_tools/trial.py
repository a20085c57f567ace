"""A routine on a test matrix that is made on the devices: for tuning and for checking a machine."""

import dataclasses
import functools
import time

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import AxisType, Mesh
from jax.sharding import PartitionSpec as P

from jaxmg._core.integers import round_up
from jaxmg._core.numerics import standard_promotion
from jaxmg._core.status import check
from jaxmg._matrix import GridShape
from jaxmg._tools.residuals import residual


@dataclasses.dataclass(frozen=True)
class Outcome:
    error: float  # the relative residual for one vector
    seconds: float  # of the fastest warm call
    slowest: float


class Trial:
    """Only vectors leave ``jit``, so the matrix stays sharded whatever its order."""

    def __init__(
        self, size: int, mesh: Mesh, dtype: np.dtype, grid: GridShape | None = None
    ) -> None:
        self._grid = grid
        self._mesh = mesh.update(axis_types=(AxisType.Auto,) * len(mesh.axis_names))
        rows = jax.NamedSharding(self._mesh, P(self._mesh.axis_names))
        with jax.set_mesh(self._mesh):
            make = functools.partial(_matrix, round_up(size, mesh.size), size, dtype)
            self._padded = jax.jit(make, out_shardings=rows)()

    def lower(self, routine: str, tile: int | None, backend: str) -> jax.stages.Lowered:
        place = {"T_A": tile, "mesh": self._mesh, "grid": self._grid, "backend": backend}
        jitted = jax.jit(functools.partial(residual, routine, place), out_shardings=P())
        with jax.set_mesh(self._mesh):
            return jitted.lower(self._padded)

    def call(self, compiled: jax.stages.Compiled, repeats: int) -> Outcome:
        """Once to warm up, and ``repeats`` times more. It raises if a call's status is not 0."""
        times = []
        with jax.set_mesh(self._mesh):
            for _ in range(1 + repeats):
                start = time.perf_counter()
                error, status = jax.block_until_ready(compiled(self._padded))
                times.append(time.perf_counter() - start)
                check(status)
        return Outcome(float(error), min(times[1:]), max(times[1:]))

    def run(
        self, routine: str, tile: int | None, backend: str, repeats: int
    ) -> tuple[float, Outcome]:
        """The seconds that it takes to trace and compile, and the outcome of `call`."""
        start = time.perf_counter()
        compiled = self.lower(routine, tile, backend).compile()
        compile_seconds = time.perf_counter() - start
        return compile_seconds, self.call(compiled, repeats)


@standard_promotion()
def _matrix(rows: int, size: int, dtype: np.dtype) -> Array:
    """Dense, Hermitian and well conditioned: scattered entries, and a shift past their spectrum."""
    i, j = jnp.arange(rows, dtype=jnp.uint32)[:, None], jnp.arange(size, dtype=jnp.uint32)
    bits = (i + 1) * (j + 1) * jnp.uint32(0x9E3779B1) + (i + j) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ bits >> 15) * jnp.uint32(0xC2B2AE35)
    real, imaginary = (x.astype(dtype) / 2**16 - 0.5 for x in (bits >> 16, (bits >> 4) % 2**16))
    entries = real + 1j * jnp.where(i > j, imaginary, -imaginary) if dtype.kind == "c" else real
    return jnp.where(i == j, 2 * size**0.5, entries)
