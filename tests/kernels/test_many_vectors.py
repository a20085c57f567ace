"""With 8192 vectors or more, the CUDA forms halve a triangle until its order is 128 or less."""

import numpy as np
import pytest

from jaxmg._kernels.factorize import cholesky_panel, substitute
from jaxmg._kernels.householder import apply_reflectors
from jaxmg._kernels.window import Window
from support.kernels import adjoint, assert_close, call, forms, precise, reflect
from support.matrices import gaussian

pytestmark = [forms("cuda"), pytest.mark.usefixtures("bare_kernels")]

ORDER, VECTORS, DTYPE = 270, 8192, "complex64"


def lower_triangle():
    return np.tril(gaussian((ORDER, ORDER), DTYPE), -1) / 32 + 2 * np.eye(ORDER, dtype=DTYPE)


@pytest.mark.every_pair
@pytest.mark.parametrize("lower", [True, False])
@pytest.mark.parametrize("is_adjoint", [False, True])
def test_triangle_on_the_left(lower, is_adjoint):
    t = lower_triangle() if lower else lower_triangle().T
    x = gaussian((ORDER, VECTORS), DTYPE, 1)
    b = ((adjoint(t) if is_adjoint else t) @ x).astype(DTYPE)
    stored = Window(np.where(t == 0, np.nan, t).T)
    how = {"lower": lower, "adjoint": is_adjoint, "unit_diagonal": False}
    assert_close(call(substitute, Window(b.T), stored, width=ORDER, **how).T, x, DTYPE)


def test_triangle_on_the_right():
    lower = np.vstack([lower_triangle(), gaussian((VECTORS, ORDER), DTYPE, 1)])
    a = (lower @ adjoint(lower[:ORDER])).astype(DTYPE)
    packed, info = call(cholesky_panel, Window(a.T), width=ORDER)
    assert info == 0
    assert_close(np.tril(packed.T), lower, DTYPE)


def test_triangle_that_couples_reflectors():
    x, v = gaussian((9, VECTORS), DTYPE), gaussian((9, 130), DTYPE, 1)
    tau = 2 / (abs(v) ** 2).sum(0).astype(DTYPE)
    q = precise(np.eye(9, dtype=DTYPE))
    for j in reversed(range(len(tau))):
        reflect(q, v[:, j], tau[j])
    assert_close(call(apply_reflectors, Window(x.T), Window(v.T), tau).T, q @ x, DTYPE)
