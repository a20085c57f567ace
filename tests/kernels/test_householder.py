"""The panel QR and the uses of its reflectors, in each form."""

import jax
import numpy as np
import pytest

from jaxmg._kernels.householder import (
    apply_reflectors,
    delay_reflection,
    factor_panel,
    factor_wide_panel,
)
from support.kernels import (
    FRAMES,
    INSIDE,
    adjoint,
    assert_close,
    assert_same_bits,
    call,
    call_in_lax,
    contents,
    each_form,
    each_type,
    forms,
    framings,
    imaginary_gpu,
    precise,
    random_reflectors,
    reflect,
    types,
)
from support.matrices import gaussian, hermitian
from support.selection import slow

pytestmark = pytest.mark.usefixtures("bare_kernels")

SHAPE, WIDTH = (300, 37), 32  # the CUDA form has a block for each 256 rows


def checked_qr(frame, a, shape, width=WIDTH, caller=call, scale=None, kernel=factor_panel):
    """R, once Q = I - V T V^H is known to be unitary, and Q R to be A."""
    window, count = frame(a, shape), min(a.shape)
    packed, t = caller(kernel, window, width=width)
    packed, t = precise(contents(window, packed)), precise(t.T)
    assert not np.tril(t, -1).any()
    assert not t[:, count:].any()
    v, t = np.tril(packed, -1)[:, :count] + np.eye(len(a), count), t[:count, :count]
    r = np.triu(packed)
    assert not np.diag(r).imag.any()
    assert_close(r - v @ (t @ (adjoint(v) @ r)), a, a.dtype, scale)
    assert_close(adjoint(t) @ (adjoint(v) @ v) @ t, t + adjoint(t), a.dtype, scale=1)
    return r[:count]


@each_form
@each_type
def test_factor_panel(dtype):
    sizes = [(257, 13), (33, 32), (5, 11), (1, 7), (40, 1), (1, 1), (0, 5), (5, 0)]
    for frame, size in [*framings(*sizes), (INSIDE, (300, 32)), (FRAMES[5], (32, 32))]:
        a = gaussian(size, dtype)
        r = checked_qr(frame, a, SHAPE)
        if a.size:
            assert_close(r, np.linalg.qr(precise(a), "r"), dtype)


@each_form
@types("float32", "complex128")
def test_factor_wide_panel(dtype):
    """The CUDA form halves it down to 32 columns. The signs of R are LAPACK's, to the last."""
    sizes = [(130, 100), (65, 65), (40, 100), (32, 33), (1, 70), (70, 1), (0, 40), (40, 0)]
    for frame, size in framings(*sizes):
        a = gaussian(size, dtype)
        r = checked_qr(frame, a, (135, 104), 100, scale=10, kernel=factor_wide_panel)
        if a.size:
            assert_close(r, np.linalg.qr(precise(a), "r"), dtype)


@forms("native", "cuda")
@each_type
def test_factor_panel_agrees_with_lax(dtype):
    a = gaussian((280, 32), dtype)
    found, expected = (checked_qr(INSIDE, a, SHAPE, caller=each) for each in (call, call_in_lax))
    assert_close(found, expected, dtype)


@each_form
@pytest.mark.parametrize(("shape", "width"), [((20, 9), 5), slow((7, 5), 32)])
def test_factor_panel_of_other_widths(shape, width):
    for frame, size in framings((7, 5), (4, 2), (2, 4)):
        checked_qr(frame, gaussian(size), shape, width)


@each_form
@types("float64", "complex128")
def test_factor_tall_panel(dtype):
    """The CUDA form streams what exceeds the registers of all blocks. The double runs three."""
    resident = 3 * 256 if jax.default_backend() == "cpu" else 2**18
    for size in [(resident, 9), (resident + 1, 9), (2 * resident + 45, 32)]:
        # Rounding errors go with the norm of a column, which here far exceeds any entry.
        checked_qr(INSIDE, gaussian(size, dtype), (2 * resident + 50, 35), scale=np.sqrt(size[0]))


@each_form
@types("float32", "float64", "complex64")
def test_factor_panel_with_tiny_columns(dtype):
    """Their squares underflow to zero, or to a few bits, or just do not."""
    tiny = float(np.finfo(dtype).tiny)
    with_gain = np.sqrt(tiny) / 2.0 ** (36 if np.finfo(dtype).bits == 32 else 400)
    edges = np.outer([np.sqrt(tiny), with_gain], [1e-7, 1e-3, 1, 1e4])
    for scale in (0, 1e-30, tiny * 1e8, *edges.flat):
        a = gaussian((45, 8), dtype)
        a[:, [0, 3, 7]] *= scale
        a[6:, 5] *= scale
        checked_qr(INSIDE, a, SHAPE)


