"""Panels that travel beside the updates: where that is allowed, and that the results are right."""

import math
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg

import jaxmg
from cuda_double import double
from jaxmg._algorithms import cholesky, lu
from jaxmg._blas.trsm import trsv
from jaxmg._core.collectives import kept_apart
from jaxmg._kernels.choice import kernels_for
from jaxmg._kernels.cuda import readiness
from jaxmg._kernels.dense import Triangle
from jaxmg._kernels.forms import chosen, constants
from support import ratios
from support.devices import line, per_device
from support.distributed import collected, dealt, on_devices
from support.matrices import gaussian, hermitian, positive_definite

pytestmark = pytest.mark.usefixtures("imaginary_gpus")

_mode = jax.make_user_context(default_value="lazy")  # a real process never changes its mode

each_case = pytest.mark.parametrize(
    ("size", "tile", "grid", "dtype"),
    [
        (27, 4, (1, 3), "float32"),  # the last tile is ragged, and the last loop is short
        (6, 4, (1, 4), "complex128"),  # two devices have no tile
        (29, 3, (2, 2), "float64"),  # the second loop starts in the second row of the grid
    ],
    ids=str,
)


@pytest.fixture
def eager_loading(imaginary_gpus):
    with double.settings(eager_loading=1), _mode("eager"), jaxmg.kernel_form("native"):
        yield


@pytest.fixture
def messages_of_several_heights(grid, dtype, eager_loading, inside_a_routine):
    with kernels_for(line(math.prod(grid)), np.dtype(dtype)):
        assert constants().sends_ahead
        many = constants()._replace(smallest_message=1, panel_heights=3 if grid[0] == 1 else 16)
        with chosen(chosen.value._replace(constants=many)):
            yield


def program_of(factorisation, tile, grid):
    """One for all matrices. What it gives beside the factor must be the same on all devices."""

    def on_each(a):
        *results, info = factorisation(a)
        return *results, info[None]

    program = per_device(on_each, math.prod(grid), jax.P("x"), jax.P("x"))

    def run(a):
        factor, *rest = jax.device_get(program(dealt(a, (tile, tile), grid)))
        copies = [x.reshape(math.prod(grid), -1) for x in rest]
        assert all((x == x[0]).all() for x in copies)
        return collected(factor), *(x[0] for x in copies)

    return run


def assert_close(found, expected):
    limit = 500 * np.finfo(found.dtype).eps * np.abs(expected).max()
    np.testing.assert_allclose(found, expected, rtol=0, atol=limit)


@each_case
@pytest.mark.usefixtures("messages_of_several_heights")
def test_cholesky(size, tile, grid, dtype):
    factor, a = program_of(cholesky.potrf, tile, grid), positive_definite(size, dtype)
    packed, [info] = factor(a)
    assert info == 0
    assert_close(np.tril(packed), np.linalg.cholesky(a))
    for first in range(size):
        is_negated = np.diag(np.arange(size) >= first)
        assert factor(np.where(is_negated, -a, a))[1] == first + 1


@each_case
@pytest.mark.usefixtures("messages_of_several_heights")
def test_lu(size, tile, grid, dtype):
    factor, a = program_of(lu.getrf, tile, grid), gaussian((size, size), dtype)
    getrf = scipy.linalg.get_lapack_funcs("getrf", [a])
    for zero_columns in [], [0], [size // 2, size - 1], [size - 1]:
        singular = np.where(np.isin(np.arange(size), zero_columns), 0, a)
        (packed, swaps, [info]), expected = factor(singular), getrf(singular)
        assert_close(packed, expected[0])
        np.testing.assert_array_equal(swaps, expected[1])
        assert info == expected[2]


@each_case
@pytest.mark.usefixtures("messages_of_several_heights")
def test_substitution(size, tile, grid, dtype):
    t = (gaussian((size, size), dtype) / 8 + 2 * np.eye(size)).astype(dtype)
    b, sides = gaussian((size, 2), dtype, 1), (True, False)

    def solves(t):
        return [trsv(t, jnp.asarray(b.T), Triangle(lower)).T for lower in sides]

    for lower, x in zip(sides, on_devices(solves, dealt(t, (tile, tile), grid)), strict=True):
        assert_close(x, scipy.linalg.solve_triangular(t, b, lower=lower))


@pytest.mark.slow
@pytest.mark.usefixtures("eager_loading")
def test_both_ways_back_of_the_eigensolver():
    a = hermitian(270, "float32")  # two steps through the sweeps, and eight through the panels
    ratios.assert_eigenpairs(a, *jaxmg.syevd(a, 16, line(2), backend="xla"))


def overlaps(mesh):
    with kernels_for(mesh, np.dtype("float32")):
        assert kept_apart.value != constants().sends_ahead
        return constants().sends_ahead


def test_gpus_of_one_process_overlap_only_with_eager_loading():
    assert not overlaps(line(3))
    assert not overlaps(line(3).abstract_mesh)
    with double.settings(eager_loading=1):
        assert overlaps(line(3))
        assert overlaps(line(3).abstract_mesh)
        with jaxmg.kernel_form("lax"):  # which does not ask the driver
            assert not overlaps(line(3))


@pytest.mark.parametrize(
    ("processes", "expected"), [((0, 1, 2), True), ((0, 1, 1), False), ((0,), False), ((), False)]
)
def test_a_process_for_each_gpu_overlaps(processes, expected, monkeypatch):
    mesh, devices = line(3), tuple(SimpleNamespace(process_index=x) for x in processes)
    monkeypatch.setattr(readiness, "_present", lambda _: devices)
    with jaxmg.kernel_form("lax"):
        assert overlaps(mesh) == expected
