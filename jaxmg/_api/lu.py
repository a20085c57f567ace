"""General square systems."""

import dataclasses
from typing import Any, Literal, overload

import jax

from jaxmg._api.factor import Factor, factor_and_solve, without_devices
from jaxmg._core.arguments import Matrix, require_array, require_trans
from jaxmg._launch.call import run
from jaxmg._launch.planning import make_plan
from jaxmg._launch.resolve import Specs
from jaxmg._matrix.grid import GridShape
from jaxmg._matrix.placement import AnyMesh
from jaxmg._matrix.view import REPLICATED, only_if
from jaxmg._routines import lu


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class LUFactor(Factor):
    """The factors of P A = L U, as `getrf` returns them. It is a pytree, and stays distributed.

    Attributes:
        status: A replicated int32. It is 0, or k > 0 if pivot k is the first that is zero, or a
            negative `Status`. Unless it is 0, every method returns NaN, but see `slogdet`.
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
    outputs = REPLICATED, REPLICATED, plan.cyclic
    status, extras, packed = run(
        plan, lu.getrf, [(a, plan.matrix)], outputs, only_if(donate, plan.cyclic)
    )
    return LUFactor(status, extras, packed, without_devices(plan))


# fmt: off
@overload
def gesv(
    a: Matrix, b: Matrix, T_A: int | None = ..., mesh: AnyMesh | None = ...,
    in_specs: Specs | None = ..., *, return_status: Literal[False] = ..., donate: bool = ...,
    backend: str = ..., grid: GridShape | None = ...,
) -> jax.Array: ...
@overload
def gesv(
    a: Matrix, b: Matrix, T_A: int | None = ..., mesh: AnyMesh | None = ...,
    in_specs: Specs | None = ..., *, return_status: Literal[True], donate: bool = ...,
    backend: str = ..., grid: GridShape | None = ...,
) -> tuple[jax.Array, jax.Array]: ...
@overload
def gesv(
    a: Matrix, b: Matrix, T_A: int | None = ..., mesh: AnyMesh | None = ...,
    in_specs: Specs | None = ..., *, return_status: bool = ..., donate: bool = ...,
    backend: str = ..., grid: GridShape | None = ...,
) -> Any: ...
# fmt: on
def gesv(
    a: Matrix,
    b: Matrix,
    T_A: int | None = None,
    mesh: AnyMesh | None = None,
    in_specs: Specs | None = None,
    *,
    return_status: bool = False,
    donate: bool = False,
    backend: str = "auto",
    grid: GridShape | None = None,
) -> jax.Array | tuple[jax.Array, ...]:
    """Solves A x = b for a square A. To solve again, use `getrf`.

    The arguments are those of `potrs`, without ``return_logdet``.

    Returns:
        ``x`` with the shape of ``b``, and ``status`` if it was asked for. On a numerical failure
        ``x`` is NaN, and ``status`` is as in `LUFactor`.
    """
    how = T_A, mesh, in_specs, backend, grid
    return factor_and_solve(lu.GESV, lu.gesv, a, b, how, (return_status,), donate)
