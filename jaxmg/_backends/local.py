"""The backend for one device or a small matrix: ``jax.lax.linalg`` on the whole of it."""

import jax
import jax.numpy as jnp
from jax import lax

from jaxmg._core.collectives import Axes
from jaxmg._core.lapack import in_one_thread
from jaxmg._core.numerics import adjoint, matmul
from jaxmg._core.status import Status, flag
from jaxmg._kernels.dense import Triangle, cholesky, first_zero
from jaxmg._matrix.layout import Layout

IS_DISTRIBUTED = False
USES_CUDA_FORMS = False
TAKES_NON_FINITE = True


def syevd(
    columns: jax.Array, layout: Layout, axes: Axes, vectors: bool
) -> tuple[jax.Array, jax.Array, jax.Array]:
    v, w = in_one_thread(lax.linalg.eigh, 5 * layout.size**3, columns.T)
    return w, v.T, flag(jnp.isnan(w).any(), Status.NO_CONVERGENCE)


def potrf(columns: jax.Array, layout: Layout, axes: Axes) -> tuple[jax.Array, jax.Array]:
    lower, info = cholesky(columns.T)
    return lower.T, info


def getrf(columns: jax.Array, layout: Layout, axes: Axes) -> tuple[jax.Array, jax.Array, jax.Array]:
    packed, pivots = in_one_thread(lambda a: lax.linalg.lu(a)[:2], layout.size**3, columns.T)
    return packed.T, pivots, first_zero(jnp.diag(packed))


def substitute(
    factor: jax.Array,
    x: jax.Array,
    triangle: Triangle,
    replicated: bool,
    layout: Layout,
    axes: Axes,
) -> jax.Array:
    return triangle.solve(factor, x)


def potri(factor: jax.Array, layout: Layout, axes: Axes) -> jax.Array:
    z = Triangle(lower=True, adjoint=True).solve(factor, jnp.eye(layout.size, dtype=factor.dtype))
    return matmul(adjoint(z), z)
