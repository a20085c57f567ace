"""The native forms refuse operands that do not fit, where they would otherwise overrun them."""

import jax
import numpy as np
import pytest

from jaxmg._kernels.bulge import apply_groups, chase_bulges
from jaxmg._kernels.factorize import cholesky_panel, lu_panel, substitute
from jaxmg._kernels.householder import apply_reflectors, delay_reflection, factor_panel
from jaxmg._kernels.products import add_product, multiply_staircase, update_staircase
from jaxmg._kernels.window import Staircase, Window
from support.kernels import call, forms

pytestmark = pytest.mark.usefixtures("bare_kernels")

A, INDEX = Window(np.ones((6, 8))), np.arange(6, dtype=np.int32)
STAIRS, BLOCKS = Staircase(A, INDEX), np.zeros((9, 1, 32, 32))
SOLVE = {"width": 6, "lower": True, "adjoint": False, "unit_diagonal": False}

# By a part of the message: the kernel, its arguments and its options.
MISFITS = {
    "wider than it is tall": (cholesky_panel, [A[:5, :]], {"width": 6}),
    "wider than its swaps": (lu_panel, [A], {"width": 5}),
    "panel does not fit": (substitute, [A, A[1:, :]], SOLVE),
    "factors do not fit": (add_product, [A, A, A[:5, :]], {}),
    "do not fit the window": (
        update_staircase,
        [STAIRS, A[1:, :], A, INDEX],
        {"width": 6, "sign": 1},
    ),
    "vectors do not fit": (multiply_staircase, [STAIRS, A[:5, :], A], {}),
    "must not decrease": (multiply_staircase, [Staircase(A, -INDEX), A[:6, :], A], {}),
    "needs its tau": (apply_reflectors, [A, A, np.ones(5)], {}),
    "reflectors do not fit": (apply_reflectors, [A, A[1:, :], np.ones(6)], {}),
    "the delayed update": (delay_reflection, [A, A, A[:, :4], A[:, :4], np.eye(4)], {}),
    "no room for the bulges": (
        chase_bulges,
        [np.zeros((40, 65)), BLOCKS[0], INDEX[:1]],
        {"size": 9},
    ),
    "vectors are too short": (apply_groups, [np.zeros((1, 63, 32)), BLOCKS[:1], 0], {}),
}
BEYOND_CUDA = {
    "at most 32 columns": (factor_panel, [A], {"width": 33}),
    "more groups than warps": (apply_groups, [np.zeros((1, 64, 32)), BLOCKS, 0], {}),
    "a panel must be 32 wide": (apply_groups, [np.zeros((1, 64, 24)), BLOCKS[:1], 0], {}),
}


def assert_refused(message, kernel, arguments, options):
    with pytest.raises(jax.errors.JaxRuntimeError, match=message):
        call(kernel, *arguments, **options)


@forms("native", "cuda")
@pytest.mark.parametrize("message", MISFITS)
def test_misfit_is_refused(message):
    assert_refused(message, *MISFITS[message])


@forms("cuda")
@pytest.mark.parametrize("message", BEYOND_CUDA)
def test_cuda_form_refuses_what_a_warp_cannot_hold(message):
    assert_refused(message, *BEYOND_CUDA[message])
