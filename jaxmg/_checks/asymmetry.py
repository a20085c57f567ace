"""Tells a matrix that is not Hermitian from the noise of a product in TF32 or bfloat16.

Such noise can be nearly 1% of the matrix, so the norm of E = M - M^H says too little. But it is
spread as the entries of M are, and has random signs. Each function here finds a pattern in E that
rounding does not make, in O(N) work. M is scaled so that its largest entry is from 1 to 2.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmg._core.numerics import abs_squared, adjoint, matmul, typical_rounding
from jaxmg._core.probes import PROBES, norm_from_forms, probed_norm, probes
from jaxmg._kernels.survey import MAX_ASYMMETRY
from jaxmg._matrix import DistMatrix

_SCATTER = 2.5  # room for the ratio of two estimates from a few probes
_ONE_SIGN = 0.999  # a sum over that of the magnitudes, with room for their rounding
_LEAST_ORDER = 4  # in a smaller product, all entries off the diagonal may round to conjugates


def has_low_rank(gaps: Array, products: Array, norm: Array) -> Array:
    """Whether E has a few large singular values, as it does if only a few entries differ.

    Args:
        gaps: The rows E p, for the probes p.
        products: The rows M p.
        norm: The Frobenius norm of M.
    """
    of_m = norm * jnp.maximum(_concentration(products), max(products.shape[1], 1) ** -0.5)
    of_e = probed_norm(gaps) * _concentration(gaps)
    return of_e > _SCATTER * MAX_ASYMMETRY * jnp.maximum(of_m, 1)


def _concentration(products: Array) -> Array:
    """||X^H X|| / ||X||^2, from the rows X p. That is 1 / sqrt(k) for k equal singular values.

    Times ||X||, it gives the size of the singular values that make up most of X.
    """
    gram = matmul(products, adjoint(products))
    return norm_from_forms(gram) / jnp.maximum(gram.trace().real / PROBES, jnp.finfo(gram).tiny)


class Diagonal(NamedTuple):
    """Sums over the rows of a complex M, whose diagonal D would be real but for damping or gain."""

    real_magnitudes: Array
    real_squares: Array
    gap_sum: Array  # of the diagonal of E, which is 2i Im D
    gap_magnitudes: Array
    gap_excess: Array  # over what rounding could make of each entry's real part
    gap_squares: Array
    gap_fourth_powers: Array
    other_gap_squares: Array  # an estimate, for the rest of E

    @classmethod
    def of_block(cls, a: DistMatrix, scale: Array, gaps: Array) -> "Diagonal":
        """This device's terms. ``gaps`` has the rows E p."""
        stored = a.column_major
        own = stored.own_columns
        is_here = stored.rows.owns(own) & (own < a.rows.size)
        d = jnp.where(is_here, stored.own_diagonal() * scale, 0)
        gap, p = 2 * d.imag, probes(a.rows.size).take(own, 1, mode="clip")
        others = abs_squared(gaps.take(own, 1, mode="clip") - 1j * gap * p).mean(0) * is_here
        excess = jnp.maximum(abs(d.imag) - MAX_ASYMMETRY * abs(d.real), 0)
        terms = abs(d.real), d.real**2, gap, abs(gap), excess, gap**2, gap**4, others
        return cls(*jnp.stack(terms).sum(1))

    def has_trace(self, norm: Array) -> Array:
        """Whether E is too nearly of one sign. Equal entries of M may all round one way."""
        return abs(self.gap_sum) > MAX_ASYMMETRY * (norm + self.real_magnitudes)

    def stands_out(self, norm: Array, other_squares: Array, other_count: Array, size: int) -> Array:
        """Whether the diagonal is far less Hermitian than the other entries, and for its size too.

        Those are given by the sum of their squares, and by how many of them are not zero.
        """
        if size < _LEAST_ORDER:
            return jnp.bool_(False)
        gap, rest = jnp.sqrt(self.gap_squares), jnp.sqrt(self.other_gap_squares)
        # Noise can stand out by chance, and the more so the fewer entries make up the gap.
        count = self.gap_squares**2 / self.gap_fourth_powers
        noise = (8 + 256 / count**2) * rest
        is_relatively_large = gap * jnp.sqrt(other_squares) > noise * jnp.sqrt(self.real_squares)
        # A diagonal matrix has nothing to compare with. Its noise is small and of either sign.
        is_no_noise = (self.gap_excess > 0) | (abs(self.gap_sum) > _ONE_SIGN * self.gap_magnitudes)
        is_alone = jnp.where(other_count == 0, is_no_noise, (gap > noise) & is_relatively_large)
        return is_alone & (gap > typical_rounding(size, jnp.float32) * norm)
