"""What a backend offers. Each is a module, whose functions run per device inside ``shard_map``.

They take and give a `DistMatrix`. ``storage`` is the block-cyclic distribution that the plan chose
for the matrix, and a factor is LAPACK's, in that distribution. A backend that lacks a function
takes it from ``xla``.
"""

from collections.abc import Mapping, Sequence
from typing import Protocol, runtime_checkable

from jax import Array

from jaxmg._algorithms.eigh import Spectrum
from jaxmg._algorithms.eigh.origin import Origin
from jaxmg._algorithms.pivoting import Pivots
from jaxmg._algorithms.qr import Reflectors
from jaxmg._algorithms.svd import Polar, Svd
from jaxmg._checks.screen import Scaled
from jaxmg._kernels.dense import Triangle
from jaxmg._matrix import DistMatrix, Distribution, Layout


class Backend(Protocol):
    IS_DISTRIBUTED: bool  # else every device works on the whole matrix
    TAKES_ANY_GRID: bool  # else only a grid of one row
    USES_CUDA_FORMS: bool  # enough of them to be worth their build
    TAKES_NON_FINITE: bool  # whether NaN and Inf may reach its factorisations

    def input_distribution(self, storage: Distribution, /) -> Distribution:
        """That in which `potrf` and `getrf` take the matrix, which they overwrite."""

    def potrf(self, a: DistMatrix, storage: Distribution, /) -> tuple[DistMatrix, Array]:
        """A = L L^H, and the order of the first minor that is not positive definite, or 0."""

    def getrf(self, a: DistMatrix, storage: Distribution, /) -> tuple[DistMatrix, Array, Array]:
        """P A = L U, the row swaps that make P, and the position of the first zero pivot, or 0."""

    def substitute(
        self, factor: DistMatrix, b: DistMatrix, triangles: Sequence[Triangle], /
    ) -> DistMatrix:
        """Solves with each triangle in order. ``b`` is ``replicated``, or ``in_columns``."""

    def potrs(self, factor: DistMatrix, b: DistMatrix, /) -> DistMatrix:
        """(L L^H)^-1 B, for a ``b`` as in `substitute`."""

    def getrs(self, factor: DistMatrix, pivots: Pivots, b: DistMatrix, /) -> DistMatrix:
        """U^-1 L^-1 P B, likewise."""

    def potri(self, factor: DistMatrix, /) -> DistMatrix:
        """The lower triangle of (L L^H)^-1."""

    def syevd(
        self, a: DistMatrix, storage: Distribution, wanted: range, origin: Origin | None = None, /
    ) -> Spectrum:
        """The eigenpairs of a matrix in any distribution, whose norm is O(1).

        With an ``origin``, the ``wanted`` vectors are counted from that.
        """

    def sygst(self, a: DistMatrix, factor: DistMatrix, /) -> DistMatrix:
        """The lower triangle of L^-1 A L^-H."""

    def diagonalise(
        self, a: DistMatrix, wanted: range, origin: Origin | None = None, /
    ) -> Spectrum:
        """As `syevd`, for a matrix that is stored as `sygst` leaves it."""

    def gemm(
        self,
        a: DistMatrix,
        b: DistMatrix,
        target: Distribution,
        width: int | None = None,
        power: Array | None = None,
        /,
    ) -> DistMatrix:
        """2^power A B, by panels of at most ``width``."""

    def geqrf(self, adjoint: DistMatrix, /) -> Reflectors:
        """A = Q R, in the place of A^H."""

    def apply_q(
        self, q: Reflectors, adjoint: DistMatrix, undo: bool, is_upper: bool, in_order: bool, /
    ) -> DistMatrix:
        """From B^H to (Q B)^H, or to (Q^H B)^H if ``undo``. The last two are hints."""

    def polar(self, a: Scaled, storage: Distribution, /) -> Polar:
        """A = U H. A distributed matrix must be square, and no other may be wide."""

    def gesvd(self, a: Scaled, storage: Distribution, vectors: bool, /) -> Svd:
        """A = U diag(s) V^H, likewise."""


@runtime_checkable
class Library(Protocol):
    """A backend on a library, which has limits and a workspace of its own."""

    MAX_TILE: Mapping[str, float]  # by factorisation

    def workspace_entries(self, routine: str, layout: Layout, count: int) -> float:
        """On each device, with ``count`` right-hand sides."""
