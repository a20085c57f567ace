"""General square systems."""

import dataclasses
from collections.abc import Hashable

import jax
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxmg._api.factor import Factor, prepare_solve, x_and_status
from jaxmg._api.records import solver
from jaxmg._core import arguments
from jaxmg._core.arguments import require_array, require_trans
from jaxmg._core.types import Matrix, Results
from jaxmg._drivers import lu, plain_factors, refinement
from jaxmg._drivers.lu import GETRF
from jaxmg._drivers.solve import rcond, solve
from jaxmg._matrix import AnyMesh, GridShape
from jaxmg._planning import REPLICATED, ArgSpec, Specs, make_plan, only_if


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class LUFactor(Factor):
    """The factors of P A = L U, as `getrf` returns them. It is a pytree, and stays distributed.

    Attributes:
        status: A replicated int32. It is 0, or k > 0 if pivot k is the first that is zero, or a
            negative `Status`. Unless it is 0, every method returns NaN, but see `slogdet`,
            `rcond` and `packed`.
    """

    def solve(self, b: Matrix, trans: str = "N", *, return_status: bool = False) -> Results:
        """x with A x = b, A^T x = b or A^H x = b, for ``trans`` "N", "T" or "C".

        ``b`` has shape (N,) or (N, K). The work is O(N^2) per column.
        """
        with_trans = lu.A.with_trans(require_trans("trans", trans))
        return self._on_b(solve, b, return_status, solver=with_trans)

    def slogdet(self) -> tuple[Array, Array]:
        """The sign, or phase, of det A and the logarithm of its magnitude, both replicated.

        They are 0 and -inf for a singular matrix, whose status is positive.
        """
        return self._run(lu.slogdet, {"sign": REPLICATED, "logarithm": REPLICATED})

    def rcond(self) -> Array:
        """As `CholeskyFactor.rcond`. It is 0 for a singular matrix."""
        return self._run(rcond, REPLICATED, solver=lu.A)

    def inverse(self, *, return_status: bool = False) -> Results:
        """The inverse of A, sharded as ``in_specs`` says."""
        return self._run(lu.inverse, x_and_status(self._plan.input_spec, return_status))

    def packed(
        self, *, with_columns: bool = False, return_status: bool = False
    ) -> tuple[Array, ...]:
        """``lu`` and ``pivots``, as ``scipy.linalg.lu_factor`` gives them, for a singular A too.

        In the rare case that entries grew, the factor has shuffled columns. ``lu`` is then NaN,
        with `Status.COLUMNS_SHUFFLED`, unless ``with_columns`` adds their swaps as a third result.
        """
        optional = {"columns": only_if(with_columns), "status": only_if(return_status)}
        outputs = {"lu": self._plan.input_spec, "pivots": REPLICATED, **optional}
        return self._run(plain_factors.packed, outputs, with_columns=bool(with_columns))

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
        inputs = [(lu, plan.input_spec)]
        columns = np.arange(size) if columns is None else columns
        for name, given in {"pivots": pivots, "columns": columns}.items():
            swaps = require_array(name, given)
            if swaps.dtype.kind not in "iu" or swaps.shape[-1:] != (size,):
                raise ValueError(
                    f"{name} must be integers of shape (..., {size}), counted from 0 as in SciPy, "
                    f"got {swaps.dtype} of shape {swaps.shape}."
                )
            arguments.require_broadcast(lu.shape[:-2], swaps.shape[:-1])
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
    return LUFactor._made(plan, lu.getrf, [(a, plan.input_spec)], donate, with_norm=True)


@solver(lu.GESV)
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
) -> Results:
    """Solves A x = b for a square A. To solve again, use `getrf`.

    The arguments are those of `potrs`, without ``return_logdet``.

    Returns:
        ``x`` with the shape of ``b``, ``rcond`` and ``status``, as far as they were asked for. On a
        numerical failure ``x`` is NaN, and the others are as in `LUFactor`.
    """
    how = T_A, mesh, in_specs, backend, grid
    wanted = {"rcond": return_rcond, "status": return_status}
    options: dict[str, Hashable] = {"with_rcond": bool(return_rcond)}
    driver = lu.gesv
    if arguments.is_mixed_precision(factor_dtype, a=a, b=b):
        driver, options["method"] = refinement.refined_solve, refinement.LU
    return prepare_solve(lu.GESV, driver, a, b, how, wanted, donate, **options)()
