"""Calls that overlap: in threads, in one program, and in a queue."""

from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

import jaxmg
from support.devices import AUTO, line, place
from support.matrices import gaussian, positive_definite
from support.ratios import assert_eigenvalues, assert_solution

pytestmark = [pytest.mark.quick, pytest.mark.parametrize("backend", ["cusolvermg", "xla"])]
A, B = positive_definite(24), gaussian((24,))


@pytest.mark.parametrize(
    "devices",
    [((0, 1, 2), (0, 1, 2)), ((0, 1), (2, 3)), ((0, 1, 2), (1, 2, 3)), ((0, 1, 2), (2, 1, 0))],
    ids=["same", "apart", "overlapping", "reversed"],
)
def test_two_threads(backend, devices):
    def work(ids, solve):
        mesh = Mesh([jax.devices()[i] for i in ids], ("x",))
        for shift in range(100):
            a = A + shift * np.eye(24)
            assert_solution(a, solve(a, B, 2, mesh, backend=backend), B)

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(work, devices, (jaxmg.potrs, jaxmg.gesv))) == [None, None]


def test_independent_solves_in_one_program(backend):
    how = {"T_A": 2, "mesh": line(3, AUTO), "backend": backend}

    @jax.jit
    def several(a, c):
        solves = [jaxmg.potrs(a, B, **how), jaxmg.potrs(c, B, **how), jaxmg.gesv(c, B, **how)]
        return solves, jaxmg.syevd(a, return_eigenvectors=False, **how)

    for shift in range(1, 30):
        c = A + shift * np.eye(24)
        solves, w = jax.device_get(several(A, c))
        for a, x in zip((A, c, c), solves, strict=True):
            assert_solution(a, x, B)
        assert_eigenvalues(A, w)


def test_a_loop_that_never_waits(backend):
    a = place(A, line(4), P("x"))
    solutions = [jaxmg.potrs(a, B * k, 3, backend=backend) for k in range(500)]
    for k, x in enumerate(solutions):
        assert_solution(A, x, B * k)