@forms("native", "cuda")
@types("float32", "complex128")
def test_factor_panel_keeps_the_digits_of_small_rows(dtype):
    """As LAPACK does if the large rows come first."""
    weights = np.geomspace(1, 1e-24 if np.finfo(dtype).bits == 32 else 1e-240, 8)[:, None]
    a = (gaussian((8, 8), dtype) * weights).astype(dtype)
    r = checked_qr(INSIDE, a, SHAPE)
    assert_close(r / weights, np.linalg.qr(precise(a), "r") / weights, dtype)


@each_form
@types("float32")
def test_factor_panel_with_long_columns(dtype):
    """In a matrix of order N whose entries are O(1), a norm can reach N."""
    checked_qr(INSIDE, 2**20 * gaussian((45, 8), dtype), SHAPE)


@each_form
@each_type
def test_factor_panel_of_low_rank(dtype):
    rank_two = gaussian((270, 2), dtype) @ gaussian((2, 9), dtype, 1)
    for a in (np.zeros((40, 9)), np.ones((40, 9)), np.eye(40, 9), rank_two, np.triu(rank_two)):
        checked_qr(INSIDE, a.astype(dtype), SHAPE)


@forms("cuda")
@pytest.mark.parametrize("rows", [700, 1100], ids=["in registers", "streaming"])
def test_factor_panel_does_not_depend_on_the_schedule(rows):
    a, found = gaussian((rows, 7), "complex64"), []
    for seed in range(4):
        with imaginary_gpu(seed=seed):
            found.append(checked_qr(INSIDE, a, (1110, 9)))
        assert_same_bits(found[-1], found[0])


@each_form
@each_type
def test_apply_reflectors(dtype):
    sizes = [(50, 37, 9), (61, 43, 12), (5, 30, 8), (1, 4, 1), (20, 1, 1)]
    for frame, (rows, cols, count) in framings(*sizes, (0, 4, 3), (9, 0, 3), (9, 4, 0)):
        x, (v, tau) = gaussian((rows, cols), dtype), random_reflectors(rows, 12, dtype, 1)
        tau[2] = 0
        window = frame(x, (61, 43))
        found = call(apply_reflectors, window, frame(v[:, :count], (67, 12)), tau)
        expected = precise(x)
        for j in reversed(range(count)):
            reflect(expected, v[:, j], tau[j])
        assert_close(contents(window, found), expected, dtype)


@each_form
@each_type
def test_delay_reflection(dtype):
    b = 4
    for frame, (rows, half) in framings((37, 4), (45, 6), (20, 0), (3, 1), (1, 4), (0, 4)):
        s, (v, tau) = hermitian(rows, dtype), random_reflectors(rows, b, dtype, 1)
        coupling = np.eye(b) + tau[:, None] * np.triu(adjoint(v) @ v, 1)
        t = np.linalg.solve(coupling, np.diag(tau)).astype(dtype)
        first, second = gaussian((2, rows, half), dtype, 2)
        unused = np.full((rows, 2 * b), np.nan, dtype)
        old = np.hstack([first, second, unused]), np.hstack([second, first, unused])
        windows = frame(old[0], (45, 20)), frame(old[1], (49, 23))
        others = frame(v, (47, 6)), frame(s @ v, (52, 7)), t.T
        left, right = map(contents, windows, call(delay_reflection, *windows, *others))

        pending = 2 * half
        for found, before in zip((left, right), old, strict=True):
            assert_same_bits(found[:, :pending], before[:, :pending])
        assert_same_bits(left[:, pending:-b], v)
        assert_same_bits(right[:, pending:], np.hstack([left[:, -b:], v]))
        a = s - left[:, :pending] @ adjoint(right[:, :pending])
        z = a @ v @ t
        assert_close(left[:, -b:], z - v @ (adjoint(t) @ adjoint(v) @ z) / 2, dtype)
        q = np.eye(rows) - precise(v) @ t @ adjoint(v)
        assert_close(s - left @ adjoint(right), adjoint(q) @ a @ q, dtype)
