"""A routine on a test matrix that is made on the devices: for tuning and for checking a machine."""

import dataclasses
import functools
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh
from jax.sharding import PartitionSpec as P

from jaxmg._api.cholesky import potri, potrs
from jaxmg._api.eigh import syevd
from jaxmg._api.funm import funm
from jaxmg._api.generalised import sygvd
from jaxmg._api.lu import gesv
from jaxmg._api.qr import gels
from jaxmg._api.svd import gesvd, polar
from jaxmg._core.integers import round_up
from jaxmg._core.numerics import matmul, standard_promotion
from jaxmg._core.status import check
from jaxmg._matrix.grid import GridShape


@dataclasses.dataclass(frozen=True)
class Outcome:
    compile_seconds: float
    seconds: float
    error: float  # the relative residual for one vector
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

    def run(self, routine: str, tile: int | None, backend: str, repeats: int) -> Outcome:
        """The best of ``repeats`` warm calls. It raises if a call's status is not 0."""
        place = {"T_A": tile, "mesh": self._mesh, "grid": self._grid}
        options = {**place, "backend": backend, "return_status": True}
        jitted = jax.jit(functools.partial(_residual, routine, options), out_shardings=P())
        with jax.set_mesh(self._mesh):
            start = time.perf_counter()
            compiled = jitted.lower(self._padded).compile()
            times = [time.perf_counter() - start]
            for _ in range(1 + repeats):
                start = time.perf_counter()
                error, status = jax.block_until_ready(compiled(self._padded))
                times.append(time.perf_counter() - start)
                check(status)
        return Outcome(times[0], min(times[2:]), float(error), max(times[2:]))


@standard_promotion()
def _matrix(rows: int, size: int, dtype: np.dtype) -> jax.Array:
    """Dense, Hermitian and well conditioned: scattered entries, and a shift past their spectrum."""
    i, j = jnp.arange(rows, dtype=jnp.uint32)[:, None], jnp.arange(size, dtype=jnp.uint32)
    bits = (i + 1) * (j + 1) * jnp.uint32(0x9E3779B1) + (i + j) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ bits >> 15) * jnp.uint32(0xC2B2AE35)
    real, imaginary = (x.astype(dtype) / 2**16 - 0.5 for x in (bits >> 16, (bits >> 4) % 2**16))
    entries = real + 1j * jnp.where(i > j, imaginary, -imaginary) if dtype.kind == "c" else real
    return jnp.where(i == j, 2 * size**0.5, entries)


@standard_promotion()
def _residual(routine: str, options: dict[str, Any], padded: jax.Array) -> tuple[jax.Array, ...]:
    a = padded[: padded.shape[1]]
    b = jnp.cos(jnp.arange(len(a)) * 2.0).astype(a.dtype)
    if routine == "syevd":
        w, v, status = syevd(a, **options)
        x = matmul(v, matmul(b, v.conj()) / w)
    elif routine == "sygvd":  # V V^H is the inverse of the second matrix
        _, v, status = sygvd(a * jnp.abs(a), a, **options)
        x = matmul(v, matmul(b, v.conj()))
    elif routine == "funm":
        inverse, status = funm(a, jnp.reciprocal, **options)
        x = matmul(inverse, b)
    elif routine == "gesvd":
        u, s, vh, status = gesvd(a, **options)
        x = matmul(matmul(b.conj(), u) / s, vh).conj()
    elif routine == "polar":
        u, h, status = polar(a, **options)
        error = matmul(u, matmul(h, b)) - matmul(a, b)
        return jnp.linalg.norm(error) / jnp.linalg.norm(matmul(a, b)), status
    elif routine in ("geqrf", "gels"):
        x, status = gels(a, b, **options)
    elif routine == "potri":
        inverse, status = potri(a, **options)
        x = matmul(inverse, b)
    else:
        x, status = (potrs if routine in ("potrf", "potrs") else gesv)(a, b, **options)
    return jnp.linalg.norm(matmul(a, x) - b) / jnp.linalg.norm(b), status
