"""What each device does for those functions of JAX's that no routine matches as it stands.

JAX's functions either symmetrise their input or read one triangle, "L" or "U". Most that read a
triangle still take the whole tangent, as it is. Their plan does not symmetrise it, either.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmg._drivers import cholesky, lu, plain_factors, qr
from jaxmg._drivers.driver import Outcome, driver
from jaxmg._drivers.eigen import syevd as eigenproblem
from jaxmg._drivers.eigen.pairs import Eigenpairs, Wanted
from jaxmg._matrix import DistMatrix
from jaxmg._matrix.matrix import hermitian_from
from jaxmg._planning import Plan

_CHOLESKY_READS_A_TRIANGLE_OF_ITS_TANGENT = jax.__version_info__ >= (0, 11, 2)


def hermitian(plan: Plan, a: DistMatrix, triangle: str | None = None) -> DistMatrix:
    if triangle is None:
        return a.of(_mean(a.local, a.aligned(a.H)))
    return _from_triangle(plan, a, triangle=triangle, adjoint_tangent=False)


def factor(plan: Plan, a: DistMatrix, triangle: str | None, upper: bool) -> DistMatrix:
    """L or L^H. After a failure only its own triangle is NaN."""
    if triangle is None:
        a = hermitian(plan, a)
    elif _CHOLESKY_READS_A_TRIANGLE_OF_ITS_TANGENT:
        a = hermitian_from(a, triangle)
    else:  # our rule for L takes the adjoint of the tangent that JAX's takes
        a = _from_triangle(plan, a, triangle=triangle, adjoint_tangent=triangle == "L")
    lower = cholesky.lower(plan, cholesky.potrf(plan, a)).x.tril()
    return lower.H if upper else lower


def syevd(plan: Plan, a: DistMatrix, wanted: Wanted, triangle: str | None) -> Eigenpairs:
    return eigenproblem.syevd(plan, hermitian(plan, a, triangle), wanted=wanted)


def potrs(plan: Plan, a: DistMatrix, b: DistMatrix, triangle: str) -> Outcome:
    return cholesky.potrs(plan, hermitian(plan, a, triangle), b)


def lu_factor(plan: Plan, a: DistMatrix) -> plain_factors.PackedLU:
    """Plain partial pivoting, however much the entries grow."""
    factor = lu.getrf(plan, a, may_shuffle=False, verify=False)
    return plain_factors.packed(plan, factor, with_columns=False)


class CompleteQR(NamedTuple):
    q: DistMatrix
    r: DistMatrix


def complete_qr(plan: Plan, a: DistMatrix) -> CompleteQR:
    """A square Q, and an R with the shape of the tall A."""
    factor = qr.geqrf(plan, a)
    return CompleteQR(qr.square_q(plan, factor), qr.r(plan, factor, height=a.rows.size))


@jax.custom_jvp
def _mean(x: Array, y: Array) -> Array:
    """The sum could overflow. The halves could underflow, so equal entries stay as they are."""
    if jnp.iscomplexobj(x):
        return lax.complex(_mean(x.real, y.real), _mean(x.imag, y.imag))
    return jnp.where(x == y, x, x / 2 + y / 2)


_mean.defjvp(lambda primals, tangents: (_mean(*primals), tangents[0] / 2 + tangents[1] / 2))


@driver(tangent=lambda plan, found, a, da, adjoint_tangent, **_: da.H if adjoint_tangent else da)
def _from_triangle(plan: Plan, a: DistMatrix, triangle: str, adjoint_tangent: bool) -> DistMatrix:
    return hermitian_from(a, triangle)
