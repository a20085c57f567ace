"""What a backend offers. Each is a module, whose functions run per device inside ``shard_map``.

Matrices are stored one column to a row. ``columns`` is a device's block of columns, which for a
factorisation is padded to the layout's capacity. A factor is LAPACK's, in the cyclic layout.
"""

from typing import Protocol, runtime_checkable

import jax

from jaxmg._core.collectives import Axes
from jaxmg._kernels.dense import Triangle
from jaxmg._matrix.layout import Layout


class Backend(Protocol):
    IS_DISTRIBUTED: bool  # else every device works on the whole matrix
    USES_CUDA_FORMS: bool  # enough of them to be worth their build
    TAKES_NON_FINITE: bool  # whether NaN and Inf may reach its factorisations

    def syevd(
        self, columns: jax.Array, layout: Layout, axes: Axes, vectors: bool, /
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The ascending eigenvalues, this device's block of eigenvectors, and the status."""

    def potrf(
        self, columns: jax.Array, layout: Layout, axes: Axes, /
    ) -> tuple[jax.Array, jax.Array]:
        """A = L L^H, and the order of the first minor that is not positive definite, or 0."""

    def getrf(
        self, columns: jax.Array, layout: Layout, axes: Axes, /
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """P A = L U, the row swaps that make P, and the position of the first zero pivot, or 0."""

    def potri(self, factor: jax.Array, layout: Layout, axes: Axes) -> jax.Array:
        """The lower triangle of (L L^H)^-1, in the cyclic layout."""

    def substitute(
        self,
        factor: jax.Array,
        x: jax.Array,
        triangle: Triangle,
        replicated: bool,
        layout: Layout,
        axes: Axes,
        /,
    ) -> jax.Array:
        """Solves with one triangle, for all the vectors if they are ``replicated``, or a block."""


@runtime_checkable
class SolvesAtOnce(Protocol):
    """A backend that also solves with a whole factor, for ``count`` vectors in blocks."""

    def potrs(
        self, factor: jax.Array, x: jax.Array, count: int, layout: Layout, axes: Axes
    ) -> jax.Array:
        """(L L^H)^-1 x"""

    def getrs(
        self,
        factor: jax.Array,
        pivots: jax.Array,
        x: jax.Array,
        count: int,
        layout: Layout,
        axes: Axes,
    ) -> jax.Array:
        """U^-1 L^-1 P x"""
