"""What `jaxmg.linalg` and `jaxmg.scipy.linalg` share."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxmg._api.eigenpairs import require_wanted, run_eigenproblem
from jaxmg._api.qr import geqrf, threshold
from jaxmg._core.arguments import Matrix, require_array
from jaxmg._drivers import cholesky, mirrors, qr
from jaxmg._drivers.eigen import syevd as eigh
from jaxmg._drivers.rectangular import RectangularPlan
from jaxmg._drivers.singular import gesvd as svd
from jaxmg._launch.call import run
from jaxmg._launch.hidden_mesh import watched
from jaxmg._matrix.placement import AnyMesh
from jaxmg._planning.arg_spec import REPLICATED
from jaxmg._planning.cost_model import Routine
from jaxmg._planning.meshes import mesh_of
from jaxmg._planning.plan import Plan
from jaxmg._planning.planner import make_plan
from jaxmg._planning.rectangles import plan_rectangle, views_of_vectors


def placed(mesh: AnyMesh | None, **given: Any) -> tuple[Any, ...]:
    """The mesh and the arrays. Of two, the second brings the mesh if the first shows none."""
    first, *others = (
        require_array(name, np.asarray(x) if np.isscalar(x) or isinstance(x, list | tuple) else x)
        for name, x in given.items()
    )
    if mesh is None and others and not mesh_of(first):
        mesh = mesh_of(others[0])
    return mesh, watched(first) if mesh is None else first, *others


@functools.cache
def result_type(function: Callable[..., Any]) -> Any:
    """The named tuple that a function of JAX's returns. JAX does not export these."""
    return type(jax.eval_shape(function, jax.ShapeDtypeStruct((1, 1), np.float32)))


def square_plan(
    routine: Routine, a: Matrix, b: Matrix | None, mesh: AnyMesh | None, triangle: str | None = None
) -> Plan:
    plan = make_plan(routine, a, b, None, mesh, None, "auto", None)
    return dataclasses.replace(plan, symmetrises=triangle is None)


def rectangular_plan(routine: Routine, a: Matrix, mesh: AnyMesh | None) -> RectangularPlan:
    return plan_rectangle(routine, routine is not qr.GEQRF, a, None, None, mesh, None, "auto", None)


def symmetrised(a: Matrix, mesh: AnyMesh | None, beside: Matrix | None = None) -> jax.Array:
    plan = square_plan(eigh.SYEVD, a, beside, mesh)
    return run(plan, mirrors.hermitian, [(a, plan.matrix)], (plan.matrix,))[0]


def cholesky_factor(
    a: Matrix, mesh: AnyMesh | None, triangle: str | None, upper: bool
) -> jax.Array:
    plan = square_plan(cholesky.POTRF, a, None, mesh, triangle)
    options = {"triangle": triangle, "upper": bool(upper)}
    return run(plan, mirrors.factor, [(a, plan.matrix)], (plan.matrix,), **options)[0]


def eigenpairs(
    a: Matrix, mesh: AnyMesh | None, triangle: str | None, vectors: bool, subset: Any = None
) -> Any:
    plan = square_plan(eigh.SYEVD, a, None, mesh, triangle)
    wanted, inputs = require_wanted(plan, subset, vectors, False), [(a, plan.matrix)]
    return run_eigenproblem(plan, mirrors.syevd, inputs, wanted, False, triangle=triangle)


def least_squares(a: Matrix, b: Matrix, rcond: Any, mesh: AnyMesh | None) -> tuple[jax.Array, ...]:
    """x, the singular values, and how many of them were kept."""
    plan = plan_rectangle(svd.GELS_BY_SVD, True, a, b, None, mesh, None, "auto", None)
    columns = b[:, None] if b.ndim == 1 else b
    views = of_b, of_x = views_of_vectors(plan, columns, *plan.given_shape, ())
    inputs = [(a, plan.matrix), (columns, of_b), threshold(plan, rcond)]
    x, s, kept = run(plan, svd.gels, inputs, (of_x, None, REPLICATED, REPLICATED), views=views)
    return x.squeeze(-1) if b.ndim == 1 else x, s, kept


def qr_factors(a: Matrix, mesh: AnyMesh | None, is_complete: bool, with_q: bool) -> tuple[Any, Any]:
    plan = rectangular_plan(qr.GEQRF, a, mesh)
    if is_complete and plan.shape[0] > plan.shape[1]:
        of_q = plan.view((plan.shape[0],) * 2)
        outputs = of_q if with_q else None, plan.matrix
        *q, r = run(plan, mirrors.complete_qr, [(a, plan.matrix)], outputs, of_q=of_q)
        return q[0] if with_q else None, r
    factor = geqrf(a, mesh=mesh)
    return factor.q() if with_q else None, factor.r()


def svd_factors(a: Matrix, mesh: AnyMesh | None, is_complete: bool) -> tuple[jax.Array, ...]:
    plan = rectangular_plan(svd.GESVD, a, mesh)
    rows, columns = plan.given_shape
    inner = (rows, columns) if is_complete else (plan.short,) * 2
    views = of_u, of_vh = plan.view((rows, inner[0])), plan.view((inner[1], columns))
    s, vh, u = run(
        plan, svd.gesvd, [(a, plan.matrix)], (None, REPLICATED, of_vh, of_u), views=views
    )
    return u, s, vh
