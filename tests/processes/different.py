"""One process of a job whose processes pass different arrays. Usage: different.py TASK AXES"""

import contextlib
import functools
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import jaxmg

sys.path.insert(0, str(Path(__file__).parents[1]))
from support.devices import AUTO, EXPLICIT, line
from support.matrices import gaussian, positive_definite
from support.ratios import assert_solution

A, B = positive_definite(8), gaussian((8,))
FAILED = jaxmg.Status.VERIFICATION_FAILED


def changed(array, value=7):
    """The last process has another first entry, which none of its devices would take."""
    array = np.array(array)
    if jax.process_index() == jax.process_count() - 1:
        array.flat[0] = value
    return array


def in_copies(array, mesh):
    """A replicated array, of which each process gives its own copy."""
    whole = jax.NamedSharding(mesh, P())
    return jax.make_array_from_callback(array.shape, whole, array.__getitem__)


def own_function(w):
    return w + jax.process_index()


def eager(mesh):
    how = {"mesh": mesh, "backend": "xla"}
    cholesky, lu = jaxmg.potrf(A, mesh=mesh), jaxmg.getrf(A, mesh=mesh)
    cases = [
        *((functools.partial(f, **how), [A, B]) for f in (jaxmg.potrs, jaxmg.gesv)),
        (functools.partial(jaxmg.gesv, mesh=mesh), [A[1:, 1:], np.ones((7, 70), int)]),
        *((functools.partial(f, **how), [A]) for f in (jaxmg.syevd, jaxmg.potri, jaxmg.getrf)),
        (lambda a, start: jaxmg.eigsh(a, 2, start=start, **how), [A, A[:, :2]]),
        *((f, [B]) for f in (cholesky.solve, cholesky.solve_triangular, lu.solve)),
        (functools.partial(jaxmg.block_to_cyclic, T_A=2, mesh=mesh), [A]),
        (functools.partial(jaxmg.tridiagonal_solve, mesh=mesh), [B] * 4),
        (functools.partial(jaxmg.linear_recurrence, mesh=mesh), [B, B, B[:1]]),
        (jax.grad(lambda a, b: jaxmg.potrs(a, b, **how)[0]), [A, B]),
    ]
    for routine, arrays in cases:
        for i, array in enumerate(arrays):
            for kind in (np.asarray, jnp.asarray):
                with pytest.raises(ValueError, match="processes passed different arrays"):
                    routine(*arrays[:i], kind(changed(array)), *arrays[i + 1 :])
    with pytest.raises(ValueError, match="processes passed different arrays"):
        jaxmg.syevd(np.eye(4 + jax.process_index()), **how)
    for call in (
        lambda: jaxmg.funm(A, own_function, **how),
        lambda: cholesky.solve(in_copies(changed(B), mesh)),
        lambda: jaxmg.gels(A, B, rcond=0.1 * jax.process_index(), **how),
        lambda: jaxmg.svds(A, 2, tol=0.1 + jax.process_index(), **how),
    ):
        with pytest.raises(ValueError, match="processes passed different arrays"):
            call()
    assert_solution(A, cholesky.solve(in_copies(changed(B, np.nextafter(B[0], 9)), mesh)), B)

    # Equal values in other bits.
    is_first = jax.process_index() == 0
    lower = np.array(np.tril(A), order="C" if is_first else "F")
    assert_solution(
        lower, jaxmg.gesv(lower, changed(B * (B[0] != B), -0.0), mesh=mesh), B * (B[0] != B)
    )
    nan = changed(np.r_[np.nan, B[1:]], -np.nan)
    assert cholesky.solve(nan, return_status=True)[1] == jaxmg.Status.NON_FINITE


def assert_failed(x, status):
    assert np.isnan(x).all()
    assert (np.asarray(status) == FAILED).all()


