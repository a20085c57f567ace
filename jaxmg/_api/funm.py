"""Functions of a Hermitian matrix."""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import PartitionSpec as P
from jax.typing import ArrayLike

from jaxmg._api.cholesky import CholeskyFactor
from jaxmg._api.factor import x_and_status
from jaxmg._api.pencil import How, Pencil, local_factor, require_pencil
from jaxmg._core.arguments import require_array, working_type
from jaxmg._core.types import Matrix, Results
from jaxmg._drivers.driver import driver
from jaxmg._drivers.eigen import pencil_basis
from jaxmg._drivers.eigen.basis import decompose, distribution_of_basis
from jaxmg._drivers.eigen.syevd import keeps_vectors_in_a_block
from jaxmg._drivers.functions import funm as functions
from jaxmg._drivers.functions.neighbours import profile_of
from jaxmg._drivers.functions.searches import with_searches_tried
from jaxmg._launch.call import Input, Outputs, run
from jaxmg._launch.workarounds.lock import is_tracing
from jaxmg._matrix import AnyMesh, DistMatrix, GridShape
from jaxmg._planning import REPLICATED, ArgSpec, Plan, Routine, Specs, make_plan
from jaxmg._planning.rhs import rhs_spec

Function = Callable[[Array], ArrayLike]


def funm(
    a: Matrix,
    f: Function,
    T_A: int | None = None,
    mesh: AnyMesh | None = None,
    in_specs: Specs | None = None,
    *,
    overlap: Matrix | CholeskyFactor | None = None,
    return_status: bool = False,
    donate: bool = False,
    backend: str = "auto",
    grid: GridShape | None = None,
) -> Results:
    """f(A) = V diag(f(w)) V^H, for a Hermitian A = V diag(w) V^H.

    Its first derivatives are right at repeated and nearly repeated eigenvalues, in ``a``, in
    ``overlap`` and in whatever ``f`` closes over. They are NaN where there is none: at a repeated
    eigenvalue at which ``f`` has a kink or a jump, or picks by index. A second derivative in a
    matrix is right or NaN. A bisection within ``f`` gives NaN too, unless it is in
    ``jax.lax.custom_root``.

    Args:
        a: As in `syevd`.
        f: A JAX function that is applied to each eigenvalue, such as ``jnp.exp``. It gets the
            ascending vector of them, or one at a time if it takes only a scalar. It may close over
            traced values, and return complex ones. Another ``f`` needs no new compilation.
            It may couple the eigenvalues, as a softmax or a chemical potential does.
        overlap: A positive definite S or its factor, as the ``b`` of `sygvd`. The pairs are then
            those of A V = S V diag(w) with V^H S V = I, and the result is a density matrix.
        T_A, mesh, in_specs, return_status, donate, backend, grid: As in `syevd`.

    Returns:
        f(A), sharded as ``in_specs`` says, and ``status`` if it was asked for. That is as in
        `syevd` or `sygvd`, and `Status.NON_FINITE` if ``f`` gives NaN or Inf. On a failure, f(A)
        is NaN.
    """
    a, how = require_array("a", a), How(T_A, mesh, in_specs, backend, grid)
    plan, pencil = _planned(functions.FUNM, a, overlap, None, how)
    inputs = _sampled(plan, a, pencil, f, donate)
    outputs = x_and_status(plan.input_spec, return_status)
    over_basis = is_tracing() and keeps_vectors_in_a_block(plan)
    return run(plan, functions.funm, inputs, outputs, over_basis=over_basis)


def funm_multiply(
    a: Matrix,
    f: Function,
    b: Matrix,
    T_A: int | None = None,
    mesh: AnyMesh | None = None,
    in_specs: Specs | None = None,
    *,
    overlap: Matrix | CholeskyFactor | None = None,
    return_status: bool = False,
    donate: bool = False,
    backend: str = "auto",
    grid: GridShape | None = None,
) -> Results:
    """f(A) b, without forming f(A). Beyond `syevd`, that takes O(N^2) work for each column.

    ``b``, ``in_specs`` and the result's shape and sharding are as in `potrs`. The rest is as in
    `funm`.
    """
    a, b = require_array("a", a), require_array("b", b)
    joint = working_type(a=a, b=b)
    precision = np.empty(0, np.finfo(joint).dtype)  # a real matrix stays real beside a complex b
    how = How(T_A, mesh, in_specs, backend, grid)
    plan, pencil = _planned(functions.FUNM_MULTIPLY, a, overlap, precision, how)
    of_b = rhs_spec(plan, b, pencil.batch if pencil else a.shape[:-2], joint)
    inputs = _sampled(plan, a, pencil, f, donate and b is not a)
    of_values = jax.tree.leaves(inputs[-1][0])[0].dtype
    of_b = of_b._replace(dtype=np.result_type(joint, plan.dtype, of_values))
    outputs = x_and_status(of_b, return_status)
    return run(plan, functions.funm_multiply, [*inputs, (b, of_b)], outputs)


def _planned(
    routine: Routine, a: Matrix, overlap: object, precision: Matrix | None, how: How
) -> tuple[Plan, Pencil | None]:
    if overlap is None:
        return make_plan(routine, a, precision, *how), None
    pencil = require_pencil(functions.with_overlap(routine), a, overlap, how, "overlap", precision)
    return pencil.plan, pencil


def _sampled(
    plan: Plan, a: Matrix, pencil: Pencil | None, f: Function, donate: bool
) -> list[Input]:
    """Diagonalises A and evaluates f, for the inputs of the second program."""
    of_vector = _of_vector(f, jax.ShapeDtypeStruct((plan.layout.size,), np.finfo(plan.dtype).dtype))
    of_basis = plan.packed_spec(distribution_of_basis(plan))
    outputs = {"w": REPLICATED, "status": REPLICATED, "basis": of_basis}
    if pencil is None:
        w, status, basis = run(plan, decompose, [(a, plan.input_spec)], outputs, donate)
        widths = None
    else:
        pencil = pencil.fitted()
        w, status, basis, widths = _decomposed(pencil, outputs | {"widths": REPLICATED}, donate)
        status = pencil.reported(status)
    of_batch = functools.reduce(lambda inner, _: jax.vmap(inner), status.shape, of_vector)
    values = of_batch(w)
    if is_tracing():
        values = with_searches_tried(of_vector, w, values)
    rest = functions.Sampled(status, w, profile_of(of_vector, w, values, widths), widths)
    return [((basis,), of_basis), (rest, REPLICATED), (values, ArgSpec((plan.layout.size,)))]


def _decomposed(pencil: Pencil, outputs: Outputs, donate: bool) -> tuple[Array, ...]:
    plan, inputs, overlap = pencil.plan, pencil.inputs, pencil.b
    if isinstance(overlap, CholeskyFactor):
        return run(plan, _with_factor, inputs, outputs, donate, spec=overlap._plan.placement.spec)
    return run(plan, pencil_basis.decompose, inputs, outputs, donate and overlap is not pencil.a)


@driver(donates_to="basis")
def _with_factor(
    plan: Plan, a: DistMatrix, packed: tuple[DistMatrix], rest: Sequence, spec: P
) -> pencil_basis.Decomposition:
    return pencil_basis.with_factor(plan, a, local_factor(plan, packed, rest, spec))


def _of_vector(f: Function, w: jax.ShapeDtypeStruct) -> Callable[[Array], Array]:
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
