"""Real products and solves on CPUs, by our packed kernels and by BLAS, whichever a machine prefers.

The sizes lie on both sides of those of a tile and of each block in csrc/cpu/own_product.h.
"""

import itertools

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from jaxmg._core.extension import extension
from jaxmg._kernels.factorize import cholesky_panel, substitute
from jaxmg._kernels.products import add_product
from support.kernels import (
    FRAMES,
    INSIDE,
    adjoint,
    assert_close,
    call,
    contents,
    each_real_type,
    forms,
    precise,
)
from support.matrices import gaussian
from support.staircases import check_product, check_update, on_a_grid, staircases

pytestmark = [forms("native"), each_real_type, pytest.mark.usefixtures("bare_kernels")]


@pytest.fixture(autouse=True, params=["own", "blas"])
def is_own(request):
    cpu, is_own = extension().cpu, request.param == "own"
    before = cpu.prefer_own_products(is_own)
    with threadpool_limits(1):
        assert cpu.uses_own_products() == is_own
        yield is_own
    cpu.prefer_own_products(before)


def with_frames(cases):
    for frame, case in zip(itertools.cycle(FRAMES), cases):
        print(frame, case)
        yield frame, case


@pytest.mark.parametrize("turned", list(itertools.product([False, True], repeat=2)), ids=str)
def test_products(dtype, turned):
    edges = [(rows, 4 + rows % 9, 1 + rows % 7) for rows in range(11, 50)]
    blocks = [(288, 9, 256), (289, 8, 257), (576, 7, 5), (601, 13, 530), (25, 2051, 6)]
    for frame, (rows, cols, terms) in with_frames(edges + blocks):
        c = gaussian((rows, cols), dtype)
        factors = gaussian((rows, terms), dtype, 1), gaussian((terms, cols), dtype, 2)
        height, width, depth = (max(side + 3, 52) for side in (rows, cols, terms))
        shapes = (height, depth), (depth, width)
        stored = (
            frame(x.T, shape[::-1]) if turn else frame(x, shape)
            for x, shape, turn in zip(factors, shapes, turned, strict=True)
        )
        window, how = (
            frame(c, (height, width)),
            {"adjoint_left": turned[0], "adjoint_right": turned[1]},
        )
        found = call(add_product, window, *stored, sign=-1, **how)
        assert_close(contents(window, found), c - precise(factors[0]) @ factors[1], dtype)


def test_what_is_not_finite_stays_in_its_row_and_column(dtype):
    left, right = gaussian((29, 6), dtype), gaussian((6, 7), dtype, 1)
    left[28, 5], right[0, 6] = np.inf, np.nan
    window = INSIDE(np.zeros((29, 7), dtype), (40, 9))
    found = contents(
        window, call(add_product, window, INSIDE(left, (30, 8)), INSIDE(right, (8, 8)))
    )
    assert_close(found[:28, :6], precise(left[:28]) @ right[:, :6], dtype)
    assert np.isinf(found[28, :6]).all()
    assert np.isnan(found[:, 6]).all()


@pytest.mark.parametrize("lower", [False, True])
def test_solves_on_the_left(dtype, lower):
    sizes = [(16, 16), (17, 25), (18, 97), (19, 200), (256, 31), (257, 17), (290, 205)]
    for frame, ((order, vectors), is_adjoint, unit) in with_frames(
        itertools.product(sizes, [False, True], [False, True])
    ):
        below = np.subtract.outer(range(order), range(order))
        counts = (below if lower else -below) >= unit
        entries = (gaussian((order, order), dtype) / order + 2 * (below == 0)).astype(dtype)
        triangle, x = np.where(counts, entries, below == 0), gaussian((order, vectors), dtype, 1)
        window, panel = frame(x, (295, 210)), frame(np.where(counts, entries, np.nan), (293, 292))
        how = {"lower": lower, "adjoint": is_adjoint, "unit_diagonal": unit}
        found = contents(window, call(substitute, window, panel, width=290, **how))
        expected = np.linalg.solve(adjoint(triangle) if is_adjoint else precise(triangle), x)
        assert_close(found, expected, dtype)


def test_solves_on_the_right(dtype):
    for frame, (rows, cols) in with_frames([(32, 16), (230, 17), (133, 34), (500, 259)]):
        lower = np.tril(gaussian((rows, cols), dtype) / cols) + 2 * np.eye(rows, cols)
        window = frame((lower @ lower[:cols].T).astype(dtype), (505, 263))
        found, info = call(cholesky_panel, window, width=260)
        assert info == 0
        assert_close(np.tril(contents(window, found)), lower, dtype)


def test_updates_of_staircases(dtype):
    shape = 640, 330
    for rank in (5, 259):
        for frame, (tops, picks) in with_frames(staircases(shape)):
            check_update(frame, (633, 321, rank), shape, tops, picks, dtype)
    wide = 610, 2110
    check_update(INSIDE, (600, 2101, 3), wide, *on_a_grid(wide, 5, (4, 1), (1, 0)), dtype)


def test_products_of_staircases(dtype):
    shape = 450, 310
    for size in ((443, 301, 48), (288, 288, 13), (145, 146, 4)):
        for frame, (tops, _) in with_frames(staircases(shape)):
            check_product(frame, size, shape, tops, dtype)
