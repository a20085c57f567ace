"""With 8192 vectors or more, the CUDA forms halve a triangle until its order is 32 or less."""

import numpy as np
import pytest

from jaxmg._kernels.factorize import cholesky_panel, substitute
from jaxmg._kernels.householder import apply_reflectors
from jaxmg._kernels.window import Window
from support.kernels import adjoint, assert_close, call, forms, precise, reflect
from support.matrices import gaussian

pytestmark = [forms("cuda"), pytest.mark.usefixtures("bare_kernels")]

ORDER, VECTORS, DTYPE = 70, 8200, "complex64"


def lower_triangle(diagonal=2, dtype=DTYPE):
    return np.tril(gaussian((ORDER, ORDER), dtype), -1) / 32 + diagonal * np.eye(ORDER, dtype=dtype)


def assert_solves(t, **how):
    x = gaussian((ORDER, VECTORS), t.dtype, 1)
    b = ((adjoint(t) if how["adjoint"] else t) @ x).astype(t.dtype)
    unread = (t == 0) | (how["unit_diagonal"] & np.eye(ORDER, dtype=bool))
    stored = Window(np.where(unread, np.nan, t).T)
    assert_close(call(substitute, Window(b.T), stored, width=ORDER, **how).T, x, t.dtype)


@pytest.mark.every_pair
@pytest.mark.parametrize("lower", [True, False])
@pytest.mark.parametrize("is_adjoint", [False, True])
def test_triangle_on_the_left(lower, is_adjoint):
    t = lower_triangle(2 - 1j) if lower else lower_triangle(2 - 1j).T
    for scale in (1, 1e-30, 1e30):  # whose squares underflow and overflow
        assert_solves(scale * t, lower=lower, adjoint=is_adjoint, unit_diagonal=False)


def test_unit_diagonal_is_not_read():
    assert_solves(lower_triangle(1, "float64"), lower=True, adjoint=False, unit_diagonal=True)


def test_triangle_on_the_right():
    lower = np.vstack([lower_triangle(), gaussian((VECTORS, ORDER), DTYPE, 1)])
    a = (lower @ adjoint(lower[:ORDER])).astype(DTYPE)
    packed, info = call(cholesky_panel, Window(a.T), width=ORDER)
    assert info == 0
    assert_close(np.tril(packed.T), lower, DTYPE)


def test_triangle_that_couples_reflectors():
    x, v = gaussian((9, VECTORS), DTYPE), gaussian((9, ORDER), DTYPE, 1)
    tau = 2 / (abs(v) ** 2).sum(0).astype(DTYPE)
    q = precise(np.eye(9, dtype=DTYPE))
    for j in reversed(range(len(tau))):
        reflect(q, v[:, j], tau[j])
    assert_close(call(apply_reflectors, Window(x.T), Window(v.T), tau).T, q @ x, DTYPE)
