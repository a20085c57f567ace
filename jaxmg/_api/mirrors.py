"""What `jaxmg.linalg`, `jaxmg.scipy.linalg` and `distribute` share."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxmg._api.eigenpairs import prepare_eigenproblem, require_wanted
from jaxmg._api.inputs import rectangular_rhs, threshold
from jaxmg._api.qr import geqrf
from jaxmg._core.arguments import require_array, require_broadcast
from jaxmg._core.types import ArrayTuple, Matrix, Pair
from jaxmg._drivers import cholesky, determinant, mirrors, qr
from jaxmg._drivers.eigen.syevd import SYEVD
from jaxmg._drivers.general import expm, forms, functions, geev
from jaxmg._drivers.general.sylvester import SOLVE_SYLVESTER, solve_sylvester
from jaxmg._drivers.lu import GETRF
from jaxmg._drivers.singular import gesvd as singular
from jaxmg._launch.call import Input, as_vector, run
from jaxmg._launch.gathers import watched
from jaxmg._matrix import AnyMesh
from jaxmg._planning import REPLICATED, ArgSpec, Plan, Routine, make_plan, only_if
from jaxmg._planning.meshes import mesh_of
from jaxmg._planning.operands import plan_sylvester


def placed(mesh: AnyMesh | None, **given: object) -> tuple[Any, ...]:
    """The mesh and the arrays. Of two, the second brings the mesh if the first shows none."""
    first, *others = (
        require_array(name, np.asarray(x) if np.isscalar(x) or isinstance(x, list | tuple) else x)
        for name, x in given.items()
    )
    if mesh is None and others and not mesh_of(first):
        mesh = mesh_of(others[0])
    return mesh, watched(first) if mesh is None else first, *others


@functools.cache
def result_type(function: Callable) -> type:
    """The named tuple that a function of JAX's returns. JAX does not export these."""
    return type(jax.eval_shape(function, jax.ShapeDtypeStruct((1, 1), np.float32)))


def default_plan(
    routine: Routine,
    a: Matrix,
    mesh: AnyMesh | None,
    b: Matrix | None = None,
    triangle: str | None = None,
    backend: str = "auto",
) -> Plan:
    plan = make_plan(routine, a, b, None, mesh, None, backend, None)
    return dataclasses.replace(plan, symmetrises=triangle is None)


def symmetrised(a: Matrix, mesh: AnyMesh | None, beside: Matrix | None = None) -> Array:
    plan = default_plan(SYEVD, a, mesh, beside)
    return run(plan, mirrors.hermitian, [(a, plan.input_spec)], plan.input_spec)


def cholesky_factor(
    a: Matrix, mesh: AnyMesh | None, triangle: str | None, upper: bool, backend: str = "auto"
) -> Array:
    plan = default_plan(cholesky.POTRF, a, mesh, None, triangle, backend)
    inputs = [(a, plan.input_spec)]
    return run(plan, mirrors.factor, inputs, plan.input_spec, triangle=triangle, upper=bool(upper))


def eigenpairs(
    a: Matrix,
    mesh: AnyMesh | None,
    triangle: str | None,
    vectors: bool,
    subset: object = None,
    backend: str = "auto",
) -> Any:
    plan = default_plan(SYEVD, a, mesh, None, triangle, backend)
    wanted, inputs = require_wanted(plan, subset, vectors, False), [(a, plan.input_spec)]
    return prepare_eigenproblem(plan, mirrors.syevd, inputs, wanted, False, triangle=triangle)()


def packed_lu(a: Matrix, mesh: AnyMesh | None, backend: str = "auto") -> Pair:
    plan = default_plan(GETRF, a, mesh, backend=backend)
    outputs = {"lu": plan.input_spec, "pivots": REPLICATED}
    return run(plan, mirrors.lu_factor, [(a, plan.input_spec)], outputs)


def det(a: Matrix, mesh: AnyMesh | None, backend: str = "auto") -> Array:
    plan = default_plan(GETRF, a, mesh, backend=backend)
    return run(plan, determinant.det, [(a, plan.input_spec)], REPLICATED)


def least_squares(a: Matrix, b: Matrix, rcond: ArrayLike, mesh: AnyMesh | None) -> ArrayTuple:
    """x, the singular values, and how many of them were kept."""
    plan = default_plan(singular.GELS_BY_SVD, a, mesh, b)
    columns, of_x = rectangular_rhs(plan, b, plan.shape, (), plan.dtype)
    inputs = [(a, plan.input_spec), columns, threshold(plan, rcond)]
    x, s, kept = run(plan, singular.gels, inputs, {"x": of_x, "s": REPLICATED, "rank": REPLICATED})
    return as_vector(x) if b.ndim == 1 else x, s, kept


