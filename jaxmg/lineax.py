"""Solvers for ``lineax.linear_solve``. They need the extra ``lineax``."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import lineax as lx
from jax import Array
from jax.sharding import AbstractMesh
from lineax import internal

import jaxmg
from jaxmg._core.numerics import standard_promotion
from jaxmg._core.scaling import exponents_of, scaled
from jaxmg._core.status import first_failure
from jaxmg._matrix import AnyMesh, GridShape
from jaxmg._planning.resolve import resolve_mesh

__all__ = ["LU", "QR", "SVD", "Cholesky", "Tridiagonal"]


class _State(eqx.Module):
    data: Any  # a factor, the results of an SVD, or three diagonals
    structures: object
    mesh: AbstractMesh = eqx.field(static=True)  # lineax drops it from the types of the arrays
    negated: bool = eqx.field(static=True, default=False)
    transposed: bool = eqx.field(static=True, default=False)
    conjugated: bool = eqx.field(static=True, default=False)


class _Solver(lx.AbstractLinearSolver):
    def _solve(self, state: _State, b: Array) -> tuple[Array, Array]:
        """x and the status, for the operator or its transpose as ``state`` says."""
        raise NotImplementedError

    def _structures(self, operator: lx.AbstractLinearOperator) -> object:
        if operator.in_size() != operator.out_size():
            raise ValueError(
                f"{type(self).__name__} needs a square operator, got one of shape "
                f"{operator.out_size(), operator.in_size()}."
            )
        return internal.pack_structures(operator)

    def compute(
        self, state: _State, vector: object, options: dict
    ) -> tuple[object, lx.RESULTS, dict]:
        b = internal.ravel_vector(vector, state.structures)
        with jax.sharding.use_abstract_mesh(state.mesh):
            x, status = self._solve(state, b.conj() if state.conjugated else b)
        x = x.conj() if state.conjugated else x
        is_non_finite = status == jaxmg.Status.NON_FINITE
        failure = lx.RESULTS.where(is_non_finite, lx.RESULTS.nonfinite_input, lx.RESULTS.singular)
        result = lx.RESULTS.where(status == 0, lx.RESULTS.successful, failure)
        return internal.unravel_solution(-x if state.negated else x, state.structures), result, {}

    def transpose(self, state: _State, options: dict) -> tuple[_State, dict]:
        structures = internal.transpose_packed_structures(state.structures)
        state = dataclasses.replace(state, structures=structures, transposed=not state.transposed)
        return state, options

    def conj(self, state: _State, options: dict) -> tuple[_State, dict]:
        return dataclasses.replace(state, conjugated=not state.conjugated), options

    def assume_full_rank(self) -> bool:
        return True


class _Dense(_Solver):
    mesh: AnyMesh | None = eqx.field(static=True, default=None)
    T_A: int | None = eqx.field(static=True, default=None)
    backend: str = eqx.field(static=True, default="auto")
    grid: GridShape | None = eqx.field(static=True, default=None)

    def _factored(self, factorise: Callable, a: Array, structures: object, negated: bool) -> _State:
        mesh = resolve_mesh(a, self.mesh)
        factor = factorise(a, self.T_A, self.mesh, backend=self.backend, grid=self.grid)
        return _State(factor, structures, mesh.abstract_mesh, negated)


class Cholesky(_Dense):
    """`jaxmg.potrf`, for an operator that is tagged as positive or negative semidefinite.

    Attributes:
        mesh, T_A, backend, grid: As in `jaxmg.syevd`.
    """

    def init(self, operator: lx.AbstractLinearOperator, options: dict) -> _State:
        structures, negated = self._structures(operator), lx.is_negative_semidefinite(operator)
        if not (negated or lx.is_positive_semidefinite(operator)):
            raise ValueError("Cholesky needs an operator that is tagged as semidefinite. Use LU.")
        a = -operator.as_matrix() if negated else operator.as_matrix()
        return self._factored(jaxmg.potrf, a, structures, negated)

    def _solve(self, state: _State, b: Array) -> tuple[Array, Array]:
        x, status = state.data.solve(b.conj() if state.transposed else b, return_status=True)
        return x.conj() if state.transposed else x, status


class LU(_Dense):
    """`jaxmg.getrf`, for any square operator.

    Attributes:
        mesh, T_A, backend, grid: As in `jaxmg.syevd`.
    """

    def init(self, operator: lx.AbstractLinearOperator, options: dict) -> _State:
        structures = self._structures(operator)
        return self._factored(jaxmg.getrf, operator.as_matrix(), structures, False)

    def _solve(self, state: _State, b: Array) -> tuple[Array, Array]:
        return state.data.solve(b, "T" if state.transposed else "N", return_status=True)


class QR(_Dense):
    """`jaxmg.geqrf`, for an operator of any shape and of full rank: least squares, or least norm.

    Attributes:
        mesh, T_A, backend, grid: As in `jaxmg.geqrf`.
    """

    def init(self, operator: lx.AbstractLinearOperator, options: dict) -> _State:
        is_wide, a = operator.in_size() > operator.out_size(), operator.as_matrix()
        structures = internal.pack_structures(operator)
        state = self._factored(jaxmg.geqrf, a.T if is_wide else a, structures, False)
        return dataclasses.replace(state, transposed=is_wide)

    def _solve(self, state: _State, b: Array) -> tuple[Array, Array]:
        return state.data.solve(b, "T" if state.transposed else "N", return_status=True)


class SVD(_Dense):
    """`jaxmg.gesvd`, for any operator: the least-squares solution of least norm.

    Attributes:
        mesh, T_A, backend, grid: As in `jaxmg.gesvd`.
        rcond: As in `jaxmg.gels`. The default is eps times the longer side.
    """

    rcond: float | None = eqx.field(static=True, default=None)

    def init(self, operator: lx.AbstractLinearOperator, options: dict) -> _State:
        factorise = functools.partial(jaxmg.gesvd, return_status=True)
        structures = internal.pack_structures(operator)
        return self._factored(factorise, operator.as_matrix(), structures, False)

    @standard_promotion()
    def _solve(self, state: _State, b: Array) -> tuple[Array, Array]:
        u, s, vh, status = state.data
        usual = jnp.finfo(s.dtype).eps * max(len(u), vh.shape[1])
        # Both are made O(1), so that neither the threshold nor b / s leaves the range.
        of_s, of_b = (exponents_of(v).max(initial=jnp.finfo(v.dtype).minexp) for v in (s, b))
        s, b = scaled(s, -of_s), scaled(b, -of_b)
        is_kept = s > (usual if self.rcond is None else self.rcond) * s.max(initial=0)
        how: dict[str, Any] = {"mesh": self.mesh, "backend": self.backend, "trans_a": "C"}
        if state.transposed:  # the inverse of A^T is the conjugate of U s^-1 V^H
            u, vh, b, how["trans_a"] = vh, u, b.conj(), "N"
        y, first = jaxmg.matmul(u, b, return_status=True, **how)
        y = jnp.where(is_kept, y / jnp.where(is_kept, s, 1).astype(y.dtype), 0)
        x, second = jaxmg.matmul(vh, y, return_status=True, **how)
        x = scaled(x.conj() if state.transposed else x, of_b - of_s)
        return x, first_failure(status, first, second)

    def assume_full_rank(self) -> bool:
        return False


class Tridiagonal(_Solver):
    """`jaxmg.tridiagonal_solve`, for a tridiagonal operator.

    Attributes:
        mesh: As in `jaxmg.syevd`.
    """

    mesh: AnyMesh | None = eqx.field(static=True, default=None)

    def init(self, operator: lx.AbstractLinearOperator, options: dict) -> _State:
        structures = self._structures(operator)
        if not lx.is_tridiagonal(operator):
            raise ValueError("Tridiagonal needs an operator that is tagged as tridiagonal. Use LU.")
        d, lower, upper = lx.tridiagonal(operator)
        mesh = resolve_mesh(d, self.mesh)
        diagonals = jnp.pad(lower, (1, 0)), d, jnp.pad(upper, (0, 1))
        if not (mesh.empty or mesh.explicit_axes):  # jit must meet the mesh outside lineax's solve
            rows = jax.NamedSharding(mesh, jax.P(mesh.axis_names))
            diagonals = jax.lax.with_sharding_constraint(diagonals, rows)
        return _State(diagonals, structures, mesh.abstract_mesh)

    def _solve(self, state: _State, b: Array) -> tuple[Array, Array]:
        dl, d, du = state.data
        if state.transposed:
            dl, du = jnp.pad(du[:-1], (1, 0)), jnp.pad(dl[1:], (0, 1))
        return jaxmg.tridiagonal_solve(dl, d, du, b, self.mesh, return_status=True)
