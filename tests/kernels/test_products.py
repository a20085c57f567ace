"""Products of windows and of staircases, in each form."""

import jax
import numpy as np
import pytest

from jaxmg._kernels.products import add_product
from jaxmg._kernels.window import Window
from support.kernels import (
    FRAMES,
    INSIDE,
    assert_close,
    call,
    contents,
    each_form,
    each_type,
    framings,
    imaginary_gpu,
    precise,
    types,
)
from support.matrices import gaussian
from support.selection import full
from support.staircases import check_product, check_update, on_a_grid, staircases

pytestmark = [each_form, pytest.mark.usefixtures("bare_kernels")]

SHAPE = 61, 43
# Rows, columns, and the columns of the factors.
SIZES = [
    (50, 37, 5),
    (61, 43, 6),
    (11, 40, 3),
    (1, 9, 2),
    (9, 1, 1),
    (0, 5, 2),
    (5, 0, 2),
    (7, 5, 0),
]


@each_type
@pytest.mark.parametrize(
    "turned", ["", "left", "right", pytest.param("left right", marks=pytest.mark.slow)]
)
def test_add_product(dtype, turned):
    how = {"adjoint_left": "left" in turned, "adjoint_right": "right" in turned}
    sign = -1 if "right" in turned else 1

    def stored(frame, factor, shape, is_turned):
        return frame(factor.conj().T, shape[::-1]) if is_turned else frame(factor, shape)

    # With the longer sums, no side is that of a panel.
    most_terms = 70 if turned == "left" else 9
    for frame, (rows, cols, terms) in framings(*SIZES, (20, 30, most_terms - 2)):
        c = gaussian((rows, cols), dtype)
        left, right = gaussian((rows, terms), dtype, 1), gaussian((terms, cols), dtype, 2)
        window = frame(c, SHAPE)
        factors = (
            stored(frame, left, (66, most_terms), how["adjoint_left"]),
            stored(frame, right, (most_terms - 2, 52), how["adjoint_right"]),
        )
        found = call(add_product, window, *factors, sign=sign, **how)
        assert_close(contents(window, found), c + sign * precise(left) @ right, dtype)


@types("float32", "float64")
def test_add_product_with_long_sums(dtype):
    """On GPUs they go in parts, of which the last is shorter."""
    terms = 20011
    left, right = gaussian((3, terms), dtype, 1), gaussian((terms, 2), dtype, 2)
    c = gaussian((3, 2), dtype)
    window = INSIDE(c, (5, 4))
    for turned in (False, True):
        factors = (x.conj() if turned else x.T for x in (left, right))
        how = {"adjoint_left": turned, "adjoint_right": turned}
        found = call(add_product, window, *map(Window, factors), sign=-1, **how)
        assert_close(contents(window, found), c - precise(left) @ right, dtype)


@pytest.mark.parametrize("terms", [10**6, full(2**25 + 10**5)])
def test_equal_terms_do_not_add_up_their_roundings(terms):
    """On GPUs the longer sum takes two batches."""
    dtype = "float32"
    left, right = np.full((terms, 1), 0.1, dtype), np.full((1, terms), 0.7, dtype)
    found = call(add_product, Window(np.zeros((1, 1), dtype)), Window(left), Window(right))
    expected = terms * float(left[0, 0]) * float(right[0, 0])
    assert abs(found[0, 0] - expected) < 50 * np.finfo(dtype).eps * expected


def test_a_wide_result_gets_short_sums_too():
    """Past 128 columns, the CUDA form cuts a sum into parts of 1024 terms.

    Such a part errs by at most 512 eps, even if cuBLAS adds its terms one by one.
    """
    terms, columns, dtype = 10**5, 130, "float32"
    left, right = np.full((terms, 1), 0.1, dtype), np.full((columns, terms), 0.7, dtype)
    zeros = Window(np.zeros((columns, 1), dtype))
    with imaginary_gpu(one_accumulator=1):
        found = call(add_product, zeros, Window(left), Window(right))
    expected = terms * float(left[0, 0]) * float(right[0, 0])
    np.testing.assert_allclose(found, expected, rtol=512 * np.finfo(dtype).eps)


def test_vmap_gives_each_member_its_own_window():
    c, left, right = gaussian((8, 5)), gaussian((8, 2), seed=1), gaussian((5, 2), seed=2)
    windows = [frame(k * c, (12, 9)) for k, frame in enumerate(FRAMES)]
    batch = jax.tree.map(lambda *x: np.stack(x, -1), *windows)
    mapped = jax.jit(jax.vmap(add_product, in_axes=(-1, None, None)))
    found = np.asarray(mapped(batch, INSIDE(left, (11, 4)), INSIDE(right.T, (3, 9))))
    for k, window in enumerate(windows):
        assert_close(contents(window, found[k]), k * c + left @ right.T, "float64")


def framed_staircases():
    """Each staircase meets each size, and each frame."""
    families = list(staircases(SHAPE))
    for k, (frame, size) in enumerate(framings(*SIZES)):
        for tops, picks in families if size == SIZES[0] else [families[(k + k // 6) % 6]]:
            yield frame, size, tops, picks


@each_type
def test_update_staircase(dtype):
    sign = 1 if dtype in ("float32", "complex128") else -1
    for frame, size, tops, picks in framed_staircases():
        check_update(frame, size, SHAPE, tops, picks, dtype, sign)


@each_type
def test_multiply_staircase(dtype):
    for frame, size, tops, _ in framed_staircases():
        check_product(frame, size, SHAPE, tops, dtype)


@types("float32")
def test_update_of_a_staircase_that_splits(dtype):
    """The CUDA form halves 1024 columns or more that drop by more than 1024 rows: here twice."""
    shape = 2400, 2110
    check_update(INSIDE, (2390, 2100, 2), shape, *on_a_grid(shape, 16, (7, 8), (2, 1)), dtype)


@types("complex64")
def test_product_of_a_staircase_in_several_runs(dtype):
    """A run of the CUDA form ends after 1024 columns, or before it drops by more than 4096 rows."""
    wide = 60, 2110
    check_product(INSIDE, (55, 2100, 2), wide, on_a_grid(wide, 4, (40, 1), (3, 0))[0], dtype)
    tops = np.cumsum([2, 0, 4095, 1, 1, 0, 4097, 300, 0, 4000])
    for frame in FRAMES[2:4]:
        check_product(frame, (12400, 9, 3), (12600, 10), tops, dtype)


@pytest.mark.one_case
@pytest.mark.slow
def test_staircases_that_are_both_tall_and_wide():
    shape = 5400, 1300
    for grid in ((1, 4), (2, 9)):
        tops, picks = on_a_grid(shape, 32, grid, (0, 1))
        check_update(INSIDE, (5390, 1290, 2), shape, tops, picks, "float32")
        check_product(INSIDE, (5390, 1290, 2), shape, tops, "float32")


def test_descriptor_longer_than_the_pinned_buffer():
    cols = 2**18 + 40
    # All steps are near the joint of the two pieces in which the CUDA form reads the tops.
    tops = np.clip((np.arange(cols) - (2**18 - 30)) // 10, 0, 6)
    check_product(FRAMES[4], (6, 3000, 1), (7, cols), tops, "float32")
