"""JAX's primitives and functions for general matrices, by our routines, as in `factorisations`."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxmg._api import general, mirrors
from jaxmg._core.types import Arrays
from jaxmg._drivers.general import forms
from jaxmg._launch.call import run
from jaxmg._planning import REPLICATED
from jaxmg._programs.site import Site


def eig(
    site: Site,
    a: Array,
    *,
    compute_left_eigenvectors: bool,
    compute_right_eigenvectors: bool,
    implementation: object,
    enable_eigvec_derivs: bool = False,
) -> Arrays:
    found = general.geev(
        site.by_rows(a),
        mesh=site.mesh,
        backend=site.backend,
        left=compute_left_eigenvectors,
        return_eigenvectors=compute_right_eigenvectors,
    )
    return found if isinstance(found, tuple) else [found]


def schur(
    site: Site,
    a: Array,
    *,
    compute_schur_vectors: bool,
    sort_eig_vals: bool,
    select_callable: object,
) -> Arrays:
    t, z = general.schur(site.by_rows(a), mesh=site.mesh, backend=site.backend)
    return [t, z] if compute_schur_vectors else [t]


def hessenberg(site: Site, a: Array) -> Arrays:
    a = site.by_rows(a)
    plan = mirrors.default_plan(forms.HESSENBERG, a, site.mesh, backend=site.backend)
    outputs = {"packed": plan.input_spec, "tau": REPLICATED}
    return run(plan, forms.packed_hessenberg, [(a, plan.input_spec)], outputs)


# Functions of jax.scipy.linalg.


def expm(site: Site, a: Array) -> Arrays:
    return [general.expm(site.by_rows(a), mesh=site.mesh, backend=site.backend)]


def sqrtm(site: Site, a: Array) -> Arrays:
    return [mirrors.square_root(site.by_rows(a), site.mesh, site.backend)]


def rsf2csf(site: Site, t: Array, z: Array) -> Arrays:
    return mirrors.complex_schur(site.by_rows(t), site.by_rows(z), site.mesh, site.backend)


def solve_sylvester(site: Site, a: Array, b: Array, c: Array, tol: ArrayLike = 1e-8) -> Arrays:
    a, b, c = map(site.by_rows, (a, b, c))
    return [mirrors.sylvester(a, b, c, tol, site.mesh, site.backend)]


def function_of_triangle(site: Site, f: Array, t: Array) -> Arrays:
    """The step of ``funm`` that completes f(T) from its diagonal. Also the least gap in T's."""
    is_diagonal = jnp.eye(t.shape[-1], dtype=bool)
    values, w = (jnp.where(is_diagonal, site.by_rows(x), 0).sum(-1) for x in (f, t))
    # The eigenvalues of a triangle keep their order.
    whole, _ = mirrors.general_function(site.by_rows(t), lambda _: values, site.mesh, site.backend)
    gaps = site.by_rows(jnp.abs(w[..., None] - w[..., None, :]))
    return [whole, jnp.where(is_diagonal, jnp.abs(w[..., :1, None]), gaps).min((-2, -1))]
