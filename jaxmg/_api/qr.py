"""The QR factorisation, and least squares."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal, cast, overload

import jax
import jax.numpy as jnp
import numpy as np

from jaxmg._api.factor import Factor
from jaxmg._core.arguments import (
    Matrix,
    require_array,
    require_fraction,
    require_trans,
    working_type,
)
from jaxmg._core.numerics import typical_rounding
from jaxmg._drivers import qr
from jaxmg._drivers.qr_steps import QR
from jaxmg._drivers.rectangular import RectangularPlan
from jaxmg._drivers.singular import gesvd as svd
from jaxmg._launch.call import bare_if_single, run
from jaxmg._matrix.grid import GridShape
from jaxmg._matrix.placement import AnyMesh
from jaxmg._planning.arg_spec import REPLICATED, ArgSpec, only_if
from jaxmg._planning.rectangles import plan_rectangle, views_of_vectors
from jaxmg._planning.resolve import Specs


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

    def q(self) -> jax.Array:
        """Q as an ordinary matrix, sharded as ``in_specs`` says."""
        view = self._sides.view((self._sides.shape[0], self._sides.short))
        return self._run(qr.q, view, view=view)[0]

    def r(self) -> jax.Array:
        """R as an ordinary matrix, zero below the diagonal and sharded as ``in_specs`` says."""
        view = self._sides.view((self._sides.short, self._sides.shape[1]))
        return self._run(qr.r, view, view=view)[0]

    # fmt: off
    @overload
    def apply(
        self, b: Matrix, adjoint: bool = ..., *, return_status: Literal[False] = ...,
    ) -> jax.Array: ...
    @overload
    def apply(
        self, b: Matrix, adjoint: bool = ..., *, return_status: Literal[True],
    ) -> tuple[jax.Array, jax.Array]: ...
    @overload
    def apply(
        self, b: Matrix, adjoint: bool = ..., *, return_status: bool = ...,
    ) -> Any: ...
    # fmt: on
    def apply(
        self, b: Matrix, adjoint: bool = False, *, return_status: bool = False
    ) -> jax.Array | tuple[jax.Array, ...]:
        """Q b for ``b`` of K rows, or Q^H b for one of M rows if ``adjoint``, without forming Q."""
        long, short = self._sides.shape[0], self._sides.short
        heights = (long, short) if adjoint else (short, long)
        return self._on_vectors(qr.apply, b, heights, return_status, adjoint=bool(adjoint))

    # fmt: off
    @overload
    def solve(
        self, b: Matrix, trans: str = ..., *, return_status: Literal[False] = ...,
    ) -> jax.Array: ...
    @overload
    def solve(
        self, b: Matrix, trans: str = ..., *, return_status: Literal[True],
    ) -> tuple[jax.Array, jax.Array]: ...
    @overload
    def solve(
        self, b: Matrix, trans: str = ..., *, return_status: bool = ...,
    ) -> Any: ...
    # fmt: on
    def solve(
        self, b: Matrix, trans: str = "N", *, return_status: bool = False
    ) -> jax.Array | tuple[jax.Array, ...]:
        """As `gels` for A, A^T or A^H, for ``trans`` "N", "T" or "C".

        For a wide A it has to factor R^H, and judges the rank without scaling.
        """
        (rows, columns), plan = self._sides.shape, self._sides
        heights = (rows, columns) if require_trans("trans", trans) == "N" else (columns, rows)
        if rows >= columns:
            return self._on_vectors(qr.solve, b, heights, return_status, trans=trans)
        if trans != "N":
            raise ValueError(f"trans={trans!r} needs a tall matrix. Factor the transpose instead.")
        projected = self.apply(b, adjoint=True)
        how: dict[str, Any] = {"in_specs": plan.placement.spec if plan.placement.axes else None}
        r = self.r()
        sizes, tolerance = abs(r).max(-1, initial=0), typical_rounding(columns, plan.dtype)
        is_lost = (sizes <= tolerance * sizes.max(-1, keepdims=True, initial=0))[..., None]
        return gels(
            jnp.where(is_lost, 0, r),
            projected,
            backend=plan.backend,
            return_status=return_status,
            **how,
        )

    @property
    def _sides(self) -> RectangularPlan:
        return cast(RectangularPlan, self._plan)

    @staticmethod
    def _per_device(packed: tuple, rest: tuple) -> QR:
        return QR(*packed, *rest)

    def _on_vectors(
        self, per_device: Callable, b: Any, heights: tuple[int, int], status: bool, **options: Any
    ) -> Any:
        def call(b: Matrix, views: tuple[ArgSpec, ArgSpec]) -> Any:
            outputs, inputs = (views[1], only_if(status)), ((b, views[0]),)
            return self._run(per_device, *outputs, inputs=inputs, views=views, **options)

        b = require_array("b", b)
        b = b.astype(working_type(factor=self._packed, b=b))
        return _as_columns(call, self._sides, b, heights, self.status.shape)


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
    plan = plan_rectangle(qr.GEQRF, False, a, None, T_A, mesh, in_specs, backend, grid)
    return QRFactor._made(plan, qr.geqrf, [(a, plan.matrix)], donate)


# fmt: off
@overload
def gels(
    a: Matrix, b: Matrix, T_A: int | None = ..., mesh: AnyMesh | None = ...,
    in_specs: Specs | None = ..., *, return_status: Literal[False] = ..., rcond: float | None = ...,
    donate: bool = ..., backend: str = ..., grid: GridShape | None = ...,
) -> jax.Array: ...
@overload
def gels(
    a: Matrix, b: Matrix, T_A: int | None = ..., mesh: AnyMesh | None = ...,
    in_specs: Specs | None = ..., *, return_status: Literal[True], rcond: float | None = ...,
    donate: bool = ..., backend: str = ..., grid: GridShape | None = ...,
) -> tuple[jax.Array, jax.Array]: ...
@overload
def gels(
    a: Matrix, b: Matrix, T_A: int | None = ..., mesh: AnyMesh | None = ...,
    in_specs: Specs | None = ..., *, return_status: bool = ..., rcond: float | None = ...,
    donate: bool = ..., backend: str = ..., grid: GridShape | None = ...,
) -> Any: ...
# fmt: on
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
) -> jax.Array | tuple[jax.Array, ...]:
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
    how = T_A, mesh, in_specs, backend, grid
    if rcond is not None:
        return bare_if_single(by_svd(a, b, rcond, how)[: 1 + bool(return_status)])
    plan = plan_rectangle(qr.GELS, True, a, b, *how)

    def call(b: Matrix, views: tuple[ArgSpec, ArgSpec]) -> Any:
        inputs, outputs = (
            [(a, plan.matrix), (b, views[0])],
            (views[1], only_if(return_status), None),
        )
        donate_for = only_if(donate and b is not a, plan.cyclic)
        return run(plan, qr.gels, inputs, outputs, donate_for, views=views)

    return _as_columns(call, plan, b, plan.given_shape, a.shape[:-2])


def by_svd(a: Matrix, b: Matrix, rcond: Any, how: tuple[Any, ...]) -> tuple[jax.Array, ...]:
    """x, the status and the singular values, for an ``rcond`` that may be traced."""
    plan = plan_rectangle(svd.GELS_BY_SVD, True, a, b, *how)

    def call(b: Matrix, views: tuple[ArgSpec, ArgSpec]) -> Any:
        inputs = [(a, plan.matrix), (b, views[0]), threshold(plan, rcond)]
        return run(plan, svd.gels, inputs, (views[1], REPLICATED, REPLICATED), views=views)

    return _as_columns(call, plan, b, plan.given_shape, a.shape[:-2])


def threshold(plan: RectangularPlan, rcond: Any) -> tuple[Any, ArgSpec]:
    """As an input, so that another value needs no new program."""
    module = jnp if isinstance(rcond, jax.Array) else np
    return (module.asarray(rcond, np.finfo(plan.dtype).dtype),), REPLICATED


def _as_columns(
    call: Callable, plan: RectangularPlan, b: Matrix, heights: tuple[int, ...], batch: tuple
) -> Any:
    """``call(b, views)``, for which a vector is a matrix of one column."""
    if b.ndim == 0:
        raise ValueError(f"b must have shape ({heights[0]},) or ({heights[0]}, K), got a scalar.")
    columns = b[:, None] if b.ndim == 1 else b
    x, *status = call(columns, views_of_vectors(plan, columns, *heights, batch))
    return bare_if_single((x.squeeze(-1) if b.ndim == 1 else x, *status))
