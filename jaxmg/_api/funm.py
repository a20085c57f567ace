"""Functions of a Hermitian matrix."""

import functools
from collections.abc import Callable
from typing import Any, Literal, overload

import jax
import jax.numpy as jnp
import numpy as np

from jaxmg._core.arguments import Matrix, require_array, working_type
from jaxmg._drivers.eigen.syevd import keeps_vectors_in_a_block
from jaxmg._drivers.functions.funm import FUNM, FUNM_MULTIPLY, compose, compose_times, decompose
from jaxmg._drivers.functions.neighbours import profile_of
from jaxmg._drivers.functions.searches import with_searches_tried
from jaxmg._launch.call import bare_if_single, run
from jaxmg._launch.workarounds.lock import is_tracing
from jaxmg._matrix.grid import GridShape
from jaxmg._matrix.placement import AnyMesh
from jaxmg._planning.arg_spec import REPLICATED, ArgSpec, only_if
from jaxmg._planning.plan import Plan
from jaxmg._planning.planner import make_plan
from jaxmg._planning.resolve import Specs
from jaxmg._planning.rhs import right_hand_side_view

Function = Callable[[jax.Array], Any]


# fmt: off
@overload
def funm(
    a: Matrix, f: Function, T_A: int | None = ..., mesh: AnyMesh | None = ...,
    in_specs: Specs | None = ..., *, return_status: Literal[False] = ..., donate: bool = ...,
    backend: str = ..., grid: GridShape | None = ...,
) -> jax.Array: ...
@overload
def funm(
    a: Matrix, f: Function, T_A: int | None = ..., mesh: AnyMesh | None = ...,
    in_specs: Specs | None = ..., *, return_status: Literal[True], donate: bool = ...,
    backend: str = ..., grid: GridShape | None = ...,
) -> tuple[jax.Array, jax.Array]: ...
@overload
def funm(
    a: Matrix, f: Function, T_A: int | None = ..., mesh: AnyMesh | None = ...,
    in_specs: Specs | None = ..., *, return_status: bool = ..., donate: bool = ...,
    backend: str = ..., grid: GridShape | None = ...,
) -> Any: ...
# fmt: on
def funm(
    a: Matrix,
    f: Function,
    T_A: int | None = None,
    mesh: AnyMesh | None = None,
    in_specs: Specs | None = None,
    *,
    return_status: bool = False,
    donate: bool = False,
    backend: str = "auto",
    grid: GridShape | None = None,
) -> jax.Array | tuple[jax.Array, ...]:
    """f(A) = V diag(f(w)) V^H, for a Hermitian A = V diag(w) V^H.

    Its first derivatives are right at repeated and nearly repeated eigenvalues, in ``a`` and in
    whatever ``f`` closes over. They are NaN where there is none: at a repeated eigenvalue at which
    ``f`` has a kink or a jump, or picks by index. A second derivative in ``a`` is right or NaN.
    A bisection within ``f`` gives NaN too, unless it is in ``jax.lax.custom_root``.

    Args:
        a: As in `syevd`.
        f: A JAX function that is applied to each eigenvalue, such as ``jnp.exp``. It gets the
            ascending vector of them, or one at a time if it takes only a scalar. It may close over
            traced values, and return complex ones. Another ``f`` needs no new compilation.
            It may couple the eigenvalues, as a softmax or a chemical potential does.
        T_A, mesh, in_specs, return_status, donate, backend, grid: As in `syevd`.

    Returns:
        f(A), sharded as ``in_specs`` says, and ``status`` if it was asked for. That is as in
        `syevd`, and `Status.NON_FINITE` if ``f`` gives NaN or Inf. On a failure, f(A) is NaN.
    """
    a = require_array("a", a)
    plan = make_plan(FUNM, a, None, T_A, mesh, in_specs, backend, grid)
    inputs, outputs = _sampled(plan, a, f, donate), (plan.matrix, only_if(return_status))
    over_basis = is_tracing() and keeps_vectors_in_a_block(plan)
    return bare_if_single(run(plan, compose, inputs, outputs, over_basis=over_basis))


