"""Matrices of order 0, empty batches, and solves with no right-hand side."""

import functools

import jax
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import jaxmg
from support.devices import AUTO, EXPLICIT, line, place
from support.selection import slow

ROWS = P("x", None)


def solves(a, b, **how):
    cholesky, lu = jaxmg.potrf(a, **how), jaxmg.getrf(a, **how)
    return (
        jaxmg.potrs(a, b, return_status=True, **how),
        jaxmg.gesv(a, b, return_status=True, **how),
        cholesky.solve_triangular(b, return_status=True),
        lu.solve(b, "T", return_status=True),
    )


def everything(a, b, **how):
    """The solves, the matrices, and the rest."""
    cholesky = jaxmg.potrf(a, **how)
    w, v, status = jaxmg.syevd(a, return_status=True, **how)
    rest = w, status, cholesky.logdet(), jaxmg.getrf(a, **how).slogdet()
    return solves(a, b, **how), (v, cholesky.lower(), jaxmg.potri(a, **how)), rest


def with_derivatives(function, a, b):
    def total(a, b):
        return sum(x.sum() for x in jax.tree.leaves(function(a, b)) if x.dtype.kind == "f")

    results, _ = jax.jvp(function, (a, b), (a, b))
    return results, jax.grad(total, (0, 1))(a, b)


def assert_zeros(array, shape):
    np.testing.assert_array_equal(np.asarray(array, float), np.zeros(shape), strict=True)


@pytest.mark.one_case
@pytest.mark.parametrize("batch", [(), slow((2,))], ids=str)
@pytest.mark.parametrize("where", ["Auto", "Explicit", "shard_map"])
def test_order_zero(where, batch):
    mesh = line(2, EXPLICIT if where == "Explicit" else AUTO)
    rows = P(*[None] * len(batch), *ROWS)
    a, b = place(np.ones((*batch, 0, 0)), mesh, rows), place(np.ones((*batch, 0, 3)), mesh, P())
    function = functools.partial(everything, in_specs=ROWS)
    if where == "shard_map":
        function = jax.shard_map(function, in_specs=(rows, P()), out_specs=(P(), rows, P()))
    with jax.set_mesh(mesh):
        found, (da, db) = jax.jit(functools.partial(with_derivatives, function))(a, b)
        for solved, matrices, (w, status, logdet, (sign, logarithm)) in found, function(a, b):
            for x, solve_status in solved:
                assert_zeros(x, b.shape)
                assert_zeros(solve_status, batch)
            for matrix in (*matrices, da):
                assert_zeros(matrix, a.shape)
            for scalar in (status, logdet, sign - 1, logarithm):
                assert_zeros(scalar, batch)
            assert (w.shape, db.shape) == ((*batch, 0), b.shape)


def test_order_zero_under_a_jit_that_learns_of_the_mesh_only_from_the_call():
    def scalars(a):
        how = {"mesh": line(2, EXPLICIT)}
        return jaxmg.potrf(a, **how).logdet(), jaxmg.getrf(a, **how).status

    for index in range(2):
        assert_zeros(jax.jit(lambda a, index=index: scalars(a)[index])(np.ones((0, 0))), ())
    status = jax.jit(lambda a: jaxmg.geqrf(a, mesh=line(2, EXPLICIT)).status)(np.ones((0, 3)))
    assert_zeros(status, ())


@pytest.mark.one_case
@pytest.mark.slow
@pytest.mark.parametrize("backend", ["local", slow("xla"), slow("cusolvermg")])
@pytest.mark.parametrize(
    ("batch", "shape"), [((0,), (0, 4, 1)), ((), (4, 0))], ids=["no member", "no column"]
)
def test_nothing_to_solve(backend, batch, shape):
    mesh = line(2, AUTO)
    a = place(np.broadcast_to(np.eye(4), (*batch, 4, 4)), mesh, P(*[None] * len(batch), *ROWS))
    function = functools.partial(solves, in_specs=ROWS, backend=backend)
    solved, (da, db) = jax.jit(functools.partial(with_derivatives, function))(a, np.ones(shape))
    for x, status in solved:
        assert_zeros(x, shape)
        assert_zeros(status, batch)
    assert_zeros(da, a.shape)
    assert_zeros(db, shape)
