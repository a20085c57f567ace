"""Staircases, and checks of the two kernels that take one."""

import numpy as np

from jaxmg._kernels.products import multiply_staircase, update_staircase
from jaxmg._kernels.window import Staircase
from support.kernels import adjoint, assert_close, call, contents, slices
from support.matrices import gaussian

LEAST_WIDTH = 6  # of the factors' arrays, so that small cases share a program


def on_a_grid(shape, tile, grid, device):
    """The tops of a device's part of a lower triangle, and the global indices of its columns."""
    rows, cols = (
        (np.arange(count) // tile * parts + own) * tile + np.arange(count) % tile
        for count, parts, own in zip(shape, grid, device, strict=True)
    )
    return np.searchsorted(rows, cols), cols


def staircases(shape):
    """Pairs of tops and picks. Some picks name no row, on either side."""
    rows, cols = shape
    index, rng = np.arange(cols), np.random.default_rng(0)
    yield index, index
    yield on_a_grid(shape, 4, (2, 3), (1, 0))
    yield on_a_grid(shape, 3, (3, 2), (0, 1))
    yield np.sort(rng.integers(-9, rows + 9, cols)), rng.integers(-3, rows + 3, cols)
    yield np.zeros(cols), index[::-1] - 2
    yield np.full(cols, rows), index


def framed_staircase(frame, a, shape, tops):
    """Also which of the window's entries count. The others are like its surroundings."""
    window = frame(a, shape)
    rows, cols = slices(window)
    counts = np.arange(shape[0])[rows, None] >= tops[cols]
    if frame.poisoned:
        window.array.T[rows, cols][~counts] = np.nan
    return Staircase(window, tops.astype(np.int32)), counts


def check_update(frame, size, shape, tops, picks, dtype, sign=-1):
    (rows, cols, rank), width = size, max(size[2], LEAST_WIDTH)
    a, left = gaussian((rows, cols), dtype), gaussian((rows, rank), dtype, 1)
    right = gaussian((shape[0] - 4, rank), dtype, 2)
    stairs, counts = framed_staircase(frame, a, shape, tops)
    factors = frame(left, (shape[0] + 5, width + 3)), frame(right, (shape[0] + 2, width + 1))
    found = call(update_staircase, stairs, *factors, np.int32(picks), width=width, sign=sign)

    own = picks[slices(stairs.window)[1]]
    picked = right.take(own, 0, mode="clip") * ((own >= 0) & (own < len(right)))[:, None]
    expected = a + sign * left @ adjoint(picked)
    assert_close(contents(stairs.window, found)[counts], expected[counts], dtype)


def check_product(frame, size, shape, tops, dtype):
    (rows, cols, vectors), width = size, max(size[2], LEAST_WIDTH)
    a = gaussian((rows, cols), dtype)
    x, y = gaussian((cols, vectors), dtype, 1), gaussian((rows, vectors), dtype, 2)
    stairs, counts = framed_staircase(frame, a, shape, tops)
    x_window, y_window = frame(x, (shape[1] + 7, width + 1)), frame(y, (shape[0] + 4, width + 3))
    down, across = call(multiply_staircase, stairs, x_window, y_window)

    upper = adjoint(a * counts)
    assert_close(contents(y_window.of(np.zeros_like(down)), down), adjoint(upper) @ x, dtype)
    assert_close(contents(x_window.of(np.zeros_like(across)), across), upper @ y, dtype)
