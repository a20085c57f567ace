"""Calls that overlap: in threads, in one program, and in a queue."""

import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

import jaxmg
from jaxmg._launch.workarounds import lock as turns
from support.devices import AUTO, line, place
from support.matrices import gaussian, hermitian, positive_definite
from support.ratios import assert_eigenvalues, assert_solution

each_backend = pytest.mark.parametrize("backend", ["cusolvermg", "xla"])
A, B = positive_definite(24), gaussian((24,))


@pytest.mark.one_case
@each_backend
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


@pytest.mark.slow
@pytest.mark.every_value
@each_backend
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


@pytest.mark.quick
def test_a_collective_beside_a_meeting_of_the_devices():
    """The trace is summed while the devices meet. If the order is free, one call in ten hangs."""
    a, mesh = hermitian(100, "complex128"), line(3)
    for _ in range(150):
        w, _, status = jaxmg.syevd(a, 7, mesh, P("x"), return_status=True, backend="cusolvermg")
        assert status == 0
    assert_eigenvalues(a, w)


@pytest.mark.slow
@pytest.mark.one_case
@each_backend
def test_a_loop_that_never_waits(backend):
    a = place(A, line(4), P("x"))
    solutions = [jaxmg.potrs(a, B * k, 3, backend=backend) for k in range(500)]
    for k, x in enumerate(solutions):
        assert_solution(A, x, B * k)


def in_many_threads(work):
    """All at once, and twice as many as XLA admits programs to a CPU device."""
    together = threading.Barrier(64)

    def twice(k):
        for _ in range(2):
            together.wait(timeout=300)
            result = jax.device_get(work(k))
        return result

    work(0)
    with ThreadPoolExecutor(together.parties) as pool:
        return enumerate(pool.map(twice, range(together.parties)))


@pytest.mark.quick
@pytest.mark.every_value
@each_backend
def test_many_threads(backend):
    big, b = positive_definite(256), gaussian((256,))
    a = place(big, line(2), P("x"))
    for k, x in in_many_threads(lambda k: jaxmg.potrs(a, b * k, backend=backend)):
        assert_solution(big, x, b * k)


def test_many_threads_with_other_routines_on_overlapping_meshes():
    first, second = (Mesh(jax.devices()[i : i + 2] or jax.devices(), ("x",)) for i in (0, 1))
    a, ones = place(A, first, P("x")), np.ones(24)
    factor = jaxmg.potrf(a, backend="local")
    calls = [
        lambda b: A @ np.asarray(factor.solve(b)),
        lambda b: A @ np.asarray(jaxmg.gesv(a, b, mesh=second)),
        lambda b: A @ np.asarray(jax.vmap(factor.solve)(b[None]))[0],
        lambda b: np.diff(jaxmg.linear_recurrence(ones, b, mesh=second), prepend=0),
    ]
    for k, b in in_many_threads(lambda k: calls[k % 4](B * k)):
        np.testing.assert_allclose(b, B * k, rtol=0, atol=1e-12)


@pytest.fixture(scope="module")
def backward():
    """JAX launches this program itself. A is symmetric, so it solves A x = b too."""
    factor = jaxmg.potrf(A, 1, line(2, AUTO), backend="xla")
    return jax.vjp(factor.solve, B)[1]


@pytest.mark.quick
def test_backward_passes_in_many_threads(backward):
    for k, (x,) in in_many_threads(lambda k: backward(B * k)):
        assert_solution(A, x, B * k)


def test_a_loop_of_backward_passes_that_never_waits(backward):
    for k, (x,) in enumerate([backward(B * k) for k in range(200)]):
        assert_solution(A, x, B * k)


@pytest.mark.quick
def test_a_backward_pass_that_raises_does_not_keep_its_turn(backward, monkeypatch):
    monkeypatch.setattr(turns, "_LAPSE_SECONDS", 0.01)
    with jax.debug_nans(True), pytest.raises(FloatingPointError):
        backward(B * np.nan)
    with ThreadPoolExecutor(1) as pool:
        assert_solution(A, pool.submit(backward, B).result(timeout=300)[0], B)
