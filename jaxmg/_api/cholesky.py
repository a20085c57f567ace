"""Hermitian positive definite systems."""

import dataclasses
from typing import Any, Literal, overload

import jax
from jax.typing import DTypeLike

from jaxmg._api.factor import Factor, factor_and_solve
from jaxmg._core.arguments import Matrix, is_mixed_precision, require_array
from jaxmg._drivers import cholesky, plain_factors
from jaxmg._drivers import refinement as mixed
from jaxmg._drivers.condition import rcond
from jaxmg._launch.call import bare_if_single, run
from jaxmg._matrix.grid import GridShape
from jaxmg._matrix.placement import AnyMesh
from jaxmg._planning.arg_spec import REPLICATED, only_if
from jaxmg._planning.planner import make_plan
from jaxmg._planning.resolve import Specs


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class CholeskyFactor(Factor):
    """The factor L of A = L L^H, as `potrf` returns it. It is a pytree, and stays distributed.

    Attributes:
        status: A replicated int32. It is 0, or k > 0 if the leading minor of order k is the first
            that is not positive definite, or a negative `Status`. Unless it is 0, every method
            returns NaN.
    """

    # fmt: off
    @overload
    def solve(
        self, b: Matrix, *, return_status: Literal[False] = ...,
    ) -> jax.Array: ...
    @overload
    def solve(
        self, b: Matrix, *, return_status: Literal[True],
    ) -> tuple[jax.Array, jax.Array]: ...
    @overload
    def solve(
        self, b: Matrix, *, return_status: bool = ...,
    ) -> Any: ...
    # fmt: on
    def solve(self, b: Matrix, *, return_status: bool = False) -> jax.Array | tuple[jax.Array, ...]:
        """x with A x = b, for ``b`` of shape (N,) or (N, K), in O(N^2) work per column."""
        return self._solve(cholesky.A, b, return_status)

    # fmt: off
    @overload
    def solve_triangular(
        self, b: Matrix, adjoint: bool = ..., *, return_status: Literal[False] = ...,
    ) -> jax.Array: ...
    @overload
    def solve_triangular(
        self, b: Matrix, adjoint: bool = ..., *, return_status: Literal[True],
    ) -> tuple[jax.Array, jax.Array]: ...
    @overload
    def solve_triangular(
        self, b: Matrix, adjoint: bool = ..., *, return_status: bool = ...,
    ) -> Any: ...
    # fmt: on
    def solve_triangular(
        self, b: Matrix, adjoint: bool = False, *, return_status: bool = False
    ) -> jax.Array | tuple[jax.Array, ...]:
        """x with L x = b, or with L^H x = b if ``adjoint``."""
        return self._solve(cholesky.L._replace(adjoint=bool(adjoint)), b, return_status)

    # fmt: off
    @overload
    def multiply(
        self, z: Matrix, adjoint: bool = ..., *, return_status: Literal[False] = ...,
    ) -> jax.Array: ...
    @overload
    def multiply(
        self, z: Matrix, adjoint: bool = ..., *, return_status: Literal[True],
    ) -> tuple[jax.Array, jax.Array]: ...
    @overload
    def multiply(
        self, z: Matrix, adjoint: bool = ..., *, return_status: bool = ...,
    ) -> Any: ...
    # fmt: on
    def multiply(
        self, z: Matrix, adjoint: bool = False, *, return_status: bool = False
    ) -> jax.Array | tuple[jax.Array, ...]:
        """L z, or L^H z if ``adjoint``. For standard normal z, L z has the covariance A."""
        return self._on_b(cholesky.multiply, z, return_status, adjoint=bool(adjoint))

    def rcond(self) -> jax.Array:
        """An estimate of 1 / (||A||_1 ||A^-1||_1), in O(N^2) work, behind ``stop_gradient``.

        It is never too small, and seldom more than three times too large. A solution loses about
        -log10(rcond) digits.
        """
        return self._run(rcond, REPLICATED, operator=cholesky.A)[0]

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
        return cls._made(plan, plain_factors.from_lower, [(lower, plan.matrix)])

    def logdet(self) -> jax.Array:
        """log det A, a replicated real scalar."""
        return self._run(cholesky.logdet, REPLICATED)[0]

    def lower(self) -> jax.Array:
        """L as an ordinary matrix, zero above the diagonal and sharded as ``in_specs`` says."""
        return self._run(cholesky.lower, self._plan.matrix)[0]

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
        """The inverse of A, with both triangles, sharded as ``in_specs`` says."""
        return bare_if_single(
            self._run(cholesky.inverse, self._plan.matrix, only_if(return_status))
        )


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
    copy = not donate and not isinstance(a, jax.core.Tracer)
    return CholeskyFactor._made(plan, cholesky.potrf, [(a, plan.matrix)], donate, copy=copy)


