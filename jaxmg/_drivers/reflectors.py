"""The QR factor in LAPACK's form: R, the reflectors below it, and their scalars tau."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmg._algorithms.qr import from_scalars
from jaxmg._core.status import nan_unless_ok
from jaxmg._drivers import qr, qr_steps
from jaxmg._drivers.driver import driver
from jaxmg._matrix import DistMatrix
from jaxmg._planning import Plan


class PackedQR(NamedTuple):
    reflectors: DistMatrix
    tau: Array


@driver(opaque=True)
def geqrf(plan: Plan, a: DistMatrix) -> PackedQR:
    factor = qr.geqrf(plan, a)
    both = factor.packed.H.to(factor.given)
    both = both.where(both.past_diagonal < 0, both.ldexp(-factor.powers)).without_padding()
    tau = jnp.diagonal(factor.t, axis1=1, axis2=2).ravel()[: factor.short]
    return PackedQR(
        both.of(nan_unless_ok(factor.status, both.local)), nan_unless_ok(factor.status, tau)
    )


@driver(opaque=True)
def ormqr(plan: Plan, a: DistMatrix, tau: Array, c: DistMatrix, adjoint: bool) -> DistMatrix:
    """Q C or Q^H C, for the square Q."""
    q = from_scalars(a.H.to(plan.storage(a.T.shape)), tau.astype(a.dtype))
    x = c.H.to(qr_steps.beside(q.packed, c.shape))
    return plan.backend.apply_q(q, x, adjoint, False, False).H.to(c.distribution)
