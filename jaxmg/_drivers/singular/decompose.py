"""The polar and the singular value decomposition of a matrix that is not wide, without rules.

A tall A is first reduced to the square R of A = Q R.
"""

import jax.numpy as jnp
from jax import Array

from jaxmg._algorithms.svd import Polar, Svd
from jaxmg._backends import local
from jaxmg._backends.choice import largest_local_order, platform_for
from jaxmg._backends.protocol import Backend
from jaxmg._checks.screen import Scaled, Screened
from jaxmg._checks.singular import verdict_on_factors, verdict_on_values
from jaxmg._core.probes import PROBES
from jaxmg._core.status import first_failure
from jaxmg._drivers import qr_steps
from jaxmg._drivers.driver import Outcome, Screen, driver, remade
from jaxmg._drivers.qr_steps import LocalQR
from jaxmg._drivers.solve import in_blocks
from jaxmg._matrix import DistMatrix, Distribution
from jaxmg._planning import Plan
from jaxmg._planning.planner import MOST_NEARLY_SQUARE

_SCREEN = [Screen(is_square=False)]
_FEW_COLUMNS = 64 * PROBES  # on a device


def upright(a: DistMatrix) -> DistMatrix:
    """A, or A^T if A is wide.

    It is split by rows if a device has few columns, or their images of the probes would outweigh
    them.
    """
    a = a.T if a.is_wide else a
    is_thin = a.columns.block < _FEW_COLUMNS and a.rows.size > MOST_NEARLY_SQUARE * a.columns.size
    return a.to(a.distribution.in_rows) if is_thin and a.grid.columns > 1 else a


def _tolerance(plan: Plan) -> float:
    return qr_steps.tolerance(plan, by_lapack=not plan.backend.IS_DISTRIBUTED)


def _check_svd(plan: Plan, a: Screened, svd: Svd, **_: bool) -> Array:
    if svd.u is None or svd.vh is None:
        return verdict_on_values(a, svd.s, _tolerance(plan))
    return verdict_on_factors(a, svd.u, svd.s, svd.vh, _tolerance(plan))


def _check_polar(plan: Plan, a: Screened, found: Polar) -> Array:
    return verdict_on_factors(a, found.u, None, found.h, _tolerance(plan))


@driver(screen=_SCREEN, check=_check_svd, scales="s", results=["u", "s", "vh"])
def svd(plan: Plan, a: Screened, vectors: bool) -> Svd:
    qr, r = _reduced(plan, a)  # A = Q R
    u, s, vh, status = _backend_for(plan).gesvd(r, plan.storage(r.matrix.shape), vectors)
    if u is None or vh is None:
        return Svd(None, s, None, first_failure(qr.status, status) if qr else status)
    found = _times_q(plan, qr, u, a.matrix.distribution)
    vh = vh.to(a.matrix.distribution.resized(vh.shape))
    return Svd(found.x, s, vh, first_failure(found.status, status))


# That of A with its largest entry scaled to O(1), whose values cannot overflow.
normalised_svd = remade(svd, scales=None)


@driver(screen=_SCREEN, check=_check_polar, scales="h", results=["u", "h"])
def polar(plan: Plan, a: Screened) -> Polar:
    qr, r = _reduced(plan, a)
    u, h, status = _backend_for(plan).polar(r, plan.storage(r.matrix.shape))
    found = _times_q(plan, qr, u, a.matrix.distribution)
    h = h.to(a.matrix.distribution.resized(h.shape))
    return Polar(found.x, h, first_failure(found.status, status))


def _reduced(plan: Plan, a: Screened) -> tuple[LocalQR | None, Scaled]:
    """Q and R, or A itself if the backend takes it as it is."""
    (height, width), norm = a.matrix.shape, a.fingerprint.norm
    if height == width or not plan.backend.IS_DISTRIBUTED:
        return None, Scaled(a.matrix, a.power, norm)
    qr = qr_steps.factor(plan, a.matrix)
    return qr, Scaled(qr_steps.upper(qr, width, a.power), jnp.int32(0), norm)


def _times_q(plan: Plan, qr: LocalQR | None, u: DistMatrix, given: Distribution) -> Outcome:
    if qr is None:
        return Outcome(u.to(given), jnp.int32(0))
    return qr_steps.times_q(plan, in_blocks(plan, u), qr, like=given)


def _backend_for(plan: Plan) -> Backend:
    """LAPACK serves on one CPU, and for a small R that is no larger than a shard."""
    platform, is_alone = platform_for(plan.placement), plan.layout.parts == 1
    width, height = sorted(plan.shape)
    if is_alone and platform == "cpu":
        return local
    if is_alone and height == width > 1:  # QDWH does not take a single number
        return plan.backend
    is_small = width <= min(largest_local_order(None, platform), plan.layout.block)
    return local if is_small else plan.backend
