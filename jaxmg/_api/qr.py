"""The QR factorisation, and least squares."""

import dataclasses
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxmg._api.factor import Factor, x_and_status
from jaxmg._api.inputs import rectangular_rhs, threshold
from jaxmg._api.records import solver
from jaxmg._core.arguments import require_array, require_fraction, require_trans, working_type
from jaxmg._core.numerics import typical_rounding
from jaxmg._core.types import Matrix, Results
from jaxmg._drivers import qr
from jaxmg._drivers.qr_steps import LocalQR
from jaxmg._drivers.singular import gesvd as singular
from jaxmg._launch.call import as_vector, run
from jaxmg._launch.whole_function import takes_sharded_matrices
from jaxmg._matrix import AnyMesh, GridShape, Shape
from jaxmg._planning import Specs, make_plan


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class QRFactor(Factor):
    """The factors of A = Q R, as `geqrf` returns them. It is a pytree, and stays distributed.

    They are thin: for A of shape (M, N) and K = min(M, N), Q is (M, K) and R is (K, N). Their signs
    are LAPACK's. Their derivatives need the first K columns of A to be independent, or are NaN.

    Attributes:
        status: A replicated int32. It is 0, whatever the rank, or a negative `Status`. Unless it is
            0, every method returns NaN.
    """

    _LOCAL = LocalQR

    def q(self) -> Array:
        """Q as an ordinary matrix, sharded as ``in_specs`` says."""
        plan = self._plan
        return self._run(qr.q, plan.matrix_spec((plan.shape[0], min(plan.shape))))

    def r(self) -> Array:
        """R as an ordinary matrix, zero below the diagonal and sharded as ``in_specs`` says."""
        short, columns = min(self._plan.shape), self._plan.shape[1]
        return self._run(qr.r, self._plan.matrix_spec((short, columns)), height=short)

    def apply(self, b: Matrix, adjoint: bool = False, *, return_status: bool = False) -> Results:
        """Q b for ``b`` of K rows, or Q^H b for one of M rows if ``adjoint``, without forming Q."""
        long, short = self._plan.shape[0], min(self._plan.shape)
        heights = (long, short) if adjoint else (short, long)
        return self._on_vectors(qr.apply, b, heights, return_status, adjoint=bool(adjoint))

    def solve(self, b: Matrix, trans: str = "N", *, return_status: bool = False) -> Results:
        """As `gels` for A, A^T or A^H, for ``trans`` "N", "T" or "C".

        For a wide A it has to factor R^H, and judges the rank without scaling.
        """
        (rows, columns), plan = self._plan.shape, self._plan
        heights = (rows, columns) if require_trans("trans", trans) == "N" else (columns, rows)
        if rows >= columns:
            return self._on_vectors(qr.solve, b, heights, return_status, trans=trans)
        if trans != "N":
            raise ValueError(f"trans={trans!r} needs a tall matrix. Factor the transpose instead.")
        projected = self._on_vectors(qr.apply, b, (rows, rows), False, adjoint=True)
        r, spec = self.r(), plan.placement.spec if plan.placement.axes else None
        r, backend = _without_lost_rows(r), plan.backend_name
        return gels(r, projected, in_specs=spec, backend=backend, return_status=return_status)

    def _on_vectors(
        self, driver: Callable, b: object, heights: Shape, return_status: bool, **options: Hashable
    ) -> Any:
        b = require_array("b", b)
        dtype = working_type(factor=self._packed, b=b)
        columns, of_x = rectangular_rhs(self._plan, b, heights, self.status.shape, dtype)
        found = self._run(driver, x_and_status(of_x, return_status), columns, **options)
        return as_vector(found) if b.ndim == 1 else found


@takes_sharded_matrices
def _without_lost_rows(r: Array) -> Array:
    """With zeros for those that are within the rounding of the largest."""
    sizes, tolerance = abs(r).max(-1, initial=0), typical_rounding(r.shape[-1], r.dtype)
    is_lost = sizes <= tolerance * sizes.max(-1, keepdims=True, initial=0)
    return jnp.where(is_lost[..., None], 0, r)


def geqrf(
    a: Matrix,
    T_A: int | None = None,
    mesh: AnyMesh | None = None,
    in_specs: Specs | None = None,
    *,
    donate: bool = False,
    backend: str = "auto",
    grid: GridShape | None = None,
) -> QRFactor:
    """Factors a matrix of any shape and rank by Householder reflections, A = Q R.

    Args:
        a: The matrix, of shape (..., M, N).
        T_A: The width of a panel, and the tile size.
        in_specs: As in `syevd`. Inside ``shard_map``, ``a`` is a block only if this names a Manual
            axis.
        grid: Over the rows and the columns of ``a``. The default within a host is that of
            ``in_specs`` if it splits ``a`` both ways, and else has one column.
        backend: As in `syevd`, but cuSolverMg has no such routine.
        mesh, donate: As in `syevd`.
    """
    a = require_array("a", a)
    plan = make_plan(qr.GEQRF, a, None, T_A, mesh, in_specs, backend, grid)
    return QRFactor._made(plan, qr.geqrf, [(a, plan.input_spec)], donate)


@solver(qr.GELS)
def gels(
    a: Matrix,
    b: Matrix,
    T_A: int | None = None,
    mesh: AnyMesh | None = None,
    in_specs: Specs | None = None,
    *,
    rcond: float | None = None,
    return_status: bool = False,
    donate: bool = False,
    backend: str = "auto",
    grid: GridShape | None = None,
) -> Results:
    """The x that makes ||A x - b|| least; for a wide A, the least x with A x = b.

    Args:
        a: The matrix, of shape (..., M, N).
        b: The right-hand sides, of shape (M,) or (..., M, K). Leading axes broadcast.
        rcond: None solves by QR, and needs full rank. A static number from 0 to below 1 solves by
            the SVD, without the singular values below ``rcond`` times the largest.
        in_specs: As in `geqrf`. The second of a pair is for ``b`` and ``x``. Without it, ``x`` is
            sharded like ``b`` if that names an axis; else by rows if A is wide or K is above 64;
            else it is replicated.
        T_A, mesh, return_status, donate, backend, grid: As in `geqrf` and `syevd`.

    Returns:
        ``x`` of shape (N,) or (..., N, K), and ``status`` if it was asked for. On a failure ``x``
        is NaN. Without ``rcond``, the status is `Status.RANK_DEFICIENT` if the columns of A, or the
        rows of a wide A, are dependent within rounding, whatever their lengths. Put rows of far
        greater weight first.
    """
    a, b = require_array("a", a), require_array("b", b)
    rcond = require_fraction("rcond", rcond, "singular value")
    routine = qr.GELS if rcond is None else singular.GELS_BY_SVD
    plan = make_plan(routine, a, b, T_A, mesh, in_specs, backend, grid)
    columns, of_x = rectangular_rhs(plan, b, plan.shape, a.shape[:-2], plan.dtype)
    inputs, outputs = [(a, plan.input_spec), columns], x_and_status(of_x, return_status)
    if rcond is None:
        found = run(plan, qr.gels, inputs, outputs, donate and b is not a)
    else:
        found = run(plan, singular.gels, [*inputs, threshold(plan, rcond)], outputs)
    return as_vector(found) if b.ndim == 1 else found
