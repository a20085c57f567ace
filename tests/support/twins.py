"""Each routine as a function of (a, b), beside the same function in jax.numpy.linalg."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

import jaxmg
from support.matrices import gaussian

OURS = SimpleNamespace(np=jaxmg.linalg, sp=jaxmg.scipy.linalg)
JAXS = SimpleNamespace(np=jnp.linalg, sp=jax.scipy.linalg)


def hermitian_part(a):
    return (a + a.conj().mT) / 2


def _free_of_phases(w, v):
    return w, v * v.conj().sum(-2, keepdims=True)


def _cholesky_methods(a, b, **options):
    factor = jaxmg.potrf(a, **options)
    triangular = [factor.solve_triangular(b, adjoint) for adjoint in (False, True)]
    return factor.solve(b), factor.logdet(), factor.lower(), triangular


def _cholesky_in_jax(a, b):
    lower = jnp.linalg.cholesky(a)
    triangular = [solve_triangular(lower, b, trans, lower=True) for trans in "NC"]
    return *_potrs_in_jax(a, b), lower, triangular


def _potrs_in_jax(a, b):
    return jnp.linalg.solve(hermitian_part(a), b), jnp.linalg.slogdet(hermitian_part(a))[1]


def _lu_methods(a, b, **options):
    factor = jaxmg.getrf(a, **options)
    return [factor.solve(b, trans) for trans in "TC"], *factor.slogdet()


def _metric(a):
    """Positive definite, and no function of ``a`` alone, so that the two do not commute."""
    ramp = jnp.linspace(1, 2, a.shape[-1], dtype=a.dtype)
    return hermitian_part(a) * jnp.outer(ramp, ramp)


def generalised_in_jax(a, b):
    inverse = jnp.linalg.inv(jnp.linalg.cholesky(b))
    w, y = jnp.linalg.eigh(inverse @ hermitian_part(a) @ inverse.conj().mT)
    return w, inverse.conj().mT @ y


def _funm(a, b, **options):
    return jaxmg.funm(a, jnp.exp, **options), jaxmg.funm_multiply(a, jnp.exp, b, **options)


def _funm_in_jax(a, b):
    exponential = jax.scipy.linalg.expm(hermitian_part(a))
    return exponential, exponential @ b


# Apart from the rest, since each takes several times as long to compile.
SPECTRAL_TWINS = {
    "subset": (
        lambda a, b, **how: _free_of_phases(*jaxmg.syevd(a, subset_by_index=(1, 5), **how)),
        lambda a, b: _free_of_phases(*(x[..., 1:5] for x in jnp.linalg.eigh(a))),
    ),
    "sygvd": (
        lambda a, b, **how: _free_of_phases(*jaxmg.sygvd(a, _metric(a), **how)),
        lambda a, b: _free_of_phases(*generalised_in_jax(a, _metric(a))),
    ),
    "funm": (_funm, _funm_in_jax),
}

TWINS = {
    "eigenvalues": (
        lambda a, b, **options: jaxmg.syevd(a, return_eigenvectors=False, **options),
        lambda a, b: jnp.linalg.eigvalsh(a),
    ),
    "eigenvectors": (
        lambda a, b, **options: _free_of_phases(*jaxmg.syevd(a, **options)),
        lambda a, b: _free_of_phases(*jnp.linalg.eigh(a)),
    ),
    "potrs": (
        lambda a, b, **options: jaxmg.potrs(a, b, return_logdet=True, **options),
        _potrs_in_jax,
    ),
    "gesv": (jaxmg.gesv, jnp.linalg.solve),
    "potri": (
        lambda a, b, **options: jaxmg.potri(a, **options),
        lambda a, b: jnp.linalg.inv(hermitian_part(a)),
    ),
    "potrf": (_cholesky_methods, _cholesky_in_jax),
    "getrf": (
        _lu_methods,
        lambda a, b: (
            [jnp.linalg.solve(m, b) for m in (a.mT, a.conj().mT)],
            *jnp.linalg.slogdet(a),
        ),
    ),
}


def assert_close(found, expected):
    for actual, desired in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert (actual.shape, actual.dtype) == (desired.shape, desired.dtype)
        tolerance = 1e-11 * max(np.abs(desired).max(), 1)
        np.testing.assert_allclose(actual, desired, rtol=0, atol=tolerance, equal_nan=False)


def derivatives(function, *arguments):
    """The results, and their derivatives forwards and backwards in fixed random directions."""

    def directions(arrays):
        return jax.tree.map(lambda x: gaussian(x.shape, x.dtype, seed=5), arrays)

    results, forwards = jax.linearize(function, *arguments)
    backwards = jax.linear_transpose(forwards, *arguments)
    return results, forwards(*directions(arguments)), backwards(directions(results))


def assert_same_derivatives(ours, theirs, *arguments):
    assert_close(*(jax.jit(derivatives, static_argnums=0)(f, *arguments) for f in (ours, theirs)))
