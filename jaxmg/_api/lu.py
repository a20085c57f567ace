"""General square systems."""

import dataclasses
from typing import Any, Literal, overload

import jax
import numpy as np
from jax.typing import DTypeLike

from jaxmg._api.factor import Factor, factor_and_solve
from jaxmg._core.arguments import (
    Matrix,
    is_mixed_precision,
    require_array,
    require_broadcast,
    require_trans,
)
from jaxmg._drivers import lu, plain_factors
from jaxmg._drivers import refinement as mixed
from jaxmg._drivers.condition import rcond
from jaxmg._drivers.lu import GETRF
from jaxmg._launch.call import bare_if_single
from jaxmg._matrix.grid import GridShape
from jaxmg._matrix.placement import AnyMesh
from jaxmg._planning.arg_spec import REPLICATED, ArgSpec, only_if
from jaxmg._planning.planner import make_plan
from jaxmg._planning.resolve import Specs


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class LUFactor(Factor):
    """The factors of P A = L U, as `getrf` returns them. It is a pytree, and stays distributed.

    Attributes:
        status: A replicated int32. It is 0, or k > 0 if pivot k is the first that is zero, or a
            negative `Status`. Unless it is 0, every method returns NaN, but see `slogdet`,
            `rcond` and `packed`.
    """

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
        """x with A x = b, A^T x = b or A^H x = b, for ``trans`` "N", "T" or "C".

        ``b`` has shape (N,) or (N, K). The work is O(N^2) per column.
        """
        return self._solve(lu.A.with_trans(require_trans("trans", trans)), b, return_status)

    def slogdet(self) -> tuple[jax.Array, jax.Array]:
        """The sign, or phase, of det A and the logarithm of its magnitude, both replicated.

        They are 0 and -inf for a singular matrix, whose status is positive.
        """
        sign, logarithm = self._run(lu.slogdet, REPLICATED, REPLICATED)
        return sign, logarithm

    def rcond(self) -> jax.Array:
        """As `CholeskyFactor.rcond`. It is 0 for a singular matrix."""
        return self._run(rcond, REPLICATED, operator=lu.A)[0]

    # fmt: off
    @overload
    def inverse(
        self, *, return_status: Literal[False] = ...,
    ) -> jax.Array: ...
    @overload
    def inverse(
        self, *, return_status: Literal[True],
    ) -> tuple[jax.Array, jax.Array]: ...
    @overload
    def inverse(
        self, *, return_status: bool = ...,
    ) -> Any: ...
    # fmt: on
    def inverse(self, *, return_status: bool = False) -> jax.Array | tuple[jax.Array, ...]:
        """The inverse of A, sharded as ``in_specs`` says."""
        return bare_if_single(self._run(lu.inverse, self._plan.matrix, only_if(return_status)))

    def packed(
        self, *, with_columns: bool = False, return_status: bool = False
    ) -> tuple[jax.Array, ...]:
        """``lu`` and ``pivots``, as ``scipy.linalg.lu_factor`` gives them, for a singular A too.

        In the rare case that entries grew, the factor has shuffled columns. ``lu`` is then NaN,
        with `Status.COLUMNS_SHUFFLED`, unless ``with_columns`` adds their swaps as a third result.
        """
        outputs = self._plan.matrix, REPLICATED, only_if(with_columns), only_if(return_status)
        return tuple(self._run(plain_factors.packed, *outputs, with_columns=bool(with_columns)))

    @classmethod
    def from_packed(
        cls,
        lu: Matrix,
        pivots: Matrix,
        T_A: int | None = None,
        mesh: AnyMesh | None = None,
        in_specs: Specs | None = None,
        *,
        columns: Matrix | None = None,
        backend: str = "auto",
        grid: GridShape | None = None,
    ) -> "LUFactor":
        """Undoes `packed`, in O(N^2) work. ``columns`` is its third result, if there was one.

        The other arguments are those of `getrf`, and need not be those that first made the factor.
        A pivot outside 0 to N - 1 gives `Status.VERIFICATION_FAILED`.
        """
        lu = require_array("lu", lu)
        plan = make_plan(GETRF, lu, None, T_A, mesh, in_specs, backend, grid)
        size = plan.layout.size
        inputs = [(lu, plan.matrix)]
        for name, given in {
            "pivots": pivots,
            "columns": np.arange(size) if columns is None else columns,
        }.items():
            swaps = require_array(name, given)
            if swaps.dtype.kind not in "iu" or swaps.shape[-1:] != (size,):
                raise ValueError(
                    f"{name} must be integers of shape (..., {size}), counted from 0 as in SciPy, "
                    f"got {swaps.dtype} of shape {swaps.shape}."
                )
            require_broadcast(lu.shape[:-2], swaps.shape[:-1])
            inputs.append((swaps, ArgSpec((size,))))
        return cls._made(plan, plain_factors.from_packed, inputs)