def qr_factors(
    a: Matrix, mesh: AnyMesh | None, is_complete: bool, with_q: bool, backend: str = "auto"
) -> ArrayTuple:
    """Q, if it is wanted, and R."""
    plan = default_plan(qr.GEQRF, a, mesh, backend=backend)
    rows, columns = plan.shape
    if is_complete and rows > columns:
        outputs = {"q": only_if(with_q, plan.matrix_spec((rows, rows))), "r": plan.input_spec}
        found = run(plan, mirrors.complete_qr, [(a, plan.input_spec)], outputs)
        return found if with_q else (found,)
    factor = geqrf(a, mesh=mesh, backend=backend)
    return (factor.q(), factor.r()) if with_q else (factor.r(),)


def svd_factors(
    a: Matrix, mesh: AnyMesh | None, is_complete: bool, backend: str = "auto"
) -> ArrayTuple:
    plan = default_plan(singular.GESVD, a, mesh, backend=backend)
    (rows, columns), short = plan.shape, min(plan.shape)
    of_u = plan.matrix_spec((rows, rows if is_complete else short))
    of_vh = plan.matrix_spec((columns if is_complete else short, columns))
    inputs, outputs = [(a, plan.input_spec)], {"u": of_u, "s": REPLICATED, "vh": of_vh}
    return run(plan, singular.gesvd, inputs, outputs, vectors=True, is_complete=bool(is_complete))


def _beside_second(
    routine: Routine, a: Matrix, b: Matrix, mesh: AnyMesh | None, backend: str
) -> tuple[Plan, list[Input]]:
    """For two square matrices of one order."""
    if a.shape[-2:] != b.shape[-2:]:
        raise ValueError(f"The two matrices must have one shape, got {a.shape} and {b.shape}.")
    require_broadcast(a.shape[:-2], b.shape[:-2])
    plan = default_plan(routine, a, mesh, b, backend=backend)
    return plan, [(a, plan.input_spec), (b, plan.input_spec)]


def expm_frechet(a: Matrix, direction: Matrix, mesh: AnyMesh | None) -> Pair:
    plan, inputs = _beside_second(expm.EXPM, a, direction, mesh, "auto")
    return run(plan, expm.frechet, inputs, {"x": plan.input_spec, "dx": plan.input_spec})


def complex_schur(t: Matrix, z: Matrix, mesh: AnyMesh | None, backend: str = "auto") -> Pair:
    plan, inputs = _beside_second(forms.SCHUR, t, z, mesh, backend)
    return run(plan, forms.rsf2csf, inputs, {"t": plan.input_spec, "z": plan.input_spec})


def square_root(a: Matrix, mesh: AnyMesh | None, backend: str = "auto") -> Array:
    plan = default_plan(forms.SCHUR, a, mesh, backend=backend)
    return run(plan, functions.sqrtm, [(a, plan.input_spec)], {"x": plan.input_spec})


def general_function(
    a: Matrix, f: Callable[[Array], ArrayLike], mesh: AnyMesh | None, backend: str = "auto"
) -> Pair:
    """V diag(f(w)) V^-1, and an estimate of its error."""
    plan = default_plan(geev.GEEV, a, mesh, backend=backend)
    wanted = geev.Wanted(right=True, for_a_function=True)
    outputs = {"w": REPLICATED, "right": plan.input_spec}
    w, v = run(plan, geev.eigensystem, [(a, plan.input_spec)], outputs, wanted=wanted)
    values = jnp.asarray(f(w), w.dtype)
    if values.shape != w.shape:
        raise ValueError(
            f"func must give one number for each eigenvalue, but for the shape {w.shape} it gives "
            f"{values.shape}."
        )
    plan = default_plan(GETRF, v, mesh, backend=backend)
    inputs = [(v, plan.input_spec), (values, ArgSpec(w.shape[-1:]))]
    return run(
        plan, functions.from_eigenvectors, inputs, {"x": plan.input_spec, "error": REPLICATED}
    )


def sylvester(
    a: Matrix, b: Matrix, c: Matrix, tol: ArrayLike, mesh: AnyMesh | None, backend: str = "auto"
) -> Array:
    plan, *specs = plan_sylvester(SOLVE_SYLVESTER, a, b, c, None, mesh, None, backend, None)
    inputs = [*zip((a, b, c), specs, strict=True), threshold(plan, tol)]
    return run(plan, solve_sylvester, inputs, {"x": specs[2]})
