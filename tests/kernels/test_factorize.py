"""The steps of the factorisations and of the solves, in each form."""

import itertools

import numpy as np
import pytest
import scipy.linalg

from jaxmg._kernels.factorize import cholesky_panel, lu_panel, substitute, swap_rows
from support.kernels import (
    FRAMES,
    INSIDE,
    adjoint,
    assert_close,
    assert_same_bits,
    call,
    contents,
    each_form,
    each_type,
    framings,
    precise,
    types,
)
from support.matrices import TYPES, gaussian

pytestmark = [each_form, pytest.mark.usefixtures("bare_kernels")]

SHAPE, WIDTH = (70, 45), 40  # wider than a warp
EMPTY = [(0, 5), (5, 0), (0, 0)]
TALL = [(57, 33), (70, 40), (40, 40), (9, 1), (1, 1), *EMPTY]
WIDE = [(1, 7), (12, 37)]


def cholesky_problem(rows, cols, dtype):
    """A panel with NaN above its diagonal, and its factor."""
    lower = np.tril(gaussian((rows, cols), dtype), -1) + np.eye(rows, cols) * (9 + np.arange(cols))
    a = lower @ adjoint(lower[:cols]) if rows else lower
    return np.where(np.tri(rows, cols, dtype=bool), a, np.nan).astype(dtype), lower


def check_cholesky(frame, size, shape, dtype):
    a, lower = cholesky_problem(*size, dtype)
    window = frame(a, shape)
    packed, info = call(cholesky_panel, window, width=WIDTH)
    assert info == 0
    assert_close(np.tril(contents(window, packed)), lower, dtype)


@each_type
def test_cholesky_panel(dtype):
    for frame, size in framings(*TALL):
        check_cholesky(frame, size, SHAPE, dtype)


@each_type
def test_cholesky_panel_reports_the_first_minor_that_fails(dtype):
    for row, flaw in itertools.product((0, 5, 31, 32, 36), (-1, 0, np.nan, "NaN to the left")):
        a, _ = cholesky_problem(50, 37, dtype)
        if flaw == 0:
            a[row, : row + 1] = 0
        elif flaw == "NaN to the left":
            a[row, 0] = np.nan
        else:
            a[row, row] = flaw
        for later_failure in (False, True):
            if later_failure and row < 35:
                a[35, 35] = -1
            window = INSIDE(a, SHAPE)
            packed, info = call(cholesky_panel, window, width=WIDTH)
            assert info == row + 1, (flaw, later_failure)
            contents(window, packed)


def swapped(a, swaps):
    a = a.copy()
    for row, partner in enumerate(swaps[: len(a)]):
        if 0 <= partner < len(a):
            a[[row, partner]] = a[[partner, row]]
    return a


def checked_lu(frame, a, shape):
    """The swaps and the info, once P A = L U is known to hold."""
    window, count = frame(a, shape), min(a.shape)
    packed, swaps, info = call(lu_panel, window, width=WIDTH)
    packed = precise(contents(window, packed))
    lower, upper = np.tril(packed, -1)[:, :count] + np.eye(len(a), count), np.triu(packed)[:count]
    assert_close(lower @ upper, swapped(a, swaps - 1), a.dtype)
    # LAPACK compares complex pivots by |re| + |im|.
    assert abs(lower).max(initial=0) <= (np.sqrt(2) if a.dtype.kind == "c" else 1)
    assert ((np.arange(count) < swaps[:count]) & (swaps[:count] <= len(a))).all()
    assert not swaps[count:].any()
    return swaps[:count], info


@each_type
def test_lu_panel(dtype):
    for frame, size in framings(*TALL, *WIDE):
        a = gaussian(size, dtype)
        swaps, info = checked_lu(frame, a, SHAPE)
        assert info == 0
        if a.size and a.dtype.kind == "f":
            np.testing.assert_array_equal(swaps - 1, scipy.linalg.lu_factor(a)[1])


@each_type
def test_lu_panel_reports_the_first_zero_pivot_and_goes_on(dtype):
    for zeros in ([0], [7], [36], [4, 20], range(37)):
        a = gaussian((50, 37), dtype)
        a[:, zeros] = 0
        assert checked_lu(INSIDE, a, SHAPE)[1] == zeros[0] + 1


def test_lu_panel_has_no_pivot_beyond_its_last_row():
    a = gaussian((5, 9))
    a[:, 5:] = 0
    assert checked_lu(INSIDE, a, SHAPE)[1] == 0


def test_arrays_may_be_smaller_than_the_width():
    for frame, size in framings((7, 5), (4, 2)):
        check_cholesky(frame, size, (7, 5), "float64")
        assert checked_lu(frame, gaussian(size), (7, 5))[1] == 0


def check_swaps(frame, a, shape, swaps):
    window = frame(a, shape)
    found = call(swap_rows, window, swaps.astype(np.int32))
    assert_same_bits(contents(window, found), swapped(a, swaps))


@each_type
def test_swap_rows(dtype):
    for frame, size in framings(*TALL, *WIDE):
        # Partners lie above and below their rows, and some on either side of the window.
        swaps = np.random.default_rng(size).integers(-2, size[0] + 2, WIDTH)
        swaps[[3, 6, 7]] = size[0], size[0] - 1, 2**31 - 1
        check_swaps(frame, gaussian(size, dtype), SHAPE, swaps)


@types("float64", "complex128")
def test_swap_rows_in_several_batches(dtype):
    rows, count, rng = 1200, 1100, np.random.default_rng(0)  # a batch of the CUDA form has 512
    own = np.arange(count)
    for swaps in (
        rng.integers(own, rows),
        rng.integers(0, rows, count),
        rng.choice([0, 511, 512, 1024, rows - 1], count),
        np.full(count, rows - 1),
        own + 1,
    ):
        check_swaps(FRAMES[1], gaussian((rows, 5), dtype), (rows + 9, 8), swaps)


@pytest.mark.every_pair
@pytest.mark.parametrize("dtype", TYPES[::-1])
@pytest.mark.parametrize("unit", [False, True])
@pytest.mark.parametrize(("lower", "is_adjoint"), list(itertools.product([False, True], repeat=2)))
def test_substitute(dtype, lower, is_adjoint, unit):
    sizes = [(57, 33, 70), (60, 40, 80), (40, 40, 3), (9, 1, 5), (1, 1, 1), (20, 7, 1)]
    for frame, (rows, cols, vectors) in framings(*sizes, (0, 0, 4), (9, 0, 4), (9, 4, 0)):
        # The kernel solves with the identity matrix in which the panel replaces some columns.
        columns = slice(0, cols) if lower else slice(rows - cols, rows)
        below = np.arange(rows)[:, None] - np.arange(rows)[columns]
        counts = (below if lower else -below) >= unit
        panel = (gaussian((rows, cols), dtype) / 8 + 2 * (below == 0)).astype(dtype)
        whole = np.eye(rows, dtype=precise(panel).dtype)
        whole[:, columns] = np.where(counts, panel, below == 0)
        x = gaussian((rows, vectors), dtype, 1)

        window, factor = frame(x, (60, 80)), frame(np.where(counts, panel, np.nan), SHAPE)
        options = {"lower": lower, "adjoint": is_adjoint, "unit_diagonal": unit}
        found = contents(window, call(substitute, window, factor, width=WIDTH, **options))
        assert_close(found, np.linalg.solve(adjoint(whole) if is_adjoint else whole, x), dtype)
