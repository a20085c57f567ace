"""Hermitian positive definite systems."""

import dataclasses
from collections.abc import Hashable

import jax
from jax import Array
from jax.typing import DTypeLike

from jaxmg._api.factor import Factor, prepare_solve, x_and_status
from jaxmg._api.records import solver
from jaxmg._core.arguments import is_mixed_precision, is_traced, require_array
from jaxmg._core.types import Matrix, Results
from jaxmg._drivers import cholesky, plain_factors, refinement
from jaxmg._drivers.solve import rcond, solve
from jaxmg._launch.call import run
from jaxmg._matrix import AnyMesh, GridShape
from jaxmg._planning import REPLICATED, Specs, make_plan


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class CholeskyFactor(Factor):
    """The factor L of A = L L^H, as `potrf` returns it. It is a pytree, and stays distributed.

    Attributes:
        status: A replicated int32. It is 0, or k > 0 if the leading minor of order k is the first
            that is not positive definite, or a negative `Status`. Unless it is 0, every method
            returns NaN.
    """

    def solve(self, b: Matrix, *, return_status: bool = False) -> Results:
        """x with A x = b, for ``b`` of shape (N,) or (N, K), in O(N^2) work per column."""
        return self._on_b(solve, b, return_status, solver=cholesky.A)

    def solve_triangular(
        self, b: Matrix, adjoint: bool = False, *, return_status: bool = False
    ) -> Results:
        """x with L x = b, or with L^H x = b if ``adjoint``."""
        triangle = cholesky.L._replace(adjoint=bool(adjoint))
        return self._on_b(solve, b, return_status, solver=triangle)

    def multiply(self, z: Matrix, adjoint: bool = False, *, return_status: bool = False) -> Results:
        """L z, or L^H z if ``adjoint``. For standard normal z, L z has the covariance A."""
        return self._on_b(cholesky.multiply, z, return_status, adjoint=bool(adjoint))

    def rcond(self) -> Array:
        """An estimate of 1 / (||A||_1 ||A^-1||_1), in O(N^2) work, behind ``stop_gradient``.

        It is never too small, and seldom more than three times too large. A solution loses about
        -log10(rcond) digits.
        """
        return self._run(rcond, REPLICATED, solver=cholesky.A)

    @classmethod
    def from_lower(
        cls,
        l: Matrix,  # noqa: E741
        T_A: int | None = None,
        mesh: AnyMesh | None = None,
        in_specs: Specs | None = None,
        *,
        backend: str = "auto",
        grid: GridShape | None = None,
    ) -> "CholeskyFactor":
        """The factor of L L^H, from the lower triangle of ``l``, in O(N^2) work. It undoes `lower`.

        The other arguments are those of `potrf`, and need not be those that first made the factor.
        The status is k if diagonal entry k is the first that is not positive.
        """
        lower = require_array("l", l)
        plan = make_plan(cholesky.POTRF, lower, None, T_A, mesh, in_specs, backend, grid)
        return cls._made(plan, plain_factors.from_lower, [(lower, plan.input_spec)])

    def logdet(self) -> Array:
        """log det A, a replicated real scalar."""
        return self._run(cholesky.logdet, REPLICATED)

    def lower(self) -> Array:
        """L as an ordinary matrix, zero above the diagonal and sharded as ``in_specs`` says."""
        return self._run(cholesky.lower, {"x": self._plan.input_spec})

    def inverse(self, *, return_status: bool = False) -> Results:
        """The inverse of A, with both triangles, sharded as ``in_specs`` says."""
        return self._run(cholesky.inverse, x_and_status(self._plan.input_spec, return_status))


