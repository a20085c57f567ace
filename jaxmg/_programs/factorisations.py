"""JAX's primitives and functions of dense linear algebra, by our routines.

Each takes the operands and the parameters of what it replaces, and gives a list of its results.
"""

import functools
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import PartitionSpec as P

from jaxmg._api import mirrors
from jaxmg._api.lu import getrf
from jaxmg._api.svd import gesvd
from jaxmg._core.numerics import matmul
from jaxmg._core.slicing import pad_to
from jaxmg._core.types import Arrays, Pair
from jaxmg._drivers import reflectors
from jaxmg._drivers.qr import GEQRF
from jaxmg._drivers.trsm import TRSM, substitute
from jaxmg._kernels.dense import Triangle
from jaxmg._launch.call import run
from jaxmg._planning import REPLICATED, ArgSpec, make_plan
from jaxmg._planning.arg_spec import MOST_NARROW
from jaxmg._planning.rhs import rhs_spec
from jaxmg._programs.site import Site

_BELOW_OVERFLOW = 2.0**-10


def cholesky(site: Site, a: Array) -> Arrays:
    finite, is_infinite = _with_finite_diagonal(site.by_rows(a))
    lower = mirrors.cholesky_factor(finite, site.mesh, "L", False, site.backend)
    return [jnp.where(is_infinite & ~jnp.isnan(lower), jnp.inf, lower)]


def _with_finite_diagonal(a: Array) -> Pair:
    """Also where it was +Inf. LAPACK takes that, and users mask a point by an infinite variance."""
    is_infinite = jnp.eye(a.shape[-1], dtype=bool) & (a == jnp.inf)
    return jnp.where(is_infinite, jnp.finfo(a.dtype).max * _BELOW_OVERFLOW, a), is_infinite


def lu(site: Site, a: Array) -> Arrays:
    """Zeros make it square. No pivot is taken from a row of those."""
    *batch, rows, columns = a.shape
    square = pad_to(a, (*batch, *[max(rows, columns)] * 2))
    both, pivots = mirrors.packed_lu(site.by_rows(square), site.mesh, site.backend)
    pivots = pivots[..., : min(rows, columns)]
    return [both[..., :rows, :columns], pivots, lax.linalg.lu_pivots_to_permutation(pivots, rows)]


def triangular_solve(
    site: Site,
    a: Array,
    b: Array,
    *,
    left_side: bool,
    lower: bool,
    transpose_a: bool,
    conjugate_a: bool,
    unit_diagonal: bool,
) -> Arrays:
    """X A = B is A^T X^T = B^T, and a block of the rows of B holds whole columns of B^T."""
    a, columns, axes = site.by_rows(a), b if left_side else b.mT, site.mesh.axis_names
    by_columns = not left_side and columns.shape[-1] > MOST_NARROW
    specs = (P(axes), P(None, axes)) if by_columns else None
    plan = make_plan(TRSM, a, columns, None, site.mesh, specs, "xla", None)
    of_b, adjoint = rhs_spec(plan, columns, a.shape[:-2], plan.dtype), transpose_a == left_side
    how = {"triangle": Triangle(lower, adjoint, unit_diagonal), "conjugate": conjugate_a != adjoint}
    x = run(plan, substitute, [(a, plan.input_spec), (columns, of_b)], of_b, False, **how)
    return [x if left_side else x.mT]


def eigh(
    site: Site,
    a: Array,
    *,
    lower: bool,
    sort_eigenvalues: bool,
    subset_by_index: tuple[int, int] | None,
    algorithm: object,
) -> Arrays:
    triangle, vectors = "L" if lower else "U", site.used[0]
    how = site.mesh, triangle, vectors, subset_by_index, site.backend
    found = mirrors.eigenpairs(site.by_rows(a), *how)
    if vectors:
        return found[::-1]
    return [jnp.zeros((*a.shape[:-1], found.shape[-1]), a.dtype), found]


def svd(
    site: Site,
    a: Array,
    *,
    full_matrices: bool,
    compute_uv: bool,
    subset_by_index: object,
    algorithm: object,
) -> Arrays:
    if not compute_uv:
        return [gesvd(site.by_rows(a), mesh=site.mesh, compute_uv=False, backend=site.backend)]
    u, s, vh = mirrors.svd_factors(site.by_rows(a), site.mesh, full_matrices, site.backend)
    return [s, u, vh]


def qr(site: Site, a: Array, *, pivoting: bool, full_matrices: bool, use_magma: object) -> Arrays:
    return mirrors.qr_factors(site.by_rows(a), site.mesh, full_matrices, True, site.backend)


def geqrf(site: Site, a: Array) -> Arrays:
    a = site.by_rows(a)
    plan = mirrors.default_plan(GEQRF, a, site.mesh, backend="xla")
    outputs = {"reflectors": plan.input_spec, "tau": REPLICATED}
    return run(plan, reflectors.geqrf, [(a, plan.input_spec)], outputs)


def ormqr(site: Site, a: Array, tau: Array, c: Array, *, left: bool, transpose: bool) -> Arrays:
    """C Q is the adjoint of Q^H C^H."""
    a, c = site.by_rows(a), c if left else c.conj().mT
    plan = mirrors.default_plan(GEQRF, a, site.mesh, backend="xla")
    of_c = plan.matrix_spec((c.shape[-2], c.shape[-1]))
    inputs = [(a, plan.input_spec), (tau, ArgSpec(tau.shape[-1:])), (c, of_c)]
    x = run(plan, reflectors.ormqr, inputs, of_c, adjoint=transpose == left)
    return [x if left else x.conj().mT]


def householder_product(site: Site, a: Array, tau: Array) -> Arrays:
    identity = jnp.broadcast_to(jnp.eye(a.shape[-2], a.shape[-1], dtype=a.dtype), a.shape)
    return ormqr(site, a, tau, identity, left=True, transpose=False)


# Functions of jax.numpy.linalg. Our factor stays in its tiles, and guards against growth.


def det(site: Site, a: Array) -> Arrays:
    return [mirrors.det(site.by_rows(a), site.mesh, site.backend)]


def slogdet(site: Site, a: Array) -> Arrays:
    return getrf(site.by_rows(a), mesh=site.mesh, backend=site.backend).slogdet()


def solve(site: Site, a: Array, b: Array) -> Arrays:
    a = site.by_rows(a)
    finite, _ = _with_finite_diagonal(lax.stop_gradient(a))
    factor = getrf(finite, mesh=site.mesh, backend=site.backend)

    def inverse(trans: str, _: Callable, b: Array) -> Array:
        """As in JAX, a column that is not finite spoils no other."""
        b = site.by_rows(b) if b.ndim == 2 and b.shape[1] > MOST_NARROW else b
        is_finite = jnp.isfinite(b).all(0, keepdims=True)
        return jnp.where(is_finite, factor.solve(jnp.where(is_finite, b, 0), trans), jnp.nan)

    inverses = (functools.partial(inverse, trans) for trans in "NT")
    return [lax.custom_linear_solve(lambda x: site.call(matmul, a, x), b, *inverses)]
