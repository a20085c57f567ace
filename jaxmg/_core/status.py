"""Numerical failure as data: status codes, and the exception that explains one."""

import enum
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxmg._core.arguments import is_factor, refuse_mask
from jaxmg._core.types import Arrays, Pair, Result
from jaxmg._core.varying import with_varying_result


class Status(enum.IntEnum):
    """The named values of ``status``. A positive one is the position of a bad pivot."""

    SUCCESS = 0
    NON_FINITE = -1
    NOT_HERMITIAN = -2
    NO_CONVERGENCE = -3
    VERIFICATION_FAILED = -4
    NO_DERIVATIVE = -5
    RANK_DEFICIENT = -6
    COLUMNS_SHUFFLED = -7
    SINGULAR = -8
    TOO_MANY_PAIRS = -9


_EXPLANATIONS: dict[int, str] = {
    Status.NON_FINITE: (
        "the input holds NaN or Inf, or the f of funm gave one. Find the entries with "
        "jnp.isfinite and mend the code that made them."
    ),
    Status.NOT_HERMITIAN: (
        "the matrix is not Hermitian. Fill in both triangles, or pass (a + a.conj().T) / 2. "
        "Unlike LAPACK's, potrs and potri take the matrix itself, and not its factor."
    ),
    Status.NO_CONVERGENCE: (
        "the eigensolver did not converge. Try a 64-bit type or another backend, or for eigsh and "
        "svds pass fallback=True or a larger tol."
    ),
    Status.VERIFICATION_FAILED: (
        "the result overflowed, or failed verification against the input. Try a 64-bit type or "
        "another backend, and rescale the problem."
    ),
    Status.NO_DERIVATIVE: (
        "the subset, or k, cuts a cluster of equal values, so the results are right but have no "
        "derivative. Widen it to the whole cluster, or use funm."
    ),
    Status.RANK_DEFICIENT: (
        "the matrix does not have full rank, to within rounding. Pass rcond to gels, for the "
        "least-squares solution of least norm."
    ),
    Status.COLUMNS_SHUFFLED: (
        "entries grew under partial pivoting, so the factor has shuffled columns, which LAPACK's "
        "form cannot hold. Use packed(with_columns=True), and give all three to from_packed."
    ),
    Status.SINGULAR: (
        "a and -b share an eigenvalue, to within rounding, so A X + X B = C has no unique "
        "solution. Add a multiple of the identity to one of them, or try a 64-bit type."
    ),
    Status.TOO_MANY_PAIRS: (
        "more than max_count eigenvalues lie within subset_by_value. Raise max_count, or narrow "
        "the interval. To count them, find all the values with return_eigenvectors=False."
    ),
}


def check(status: ArrayLike) -> None:
    """Returns if ``status`` is 0, and otherwise raises an error with the cause and a remedy.

    It waits for the result, so call it outside ``jit``. Of an array of statuses it reports
    the first failure.

    Raises:
        numpy.linalg.LinAlgError: if a status is not 0.
    """
    codes = _codes(status)
    if codes.any():
        code = int(codes[codes != 0][0])
        raise np.linalg.LinAlgError(f"Status {code}: {_explain(code)}")


def _codes(status: object) -> np.ndarray:
    """The entries of a status, or of a list of them, in one vector."""
    if isinstance(status, tuple | list) and status:
        return np.concatenate([_codes(each) for each in status])
    if is_factor(status):
        raise TypeError(
            f"status must be an integer, got {type(status).__name__}. Use check(factor.status)."
        )
    if isinstance(status, jax.core.Tracer):
        raise TypeError(
            "status is a traced value, which check cannot read. Return it from the jitted "
            "function and check it outside."
        )
    refuse_mask("status", status)
    dtype = status.dtype if isinstance(status, Array) else np.asarray(status).dtype
    if not jnp.issubdtype(dtype, jnp.integer):
        raise TypeError(
            "status must be the integer that return_status=True adds as the last result, got "
            f"dtype {dtype}."
        )
    return np.asarray(status).ravel()


def _explain(code: int) -> str:
    if code < 0:
        return _EXPLANATIONS.get(code, "no routine of jaxmg returns this code.")
    return (
        f"pivot {code} failed. For potrf, potrs, potri, the b of sygvd and the overlap of funm, "
        f"the leading minor of order {code} is not positive definite: add a multiple of the "
        "identity, or use gesv, or sygvd's cutoff. For getrf, gesv, trsm and tridiagonal_solve, "
        "the matrix is singular: remove its dependent rows, or regularise it."
    )


def flag(failed: ArrayLike, code: ArrayLike) -> Array:
    """The status that is ``code`` if ``failed``, else 0."""
    return jnp.where(failed, jnp.int32(code), jnp.int32(0))


def first_failure(*statuses: Array) -> Array:
    return functools.reduce(lambda first, later: jnp.where(first != 0, first, later), statuses)


def if_ok(
    status: Array, compute: Callable[..., Result], otherwise: Callable, *operands: object
) -> Result:
    """Keeps bad data from the backend: ``compute(*operands)`` only if ``status`` is 0."""
    branches = map(with_varying_result, (compute, otherwise))
    return jax.lax.cond(status == 0, *branches, *operands)


def nan_unless_ok(status: Array, result: Array) -> Array:
    nan = complex(np.nan, np.nan) if jnp.iscomplexobj(result) else np.nan
    return jnp.where(status == 0, result, nan)


@jax.custom_jvp
def spoilt_unless_ok(status: Array, result: Array) -> Array:
    """As `nan_unless_ok`, but the derivative of a failure is NaN too."""
    return nan_unless_ok(status, result)


@spoilt_unless_ok.defjvp
def _(primals: Arrays, tangents: Arrays) -> Pair:
    (status, result), (_, d_result) = primals, tangents
    factor = nan_unless_ok(status, jnp.ones((), result.dtype))
    return spoilt_unless_ok(status, result), d_result * factor