# fmt: off
@overload
def funm_multiply(
    a: Matrix, f: Function, b: Matrix, T_A: int | None = ..., mesh: AnyMesh | None = ...,
    in_specs: Specs | None = ..., *, return_status: Literal[False] = ..., donate: bool = ...,
    backend: str = ..., grid: GridShape | None = ...,
) -> jax.Array: ...
@overload
def funm_multiply(
    a: Matrix, f: Function, b: Matrix, T_A: int | None = ..., mesh: AnyMesh | None = ...,
    in_specs: Specs | None = ..., *, return_status: Literal[True], donate: bool = ...,
    backend: str = ..., grid: GridShape | None = ...,
) -> tuple[jax.Array, jax.Array]: ...
@overload
def funm_multiply(
    a: Matrix, f: Function, b: Matrix, T_A: int | None = ..., mesh: AnyMesh | None = ...,
    in_specs: Specs | None = ..., *, return_status: bool = ..., donate: bool = ...,
    backend: str = ..., grid: GridShape | None = ...,
) -> Any: ...
# fmt: on
def funm_multiply(
    a: Matrix,
    f: Function,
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
    """f(A) b, without forming f(A). Beyond `syevd`, that takes O(N^2) work for each column.

    ``b``, ``in_specs`` and the result's shape and sharding are as in `potrs`. The rest is as in
    `funm`.
    """
    a, b = require_array("a", a), require_array("b", b)
    joint = working_type(a=a, b=b)
    precision = np.empty(0, np.finfo(joint).dtype)  # a real matrix stays real beside a complex b
    plan = make_plan(FUNM_MULTIPLY, a, precision, T_A, mesh, in_specs, backend, grid)
    view = right_hand_side_view(plan, b, a.shape[:-2])
    inputs = _sampled(plan, a, f, donate and b is not a)
    options = {"view": view, "dtype": np.result_type(joint, inputs[-1][0].dtype)}
    outputs = view, only_if(return_status)
    return bare_if_single(run(plan, compose_times, [*inputs, (b, view)], outputs, **options))


def _sampled(plan: Plan, a: Matrix, f: Function, donate: bool) -> list[tuple[Any, ArgSpec]]:
    """Diagonalises A and evaluates f, for the inputs of the second program."""
    of_vector = _of_vector(f, jax.ShapeDtypeStruct((plan.layout.size,), np.finfo(plan.dtype).dtype))
    outputs, donate_for = (REPLICATED, REPLICATED, plan.cyclic), only_if(donate, plan.cyclic)
    w, status, basis = run(plan, decompose, [(a, plan.matrix)], outputs, donate_for)
    of_batch = functools.reduce(lambda inner, _: jax.vmap(inner), status.shape, of_vector)
    values = of_batch(w)
    if is_tracing():
        values = with_searches_tried(of_vector, w, values)
    rest = status, w, profile_of(of_vector, w, values)
    return [((basis,), plan.cyclic), (rest, REPLICATED), (values, ArgSpec((plan.layout.size,)))]


def _of_vector(f: Function, w: jax.ShapeDtypeStruct) -> Function:
    """``f`` for a vector like ``w``, with results of its precision. This runs nothing."""
    if not callable(f):
        raise TypeError(f"f must be a function, such as jnp.exp, got {type(f).__name__}.")
    try:
        found = jax.eval_shape(lambda w: f(w), w)
    except TypeError:  # as from lax.cond or jax.grad, which take only a scalar
        f = jax.vmap(f)
        found = jax.eval_shape(f, w)
    if not isinstance(found, jax.ShapeDtypeStruct) or found.shape != w.shape:
        raise ValueError(
            f"f must give one number for each eigenvalue, but for the shape {w.shape} it gives "
            f"{jax.tree.map(jnp.shape, found)}."
        )
    dtype = np.result_type(w.dtype, "complex64") if found.dtype.kind == "c" else w.dtype
    return lambda w: jnp.asarray(f(w), dtype)
