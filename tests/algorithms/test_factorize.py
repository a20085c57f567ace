"""The factorisations, held against LAPACK's own, entry by entry."""

import numpy as np
import pytest
import scipy.linalg
from jax.sharding import PartitionSpec as P

from jaxmg._algorithms import cholesky, lu
from jaxmg._core.strips import pad_to
from jaxmg._kernels.forms import chosen, constants
from jaxmg._matrix.layout import Layout
from jaxmg._matrix.redistribute import to_blocks
from support.devices import each_kernel_form, per_device
from support.matrices import gaussian, positive_definite

pytestmark = each_kernel_form
AXES = ("x",)
LAYOUT = Layout(size=111, tile=4, parts=3)  # the last tile is ragged


@pytest.fixture(autouse=True)
def panels_go_in_many_strips(bare_kernels):
    with chosen(chosen.value._replace(constants=constants()._replace(smallest_message=1))):
        yield


def factored(factorisation, a):
    def run(columns):
        padded = pad_to(columns, (LAYOUT.capacity, LAYOUT.size))
        packed, *rest = factorisation(padded, LAYOUT, AXES)
        return to_blocks(packed, LAYOUT, AXES)[: LAYOUT.block], rest

    packed, rest = per_device(run, LAYOUT.parts, P("x"), (P("x"), P()))(a.T)
    return np.asarray(packed).T, *rest


def test_cholesky():
    a = positive_definite(LAYOUT.size, "complex128")
    packed, info = factored(cholesky.potrf, a)
    assert info == 0
    np.testing.assert_allclose(np.tril(packed), np.linalg.cholesky(a), rtol=0, atol=1e-12)


def test_lu_swaps_the_same_rows():
    a = gaussian((LAYOUT.size,) * 2, "float64")
    packed, swaps, info = factored(lu.getrf, a)
    expected, expected_swaps = scipy.linalg.lu_factor(a)
    assert info == 0
    np.testing.assert_array_equal(swaps, expected_swaps)
    np.testing.assert_allclose(packed, expected, rtol=0, atol=1e-11)
