"""The bulge chase and the way back through its sweeps, in each form."""

import itertools

import numpy as np
import pytest

from cuda_double import double
from gpu.forms import without_tensor_cores
from jaxmg._kernels.bulge import apply_groups, chase_bulges
from jaxmg._kernels.forms import constants
from support.kernels import (
    FORMS,
    adjoint,
    assert_close,
    assert_same_bits,
    call,
    call_in_lax,
    each_form,
    each_form_but_cuda,
    each_type,
    forms,
    imaginary_gpu,
    precise,
    random_reflectors,
    reflect,
    types,
)
from support.matrices import gaussian, hermitian, tridiagonal
from support.selection import slow

pytestmark = pytest.mark.usefixtures("bare_kernels")

BAND, SIZE = 32, 70
UNWRITTEN = 7  # no tau is as large


def banded(size, dtype, b=BAND):
    return np.triu(np.tril(hermitian(size, dtype), b), -b) / 8


def chase(a, b=BAND, first_block=None, caller=call):
    """The band and the blocks. By default there is room for as many steps in each group."""
    size, groups = len(a), -(-len(a) // b)
    band = np.zeros((size + b, 2 * b + 1), a.dtype)
    for k in range(min(b + 1, size)):
        band[: size - k, k] = np.diag(a, -k)
    blocks = np.full((groups**2, b, b), UNWRITTEN, a.dtype)
    first_block = groups * np.arange(groups) if first_block is None else first_block
    return caller(chase_bulges, band, blocks, np.int32(first_block), size=size)


def apply_step(x, row, stored):
    reflect(x[row : row + len(stored)], np.r_[1, stored[1:]], stored[0])


def checked_chase(a, b=BAND):
    """The band and the blocks, once Q is known to be unitary, and Q T Q^H to be A."""
    size, groups = len(a), -(-len(a) // b)
    band, blocks = chase(a, b)
    q, unused = precise(np.eye(size + b, size, dtype=a.dtype)), blocks.copy()
    for sweep in reversed(range(size - 1)):
        for step, row in enumerate(range(sweep + 1, size, b)):
            slot = sweep // b * groups + step, sweep % b
            apply_step(q, row, blocks[slot])
            unused[slot] = UNWRITTEN
    assert (unused == UNWRITTEN).all()
    assert not band[size:].any()
    assert not band[:, 1].imag.any()
    t = tridiagonal(band[:size, 0].real, band[: size - 1, 1].real)
    assert_close(adjoint(q[:size]) @ q[:size], np.eye(size), a.dtype)
    assert_close(q[:size] @ t @ adjoint(q[:size]), a, a.dtype)
    return band, blocks


@each_form
@each_type
def test_chase_bulges(dtype):
    a = banded(SIZE, dtype)
    band, blocks = checked_chase(a)

    # Group 1 is not kept, and the others change places.
    same_band, moved = chase(a, first_block=[4, -1, 1])
    expected = np.full_like(blocks, UNWRITTEN)
    expected[4:7], expected[1] = blocks[:3], blocks[6]
    assert_same_bits(same_band, band)
    assert_same_bits(moved, expected)


@forms("native", "cuda")
@types("complex128")
def test_chase_agrees_with_lax(dtype):
    """Entries of T may be ill-conditioned, but not its first ones, nor its eigenvalues."""
    a = banded(SIZE, dtype)
    bands = [precise(chase(a, caller=each)[0][:SIZE].real) for each in (call, call_in_lax)]
    assert_close(*(band[:4, :2] for band in bands), dtype)
    assert_close(*(np.linalg.eigvalsh(tridiagonal(x[:, 0], x[:-1, 1])) for x in bands), dtype)


@pytest.mark.parametrize("kernels", ["native", "cuda", slow("lax")], indirect=True)
@pytest.mark.parametrize("size", [1, 2, 3, 32, 33, 34, slow(64), slow(65), slow(230)])
def test_chase_of_other_sizes(size):
    checked_chase(banded(size, "complex128"))


@pytest.mark.parametrize("kernels", ["native", slow("lax")], indirect=True)
@pytest.mark.parametrize(("b", "size"), [(4, 270), (8, 41), (16, 48), (48, 131), (64, 131)])
def test_chase_of_other_band_widths(b, size):
    checked_chase(banded(size, "complex128", b), b)


@each_form
@types("float32")
def test_chase_with_tiny_columns(dtype):
    """Their squares underflow to zero, or to a few bits, or just do not."""
    tiny = float(np.finfo(dtype).tiny)
    for scale in (0, 1e-30, *np.sqrt(tiny) * np.array([1e-3, 1e4])):
        a = banded(SIZE, dtype)
        for start in (1, 2, 40):  # the matrix all but splits there
            a[start:, :start] *= scale
            a[:start, start:] *= scale
        checked_chase(a)


@forms("cuda")
def test_chase_does_not_depend_on_the_schedule():
    a = banded(4 * BAND + 3, "float32")  # three sweeps are in flight
    with imaginary_gpu(seed=0):
        expected = checked_chase(a)
    for seed in (1, 2, 3):
        with imaginary_gpu(seed=seed):
            for pair in zip(chase(a), expected, strict=True):
                assert_same_bits(*pair)


def check_groups(count, steps, first, dtype, b=BAND, panels=2):
    lanes, length = constants().lanes[np.dtype(dtype).itemsize // 8], (steps + 1) * b + 3
    x = gaussian((length, panels * lanes), dtype)
    v, tau = random_reflectors(b, count * steps * b, dtype, 1)
    blocks = np.vstack([tau, v[1:]]).T.reshape(count, steps, b, b)
    blocks[first + np.arange(count)[:, None] + np.arange(steps) >= steps] = np.nan  # no such steps

    expected = precise(x)
    for k, j in itertools.product(reversed(range(count)), reversed(range(b))):
        for step in range(steps - first - k):
            apply_step(expected, (first + k + step) * b + j + 1, blocks[k, step, j])
    touched = np.zeros(length, bool)
    touched[first * b + 1 : (steps + 1) * b] = first < steps
    x[~touched, ::2] = np.nan

    found = call(apply_groups, x.reshape(length, panels, lanes).swapaxes(0, 1), blocks, first)
    found = found.swapaxes(0, 1).reshape(x.shape)
    assert_same_bits(found[~touched], x[~touched])
    assert_close(found[touched], expected[touched], dtype)
    return found


@each_form
@each_type
def test_apply_groups(dtype):
    for first in (0, 4, 8, 9, 11):  # from 4 on, the last groups lie beyond the matrix
        check_groups(8, 9, first, dtype)


@pytest.mark.parametrize(
    ("kernels", "count"),
    [
        (form, count) if count == 3 or (count == 1 and form != "lax") else slow(form, count)
        for form, count in itertools.product(FORMS, range(1, 8))
    ],
    indirect=["kernels"],
)
def test_apply_fewer_groups_than_warps(count):
    for first in (0, 2):
        check_groups(count, count + 2, first, "complex64", panels=1)


@forms("cuda")
@pytest.mark.parametrize(
    ("dtype", "panels", "count"),
    [("float64", 1, 8), ("float64", 2, 3), ("complex128", 1, 5)],
)
def test_apply_groups_on_tensor_cores(dtype, panels, count):
    """The double has three multiprocessors, so one real panel goes in halves and two go whole."""
    found = []
    for seed in range(2):
        with imaginary_gpu(seed=seed):
            launches = double.count("ApplyBundles")
            found.append(check_groups(count, count + 2, 1, dtype, panels=panels))
            assert double.count("ApplyBundles") == launches + 1
    assert_same_bits(*found)


@forms("cuda")
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_apply_groups_without_tensor_cores(dtype):
    with without_tensor_cores(dtype):
        check_groups(8, 9, 2, dtype)


@each_form_but_cuda
@pytest.mark.parametrize("b", [4, slow(8), slow(16), 48, slow(64)])
def test_apply_groups_of_other_band_widths(b):
    check_groups(2, 7, 1, "complex128", b)


@forms("cuda")
def test_apply_groups_does_not_depend_on_the_schedule():
    found = []
    for seed in range(3):
        with imaginary_gpu(seed=seed):
            found.append(check_groups(4, 5, 0, "float32", panels=1))
        assert_same_bits(found[-1], found[0])
