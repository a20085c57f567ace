"""Verifies a product by the fingerprints of its three matrices.

For different probes p and q, (q^T A) (B p) - q^T C p is about as large as ||A B - C||. The products
with the probes stay split as the matrices are, since a side may be far longer than a shard is wide.
"""

import jax.numpy as jnp
from jax import Array

from jaxmg._checks.fingerprint import fingerprint, own_probes
from jaxmg._checks.screen import Screened
from jaxmg._core.collectives import psum
from jaxmg._core.numerics import error_in_eps
from jaxmg._core.probes import norm_from_forms
from jaxmg._core.scaling import ldexp
from jaxmg._core.status import Status, flag
from jaxmg._matrix import Dimension, DistMatrix

_SLACK = 4  # between a typical error and the limit
_SHORTEST_PARTIAL_SUM = 32  # that BLAS or XLA makes, by blocks or by the lanes of a register


def _inner_products(x: Array, of_x: Dimension, y: Array, of_y: Dimension) -> Array:
    """x^T y for each two vectors, from this device's entries of them."""
    if not of_x.splits_like(of_y):
        return (of_x.whole(x)[:, None] * of_y.whole(y)).sum(-1)
    # XLA adds up a reduction as a tree, where a matrix product might add one term at a time.
    return psum((x[:, None, : of_x.capacity] * y[:, : of_x.capacity]).sum(-1), of_x.among)


def verdict_on_product(
    left: Screened, right: Screened, product: DistMatrix, panel_width: int
) -> Array:
    """The status of A B = C. All norms are Frobenius norms, and K is the number of terms.

    No order of summation leaves an error above K eps ||A|| ||B|| / 2, but that can exceed ||C||.
    Roundings of independent signs reach only sqrt(K) eps ||A|| ||B||. Those of equal terms add up:
    to K eps ||C|| if the terms have one sign, and else to the number of partial sums times
    eps ||A|| ||B||.
    """
    a, b, c = left.fingerprint, right.fingerprint, fingerprint(product, whole=False)
    (rows, columns), terms = product.shape, left.matrix.columns.size
    info, both = jnp.finfo(c.norm.dtype), a.largest_exponent + b.largest_exponent
    q = own_probes(product.rows, c.times_probes.shape[1], product.dtype)
    found = _inner_products(q, product.rows, c.times_probes, product.rows)
    found, norm = (ldexp(x, c.largest_exponent - both) for x in (found, c.norm))
    inner = left.matrix.columns, right.matrix.rows
    expected = _inner_products(a.probes_times, inner[0], b.times_probes, inner[1])
    error = norm_from_forms(expected - found)

    norms, partial_sums = a.norm * b.norm, terms / min(panel_width, _SHORTEST_PARTIAL_SUM)
    typical = _SLACK * error_in_eps(max(rows, terms, columns))  # the passes have long sums too
    coherent = jnp.minimum(partial_sums * norms + terms * norm, terms * norms)
    # The passes take subnormal entries of any of the three for zero.
    flushed = (terms * max(rows, columns)) ** 0.5 * (
        info.tiny * a.scale * b.norm + info.tiny * b.scale * a.norm
    ) + ldexp(jnp.asarray(terms * (rows * columns) ** 0.5, info.dtype), info.minexp - both)
    limit = float(info.eps) * (typical * norms + coherent) + _SLACK * flushed
    return flag(~(jnp.isfinite(c.norm) & (error <= limit)), Status.VERIFICATION_FAILED)