def scalars(mesh):
    """Those that are no arrays to the user."""
    how = {"mesh": mesh, "backend": "local", "return_status": True}

    def solve(rcond):
        return jax.jit(lambda: jaxmg.gels(A, B, rcond=rcond, **how))()

    assert_solution(A, solve(1e-9)[0], B)
    assert_failed(*solve(0.1 * jax.process_index()))

    def values(cutoff):
        return jaxmg.sygvd(A, A, cutoff=cutoff, return_eigenvectors=False, **how)

    np.testing.assert_allclose(values(1e-9)[0], 1)
    assert_failed(*jax.jit(lambda: values(0.1 * jax.process_index()))())

    def lowest(high):
        subset = {"subset_by_value": (-np.inf, high), "max_count": 8}
        return jaxmg.syevd(A, return_eigenvectors=False, **subset, **how)

    assert lowest(1.0)[1] == 0
    assert_failed(*jax.jit(lowest)(1.0 * jax.process_index()))


def traced(mesh):
    solve = functools.partial(jaxmg.potrs, mesh=mesh, backend="xla", return_status=True)
    jitted = jax.jit(solve)
    assert_solution(A, jitted(A, B)[0], B)
    assert_solution(A, jitted(A, changed(B, np.nextafter(B[0], 9)))[0], B)
    assert jitted(A, np.r_[np.nan, B[1:]])[1] == jaxmg.Status.NON_FINITE
    for value in (7, B[0] + 1e-10, np.nan, np.inf):
        assert_failed(*jitted(A, changed(B, value)))
    assert_failed(*jax.jit(lambda: solve(changed(A), B))())

    how = {"mesh": mesh, "backend": "local", "return_status": True}
    times = functools.partial(jaxmg.funm_multiply, A, own_function, **how)
    assert_failed(*jax.jit(times)(B))
    assert_failed(*jax.vjp(times, B)[0])

    assert_failed(*jitted(A, changed(np.stack([B, 1e18 * B], 1))))
    x, status = jitted(A, np.ones((8, 0)))
    assert (x.shape, status) == ((8, 0), 0)

    def dealt(make):
        cyclic = jax.jit(lambda: jaxmg.block_to_cyclic(make(), 2, mesh))()
        return np.asarray(cyclic.addressable_data(0))

    assert (dealt(lambda: np.full((8, 8), complex(np.inf, 1))) == complex(np.inf, 1)).all()
    assert not dealt(lambda: changed(np.zeros((8, 8), "int16"))).any()

    factor = jaxmg.potrf(A, mesh=mesh)
    again = functools.partial(factor.solve, return_status=True)
    assert_failed(*jax.jit(lambda f, b: f.solve(b, return_status=True))(factor, changed(B > 9)))
    x, status = jax.device_get(jax.vmap(again)(changed(np.stack([B, B]) * (1 + 0j))))
    assert_failed(x[0], status[0])
    assert_solution(A, x[1], B + 0j)
    assert_solution(A, jax.linear_transpose(factor.solve, B)(B)[0], B)

    # These transformations hide the devices of the mesh.
    rows = jax.NamedSharding(mesh, P(None, "x"))
    stack = jax.make_array_from_callback((2, 8, 8), rows, np.stack([A, A]).__getitem__)
    each = jax.vmap(functools.partial(jaxmg.gesv, return_status=True), (0, None))
    assert_solution(A, np.asarray(each(stack, B)[0])[1], B)
    assert_failed(*each(stack, changed(B, np.nan)))
    with jax.set_mesh(mesh) if mesh.explicit_axes else contextlib.nullcontext():
        gradient = jax.grad(lambda a, b: jaxmg.gesv(a, b).sum(), (0, 1))
        assert_solution(A, gradient(stack, B)[1] / 2, np.ones(8))
        assert np.isnan(gradient(stack, changed(B))[1]).all()

    last = jax.jit(lambda x0: jaxmg.linear_recurrence(B, B, x0, mesh).sum(), out_shardings=P())
    with jax.set_mesh(mesh):
        assert np.isnan(last(changed(1.0)))
        assert np.isfinite(last(np.array(1.0)))


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 1)
    jax.distributed.initialize()
    task, axes = sys.argv[1:]
    mesh = line(jax.device_count(), {"auto": AUTO, "explicit": EXPLICIT}[axes])
    {"eager": eager, "traced": traced, "scalars": scalars}[task](mesh)
    print("passed")
