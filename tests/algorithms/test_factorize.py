"""The factorisations, held against LAPACK's own, entry by entry."""

import math

import jax
import numpy as np
import pytest
import scipy.linalg
from jax.sharding import PartitionSpec as P

from jaxmg._algorithms import cholesky, lu
from jaxmg._kernels.forms import chosen, constants
from jaxmg._matrix.distribution import Distribution
from jaxmg._matrix.layout import Layout
from jaxmg._matrix.redistribute import redistribute
from support.devices import each_kernel_form, per_device
from support.distributed import block_of_columns
from support.matrices import gaussian, positive_definite

pytestmark = [each_kernel_form, pytest.mark.parametrize("grid", [(1, 3), (3, 2)], ids=str)]
SIZE, TILE = 114, 4  # the last tile is ragged


@pytest.fixture(autouse=True)
def panels_go_in_many_strips(bare_kernels):
    with chosen(chosen.value._replace(constants=constants()._replace(smallest_message=1))):
        yield


def factored(factorisation, a, grid):
    parts = math.prod(grid)
    distribution = Distribution.square(Layout(SIZE, TILE, parts), ("x",), grid[0])

    def run(block):
        a = block_of_columns(block, (SIZE, SIZE))
        factor, *rest = factorisation(redistribute(a, distribution))
        return redistribute(factor, a.distribution).local, rest

    if parts > jax.device_count():
        pytest.skip("too few devices")
    packed, rest = per_device(run, parts, P("x"), (P("x"), P()))(a.T)
    return np.asarray(packed).T, *rest


def test_cholesky(grid):
    a = positive_definite(SIZE, "complex128")
    packed, info = factored(cholesky.potrf, a, grid)
    assert info == 0
    np.testing.assert_allclose(np.tril(packed), np.linalg.cholesky(a), rtol=0, atol=1e-12)


@pytest.mark.one_case
def test_lu_swaps_the_same_rows(grid):
    a = gaussian((SIZE,) * 2, "float64")
    packed, swaps, info = factored(lu.getrf, a, grid)
    expected, expected_swaps = scipy.linalg.lu_factor(a)
    assert info == 0
    np.testing.assert_array_equal(swaps, expected_swaps)
    np.testing.assert_allclose(packed, expected, rtol=0, atol=1e-11)