def potrf(
    a: Matrix,
    T_A: int | None = None,
    mesh: AnyMesh | None = None,
    in_specs: Specs | None = None,
    *,
    donate: bool = False,
    backend: str = "auto",
    grid: GridShape | None = None,
) -> CholeskyFactor:
    """Factors a Hermitian positive definite matrix, A = L L^H, for any number of later solves.

    ``a`` must have both triangles filled in. ``T_A``, ``mesh``, ``in_specs``, ``donate``,
    ``backend`` and ``grid`` are as in `syevd`. The status is the factor's ``.status``.
    """
    a = require_array("a", a)
    plan = make_plan(cholesky.POTRF, a, None, T_A, mesh, in_specs, backend, grid)
    # Under jit, only XLA knows whether the factor may take the place of a.
    copy = not donate and not is_traced(a)
    inputs = [(a, plan.input_spec)]
    return CholeskyFactor._made(plan, cholesky.potrf, inputs, donate, copy=copy, with_norm=True)


@solver(cholesky.POTRS)
def potrs(
    a: Matrix,
    b: Matrix,
    T_A: int | None = None,
    mesh: AnyMesh | None = None,
    in_specs: Specs | None = None,
    *,
    return_logdet: bool = False,
    return_rcond: bool = False,
    factor_dtype: DTypeLike | None = None,
    return_status: bool = False,
    donate: bool = False,
    backend: str = "auto",
    grid: GridShape | None = None,
) -> Results:
    """Solves A x = b for a Hermitian positive definite A. To solve again, use `potrf`.

    Args:
        a: The matrix, of shape (..., N, N), with both triangles filled in.
        b: The right-hand sides, of shape (N,) or (..., N, K). Leading axes broadcast.
        in_specs: As in `syevd`. The second of a pair is for ``b`` and ``x``. Without it, ``x`` is
            sharded like ``b`` if that names an axis; else it is replicated for K up to 64, and
            sharded by rows above.
        return_logdet: Whether to return log det A.
        return_rcond: Whether to return `CholeskyFactor.rcond`.
        factor_dtype: ``"float32"`` factors a 64-bit matrix in 32 bits, and refines ``x`` to the
            accuracy of a 64-bit solve. It factors in 64 bits if that fails, and also for
            ``logdet``, for a derivative and for K above 64. It ignores ``donate``.
        T_A, mesh, return_status, donate, backend, grid: As in `syevd`.

    Returns:
        ``x`` with the shape of ``b``, ``logdet``, ``rcond`` and ``status``, as far as they were
        asked for; ``x`` alone is not in a tuple. On a numerical failure ``status`` is as in
        `CholeskyFactor`, and the others are NaN.
    """
    how = T_A, mesh, in_specs, backend, grid
    wanted = {"logdet": return_logdet, "rcond": return_rcond, "status": return_status}
    options: dict[str, Hashable] = {"with_rcond": bool(return_rcond)}
    if is_mixed_precision(factor_dtype, a=a, b=b) and not return_logdet:
        driver, options["method"] = refinement.refined_solve, refinement.CHOLESKY
    else:
        driver = cholesky.potrs
        options |= {"with_logdet": bool(return_logdet), "copy": not donate}
    return prepare_solve(cholesky.POTRS, driver, a, b, how, wanted, donate, **options)()


def potri(
    a: Matrix,
    T_A: int | None = None,
    mesh: AnyMesh | None = None,
    in_specs: Specs | None = None,
    *,
    return_status: bool = False,
    donate: bool = False,
    backend: str = "auto",
    grid: GridShape | None = None,
) -> Results:
    """Inverts a Hermitian positive definite matrix.

    The arguments are those of `potrf`, and ``return_status``.

    Returns:
        The inverse, with both triangles and sharded as ``in_specs`` says, and ``status`` if it
        was asked for. On a numerical failure the inverse is NaN, and ``status`` is as in
        `CholeskyFactor`.
    """
    a = require_array("a", a)
    plan = make_plan(cholesky.POTRI, a, None, T_A, mesh, in_specs, backend, grid)
    inputs, outputs = [(a, plan.input_spec)], x_and_status(plan.input_spec, return_status)
    copy = not donate and not is_traced(a)
    return run(plan, cholesky.potri, inputs, outputs, donate, copy=copy)
