"""What a backend offers. Each is a module, whose functions run per device inside ``shard_map``.

Arrays hold a column to a row. A ``block`` is a device's block of columns, which for a factorisation
is padded to the packed shape. A backend distributes it, since a library may do that its own way. A
factor is LAPACK's.
"""

from collections.abc import Mapping, Sequence
from typing import Protocol, runtime_checkable

import jax

from jaxmg._kernels.dense import Triangle
from jaxmg._matrix.distribution import Distribution
from jaxmg._matrix.layout import Layout
from jaxmg._matrix.matrix import DistMatrix


class Backend(Protocol):
    IS_DISTRIBUTED: bool  # else every device works on the whole matrix
    TAKES_ANY_GRID: bool  # else only a grid of one row
    USES_CUDA_FORMS: bool  # enough of them to be worth their build
    TAKES_NON_FINITE: bool  # whether NaN and Inf may reach its factorisations

    def syevd(
        self, block: jax.Array, distribution: Distribution, wanted: range, /
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """All eigenvalues, ascending; this device's block of the wanted vectors; and the status.

        If none is wanted, their place has a block of scratch. The matrix has a norm of O(1).
        """

    def sygst(self, block: jax.Array, factor: DistMatrix, /) -> DistMatrix:
        """The lower triangle of L^-1 A L^-H."""

    def diagonalise(
        self, a: DistMatrix, wanted: range, /
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """As `syevd`, for a matrix that is stored as `sygst` leaves it."""

    def potrf(
        self, block: jax.Array, distribution: Distribution, /
    ) -> tuple[DistMatrix, jax.Array]:
        """A = L L^H, and the order of the first minor that is not positive definite, or 0."""

    def getrf(
        self, block: jax.Array, distribution: Distribution, /
    ) -> tuple[DistMatrix, jax.Array, jax.Array]:
        """P A = L U, the row swaps that make P, and the position of the first zero pivot, or 0."""

    def potri(self, factor: DistMatrix, /) -> DistMatrix:
        """The lower triangle of (L L^H)^-1."""

    def substitute(
        self, factor: DistMatrix, x: jax.Array, triangles: Sequence[Triangle], replicated: bool, /
    ) -> jax.Array:
        """Solves with each triangle in turn, for all vectors if ``replicated``, or for a block."""


@runtime_checkable
class SolvesAtOnce(Protocol):
    """A backend that also solves with a whole factor, for ``count`` vectors in blocks."""

    def potrs(self, factor: DistMatrix, x: jax.Array, count: int) -> jax.Array:
        """(L L^H)^-1 x"""

    def getrs(self, factor: DistMatrix, pivots: jax.Array, x: jax.Array, count: int) -> jax.Array:
        """U^-1 L^-1 P x"""


@runtime_checkable
class TakesTiles(Protocol):
    """A backend that also factors columns which are already dealt out to all devices, in tiles."""

    def getrf_of_tiles(
        self, flat: jax.Array, distribution: Distribution, /
    ) -> tuple[DistMatrix, jax.Array, jax.Array]:
        """As `Backend.getrf`."""


@runtime_checkable
class Library(Protocol):
    """A backend on a library, which has limits and a workspace of its own."""

    MAX_TILE: Mapping[str, float]  # by factorisation

    def workspace_entries(self, routine: str, layout: Layout, count: int) -> float:
        """On each device, with ``count`` right-hand sides."""
