"""The routines for general matrices at the launcher: in shard_map, in batches, padded and empty."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from jax.sharding import PartitionSpec as P

import jaxmg
from support.devices import AUTO, EXPLICIT, assert_sharded, grid, line, place
from support.matrices import gaussian
from support.selection import full, slow
from support.twins import assert_close

pytestmark = pytest.mark.usefixtures("implicit_promotion")
A, ROWS = gaussian((16, 16)) / 4, P("x", None)


def _rebuilt(t, z, **how):
    return jaxmg.matmul(jaxmg.matmul(z, t, **how), z, trans_b="C", **how)


# Each is a function of A, with one matrix as its result.
CALLS = {
    "hessenberg": (lambda a, **how: jaxmg.hessenberg(a, **how)[0], scipy.linalg.hessenberg),
    "schur": (lambda a, **how: _rebuilt(*jaxmg.schur(a, **how), **how), lambda a: a),
    "geev": (
        lambda a, **how: (jnp.abs(jaxmg.geev(a, **how)[1]) ** 2).sum(-1, keepdims=True) + 0 * a,
        lambda a: (np.abs(np.linalg.eig(a)[1]) ** 2).sum(1, keepdims=True) + 0 * a,
    ),
    "expm": (jaxmg.expm, scipy.linalg.expm),
    "solve_sylvester": (
        lambda a, **how: jaxmg.solve_sylvester(a, 2 * a, a * a, **how),
        lambda a: scipy.linalg.solve_sylvester(a, 2 * a, a * a),
    ),
}


def each_routine(in_ci):
    return pytest.mark.parametrize("name", [slow(x) if x == in_ci else full(x) for x in CALLS])


@pytest.mark.full
@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("check_vma", [True, False])
def test_a_gradient_inside_shard_map(name, check_vma):
    ours, lapack = CALLS[name]
    direction, weights = gaussian(A.shape, seed=1), gaussian(A.shape, seed=2)
    inside = jax.shard_map(
        lambda a: ours(a, in_specs=ROWS, backend="xla"),
        mesh=line(4, AUTO),
        in_specs=ROWS,
        out_specs=ROWS,
        check_vma=check_vma,
    )
    value, gradient = jax.jit(jax.value_and_grad(lambda a: (inside(a) * weights).sum()))(A)
    ends = [(lapack(A + h * direction) * weights).sum() for h in (-1e-7, 0, 1e-7)]
    np.testing.assert_allclose(value, ends[1], rtol=1e-10)
    np.testing.assert_allclose((gradient * direction).sum(), (ends[2] - ends[0]) / 2e-7, rtol=1e-5)


@pytest.mark.full
@pytest.mark.parametrize(
    "function", [lambda a: jaxmg.scipy.linalg.funm(a, jnp.exp), jaxmg.scipy.linalg.sqrtm]
)
def test_a_matrix_on_each_device(function):
    def loss(a):
        return (function(a[0]).real ** 2).sum()[None]

    batch = np.stack([A, A.T]) + 2 * np.eye(16)
    each = jax.shard_map(loss, mesh=line(2, AUTO), in_specs=P("x"), out_specs=P("x"))
    found = jax.jit(jax.grad(lambda x: each(x).sum()))(batch)
    assert_close(found[1:], jax.grad(lambda a: loss(a)[0])(batch[1:]))


@each_routine("geev")
@pytest.mark.parametrize("backend", ["local", full("xla")])
def test_a_bad_element_spoils_no_other(name, backend):
    (ours, lapack), batch = CALLS[name], np.stack([A, A * np.nan, A.T])
    found = jax.jit(jax.vmap(lambda a: ours(a, mesh=line(2, AUTO), backend=backend)))(batch)
    assert_close([found[0], found[2]], [lapack(A), lapack(A.T)])
    assert np.isnan(found[1]).all()


@each_routine("hessenberg")
def test_explicit_axes_in_a_grid(name):
    (ours, lapack), mesh = CALLS[name], grid((2, 2), (EXPLICIT,) * 2)
    found = ours(place(A, mesh, P("y", "x")), backend="xla")
    assert_close(found, lapack(A))
    assert_sharded(found, mesh, P("y", "x"))


@pytest.mark.parametrize(
    "routine", [slow(jaxmg.hessenberg), *map(full, [jaxmg.schur, jaxmg.geev, jaxmg.expm])]
)
def test_donation_and_ragged_matrices(routine):
    a, mesh = gaussian((16, 16), "complex128") / 4, line(4)
    given = place(a, mesh, ROWS)
    expected = routine(given, backend="xla")
    assert_close(routine(given, backend="xla", donate=True), expected)
    assert given.is_deleted()

    found = routine(jaxmg.ShardedMatrix.from_source(a[1:, 1:], mesh), backend="xla")
    last = found[-1] if isinstance(found, tuple) else found
    assert isinstance(last, jaxmg.ShardedMatrix)
    assert last.shape == (15, 15)
    assert np.isfinite(last.array).all()


@pytest.mark.parametrize("mesh", [None, line(2, AUTO)], ids=["no mesh", "mesh"])
def test_empty_matrices(mesh):
    empty, mirror = np.zeros((0, 0)), jaxmg.scipy.linalg
    w, u, v, status = jaxmg.geev(empty, mesh=mesh, left=True, return_status=True)
    assert (w.shape, w.dtype, status) == ((0,), "complex128", 0)
    results = [u, v, jaxmg.expm(empty, mesh=mesh), mirror.sqrtm(empty, mesh=mesh)]
    results += [*jaxmg.schur(empty, mesh=mesh), *jaxmg.hessenberg(empty, mesh=mesh)]
    results += [mirror.funm(empty, jnp.exp, mesh=mesh), *mirror.rsf2csf(empty, empty, mesh=mesh)]
    results += [jax.grad(lambda a: jaxmg.geev(a, mesh=mesh)[1].real.sum())(empty)]
    assert {x.shape for x in results} == {(0, 0)}
    for backend in ("local", "xla"):
        x = jaxmg.solve_sylvester(A, empty, A[:, :0], mesh=mesh, backend=backend)
        assert x.shape == (16, 0)