def getrf(
    a: Matrix,
    T_A: int | None = None,
    mesh: AnyMesh | None = None,
    in_specs: Specs | None = None,
    *,
    donate: bool = False,
    backend: str = "auto",
    grid: GridShape | None = None,
) -> LUFactor:
    """Factors a square matrix with partial pivoting, P A = L U, for any number of later solves.

    ``T_A``, ``mesh``, ``in_specs``, ``donate``, ``backend`` and ``grid`` are as in `syevd`. The
    status is the factor's ``.status``. If the entries grow too much, it starts again with shuffled
    columns.
    """
    a = require_array("a", a)
    plan = make_plan(lu.GETRF, a, None, T_A, mesh, in_specs, backend, grid)
    return LUFactor._made(plan, lu.getrf, [(a, plan.matrix)], donate)


# fmt: off
@overload
def gesv(
    a: Matrix, b: Matrix, T_A: int | None = ..., mesh: AnyMesh | None = ...,
    in_specs: Specs | None = ..., *, return_rcond: Literal[False] = ...,
    return_status: Literal[False] = ..., factor_dtype: DTypeLike | None = ..., donate: bool = ...,
    backend: str = ..., grid: GridShape | None = ...,
) -> jax.Array: ...
@overload
def gesv(
    a: Matrix, b: Matrix, T_A: int | None = ..., mesh: AnyMesh | None = ...,
    in_specs: Specs | None = ..., *, return_rcond: Literal[False] = ...,
    return_status: Literal[True], factor_dtype: DTypeLike | None = ..., donate: bool = ...,
    backend: str = ..., grid: GridShape | None = ...,
) -> tuple[jax.Array, jax.Array]: ...
@overload
def gesv(
    a: Matrix, b: Matrix, T_A: int | None = ..., mesh: AnyMesh | None = ...,
    in_specs: Specs | None = ..., *, return_rcond: Literal[True],
    return_status: Literal[False] = ..., factor_dtype: DTypeLike | None = ..., donate: bool = ...,
    backend: str = ..., grid: GridShape | None = ...,
) -> tuple[jax.Array, jax.Array]: ...
@overload
def gesv(
    a: Matrix, b: Matrix, T_A: int | None = ..., mesh: AnyMesh | None = ...,
    in_specs: Specs | None = ..., *, return_rcond: Literal[True], return_status: Literal[True],
    factor_dtype: DTypeLike | None = ..., donate: bool = ..., backend: str = ...,
    grid: GridShape | None = ...,
) -> tuple[jax.Array, jax.Array, jax.Array]: ...
@overload
def gesv(
    a: Matrix, b: Matrix, T_A: int | None = ..., mesh: AnyMesh | None = ...,
    in_specs: Specs | None = ..., *, return_rcond: bool = ..., return_status: bool = ...,
    factor_dtype: DTypeLike | None = ..., donate: bool = ..., backend: str = ...,
    grid: GridShape | None = ...,
) -> Any: ...
# fmt: on
def gesv(
    a: Matrix,
    b: Matrix,
    T_A: int | None = None,
    mesh: AnyMesh | None = None,
    in_specs: Specs | None = None,
    *,
    return_rcond: bool = False,
    factor_dtype: DTypeLike | None = None,
    return_status: bool = False,
    donate: bool = False,
    backend: str = "auto",
    grid: GridShape | None = None,
) -> jax.Array | tuple[jax.Array, ...]:
    """Solves A x = b for a square A. To solve again, use `getrf`.

    The arguments are those of `potrs`, without ``return_logdet``.

    Returns:
        ``x`` with the shape of ``b``, ``rcond`` and ``status``, as far as they were asked for. On a
        numerical failure ``x`` is NaN, and the others are as in `LUFactor`.
    """
    system = a, b, (T_A, mesh, in_specs, backend, grid), (return_rcond, return_status)
    if is_mixed_precision(factor_dtype, a=a, b=b):
        return factor_and_solve(lu.GESV, mixed.gesv, *system, False, with_rcond=bool(return_rcond))
    return factor_and_solve(lu.GESV, lu.gesv, *system, donate, with_rcond=bool(return_rcond))