# fmt: off
@overload
def potrs(
    a: Matrix, b: Matrix, T_A: int | None = ..., mesh: AnyMesh | None = ...,
    in_specs: Specs | None = ..., *, return_logdet: Literal[False] = ...,
    return_status: Literal[False] = ..., return_rcond: Literal[False] = ...,
    factor_dtype: DTypeLike | None = ..., donate: bool = ..., backend: str = ...,
    grid: GridShape | None = ...,
) -> jax.Array: ...
@overload
def potrs(
    a: Matrix, b: Matrix, T_A: int | None = ..., mesh: AnyMesh | None = ...,
    in_specs: Specs | None = ..., *, return_logdet: Literal[False] = ...,
    return_status: Literal[True], return_rcond: Literal[False] = ...,
    factor_dtype: DTypeLike | None = ..., donate: bool = ..., backend: str = ...,
    grid: GridShape | None = ...,
) -> tuple[jax.Array, jax.Array]: ...
@overload
def potrs(
    a: Matrix, b: Matrix, T_A: int | None = ..., mesh: AnyMesh | None = ...,
    in_specs: Specs | None = ..., *, return_logdet: Literal[True],
    return_status: Literal[False] = ..., return_rcond: Literal[False] = ...,
    factor_dtype: DTypeLike | None = ..., donate: bool = ..., backend: str = ...,
    grid: GridShape | None = ...,
) -> tuple[jax.Array, jax.Array]: ...
@overload
def potrs(
    a: Matrix, b: Matrix, T_A: int | None = ..., mesh: AnyMesh | None = ...,
    in_specs: Specs | None = ..., *, return_logdet: Literal[True], return_status: Literal[True],
    return_rcond: Literal[False] = ..., factor_dtype: DTypeLike | None = ..., donate: bool = ...,
    backend: str = ..., grid: GridShape | None = ...,
) -> tuple[jax.Array, jax.Array, jax.Array]: ...
@overload
def potrs(
    a: Matrix, b: Matrix, T_A: int | None = ..., mesh: AnyMesh | None = ...,
    in_specs: Specs | None = ..., *, return_logdet: bool = ..., return_status: bool = ...,
    return_rcond: Literal[True], factor_dtype: DTypeLike | None = ..., donate: bool = ...,
    backend: str = ..., grid: GridShape | None = ...,
) -> tuple[jax.Array, ...]: ...
@overload
def potrs(
    a: Matrix, b: Matrix, T_A: int | None = ..., mesh: AnyMesh | None = ...,
    in_specs: Specs | None = ..., *, return_logdet: bool = ..., return_status: bool = ...,
    return_rcond: bool = ..., factor_dtype: DTypeLike | None = ..., donate: bool = ...,
    backend: str = ..., grid: GridShape | None = ...,
) -> Any: ...
# fmt: on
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
) -> jax.Array | tuple[jax.Array, ...]:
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
    system = a, b, how, (return_logdet, return_rcond, return_status)
    options: dict[str, Any] = {"with_rcond": bool(return_rcond)}
    if is_mixed_precision(factor_dtype, a=a, b=b) and not return_logdet:
        return factor_and_solve(cholesky.POTRS, mixed.potrs, *system, False, **options)
    options |= {"with_logdet": bool(return_logdet), "copy": not donate}
    return factor_and_solve(cholesky.POTRS, cholesky.potrs, *system, donate, **options)


# fmt: off
@overload
def potri(
    a: Matrix, T_A: int | None = ..., mesh: AnyMesh | None = ..., in_specs: Specs | None = ..., *,
    return_status: Literal[False] = ..., donate: bool = ..., backend: str = ...,
    grid: GridShape | None = ...,
) -> jax.Array: ...
@overload
def potri(
    a: Matrix, T_A: int | None = ..., mesh: AnyMesh | None = ..., in_specs: Specs | None = ..., *,
    return_status: Literal[True], donate: bool = ..., backend: str = ...,
    grid: GridShape | None = ...,
) -> tuple[jax.Array, jax.Array]: ...
@overload
def potri(
    a: Matrix, T_A: int | None = ..., mesh: AnyMesh | None = ..., in_specs: Specs | None = ..., *,
    return_status: bool = ..., donate: bool = ..., backend: str = ..., grid: GridShape | None = ...,
) -> Any: ...
# fmt: on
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
) -> jax.Array | tuple[jax.Array, ...]:
    """Inverts a Hermitian positive definite matrix.

    The arguments are those of `potrf`, and ``return_status``.

    Returns:
        The inverse, with both triangles and sharded as ``in_specs`` says, and ``status`` if it
        was asked for. On a numerical failure the inverse is NaN, and ``status`` is as in
        `CholeskyFactor`.
    """
    a = require_array("a", a)
    plan = make_plan(cholesky.POTRI, a, None, T_A, mesh, in_specs, backend, grid)
    inputs, outputs = [(a, plan.matrix)], (only_if(return_status), plan.matrix)
    copy = not donate and not isinstance(a, jax.core.Tracer)
    results = run(plan, cholesky.potri, inputs, outputs, only_if(donate, plan.matrix), copy=copy)
    return bare_if_single(results[::-1])
